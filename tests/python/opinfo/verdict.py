"""What became of a sample or an entry."""

from dataclasses import dataclass
from enum import Enum


class Status(Enum):
    """From the best to the worst. An entry has the status of its worst sample."""

    MATCHES = "Compiled with no fallback, and matches eager"
    UNCOMPARED = "Compiled with no fallback, but random or uninitialised, so only its types are compared"
    FALLS_BACK = "Right, but PyTorch runs some of its ops"
    UNTRACED = "Not one graph under PyTorch's own `aot_eager` backend either"
    DIFFERS_IN_PYTORCH = "Differs from eager exactly as under `aot_eager`"
    NO_SAMPLES = "No sample runs on a CPU in eager"
    WRONG = "A wrong answer or an error"
    CRASHES = "A crash or a hang"


@dataclass(frozen=True)
class Verdict:
    status: Status
    detail: str = ""
    samples: int = 1
    gradients: int = 0  # the samples whose gradients were compared too
    kernels: int = 0

    @property
    def is_failure(self) -> bool:
        return self.status in (Status.WRONG, Status.CRASHES)


def worst(verdicts: list[Verdict]) -> Verdict:
    if not verdicts:
        return Verdict(Status.NO_SAMPLES, samples=0)
    chosen = max(verdicts, key=lambda verdict: list(Status).index(verdict.status))
    gradients, kernels = sum(x.gradients for x in verdicts), sum(x.kernels for x in verdicts)
    return Verdict(chosen.status, chosen.detail, len(verdicts), gradients, kernels)
