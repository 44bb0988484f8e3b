"""A job between two hosts with names and addresses of their own: network namespaces, which only root can make."""

import pytest
from tests.distributed.small_gpt import check_losses, run, train

from bench.mpirun import two_hosts


@pytest.fixture
def hosts():
    with two_hosts() as made:
        yield made


@pytest.mark.parametrize("stage", [0, 3])
def test_two_hosts_give_the_losses_of_one_process(hosts, tmp_path, stage):
    names, launcher = hosts
    check_losses(train(launcher, tmp_path, stage))
    sent = run("ip", "netns", "exec", names[1], "cat", "/sys/class/net/wire/statistics/tx_bytes").stdout
    assert int(sent) > 20 * 4 * 900  # the gradients of each step


@pytest.mark.parametrize(("fault", "message"), [("kill", "signal 9"), ("shape", "the ranks disagree")])
def test_a_fault_on_the_other_host_ends_the_job_which_resumes(hosts, tmp_path, fault, message):
    failed = train(hosts[1], tmp_path, 3, fault)
    assert failed.returncode != 0
    assert message in failed.stdout + failed.stderr
    check_losses(train(hosts[1], tmp_path, 3), first=10)
