"""The models side by side."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.selection import leading_models
from outfold.report.summary_tables import model_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _show(view: View) -> Exhibit:
    """Return each model's error, and its paired difference from the baseline."""
    table = model_frame(view.summary)
    names = view.models if view.asked else [m["name"] for m in leading_models(view.summary)]
    shown = table.filter(pl.col("name").is_in(names), pl.col("status") == "ok")
    height, panels = strokes.rows_height(shown.height), []
    caption = "Each model's error on rows that it was not fitted to; lower is better."
    if shown.height:
        bars = f", with {view.level} interval" if _has(shown, "lower") else ""
        draw = partial(_forest, view, shown, ("cv", "lower", "upper"))
        panels.append(Panel(f"Cross-validated error{bars}", draw, height))
    if shown.height > 1 and _has(shown, "diff"):
        draw = partial(_forest, view, shown, ("diff", "diff_lower", "diff_upper"))
        panels.append(Panel(f"Difference from {view.summary['baseline']}", draw, height))
    if _has(shown, "diff_lower"):
        caption += (
            " Judge by the differences: all models are scored on the same rows, so their errors "
            "rise and fall together. If a difference's interval holds zero, these data cannot "
            "tell the two models apart."
        )
    return Exhibit("The comparison", caption, table, panels)


def _has(table: pl.DataFrame, column: str) -> bool:
    return column in table.columns and table[column].count() > 0


def _forest(view: View, table: pl.DataFrame, columns: tuple[str, ...], axes: "Axes") -> None:
    value, lower, upper = (
        numbers(table, column) if column in table.columns else np.full(table.height, np.nan)
        for column in columns
    )
    near = numbers(table, "cv") <= strokes.ceiling(numbers(table, "cv"))
    paired = columns[0] == "diff"
    limits = strokes.padded(value[near], lower[near], upper[near], 0 if paired else np.nan)
    for at, name in enumerate(table["name"]):
        mark = view.mark(name)
        if value[at] > limits[1]:
            text = f"{value[at]:.3g} \N{RIGHTWARDS ARROW}"
            axes.text(limits[1], at, text, ha="right", va="center", color=GREY, size=8)
            continue
        axes.plot([lower[at], upper[at]], [at, at], color=mark.colour, solid_capstyle="butt")
        axes.plot(value[at], at, color=mark.colour, marker=mark.shape, ms=4.6)
    if paired:
        strokes.rule(axes, x=0)
    strokes.name_rows(axes, table["name"].to_list())
    sides = "\N{LEFTWARDS ARROW} better \N{MIDDLE DOT} worse \N{RIGHTWARDS ARROW}"
    axes.set(xlim=limits, xlabel=sides if paired else label(view.summary["loss_title"], 44))


COMPARISON = ExhibitKind("comparison", "a model", _show)
