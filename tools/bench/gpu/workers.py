"""Processes that compile side by side, and then keep their contenders until each has been timed alone."""

import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from bench.gpu.contender import Contender, Job, describe_machine
from bench.gpu.results import Checked

ANSWER_SECONDS = 30


class Failed(Exception):
    pass


def warm_profiler() -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        torch.ones(1, device="cuda")


def serve(connection: Connection, caches: Path) -> None:
    """Both compilers get one core and empty caches."""
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(caches), TRITON_CACHE_DIR=str(caches), HAGANE_CACHE_DIR="off")
    torch.set_num_threads(1)
    from torch._inductor import config

    config.compile_threads = 1
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    held: dict[Job, Contender] = {}

    def prepare(job: Job) -> Checked:
        held[job] = Contender(job)
        return held[job].check()

    requests: dict[str, Callable[[Any], object]] = {
        "prepare": prepare,
        "time": lambda job: held[job].time(),
        "profile": lambda job: held[job].profile(),
        "warm profiler": lambda _: warm_profiler(),
        "describe": lambda _: describe_machine(),
    }
    while True:
        request, job = connection.recv()
        try:
            answer = requests[request](job)
        except Exception:
            answer = Failed(traceback.format_exc(-4))
        try:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            is_sound = True
        except RuntimeError:  # a fault has ended the context
            is_sound = False
        connection.send((answer, is_sound))


class Worker:
    def __init__(self, caches: Path) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.held: list[Job] = []
        self._process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, caches))
        self._process.start()
        theirs.close()
        self.is_alive = True

    def send(self, request: str, job: Job | None = None) -> None:
        with contextlib.suppress(OSError):  # `answer` tells
            self.connection.send((request, job))

    def answer(self, seconds: float = ANSWER_SECONDS) -> Any:
        try:
            answer, is_sound = self.connection.recv() if self.connection.poll(seconds) else (Failed("no answer"), False)
        except (EOFError, OSError):
            answer, is_sound = Failed("its process died"), False
        if not is_sound:
            self.stop()
        if isinstance(answer, Failed):
            raise answer
        return answer

    def ask(self, request: str, job: Job | None = None) -> Any:
        self.send(request, job)
        return self.answer()

    def stop(self) -> None:
        self.is_alive = False
        self._process.kill()


class Pool:
    def __init__(self, size: int, caches: Path) -> None:
        self.workers: list[Worker] = []
        self._size, self._caches = size, caches

    def living(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.is_alive]

    def holder(self, job: Job) -> Worker | None:
        return next((worker for worker in self.living() if job in worker.held), None)

    def prepare(self, jobs: Sequence[Job], deadline: float) -> Iterator[tuple[Job, Checked]]:
        """What a process held when it died is compiled again in another. Past the deadline, no job is begun."""
        waiting, busy = list(reversed(jobs)), dict[Worker, Job]()
        while busy or (waiting and time.monotonic() < deadline):
            while waiting and len(busy) < self._size and time.monotonic() < deadline:
                worker = next((x for x in self.living() if x not in busy), None) or self._start()
                busy[worker] = waiting.pop()
                worker.send("prepare", busy[worker])
            ready = wait([worker.connection for worker in busy], max(deadline + ANSWER_SECONDS - time.monotonic(), 0))
            for worker in [x for x in busy if x.connection in ready or not ready]:
                job = busy.pop(worker)
                try:
                    checked = worker.answer(0)
                    worker.held.append(job)
                except Failed as failure:
                    checked = Checked(problem=str(failure))
                if not worker.is_alive:
                    waiting += [other for other in worker.held if other != job]
                yield job, checked

    def close(self) -> None:
        for worker in self.living():
            worker.stop()

    def _start(self) -> Worker:
        self.workers.append(Worker(self._caches / str(len(self.workers))))
        return self.workers[-1]
