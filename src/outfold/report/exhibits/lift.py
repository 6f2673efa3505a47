"""Held-out rows from the lowest prediction to the highest, or by how two models disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.binned import Binned, BinSums, bin_count
from outfold.report.exhibits.bins import Bins, Edges, rank_bins
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator
from outfold.report.numbers import value_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 10


@dataclass(frozen=True, eq=False)
class _ByScore(Binned):
    """Bins of a score, which orders the rows but expects no share of events."""

    def sorted_by(self, piece: Piece) -> Vector:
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

    def sorted_by(self, piece: Piece) -> Vector:
        return _disagreement(piece, self.models, self.by_ratio)

    def heading(self) -> dict[str, str]:
        return {"sorted_by": (" / " if self.by_ratio else " - ").join(self.models)}

    def describe_bins(self, sums: BinSums) -> dict[str, Any]:
        return {"mean": sums.value / sums.weight}


def _disagreement(piece: Piece, pair: Sequence[str], by_ratio: bool) -> Vector:
    first, second = (piece.predicted[name] for name in pair)
    if by_ratio:
        with np.errstate(all="ignore"):
            return first / second
    # Models that agree up to rounding must not be sorted by that rounding.
    return np.where(np.abs(first - second) > 1e-9 * np.abs(first), first - second, 0.0)


def _bins(scope: Scope, sample: Piece, values: Vector) -> Bins:
    """Return bins by rank within each fold, if the folds differ only by chance."""
    summary, count = scope.summary, bin_count(scope, sample, _BINS)
    if summary["folds"]["scheme"].startswith("kfold") and "group" not in summary["roles"]:
        return rank_bins(values, sample, scope.outline.splits, count)
    return Edges.even(values, sample.weight, count)


def _tabulate_lift(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    if scope.can_bin_numbers(sample):
        for name in scope.varying:
            tabulator = _ByScore if name in sample.scores else Binned
            yield tabulator(scope, [name], _bins(scope, sample, sample.ordering(name)))


def _tabulate_double_lift(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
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
        draw = partial(_draw_bins, view, rows, "prediction", limits)
        panels.append(Panel(f"{name}: top bin {spread} the bottom", draw))
    caption = (
        f"Rows from the lowest prediction to the highest, in up to ten {view.bins}; tied "
        f"predictions stay together. The more steeply the actual {view.response} climbs, the "
        "better the model separates high from low."
    )
    return Exhibit("Lift", caption, table, panels, [view.actual_mark(table), *view.marks(table)])


def _double_lift(view: View) -> Exhibit | None:
    """Return the response where two models disagree."""
    if (table := view.tables.get("double_lift")) is None:
        return None
    panels = [
        Panel(
            " against ".join(rows["model"].unique(maintain_order=True)),
            partial(_draw_bins, view, rows, order, None),
        )
        for order, rows in strokes.parts(table, "sorted_by").items()
    ]
    caption = (
        f"Rows are sorted by how far {table['model'][0]!r} lies above another model, into "
        f"{view.bins}. The two disagree most at the ends, and the one that follows "
        "the actual values there is the better."
    )
    legend = [view.actual_mark(table), *view.marks(table)]
    return Exhibit("Double lift", caption, table, panels, legend)


def _draw_bins(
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
