"""Telling the user how far a run has got, and early on if it will take very long."""

import time
from dataclasses import dataclass, field

LONG_SECONDS = 1800


class Monitor:
    """Receives news of a run. This one ignores it."""

    def start(self, fits: int) -> None:
        """Hear how many fits the run has."""

    def advance(self, index: int, fits: int) -> None:
        """Hear that fits were finished for the model at ``index``."""

    def warn(self, index: int, message: str) -> None:
        """Hear that the model at ``index`` will take very long, or cannot be saved."""


@dataclass
class Pace:
    """Watches one stretch of work, of ``total`` splits for each of ``models`` models."""

    monitor: Monitor
    index: int
    total: int
    remedy: str
    models: int = 1
    done: int = 0
    warned: bool = False
    spent: float = 0.0
    started: float = field(default_factory=time.monotonic)

    def advance(self, splits: int, seconds: float | None = None) -> None:
        """Count finished splits, and warn once if the rest will take too long.

        Give their ``seconds`` if other work has been going on since this stretch began.
        """
        self.monitor.advance(self.index, splits * self.models)
        self.done += splits
        self.spent = time.monotonic() - self.started if seconds is None else self.spent + seconds
        left = self.spent * (self.total - self.done) / max(self.done, 1)
        # The first seconds may have gone on imports and compiling.
        if left > LONG_SECONDS and self.spent > 4 and not self.warned:
            self.warned = True
            span = f"{left / 3600:,.1f} hours" if left > 5400 else f"{left / 60:.0f} minutes"
            self.monitor.warn(
                self.index, f"its {self.total:,} fits will take about {span}. {self.remedy}"
            )
