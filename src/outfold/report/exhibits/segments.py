"""The results in each of the user's own segments, and at each horizon."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.folds.folds import HORIZON
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import INK, Mark, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.segment_tables import segment_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN, _MOST_PANELS = 24, 16


def _show(view: View) -> Exhibit | None:
    table, words = segment_frame(view.summary), view.words
    drawn = table.filter(pl.col("model").is_in(view.models))
    if drawn.is_empty():
        return None
    panels, asked, is_cut = [], view.summary.get("by", []), False
    for by, rows in strokes.parts(drawn, "by").items():
        if by not in asked or (by == HORIZON and view.rolling):
            draw = partial(_along, view, rows, "cv", joined=True)
            panels.append(Panel(f"{words.heading} by horizon", draw))
            continue
        segments = rows.unique("segment", maintain_order=True)
        largest = segments.top_k(_MOST_DRAWN, by="weight")["segment"].to_list()
        shown = rows.filter(pl.col("segment").is_in(largest))
        is_cut |= shown.height < rows.height
        panels.append(Panel(f"{words.heading} by {by}", partial(_along, view, shown, "cv")))
        if shown["actual"].count():
            draw = partial(_along, view, shown, "expected")
            panels.append(Panel(f"Actual and expected, by {by}", draw))
    caption = (
        f"Each model's {words.noun} on the held-out rows of one segment; {words.better} is better. "
        "Compare models within a segment, since some segments are harder than others. There are "
        "no intervals, and a small segment can favour any model by chance."
    )
    if not asked:
        caption = (
            f"Each model's {words.noun} at each period after its training rows and any gap; "
            f"{words.better} is better. A model that leads at one horizon may trail at another."
        )
    if is_cut:
        caption += f" Of many segments, the {_MOST_DRAWN} largest are drawn."
    legend = view.marks(drawn)
    if any(panel.title.startswith("Actual") for panel in panels):
        legend.insert(0, Mark("actual", INK))
    title = "By segment" if asked else f"{words.heading} by horizon"
    return Exhibit(title, caption, drawn if view.asked else table, panels[:_MOST_PANELS], legend)


def _along(
    view: View, table: pl.DataFrame, column: str, axes: "Axes", *, joined: bool = False
) -> None:
    by_model = strokes.parts(table, "model")
    for order, (name, rows) in enumerate(by_model.items()):
        step = 0 if joined else min(0.025 * rows.height, 0.15)
        at = np.arange(rows.height) + step * (order - (len(by_model) - 1) / 2)
        strokes.series(axes, at, numbers(rows, column), view.mark(name), joined=joined)
    if column == "expected":
        at = np.arange(rows.height) - step * (len(by_model) + 1) / 2
        axes.plot(at, numbers(rows, "actual"), "o", color=INK, zorder=3)
    strokes.name_columns(axes, rows["segment"].to_list(), most=12 if joined else _MOST_DRAWN)
    measure = view.summary["loss_title"] if column == "cv" else view.response
    axes.set(xlabel=label(rows["by"][0], 44), ylabel=label(measure, 36))


SEGMENTS = ExhibitKind("segments", "--by, or rolling folds with a horizon over 1", _show)
