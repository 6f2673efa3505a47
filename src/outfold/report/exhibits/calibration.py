"""The mean response against the mean prediction in bins, and the calibration slope.

All folds are sorted together, as predictions are used. Ranks within each fold would hide a model's
errors between the sites or periods that make the folds.

The slope is fitted to the sample, and then takes one Newton step on all rows. In memory the sample
is all rows, so the step is nil and the slope is exact.

The smooth curve is Cleveland's local line, as R's ``lowess(iter = 0)`` fits it, but through the
means of many narrow bins, since those add across partitions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.base.errors import FitError
from outfold.display.numbers import fixed
from outfold.metrics.calibration import are_equal, beyond_any_slope
from outfold.report import strokes
from outfold.report.exhibits.bins import Binned, BinSums, Edges, bin_count
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import GREY, Panel, numbers
from outfold.solvers.families import Family
from outfold.solvers.fitting.glm import fit_glm
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Link, Objective
from outfold.solvers.problem import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Fewer where each of several classes has a panel, and so fewer events.
_BINS, _BINS_PER_CLASS = 20, 10
_SKEWED = 8  # A top bin so many times the median gets square-root axes.
_NARROW_BINS = 200  # Each is far narrower than the rows that a point of the curve rests on.
_POINTS_PER_BIN = 6  # Enough for the drawn curve to show no corners.
_WIDEST_SPAN, _EVENTS_FOR_WIDEST = 2 / 3, 200
"""The share of the weight behind a point of the curve, as in R; and the events above which it
falls as their fifth root, which keeps bias and noise in balance."""


@dataclass(frozen=True, eq=False)
class _Sums:
    """Some rows' totals in each bin and each ``narrow`` one, and the ``Slope.sum`` of the line."""

    bins: BinSums
    narrow: Matrix
    line: Matrix

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.bins + other.bins, self.narrow + other.narrow, self.line + other.line)


@dataclass(frozen=True, eq=False)
class Slope:
    """A line through a ``model``'s predictions less their ``centre``, on the link scale."""

    model: str
    objective: Objective
    centre: float
    line: Vector

    @classmethod
    def of(cls, sample: HeldOutRows, model: str, family: Family) -> "Slope | None":
        """Return the sample's own line; None if it has none."""
        objective = Objective(family, Link(family.default_link))
        x, y, weight = _on_link_scale(sample, model, objective)
        if are_equal(x) or not (np.isfinite(x).all() and family.allows(y).all()):
            return None
        design = Design.of_columns((x - x.mean())[None], intercept=True)
        try:
            solution = fit_glm(Problem(design, y, weight, None, objective))
        except FitError:
            return None
        if solution.limits:
            return None
        slope = solution.coefficients[1]
        return cls(model, objective, x.mean(), np.array([solution.predictor(design).mean(), slope]))

    def sum(self, piece: HeldOutRows) -> Matrix:
        """Return the line's information and then its score, with shape (2, 3)."""
        x, y, weight = _on_link_scale(piece, self.model, self.objective)
        columns = np.array([np.ones(len(x)), x - self.centre])
        eta = self.line @ columns
        information = (columns * (weight * self.objective.curvature(y, eta))) @ columns.T
        return np.column_stack([information, columns @ (weight * self.objective.terms(y, eta)[1])])

    def finish(self, sums: Matrix) -> float:
        """Return the slope of all rows."""
        if not np.isfinite(sums).all():
            return np.nan
        return float(self.line[1] + np.linalg.lstsq(sums[:, :2], sums[:, 2])[0][1])


@dataclass(frozen=True, eq=False)
class _Calibration(Tabulator):
    """One model's bins, curve and slope. Of several classes, one is the ``event``."""

    binned: Binned
    narrow: Edges
    slope: Slope | None
    event: int | None

    def sum(self, piece: HeldOutRows) -> _Sums:
        piece = piece if self.event is None else piece.of_class(self.event)
        line = np.zeros((2, 3)) if self.slope is None else self.slope.sum(piece)
        predicted, weight = piece.predicted[self.binned.models[0]], piece.weight
        codes, summed = self.narrow.codes(predicted, piece), (1, predicted, piece.observed)
        narrow = [totals_by(codes, weight * values, self.narrow.count) for values in summed]
        return _Sums(self.binned.sum(piece), np.array(narrow), line)

    def finish(self, sums: _Sums) -> pl.DataFrame | None:
        if (table := self.binned.finish(sums.bins)) is None:
            return None
        slope = np.nan if self.slope is None else self.slope.finish(sums.line)
        if self.event is not None:
            label = self.binned.scope.kind.classes[self.event]
            table = table.select(pl.lit(label).alias("class"), "*")
        smooth = pl.Series(self._curve(sums, numbers(table, "expected")))
        return table.with_columns(smooth=smooth, slope=pl.lit(slope, pl.Float64))

    def _curve(self, sums: _Sums, points: Vector) -> Vector:
        """Return the smoothed mean response at some predictions."""
        weight, *totals = sums.narrow[:, sums.narrow[0] > 0]
        predicted, actual = np.array(totals) / weight
        events = max(sums.bins.events.sum() / self.binned.scope.repeats, _EVENTS_FOR_WIDEST)
        span = _WIDEST_SPAN * (_EVENTS_FOR_WIDEST / events) ** 0.2
        smooth = [local_line(predicted, actual, weight, span, point) for point in points]
        return np.clip(smooth, actual.min(), actual.max())


def local_line(x: Vector, y: Vector, weight: Vector, span: float, point: float) -> float:
    """Return the height at a point of the line through the nearest ``span`` of the weight.

    >>> x = np.arange(9.0)
    >>> round(local_line(x, 2 * x + 1, np.ones(9), 0.5, 2.5), 9)
    6.0
    """
    if np.isnan(point):  # That of a bin with no weight.
        return np.nan
    distances = np.abs(x - point)
    order = np.argsort(distances)
    reach = distances[order][np.searchsorted(np.cumsum(weight[order]), span * weight.sum())]
    # The nearest must keep some weight, even if it holds the whole span.
    reach = max(reach, 2 * distances.min()) or 1.0
    weight = weight * np.maximum(1 - (distances / reach) ** 3, 0) ** 3
    centre, level = np.average(x, weights=weight), np.average(y, weights=weight)
    if are_equal(x[weight > 0]):
        return float(level)
    offsets = (x - centre) / reach  # Their squares cannot overflow.
    slope = (weight * offsets) @ (y - level) / (weight @ np.square(offsets))
    return float(level + slope * (point - centre) / reach)


def _tabulate(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if not scope.can_bin(sample):
        return
    count = bin_count(scope, sample, _BINS if scope.kind.predicts_one_number else _BINS_PER_CLASS)
    family = scope.outline.family
    for event in scope.events(sample):
        piece = sample if event is None else sample.of_class(event)
        for name in sample.with_means(scope.varying):
            edges = partial(Edges.even, piece.predicted[name], piece.weight)
            binned, slope = Binned(scope, [name], edges(count)), Slope.of(piece, name, family)
            yield _Calibration(binned, edges(_NARROW_BINS), slope, event)


def _title(name: str, rows: pl.DataFrame) -> str:
    """Return a panel's title with the slope of each model in it. Older runs have no slopes."""
    models = rows.unique("model", maintain_order=True)
    if "slope" not in rows.columns or not models["slope"].count():
        return name
    slopes = ", ".join(fixed(slope, 2) for slope in models["slope"])
    return f"{name}: {'slopes' if models.height > 1 else 'slope'} {slopes}"


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("calibration")) is None:
        return None
    by_class = "class" in table.columns
    panels = [
        Panel(
            _title(f"Class {name}" if by_class else name, rows),
            partial(_diagonal, view, rows, rows if by_class else table),
        )
        for name, rows in strokes.parts(table, "class" if by_class else "model").items()
    ]
    what = "share of the class" if by_class else view.response
    caption = (
        f"Held-out rows are sorted by prediction, into {view.bins}. Where a "
        f"model is right on average, the actual {what} lies on the diagonal. Points that rise "
        "less steeply than it mean that the model overstates the differences between rows."
    )
    if "slope" in table.columns and table["slope"].count():
        caption += " The slope, fitted on the link scale, is then below 1."
    if "smooth" in table.columns:
        caption += " The curve is a smooth fit to all the rows."
    if table["lower"].count():
        caption += f" Bars are {view.level} intervals for each bin alone."
    elif view.summary["interval"] is not None and "group" in view.summary["roles"]:
        caption += " There are no intervals, since each bin has too few groups or events."
    if view.aims_at_quantile:
        caption += " A model that aims at a quantile, not the mean, will lie off the diagonal."
    return Exhibit("Calibration", caption, table, panels, view.marks(table) if by_class else ())


def _diagonal(view: View, table: pl.DataFrame, scaled_to: pl.DataFrame, axes: "Axes") -> None:
    """Draw actual against expected, on axes that hold all of ``scaled_to``."""
    limits = strokes.bin_limits(scaled_to)
    for name, rows in strokes.parts(table, "model").items():
        strokes.actuals(axes, numbers(rows, "expected"), rows, view.mark(name).colour)
        if "smooth" in rows.columns:
            axes.plot(*_through(rows), color=view.mark(name).colour, linewidth=1.2, alpha=0.8)
    expected = numbers(scaled_to, "expected")
    x_limits, scale = strokes.padded(expected), ""
    lowest = min(expected.min(), numbers(scaled_to, "actual").min())
    if lowest >= 0 and expected.max() > _SKEWED * np.median(expected) > 0:
        # Otherwise the top bin would push all the others into a corner.
        x_limits, limits, scale = (0, x_limits[1]), (0, limits[1]), ", on a square-root scale"
        axes.set_xscale("function", functions=(_root, np.square))
        axes.set_yscale("function", functions=(_root, np.square))
        axes.set_xticks(*_root_ticks(x_limits[1]))
        axes.set_yticks(*_root_ticks(limits[1]))
    axes.plot(limits, limits, color=GREY, linewidth=0.8, zorder=1)
    axes.set(xlim=x_limits, ylim=limits, xlabel=f"predicted{scale}", ylabel="actual")


def _through(bins: pl.DataFrame) -> tuple[Vector, Vector]:
    """Return many points along the smooth curve, whose height is known at each bin."""
    from scipy.interpolate import PchipInterpolator

    known = bins.drop_nulls(["expected", "smooth"]).unique("expected").sort("expected")
    x, y = numbers(known, "expected"), numbers(known, "smooth")
    if len(x) < 2:
        return x, y
    along = np.linspace(x[:-1], x[1:], _POINTS_PER_BIN).T.ravel()
    return along, PchipInterpolator(x, y)(along)


def _root(values: Any) -> Any:
    return np.sqrt(np.maximum(values, 0))


def _root_ticks(top: float) -> tuple[list[float], list[str]]:
    """Return ticks at 0 and at 1 and 3 times the powers of ten below ``top``, with their labels."""
    powers = 10 ** (np.floor(np.log10(top)) - np.array([2, 1, 0]))
    ticks = [0.0, *(tick for tick in np.outer(powers, [1, 3]).ravel() if top / 60 < tick < top)]
    return ticks, [f"{tick:,.12g}" for tick in ticks]


CALIBRATION = ExhibitKind(
    "calibration", "20 held-out rows, and a model whose predictions vary", _show, _tabulate
)


def _on_link_scale(
    piece: HeldOutRows, model: str, objective: Objective
) -> tuple[Vector, Vector, Vector]:
    """Return the predictions, outcomes and weights, but for certain predictions that came true.

    Any other that has no place on the link scale is NaN, and so leaves no slope.
    """
    with np.errstate(all="ignore"):
        x = objective.link.predictor(piece.predicted[model])
    beyond = beyond_any_slope(x, piece.predicted[model], piece.observed)
    used = (np.isfinite(x) | beyond) & (piece.weight > 0)
    return np.where(beyond, np.nan, x)[used], piece.observed[used], piece.weight[used]
