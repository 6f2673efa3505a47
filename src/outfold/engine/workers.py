"""Where refits run. The numbers do not depend on it."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from outfold.engine.outcome import FoldFit
from outfold.engine.refit import Shared, Task, run_task

Finished: TypeAlias = Generator[tuple[Task, list[FoldFit]], None, None]


class Workers(Protocol):
    """Runs tasks, and yields each as it ends. Closing the generator abandons the rest."""

    @property
    def jobs(self) -> int:
        """How many tasks run at once."""

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""


@dataclass(frozen=True)
class LocalWorkers:
    """This process or, with ``jobs`` above 1, that many worker processes."""

    jobs: int = 1

    def run(self, shared: Shared, tasks: Iterable[Task]) -> Finished:
        """Yield each task with its fits."""
        if self.jobs == 1:
            yield from ((task, run_task(shared, task)) for task in tasks)
            return
        import joblib

        sent: dict[int, Task] = {}
        calls = (
            joblib.delayed(_numbered)(number, shared, sent.setdefault(number, task))
            for number, task in enumerate(tasks)
        )
        threads = max(joblib.cpu_count() // self.jobs, 1)
        with joblib.parallel_config("loky", inner_max_num_threads=threads):
            parallel = joblib.Parallel(self.jobs, return_as="generator_unordered")
            for number, fits in parallel(calls):
                yield sent.pop(number), fits


def _numbered(number: int, shared: Shared, task: Task) -> tuple[int, list[FoldFit]]:
    return number, run_task(shared, task)
