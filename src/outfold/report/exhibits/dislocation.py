"""Whose price would change, and by how much, if a model replaced the baseline.

Every row is priced by the fits to all rows, which are the models that would ship.
Held-out predictions would not do. They come from a different fit in each fold, so even an
unchanged model would seem to move most prices. Under a sliding window only the latest window is
priced, since the final fits know nothing of earlier rows.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Vector, totals_by
from outfold.base.errors import counted
from outfold.base.threads import caught_warnings
from outfold.data.dataset import Dataset
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import FinalModels
from outfold.folds.design import K_FOLDS
from outfold.folds.folds import Folds, Partition
from outfold.report import strokes
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import GREY, INK, PALE, Mark, Panel, label, numbers
from outfold.report.wording import featured_models, outside_sweeps
from outfold.study.segments import By, Level
from outfold.summary.choices import rebasing_factors
from outfold.summary.schema import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 20  # Segments down one panel.
_OUT_OF_BALANCE = 0.05  # A larger change in the total suggests a loading in the old prices.
_THIN = 0.01  # The share of the exposure below which a band's cost does not set the scale.

PRICE_CHANGES = "price_changes"
BY_CHANGE = "(change)"
NO_OLD_PRICE = "(no old price)"
OLD_SCALE = "old_rebased_by"
"""The column of the factor that is in the old prices. Only a rebased baseline's table has it."""
# In per cent. They are closer near zero, where most changes lie.
_EDGES = (-50, -30, -20, -10, -5, -2, 2, 5, 10, 20, 30, 50, 100)
_BANDS = (
    f"below {_EDGES[0]:+}%",
    *(f"{low:+}% to {high:+}%" for low, high in pairwise(_EDGES)),
    f"above {_EDGES[-1]:+}%",
    NO_OLD_PRICE,
)
_MOST_BEATEN_REFITS = 12  # A sweep may share one fit a fold, and so cost less than its refits.

Totals = dict[Level, Vector]
"""Each segment's rows, exposure, old price, new price and cost."""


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
        Panel(f"Share of {view.weight}, by the change", partial(_draw_shares, view, bands), height),
        Panel("Prices and actual, by the change", partial(_rates, view, bands), height),
    ]
    for by, rows in by_name.items():
        shown = rows.filter(pl.col("exposure").rank("ordinal", descending=True) <= _MOST_DRAWN)
        height = strokes.rows_height(shown.height)
        extent = (
            f" ({shown.height} largest of {rows.height:,})" if shown.height < rows.height else ""
        )
        panels += [
            Panel(f"Change, by {by}{extent}", partial(_changes, view, shown), height),
            Panel(f"Prices and actual, by {by}", partial(_rates, view, shown), height),
        ]
    caption = (
        f"How each row's prediction, or price, would change from {old!r} to {new!r}, each in its "
        f"final fit. {describe_total(bands, view.summary)} A model fitted to these rows has seen "
        f"their actual {view.response}, so use the double lift to judge whether a change is "
        "justified. The table holds totals."
    )
    is_out_of_balance = abs(total_change(bands) or 0) > _OUT_OF_BALANCE
    is_rebased = bool(rebasing_factors(view.by_name[old]["final_choice"]))
    if is_out_of_balance and not is_rebased and view.is_given(old):
        caption += " To see the changes without any loading, write given(..., rebase=true)."
    legend = [Mark("actual", INK), _old_mark(view, old), view.mark(new)]
    unlisted = [name for name in ("baseline", "model", OLD_SCALE) if name in table.columns]
    return Exhibit("Dislocation", caption, table, panels, legend, unlisted=unlisted)


def _old_mark(view: View, old: str) -> Mark:
    return view.mark(old) if old in view.models else Mark(old, GREY, "s")


def _draw_shares(view: View, bands: pl.DataFrame, axes: "Axes") -> None:
    """Draw the share of the exposure in each band of change."""
    shares = numbers(bands, "exposure") / numbers(bands, "exposure").sum()
    axes.barh(range(bands.height), shares, 0.62, color=view.mark(bands["model"][0]).colour)
    strokes.name_rows(axes, bands["segment"].to_list())
    strokes.percentages(axes, "x")


def _changes(view: View, rows: pl.DataFrame, axes: "Axes") -> None:
    """Draw the change in each segment's total price."""
    changes = np.nan_to_num(numbers(rows, "change"))
    axes.barh(range(rows.height), changes, 0.62, color=view.mark(rows["model"][0]).colour)
    strokes.rule(axes, x=0)
    strokes.name_rows(axes, rows["segment"].to_list())
    strokes.percentages(axes, "x")


def _rates(view: View, rows: pl.DataFrame, axes: "Axes") -> None:
    """Draw each segment's old price, new price and cost, per unit of exposure."""
    marks = _old_mark(view, rows["baseline"][0]), view.mark(rows["model"][0]), Mark("", INK)
    columns, heights = ("old_price", "new_price", "actual_cost"), np.arange(rows.height)
    rates = [numbers(rows, column) / numbers(rows, "exposure") for column in columns]
    axes.hlines(heights, rates[0], rates[1], PALE, linewidth=1.5)
    # The cost of a thin band is mostly noise, and must not set the scale for the others.
    solid = numbers(rows, "exposure") >= _THIN * numbers(rows, "exposure").sum()
    low, high = strokes.padded(rates[0], rates[1], rates[2][solid])
    for mark, values in zip(marks, rates, strict=True):
        axes.plot(
            values, heights, mark.shape, color=mark.colour, ms=3.4 if mark.shape == "o" else 5
        )
    for beyond, edge, shape in ((rates[2] > high, high, ">"), (rates[2] < low, low, "<")):
        for position in heights[beyond]:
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


def price_changes(
    finals: FinalModels, summary: Summary, asked: Sequence[str]
) -> pl.DataFrame | None:
    """Return how the models ``asked`` for, or else all, would change the baseline's prices.

    Returns None unless there is a baseline, and a response of positive amounts or two classes.
    """
    study, baseline = finals.study, finals.study.options.baseline
    usable = [model["name"] for model in summary["models"] if model["status"] != "failed"]
    has_prices = study.data.kind.may_be_priced and study.data.response.mean() > 0
    if baseline not in usable or not has_prices:
        return None
    names = dict.fromkeys([baseline, *(asked or _affordable(finals, summary))])
    by = [division for division in study.by if not division.reads_horizon]
    with caught_warnings():  # The study's notes have them already.
        models = dict(_final_models(finals, [name for name in names if name in usable]))
        if (old := models.pop(baseline, None)) is None or not models:
            return None
        columns = dict.fromkeys(name for model in (old, *models.values()) for name in model.inputs)
        if (window := study.scheme.latest_window(study.data)) is not None:
            study = study.narrowed(window)
        rows = study.segment_rows if by else study.rows
        totals = rows.reduce(columns, _Repricing(old, models, by))
    lines = [
        _lines(baseline, name, division, segments)
        for name, divisions in totals.items()
        if all(np.isfinite(sums).all() for sums in divisions[BY_CHANGE].values())
        for division, segments in divisions.items()
    ]
    if not lines:
        return None
    table, factors = pl.concat(lines), rebasing_factors(old.choices)
    return table.with_columns(pl.lit(math.prod(factors)).alias(OLD_SCALE)) if factors else table


def total_change(bands: pl.DataFrame) -> float | None:
    """Return the relative change in the total price, given one model's lines by band of change."""
    old, new = bands.select("old_price", "new_price").sum().row(0)
    return new / old - 1 if old > 0 else None


def describe_total(bands: pl.DataFrame, summary: Summary) -> str:
    """Return sentences on the change in the total: of which rows, and from which old prices."""
    if (change := total_change(bands)) is None:
        return "The old prices have no positive total."
    sentences = [f"The total changes by {change:+z.1%}."]
    if OLD_SCALE in bands.columns:
        scale = bands[OLD_SCALE][0]
        sentences.append(
            f"That is after rebase=true scaled the old prices by {scale:.3g}. From the prices as "
            f"given, it changes by {(1 + change) * scale - 1:+z.1%}."
        )
    if (priced := int(bands["rows"].sum())) < summary["rows"]:
        sentences.append(
            f"Only the latest window is priced ({counted(priced, 'row')}), as in the final fits."
        )
    return " ".join(sentences)


def _affordable(finals: FinalModels, summary: Summary) -> list[str]:
    """Return every model, but only the first few that need a refit and lose to their own sweep."""
    leaders = [model["name"] for model in outside_sweeps(summary, summary["models"])]
    names = dict.fromkeys([*featured_models(summary), *leaders])
    beaten = [model["name"] for model in summary["models"] if model["name"] not in names]
    refitted = [name for name in beaten if not finals.is_data(name)]
    return [*names, *filter(finals.is_data, beaten), *refitted[:_MOST_BEATEN_REFITS]]


def _final_models(finals: FinalModels, names: Sequence[str]) -> Iterator[tuple[str, FittedModel]]:
    """Yield each model that can be fitted to all rows, without those rows."""
    for name in names:
        if finals.failure(name) is not None:
            continue
        try:
            model = finals.model(name)
        except Exception:  # Another library's model may raise anything on rows that no fold had.
            if finals.is_data(name):
                raise
        else:
            yield name, replace(model, training=None, effect_inputs=None)


@dataclass(frozen=True, eq=False)
class _Repricing:
    """Sums some rows' prices, by band of change and by each ``--by``. It may be sent to workers."""

    old: FittedModel
    new: Mapping[str, FittedModel]
    by: Sequence[By]

    def __call__(self, data: Dataset) -> dict[str, dict[str, Totals]]:
        models = (self.old, *self.new.values())
        if data.time is not None and any(model.fitted.needs_time_order for model in models):
            data = data.take(np.argsort(data.time, kind="stable"))
        each_row_once = Folds((Partition(np.zeros(len(data), dtype=np.uint8), 1),), K_FOLDS, "all")
        segments = {division.name: division.divide(data, each_row_once) for division in self.by}
        bands: list[Level] = [(((rank, ""),), label) for rank, label in enumerate(_BANDS)]
        old, cost, totals = _prices(self.old, data), data.weight * data.response, {}
        for name, model in self.new.items():
            new = _prices(model, data)
            summed = (np.ones(len(data)), data.weight, old, new, cost)
            divisions = {BY_CHANGE: (_bands_of_change(old, new), bands), **segments}
            totals[name] = {by: _totals(summed, *division) for by, division in divisions.items()}
        return totals


def _prices(model: FittedModel, data: Dataset) -> Vector:
    """Return each row's price for its exposure, times its weight."""
    columns = {name: data.features.columns[name] for name in model.inputs}
    return data.prior_weight * model.predict_columns(columns, data.features.exposure, len(data))[0]


def _bands_of_change(old: Vector, new: Vector) -> Integers:
    with np.errstate(all="ignore"):
        change = np.round(100 * (new / old - 1), 7)  # A flat rise of 10% falls in one band.
    return np.where(old > 0, np.searchsorted(_EDGES, change), len(_BANDS) - 1)


def _totals(summed: Sequence[Vector], codes: Integers, levels: Sequence[Level]) -> Totals:
    sums = np.column_stack([totals_by(codes, values, len(levels)) for values in summed])
    totals: Totals = {}
    for code in np.flatnonzero(sums[:, 0]).tolist():
        totals[levels[code]] = totals.get(levels[code], 0) + sums[code]
    return totals


def _lines(baseline: str, model: str, by: str, totals: Totals) -> pl.DataFrame:
    levels = sorted(totals)
    rows, exposure, old, new, actual = np.array([totals[level] for level in levels]).T
    with np.errstate(all="ignore"):
        columns = {
            "baseline": baseline,
            "model": model,
            "by": by,
            "segment": [label for _, label in levels],
            "rows": rows.astype(np.int64),
            "exposure": exposure,
            "old_price": old,
            "new_price": new,
            "actual_cost": actual,
            "change": np.where(old > 0, new / old - 1, np.nan),
            "actual_over_old": np.where(old > 0, actual / old, np.nan),
            "actual_over_new": np.where(new > 0, actual / new, np.nan),
        }
    return pl.DataFrame(columns, nan_to_null=True)
