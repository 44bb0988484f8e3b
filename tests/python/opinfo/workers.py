"""Checks entries in other processes, so that a crash or a hang costs only the entry that caused it."""

import gc
import logging
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait

import torch
from tests.python.device import ON_GPU, allow_tf32_in_convolutions
from tests.python.opinfo.check import check_entry
from tests.python.opinfo.entries import Plan
from tests.python.opinfo.verdict import Status, Verdict

SECONDS_FOR_AN_ENTRY = 300


def serve(connection: Connection, plan: Plan) -> None:
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)
    allow_tf32_in_convolutions(False)
    gc.freeze()
    # Dynamo times the guards of each compile for its logs, which takes a third of the time of a small one.
    torch._dynamo.guards.profile_guard_manager = lambda *_arguments: 0.0
    while True:
        connection.send(check_entry(connection.recv(), plan))


class Worker:
    def __init__(self, plan: Plan) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn" if ON_GPU else "fork")  # CUDA does not survive a fork
        self._process = context.Process(target=serve, args=(theirs, plan), daemon=True)
        self._process.start()
        theirs.close()

    def begin(self, name: str) -> None:
        self.name = name
        self.deadline = time.monotonic() + SECONDS_FOR_AN_ENTRY
        self.connection.send(name)

    def verdict(self) -> Verdict | None:
        """None while it is still at work."""
        if not self.connection.poll():
            return Verdict(Status.CRASHES, "no answer") if time.monotonic() > self.deadline else None
        try:
            return self.connection.recv()
        except EOFError:
            self._process.join()
            return Verdict(Status.CRASHES, f"exit code {self._process.exitcode}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def check_entries(names: Sequence[str], plan: Plan, jobs: int = 1) -> Iterator[tuple[str, Verdict]]:
    waiting = list(reversed(names))
    busy: list[Worker] = []
    while waiting or busy:
        while waiting and len(busy) < jobs:
            busy.append(Worker(plan))
            busy[-1].begin(waiting.pop())
        wait([worker.connection for worker in busy], timeout=1)
        for worker in list(busy):
            if (verdict := worker.verdict()) is None:
                continue
            yield worker.name, verdict
            if waiting and verdict.status != Status.CRASHES:
                worker.begin(waiting.pop())
            else:
                worker.stop()
                busy.remove(worker)
