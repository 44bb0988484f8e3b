"""From PyTorch to saved programs, through the command, and on to C. Results are held against eager PyTorch or NumPy."""

import os
import platform
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import hagane

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["HAGANE_BIN"]).resolve()
UNSUPPORTED_CPU, BAD_WEIGHTS, BAD_ARGUMENT, FAILED_CHECK = 2, 3, 4, 5
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names CPUs of x86-64")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("HAGANE_DUMP", raising=False)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def execute(*command, code=0, **settings):
    """Standard output if the command is to succeed, and else its error."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **settings)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stderr if code else result.stdout


def command(*arguments, **settings):
    return execute(BIN / "hagane", *arguments, **settings)


def run(model, *options, **inputs):
    for name, value in inputs.items():
        np.save(f"{name}.npy", value)
    command("run", model, *(f"--input={name}={name}.npy" for name in inputs), "--output", "out", *options)
    return {file.stem: torch.from_numpy(np.load(file)) for file in Path("out").iterdir()}


def assert_close(actual, expected):
    torch.testing.assert_close(torch.as_tensor(actual), torch.as_tensor(expected), atol=2e-5, rtol=1e-4)


def text_model(*lines):
    Path("model.hir").write_text("\n".join(["hir 1", *lines]))
    return "model.hir"


class Language(nn.Module):
    """With attention, tied weights, a float that follows from a size, and a dictionary of results."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(50, 32)
        self.norm = nn.LayerNorm(32)
        self.mix = nn.Linear(32, 96)
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        x = self.tokens(ids)
        q, k, v = self.mix(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return {"logits": self.head(nn.functional.gelu(x) / 8), "pooled": x.sum(1) * (1 / ids.shape[1] ** 0.5)}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Language().eval().requires_grad_(False), tmp_path_factory.mktemp("saved") / "model.hagane"
    shapes = ({0: Dim("batch"), 1: Dim("length", min=1, max=400)},)
    hagane.export(model, (torch.randint(50, (2, 100)),), path, dynamic_shapes=shapes)
    return model, path


@pytest.fixture(scope="module")
def vision(tmp_path_factory):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 16, 7, 4, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 32, 3, 1, 1),
    ]
    model = nn.Sequential(
        *layers,
        nn.Upsample(scale_factor=0.5, mode="bilinear"),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    model(torch.randn(2, 3, 32, 32) + 1)  # so that the norm has statistics
    model = model.eval().requires_grad_(False).to(memory_format=torch.channels_last)
    path = tmp_path_factory.mktemp("saved") / "resnet18.hagane"
    hagane.export(model, (torch.zeros(1, 3, 224, 224),), path, input_names=["image"], output_names=["logits"])
    return model, path


# Saved programs.


@pytest.mark.parametrize(("shape", "options"), [((1, 1), []), ((3, 70), ["--no-freezing"]), ((2, 9), ["--static"])])
def test_an_exported_module_gives_eagers_results_at_other_sizes(language, shape, options):
    model, path = language
    ids = torch.randint(50, shape)
    results = run(path, *options, ids=ids)
    assert results.keys() == {"logits", "pooled"}
    for name, expected in model(ids).items():
        assert_close(results[name], expected)


def test_the_file_has_the_names_and_the_constraints_and_tied_weights_once(language):
    text = command("dump", language[1], "--stage", "captured")
    assert "input ids : i64[batch, length]" in text
    assert "# constraint length <= 400" in text
    assert '# weight "mix.bias": 384 bytes' in text
    assert text.count(": 6400 bytes") == 1
    assert "input folded0" in command("dump", language[1], "--stage", "frozen")
    assert "no stage `frozen`" in command("dump", language[1], "--no-freezing", "--stage", "frozen", code=1)
    error = command("run", language[1], "--shape", "ids=1x401", code=1)
    assert "needs length <= 400, but has batch = 1, length = 401" in error


def test_random_inputs_take_their_shapes_from_the_command_line(language):
    assert "logits : f32[3, 5, 50]" in command("run", language[1], "--shape", "ids=3x5")
    assert "batch = 1, length = 8" in command("bench", language[1], "--shape", "ids=1x8", "--seconds", "0")
    assert "takes i64[batch, length], but --shape makes it i64[4]" in command(
        "run", language[1], "--shape=ids=4", code=1
    )
    assert "no input `mix.bias`; it has ids" in command("run", language[1], "--shape", "mix.bias=96", code=1)


def test_a_saved_program_runs_on_the_stand_in_for_a_gpu(monkeypatch):
    for variable in ("HAGANE_CUDA_DRIVER", "HAGANE_NVRTC", "HAGANE_CUBLASLT"):
        monkeypatch.setenv(variable, str(BIN.parent / "lib/libcuda_stand_in.so"))
    model = nn.Linear(4, 3).requires_grad_(False)
    x = torch.randn(2, 4)
    hagane.export(model, (x,), "linear.hagane")
    assert_close(run("linear.hagane", "--target", "cuda", input=x)["output"], model(x))


def test_what_torch_export_assumed_of_a_size_is_checked():
    model = Function(lambda x: x * 2 if x.shape[0] % 3 == 0 or x.shape[0] > 10 else x)
    hagane.export(model, (torch.ones(6),), "guarded.hagane", dynamic_shapes=({0: Dim.AUTO},))
    assert_close(run("guarded.hagane", x=torch.ones(9))["output"], torch.full((9,), 2.0))
    assert "the program needs" in command("run", "guarded.hagane", "--shape", "x=7", code=1)


def test_a_size_that_only_eager_compares_is_checked():
    model = Function(lambda x: x.new_zeros(9).slice_scatter(x, 0, 2, 6))
    hagane.export(model, (torch.ones(4),), "patch.hagane", dynamic_shapes=({0: Dim.AUTO},))
    assert_close(run("patch.hagane", x=torch.arange(4.0))["output"], model(torch.arange(4.0)))
    command("run", "patch.hagane", "--shape", "x=3", code=1)


def test_one_error_lists_every_op_that_cannot_be_exported():
    model = Function(lambda x: (torch.linalg.det(x) + 1, x.nonzero(), torch.linalg.cholesky_ex(x)[0]))
    with pytest.raises(hagane.Error, match=r"det.*test_deploy\.py.*nonzero.*depends on data.*cholesky"):
        hagane.export(model, (torch.eye(3),), "refused.hagane")
    assert not list(Path().iterdir())


def test_kernels_are_used_only_from_a_trusted_file_and_only_on_their_cpu(monkeypatch):
    monkeypatch.setenv("HAGANE_CACHE_DIR", "off")
    command("export", text_model("input x : f32[64]", "output y = mul(x, 3)"), "--output", "model.hagane", "--kernels")
    assert "(1 new, 0 from disk)" in command("bench", "model.hagane", "--seconds", "0")
    assert "(0 new, 1 from disk)" in command("bench", "model.hagane", "--seconds", "0", "--trusted")
    assert_close(run("model.hagane", "--trusted", x=torch.arange(64.0))["y"], 3 * torch.arange(64.0))
    if platform.machine() == "x86_64" and "HAGANE_SANITIZE" not in os.environ:  # qemu would map all shadow memory
        elsewhere = ["qemu-x86_64", "-cpu", "Nehalem", BIN / "hagane", "bench", "model.hagane", "--seconds", "0"]
        assert "(1 new, 0 from disk)" in execute(*elsewhere, "--trusted")


def test_a_saved_program_keeps_its_tuning_results():
    model = text_model("symbol n = 48", "input a : f32[n, 64]", "input b : f32[64, 64]", "output y = matmul(a, b)")
    command("tune", model, "--budget", "1ms", "--tuning-file", "tuned.json")
    # Whether a search wins is up to the clock, so the test makes up a winner.
    Path("tuned.json").write_text(Path("tuned.json").read_text().replace('"choices": {}', '"choices": {"rows": 2}'))
    assert "1 tuning results" in command("export", model, "--tuning-file", "tuned.json", "--output", "model.hagane")
    assert "tuned    1\n" in command("bench", "model.hagane", "--shape", "a=7x64", "--seconds", "0")
    assert "1 tuned" in command("export", "model.hagane", "--aot", "aot")


def test_an_interrupted_save_leaves_the_old_file_whole(language):
    command("export", text_model("input x : f32[2]", "output y = neg(x)"), "--output", "model.hagane")
    old = Path("model.hagane").read_bytes()

    def die_halfway():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (language[1].stat().st_size // 2,) * 2)

    command("export", language[1], "--output", "model.hagane", code=-25, preexec_fn=die_halfway)  # SIGXFSZ
    assert Path("model.hagane").read_bytes() == old


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ([], 2, "--output"),
        (["--output", "a", "--aot", "b"], 2, "--aot"),
        (["--output", "a", "--cpu", "x86-64-v3"], 2, "--aot"),
        (["--output", "a", "--shape", "x=2x"], 2, "--shape"),
        (["--output", "model.hir"], 2, "is not text"),
        (["--output", "a.onnx", "--kernels"], 2, "--kernels"),
        (["--output", "a.hagane", "--opset", "18"], 2, "--opset"),
        (["--output", "absent/a"], 1, "absent/a: cannot create"),
        (["--aot", "a", "--cpu", "abacus"], 1, "`abacus` is no CPU"),
        (["--aot", "a", "--target", "x86_64-linux-gnu", "--cpu", "i686"], 1, "`i686` is no CPU"),
        (["--aot", "a", "--target", "riscv64-linux-gnu"], 1, "or aarch64-linux-gnu"),
        (["--aot", "a", "--name", "a-b"], 2, "--name"),
    ],
)
def test_a_wrong_export_is_explained_and_writes_nothing(options, code, message):
    assert message in command("export", text_model("input x : f32[2]", "output x"), *options, code=code)
    assert [file.name for file in Path().iterdir()] == ["model.hir"]


# Objects.


def test_an_object_cannot_hold_an_opaque_op():
    callee = ['callee f = external "my::op" () {', "input t : f32[2]", "output y = t", "}"]
    model = text_model("input x : f32[2]", *callee, "output y = call(x, callee=f, sizes=[])")
    assert "the op `my::op` is a C++ function" in command("export", model, "--aot", "out", code=1)


class Native:
    """A model in the current folder, linked with aot_driver.c."""

    def __init__(self, runtimes, model, *options, compiler="cc"):
        command("export", model, "--aot", ".", "--name", "model", *options)
        strict = [compiler, "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        runtime = runtimes / f"{compiler}.o"
        if not runtime.exists():
            execute(*strict, "-O1", "-c", "hagane_runtime.c", "-o", runtime)
        driver = Path(__file__).with_name("aot_driver.c")
        execute(*strict, "-I.", driver, "model.o", runtime, "-static", "-lm", "-pthread", "-o", "driver")

    def __call__(self, sizes, inputs, like, under=(), code=0):
        """The outputs of the second call, which have the dtypes and ranks of `like`."""
        for number, value in enumerate(inputs):
            np.asarray(value).tofile(f"input{number}")
        like = list(map(np.asarray, like))
        outputs = (f"{x.ndim}:{x.itemsize}" for x in like)
        printed = execute(*under, "./driver", 3, len(inputs), *sizes, "--", *outputs, code=code)
        if code:
            return printed
        shapes = [list(map(int, line.split())) for line in printed.splitlines()]
        return [np.fromfile(f"output{i}", x.dtype).reshape(shapes[i]) for i, x in enumerate(like)]

    def check(self, sizes, inputs, expected, under=()):
        for actual, wanted in zip(self(sizes, inputs, expected, under), expected, strict=True):
            assert_close(actual, wanted)


@pytest.fixture(scope="module")
def runtimes(tmp_path_factory):
    return tmp_path_factory.mktemp("runtimes")


def test_an_object_serves_every_size_and_refuses_bad_calls(runtimes, language):
    model, path = language
    native = Native(runtimes, path)
    for shape in [(1, 1), (2, 100), (5, 333)]:
        ids = torch.randint(50, shape)
        expected = list(model(ids).values())
        native.check(shape, [ids], expected)

    assert "needs length <= 400, but has batch = 1" in native((1, 401), [ids], expected, code=BAD_ARGUMENT)
    assert "not negative" in native((-1, 5), [ids], expected, code=BAD_ARGUMENT)
    native.check((0, 5), [ids[:0]], [torch.empty(0, 5, 50), torch.empty(0, 32)])
    assert "input 0 is null" in native((1, 5), [ids[:0]], expected, code=BAD_ARGUMENT)
    ids[1, 7], ids[4, 2] = 50, 60
    assert "index 50 is out of range for size 50 (test_deploy.py:" in native(shape, [ids], expected, code=FAILED_CHECK)

    whole = Path("model.weights").read_bytes()
    for damaged, cause in [
        (whole[:20], "truncated"),
        (whole[:-64], "truncated"),
        (whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:], "checksum"),
        (whole[:8] + b"\2" + whole[9:], "version 2"),
        (whole[:24] + bytes(8) + whole[32:], "not the weights that were exported with this object"),
        (path.read_bytes(), "not a file of weights"),
    ]:
        Path("model.weights").write_bytes(damaged)
        assert cause in native(shape, [ids], expected, code=BAD_WEIGHTS)


def test_an_object_for_arm_runs_under_qemu(runtimes, language, vision):
    arm = {"compiler": "aarch64-linux-gnu-gcc"}
    ids, image = torch.randint(50, (2, 70)), torch.randn(1, 3, 224, 224)
    native = Native(runtimes, language[1], "--target", "aarch64-linux-gnu", **arm)
    native.check(ids.shape, [ids], list(language[0](ids).values()), ["qemu-aarch64", "-cpu", "cortex-a53"])
    native = Native(runtimes, vision[1], "--target", "aarch64-linux-gnu", "--cpu", "neoverse-n1", **arm)
    native.check([], [image], [vision[0](image)], ["qemu-aarch64", "-cpu", "max"])
    older = ["qemu-aarch64", "-cpu", "cortex-a53"]
    assert "lacks dotprod" in native([], [image], [image], older, code=UNSUPPORTED_CPU)


@on_x86
def test_a_cpu_without_the_instructions_gets_an_error_and_an_older_object_runs_on_it(runtimes):
    model = text_model("input x : f32[37]", "output y = cast(cast(floor(exp(x)), dtype=f16), dtype=f32)")
    x = np.linspace(-2, 5, 37, dtype=np.float32)
    older = ["qemu-x86_64", "-cpu", "Nehalem"]
    assert "lacks avx" in Native(runtimes, model, "--cpu", "x86-64-v3")([], [x], [x], older, code=UNSUPPORTED_CPU)
    Native(runtimes, model, "--cpu", "x86-64").check([], [x], [np.floor(np.exp(x))], older)


def test_an_object_has_branches_loops_and_bundles_and_checks_its_views(runtimes):
    takes = ["symbol k", "input t : f32[k]"]
    carries = ["symbol k", "input i : i64[]", "input t : f32[k]"]
    model = text_model(
        *["symbol n", "input flag : bool[]", "input count : i64[]", "input x : f32[n]"],
        *(f"input {name} : f32[{100 * (i + 1)}]" for i, name in enumerate("abc")),
        *["callee either = branch {", *takes, "output y = neg(t)", "} {", *takes, "output y = abs(t)", "}"],
        *["callee again = loop {", *carries, "output more = lt(0, i)"],
        *["} {", *carries, "update i = sub(i, 1)", "update t = mul(t, 2)", "}"],
        "left, doubled = call(count, call(flag, x, callee=either, sizes=[n]), callee=again, sizes=[n])",
        'output "*/ y\\x0a" = add(doubled, 1)',
        "output head = slice(x, axis=0, size=3, start=0, step=1)",
        *(f"output {name} = mul({name}, {name})" for name in "abc"),
    )
    native = Native(runtimes, model)
    x, others = torch.randn(50000), [torch.randn(size) for size in (100, 200, 300)]
    for flag, count in [(True, 3), (False, 0)]:
        expected = [(-x if flag else x.abs()) * 2**count + 1, x[:3], *(other * other for other in others)]
        native.check([len(x)], [flag, count, x, *others], expected)
    assert "needs 3 <= n, but has n = 2" in native([2], [True, 0, x[:2], *others], expected, code=BAD_ARGUMENT)


def test_buffers_and_random_numbers_move_on_from_call_to_call(runtimes):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(400))

        def forward(self, x):
            return self.total.add_(x) * 1, torch.rand_like(x)

    x = torch.arange(400.0)
    hagane.export(Counter(), (x,), "counter.hagane")
    first = run("counter.hagane", x=x)
    assert_close(first["output0"], 1 + x)
    native = Native(runtimes, "counter.hagane")
    for _ in range(2):  # a new process starts afresh
        total, noise = native([], [x], [x, x])
        assert_close(total, 1 + 2 * x)
    assert 0.4 < noise.mean() < 0.6
    assert not np.any(noise == first["output1"].numpy())


def test_the_c_example_prints_eagers_best_classes(vision):
    model, path = vision
    command("export", path, "--aot", "made")
    sources = [ROOT / "examples/resnet18_c/classify.c", "made/hagane_runtime.c", "made/resnet18.o"]
    execute("cc", "-Wall", "-Wextra", "-Werror", "-Imade", *sources, "-lm", "-pthread", "-o", "classify")
    photo = torch.randint(256, (448, 460, 3), dtype=torch.uint8)
    Path("photo.ppm").write_bytes(b"P6\n# a comment\n460 448\n255\n" + photo.numpy().tobytes())
    Path("labels.txt").write_text("".join(f"class {i}\n" for i in range(10)))
    lines = execute("./classify", "made/resnet18.weights", "labels.txt", "photo.ppm").splitlines()

    image = nn.functional.avg_pool2d(photo[:, 6:454].permute(2, 0, 1) / 255, 2)
    image = (image - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    shares, classes = model(image[None])[0].softmax(0).topk(5)
    assert [int(line.split()[-1]) for line in lines] == classes.tolist()
    assert [float(line.split("%")[0]) for line in lines] == pytest.approx((100 * shares).tolist(), abs=0.01)
