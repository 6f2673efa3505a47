"""Actual against expected, along each predictor and along the exposure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector
from outfold.data.columns import Column, Factor
from outfold.display.numbers import value_label
from outfold.report import strokes
from outfold.report.exhibits.bins import Binned, Bins, BinSums, Edges, LevelBins, bin_count
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import INK, Mark, Panel, label, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS, _MOST_LEVELS = 12, 16  # What one panel has room to label.
_MOST_PREDICTORS, _MOST_DRAWN = 1_000, 16  # In the table, and with a panel each.
_FEWEST_TAIL_EVENTS = 20  # An outer band is not cut into parts that would expect fewer.
_OTHER_LEVELS = "(all others)"
_SHORT_END, _SHORT_VALUE = 4, 9  # Characters, at which a dozen ranges or values fit along a panel.
_ONLY_FOR_DRAWING = ("tick", "axis")
_BARS = "#e6eaef"


@dataclass(frozen=True, eq=False)
class _ByColumn(Binned):
    """Actual and expected in the bands, or the levels, of one ``column``."""

    column: str

    def sorted_by(self, piece: HeldOutRows) -> Column:
        return piece.column(self.column)

    def heading(self) -> dict[str, str]:
        return {"predictor": self.column}

    def describe_bins(self, sums: BinSums) -> dict[str, Any]:
        means = sums.value / sums.weight
        if isinstance(self.bins, LevelBins):
            levels = [*self.bins.levels, _OTHER_LEVELS]
            return {"range": levels, "mean": means, "tick": levels, "axis": ""}
        is_date, filled = self.column in self.scope.outline.dates, np.flatnonzero(sums.entries)
        for digits in range(3, 16):  # As few as keep the bins apart.
            lows = [value_label(value, is_date, digits) for value in sums.low]
            highs = [value_label(value, is_date, digits) for value in sums.high]
            if all(highs[before] != lows[after] for before, after in pairwise(filled)):
                break
        ends = list(zip(lows, highs, strict=True))
        ranges = _joined(ends, " to ")
        if is_date:
            ticks, axis = lows, "first day of the band"
        elif all(_is_short(*ends[band], sums.low[band]) for band in filled):
            ticks, axis = _joined(ends, "\N{EN DASH}"), ""
        else:
            ticks, axis = _distinct_labels(means, filled) or ranges, "mean of the band"
        return {"range": ranges, "mean": means, "tick": ticks, "axis": axis}


def _joined(ends: Sequence[tuple[str, str]], joint: str) -> list[str]:
    return [low if low == high else low + joint + high for low, high in ends]


def _is_short(low: str, high: str, least: float) -> bool:
    """Return whether a band reads well as its ends. A minus sign beside a dash would not."""
    if low == high:
        return len(low) <= _SHORT_VALUE
    return least >= 0 and max(len(low), len(high)) <= _SHORT_END


def _distinct_labels(means: Vector, filled: Integers) -> list[str] | None:
    """Return labels with as few digits as tell the filled bands apart, if any number does."""
    for digits in range(3, 9):
        labels = [value_label(mean, digits=digits) for mean in means.tolist()]
        if len({labels[band] for band in filled}) == len(filled):
            return labels
    return None


def _by_column(scope: Scope, sample: HeldOutRows, column: str) -> Tabulator:
    values = sample.column(column)
    bins: Bins
    if isinstance(values, Factor):
        bins = LevelBins.heaviest(values, sample.weight, _MOST_LEVELS)
    else:
        bins = Edges.even(values, sample.weight, bin_count(scope, sample, _BINS), _MOST_LEVELS)
        # A model is most often wrong at the ends, which a wide band would average away.
        bins = bins.with_tails(values, sample.weight, _fewest_in_a_tail(scope, sample))
    return _ByColumn(scope, sample.with_means(scope.models), bins, column)


def _fewest_in_a_tail(scope: Scope, sample: HeldOutRows) -> float:
    """Return how many entries it takes, on average, for a band's mean to say something."""
    share = float(np.mean(sample.observed != 0))
    if scope.kind.classes:
        share = min(share, 1 - share)
    return _FEWEST_TAIL_EVENTS * scope.repeats / sample.counts.mean() / share if share else np.inf


def _tabulate_predictors(scope: Scope, sample: HeldOutRows) -> list[Tabulator]:
    if not (scope.can_bin_numbers(sample) and sample.with_means(scope.models)):
        return []
    roles, read_by = sample.data.roles, scope.outline.columns
    # A predictor that only another model reads may show what the featured ones miss.
    used = dict.fromkeys(name for model in (*scope.models, *read_by) for name in read_by[model])
    names = [name for name in used if name not in (roles.exposure, roles.time)][:_MOST_PREDICTORS]
    if roles.time is not None:
        names.append(roles.time)
    return [_by_column(scope, sample, name) for name in names]


def _tabulate_exposure(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    exposure = sample.data.roles.exposure
    if exposure is not None and scope.can_bin_numbers(sample):
        yield _by_column(scope, sample, exposure)


def _by_predictor(view: View) -> Exhibit | None:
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
    if not view.rolling and table["mean"].null_count():
        caption += " A GLM will match the levels of its own factors closely, even if it overfits."
    if len(names) > _MOST_DRAWN:
        misfit = ((pl.col("actual") - pl.col("expected")) ** 2 * pl.col("weight")).sum()
        worst = table.filter(pl.col("model") == first).group_by("predictor").agg(misfit=misfit)
        names = worst.sort("misfit", "predictor", descending=True)["predictor"].to_list()
        caption += (
            f" Of {len(names):,} predictors, the {_MOST_DRAWN} that {first} fits worst are drawn."
        )
    if 0 < table["lower"].null_count() < table.height:
        caption += " A band with few rows or events has no interval."
    if (table["range"] == _OTHER_LEVELS).any():
        caption += " A factor with many levels shows its largest, and pools the others."
    panels = [Panel(name, partial(_levels, view, by_name[name])) for name in names[:_MOST_DRAWN]]
    return _exhibit(view, "predictor", caption, table, panels)


def _by_exposure(view: View) -> Exhibit | None:
    """Return the mean response and the mean predictions in each band of exposure."""
    if (table := view.tables.get("by_exposure")) is None:
        return None
    name = table["predictor"][0]
    panels = [Panel(f"By {name}", partial(_levels, view, table))]
    if table["actual_over_expected"].count():
        panels.append(Panel("Actual over expected", partial(_ratios, view, table)))
    caption = (
        f"Every model assumes that {view.summary['roles']['response']} is proportional to {name}. "
        "If that holds, actual over expected is near 1 in every band. Short exposures often run "
        "higher, as when a claim ends the cover."
    )
    return _exhibit(view, "exposure", caption, table, panels)


def _exhibit(
    view: View, by: str, caption: str, table: pl.DataFrame, panels: Sequence[Panel]
) -> Exhibit:
    legend = [view.actual_mark(table), *view.marks(table), Mark(view.weight, _BARS, "area")]
    listed = table.drop(_ONLY_FOR_DRAWING)
    return Exhibit(f"Actual and expected, by {by}", caption, listed, panels, legend)


def _series(
    view: View, table: pl.DataFrame, column: str, axes: "Axes"
) -> tuple[pl.DataFrame, Vector, Vector]:
    """Draw a column for each model.

    Return the first model's bins, where the actuals belong, and where that model's points are.
    """
    by_model = strokes.parts(table, "model")
    bins = next(iter(by_model.values()))
    # A line between two values, such as a flag's, would suggest that there is something between.
    joined = bins["mean"].is_not_null().to_numpy() & (bins["mean"].count() > 2)
    step = np.where(joined, 0, min(0.03 * bins.height, 0.15))
    first = np.arange(bins.height) - step * len(by_model) / 2
    for order, (name, rows) in reversed(list(enumerate(by_model.items(), 1))):
        values, positions = numbers(rows, column), first + order * step
        strokes.series(axes, positions[joined], values[joined], view.mark(name))
        strokes.series(axes, positions[~joined], values[~joined], view.mark(name), joined=False)
    strokes.name_columns(axes, bins["tick"].to_list())
    axes.set_xlabel(bins["axis"][0])
    return bins, first, first + step


def _levels(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    """Draw actual and expected in each band, over bars of its weight."""
    bins, positions, _ = _series(view, table, "expected", axes)
    weight = numbers(bins, "weight")
    strokes.actuals(axes, positions, bins)
    # A band too thin for an interval must not set the scale for all the others.
    solid = (bins["lower"].is_not_null() | (bins["lower"].count() < bins.height / 2)).to_numpy()
    actual = numbers(bins, "actual")
    low, high = strokes.padded(
        numbers(table, "expected"), actual[solid], numbers(bins, "lower"), numbers(bins, "upper")
    )
    for beyond, edge, shape in ((actual > high, high, "^"), (actual < low, low, "v")):
        for position in positions[beyond]:
            axes.plot(position, edge, shape, mfc="white", mec=INK, clip_on=False, in_layout=False)
    floor = low - 0.25 * (high - low)
    heights = 0.22 * (high - low) * weight / weight.max()
    axes.bar(range(bins.height), heights, 0.8, floor, color=_BARS, linewidth=0, zorder=0.8)
    axes.set_yticks([tick for tick in _ticks(axes, low, high) if low <= tick <= high])
    axes.set(ylim=(floor, high), ylabel=label(view.response, 30))


def _ticks(axes: "Axes", low: float, high: float) -> list[float]:
    return list(axes.yaxis.get_major_locator().tick_values(low, high))


def _ratios(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    """Draw actual over expected in each band, with the first model's intervals."""
    bins, _, positions = _series(view, table, "actual_over_expected", axes)
    expected = numbers(bins, "expected")
    lower, upper = (
        numbers(bins, end) / np.where(expected > 0, expected, np.nan) for end in ("lower", "upper")
    )
    axes.vlines(
        positions, lower, upper, view.mark(bins["model"][0]).colour, linewidth=0.9, alpha=0.55
    )
    strokes.rule(axes, y=1)


BY_PREDICTOR = ExhibitKind(
    "by_predictor",
    "a number or two classes to predict, and 20 rows",
    _by_predictor,
    _tabulate_predictors,
)
BY_EXPOSURE = ExhibitKind(
    "by_exposure", "an exposure that varies", _by_exposure, _tabulate_exposure
)
