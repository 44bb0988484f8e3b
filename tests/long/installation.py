"""The package installs into a clean environment and runs there without a compiler. `make test-wheel` runs this."""

import os
import re
import sys
import textwrap

import pytest
from tests.tools.outside_project import ROOT, run

PROGRAMS = {
    "hagane": """
        import importlib.metadata, sys, torch
        x = torch.randn(8, 8, requires_grad=True)
        function = lambda x: (x @ x).softmax(1).square().sum()
        got, want = torch.compile(function, backend="hagane", options={"fallback": False})(x), function(x)
        torch.testing.assert_close((got, torch.autograd.grad(got, x)), (want, torch.autograd.grad(want, x)))
        assert sys.modules["hagane"].__file__.startswith(sys.prefix)
        assert sys.modules["hagane"].__version__ == importlib.metadata.version("hagane")
        assert len(sys.modules["hagane"].explain().graphs) == 2
        torch.compiler.reset()
    """,
    "numba": """
        import numba
        assert numba.njit(lambda n: n * n + 1)(6) == 37
    """,
    # Triton's own LLVM, which needs no GPU for this.
    "triton": """
        from triton._C.libtriton import llvm
        llvm.init_targets()
        source = "define i32 @twice(i32 %x) {\\n %y = add i32 %x, %x\\n ret i32 %y\\n}"
        assert "twice" in llvm.translate_to_asm(source, "nvptx64-nvidia-cuda", "sm_80", "", [], False, False, False)
    """,
}


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin" / "python"
        run(sys.executable, "-m", "venv", folder)

    def pip(self, *arguments):
        # With the compiler that the presets find, ccache has the objects already.
        variables = {"CC": "cc", "CXX": "c++", **os.environ, "PYTHONPATH": ""}
        run(self.python, "-m", "pip", *arguments, cwd=self.folder, env=variables)

    def execute(self, *programs):
        source = "".join(textwrap.dedent(PROGRAMS[name]) for name in programs)
        run(
            self.python, "-c", source, cwd=self.folder, env={"PATH": str(self.folder / "bin"), "HOME": str(self.folder)}
        )


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """With the project's PyTorch, Triton and Numba, and without Hagane."""
    clean = Environment(tmp_path_factory.mktemp("environment"))
    clean.pip(
        "install", "--no-compile", "--constraint", ROOT / "tools" / "requirements.txt", "torch", "triton", "numba"
    )
    return clean


@pytest.fixture(scope="module")
def wheel(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    environment.pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (file,) = folder.glob("hagane-*.whl")
    return file


@pytest.fixture
def installed(environment, wheel):
    environment.pip("install", wheel)
    yield environment
    environment.pip("uninstall", "--yes", "hagane")


def test_the_wheel_runs_with_no_import_and_no_compiler(installed):
    installed.execute("hagane")


@pytest.mark.parametrize("order", ["hagane triton numba hagane", "numba triton hagane triton numba"])
def test_it_runs_beside_other_users_of_llvm(installed, order):
    installed.execute(*order.split())


def test_the_module_exports_only_its_entry_point_and_needs_no_llvm_or_libtorch(installed):
    (module,) = installed.folder.glob("lib/*/site-packages/hagane/_core*.so")
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", module).split() == ["PyInit__core"]
    assert not re.findall(r"NEEDED.*(?:LLVM|z3|torch|c10|hagane).*|R(?:UN)?PATH.*", run("readelf", "--dynamic", module))


def test_the_last_commit_installs_from_a_git_url(environment):
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.execute("hagane")
    environment.pip("uninstall", "--yes", "hagane")


def test_the_backend_passes_its_tests_with_the_oldest_pytorch(wheel, tmp_path):
    oldest = re.search(r'"torch>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    old = Environment(tmp_path)
    old.pip("install", "--no-compile", f"torch=={oldest}", "numpy", "pytest", wheel)
    tests = [ROOT / "tests" / "python" / f"test_{topic}.py" for topic in ("backend", "training", "nn")]
    run(old.python, "-m", "pytest", "--quiet", *tests, env={**os.environ, "PYTHONPATH": "", "PYTEST_ADDOPTS": ""})
