"""Whose price would change, and by how much, if a model replaced the baseline."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.report.drawing import strokes
from outfold.report.drawing.panel import GREY, INK, PALE, Mark, Panel, label
from outfold.report.drawing.strokes import numbers
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.exhibits.price_changes import (
    BY_CHANGE,
    OLD_SCALE,
    PRICE_CHANGES,
    describe_total,
    total_change,
)
from outfold.study.choices import rebasing_factors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 20
_OUT_OF_BALANCE, _THIN = 0.05, 0.01


def _changes_of_one_model(view: View) -> pl.DataFrame | None:
    """Return the lines of the first model shown that is not the baseline; or else of the best."""
    if (kept := view.featured_tables.get(PRICE_CHANGES)) is None:
        return None
    others = (name for name in view.models if name != kept["baseline"][0])
    model = next(others, kept["model"][0])
    if model in kept["model"]:
        return kept.filter(pl.col("model") == model)
    return view.tables.get(PRICE_CHANGES) if view.asked else None


def _show(view: View) -> Exhibit | None:
    if (table := _changes_of_one_model(view)) is None:
        return None
    old, new, by_name = table["baseline"][0], table["model"][0], strokes.parts(table, "by")
    bands = by_name.pop(BY_CHANGE)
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
    caption = (
        f"How each row's prediction, or price, would change from {old!r} to {new!r}, each in its "
        f"final fit. {describe_total(bands, view.summary)} A fit has seen these rows' actual "
        f"{view.response}, so judge by the double lift whether a change is earned. The table holds "
        "totals."
    )
    baseline = view.by_name[old]
    is_given = baseline["model"].startswith("given(")
    is_out_of_balance = abs(total_change(bands) or 0) > _OUT_OF_BALANCE
    if is_given and is_out_of_balance and not rebasing_factors(baseline["final_choice"]):
        caption += " To see the changes without any loading, write given(..., rebase=true)."
    legend = [Mark("actual", INK), _old_mark(view, old), view.mark(new)]
    unlisted = [name for name in ("baseline", "model", OLD_SCALE) if name in table.columns]
    return Exhibit("Dislocation", caption, table, panels, legend, unlisted=unlisted)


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
    "a baseline, another model, and a response of positive amounts or two classes, in a run that "
    "kept its final fits' prices",
    _show,
)
