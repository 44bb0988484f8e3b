#!/bin/bash
# Installs what is missing on Debian or Ubuntu, and says what it installs.
#   tools/setup.sh build   what the library and the examples need
#   tools/setup.sh test    also the linters, and a Python environment with PyTorch to test against
#   tools/setup.sh data    what `build` does, and the data set of examples/fashion_mnist
#   tools/setup.sh package what `build` does, and what CPack needs for Debian packages
set -euo pipefail

readonly oldest_llvm=19
readonly venv=${XDG_CACHE_HOME:-$HOME/.cache}/hagane-dev/venv
requirements=$(dirname "$0")/requirements.txt
package_lists_are_fresh=false

say() { echo "setup: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@")
  if ((EUID == 0)); then
    "${command[@]}"
  elif command -v sudo >/dev/null; then
    sudo "${command[@]}"
  else
    fail "there is no sudo here: run 'tools/setup.sh $goal' as root"
  fi
}

update_package_lists() {
  $package_lists_are_fresh && return
  say "updating the package lists"
  apt_get update
  package_lists_are_fresh=true
}

is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

install_packages() {
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  if ((${#missing[@]})); then
    say "installing ${missing[*]}"
    update_package_lists
    apt_get install --yes --no-install-recommends "${missing[@]}"
  fi
}

# Sets `chosen` to the first of the packages that is installed, or else to the first that can be.
choose_package() {
  for chosen; do
    is_installed "$chosen" && return
  done
  update_package_lists
  for chosen; do
    [[ $(apt-cache pkgnames "$chosen") == *"$chosen"* ]] && return
  done
  return 1
}

install_build_packages() {
  choose_package $(seq --format='llvm-%g-dev' 30 -1 $oldest_llvm) ||
    fail "this system offers no LLVM $oldest_llvm or later; Debian 12, Ubuntu 24.04 and their successors do"
  llvm_version=${chosen//[^0-9]/}
  choose_package libcatch2-dev catch2 || fail "this system offers no Catch2"
  install_packages g++ cmake ninja-build ccache "llvm-$llvm_version-dev" libzstd-dev zlib1g-dev libfmt-dev \
    libcli11-dev nlohmann-json3-dev libxxhash-dev libpcre2-dev libonnx-dev libprotobuf-dev protobuf-compiler \
    libopenmpi-dev openmpi-bin "$chosen"
}

install_test_packages() {
  install_packages git iproute2 python3 python3-venv python3-dev {clang,clang-format,clang-tidy,lld}-"$llvm_version"
  install_packages locales "libclang-rt-$llvm_version-dev"
  # To run exported objects on other CPUs.
  install_packages qemu-user
  [[ $(uname -m) == aarch64 ]] || install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
}

# The environment keeps a copy of the requirements it satisfies, and is left alone while they stay the same.
install_python_packages() {
  if ! "$venv/bin/python" -c "import pip" 2>/dev/null; then
    say "creating a Python environment in $venv"
    python3 -m venv --clear "$venv"
  fi
  if ! cmp --silent "$requirements" "$venv/requirements.txt"; then
    say "installing $(grep -v '^#' "$requirements" | xargs) into $venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
    cp "$requirements" "$venv/requirements.txt"
  fi
}

goal=${1:-}
[[ $goal =~ ^(build|test|data|package)$ ]] || fail "usage: tools/setup.sh build|test|data|package"

if command -v apt-get >/dev/null; then
  install_build_packages
  [[ $goal != test ]] || install_test_packages
  [[ $goal != data ]] || install_packages dataset-fashion-mnist
  [[ $goal != package ]] || install_packages dpkg-dev file
else
  say "this is not Debian or Ubuntu, so nothing is installed: cmake/dependencies.cmake lists what is needed"
fi
[[ $goal != test ]] || install_python_packages
