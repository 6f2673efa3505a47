"""A progress bar on standard error, shown only once work has proved long."""

import sys
import threading
from collections.abc import Sequence
from typing import Any, Self

from outfold.display.text import clip, paragraph, printable
from outfold.engine.run import Monitor

_DELAY_SECONDS = 1.5  # Quicker work shows no bar, and does not import rich.


class ProgressBar(Monitor):
    """Use as a context manager. With ``shown`` None, the bar appears only on a terminal."""

    def __init__(self, names: Sequence[str], shown: bool | None) -> None:
        self._names, self._total, self._done, self._candidate = names, 0, 0, 0
        self._shown = sys.stderr.isatty() if shown is None else shown
        self._bar: Any = None
        self._lock, self._timer = threading.Lock(), threading.Timer(_DELAY_SECONDS, self._show)

    def __enter__(self) -> Self:
        if self._shown:
            self._timer.daemon = True
            self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()
        with self._lock:
            self._shown = False
            if self._bar is not None:
                self._bar.stop()

    def start(self, fits: int) -> None:
        self._total += fits

    def advance(self, candidate: int, fits: int) -> None:
        self._done, self._candidate = self._done + fits, candidate
        if self._bar is not None:
            self._bar.update(0, **self._state())

    def warn(self, candidate: int, message: str) -> None:
        print(paragraph(f"{self._name(candidate)}: {message}"), file=sys.stderr, flush=True)

    def _name(self, candidate: int) -> str:
        return printable(clip(self._names[min(candidate, len(self._names) - 1)], 30))

    def _state(self) -> dict[str, Any]:
        return {
            "description": self._name(self._candidate),
            "total": self._total,
            "completed": self._done,
        }

    def _show(self) -> None:
        from rich import console, progress

        with self._lock:
            if self._shown:
                bar = progress.Progress(
                    progress.TextColumn("{task.description}", markup=False),
                    progress.BarColumn(),
                    progress.MofNCompleteColumn(),
                    progress.TextColumn("fits,"),
                    progress.TimeRemainingColumn(),
                    progress.TextColumn("left"),
                    console=console.Console(stderr=True),
                    transient=True,
                    redirect_stdout=False,
                    speed_estimate_period=3600,
                )
                bar.add_task(**self._state())
                bar.start()
                self._bar = bar
