"""Held-out rows sorted by their predictions: calibration, lift, double lift and Lorenz curves."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.report.exhibits.sums import value_label
from outfold.report.figures import strokes
from outfold.report.figures.exhibit import BLUE, GREY, INK, Exhibit, Mark, Panel, View, label
from outfold.report.figures.strokes import numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SKEWED = 8


def calibration(view: View) -> Exhibit | None:
    """Return the mean response against the mean prediction."""
    if (table := view.tables.get("calibration")) is None:
        return None
    by_class = "class" in table.columns
    panels = [
        Panel(
            f"Class {name}" if by_class else name,
            partial(_diagonal, view, own, own if by_class else table),
        )
        for name, own in strokes.parts(table, "class" if by_class else "model").items()
    ]
    what = "share of the class" if by_class else view.response
    caption = (
        f"Held-out rows are sorted by prediction, into {view.bins}. Where a "
        f"model is right on average, the actual {what} lies on the diagonal. Points that rise "
        "less steeply than it mean that the model overstates the differences between rows."
    )
    if table["lower"].count():
        caption += f" Bars are {view.level} intervals for each bin alone."
    if view.summary["loss"].startswith(("mae", "pinball")):
        caption += " A model that aims at a quantile, not the mean, will lie off the diagonal."
    return Exhibit("Calibration", caption, table, panels, view.marks(table) if by_class else ())


def _diagonal(view: View, table: pl.DataFrame, alike: pl.DataFrame, axes: "Axes") -> None:
    limits = strokes.padded(*(numbers(alike, c) for c in ("expected", "actual", "lower", "upper")))
    for name, own in strokes.parts(table, "model").items():
        strokes.actuals(axes, numbers(own, "expected"), own, view.mark(name).colour)
    expected = numbers(alike, "expected")
    across, scale = strokes.padded(expected), ""
    lowest = min(expected.min(), numbers(alike, "actual").min())
    if lowest >= 0 and expected.max() > _SKEWED * np.median(expected) > 0:
        # Otherwise the top bin would push all the others into a corner.
        across, limits, scale = (0, across[1]), (0, limits[1]), ", on a square-root scale"
        for side, top in (("x", across[1]), ("y", limits[1])):
            ladder = np.outer(10 ** (np.floor(np.log10(top)) - np.array([2, 1, 0])), [1, 3]).ravel()
            ticks = [0, *ladder[(top / 60 < ladder) & (ladder < top)]]
            getattr(axes, f"set_{side}scale")("function", functions=(_root, np.square))
            getattr(axes, f"set_{side}ticks")(ticks, [f"{tick:,.12g}" for tick in ticks])
    axes.plot(limits, limits, color=GREY, linewidth=0.8, zorder=1)
    axes.set(xlim=across, ylim=limits, xlabel=f"predicted{scale}", ylabel="actual")


def _root(values: Any) -> Any:
    return np.sqrt(np.maximum(values, 0))


def lift(view: View) -> Exhibit | None:
    """Return the response from the lowest predictions to the highest."""
    if (table := view.tables.get("lift")) is None:
        return None
    limits = strokes.padded(*(numbers(table, c) for c in ("expected", "actual", "lower", "upper")))
    panels = []
    for name, own in strokes.parts(table, "model").items():
        low, high = own["actual"][0], own["actual"][-1]
        ratio = view.summary["family"] != "gaussian" and low > 0
        gap = value_label(high / low if ratio else high - low, digits=3)
        spread = f"{gap} {'times' if ratio else 'above'}"
        draw = partial(_ladder, view, own, "prediction", limits)
        panels.append(Panel(f"{name}: top bin {spread} the bottom", draw))
    caption = (
        f"Rows from the lowest prediction to the highest, in up to ten {view.bins}; tied "
        f"predictions stay together. The more steeply the actual {view.response} climbs, the "
        "better the model separates high from low."
    )
    return Exhibit("Lift", caption, table, panels, [view.actual_mark(table), *view.marks(table)])


def double_lift(view: View) -> Exhibit | None:
    """Return the response where two models disagree."""
    if (table := view.tables.get("double_lift")) is None:
        return None
    panels = [
        Panel(
            " against ".join(own["model"].unique(maintain_order=True)),
            partial(_ladder, view, own, order, None),
        )
        for order, own in strokes.parts(table, "sorted_by").items()
    ]
    caption = (
        f"Rows are sorted by how far {table['model'][0]} lies above another model, into "
        f"{view.bins}. The two disagree most at the ends, and the one that follows "
        "the actual values there is the better."
    )
    legend = [view.actual_mark(table), *view.marks(table)]
    return Exhibit("Double lift", caption, table, panels, legend)


def _ladder(
    view: View, table: pl.DataFrame, order: str, limits: tuple[float, float] | None, axes: "Axes"
) -> None:
    for name, own in strokes.parts(table, "model").items():
        weight = numbers(own, "weight")
        middles = (np.cumsum(weight) - weight / 2) / weight.sum()
        strokes.series(axes, middles, numbers(own, "expected"), view.mark(name))
    strokes.actuals(axes, middles, own)
    strokes.percentages(axes, "x")
    along = f"{view.weight}, from the lowest {label(order, 54 - 20 - len(view.weight))}"
    axes.set(xlim=(0, 1), xlabel=along, ylabel=label(view.response, 36))
    if limits is not None:
        axes.set_ylim(limits)


def lorenz(view: View) -> Exhibit | None:
    """Return the share of the response in the rows predicted lowest."""
    if (table := view.tables.get("lorenz")) is None:
        return None
    panels = [
        Panel("The curve", partial(_lorenz, view, table, False)),
        Panel("Its distance below the diagonal", partial(_lorenz, view, table, True)),
    ]
    measure = "auc" if view.summary["family"] == "binomial" else "gini"
    legend = [
        Mark(f"{own.text} ({_ranking(view, own.text, measure)})", own.colour, "line")
        for own in view.marks(table)
    ]
    caption = (
        f"The share of {view.summary['roles']['response']} that falls in the {view.weight} "
        "predicted lowest, averaged over folds. The further a curve sags below the diagonal, the "
        "better the model orders the rows. It says nothing of whether their level is right."
    )
    return Exhibit("Lorenz curve", caption, table, panels, legend)


def _ranking(view: View, model: str, measure: str) -> str:
    own = view.by_name[model]
    return f"AUC {own['auc']:.3f}" if measure == "auc" else f"Gini {own['gini']:z.3f}"


def _lorenz(view: View, table: pl.DataFrame, from_diagonal: bool, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 0 if from_diagonal else 1], color=GREY, linewidth=0.8)
    for name, own in reversed(strokes.parts(table, "model").items()):
        along, up = numbers(own, "share_of_weight"), numbers(own, "share_of_response")
        axes.plot(along, along - up if from_diagonal else up, color=view.mark(name).colour)
    strokes.percentages(axes, "xy")
    axes.set(
        xlim=(0, 1),
        xlabel=f"{view.weight}, from the lowest prediction",
        ylabel=f"share of {label(view.summary['roles']['response'])}",
    )


def confusion(view: View) -> Exhibit | None:
    """Return how often each class was taken for each other."""
    if (table := view.tables.get("confusion")) is None:
        return None
    classes = table["observed"].unique(maintain_order=True).to_list()
    shares = np.nan_to_num(numbers(table, "share_of_class")).reshape(len(classes), -1)
    height = max(2.7, strokes.rows_height(len(classes)))
    caption = (
        "Each line is one true class, shared out by the class that the model thought likeliest. "
        "The diagonal is right; a dark cell off it is a class often mistaken for another."
    )
    panels = [Panel(table["model"][0], partial(_grid, classes, shares), height)]
    return Exhibit("Classes mistaken for each other", caption, table, panels)


def _grid(classes: list[str], shares: np.ndarray, axes: "Axes") -> None:
    from matplotlib.colors import LinearSegmentedColormap

    edges = np.arange(len(classes) + 1) - 0.5
    colours = LinearSegmentedColormap.from_list("shares", ["#f5f8fb", BLUE])
    axes.pcolormesh(edges, edges, shares, cmap=colours, vmin=0, vmax=1, edgecolor="white", lw=0.5)
    for (row, column), share in np.ndenumerate(shares) if len(classes) <= 8 else ():
        colour = "white" if share > 0.55 else INK
        axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=8)
    strokes.name_rows(axes, classes, 16)
    strokes.name_columns(axes, classes, most=len(classes))
    axes.grid(visible=False)
    axes.set(xlabel="predicted", ylabel="actual")
