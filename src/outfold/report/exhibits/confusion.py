"""The confusion matrix: the actual classes against those that a model calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Matrix
from outfold.engine.choices import THRESHOLD
from outfold.metrics.metric import Forecast
from outfold.metrics.ratios import decisions
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import BLUE, INK, Panel, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES, _MOST_CLASSES_WITH_FIGURES = 20, 8  # What one panel's grid has room for.


@dataclass(frozen=True, eq=False)
class _Confusion(Tabulator):
    """The weight of each true class that a model calls each class, as the metrics count it."""

    scope: Scope
    model: str

    def sum(self, piece: HeldOutRows) -> Matrix:
        forecast = Forecast(piece.predicted[self.model], piece.decided.get(self.model))
        called = decisions(forecast.called_from(self.scope.summary.get("threshold")))
        actual = self.scope.kind.outcomes(piece.observed)
        if called.ndim == 1:
            actual, called = [1 - actual[0], actual[0]], np.column_stack([1 - called, called])
        return np.array([(piece.weight * outcome) @ called for outcome in actual])

    def finish(self, sums: Matrix) -> pl.DataFrame:
        classes, weight = self.scope.kind.classes, pl.col("weight")
        classes = classes if len(classes) > 1 else ("no event", "event")
        return pl.DataFrame(
            {
                "model": self.model,
                "observed": [label for label in classes for _ in classes],
                "predicted": list(classes) * len(classes),
                "weight": sums.ravel() / self.scope.repeats,
            }
        ).with_columns(share_of_class=weight / weight.sum().over("observed"))


def _tabulate(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    """Yield a matrix for each model or, of the larger ones of several classes, for the first."""
    models = [name for name in scope.models if name in sample.decided or name not in sample.scores]
    if scope.kind.predicts_one_number:
        models = models if scope.outline.has_events else []
    else:
        models = models[:1] if len(scope.kind.classes) <= _MOST_CLASSES else []
    return (_Confusion(scope, name) for name in models)


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("confusion")) is None:
        return None
    classes = table["observed"].unique(maintain_order=True).to_list()
    height = max(2.7, strokes.rows_height(len(classes))) if classes[2:] else 1.9
    by_model = strokes.parts(table, "model")
    panels = [Panel(name, partial(_grid, classes, rows), height) for name, rows in by_model.items()]
    caption = (
        "Each line is one true class, split by the class that the model predicted. The diagonal "
        "holds the correct predictions; a dark cell off it is a class often mistaken for another."
    )
    if not classes[2:]:
        caption += " Along the diagonal are the specificity and the sensitivity. " + _thresholds(
            view, list(by_model)
        )
    return Exhibit("Classes mistaken for each other", caption, table, panels)


def _thresholds(view: View, models: list[str]) -> str:
    """Return sentences on the probability from which each model calls the event."""
    learned = {name: view.by_name[name]["final_choice"].get(THRESHOLD) for name in models}
    sentences = [
        f"{name!r} learns its threshold in each fold, and on all rows it is {threshold:.3g}."
        for name, threshold in learned.items()
        if isinstance(threshold, float)
    ]
    if len(sentences) < len(models):
        threshold, others = view.summary.get("threshold"), " Otherwise the" if sentences else "The"
        remedy = ", or by a classifier's own rule; --threshold sets another" * (threshold is None)
        start = 0.5 if threshold is None else threshold
        sentences.append(
            f"{others.strip()} event is predicted when its probability is at least "
            f"{start:g}{remedy}."
        )
    return " ".join(sentences)


def _grid(classes: list[str], table: pl.DataFrame, axes: "Axes") -> None:
    from matplotlib.colors import LinearSegmentedColormap

    shares = np.nan_to_num(numbers(table, "share_of_class")).reshape(len(classes), -1)
    weights = numbers(table, "weight").reshape(shares.shape)
    edges = np.arange(len(classes) + 1) - 0.5
    colours = LinearSegmentedColormap.from_list("shares", ["#f5f8fb", BLUE])
    axes.pcolormesh(edges, edges, shares, cmap=colours, vmin=0, vmax=1, edgecolor="white", lw=0.5)
    if len(classes) <= _MOST_CLASSES_WITH_FIGURES:
        for (row, column), share in np.ndenumerate(shares):
            colour, text = "white" if share > 0.55 else INK, f"{share:.0%}"
            if len(classes) == 2:
                weight = weights[row, column]
                text = f"{weight:,.0f} ({text})" if weight >= 100 else f"{weight:.3g} ({text})"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    strokes.name_rows(axes, classes, 16)
    strokes.name_columns(axes, classes, most=len(classes))
    axes.grid(visible=False)
    axes.set(xlabel="predicted", ylabel="actual")


CONFUSION = ExhibitKind(
    "confusion", "from 2 to 20 classes, and a model that predicts one", _show, _tabulate
)
