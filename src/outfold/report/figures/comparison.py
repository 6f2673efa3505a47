"""The models side by side, and a sweep's complexity curve."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report.figures import strokes
from outfold.report.figures.exhibit import (
    BLUE,
    GREY,
    ORANGE,
    Exhibit,
    Mark,
    Panel,
    View,
    label,
)
from outfold.report.figures.strokes import numbers
from outfold.report.summary_tables import complexity_table, leading_models, model_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SWEEPS = 6
_GAP = "#e4ecf6"


def comparison(view: View) -> Exhibit:
    """Return each model's error, and its paired difference from the baseline."""
    table = model_table(view.summary)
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
        numbers(table, own) if own in table.columns else np.full(table.height, np.nan)
        for own in columns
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


def complexity(view: View) -> Exhibit | None:
    """Return training and cross-validated error along each sweep."""
    if (table := complexity_table(view.summary)).is_empty():
        return None
    sweeps = {sweep["name"]: sweep for sweep in view.summary["sweeps"]}
    curves, panels = strokes.parts(table, "sweep"), []
    for name, curve in list(curves.items())[:_MOST_SWEEPS]:
        along = f"{sweeps[name]['parameter'] or 'model'}, from the simplest"
        panels += [
            Panel(f"{name}: training and CV error", partial(_curve, view, curve, along)),
            Panel(f"{name}: near the minimum", partial(_minimum, view, curve, along)),
        ]
    caption = (
        "Training error falls as a model grows. Cross-validated error turns up once it starts to "
        "fit noise, and the gap between the two is how much training error flatters it."
    )
    legend = [
        Mark("CV error", BLUE, "line"),
        Mark("training error", GREY, "dashes"),
        Mark("gap", _GAP, "area"),
        Mark("minimum", BLUE, "D"),
    ]
    if table["one_se"].any():
        caption += (
            " The one-SE choice is the simplest candidate within one fold-to-fold standard error "
            "of the minimum: under the dotted line."
        )
        legend.append(Mark("one-SE choice", ORANGE, "s"))
    if edges := [n for n, own in curves.items() if own["minimum"][0] or own["minimum"][-1]]:
        caption += f" The minimum of {', '.join(edges[:_MOST_SWEEPS])} is at the edge of the sweep."
    if len(curves) > _MOST_SWEEPS:
        caption += f" The first {_MOST_SWEEPS} of {len(curves)} sweeps are drawn."
    return Exhibit("The complexity curve", caption, table, panels, legend)


def _curve(view: View, curve: pl.DataFrame, along: str, axes: "Axes") -> None:
    at, cv, train = np.arange(curve.height), numbers(curve, "cv"), numbers(curve, "train")
    axes.fill_between(at, train, cv, color=_GAP, linewidth=0)
    axes.plot(at, train, "--", color=GREY)
    top = max(strokes.ceiling(cv), cv[np.isfinite(cv)][0])
    _cv_line(view, curve, along, strokes.padded(cv[cv <= top], train[train <= top]), axes)


def _minimum(view: View, curve: pl.DataFrame, along: str, axes: "Axes") -> None:
    cv, se = numbers(curve, "cv"), np.nan_to_num(numbers(curve, "fold_se"))
    best = int(curve["minimum"].arg_max() or 0)
    reach = se[best] or float(np.nanmedian(cv)) - cv[best]
    if se[best]:
        axes.vlines(best, cv[best] - reach, cv[best] + reach, BLUE, linewidth=0.9)
        axes.axhline(cv[best] + reach, color=ORANGE, linewidth=1, linestyle=":")
    near = cv[cv <= cv[best] + 4 * reach]
    limits = strokes.padded(near, cv[best] - se[best], cv[best] + 1.5 * reach)
    _cv_line(view, curve, along, limits, axes)


def _cv_line(
    view: View, curve: pl.DataFrame, along: str, limits: tuple[float, float], axes: "Axes"
) -> None:
    at, cv = np.arange(curve.height), numbers(curve, "cv")
    strokes.series(axes, at, cv, Mark("", BLUE))
    for column, colour, shape, size in (("one_se", ORANGE, "s", 8.5), ("minimum", BLUE, "D", 6)):
        chosen = curve[column].to_numpy()
        axes.plot(at[chosen], cv[chosen], shape, color=colour, ms=size, mec="white", mew=0.7)
    strokes.name_columns(axes, curve["value"].to_list(), most=12)
    axes.set(ylim=limits, xlabel=label(along, 50), ylabel=label(view.summary["loss_title"], 36))
