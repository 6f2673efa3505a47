"""The rows that add most to the leading model's loss."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.base.arrays import totals_by
from outfold.base.errors import counted
from outfold.data.columns import Factor
from outfold.display.numbers import value_label
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.tabulating import HeldOutRows, Scope, Tabulator
from outfold.report.strokes import Mark, Panel, numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_PREDICTORS = 15, 8  # Few enough rows to check one by one, each on one line.


@dataclass(frozen=True, eq=False)
class _Losses:
    """The total loss of some rows, and those of them that add most to it."""

    total: float
    largest: pl.DataFrame

    def __add__(self, other: "_Losses") -> "_Losses":
        rows = pl.concat([self.largest, other.largest])
        largest = rows.sort("loss", "row", descending=[True, False]).head(_MOST_ROWS)
        return _Losses(self.total + other.total, largest)


@dataclass(frozen=True, eq=False)
class _WorstRows(Tabulator):
    scope: Scope
    model: str

    def sum(self, piece: HeldOutRows) -> _Losses:
        data, predicted = piece.data, piece.predicted[self.model]
        with np.errstate(over="ignore"):
            losses = piece.weight * self.scope.outline.loss.per_row(piece.observed, predicted)
        by_row, times_scored = totals_by(piece.rows, losses, len(data)), np.bincount(piece.rows)
        scored = np.flatnonzero(times_scored)
        # Only the largest are sorted. Ties are all kept, so that the earliest rows win them.
        cutoff = np.sort(-by_row[scored])[:_MOST_ROWS].max(initial=-np.inf)
        scored = scored[~(-by_row[scored] > cutoff)]
        rows = scored[np.argsort(-by_row[scored], kind="stable")[:_MOST_ROWS]]
        if predicted.ndim == 2:
            predicted = predicted[np.arange(len(predicted)), piece.observed.astype(np.intp)]
        worst, mean = data.take(rows), totals_by(piece.rows, predicted)[rows] / times_scored[rows]
        columns: dict[str, Any] = {
            "row": worst.features.rows.astype(np.int64),
            "loss": by_row[rows],
            "observed": worst.totals,
            "predicted": mean,
        }
        if (exposure := worst.features.exposure) is not None:
            columns |= {"predicted": mean * exposure, "exposure": exposure}
        if data.roles.weight is not None:
            columns["weight"] = worst.prior_weight
        columns["predictors"] = self._describe(HeldOutRows(worst, np.arange(len(rows)), rows, {}))
        return _Losses(float(by_row.sum()), pl.DataFrame(columns))

    def _describe(self, piece: HeldOutRows) -> pl.Series:
        """Return each entry's first few predictors, with their values."""
        described: list[list[str]] = [[] for _ in piece.rows]
        for name in list(self.scope.outline.columns[self.model])[:_MOST_PREDICTORS]:
            values, is_date = piece.column(name), name in self.scope.outline.dates
            if isinstance(values, Factor):
                labels = values.labels()
            else:
                labels = [value_label(value, is_date) for value in values.tolist()]
            for parts, text in zip(described, labels, strict=True):
                parts.append(f"{name} {text}")
        return pl.Series([", ".join(parts) for parts in described], dtype=pl.String)

    def finish(self, sums: _Losses) -> pl.DataFrame | None:
        if not sums.total > 0:
            return None
        rows, classes = sums.largest.filter(pl.col("loss") > 0), self.scope.kind.classes
        if classes and classes != ("0", "1"):
            observed = pl.Series(classes).gather(rows["observed"].cast(pl.Int64))
            rows = rows.with_columns(observed=observed)
        return rows.select(
            pl.lit(self.model).alias("model"),
            "row",
            (pl.col("loss") / sums.total).alias("share_of_loss"),
            pl.exclude("row", "loss"),
        )


def _tabulate(scope: Scope, sample: HeldOutRows) -> Iterator[Tabulator]:
    if models := sample.with_means(scope.models):
        yield _WorstRows(scope, models[0])


def add_groups(tables: Mapping[str, pl.DataFrame], groups_of: Callable[[list[int]], Any]) -> None:
    """Name each worst row's group. ``groups_of`` gives the labels of some rows of the input."""
    if (table := tables.get("worst_rows")) is not None:
        labels = pl.Series("group", groups_of(table["row"].to_list()))
        table.insert_column(2, labels.cast(pl.String))


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("worst_rows")) is None:
        return None
    name, shares = table["model"][0], numbers(table, "share_of_loss")
    if infinite := np.isnan(shares).any():
        caption = (
            f"The loss of {name!r} is infinite. It gave zero probability to the outcomes of the "
            "rows that show no share."
        )
    else:
        caption = (
            f"These {counted(table.height, 'row')} account for {100 * shares.sum():.3g}% of the "
            f"loss of {name!r}. If a few rows carry much of it, the comparison rests on them."
        )
    if view.words.higher_is_better or view.summary["loss"] == "log_score":
        caption += f" Here the loss is the deviance, not the {view.summary['loss_title']}."
    caption += " Check them for errors. Rows are counted from 0 in the input, after any header."
    draw = partial(_shares, table, view.mark(name))
    panels = [Panel(f"Share of the loss of {name}", draw, strokes.rows_height(table.height))]
    return Exhibit(
        "The rows that drive the loss",
        caption,
        table,
        [] if infinite else panels,
        drawn_on_page=False,
        unlisted=["model"],
    )


def _shares(table: pl.DataFrame, mark: Mark, axes: "Axes") -> None:
    axes.barh(range(table.height), numbers(table, "share_of_loss"), 0.62, color=mark.colour)
    strokes.name_rows(axes, [f"row {row}" for row in table["row"]])
    strokes.percentages(axes, "x")


WORST_ROWS = ExhibitKind("worst_rows", "a model with some loss", _show, _tabulate)
