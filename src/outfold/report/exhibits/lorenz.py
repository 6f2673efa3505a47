"""The share of the response in the rows predicted lowest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector, totals_by
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, Mark, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.bins import SplitEdges
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 100
_POINTS = np.linspace(0, 1, _BINS + 1)


@dataclass(frozen=True, eq=False)
class _Lorenz(Tabulator):
    """The mean of the splits' own curves, since the Gini too is taken within each."""

    model: str
    bins: SplitEdges

    def sum(self, piece: Piece) -> Matrix:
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


def _tabulate(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    with_gini = {model["name"] for model in scope.summary["models"] if model["gini"] is not None}
    for name in scope.varying:
        if name in with_gini and scope.can_bin(sample):
            bins = SplitEdges.even(sample.ordering(name), sample, scope.outline.splits, _BINS)
            yield _Lorenz(name, bins)


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("lorenz")) is None:
        return None
    panels = [
        Panel("The curve", partial(_draw, view, table, False)),
        Panel("Its distance below the diagonal", partial(_draw, view, table, True)),
    ]
    measure = "auc" if view.summary["family"] == "binomial" else "gini"
    legend = [
        Mark(f"{mark.text} ({_ranking(view, mark.text, measure)})", mark.colour, "line")
        for mark in view.marks(table)
    ]
    caption = (
        f"The share of {_total(view)} that falls in the {view.weight} "
        "predicted lowest, averaged over folds. The further a curve sags below the diagonal, the "
        "better the model orders the rows. It says nothing of whether their level is right."
    )
    return Exhibit("Lorenz curve", caption, table, panels, legend)


def _ranking(view: View, model: str, measure: str) -> str:
    summary = view.by_name[model]
    return f"AUC {summary['auc']:.3f}" if measure == "auc" else f"Gini {summary['gini']:z.3f}"


def _total(view: View) -> str:
    return "events" if view.has_events else view.summary["roles"]["response"]


def _draw(view: View, table: pl.DataFrame, from_diagonal: bool, axes: "Axes") -> None:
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


LORENZ = ExhibitKind("lorenz", "a model with predictors and a Gini", _show, _tabulate)
