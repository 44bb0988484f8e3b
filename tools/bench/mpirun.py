"""Launchers whose ranks stay on this machine, and that work for root too."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SUBNET = "10.213.0"

# Takes the place of ssh.
AGENT = """#!/bin/sh
host={prefix}${{1##*.}}
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def launcher(bind_to: str, **settings: object) -> list[str]:
    settings |= {"pml": "ob1", "mpi_yield_when_idle": 1}
    words = [str(word) for name, value in settings.items() for word in ("--mca", name, value)]
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", bind_to, *words]


def mpirun(ranks: int, bind_to: str = "none") -> list[str]:
    """The ranks talk in shared memory. Open MPI wants an agent for other hosts even so, and gets one that refuses."""
    return [*launcher(bind_to, btl="self,vader", plm_rsh_agent="false"), "-n", str(ranks)]


def run(words: str) -> None:
    subprocess.run(words.split(), check=True)


@contextmanager
def two_hosts(rate: str | None = None) -> Iterator[tuple[list[str], list[str]]]:
    """The names of two network namespaces, which only root can make, and a launcher for one rank in each.

    They have nothing but a link named `wire` between them, which a `rate` such as "1gbit" slows down.
    """
    prefix = f"hagane-{os.getpid()}-"
    names = [f"{prefix}1", f"{prefix}2"]
    with ExitStack() as stack:
        agent = Path(stack.enter_context(tempfile.TemporaryDirectory()), "agent")
        agent.write_text(AGENT.format(prefix=prefix))
        agent.chmod(0o755)
        for name in names:
            run(f"ip netns add {name}")
            stack.callback(run, f"ip netns delete {name}")
        run(f"ip link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for number, name in enumerate(names, 1):
            run(f"ip -n {name} address add {SUBNET}.{number}/24 dev wire")
            run(f"ip -n {name} link set wire up")
            run(f"ip -n {name} link set lo up")
            if rate:
                run(f"tc -n {name} qdisc add dev wire root tbf rate {rate} burst 128k latency 50ms")
        command = launcher("none", btl="self,tcp", plm_rsh_agent=agent)
        yield names, ["ip", "netns", "exec", names[0], *command, "--host", f"{SUBNET}.1,{SUBNET}.2"]
