# Shorthands for tools/setup.sh and the CMake presets.
#   make                    build the library, the `hagane` command and the examples into build/release
#   make demo [TEXT=file]   train a small character-level GPT
#   make package            write a .tar.gz and Debian packages into build/release/packages
#   make test               run the linters and all tests
#   make test-models        hold published models, which it downloads, against eager PyTorch
#   make test-wheel         install the Python package into a clean environment and run it there
#   make test-packages      build programs against the packages and through FetchContent, and without the optional parts
#   make test-cuda          fuzz the CUDA back end at length on the stand-in, and put more models through NVRTC
#   make test-hosts         run a job between two network namespaces; it needs root
#   make test-large [ARGS=...]
#                           run kernels over more than 2^31 elements, and time graphs of 100,000 ops
#   make opinfo [ARGS=...]  hold the PyTorch backend against PyTorch's OpInfo database, and write docs/coverage.md
#   make onnx-tests [ARGS=...]
#                           run ONNX's node tests, and write docs/onnx_coverage.md
#   make lint               run the linters alone
#   make sanitize           run all tests under AddressSanitizer and UBSan, and those of threads under ThreadSanitizer
#   make fuzz               hold 20,000 random graphs against the interpreter
#   make fuzz-parsers [SECONDS=600] [ARGS=TARGET...]
#                           run a coverage-guided fuzzer on each parser for so long, under the sanitizers
#   make bench [ARGS=...]   measure the PyTorch backend beside its peers, into build/bench; ARGS=--help lists options
#   make bench-compile      compare compile times with Inductor's, beyond PyTorch's tracing
#   make bench-scaling      compare the compile times of a model and of one with ten times the layers
#   make bench-memory       compare the peak memory of training steps with eager PyTorch's
#   make bench-recomputation
#                           measure checkpoints, offloading and memory budgets on 24 blocks, and draw time against budget
#   make bench-decoding     hold GPT-2's decoding, which it downloads, against the bandwidth of memory
#   make bench-quantization train on Fashion-MNIST, which it installs, and measure the int8 model beside ONNX Runtime's
#   make bench-startup      time the C example's ResNet-18, which it downloads, from its start beside ONNX Runtime
#   make bench-onnx         hold whole ONNX models, one of which it downloads, against ONNX Runtime, and time both
#   make bench-distributed [ARGS=speed|link|memory]
#                           measure two ranks beside one and beside PyTorch, or the memory of four at each stage
#   make bench-cpp          measure the C++ API beside PyTorch
#   make gpu-bundle [GPU_PYTHON=python3.12]
#                           pack the tests and benchmarks for a machine with a GPU, into build/release/hagane-gpu.tar.gz

BIN := build/release/bin
PYTHON := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hagane-dev/venv/bin/python
BUILD := cmake --build --preset release

.PHONY: all demo test test-models test-wheel test-cuda opinfo lint fuzz bench bench-cpp gpu-bundle configure test-tools
.PHONY: bench-compile bench-scaling bench-memory bench-recomputation bench-decoding bench-quantization bench-startup peers
.PHONY: onnx-tests bench-onnx fuzz-parsers package test-packages
.PHONY: test-hosts test-large bench-distributed sanitize sanitize-memory sanitize-threads
.NOTPARALLEL:

test-%: export HAGANE_CACHE_DIR := $(CURDIR)/build/release/test-cache

all: configure
	$(BUILD) --target hagane_command examples

# The shell reads TEXT from the environment, so the file's name may hold spaces and quotes.
demo: configure
	$(BUILD) --target char_gpt
	$(BIN)/char_gpt $(if $(value TEXT),--text "$$TEXT")

package:
	@tools/setup.sh package
	cmake --preset release --log-level=WARNING
	$(BUILD) --target hagane_command
	cpack --config build/release/CPackConfig.cmake

test: lint
	$(BUILD)
	ctest --preset release --parallel $$(nproc)

test-models: test-tools configure
	$(BUILD) --target hagane_python
	"$(PYTHON)" -m pip install --quiet --no-deps --upgrade --target build/models --requirement tests/long/requirements.txt
	PYTHONPATH=build/release/python:build/models "$(PYTHON)" -m pytest tests/long/real_models.py

test-wheel: test-tools
	"$(PYTHON)" -m pytest tests/long/installation.py

test-packages: test-tools package
	HAGANE_BIN=$(BIN) "$(PYTHON)" -m pytest tests/long/packages.py

test-cuda: test-tools configure
	$(BUILD) --target test_cuda hagane_command hagane_python char_gpt
	HAGANE_FUZZ_GRAPHS=500 $(BIN)/test_cuda "[fuzz]"
	HAGANE_TEST_LONG=1 HAGANE_BIN=$(BIN) PYTHONPATH=build/release/python "$(PYTHON)" -m pytest tests/cuda/test_nvrtc.py

test-hosts: test-tools configure
	$(BUILD) --target distributed_gpt
	HAGANE_BIN=$(BIN) "$(PYTHON)" -m pytest tests/long/two_hosts.py

test-large: test-tools configure
	$(BUILD) --target test_frontend graph_scaling hagane_command
	$(BIN)/test_frontend "[large]"
	HAGANE_BIN=$(BIN) "$(PYTHON)" tests/long/large_graphs.py $(ARGS)

opinfo: test-tools configure
	$(BUILD) --target hagane_python
	PYTHONPATH=build/release/python "$(PYTHON)" -m tests.python.opinfo $(or $(ARGS),--page docs/coverage.md)

onnx-tests: test-tools configure
	$(BUILD) --target onnx_runner
	PYTHONPATH=tools HAGANE_BIN=$(BIN) "$(PYTHON)" -m tests.frontend.onnx_suite $(or $(ARGS),--page docs/onnx_coverage.md)

lint: test-tools
	"$(PYTHON)" tools/lint.py --preset release

sanitize: sanitize-memory sanitize-threads

sanitize-memory: test-tools
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize
	ctest --preset sanitize --parallel $$(nproc)

sanitize-threads: test-tools
	cmake --preset sanitize-threads --log-level=WARNING
	cmake --build --preset sanitize-threads --target test_load
	TSAN_OPTIONS=halt_on_error=1 build/sanitize-threads/bin/test_load "[threads]"

fuzz: configure
	$(BUILD) --target test_codegen
	HAGANE_FUZZ_GRAPHS=20000 $(BIN)/test_codegen "[fuzz]"

fuzz-parsers: test-tools
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize --target fuzz_parsers
	"$(PYTHON)" -m tests.fuzz.campaign --seconds $(or $(SECONDS),600) $(ARGS)

bench: peers configure
	$(BUILD) --target hagane_python hagane_peak
	PYTHONPATH=tools:build/release/python:build/peers HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.measure $(ARGS)

bench-compile:
	$(MAKE) bench ARGS="--rounds 1 --contenders aot_eager,inductor,hagane --output build/bench-compile $(ARGS)"

bench-scaling bench-memory bench-decoding: bench-%: test-tools configure
	$(BUILD) --target hagane_python hagane_peak gpt2
	PYTHONPATH=tools:build/release/python HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.$* $(ARGS)

bench-recomputation: test-tools configure
	$(BUILD) --target hagane_python hagane_activations
	PYTHONPATH=tools:build/release/python HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.recomputation $(ARGS)

bench-quantization: peers configure
	@tools/setup.sh data
	$(BUILD) --target fashion_mnist
	PYTHONPATH=tools:build/peers HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.quantization $(ARGS)

bench-startup: peers configure
	$(BUILD) --target hagane_command hagane_python
	"$(PYTHON)" -m pip install --quiet --no-deps --upgrade --target build/models --requirement tests/long/requirements.txt
	PYTHONPATH=tools:build/release/python:build/peers:build/models HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.startup $(ARGS)

bench-onnx: peers configure
	$(BUILD) --target hagane_command
	PYTHONPATH=tools:build/peers HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.onnx_models $(ARGS)

bench-distributed: test-tools configure
	$(BUILD) --target hagane_ranks
	PYTHONPATH=tools HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.distributed $(or $(ARGS),speed)

bench-cpp: test-tools configure
	$(BUILD) --target hagane_bench
	PYTHONPATH=tools HAGANE_BIN=$(BIN) "$(PYTHON)" -m bench.compare $(ARGS)

gpu-bundle: test-tools configure
	cmake --preset release --log-level=WARNING -DHAGANE_GPU_PYTHON="$$(command -v "$(or $(GPU_PYTHON),$(PYTHON))" || echo "$(GPU_PYTHON)")"
	$(BUILD) --target hagane_gpu_python hagane_command test_cuda char_gpt parity
	tools/gpu_bundle/pack build/release

configure:
	@tools/setup.sh build
	cmake --preset release --log-level=WARNING

peers: test-tools
	"$(PYTHON)" -m pip install --quiet --no-deps --upgrade --target build/peers --requirement tools/bench/requirements.txt

test-tools:
	@tools/setup.sh test
