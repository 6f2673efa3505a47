"""Error against the log of a penalty, with a bar at every point, as glmnet draws it."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import BLUE, ORANGE, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import View
from outfold.study.schema import SweepSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PENALTIES = {"penalty", "alpha", "C", "ccp_alpha", "l2_regularization"}
_PENALTIES |= {"reg_alpha", "reg_lambda", "lambda_l1", "lambda_l2"}
_MOST_TICKS = 7
_BARS = "#aab3bf"


def swept_penalties(sweep: SweepSummary) -> list[float]:
    """Return a sweep's values if they are penalties that a log scale can hold, and else none."""
    if (sweep["parameter"] or "").rsplit("__")[-1] not in _PENALTIES:
        return []
    values = pl.Series(sweep["values"]).cast(pl.Float64, strict=False).to_numpy()
    suits = np.isfinite(values).all() and values.min() >= 0 and np.count_nonzero(values) > 1
    return values.tolist() if suits else []


def penalty_axis(penalties: Vector, name: str, axes: "Axes") -> Vector:
    """Make the bottom a log scale, and return each penalty's position. Zero stands at the left."""
    positive = penalties[penalties > 0]
    low, high = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    zero = low / max((high / low) ** 0.25, 3)
    ticks = {tick: f"{tick:g}" for tick in _round_ticks(low, high)}
    axes.set_xscale("log")
    if len(positive) < len(penalties):
        ticks = {zero: "0", **ticks}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    axes.set_xlabel(f"{label(name, 36)}, on a log scale")
    return np.where(penalties > 0, penalties, zero)


def _round_ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers between two limits.

    >>> _round_ticks(0.0007, 3.0), _round_ticks(0.1, 0.6)
    ([0.001, 0.01, 0.1, 1.0], [0.1, 0.2, 0.5])
    """
    powers = range(int(np.floor(np.log10(low))), int(np.ceil(np.log10(high))) + 1)
    for leading in ((1,), (1, 2, 5)):
        ticks = [float(f"{digit}e{power}") for power in powers for digit in leading]
        if len(ticks := [tick for tick in ticks if 0.999 * low <= tick <= 1.001 * high]) > 2:
            return ticks[:: -(-len(ticks) // _MOST_TICKS)]
    return sorted({float(f"{end:.3g}") for end in (low, high)})


def mark_choices(curve: pl.DataFrame, at: Vector, axes: "Axes") -> None:
    """Mark the best candidate and the one-SE choice."""
    for column, colour, shape, size in (("one_se", ORANGE, "s", 8.5), ("minimum", BLUE, "D", 6)):
        chosen, cv = curve[column].to_numpy(), numbers(curve, "cv")
        axes.plot(
            at[chosen], cv[chosen], shape, color=colour, ms=size, mec="white", mew=0.7, zorder=4
        )


def draw_penalty_curve(view: View, curve: pl.DataFrame, name: str, axes: "Axes") -> None:
    """Draw the errors with their bars, and a labelled line at each of the two choices."""
    penalties, cv, se = (numbers(curve, column) for column in ("penalty", "cv", "fold_se"))
    at = penalty_axis(penalties, name, axes)
    axes.errorbar(at, cv, se, fmt="none", ecolor=_BARS, elinewidth=0.8, capsize=1.5, capthick=0.8)
    axes.plot(at, cv, "o-", color=BLUE, ms=2.4, linewidth=0.8, zorder=3)
    mark_choices(curve, at, axes)
    shown = strokes.worth_showing(cv, higher_is_better=view.words.higher_is_better)
    shown[np.flatnonzero(np.isfinite(cv))[0]] = True  # The simplest sets the scale, as in glmnet.
    low, high = strokes.padded(cv[shown], (cv - se)[shown], (cv + se)[shown])
    axes.set(ylim=(low, high + 0.2 * (high - low)), ylabel=label(view.summary["loss_title"], 36))
    middle = np.sqrt(at.min() * at.max())
    choices = (("minimum", view.words.optimum, BLUE, 0.98), ("one_se", "one SE", ORANGE, 0.9))
    for column, text, colour, height in choices:
        for chosen in np.flatnonzero(curve[column].to_numpy()):
            axes.axvline(at[chosen], color=colour, linewidth=0.9, linestyle=":")
            is_right = at[chosen] > middle
            axes.annotate(
                f"{text} {float(f'{penalties[chosen]:.3g}'):g}",
                (at[chosen], height),
                (-3 if is_right else 3, 0),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                ha="right" if is_right else "left",
                va="top",
                color=colour,
                size=8,
                bbox={"facecolor": "white", "linewidth": 0, "pad": 0, "alpha": 0.8},
            )
