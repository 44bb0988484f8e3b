"""The PyTorch backend inside PyTorch's own DistributedDataParallel. torchrun runs this file as each rank."""

import copy
import os
import socket
import subprocess
import sys


def test_two_ranks_under_torchrun_follow_one_eager_process():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    place = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place, __file__]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees") == 2


def main():
    import torch
    from torch import distributed, nn

    import hagane

    class Model(nn.Sequential):
        def forward(self, x):  # Under DDP, Dynamo traces no frame of PyTorch's own.
            return super().forward(x)

    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    alone = Model(nn.Linear(8, 600), nn.GELU(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 1))
    model = copy.deepcopy(alone)
    # Dynamo cuts the graph at the ends of buckets, so that they overlap with the backward pass.
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend="hagane")
    optimizer = torch.optim.SGD([*alone.parameters(), *model.parameters()], lr=0.02)
    for rows in [6, 6, 5, 4, 3]:
        x = torch.randn(2, rows, 8)
        optimizer.zero_grad()
        (alone(x) - 1).square().mean().backward()
        (compiled(x[distributed.get_rank()]) - 1).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    report = hagane.explain()
    assert sum(graph.kind == "backward" and graph.kernels > 0 for graph in report.graphs) > 1, report
    assert not report.fallbacks
    print("agrees", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
