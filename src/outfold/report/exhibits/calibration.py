"""The mean response against the mean prediction, in bins of held-out rows.

All folds are sorted together, as predictions are used. Ranks within each fold would hide a model's
errors between the sites or periods that make the folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.arrays import totals_by
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, Panel
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.binned import Binned, BinSums, bin_count
from outfold.report.exhibits.bins import Edges
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS, _BINS_PER_CLASS, _MOST_CLASSES = 20, 10, 6
_SKEWED = 8


@dataclass(frozen=True, eq=False)
class _OfClass(Binned):
    """One class of several, as the event."""

    event: int

    def sum(self, piece: Piece) -> BinSums:
        return super().sum(piece.of_class(self.event))

    def heading(self) -> dict[str, str]:
        return {"class": self.scope.classes[self.event]}


def _tabulate(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    if not scope.can_bin(sample):
        return
    if len(scope.classes) <= 2:
        count = bin_count(scope, sample, _BINS)
        for name in scope.varying:
            bins = Edges.even(sample.predicted[name], sample.weight, count)
            yield Binned(scope, [name], bins)
        return
    count = bin_count(scope, sample, _BINS_PER_CLASS)
    weights = totals_by(sample.observed.astype(np.intp), sample.weight, len(scope.classes))
    commonest = np.argsort(-weights, kind="stable")[:_MOST_CLASSES]
    for event in sorted(commonest.tolist()):
        for name in scope.varying:
            bins = Edges.even(sample.predicted[name][:, event], sample.weight, count)
            yield _OfClass(scope, [name], bins, event)


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("calibration")) is None:
        return None
    by_class = "class" in table.columns
    panels = [
        Panel(
            f"Class {name}" if by_class else name,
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
    if table["lower"].count():
        caption += f" Bars are {view.level} intervals for each bin alone."
    if view.summary["loss"].startswith(("mae", "pinball")):
        caption += " A model that aims at a quantile, not the mean, will lie off the diagonal."
    return Exhibit("Calibration", caption, table, panels, view.marks(table) if by_class else ())


def _diagonal(view: View, table: pl.DataFrame, scaled_to: pl.DataFrame, axes: "Axes") -> None:
    limits = strokes.bin_limits(scaled_to)
    for name, rows in strokes.parts(table, "model").items():
        strokes.actuals(axes, numbers(rows, "expected"), rows, view.mark(name).colour)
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
