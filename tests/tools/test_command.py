"""The `hagane` command, used from a shell and held against NumPy."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

LAYER = """hir 1
symbol n = 5
input x : f32[n, 8]
input w : f32[8, 3]
y = tanh(matmul(x, w))
output y
output total = sum(y, axes=[1])
"""
CUDA_LIBRARIES = ("HAGANE_CUDA_DRIVER", "HAGANE_NVRTC", "HAGANE_CUBLASLT")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HAGANE_BIN", str(Path(os.environ["HAGANE_BIN"]).resolve()))
    monkeypatch.delenv("HAGANE_DUMP", raising=False)
    monkeypatch.chdir(tmp_path)
    Path("layer.hir").write_text(LAYER)


@pytest.fixture
def on_stand_in(monkeypatch):
    library = Path(os.environ["HAGANE_BIN"]).parent / "lib/libcuda_stand_in.so"
    for variable in CUDA_LIBRARIES:
        monkeypatch.setenv(variable, str(library))


@pytest.fixture
def without_cuda(monkeypatch):
    for variable in CUDA_LIBRARIES:
        monkeypatch.setenv(variable, "./absent.so")


def hagane(*arguments, code=0):
    """Standard output if the command is to succeed, and else its error."""
    command = [Path(os.environ["HAGANE_BIN"]) / "hagane", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stderr if code else result.stdout


def model(*lines):
    Path("model.hir").write_text("\n".join(["hir 1", *lines]))
    return "model.hir"


def inputs(**arrays):
    arguments = []
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
        arguments += ["--input", f"{name}={name}.npy"]
    return arguments


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_run_infers_sizes_from_its_inputs_and_saves_what_numpy_computes(rows):
    x, w = normal(rows, 8), normal(8, 3)
    hagane("run", *inputs(x=x, w=w), "layer.hir", "--output", "new/résultats finaux")
    y = np.tanh(x @ w)
    np.testing.assert_allclose(np.load("new/résultats finaux/y.npy"), y, atol=1e-5)
    np.testing.assert_allclose(np.load("new/résultats finaux/total.npy"), y.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda x: x.astype(">f4")])
def test_inputs_may_be_in_fortran_or_big_endian_order(stored):
    x = normal(2, 3, 4)
    hagane("run", model("input x : f32[2, 3, 4]", "output y = neg(x)"), *inputs(x=stored(x)), "--output", "out")
    np.testing.assert_array_equal(np.load("out/y.npy"), -x)


def test_sizes_are_solved_across_inputs():
    path = model(
        "symbol n", "symbol m", "input a : f32[n * m]", "input b : f32[2 * n + 1]", "input c : f32[n, m]", "output c"
    )
    assert hagane("run", path, *inputs(a=normal(12), b=normal(7))).startswith("c : f32[3, 4]\n")


def test_a_size_is_given_or_else_takes_its_hint():
    assert "y : f32[11, 3]" in hagane("run", "layer.hir", "--size", "n=11")
    assert "y : f32[5, 3]" in hagane("run", "layer.hir")


def test_random_inputs_follow_the_seed():
    assert hagane("run", "layer.hir", "--seed", "1") == hagane("run", "layer.hir", "--seed", "1", "--threads", "3")
    assert hagane("run", "layer.hir", "--seed", "1") != hagane("run", "layer.hir", "--seed", "2")


def test_an_updated_input_is_a_result_and_its_file_is_left_alone():
    path = model("input x : i64[2, 2]", "update x = mul(x, 10)")
    printed = hagane("run", path, *inputs(x=np.array([[1, -2], [3, 40]])), "--output", "out")
    assert printed == "x : i64[2, 2]\n[[ 10, -20],\n [ 30, 400]]\n"
    assert np.load("out/x.npy").tolist() == [[10, -20], [30, 400]]
    assert np.load("x.npy").tolist() == [[1, -2], [3, 40]]


def test_a_large_result_shows_only_its_ends():
    printed = hagane("run", model("output i = iota(axis=0, shape=[1000])"))
    assert printed == "i : i64[1000]\n[  0,   1,   2, ..., 997, 998, 999]\n"


def test_crlf_and_a_byte_order_mark_change_nothing():
    Path("from windows.hir").write_bytes(b"\xef\xbb\xbf" + LAYER.replace("\n", "\r\n").encode())
    assert hagane("run", "from windows.hir") == hagane("run", "layer.hir")


def test_a_bad_index_names_the_op_the_values_and_the_line_and_writes_nothing():
    path = model("input x : f32[4]", "input i : i64[2]", "output y = gather(x, i, axes=[0], wrap=false)")
    error = hagane("run", path, *inputs(i=np.array([1, 7])), "--output", "out", code=1)
    assert error == "hagane: gather: index 7 is out of range for size 4 (model.hir:4)\n"
    assert not Path("out").exists()


def test_dividing_an_integer_by_zero_is_an_error():
    path = model("input a : i32[2]", "input b : i32[2]", "output y = div(a, b)")
    error = hagane("run", path, *inputs(b=np.array([1, 0], np.int32)), code=1)
    assert error == "hagane: div: integer division by zero (model.hir:4)\n"


def test_a_size_that_takes_a_view_out_of_bounds_is_refused():
    path = model("symbol n", "input x : f32[4]", "output y = slice(x, axis=0, size=n, start=0, step=1)")
    assert "model.hir:4" in hagane("run", path, "--size", "n=5", code=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.hir"], "absent.hir"),
        (["."], "regular file"),
        (["x.npy"], "must start with `hir 1`"),
        (["layer.hir", "--input", "z=x.npy"], "no input `z`; it has x, w"),
        (["layer.hir", "--input", "x=absent.npy"], "input x: absent.npy"),
        (["layer.hir", "--input", "x=cut.npy"], "input x: cut.npy"),
        (["layer.hir", "--input", "x=double.npy"], "takes f32[n, 8], but double.npy holds f64[2, 8]"),
        (["layer.hir", "--input", "w=x.npy"], "takes f32[8, 3], but x.npy holds f32[2, 8]"),
        (["layer.hir", "--input", "x=x.npy", "--size", "n=3"], "with n = 3"),
        (["layer.hir", "--size", "k=3"], "no symbol `k`; it has n"),
        (["layer.hir", "--size", f"n={2**50}"], "out of memory"),
        (["layer.hir", "--size", f"n={2**62}"], "layer.hir:3"),
        (["layer.hir", "--output", "x.npy"], "cannot create x.npy"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    inputs(x=normal(2, 8), double=np.zeros((2, 8)))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    assert message in hagane("run", *arguments, code=1)


def test_names_with_slashes_stay_within_their_folders():
    Path("in").mkdir()
    np.save("in/gpu_0_x.npy", normal(2))
    path = model('input x "gpu_0/x" : f32[2]', 'output "../escaped" = x')
    hagane("run", path, "--inputs", "in", "--output", "out")
    np.testing.assert_array_equal(np.load("out/.._escaped.npy"), normal(2))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_inputs_may_be_of_any_format_version_and_have_no_dimensions_or_elements(version, shape):
    x = np.array(np.arange(np.prod(shape)).reshape(shape) + 5, ">i2", order="F")
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    hagane("run", model(f"input x : i16{list(shape)}", "output y = neg(x)"), "--input", "x=x.npy", "--output", "out")
    np.testing.assert_array_equal(np.load("out/y.npy"), -x, strict=True)


@pytest.mark.parametrize(
    "outputs",
    [
        ['output "a/b" = x', "output a_b = x"],
        ["output y = x", "output y = neg(x)"],
        ["output x", "output y = cast(x, dtype=bf16)"],
        ["output x", f"output {'y' * 300} = x"],
    ],
)
def test_results_that_cannot_have_files_of_their_own_are_refused(outputs):
    assert "--output" in hagane("run", model("input x : f32[2]", *outputs), "--output", "out", code=1)
    assert not list(Path().rglob("*.npy"))


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["fly"],
        ["run"],
        ["run", "layer.hir", "--input", "x"],
        ["run", "layer.hir", "--size", "n=-1"],
        ["run", "layer.hir", "--size", "n=1.5"],
        ["run", "layer.hir", "--size", "n=1", "--size", "n=2"],
        ["run", "layer.hir", "--threads", "0"],
        ["run", "layer.hir", "--verify", "numpy"],
        ["run", "layer.hir", "--target", "cuda:sm_90"],
        *(["dump", "layer.hir", "--target", name] for name in ("gpu", "cuda:", "cuda:-1", "cuda:sm_", "cuda:sm_9x")),
        ["dump", "layer.hir", "--stage", "llvm", "--output", "out"],
        ["dump", "layer.hir", "--stage", "llvm", "--html"],
    ],
)
def test_wrong_usage_exits_with_2_and_points_to_the_help(arguments):
    assert "--help" in hagane(*arguments, code=2)


def test_help_and_version():
    assert all(name in hagane("--help") for name in ("run", "dump", "bench"))
    assert "--stage" in hagane("dump", "--help")
    assert re.fullmatch(r"hagane \d+\.\d+\.\d+\n", hagane("--version"))


@pytest.mark.parametrize("stage", ["captured", "optimized", "kernels", "loops", "llvm", "assembly"])
def test_every_stage_is_tied_to_the_source(stage):
    text = hagane("dump", "layer.hir", "--stage", stage)
    assert re.search(r'layer\.hir"?:5', text)
    assert f"======== {stage}\n" in hagane("dump", "layer.hir")


def test_a_dumped_graph_runs_and_gives_the_same_results():
    Path("again.hir").write_text(hagane("dump", "layer.hir", "--stage", "optimized"))
    assert hagane("run", "again.hir") == hagane("run", "layer.hir")


def test_an_unknown_stage_lists_those_there_are():
    assert "kernels, schedules, loops, llvm, assembly" in hagane("dump", "layer.hir", "--stage", "linking", code=1)


def test_the_variable_and_the_option_both_dump_numbered_files(monkeypatch):
    hagane("dump", "layer.hir", "--output", "dumps")
    monkeypatch.setenv("HAGANE_DUMP", "dumps")
    hagane("run", "layer.hir")
    first, second = (sorted(os.listdir(f"dumps/{folder}")) for folder in ("001-layer", "002-layer"))
    assert first == second
    assert first[0] == "01-captured.hir"
    assert first[-2:] == [f"{len(first) - 1:02}-assembly.s", "report.html"]


def test_bench_reports_the_compile_and_the_calls():
    report = hagane("bench", "layer.hir", "--size", "n=16", "--seconds", "0.01", "--threads", "2")
    assert re.fullmatch(r"sizes +n = 16\nthreads +2\nkernels .*\narena .*\ncompile .*\ncall .* median, .*\n", report)


def test_bench_times_each_kernel():
    report = hagane("bench", "layer.hir", "--size", "n=16", "--seconds", "0.01", "--kernels")
    assert re.search(r"^ +0 +[\d.]+% +1 +[\d.]+ \S*s +contraction over ", report, re.MULTILINE)


def test_a_second_process_compiles_nothing_until_the_cache_is_damaged_or_cleared(monkeypatch):
    monkeypatch.setenv("HAGANE_CACHE_DIR", "cache")

    def counts():
        found = re.search(r"\((\d+) new, (\d+) from disk\)", hagane("bench", "layer.hir", "--seconds", "0"))
        assert found
        return int(found[1]), int(found[2])

    kernels, from_disk = counts()
    assert kernels > 0 and from_disk == 0
    assert counts() == (0, kernels)
    results = hagane("run", "layer.hir")
    entries = list(Path("cache").glob("kernels/*/*"))
    assert f"kernels  {len(entries)}\n" in hagane("cache", "info")

    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9])
    assert hagane("run", "layer.hir") == results
    assert counts() == (0, kernels)

    assert f"removed {len(entries)} kernel" in hagane("cache", "clear")
    assert counts() == (kernels, 0)


def test_the_cache_follows_xdg_can_be_off_and_need_not_be_writable(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    for folder, remark in [("off", "the cache is off"), ("layer.hir/cache", "Not a directory")]:
        monkeypatch.setenv("HAGANE_CACHE_DIR", folder)
        hagane("run", "layer.hir")
        assert remark in hagane("cache", "info")
        assert "not kept" in hagane("tune", "layer.hir", "--budget", "1ms")
    assert os.listdir() == ["layer.hir"]

    monkeypatch.delenv("HAGANE_CACHE_DIR")
    hagane("run", "layer.hir")
    assert list(tmp_path.glob("xdg/hagane/kernels/*/*.kernel"))


def test_tune_writes_a_file_that_later_runs_use():
    tuned = ["layer.hir", "--size", "n=40", "--tuning-file", "tuned.json"]
    assert re.search(r"before +after +speedup\n.*contraction", hagane("tune", *tuned, "--budget", "0.5s"), re.DOTALL)
    assert "already covers this model" in hagane("tune", *tuned, "--budget", "500ms")
    x, w = normal(40, 8), normal(8, 3)
    hagane("run", *tuned, *inputs(x=x, w=w), "--output", "out")
    np.testing.assert_allclose(np.load("out/y.npy"), np.tanh(x @ w), atol=1e-5)


@pytest.mark.parametrize("budget", ["0", "-5s", "soon", "5 s", "10d", "nan", "inf", "1e999", "s"])
def test_a_bad_budget_is_explained(budget):
    assert "expected a positive time" in hagane("tune", "layer.hir", f"--budget={budget}", code=2)


def test_tune_does_not_overwrite_a_file_that_is_not_its_own():
    assert "layer.hir: it is not valid JSON" in hagane("tune", "layer.hir", "--tuning-file", "layer.hir", code=1)
    assert Path("layer.hir").read_text() == LAYER


def test_verify_allows_rounding_and_no_more():
    printed = hagane("run", "layer.hir", "--verify", "interpreter")
    assert re.fullmatch(r"y is (exact|close: .*)\ntotal is (exact|close: .*)\n", printed)
    # The two products differ by 2**-46, which the interpreter's float64 keeps.
    path = model("input x : f32[1, 2]", "input w : f32[2, 1]", "output y = matmul(x, w)")
    a, step = 1 + 2**-12, 2**-23
    cancelling = inputs(x=np.float32([[a, a + step]]), w=np.float32([[a], [step - a]]))
    complaint = hagane("run", path, *cancelling, "--verify", "interpreter", code=1)
    assert "1 of 1 results differ" in complaint and "no kernel is at fault" in complaint


def test_the_variable_verifies_by_bounds_that_allow_any_order_of_summation(monkeypatch):
    monkeypatch.setenv("HAGANE_VERIFY", "1")
    path = model("input x : f32[1, 2]", "input w : f32[2, 1]", "output y = matmul(x, w)")
    a, step = 1 + 2**-12, 2**-23
    assert "y : f32[1, 1]" in hagane(
        "run", path, *inputs(x=np.float32([[a, a + step]]), w=np.float32([[a], [step - a]]))
    )


def test_a_folder_gives_the_inputs_and_int16_stands_for_the_bits_of_bfloat16():
    path = model("input a : bf16[2]", "input b : f32[2]", "output y = add(cast(a, dtype=f32), b)")
    inputs(a=np.int16([0x3FC0, 0x4000]))
    assert "b.npy" in hagane("run", path, "--inputs", ".", code=1)
    inputs(b=np.float32([1, 2]))
    assert hagane("run", path, "--inputs", ".") == "y : f32[2]\n[2.5,   4]\n"


def test_the_schedules_are_a_stage():
    assert re.search(r"tiles of \d+ x \d+.*sweep over", hagane("dump", "layer.hir", "--stage", "schedules"), re.DOTALL)


@pytest.mark.usefixtures("without_cuda")
def test_without_cuda_the_cpu_works_and_what_is_missing_is_named():
    hagane("run", "layer.hir")
    for command in ("run", "bench", "tune", "dump"):
        assert "cannot load NVIDIA's driver" in hagane(command, "layer.hir", "--target", "cuda", code=1)
    assert "cannot load NVRTC" in hagane("dump", "layer.hir", "--target", "cuda:sm_90", "--stage", "ptx", code=1)
    report = hagane("doctor")
    assert re.search(r"^CPU .*-bit vectors.*\nLLVM +\d+\.\d+.*\ncache ", report, re.MULTILINE)
    for name in ("NVRTC", "cuBLASLt", "driver"):
        assert re.search(rf"^{name} +not usable: .*absent.so.*\n +.*It comes ", report, re.MULTILINE)


@pytest.mark.usefixtures("without_cuda")
def test_cuda_source_needs_neither_a_gpu_nor_nvrtc():
    source = hagane("dump", "layer.hir", "--target", "cuda:sm_90", "--stage", "cuda")
    assert "__global__" in source and "layer.hir:5" in source and "#include" not in source
    assert "contraction" in hagane("dump", "layer.hir", "--target", "cuda:sm_80", "--stage", "kernels")
    assert "needs sm_80 or later" in hagane("dump", "layer.hir", "--target", "cuda:sm_75", code=1)


def test_ptx_needs_only_nvrtc(monkeypatch):
    monkeypatch.setenv("HAGANE_CUDA_DRIVER", "./absent.so")
    if re.search("NVRTC +not usable", hagane("doctor")):
        pytest.skip("there is no NVRTC")
    path = model("input x : f32[64, 64]", "output y = matmul(x, x)")
    ptx = hagane("dump", path, "--target", "cuda:sm_90", "--stage", "ptx")
    assert ".target sm_90" in ptx and "registers" in ptx and ".tf32" not in ptx
    assert ".tf32" in hagane("dump", path, "--target", "cuda:sm_90", "--stage", "ptx", "--tf32")
    assert "cannot compile for sm_999" in hagane("dump", path, "--target", "cuda:sm_999", "--stage", "ptx", code=1)


@pytest.mark.usefixtures("on_stand_in")
def test_doctor_runs_a_kernel_on_each_gpu():
    assert re.search(r"\ncuda:0 .*sm_90.*kernel ran\ncuda:1 .*sm_80.*kernel ran\n", hagane("doctor"))


@pytest.mark.usefixtures("on_stand_in")
@pytest.mark.parametrize("target", ["cuda", "cuda:1"])
def test_run_on_a_gpu_gives_what_numpy_computes(target):
    x, w = normal(37, 8), normal(8, 3)
    hagane("run", "layer.hir", *inputs(x=x, w=w), "--target", target, "--output", "out", "--verify", "cpu")
    np.testing.assert_allclose(np.load("out/y.npy"), np.tanh(x @ w), atol=1e-5)


@pytest.mark.usefixtures("on_stand_in")
def test_a_gpu_updates_inputs_and_reports_bad_indices():
    path = model("input x : i64[4]", "input i : i64[4]", "update x = gather(x, i, axes=[0], wrap=false)")
    arguments = ["run", path, "--target", "cuda", *inputs(x=np.arange(4) * 2, i=np.array([3, 2, 1, 1]))]
    assert hagane(*arguments) == "x : i64[4]\n[6, 4, 2, 2]\n"
    inputs(i=np.array([1, 7, 0, 0]))
    assert hagane(*arguments, code=1) == "hagane: gather: index 7 is out of range for size 4 (model.hir:4)\n"
    assert "there is no device cuda:2" in hagane("run", path, "--target", "cuda:2", code=1)


@pytest.mark.usefixtures("on_stand_in")
def test_bench_on_a_gpu_times_each_kernel_and_finds_cubins_on_disk(monkeypatch):
    monkeypatch.setenv("HAGANE_CACHE_DIR", "cache")
    bench = ["bench", "layer.hir", "--seconds", "0", "--target"]
    report = hagane(*bench, "cuda", "--kernels")
    assert re.search(r"\([1-9] new, 0 from disk\)\ncall .* to queue\nreplay .* to queue\n", report)
    assert re.search(r"GB/s +GFLOP/s\n(.*\n)* +0 +[\d.]+% +1 +[\d.]+ \S*s +\d+ +\d+ +contraction over ", report)
    assert "(0 new, " in hagane(*bench, "cuda")
    assert " 0 from disk" in hagane(*bench, "cuda:1")


@pytest.mark.usefixtures("on_stand_in")
def test_tune_on_a_gpu_writes_a_file_that_later_runs_use():
    path = model("input x : f32[40, 64]", "output y = softmax(x, axis=1)")
    tuned = [path, "--target", "cuda", "--tuning-file", "tuned.json"]
    report = hagane("tune", *tuned, "--budget", "1s")
    assert re.search(r"before +after +speedup\n.*reduction", report) and "dropped" not in report
    assert "already covers this model" in hagane("tune", *tuned, "--budget", "1s")
    assert "WRONG" not in hagane("run", *tuned, "--verify", "interpreter")


@pytest.mark.usefixtures("on_stand_in")
def test_maps_that_share_a_launch_on_a_gpu_are_timed_together():
    path = model(*(f"input x{n} : f32[{n}]\noutput y{n} = neg(x{n})" for n in range(40, 400, 40)))
    assert "[9 members]" in hagane("bench", path, "--target", "cuda", "--kernels", "--seconds", "0")
    assert "0 of 1 distinct kernels" in hagane("tune", path, "--target", "cuda", "--tuning-file", "tuned.json")
