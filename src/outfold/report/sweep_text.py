"""A sweep's complexity curve as text."""

from typing import Any

from outfold.report.exhibits.complexity import sweep_points
from outfold.report.numbers import Digits
from outfold.report.text import aligned, clip, paragraph
from outfold.study.schema import Summary, SweepSummary

_MOST_LINES = 25
_PLOT_WIDTH = 24
_CHOICES = {"minimum": "minimum", "one_se": "one SE"}


def sweep_lines(summary: Summary, sweep: SweepSummary, digits: Digits) -> list[str]:
    """Return each candidate's errors beside a small plot; of very many, only some."""
    if sweep["best"] is None:
        return []
    every = sweep_points(summary, sweep)
    step = len(every) // _MOST_LINES + 1
    points = [
        point
        for index, point in enumerate(every)
        if index % step == 0 or point["minimum"] or point["one_se"] or point is every[-1]
    ]
    errors = sorted(p[key] for p in points for key in ("cv", "train") if p[key] is not None)
    lowest, upper_quartile = errors[0], errors[len(errors) * 3 // 4]
    # One wild candidate must not flatten the rest of the curve.
    scale = min(errors[-1] - lowest, 8 * (upper_quartile - lowest)) or 1.0
    rows = [
        [
            clip(point["value"], 20),
            *(digits(point[key]) for key in ("train", "cv", "gap")),
            _plot(point, lowest, scale),
            ", ".join(words for key, words in _CHOICES.items() if point[key]),
        ]
        for point in points
    ]
    swept = sweep["parameter"] or "model"
    header = [swept, "training", "CV error", "gap", ". training  * CV", "choice"]
    return [paragraph(f"{sweep['name']}, from the simplest:"), *aligned(header, rows, (0, 4, 5))]


def _plot(point: dict[str, Any], lowest: float, scale: float) -> str:
    line = [" "] * (_PLOT_WIDTH + 1)
    for error, mark in ((point["train"], "."), (point["cv"], "*")):
        if error is not None:
            position = round((error - lowest) / scale * (_PLOT_WIDTH - 1))
            line[min(position, _PLOT_WIDTH)] = mark if position < _PLOT_WIDTH else ">"
    return "".join(line)
