"""The models side by side, with their intervals and differences."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import GREY, Panel, label, numbers
from outfold.report.summary_tables import model_frame
from outfold.report.wording import has_training
from outfold.summary.wording import leading_models, model_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEFT, _RIGHT = "\N{LEFTWARDS ARROW}", "\N{RIGHTWARDS ARROW}"


def _show_comparison(view: View) -> Exhibit:
    """Return each model's error, and its paired difference from the baseline."""
    table = model_frame(view.summary)
    names = view.models if view.asked else [m["name"] for m in leading_models(view.summary)]
    shown = table.filter(pl.col("name").is_in(names), pl.col("status") != "failed")
    height, panels, words = strokes.rows_height(shown.height), [], view.words
    caption = (
        f"Each model's {words.noun} on rows that it was not fitted to; {words.better} is better."
    )
    if seen := [model for model in view.summary["models"] if model.get("in_sample")]:
        caption += (
            f" The exception is {model_names(seen, view.summary)}, which had seen these rows."
        )
    if _has(shown, "cv"):
        bars = f", with {view.level} interval" if _has(shown, "lower") else ""
        draw = partial(_forest, view, shown, ("cv", "lower", "upper"))
        title = f"Cross-validated {words.noun}" if has_training(view.summary) else words.heading
        panels.append(Panel(title + bars, draw, height))
    if shown.height > 1 and _has(shown, "diff"):
        draw = partial(_forest, view, shown, ("diff", "diff_lower", "diff_upper"))
        panels.append(Panel(f"Difference from {view.summary['baseline']}", draw, height))
    if _has(shown, "diff_lower"):
        caption += (
            " Judge by the differences: all models are scored on the same rows, so their "
            f"{words.label.lower()}s rise and fall together. If a difference's interval includes "
            "zero, this data cannot tell the two models apart."
        )
    return Exhibit("The comparison", caption, table, panels)


def _has(table: pl.DataFrame, column: str) -> bool:
    return column in table.columns and table[column].count() > 0


def _forest(view: View, table: pl.DataFrame, columns: tuple[str, ...], axes: "Axes") -> None:
    """Draw a row for each model, from the ``columns`` of a value and its interval's ends."""
    value, lower, upper = (
        numbers(table, column) if column in table.columns else np.full(table.height, np.nan)
        for column in columns
    )
    higher, paired = view.words.higher_is_better, columns[0] == "diff"
    near = strokes.worth_showing(numbers(table, "cv"), higher_is_better=higher)
    limits = strokes.padded(value[near], lower[near], upper[near], 0 if paired else np.nan)
    for row, (name, status) in enumerate(table["name", "status"].iter_rows()):
        mark = view.mark(name)
        if status == "infinite" or value[row] < limits[0] or value[row] > limits[1]:
            text = "infinite" if status == "infinite" else f"{value[row]:.3g}"
            text = f"{_LEFT} {text}" if higher else f"{text} {_RIGHT}"
            edge, side = (limits[0], "left") if higher else (limits[1], "right")
            axes.text(edge, row, text, ha=side, va="center", color=GREY, size=8)
            continue
        axes.plot([lower[row], upper[row]], [row, row], color=mark.colour, solid_capstyle="butt")
        axes.plot(value[row], row, color=mark.colour, marker=mark.shape, ms=4.6)
    if paired:
        strokes.rule(axes, x=0)
    strokes.name_rows(axes, table["name"].to_list())
    left, right = ("worse", "better") if higher else ("better", "worse")
    sides = f"{_LEFT} {left} \N{MIDDLE DOT} {right} {_RIGHT}"
    axes.set(xlim=limits, xlabel=sides if paired else label(view.summary["loss_title"], 44))


COMPARISON = ExhibitKind("comparison", "a model", _show_comparison)
