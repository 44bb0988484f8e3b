"""What the real NVRTC makes of our kernels, which needs no GPU. Its work is cached by source, outside the checkout."""

import contextlib
import functools
import hashlib
import os
import re
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import pytest
import torch

import hagane  # noqa: F401  # registers the backend
from bench.workloads import Pretrainable, resnet18

BIN = Path(os.environ["HAGANE_BIN"])
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hagane-dev"
MOST_UNUSED_SECONDS = 30 * 24 * 3600
TARGETS = ["sm_80", "sm_90"]
MODELS = [("demo", torch.float32), ("gpt2", torch.bfloat16), ("resnet18", torch.bfloat16)]
if os.environ.get("HAGANE_TEST_LONG") == "1":
    MODELS += [("gpt2", torch.float32), ("resnet18", torch.float32)]
    MODELS += [("resnet18 training", torch.float32), ("resnet18 training", torch.bfloat16)]
# Not `.nc`: such a load may be moved ahead of the wait for earlier kernels.
WIDE_LOAD = r"ld\.global\.(v4\.[bufs]32|v2\.[bufs]64)"
WIDE_STORE = r"st\.global\.(v4\.[bufs]32|v2\.[bufs]64)"
ASYNC_COPY = r"cp\.async\.cg\.shared\.global"


@functools.cache
def nvrtc():
    """The one that comes with PyTorch, or else the toolkit's."""
    packages = Path(sysconfig.get_path("platlib")) / "nvidia"
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = [*packages.glob("*/lib/libnvrtc.so.*"), *toolkit.glob("lib64/libnvrtc.so.*")]
    assert found, "NVRTC is missing: install the CUDA toolkit, or a PyTorch for CUDA"
    return found[0].resolve()


def run(program, *arguments, **environment):
    environment = os.environ | {"HAGANE_NVRTC": str(nvrtc())} | environment
    result = subprocess.run([BIN / program, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-10_000:] + result.stderr
    return result.stdout


@pytest.fixture(scope="module", autouse=True)
def _forget_unused_ptx():
    """The cubins are in a disk cache of Hagane's, which keeps to its size by itself."""
    yield
    for path in (CACHE / "ptx").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > MOST_UNUSED_SECONDS:
                path.unlink()


def ptx_of(graph, target):
    """With what ptxas says of each function. `hagane dump` itself never reads a cache."""
    with tempfile.NamedTemporaryFile("w", suffix=".hir") as file:
        file.write(graph)
        file.flush()
        dump = functools.partial(run, "hagane", "dump", file.name, "--target", f"cuda:{target}", "--stage")
        source = re.sub(r"(?m)^ *//.*\n", "", dump("cuda"))
        options = (Path(__file__).parents[2] / "codegen/cuda/nvrtc.cpp").read_text()
        key = f"{nvrtc()} {nvrtc().stat().st_size} {target} {options} {source}"
        cached = CACHE / "ptx" / hashlib.sha256(key.encode()).hexdigest()
        if not cached.exists():
            cached.parent.mkdir(parents=True, exist_ok=True)
            unfinished = cached.with_suffix(f".{os.getpid()}")
            unfinished.write_text(dump("ptx"))
            unfinished.rename(cached)
    cached.touch()
    return cached.read_text()


def captured_in(folder):
    return [path.read_text() for path in Path(folder).glob("*/*captured.hir")]


def capture(model, x, *, train):
    with tempfile.TemporaryDirectory() as folder, torch.set_grad_enabled(train):
        torch.compiler.reset()
        result = torch.compile(model.train(train), backend="hagane", options={"dump": folder, "fallback": False})(x)
        if train:
            result.sum().backward()
        return captured_in(folder)


@functools.cache
def graphs_of(model, dtype):
    if model == "demo":
        with tempfile.TemporaryDirectory() as folder:
            run("char_gpt", "--steps", "1", "--sample", "1", HAGANE_DUMP=folder)
            return captured_in(folder)
    if model == "gpt2":  # its other ten layers would repeat these kernels
        gpt2 = Pretrainable("GPT2LMHeadModel", "GPT2Config", loss=True, use_cache=False, n_layer=2, attn_pdrop=0.0)
        return capture(gpt2.to(dtype), torch.zeros(2, 512, dtype=torch.int64), train=True)
    return capture(resnet18().model.to(dtype), torch.zeros(16, 3, 224, 224, dtype=dtype), train="training" in model)


def test_the_fuzzers_kernels_and_all_ops_compile():
    assert "All tests passed" in run("test_cuda", "[nvrtc]", HAGANE_TEST_CUBINS=str(CACHE / "cubins"))


def test_nvrtc_gets_the_builtins_beside_it(tmp_path):
    """Those of a toolkit that the loader knows would hide the fault, so its log says which were taken."""
    (tmp_path / "map.hir").write_text("hir 1\ninput x : f32[8]\noutput y = neg(x)\n")
    logging = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "loader"), "LD_LIBRARY_PATH": ""}
    run("hagane", "dump", tmp_path / "map.hir", "--target", "cuda:sm_80", "--stage", "ptx", **logging)
    log = "".join(path.read_text() for path in tmp_path.glob("loader.*"))
    loaded = re.findall(r"calling init: (.*libnvrtc-builtins.*)", log)
    assert {Path(path).resolve().parent for path in loaded} == {nvrtc().parent}


def test_names_stay_text_in_the_source(tmp_path):
    def dump(name, stage):
        path = tmp_path / "map.hir"
        path.write_text(f'hir 1\ninput x : f32[8]\ny = neg(x) @ "{name}" "{name}":1\noutput y\n', encoding="utf-8")
        return run("hagane", "dump", path, "--target", "cuda:sm_90", "--stage", stage)

    def without_comments(source):
        return re.sub(r"(?m)^ *//.*\n", "", source)

    name = r"é \xff */ \" fail( ??/\x0a#error\x0d#error \\"
    source = dump(name, "cuda")
    assert "#error" in source
    assert without_comments(source) == without_comments(dump("plain", "cuda"))
    assert "neg.f32" in dump(name, "ptx")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("model", "dtype"), MODELS, ids=str)
def test_a_models_kernels_spill_no_registers(model, dtype, target):
    ptx = "".join(ptx_of(graph, target) for graph in graphs_of(model, dtype))
    reports = re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads", ptx)
    assert len(reports) >= ptx.count(".entry ") >= 15
    assert [report for report in reports if report[1:] != ("0", "0")] == []
    assert re.search(WIDE_LOAD, ptx)
    assert re.search(ASYNC_COPY, ptx)
    assert bool(re.search(r"mma\.sync\S+bf16", ptx)) == (dtype == torch.bfloat16)


PRODUCT = "input a : {0}[256, 256]; input b : {0}[256, 256]; output c = relu(matmul(a, b))"
INSTRUCTIONS = {
    "map": ("input x : f32[1024, 1024]; output y = add(mul(x, x), x)", [WIDE_LOAD, WIDE_STORE], ["fma", r"\.local"]),
    "map of halves": ("symbol n = 65536; input x : f16[n]; output y = relu(x)", [WIDE_LOAD, WIDE_STORE], []),
    "softmax": ("input x : bf16[4096, 1024]; output y = softmax(x, axis=1)", [WIDE_LOAD, WIDE_STORE, "shfl.sync"], []),
    "column sum": ("input x : f32[65536, 256]; output y = sum(x, axes=[0])", [WIDE_LOAD], [r"\b(atom|red)\."]),
    "float32 product": (PRODUCT.format("f32"), [ASYNC_COPY, "fma.rn.f32"], ["mma.sync", "tf32"]),
    "float16 product": (PRODUCT.format("f16"), [ASYNC_COPY, "ldmatrix", r"mma\.sync\S+f32\.f16\.f16\.f32"], []),
    "bfloat16 product": (PRODUCT.format("bf16"), [ASYNC_COPY, "ldmatrix", r"mma\.sync\S+f32\.bf16\.bf16\.f32"], []),
    "convolution": (
        "input x : f16[8, 64, 28, 28]; input w : f16[64, 64, 3, 3];"
        "output y = convolution(x, w, dilation=[1, 1], groups=1, padding=[1, 1], stride=[1, 1])",
        [ASYNC_COPY, "mma.sync"],
        [],
    ),
    "attention": (
        "input q : bf16[8, 1024, 64]; input k : bf16[8, 1024, 64]; scale = constant(0.125) : f32[];"
        "output y = attention(q, k, k, scale, causal=true)",
        [ASYNC_COPY, "ldmatrix", "mma.sync", "ex2.approx"],
        [r"\.local"],
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_the_ptx_has_the_intended_instructions(name, target):
    statements, wanted, unwanted = INSTRUCTIONS[name]
    ptx = ptx_of("hir 1\n" + statements.replace(";", "\n"), target)
    assert f".target {target}" in ptx
    assert [pattern for pattern in wanted if not re.search(pattern, ptx)] == []
    assert [pattern for pattern in unwanted if re.search(pattern, ptx)] == []
