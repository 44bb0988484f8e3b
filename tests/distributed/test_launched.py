"""Jobs of several ranks, under the real mpirun."""

import os
import shutil

import pytest
import torch
from safetensors.torch import load_file
from tests.distributed.small_gpt import BIN, check_losses, reference, run, train

from bench.mpirun import mpirun

LIB = BIN.parent / "lib"
JOB = BIN / "distributed_job"
ON_STAND_INS = ["env", f"HAGANE_NCCL={LIB / 'libnccl_stand_in.so'}", BIN / "on_stand_in"]


@pytest.fixture(autouse=True)
def require_mpi():
    advice = "install libopenmpi-dev and openmpi-bin, or leave these tests out with -DHAGANE_WITH_MPI=OFF"
    assert (LIB / "libhagane_mpi.so").exists(), f"Hagane is built without MPI; {advice}"
    assert shutil.which("mpirun"), f"there is no mpirun; {advice}"


@pytest.fixture(autouse=True)
def _suit_address_sanitizer(monkeypatch):
    """Open MPI leaks from plugins that it has unloaded. One test preloads a library, and one weighs memory."""
    settings = "detect_leaks=0:verify_asan_link_order=0:quarantine_size_mb=4"
    monkeypatch.setenv("ASAN_OPTIONS", f"{os.environ.get('ASAN_OPTIONS', '')}:{settings}")


def test_the_cpp_tests_pass_on_three_ranks():
    result = run(*mpirun(3), BIN / "test_distributed", "--order", "decl")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("All tests passed") == 3


def test_gpus_communicate_through_the_stand_in_for_nccl():
    result = run(*mpirun(2), *ON_STAND_INS, BIN / "test_distributed", "[gpu]")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("ranks", [2, 3])
def test_twenty_steps_give_the_losses_and_weights_of_one_process_of_pytorch(tmp_path, ranks, stage):
    check_losses(train(mpirun(ranks), tmp_path, stage))
    merged, expected = load_file(tmp_path / "merged"), reference().model.state_dict()
    for state in (merged, expected):  # The keys' bias has no true gradient, and Adam makes steps of the noise.
        for layer in range(2):
            state.pop(f"blocks.{layer}.qkv.bias")
    torch.testing.assert_close(merged, dict(expected), atol=1e-4, rtol=0)
    assert len(list((tmp_path / "checkpoint").iterdir())) == ranks + 1


@pytest.mark.parametrize(
    ("fault", "message", "ranks", "stage"),
    [
        ("kill", "signal 9", 3, 3),
        ("hang", "rank 0 has waited 0.5 s for all_gather of the model's tensor 1", 1, 0),
        ("leave", "but rank 1 has ended", 3, 0),
        ("shape", "rank 0 has all_reduce(sum) of f32[2] at distributed_gpt.cpp", 2, 1),
    ],
)
def test_a_fault_ends_the_job_which_resumes_at_any_size_and_stage(tmp_path, fault, message, ranks, stage):
    failed = train(mpirun(2), tmp_path, 3, fault)
    assert failed.returncode != 0
    assert message in failed.stderr + failed.stdout
    # What a save leaves behind if the job dies in the middle of it.
    part = "checkpoint-3-rank-0-of-2.safetensors"
    leftovers = [tmp_path / "checkpoint" / name for name in (part, f"{part}.1-0.tmp", "index.json.1-0.tmp")]
    for path in leftovers:
        path.write_bytes(b"cut short")
    check_losses(train(mpirun(ranks) if ranks > 1 else [], tmp_path, stage), first=10)
    assert not any(path.exists() for path in leftovers)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([JOB, "late"], "a rank has waited 0.5 s for the others to join the job"),
        ([JOB, "linger"], "rank 0 has waited 0.5 s for the others to end"),
        ([JOB, "single"], "with MPI_THREAD_SERIALIZED or more"),
        ([JOB, "unused"], "if they use different parameters, set find_unused_parameters"),
        ([*ON_STAND_INS, JOB, "stuck"], "a rank has waited 1 s for NCCL's all_reduce(sum) of f32[1]"),
        (["env", "STAND_IN_NCCL_FAILS=1", *ON_STAND_INS, JOB, "stuck"], "NCCL failed: remote error"),
    ],
)
def test_a_job_that_cannot_go_on_ends_with_a_message(command, message):
    result = run(*mpirun(2), *command)
    assert result.returncode != 0
    assert message in result.stderr


def test_stage_3_holds_at_most_35_percent_of_the_memory_of_ddp_on_four_ranks():
    ddp, stage3 = (run(*mpirun(4), JOB, what) for what in ("ddp", "stage3"))
    assert ddp.returncode == stage3.returncode == 0, ddp.stderr + stage3.stderr
    assert int(stage3.stdout) <= 0.35 * int(ddp.stdout)


def test_a_damaged_shard_is_named_and_stops_all_ranks(tmp_path):
    assert train(mpirun(2), tmp_path, 3, "shape").returncode != 0
    shard = tmp_path / "checkpoint/checkpoint-2-rank-1-of-2.safetensors"
    shard.write_bytes(shard.read_bytes()[:-4])
    result = train(mpirun(2), tmp_path, 3)
    assert result.returncode != 0
    assert result.stdout == ""
    assert shard.name in result.stderr or "rank 1 has failed" in result.stderr


def test_tasks_that_cannot_reach_each_other_do_not_train_alone(tmp_path):
    assert "use srun --mpi=pmix" in train(["env", "SLURM_STEP_NUM_TASKS=4"], tmp_path, 0).stderr
    assert "MPI has joined 1" in train(["env", "PMI_RANK=1", "PMI_SIZE=4"], tmp_path, 0).stderr
    assert "MPI has joined 1" in train(["env", "PMI_RANK=1", "SLURM_STEP_NUM_TASKS=4"], tmp_path, 0).stderr
    shutil.copy(next(LIB.glob("libhagane.so.*.*.*")), tmp_path / "alone.so")
    result = train([*mpirun(2), "env", f"LD_PRELOAD={tmp_path / 'alone.so'}"], tmp_path, 0)
    assert "built without MPI or cannot load it" in result.stderr
