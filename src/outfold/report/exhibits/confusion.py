"""How often each of several classes was taken for each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector, totals_by
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import BLUE, INK, Panel
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES, _MOST_CLASSES_WITH_FIGURES = 20, 8


@dataclass(frozen=True, eq=False)
class _Confusion(Tabulator):
    scope: Scope

    def sum(self, piece: Piece) -> Vector:
        count = len(self.scope.classes)
        likeliest = piece.predicted[self.scope.models[0]].argmax(axis=1)
        return totals_by(piece.observed.astype(np.intp) * count + likeliest, piece.weight, count**2)

    def finish(self, sums: Vector) -> pl.DataFrame:
        classes, weight = self.scope.classes, pl.col("weight")
        return pl.DataFrame(
            {
                "model": self.scope.models[0],
                "observed": [label for label in classes for _ in classes],
                "predicted": list(classes) * len(classes),
                "weight": sums / self.scope.repeats,
            }
        ).with_columns(share_of_class=weight / weight.sum().over("observed"))


def _tabulate(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    if scope.models and 2 < len(scope.classes) <= _MOST_CLASSES:
        yield _Confusion(scope)


def _show(view: View) -> Exhibit | None:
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


def _grid(classes: list[str], shares: Matrix, axes: "Axes") -> None:
    from matplotlib.colors import LinearSegmentedColormap

    edges = np.arange(len(classes) + 1) - 0.5
    colours = LinearSegmentedColormap.from_list("shares", ["#f5f8fb", BLUE])
    axes.pcolormesh(edges, edges, shares, cmap=colours, vmin=0, vmax=1, edgecolor="white", lw=0.5)
    if len(classes) <= _MOST_CLASSES_WITH_FIGURES:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else INK
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=8)
    strokes.name_rows(axes, classes, 16)
    strokes.name_columns(axes, classes, most=len(classes))
    axes.grid(visible=False)
    axes.set(xlabel="predicted", ylabel="actual")


CONFUSION = ExhibitKind("confusion", "from 3 to 20 classes", _show, _tabulate)
