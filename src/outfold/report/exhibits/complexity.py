"""Training and cross-validated error along each sweep, and along each tuned penalty."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.display.numbers import rounded_labels, value_label
from outfold.display.tables import to_frame
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import BLUE, GREY, ORANGE, Mark, Panel, label, numbers
from outfold.summary.schema import Summary, SweepSummary
from outfold.summary.wording import Direction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SWEEPS = 6  # Each takes two panels.
_MOST_TICKS = 7  # So that their labels do not touch.
_GAP, _BARS = "#e4ecf6", "#aab3bf"

# What outfold and other libraries call a penalty's strength, which is drawn on a log scale.
_PENALTIES = {
    *("penalty", "alpha", "C", "ccp_alpha", "l2_regularization"),
    *("reg_alpha", "reg_lambda", "lambda_l1", "lambda_l2"),
}


def sweep_points(summary: Summary, sweep: SweepSummary) -> list[dict[str, Any]]:
    """Return a sweep's candidates from the simplest, with the gap from training to CV error."""
    by_name, points = {model["name"]: model for model in summary["models"]}, []
    sign = Direction.of(summary).sign
    for value, name in zip(sweep["values"], sweep["models"], strict=True):
        cv, train = by_name[name]["cv"], by_name[name]["train"]
        points.append(
            {
                "sweep": sweep["name"],
                "value": value,
                "model": name,
                "train": train,
                "cv": cv,
                "gap": None if cv is None or train is None else sign * (cv - train),
                "fold_se": by_name[name]["fold_se"],
                "minimum": name == sweep["best"],
                "one_se": name == sweep["one_se"],
            }
        )
    return points


def _tuned_points(view: View) -> list[dict[str, Any]]:
    """Return the inner errors of each tuned penalty, under the keys of a sweep's points."""
    return [
        {
            "sweep": point["model"],
            "value": value_label(point["penalty"]),
            "model": point["model"],
            "train": None,
            "cv": point["cv"],
            "gap": None,
            "fold_se": point["fold_se"],
            "minimum": point["best"],
            "one_se": point["one_se"],
            "penalty": point["penalty"],
        }
        for point in view.summary.get("penalty_curves", ())
        if not view.asked or point["model"] in view.models
    ]


def _show(view: View) -> Exhibit | None:
    sweeps = {sweep["name"]: sweep for sweep in view.summary["sweeps"] if sweep["best"] is not None}
    points, tuned = [], _tuned_points(view)
    for sweep in sweeps.values():
        of_sweep = sweep_points(view.summary, sweep)
        for point, penalty in zip(of_sweep, _swept_penalties(sweep), strict=False):
            point["penalty"] = penalty
        points += of_sweep
    if not (points or tuned):
        return None
    table, words = to_frame(points + tuned), view.words
    curves, panels = strokes.parts(table, "sweep"), []
    for name, curve in list(curves.items())[:_MOST_SWEEPS]:
        panels += _panels(view, name, curve, sweeps.get(name))
    legend = [Mark(f"CV {words.noun}", BLUE, "line")]
    if sweeps:
        legend += [Mark(f"training {words.noun}", GREY, "dashes"), Mark("gap", _GAP, "area")]
    legend.append(Mark(words.optimum, BLUE, "D"))
    if table["one_se"].any():
        legend.append(Mark("one-SE choice", ORANGE, "s"))
    caption = _caption(view, table, list(sweeps.values()), has_tuned=bool(tuned))
    return Exhibit(
        "The complexity curve", caption, table, panels, legend, headings={"minimum": words.optimum}
    )


def _panels(view: View, name: str, curve: pl.DataFrame, sweep: SweepSummary | None) -> list[Panel]:
    words = view.words
    if sweep is None:
        draw = partial(_draw_penalty_curve, view, curve, "penalty")
        return [Panel(f"{name}: inner CV on all rows", draw)]
    along, both = sweep["parameter"] or "model", f"{name}: training and CV {words.noun}"
    if _swept_penalties(sweep):
        draw = partial(_draw_penalty_curve, view, curve, along)
        return [
            Panel(f"{name}: CV {words.noun}", draw),
            Panel(both, partial(_curve, view, curve, along)),
        ]
    along += ", from the simplest" if sweep.get("by_complexity", True) else ""
    return [
        Panel(both, partial(_curve, view, curve, along)),
        Panel(f"{name}: near the {words.optimum}", partial(_optimum, view, curve, along)),
    ]


def _caption(
    view: View, table: pl.DataFrame, sweeps: Sequence[SweepSummary], *, has_tuned: bool
) -> str:
    words, curves, sentences = view.words, strokes.parts(table, "sweep"), []
    noun, rises = words.noun, words.higher_is_better
    if any(sweep.get("by_complexity", True) for sweep in sweeps):
        sentences.append(
            f"Training {noun} {'rises' if rises else 'falls'} as a model grows. Cross-validated "
            f"{noun} turns {'down' if rises else 'up'} once it starts to fit noise, and the gap "
            f"between the two is how much training {noun} flatters it."
        )
    elif sweeps:
        sentences.append(
            f"Training and cross-validated {noun} at each value. No value makes a simpler model "
            "than another."
        )
    if has_tuned:
        sentences.append(
            "A tuned model's curve is the inner cross-validation that chose its penalty on all "
            f"rows. Its {words.optimum} is optimistic because it was picked, so quote the {noun} "
            "in the comparison instead."
        )
    if "penalty" in table.columns:
        sentences.append("Along a penalty, each bar is one fold-to-fold standard error either way.")
    if table["one_se"].any():
        sentences.append(
            "The one-SE choice is the simplest candidate within one fold-to-fold standard error "
            f"of the {words.optimum}."
        )
    if edges := [name for name, curve in curves.items() if curve["minimum"][[0, -1]].any()]:
        names = ", ".join(edges[:_MOST_SWEEPS])
        sentences.append(f"The {words.optimum} of {names} is at the edge of the sweep.")
    if len(curves) > _MOST_SWEEPS:
        sentences.append(f"The first {_MOST_SWEEPS} of {len(curves)} sweeps are drawn.")
    return " ".join(sentences)


def _positions(curve: pl.DataFrame, along: str, axes: "Axes") -> Vector:
    """Label the bottom of a plot, and return where each candidate stands."""
    if "penalty" in curve.columns and curve["penalty"].count():
        return _penalty_axis(numbers(curve, "penalty"), along, axes)
    strokes.name_columns(axes, rounded_labels(curve["value"].to_list()), most=12)
    axes.set_xlabel(label(along, 50))
    return np.arange(curve.height, dtype=np.float64)


def _curve(view: View, curve: pl.DataFrame, along: str, axes: "Axes") -> None:
    """Draw the training and held-out errors, with the gap between them shaded."""
    positions, cv, train = (
        _positions(curve, along, axes),
        numbers(curve, "cv"),
        numbers(curve, "train"),
    )
    axes.fill_between(positions, train, cv, color=_GAP, linewidth=0)
    axes.plot(positions, train, "--", color=GREY)
    sign = view.words.sign
    shown = strokes.worth_showing(cv, higher_is_better=view.words.higher_is_better)
    poorest = max((sign * cv[shown]).max(), sign * cv[np.isfinite(cv)][0])
    limits = strokes.padded(cv[sign * cv <= poorest], train[sign * train <= poorest])
    _cv_line(view, curve, positions, limits, axes)


def _optimum(view: View, curve: pl.DataFrame, along: str, axes: "Axes") -> None:
    """Draw the held-out errors close to the best, with the line of one standard error."""
    cv, se = numbers(curve, "cv"), np.nan_to_num(numbers(curve, "fold_se"))
    best, sign = int(curve["minimum"].arg_max() or 0), view.words.sign
    reach = se[best] or abs(float(np.nanmedian(cv)) - cv[best])
    if se[best]:
        axes.vlines(best, cv[best] - reach, cv[best] + reach, BLUE, linewidth=0.9)
    if curve["one_se"].any():
        axes.axhline(cv[best] + sign * reach, color=ORANGE, linewidth=1, linestyle=":")
    near = cv[np.abs(cv - cv[best]) <= 4 * reach]
    limits = strokes.padded(near, cv[best] - sign * se[best], cv[best] + sign * 1.5 * reach)
    _cv_line(view, curve, _positions(curve, along, axes), limits, axes)


def _cv_line(
    view: View, curve: pl.DataFrame, positions: Vector, limits: tuple[float, float], axes: "Axes"
) -> None:
    strokes.series(axes, positions, numbers(curve, "cv"), Mark("", BLUE))
    _mark_choices(curve, positions, axes)
    axes.set(ylim=limits, ylabel=label(view.summary["loss_title"], 36))


def _swept_penalties(sweep: SweepSummary) -> list[float]:
    """Return a sweep's values if they are penalties that a log scale can hold, and else none."""
    if (sweep["parameter"] or "").rsplit("__")[-1] not in _PENALTIES:
        return []
    values = pl.Series(sweep["values"]).cast(pl.Float64, strict=False).to_numpy()
    suits = np.isfinite(values).all() and values.min() >= 0 and np.count_nonzero(values) > 1
    return values.tolist() if suits else []


def _penalty_axis(penalties: Vector, name: str, axes: "Axes") -> Vector:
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


def _mark_choices(curve: pl.DataFrame, positions: Vector, axes: "Axes") -> None:
    """Mark the best candidate and the one-SE choice."""
    for column, colour, shape, size in (("one_se", ORANGE, "s", 8.5), ("minimum", BLUE, "D", 6)):
        chosen, cv = curve[column].to_numpy(), numbers(curve, "cv")
        axes.plot(
            positions[chosen],
            cv[chosen],
            shape,
            color=colour,
            ms=size,
            mec="white",
            mew=0.7,
            zorder=4,
        )


def _draw_penalty_curve(view: View, curve: pl.DataFrame, name: str, axes: "Axes") -> None:
    """Draw the errors with their bars, and a labelled line at each of the two choices."""
    penalties, cv, se = (numbers(curve, column) for column in ("penalty", "cv", "fold_se"))
    positions = _penalty_axis(penalties, name, axes)
    axes.errorbar(
        positions, cv, se, fmt="none", ecolor=_BARS, elinewidth=0.8, capsize=1.5, capthick=0.8
    )
    axes.plot(positions, cv, "o-", color=BLUE, ms=2.4, linewidth=0.8, zorder=3)
    _mark_choices(curve, positions, axes)
    shown = strokes.worth_showing(cv, higher_is_better=view.words.higher_is_better)
    shown[np.flatnonzero(np.isfinite(cv))[0]] = True  # The simplest sets the scale, as in glmnet.
    low, high = strokes.padded(cv[shown], (cv - se)[shown], (cv + se)[shown])
    axes.set(ylim=(low, high + 0.2 * (high - low)), ylabel=label(view.summary["loss_title"], 36))
    middle = np.sqrt(positions.min() * positions.max())
    choices = (("minimum", view.words.optimum, BLUE, 0.98), ("one_se", "one SE", ORANGE, 0.9))
    for column, text, colour, height in choices:
        for chosen in np.flatnonzero(curve[column].to_numpy()):
            axes.axvline(positions[chosen], color=colour, linewidth=0.9, linestyle=":")
            is_right = positions[chosen] > middle
            axes.annotate(
                f"{text} {float(f'{penalties[chosen]:.3g}'):g}",
                (positions[chosen], height),
                (-3 if is_right else 3, 0),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                ha="right" if is_right else "left",
                va="top",
                color=colour,
                size=8,
                bbox={"facecolor": "white", "linewidth": 0, "pad": 0, "alpha": 0.8},
            )


COMPLEXITY = ExhibitKind(
    "complexity", "a sweep, as in poly(x, {1..5}), a tuned penalty, or ordered=True", _show
)
