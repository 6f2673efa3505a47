"""The results by segment: as a frame, as tables to read, and by horizon in a sentence."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from outfold.display.tables import ReportTable, TableColumn
from outfold.folds.rolling import Rolling
from outfold.models.spelling import read_scheme
from outfold.report.digits import Digits
from outfold.report.wording import featured_models, fold_design
from outfold.summary.schema import ModelSummary, SegmentSummary, Summary
from outfold.summary.wording import Direction

_MOST_LINES = 60  # Of more, only the heaviest segments are printed.
_SCHEMA = {"by": pl.String, "segment": pl.String, "model": pl.String, "rows": pl.Int64}
_SCHEMA |= dict.fromkeys(("weight", "cv", "actual", "expected"), pl.Float64)


def segment_frame(summary: Summary) -> pl.DataFrame:
    """Return a line for each segment and model, with a column for each metric."""
    lines: Sequence[Any] = summary.get("segments", [])
    columns = [pl.Series(key, [line[key] for line in lines], kind) for key, kind in _SCHEMA.items()]
    for metric in summary.get("metric_info", ()):
        name = metric["name"]
        values = [line["metrics"][name] for line in lines]
        columns.append(pl.Series(f"{name}_" if name in _SCHEMA else name, values, pl.Float64))
    return pl.DataFrame(columns)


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
    errors = Digits([_typical([line["cv"] for line in lines])])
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
        TableColumn(f"CV {Direction.of(summary).noun}", lambda line: errors(line["cv"])),
    ]
    for name in lines[0]["metrics"]:
        digits = Digits([_typical([line["metrics"][name] for line in lines])])
        columns.append(TableColumn(name, partial(_metric_cell, name, digits)))
    title = f"By {by}"
    if len(heaviest) < len(weights):
        title += f" (the {len(heaviest)} largest of {len(weights):,} segments)"
    return ReportTable(rows, columns, len(lines) - len(rows), title, names=2)


def _metric_cell(name: str, digits: Digits, line: SegmentSummary) -> str:
    return digits(line["metrics"][name])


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
