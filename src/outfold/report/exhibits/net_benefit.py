"""The decision curve of Vickers and Elkin: what acting on a model gains, at each threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.arrays import Matrix, Vector
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, Mark, Panel
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator
from outfold.report.exhibits.thresholds import events_by_bin

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RARE = 0.05


@dataclass(frozen=True, eq=False)
class _NetBenefit(Tabulator):
    model: str
    thresholds: Vector

    def sum(self, piece: Piece) -> Matrix:
        return events_by_bin(piece, self.model, self.thresholds)

    def finish(self, sums: Matrix) -> pl.DataFrame:
        caught, mistaken = np.cumsum(sums[:, ::-1], axis=1)[:, ::-1] / sums.sum()
        odds = self.thresholds / (1 - self.thresholds)
        return pl.DataFrame(
            {
                "model": self.model,
                "threshold": self.thresholds,
                "net_benefit": caught[1:] - odds * mistaken[1:],
                "treat_all": caught[0] - odds * mistaken[0],
                "share_flagged": (caught + mistaken)[1:],
            }
        )


def _thresholds(prevalence: float) -> Vector:
    """Return each whole per cent and, for rare events, finer steps up to ten times their rate."""
    thresholds, scale = np.arange(1, 100) / 100, 100
    while 0 < prevalence * scale < 100 * _RARE:
        scale *= 10
        thresholds = np.union1d(thresholds, np.arange(1, 100) / scale)
    return thresholds


def _tabulate(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    if scope.summary["family"] == "binomial" and scope.can_bin_numbers(sample):
        thresholds = _thresholds(float(np.average(sample.observed, weights=sample.weight)))
        for name in sample.with_means(scope.varying):
            yield _NetBenefit(name, thresholds)


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("net_benefit")) is None:
        return None
    caption = (
        "The events caught by acting on every row whose predicted chance reaches a threshold, less "
        "the false alarms weighed by that threshold's odds, as a share of all rows. A model is "
        "worth using at your threshold if it lies above both acting on all and acting on none."
    )
    legend = [Mark(mark.text, mark.colour, "line") for mark in view.marks(table)]
    legend += [Mark("act on all", GREY, "dashes"), Mark("act on none", GREY, "line")]
    panels = [Panel("Net benefit at each threshold", partial(_draw, view, table), 3.2)]
    return Exhibit("Net benefit", caption, table, panels, legend)


def _draw(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    strokes.rule(axes, y=0)
    for name, rows in reversed(strokes.parts(table, "model").items()):
        axes.plot(rows["threshold"], rows["net_benefit"], color=view.mark(name).colour)
    axes.plot(rows["threshold"], rows["treat_all"], "--", color=GREY, linewidth=1)
    # Beyond the thresholds that many rows reach, the curve is only noise.
    reached = numbers(table.filter(pl.col("share_flagged") >= 0.005), "threshold")
    right = min(1.2 * reached.max(), 1.0) if len(reached) else 1.0
    top = max(float(numbers(table, "net_benefit").max()), float(table["treat_all"][0]), 1e-9)
    strokes.percentages(axes, "x")
    axes.set(xlim=(0, right), ylim=(-0.2 * top, 1.1 * top))
    axes.set(xlabel="threshold", ylabel="net benefit")


NET_BENEFIT = ExhibitKind(
    "net_benefit",
    "two classes, since it weighs one event against false alarms; 20 held-out rows; and a model "
    "whose predictions vary",
    _show,
    _tabulate,
)
