"""Check that a job's rivals give outfold's answer, then time them in turn."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from .rows import Bound, Row, duration
from .tables import Unavailable

QUICK_SECONDS = 0.05  # Quicker calls get ten times the runs, as one run is mostly noise.
NOISY_SECONDS = 1  # Quicker calls are tried twice, or noise would pick the setting.
SLOW_SECONDS = 4  # A slower call's trial counts: warming up is a negligible part of it.
BUDGET_SECONDS = 3  # For each run asked for; slower calls get fewer runs.

Call = Callable[..., Any]


class Disagreement(Exception):
    """A rival's answer is not outfold's, so their times cannot be compared."""


@dataclass(frozen=True)
class SelfTimed:
    """An answer from another process, which leaves its start-up and loading out of the time."""

    seconds: float
    answer: ArrayLike


@dataclass(frozen=True)
class Rival:
    """A peer or a yardstick. Only a yardstick, whose answer is not checked, has no tolerance."""

    name: str
    settings: Mapping[str, Call]
    tolerance: float | None = None
    target: Bound | None = None


def whole_answer(*arguments: Any, **options: Any) -> dict[str, Any]:
    """Run a study, and return all that ``--json`` prints, so that no work is left for later."""
    import outfold

    return outfold.cross_validate(*arguments, **options).to_dict()


def study(model: str, table: pl.DataFrame, folds: str = "column(fold)", **options: Any) -> Call:
    return partial(whole_answer, {"m": model}, table, folds=folds, **options)


def best_cv(summary: dict[str, Any]) -> float:
    return summary["models"][0]["cv"]


@dataclass(frozen=True)
class Job:
    """One call of outfold. Rivals are made on demand, so profiles hold none of their work."""

    title: str
    table: pl.DataFrame
    outfold: Call
    rivals: Callable[[], Iterator[Rival]] = lambda: iter(())
    answer: Callable[[Any], ArrayLike] = best_cv
    width: int = 0  # Columns of the design; with `candidates`, it sets the memory allowance.
    candidates: int = 1
    target: Bound | None = None  # On outfold's own time, in seconds.


@dataclass
class Stopwatch:
    """The times of one call."""

    call: Call
    trial: float = 0
    samples: list[float] = field(default_factory=list)

    def warm(self) -> Any:
        self.trial, answer = timed(self.call)
        if self.trial > SLOW_SECONDS:
            self.samples.append(self.trial)
        elif self.trial < NOISY_SECONDS:
            self.trial = min(self.trial, timed(self.call)[0])
        return answer

    def wanted(self, runs: int) -> int:
        typical = min([self.trial, *self.samples])
        if typical < QUICK_SECONDS:
            return 10 * runs
        return max(1, min(runs, int(runs * BUDGET_SECONDS / typical)))

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        return f"{duration(self.median)} ({len(self.samples)})"


def timed(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    return (answer.seconds, answer.answer) if isinstance(answer, SelfTimed) else (seconds, answer)


def race(watches: list[Stopwatch], runs: int) -> None:
    """Time the calls in turn, so that a drift in the machine's speed falls on all alike."""
    while pending := [watch for watch in watches if len(watch.samples) < watch.wanted(runs)]:
        for watch in pending:
            if watch.trial > QUICK_SECONDS:
                gc.collect()
            watch.samples.append(timed(watch.call)[0])


def note(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def try_settings(rival: Rival, expected: ArrayLike) -> Iterator[tuple[str, Stopwatch]]:
    """Try each setting that this machine can run, and check its answer."""
    for setting, call in rival.settings.items():
        label = f"{rival.name}, {setting}" if setting else rival.name
        watch = Stopwatch(call)
        try:
            answer = watch.warm()
        except Unavailable as reason:
            note(f"{label} skipped: {reason}")
            continue
        if rival.tolerance is not None:
            gap = np.max(np.abs(np.subtract(answer, expected))) / np.max(np.abs(expected))
            note(f"{label}: {duration(watch.trial)}, relative gap to outfold {gap:.1e}")
            if not gap <= rival.tolerance:
                raise Disagreement(f"{label}: a gap of {gap:.1e}, above {rival.tolerance:g}")
        yield label, watch


def compare(name: str, job: Job, runs: int, only_outfold: bool) -> Iterator[Row]:
    """Yield a row for each of the job's rivals, or one for outfold alone."""
    expected = job.answer(job.outfold())  # This call also pays for imports and compilation.
    ours = Stopwatch(job.outfold)
    ours.warm()
    entrants = []
    for rival in () if only_outfold else job.rivals():
        if tried := list(try_settings(rival, expected)):
            entrants.append((rival, *min(tried, key=lambda pair: pair[1].trial)))
    race([ours, *(watch for _, _, watch in entrants)], runs)
    title = f"{job.title} (`{name}`)"
    if job.target or not entrants:
        yield Row(title, str(ours), value=ours.median, target=job.target)
    for rival, label, watch in entrants:
        ratio = ours.median / watch.median
        yield Row(title, str(ours), label, str(watch), ratio, rival.target)
