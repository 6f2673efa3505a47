"""How a classifier does: ROC, precision and recall, and the decision curve.

The decision curve, of Vickers and Elkin, shows what acting on a model gains at each threshold.

All folds are sorted together, since one threshold would serve for all new rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix, Vector, totals_by
from outfold.report import strokes
from outfold.report.exhibits.bins import Edges
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import GREY, Mark, Panel, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS, _BINS_PER_CLASS = 200, 100  # They bound a curve's points, however many the rows.
_NEEDS = "classes or events to predict, 20 held-out rows, and a model whose predictions vary"
_RARE = 0.05  # Rarer events get thresholds finer than whole per cents.


def events_by_bin(piece: HeldOutRows, model: str, thresholds: Vector) -> Matrix:
    """Return the weight of the events and of the others, by how many thresholds a row reaches."""
    codes = np.searchsorted(thresholds, piece.predicted[model], side="right")
    sides = (piece.observed, 1 - piece.observed)
    return np.array([totals_by(codes, piece.weight * side, len(thresholds) + 1) for side in sides])


def _ordered(piece: HeldOutRows) -> HeldOutRows:
    """Return the piece with scores in place of the labels of a classifier without probabilities."""
    if not piece.scores:
        return piece
    scores = {name: piece.ordering(name) for name in piece.scores}
    return replace(piece, predicted={**piece.predicted, **scores})


@dataclass(frozen=True, eq=False)
class _Flagged(Tabulator):
    """What is flagged at each threshold. Of several classes, one is the ``event``."""

    scope: Scope
    model: str
    thresholds: Vector
    event: int | None

    def sum(self, piece: HeldOutRows) -> Matrix:
        piece = _ordered(piece)
        piece = piece if self.event is None else piece.of_class(self.event)
        return events_by_bin(piece, self.model, self.thresholds)

    def finish(self, sums: Matrix) -> pl.DataFrame | None:
        caught, mistaken = np.cumsum(np.column_stack([[0, 0], sums[:, ::-1]]), axis=1)
        if not (caught[-1] > 0 and mistaken[-1] > 0):
            return None
        heading = {} if self.event is None else {"class": self.scope.kind.classes[self.event]}
        with np.errstate(all="ignore"):
            columns = {
                "threshold": np.concatenate([[np.nan], self.thresholds[::-1], [np.nan]]),
                "false_positive_rate": mistaken / mistaken[-1],
                "true_positive_rate": caught / caught[-1],
                "precision": caught / (caught + mistaken),
            }
        moves = np.append(True, np.diff(caught + mistaken) > 0)
        return pl.DataFrame({**heading, "model": self.model, **columns}).filter(moves)


def _tabulate_thresholds(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if not (scope.outline.has_events and scope.can_bin(sample)):
        return
    ordering = [name for name in scope.varying if not np.isnan(sample.scores.get(name, 0)).any()]
    sample = _ordered(sample)
    for event in scope.events(sample):
        piece = sample if event is None else sample.of_class(event)
        count, is_event = _BINS if event is None else _BINS_PER_CLASS, piece.observed > 0
        for name in ordering:
            # Rare events crowd into the top bins of all rows, so they get bins of their own.
            edges = [
                Edges.even(piece.predicted[name][rows], piece.weight[rows], count).edges
                for rows in (np.ones_like(is_event), is_event)
                if rows.any()
            ]
            yield _Flagged(scope, name, np.unique(np.concatenate(edges)), event)


def _panels(view: View, table: pl.DataFrame, title: str, draw: Callable[..., None]) -> list[Panel]:
    if "class" not in table.columns:
        return [Panel(title, partial(draw, view, table), 3.2)]
    by_class = strokes.parts(table, "class").items()
    return [Panel(f"Class {name}", partial(draw, view, rows), 2.8) for name, rows in by_class]


def _legend(view: View, table: pl.DataFrame, metric: str, title: str) -> list[Mark]:
    marks = []
    for mark in view.marks(table):
        value = view.metric(mark.text, metric)
        text = mark.text if value is None else f"{mark.text} ({title} {value:.3f})"
        marks.append(Mark(text, mark.colour, "line"))
    return marks


def _shared_caption(table: pl.DataFrame) -> str:
    against = " Each class is set against all the others." if "class" in table.columns else ""
    return (
        f"{against} The curve pools all held-out rows. Any figure in the legend is computed fold "
        "by fold, so it can differ from the area under this curve."
    )


def _roc(view: View) -> Exhibit | None:
    if (table := view.tables.get("roc")) is None:
        return None
    caption = (
        "For each threshold, the share of events that are flagged, against the share of "
        "non-events that are wrongly flagged. Nearer the top left is better, and the diagonal is "
        "chance."
    )
    table = table.drop("precision")
    panels = _panels(view, table, "Sensitivity against 1 - specificity", _draw_roc)
    legend = _legend(view, table, "auc", "AUC")
    return Exhibit("ROC curve", caption + _shared_caption(table), table, panels, legend)


def _draw_roc(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    for name, rows in reversed(strokes.parts(table, "model").items()):
        along, up = numbers(rows, "false_positive_rate"), numbers(rows, "true_positive_rate")
        axes.plot(along, up, color=view.mark(name).colour)
    strokes.percentages(axes, "xy")
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="false positive rate", ylabel="true positive rate")


def _precision_recall(view: View) -> Exhibit | None:
    if (table := view.tables.get("roc")) is None:
        return None
    table = table.drop("false_positive_rate").rename({"true_positive_rate": "recall"})
    table = table.drop_nulls("precision")
    caption = (
        "The share of flagged rows that are events, against the share of events that are flagged. "
        "Higher is better, and the flat line is chance. With rare events this says more than the "
        "ROC curve does."
    )
    panels = _panels(view, table, "Precision against recall", _draw_precision)
    legend = _legend(view, table, "average_precision", "AP")
    return Exhibit("Precision and recall", caption + _shared_caption(table), table, panels, legend)


def _draw_precision(view: View, table: pl.DataFrame, axes: "Axes") -> None:
    strokes.rule(axes, y=table["precision"][-1])
    for name, rows in reversed(strokes.parts(table, "model").items()):
        recall, precision = numbers(rows, "recall"), numbers(rows, "precision")
        steps = np.append(0, recall), np.append(precision[0], precision)
        axes.plot(*steps, color=view.mark(name).colour, drawstyle="steps-pre")
    # The first few rows flagged can all be events, and must not set the scale where those are rare.
    settled = table.filter(pl.col("recall") >= 0.02)
    top = min(1.01, 1.3 * float(numbers(settled, "precision").max()))
    strokes.percentages(axes, "xy")
    axes.set(xlim=(0, 1), ylim=(0, top), xlabel="recall", ylabel="precision")


ROC = ExhibitKind("roc", _NEEDS, _roc, _tabulate_thresholds)
PRECISION_RECALL = ExhibitKind("precision_recall", _NEEDS, _precision_recall)


@dataclass(frozen=True, eq=False)
class _NetBenefit(Tabulator):
    """One model's net benefit at each threshold, beside that of acting on every row."""

    model: str
    thresholds: Vector

    def sum(self, piece: HeldOutRows) -> Matrix:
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


def _tabulate_net_benefit(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if scope.summary["family"] == "binomial" and scope.can_bin_numbers(sample):
        thresholds = _thresholds(float(np.average(sample.observed, weights=sample.weight)))
        for name in sample.with_means(scope.varying):
            yield _NetBenefit(name, thresholds)


def _show_net_benefit(view: View) -> Exhibit | None:
    if (table := view.tables.get("net_benefit")) is None:
        return None
    caption = (
        "Suppose that you act on each row whose predicted probability is at least a threshold t. "
        "The net benefit is (true positives - false positives * t / (1 - t)) / rows. A model is "
        "worth using at your threshold if it lies above both acting on all and acting on none."
    )
    legend = [Mark(mark.text, mark.colour, "line") for mark in view.marks(table)]
    legend += [Mark("act on all", GREY, "dashes"), Mark("act on none", GREY, "line")]
    panels = [Panel("Net benefit at each threshold", partial(_draw_net_benefit, view, table), 3.2)]
    return Exhibit("Net benefit", caption, table, panels, legend)


def _draw_net_benefit(view: View, table: pl.DataFrame, axes: "Axes") -> None:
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
    _show_net_benefit,
    _tabulate_net_benefit,
)
