"""Whose price would change, and by how much, if a model replaced the baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector, totals_by
from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, INK, PALE, Mark, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.piece import Piece
from outfold.report.exhibits.tabulation import Scope, Tabulator
from outfold.study.schema import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANGE = "(change)"
_EDGES = (-50, -30, -20, -10, -5, -2, 2, 5, 10, 20, 30, 50, 100)
_BANDS = (
    f"below {_EDGES[0]:+}%",
    *(f"{low:+}% to {high:+}%" for low, high in pairwise(_EDGES)),
    f"above {_EDGES[-1]:+}%",
    "(no old price)",
)
_MOST_DRAWN = 20
_OUT_OF_BALANCE, _THIN = 0.05, 0.01


def old_and_new(summary: Summary, baseline: str | None, shown: Sequence[str]) -> list[str]:
    """Return the baseline, and the first other model among those shown or else of all; or none."""
    usable = [model["name"] for model in summary["models"] if model["status"] != "failed"]
    new = next((name for name in (*shown, *usable) if name != baseline and name in usable), None)
    return [baseline, new] if baseline in usable and baseline and new else []


@dataclass(frozen=True, eq=False)
class _Dislocation(Tabulator):
    """Totals by band of change or, given its ``position``, by the segments of one ``--by``."""

    old: str
    new: str
    by: str = _CHANGE
    labels: Sequence[str] = _BANDS
    position: int | None = None

    def sum(self, piece: Piece) -> Matrix:
        """Return the rows, exposure, old price, new price and cost, with shape (5, segments)."""
        codes = self._bands(piece) if self.position is None else piece.segments[self.position]
        shares = _shares(codes, piece.rows)
        weight = shares * piece.data.weight[piece.rows]
        rates = piece.predicted[self.old], piece.predicted[self.new], piece.observed
        summed = (shares, weight, *(weight * rate for rate in rates))
        return np.array([totals_by(codes, values, len(self.labels)) for values in summed])

    def _bands(self, piece: Piece) -> Integers:
        """Return each entry's band, by its row's mean prices over the splits that score it."""
        old, new = (totals_by(piece.rows, piece.predicted[name]) for name in (self.old, self.new))
        with np.errstate(all="ignore"):
            change = np.round(100 * (new / old - 1), 7)  # A flat rise of 10% falls in one band.
        return np.where(old > 0, np.searchsorted(_EDGES, change), len(_BANDS) - 1)[piece.rows]

    def finish(self, sums: Matrix) -> pl.DataFrame:
        rows, exposure, old, new, actual = sums
        with np.errstate(all="ignore"):
            ratios = {
                "change": np.where(old > 0, new / old - 1, np.nan),
                "actual_over_old": np.where(old > 0, actual / old, np.nan),
                "actual_over_new": np.where(new > 0, actual / new, np.nan),
            }
        columns = {
            "baseline": self.old,
            "model": self.new,
            "by": self.by,
            "segment": list(self.labels),
            "rows": np.round(rows).astype(np.int64),
            "exposure": exposure,
            "old_price": old,
            "new_price": new,
            "actual_cost": actual,
        }
        return pl.DataFrame(columns | ratios).filter(rows > 0)


def _shares(codes: Integers, rows: Integers) -> Vector:
    """Return each entry's share of its row, so that a row counts once in a segment."""
    if np.bincount(rows).max(initial=0) <= 1:
        return np.ones(len(rows))
    cells = codes.astype(np.int64) * (int(rows.max()) + 1) + rows
    _, cell_of, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[cell_of])


def _tabulate(scope: Scope, sample: Piece) -> Iterator[Tabulator]:
    pair = old_and_new(scope.summary, scope.outline.baseline, scope.models)
    if not pair or len(scope.classes) > 2 or sample.observed.mean() <= 0:
        return
    if all(np.isfinite(sample.predicted[name]).all() for name in pair):
        yield _Dislocation(pair[0], pair[1])
        for position, (by, labels) in enumerate(scope.outline.segments.items()):
            yield _Dislocation(pair[0], pair[1], by, labels, position)


def _show(view: View) -> Exhibit | None:
    if (table := view.tables.get("dislocation")) is None:
        return None
    old, new, by_name = table["baseline"][0], table["model"][0], strokes.parts(table, "by")
    bands = by_name.pop(_CHANGE)
    height = strokes.rows_height(bands.height)
    panels = [
        Panel(f"Share of {view.weight}, by the change", partial(_spread, view, bands), height),
        Panel("Prices and actual, by the change", partial(_rates, view, bands), height),
    ]
    for by, rows in by_name.items():
        shown = rows.filter(pl.col("exposure").rank("ordinal", descending=True) <= _MOST_DRAWN)
        height = strokes.rows_height(shown.height)
        some = f" ({shown.height} largest of {rows.height:,})" if shown.height < rows.height else ""
        panels += [
            Panel(f"Change, by {by}{some}", partial(_changes, view, shown), height),
            Panel(f"Prices and actual, by {by}", partial(_rates, view, shown), height),
        ]
    with np.errstate(all="ignore"):
        overall = numbers(bands, "new_price").sum() / numbers(bands, "old_price").sum() - 1
    caption = (
        f"How each held-out row's prediction, or price, would change from {old!r} to {new!r}. "
        f"The total changes by {overall:+z.1%}. A change is earned where the actual "
        f"{view.response} lies nearer to the new price than to the old. The table holds totals."
    )
    if abs(overall) > _OUT_OF_BALANCE and view.by_name[old]["model"].startswith("given("):
        caption += " To see the changes without any loading, write given(..., rebase=true)."
    legend = [Mark("actual", INK), _old_mark(view, old), view.mark(new)]
    return Exhibit("Dislocation", caption, table, panels, legend, unlisted=["baseline", "model"])


def _old_mark(view: View, old: str) -> Mark:
    return view.mark(old) if old in view.models else Mark(old, GREY, "s")


def _spread(view: View, bands: pl.DataFrame, axes: "Axes") -> None:
    shares = numbers(bands, "exposure") / numbers(bands, "exposure").sum()
    axes.barh(range(bands.height), shares, 0.62, color=view.mark(bands["model"][0]).colour)
    strokes.name_rows(axes, bands["segment"].to_list())
    strokes.percentages(axes, "x")


def _changes(view: View, rows: pl.DataFrame, axes: "Axes") -> None:
    changes = np.nan_to_num(numbers(rows, "change"))
    axes.barh(range(rows.height), changes, 0.62, color=view.mark(rows["model"][0]).colour)
    strokes.rule(axes, x=0)
    strokes.name_rows(axes, rows["segment"].to_list())
    strokes.percentages(axes, "x")


def _rates(view: View, rows: pl.DataFrame, axes: "Axes") -> None:
    marks = _old_mark(view, rows["baseline"][0]), view.mark(rows["model"][0]), Mark("", INK)
    columns, at = ("old_price", "new_price", "actual_cost"), np.arange(rows.height)
    rates = [numbers(rows, column) / numbers(rows, "exposure") for column in columns]
    axes.hlines(at, rates[0], rates[1], PALE, linewidth=1.5)
    # The cost of a thin band is mostly noise, and must not set the scale for the others.
    solid = numbers(rows, "exposure") >= _THIN * numbers(rows, "exposure").sum()
    low, high = strokes.padded(rates[0], rates[1], rates[2][solid])
    for mark, values in zip(marks, rates, strict=True):
        axes.plot(values, at, mark.shape, color=mark.colour, ms=3.4 if mark.shape == "o" else 5)
    for beyond, edge, shape in ((rates[2] > high, high, ">"), (rates[2] < low, low, "<")):
        for position in at[beyond]:
            axes.plot(edge, position, shape, mfc="white", mec=INK, clip_on=False, in_layout=False)
    axes.set_xlim(low, high)
    strokes.name_rows(axes, rows["segment"].to_list())
    axes.set_xlabel(label(view.response, 44))


DISLOCATION = ExhibitKind(
    "dislocation",
    "a baseline, another model, and a response of positive amounts or two classes",
    _show,
    _tabulate,
)
