"""Training and cross-validated error along each sweep."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.report.drawing import strokes
from outfold.report.drawing.panel import BLUE, GREY, ORANGE, Mark, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.table import to_frame
from outfold.study.schema import Summary, SweepSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SWEEPS = 6
_GAP = "#e4ecf6"


def sweep_points(summary: Summary, sweep: SweepSummary) -> list[dict[str, Any]]:
    """Return a sweep's candidates from the simplest, with the gap from training to CV error."""
    by_name, points = {model["name"]: model for model in summary["models"]}, []
    for value, name in zip(sweep["values"], sweep["models"], strict=True):
        cv, train = by_name[name]["cv"], by_name[name]["train"]
        points.append(
            {
                "sweep": sweep["name"],
                "value": value,
                "model": name,
                "train": train,
                "cv": cv,
                "gap": None if cv is None or train is None else cv - train,
                "fold_se": by_name[name]["fold_se"],
                "minimum": name == sweep["best"],
                "one_se": name == sweep["one_se"],
            }
        )
    return points


def _show(view: View) -> Exhibit | None:
    sweeps = {sweep["name"]: sweep for sweep in view.summary["sweeps"] if sweep["best"] is not None}
    if not sweeps:
        return None
    table = to_frame(
        point for sweep in sweeps.values() for point in sweep_points(view.summary, sweep)
    )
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
    edges = [name for name, curve in curves.items() if curve["minimum"][[0, -1]].any()]
    if edges:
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


COMPLEXITY = ExhibitKind("complexity", "a sweep, as in poly(x, {1..5}), or ordered=True", _show)
