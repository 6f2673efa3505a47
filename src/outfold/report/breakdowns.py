"""A result broken down by segment, by horizon and by predictor: as tables, and in a sentence."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import polars as pl

from outfold.display.numbers import span
from outfold.display.tables import ReportTable, TableColumn
from outfold.folds.rolling import Rolling
from outfold.models.spelling import read_scheme
from outfold.report.digits import Digits
from outfold.report.wording import confidence_level, featured_models, fold_design
from outfold.summary.schema import ModelSummary, SegmentSummary, Summary
from outfold.summary.wording import Direction

_MOST_LINES = 60  # Of more, only the heaviest segments are printed.
_SCHEMA = {
    **dict.fromkeys(("by", "segment", "model"), pl.String),
    **dict.fromkeys(("rows", "events"), pl.Int64),
    **dict.fromkeys(("weight", "cv", "cv_lower", "cv_upper", "actual", "expected"), pl.Float64),
}
MOST_PREDICTORS = 25  # Lines in the terminal or in a plot, so that either fits one screen.


def segment_frame(summary: Summary) -> pl.DataFrame:
    """Return a line for each segment and model, with columns for each metric and its limits."""
    lines: Sequence[Any] = summary.get("segments", [])
    columns = [
        pl.Series(key, [line.get(key) for line in lines], kind)
        for key, kind in _SCHEMA.items()
        if key != "events" or "events" in summary
    ]
    for metric in summary.get("metric_info", ()):
        name = metric_column(metric["name"])
        figures = [_figures(line, metric["name"]) for line in lines]
        for position, suffix in enumerate(("", "_lower", "_upper")):
            values = [of_line[position] for of_line in figures]
            columns.append(pl.Series(name + suffix, values, pl.Float64))
    return pl.DataFrame(columns)


def metric_column(name: str) -> str:
    """Return the heading of a metric in ``segment_frame``."""
    return f"{name}_" if name in _SCHEMA else name


def _figures(line: SegmentSummary, metric: str | None) -> Sequence[float | None]:
    """Return a metric's value and its limits, or with no name those of the loss."""
    if metric is None:
        return line["cv"], line.get("cv_lower"), line.get("cv_upper")
    return line["metrics"][metric], *line.get("limits", {}).get(metric, (None, None))


def _lines_by(summary: Summary) -> dict[str, list[SegmentSummary]]:
    """Return the featured models' lines, for each way of dividing the rows."""
    featured, lines_by = featured_models(summary), dict[str, list[SegmentSummary]]()
    for line in summary.get("segments", ()):
        if line["model"] in featured:
            lines_by.setdefault(line["by"], []).append(line)
    return lines_by


def asked_segments(summary: Summary, models: Sequence[ModelSummary]) -> Iterator[ReportTable]:
    """Yield a table for each ``--by``."""
    for by, lines in _lines_by(summary).items():
        if by in summary.get("by", ()):
            yield _table(summary, by, lines)


def unasked_segments(summary: Summary, models: Sequence[ModelSummary]) -> Iterator[ReportTable]:
    """Yield the table by horizon, where that came without being asked for."""
    for by, lines in _lines_by(summary).items():
        if by not in summary.get("by", ()):
            yield _table(summary, by, lines)


def _table(summary: Summary, by: str, lines: Sequence[SegmentSummary]) -> ReportTable:
    """Return the lines of one way of dividing the rows, each segment named on its first."""
    first = lines[0]["model"]
    weights = {line["segment"]: line["weight"] for line in lines}
    most = _MOST_LINES * len(weights) // len(lines)
    heaviest = set(sorted(weights, key=lambda segment: -weights[segment])[:most])
    rows = [
        {**line, "opens": line["model"] == first} for line in lines if line["segment"] in heaviest
    ]
    means = Digits([_typical([line["actual"] for line in lines])])
    columns = [
        TableColumn(
            by,
            lambda line: line["segment"] if line["opens"] else "",
            is_text=True,
            widest=28,
            short_title=by[:28],
        ),
        TableColumn("model", lambda line: line["model"], is_text=True, widest=28),
        TableColumn("rows", lambda line: f"{line['rows']:,}" if line["opens"] else ""),
        TableColumn("actual", lambda line: means(line["actual"]) if line["opens"] else ""),
        TableColumn("expected", lambda line: means(line["expected"])),
    ]
    if "events" in summary:
        events = TableColumn("events", lambda line: f"{line['events']:,}" if line["opens"] else "")
        columns.insert(3, events)
    for name in (None, *lines[0]["metrics"]):
        values, lowers, uppers = zip(*(_figures(line, name) for line in lines), strict=True)
        margins = [(b - a) / 2 for a, b in zip(lowers, uppers, strict=True) if None not in (a, b)]
        digits, heading = Digits([_typical(values)]), name or f"CV {Direction.of(summary).noun}"
        if margins:
            heading += f" ({100 * confidence_level(summary):g}% interval)"
        cell = partial(_metric_cell, name, digits, digits.for_width(_typical(margins)))
        columns.append(TableColumn(heading, cell))
    title = f"By {by}"
    if (shown := len({line["model"] for line in lines})) < len(summary["models"]):
        title += f", for {shown} of the {len(summary['models']):,} models"
    if len(heaviest) < len(weights):
        title += f" (the {len(heaviest)} largest of {len(weights):,} segments)"
    return ReportTable(rows, columns, len(lines) - len(rows), title, names=2)


def _metric_cell(name: str | None, digits: Digits, of_limits: Digits, line: SegmentSummary) -> str:
    value, lower, upper = _figures(line, name)
    if lower is None or upper is None:
        return digits(value)
    return f"{digits(value)} ({of_limits(lower)} to {of_limits(upper)})"


def _typical(values: Sequence[float | None]) -> float | None:
    """Return the median size of the values that are not zero, to choose their digits by."""
    sizes = sorted(abs(value) for value in values if value)
    return sizes[len(sizes) // 2] if sizes else None


def _has_set_horizon(summary: Summary) -> bool:
    """Return whether the folds are rolling, with a horizon that was not left to the default."""
    design = fold_design(summary)
    if design is None or not design.follows_time:
        return False
    return Rolling.nearest_to(read_scheme(summary["folds"]["scheme"])).horizon is not None


def horizon_sentence(summary: Summary) -> str | None:
    """Return how the first model's error changes with the horizon, if the user set one."""
    unasked = [lines for by, lines in _lines_by(summary).items() if by not in summary.get("by", ())]
    if not unasked or not _has_set_horizon(summary):
        return None
    lines = [line for line in unasked[0] if line["model"] == unasked[0][0]["model"]]
    near, far = lines[0], lines[-1]
    digits = Digits([near["cv"]])
    return (
        f"By horizon, the {Direction.of(summary).noun} of {near['model']} goes from "
        f"{digits(near['cv'])} at horizon {near['segment']} to {digits(far['cv'])} at "
        f"{far['segment']}. For each one, add --by horizon."
    )


def importance_measure(summary: Summary) -> str:
    """Return what an importance is, as in "error added"."""
    words = Direction.of(summary)
    return f"{words.noun} {'lost' if words.higher_is_better else 'added'}"


def importance_table(summary: Summary, models: Sequence[ModelSummary]) -> Iterator[ReportTable]:
    """Yield the terminal's table of the most important predictors."""
    lines = summary.get("importance", [])
    margins = [
        line["diff_upper"] - line["diff"] for line in lines if line["diff_upper"] and line["diff"]
    ]
    largest = max((abs(line["diff"] or 0) for line in lines), default=0)
    signed = partial(Digits([], largest).for_width(median(margins or [0])), sign="+z")
    columns = [
        TableColumn("predictor", lambda line: line["predictor"], is_text=True, widest=34),
        TableColumn(importance_measure(summary), lambda line: signed(line["diff"])),
        TableColumn(
            f"{100 * confidence_level(summary):g}% interval",
            lambda line: span(line["diff_lower"], line["diff_upper"], signed),
        ),
        TableColumn("without it", lambda line: line["verdict"] or "-", is_text=True),
    ]
    title = f"Importance, from refitting {summary['best']} without each predictor"
    yield ReportTable(lines[:MOST_PREDICTORS], columns, len(lines[MOST_PREDICTORS:]), title)
