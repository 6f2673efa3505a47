"""The models in each of the user's segments, as forest plots, and at each horizon."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.folds.folds import HORIZON
from outfold.metrics.catalogue import METRICS
from outfold.report import strokes
from outfold.report.breakdowns import metric_column, segment_frame
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import INK, Mark, Panel, label, numbers
from outfold.summary.wording import capitalised

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN, _MOST_PANELS = 24, 16  # Segments down one panel, and panels on a page.
_ROW_HEIGHT = 0.7  # The share of a segment's row that its models' bars are spread over.
_WIDEST_BAR = 3  # Times the median bar. A longer one runs off the panel, and hides no others.


def _show(view: View) -> Exhibit | None:
    table, words = segment_frame(view.summary), view.words
    drawn = table.filter(pl.col("model").is_in(view.models))
    if drawn.is_empty():
        return None
    panels, asked = list[Panel](), view.summary.get("by", [])
    is_cut = shows_actuals = False
    for by, rows in strokes.parts(drawn, "by").items():
        if by not in asked or (by == HORIZON and view.rolling):
            panels.append(Panel(f"{words.heading} by horizon", partial(_by_horizon, view, rows)))
            continue
        segments = rows.unique("segment", maintain_order=True)
        largest = segments.top_k(_MOST_DRAWN, by="weight")["segment"].to_list()
        shown = rows.filter(pl.col("segment").is_in(largest))
        is_cut |= shown.height < rows.height
        shows_actuals |= shown["actual"].count() > 0
        panels += _forests(view, by, shown)
    caption = (
        f"Each model's {words.noun} on the held-out rows of one segment; {words.better} is better. "
        "Compare models within a segment, since some segments are harder than others."
    )
    if drawn["cv_lower"].count():
        caption += (
            f" Bars are {view.level} intervals for each figure alone, so two models may differ "
            "though their bars overlap."
        )
        if (group := view.summary["roles"].get("group")) is not None:
            caption += (
                f" They allow for the rows of one {group} being alike, unless each segment holds "
                "only one, in which case its bar describes that one alone."
            )
    else:
        caption += " There are no intervals, and a small segment can favour any model by chance."
    caption += " A dashed line is the first model's figure on all rows."
    if "events" in drawn.columns:
        caption += " Beside each segment are its events and its rows."
    if not asked:
        caption = (
            f"Each model's {words.noun} at each period after its training rows and any gap; "
            f"{words.better} is better. A model that leads at one horizon may trail at another. "
            "Any band is the first model's interval."
        )
    if is_cut:
        caption += f" Of many segments, the {_MOST_DRAWN} largest are drawn."
    legend = [Mark("actual", INK)] * shows_actuals + view.marks(drawn)
    title = "By segment" if asked else f"{words.heading} by horizon"
    return Exhibit(title, caption, drawn if view.asked else table, panels[:_MOST_PANELS], legend)


def _forests(view: View, by: str, table: pl.DataFrame) -> Iterator[Panel]:
    """Yield a panel for the loss, for actual against expected, and for each metric."""
    first, segments = table["model"][0], table["segment"].n_unique()
    height = strokes.rows_height(round(segments * max(1, 0.4 * table["model"].n_unique())))

    def panel(title: str, column: str, measure: str, name: str | None) -> Panel:
        overall = None if name is None else view.metric(first, name)
        ideal = METRICS[name].ideal if name in METRICS and not METRICS[name].ranks else None
        return Panel(title, partial(_forest, view, table, column, measure, overall, ideal), height)

    summary = view.summary
    yield panel(f"{view.words.heading} by {by}", "cv", summary["loss_title"], summary["loss"])
    if table["actual"].count():
        yield panel(f"Actual and expected, by {by}", "expected", view.response, None)
    for metric in summary.get("metric_info", ()):
        name, title = metric["name"], metric["title"]
        if table[metric_column(name)].count():
            yield panel(f"{capitalised(title)} by {by}", metric_column(name), title, name)


def _forest(
    view: View,
    table: pl.DataFrame,
    column: str,
    measure: str,
    overall: float | None,
    ideal: float | None,
    axes: "Axes",
) -> None:
    """Draw a row for each segment, with each model's value of a column and any interval."""
    by_model = strokes.parts(table, "model")
    step = min(_ROW_HEIGHT / len(by_model), 0.2)
    for order, (name, rows) in enumerate(by_model.items()):
        heights = np.arange(rows.height) + step * (order - (len(by_model) - 1) / 2)
        mark = view.mark(name)
        if column != "expected":
            limits = numbers(rows, f"{column}_lower"), numbers(rows, f"{column}_upper")
            axes.hlines(heights, *limits, mark.colour, linewidth=1)
        axes.plot(numbers(rows, column), heights, mark.shape, color=mark.colour, ms=3.2)
    if column == "expected":
        axes.plot(numbers(rows, "actual"), range(rows.height), "o", color=INK, zorder=3)
    elif table[column].count():
        marks = (np.nan if value is None else value for value in (overall, ideal))
        axes.set_xlim(strokes.padded(*_worth_showing(table, column), *marks))
    if overall is not None:
        axes.axvline(overall, color=view.mark(table["model"][0]).colour, ls="--", lw=0.7)
    if ideal is not None:
        strokes.rule(axes, x=ideal)
    names = [label(name, 24) for name in rows["segment"]]
    if "events" in rows.columns:
        counts = zip(names, rows["events"], rows["rows"], strict=True)
        names = [f"{label(name, 18)} ({events:,}/{size:,})" for name, events, size in counts]
    strokes.name_rows(axes, names, 40)
    axes.set(xlabel=label(measure, 44))


def _worth_showing(table: pl.DataFrame, column: str) -> list[Vector]:
    """Return a column's values, and the limits of all but its very widest intervals."""
    value, lower, upper = (numbers(table, column + end) for end in ("", "_lower", "_upper"))
    widths = upper - lower
    if not np.isfinite(widths).any():
        return [value]
    is_usual = widths <= _WIDEST_BAR * np.nanmedian(widths)
    return [value, lower[is_usual], upper[is_usual]]


def _by_horizon(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    """Draw each model's loss at each horizon, with a band for the first one's interval."""
    for name, rows in strokes.parts(table, "model").items():
        mark, along = view.mark(name), np.arange(rows.height)
        limits = numbers(rows, "cv_lower"), numbers(rows, "cv_upper")
        if name == table["model"][0]:
            axes.fill_between(along, *limits, color=mark.colour, alpha=0.12, linewidth=0)
        strokes.series(axes, along, numbers(rows, "cv"), mark)
    strokes.name_columns(axes, rows["segment"].to_list(), most=12)
    axes.set(xlabel=label(rows["by"][0], 44), ylabel=label(view.summary["loss_title"], 36))


SEGMENTS = ExhibitKind("segments", "--by, or rolling folds with a horizon over 1", _show)
