"""Actual against expected, along each predictor and along the exposure."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report.exhibits.finish import OTHER_LEVELS
from outfold.report.figures import strokes
from outfold.report.figures.exhibit import Exhibit, Mark, Panel, View, label
from outfold.report.figures.strokes import numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 16
_BARS = "#e6eaef"


def by_predictor(view: View) -> Exhibit | None:
    """Return the mean response and the mean predictions in each band of each predictor."""
    if (table := view.tables.get("by_predictor")) is None:
        return None
    by_name, first = strokes.parts(table, "predictor"), table["model"][0]
    names = list(by_name)
    caption = (
        f"The actual {view.response} in each band of each predictor, beside what each model "
        "expected of those held-out rows. A run of points on one side of a model's line is a "
        "pattern that it misses; one point alone outside its interval is often chance."
    )
    if len(names) > _MOST_DRAWN:
        misfit = ((pl.col("actual") - pl.col("expected")) ** 2 * pl.col("weight")).sum()
        worst = table.filter(pl.col("model") == first).group_by("predictor").agg(misfit=misfit)
        names = worst.sort("misfit", "predictor", descending=True)["predictor"].to_list()
        caption += (
            f" Of {len(names):,} predictors, the {_MOST_DRAWN} along which {first} strays most "
            "are drawn."
        )
    if (table["range"] == OTHER_LEVELS).any():
        caption += " A factor with many levels shows its largest, and pools the others."
    panels = [Panel(name, partial(_levels, view, by_name[name])) for name in names[:_MOST_DRAWN]]
    return Exhibit("Actual and expected, by predictor", caption, table, panels, _key(view, table))


def by_exposure(view: View) -> Exhibit | None:
    """Return the mean response and the mean predictions in each band of exposure."""
    if (table := view.tables.get("by_exposure")) is None:
        return None
    name = table["predictor"][0]
    panels = [Panel(f"By {name}", partial(_levels, view, table))]
    if table["actual_over_expected"].count():
        panels.append(Panel("Actual over expected", partial(_ratios, view, table)))
    caption = (
        f"Every model takes {view.summary['roles']['response']} to be in proportion to {name}. If "
        "that holds, actual over expected is near 1 in every band. Short exposures often run "
        "higher, as when a claim ends the cover."
    )
    return Exhibit("Actual and expected, by exposure", caption, table, panels, _key(view, table))


def _key(view: View, table: pl.DataFrame) -> list[Mark]:
    return [view.actual_mark(table), *view.marks(table), Mark(view.weight, _BARS, "area")]


def _series(view: View, table: pl.DataFrame, column: str, axes: "Axes") -> pl.DataFrame:
    """Draw a column for each model, and return the first model's bins."""
    by_model = strokes.parts(table, "model")
    ordered = table["mean"].count() > 0
    for place, (name, own) in reversed(list(enumerate(by_model.items()))):
        aside = 0 if ordered else min(0.04 * own.height, 0.5) * (place + 1) / len(by_model)
        values, at = numbers(own, column), np.arange(own.height) + aside
        known = own["mean"].is_not_null().to_numpy()
        strokes.series(axes, at[known], values[known], view.mark(name))
        strokes.series(axes, at[~known], values[~known], view.mark(name), joined=False)
    strokes.name_columns(axes, [text.replace(" to ", "\N{EN DASH}") for text in own["range"]])
    return own


def _levels(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    bins = _series(view, table, "expected", axes)
    at, weight = np.arange(bins.height), numbers(bins, "weight")
    strokes.actuals(axes, at, bins)
    # A band too thin for an interval must not set the scale for all the others.
    solid = (bins["lower"].is_not_null() | (bins["lower"].count() < bins.height / 2)).to_numpy()
    actual = numbers(bins, "actual")
    low, high = strokes.padded(
        numbers(table, "expected"), actual[solid], numbers(bins, "lower"), numbers(bins, "upper")
    )
    for beyond, edge, shape in ((actual > high, high, "^"), (actual < low, low, "v")):
        axes.plot(at[beyond], 0 * at[beyond] + edge, shape, mfc="white", mec="k", clip_on=False)
    floor = low - 0.25 * (high - low)
    heights = 0.22 * (high - low) * weight / weight.max()
    axes.bar(at, heights, 0.8, floor, color=_BARS, linewidth=0, zorder=0.8)
    axes.set_yticks([tick for tick in _ticks(axes, low, high) if low <= tick <= high])
    axes.set(ylim=(floor, high), ylabel=label(view.response, 30))


def _ticks(axes: "Axes", low: float, high: float) -> list[float]:
    return list(axes.yaxis.get_major_locator().tick_values(low, high))


def _ratios(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    bins = _series(view, table, "actual_over_expected", axes)
    expected = numbers(bins, "expected")
    lower, upper = (
        numbers(bins, end) / np.where(expected > 0, expected, np.nan) for end in ("lower", "upper")
    )
    colour = view.mark(bins["model"][0]).colour
    axes.vlines(np.arange(bins.height), lower, upper, colour, linewidth=0.9, alpha=0.55)
    strokes.rule(axes, y=1)
