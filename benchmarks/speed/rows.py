"""Targets, and the lines of the Markdown table."""

from dataclasses import dataclass
from typing import Literal

HEADER = (
    "| Job | outfold (runs) | Against | Theirs (runs) | Ratio | Target |\n|---|--:|---|--:|---|---|"
)


def duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


@dataclass(frozen=True)
class Bound:
    """A target on outfold's cost over a rival's or, in seconds, on its own time."""

    limit: float
    kind: Literal["faster", "within", "seconds"]

    def verdict(self, value: float) -> str:
        met = value <= (1 / self.limit if self.kind == "faster" else self.limit)
        target = {
            "faster": f"{self.limit:g}x faster",
            "within": f"at most {self.limit:g}x",
            "seconds": duration(self.limit),
        }[self.kind]
        return f"{target}: {'met' if met else '**missed**'}"


def faster(times: float) -> Bound:
    return Bound(times, "faster")


def within(times: float) -> Bound:
    return Bound(times, "within")


@dataclass(frozen=True)
class Row:
    job: str
    ours: str
    against: str = ""
    theirs: str = ""
    value: float | None = None  # What the target judges.
    target: Bound | None = None

    def ratio(self) -> str:
        if self.value is None or not self.against:
            return ""
        if self.target and self.target.kind == "faster":
            return f"{1 / self.value:.3g}x faster"
        return f"{self.value:.3g}x theirs"

    def __str__(self) -> str:
        verdict = self.target.verdict(self.value) if self.target and self.value is not None else ""
        cells = [self.job, self.ours, self.against, self.theirs, self.ratio(), verdict]
        return f"| {' | '.join(cells)} |"
