"""Held-out rows from the lowest prediction to the highest: lift charts and the Lorenz curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.display.numbers import value_label
from outfold.folds.design import K_FOLDS
from outfold.report import strokes
from outfold.report.exhibits.bins import (
    Binned,
    Bins,
    BinSums,
    Edges,
    SplitEdges,
    bin_count,
    rank_bins,
)
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import GREY, Mark, Panel, label, numbers
from outfold.report.wording import fold_design

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LIFT_BINS = 10  # Deciles, as is the custom.
_LORENZ_BINS = 100  # A point of the curve at each per cent of the weight.
_POINTS = np.linspace(0, 1, _LORENZ_BINS + 1)


@dataclass(frozen=True, eq=False)
class _ByScore(Binned):
    """Bins of a score, which orders the rows but expects no share of events."""

    def sorted_by(self, piece: HeldOutRows) -> Vector:
        return piece.ordering(self.models[0])

    def finish(self, sums: BinSums) -> pl.DataFrame | None:
        table, unknown = super().finish(sums), pl.lit(None, pl.Float64)
        if table is None:
            return None
        return table.with_columns(expected=unknown, actual_over_expected=unknown)


@dataclass(frozen=True, eq=False)
class _Disagreement(Binned):
    """Bins of two models' ratio or, if not ``by_ratio``, their difference."""

    by_ratio: bool

    def sorted_by(self, piece: HeldOutRows) -> Vector:
        return _disagreement(piece, self.models, self.by_ratio)

    def heading(self) -> dict[str, str]:
        return {"sorted_by": (" / " if self.by_ratio else " - ").join(self.models)}

    def describe_bins(self, sums: BinSums) -> dict[str, Any]:
        return {"mean": sums.value / sums.weight}


def _disagreement(piece: HeldOutRows, pair: Sequence[str], by_ratio: bool) -> Vector:
    first, second = (piece.predicted[name] for name in pair)
    if by_ratio:
        with np.errstate(all="ignore"):
            return first / second
    # Models that agree up to rounding must not be sorted by that rounding.
    return np.where(np.abs(first - second) > 1e-9 * np.abs(first), first - second, 0.0)


def _bins(scope: Scope, sample: HeldOutRows, values: Vector) -> Bins:
    """Return bins by rank within each fold, if the folds differ only by chance."""
    summary, count = scope.summary, bin_count(scope, sample, _LIFT_BINS)
    if fold_design(summary) == K_FOLDS and "group" not in summary["roles"]:
        return rank_bins(values, sample, scope.outline.splits, count)
    return Edges.even(values, sample.weight, count)


def _tabulate_lift(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if scope.can_bin_numbers(sample):
        for name in scope.varying:
            tabulator = _ByScore if name in sample.scores else Binned
            yield tabulator(scope, [name], _bins(scope, sample, sample.ordering(name)))


def _tabulate_double_lift(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if not scope.can_bin_numbers(sample):
        return
    models = sample.with_means(scope.models)
    for rival in models[1:]:
        pair = (models[0], rival)
        first, second = (sample.predicted[name] for name in pair)
        if set(pair).isdisjoint(scope.varying) or np.allclose(first, second, rtol=1e-7, atol=0):
            continue
        by_ratio = scope.summary["family"] != "gaussian" and min(first.min(), second.min()) > 0
        bins = _bins(scope, sample, _disagreement(sample, pair, by_ratio))
        yield _Disagreement(scope, pair, bins, by_ratio)


def _lift(view: View) -> Exhibit | None:
    """Return the response from the lowest predictions to the highest."""
    if (table := view.tables.get("lift")) is None:
        return None
    limits = strokes.bin_limits(table)
    panels = []
    for name, rows in strokes.parts(table, "model").items():
        low, high = rows["actual"][0], rows["actual"][-1]
        ratio = view.summary["family"] != "gaussian" and low > 0
        gap = value_label(high / low if ratio else high - low, digits=3)
        spread = f"{gap} {'times' if ratio else 'above'}"
        draw = partial(_draw_lift, view, rows, "prediction", limits)
        panels.append(Panel(f"{name}: top bin {spread} the bottom", draw))
    caption = (
        f"Rows are sorted by prediction into up to ten {view.bins}; tied predictions stay "
        f"together. The more steeply the actual {view.response} climbs, the better the model "
        "separates high from low."
    )
    return Exhibit("Lift", caption, table, panels, [view.actual_mark(table), *view.marks(table)])


def _double_lift(view: View) -> Exhibit | None:
    """Return the response where two models disagree."""
    if (table := view.tables.get("double_lift")) is None:
        return None
    panels = [
        Panel(
            " against ".join(rows["model"].unique(maintain_order=True)),
            partial(_draw_lift, view, rows, order, None),
        )
        for order, rows in strokes.parts(table, "sorted_by").items()
    ]
    caption = (
        f"Rows are sorted by how far the prediction of {table['model'][0]!r} exceeds another "
        f"model's, into {view.bins}. The two disagree most at the ends, and the better model is "
        "closer to the actual values there."
    )
    legend = [view.actual_mark(table), *view.marks(table)]
    return Exhibit("Double lift", caption, table, panels, legend)


def _draw_lift(
    view: View, table: pl.DataFrame, order: str, limits: tuple[float, float] | None, axes: "Axes"
) -> None:
    for name, rows in strokes.parts(table, "model").items():
        weight = numbers(rows, "weight")
        middles = (np.cumsum(weight) - weight / 2) / weight.sum()
        strokes.series(axes, middles, numbers(rows, "expected"), view.mark(name))
    strokes.actuals(axes, middles, rows)
    strokes.percentages(axes, "x")
    along = f"{view.weight}, from the lowest {label(order, 34 - len(view.weight))}"
    axes.set(xlim=(0, 1), xlabel=along, ylabel=label(view.response, 36))
    if limits is not None:
        axes.set_ylim(limits)


LIFT = ExhibitKind(
    "lift",
    "a number or two classes to predict, 20 held-out rows, and a model whose predictions vary",
    _lift,
    _tabulate_lift,
)
DOUBLE_LIFT = ExhibitKind(
    "double_lift",
    "two models that differ, and 20 held-out rows",
    _double_lift,
    _tabulate_double_lift,
)


@dataclass(frozen=True, eq=False)
class _Lorenz(Tabulator):
    """The mean of the splits' own curves, since the Gini too is taken within each."""

    model: str
    bins: SplitEdges

    def sum(self, piece: HeldOutRows) -> Matrix:
        """Return the weight and the weighted response, with shape (2, splits, bins)."""
        splits, count = len(self.bins.edges), self.bins.count
        codes = self.bins.codes(piece.ordering(self.model), piece)
        cells = piece.splits.astype(np.intp) * count + codes
        summed = (piece.weight, piece.weight * piece.observed)
        totals = np.array([totals_by(cells, values, splits * count) for values in summed])
        return totals.reshape(2, splits, count)

    def finish(self, sums: Matrix) -> pl.DataFrame:
        curves = [
            np.interp(_POINTS, _running_share(weight), _running_share(actual))
            for weight, actual in zip(*sums, strict=True)
            if actual.sum() > 0
        ]
        shares = np.mean(curves or [_POINTS], axis=0)
        return pl.DataFrame(
            {"model": self.model, "share_of_weight": _POINTS, "share_of_response": shares}
        )


def _running_share(values: Vector) -> Vector:
    return np.asarray(np.append(0, np.cumsum(values)) / values.sum())


def _tabulate_lorenz(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    with_gini = {model["name"] for model in scope.summary["models"] if model["gini"] is not None}
    for name in scope.varying:
        if name in with_gini and scope.can_bin(sample):
            bins = SplitEdges.even(
                sample.ordering(name), sample, scope.outline.splits, _LORENZ_BINS
            )
            yield _Lorenz(name, bins)


def _lorenz(view: View) -> Exhibit | None:
    if (table := view.tables.get("lorenz")) is None:
        return None
    panels = [
        Panel("The curve", partial(_draw_lorenz, view, table, False)),
        Panel("Its distance below the diagonal", partial(_draw_lorenz, view, table, True)),
    ]
    measure = "auc" if view.summary["family"] == "binomial" else "gini"
    legend = [
        Mark(f"{mark.text} ({_ranking(view, mark.text, measure)})", mark.colour, "line")
        for mark in view.marks(table)
    ]
    caption = (
        f"The share of {_total(view)} that falls in the {view.weight} with the lowest predictions, "
        "averaged over folds. The further a curve sags below the diagonal, the better the model "
        "orders the rows. It does not show whether predictions are too high or too low overall."
    )
    return Exhibit("Lorenz curve", caption, table, panels, legend)


def _ranking(view: View, model: str, measure: str) -> str:
    summary = view.by_name[model]
    return f"AUC {summary['auc']:.3f}" if measure == "auc" else f"Gini {summary['gini']:z.3f}"


def _total(view: View) -> str:
    return "events" if view.has_events else view.summary["roles"]["response"]


def _draw_lorenz(view: View, table: pl.DataFrame, from_diagonal: bool, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 0 if from_diagonal else 1], color=GREY, linewidth=0.8)
    for name, rows in reversed(strokes.parts(table, "model").items()):
        along, up = numbers(rows, "share_of_weight"), numbers(rows, "share_of_response")
        axes.plot(along, along - up if from_diagonal else up, color=view.mark(name).colour)
    strokes.percentages(axes, "xy")
    axes.set(
        xlim=(0, 1),
        xlabel=f"{view.weight}, from the lowest prediction",
        ylabel=f"share of {label(_total(view))}",
    )


LORENZ = ExhibitKind("lorenz", "a model with predictors and a Gini", _lorenz, _tabulate_lorenz)
