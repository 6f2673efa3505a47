"""A sweep's complexity curve as text."""

from typing import Any

from outfold.report.exhibits.complexity import sweep_points
from outfold.report.numbers import Digits, rounded_labels
from outfold.report.text import aligned, clip, paragraph
from outfold.study.direction import Direction
from outfold.study.schema import Summary, SweepSummary

_MOST_LINES = 25
_PLOT_WIDTH = 24


def sweep_sentence(summary: Summary, sweep: SweepSummary) -> str | None:
    """Return a sweep's best candidate and its one-SE choice, if it has one."""
    best, simplest, words = sweep["best"], sweep["one_se"], Direction.of(summary)
    if simplest is None:
        return None
    opening = f"In its sweep, {best} has the {words.best} {words.noun}"
    if simplest == best:
        return f"{opening}, and nothing simpler is within one SE."
    return f"{opening}, and {simplest} is the simplest within one SE."


def sweep_lines(summary: Summary, sweep: SweepSummary, digits: Digits) -> list[str]:
    """Return each candidate's errors beside a small plot; of very many, only some."""
    if sweep["best"] is None:
        return []
    every = sweep_points(summary, {**sweep, "values": rounded_labels(sweep["values"])})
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
    words = Direction.of(summary)
    choices = {"minimum": words.optimum, "one_se": "one SE"}
    rows = [
        [
            clip(point["value"], 20),
            *(digits(point[key]) for key in ("train", "cv", "gap")),
            _plot(point, lowest, scale),
            ", ".join(text for key, text in choices.items() if point[key]),
        ]
        for point in points
    ]
    swept = sweep["parameter"] or "model"
    header = [swept, "training", f"CV {words.noun}", "gap", ". training  * CV", "choice"]
    order = "from the simplest" if sweep.get("by_complexity", True) else "as listed"
    return [paragraph(f"{sweep['name']}, {order}:"), *aligned(header, rows, (0, 4, 5))]


def _plot(point: dict[str, Any], lowest: float, scale: float) -> str:
    line = [" "] * (_PLOT_WIDTH + 1)
    for error, mark in ((point["train"], "."), (point["cv"], "*")):
        if error is not None:
            position = round((error - lowest) / scale * (_PLOT_WIDTH - 1))
            line[min(position, _PLOT_WIDTH)] = mark if position < _PLOT_WIDTH else ">"
    return "".join(line)
