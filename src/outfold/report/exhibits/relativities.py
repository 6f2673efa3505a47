"""The leading linear models' coefficients, as relativities where the link allows."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from outfold.display.numbers import value_label
from outfold.display.tables import to_frame
from outfold.report import strokes
from outfold.report.exhibits.effects import EFFECTS
from outfold.report.exhibits.exhibit import Exhibit, ExhibitKind, View
from outfold.report.strokes import GREY, PALE, Mark, Panel, numbers
from outfold.report.wording import ratio_name
from outfold.summary.schema import CoefficientSummary, ModelSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# These bound the size of a page: panels, rows down one panel, and models in the table.
_MOST_PANELS, _MOST_LINES, _MOST_MODELS = 12, 20, 8
_MOST_SHARED_LEVELS = 8  # A factor with more gets a panel of its own.


def _show(view: View) -> Exhibit | None:
    linear = [model for model in view.candidates() if model["coefficients"]]
    if not linear:
        return None
    # If the leader selects or shrinks, it has no intervals: the first model that has is drawn too.
    with_intervals = [model["name"] for model in linear if _has_intervals(model)]
    drawn = list(dict.fromkeys([linear[0]["name"], *with_intervals[:1]]))
    listed = list(dict.fromkeys([*drawn, *(model["name"] for model in linear)]))[:_MOST_MODELS]
    table = to_frame(
        {"model": name, **coefficient}
        for name in listed
        for coefficient in map(_line, view.by_name[name]["coefficients"])
    )
    shown = table.filter(pl.col("model").is_in(drawn))
    relative = shown["relativity"].count() > 0
    panels, lines, ratio = [], 0, ratio_name(view.summary)
    for name, rows in strokes.parts(shown, "model").items():
        as_ratios = rows["relativity"].count() > 0
        for title, group in _panel_rows(rows, as_ratios)[: _MOST_PANELS // len(drawn)]:
            lines += group.height
            draw = partial(_effects, group, ratio if as_ratios else None, view.mark(name))
            panels.append(Panel(f"{name}: {title}", draw, strokes.rows_height(group.height)))
    panels.sort(key=lambda panel: -panel.height)  # Like heights stand side by side.
    odds = " (its odds, under a logit link)" if view.summary["family"] == "binomial" else ""
    is_survival = "follow_up" in view.summary
    multiplied, ratios = f"prediction{odds}", "Relativities"
    if is_survival:
        multiplied, ratios = "hazard", "Hazard ratios"
    effect = f"multiplies the {multiplied} by" if relative else "adds on the scale of the link"
    caption = f"What a level, or one more unit, {effect}, in the final fit."
    if shown["lower"].count():
        caption += f" Intervals are at {view.level}."
    if reason := linear[0]["reasons"].get("se"):
        caption += f" Some are missing for {linear[0]['name']}: {reason}."
    title = ratios if relative else "Coefficients"
    if shown["reference"].any():
        caption += " A hollow point is a reference level."
    if 0 < lines < shown.height - len(drawn):
        caption += " The table also has what is not drawn, such as the columns of a curve."
    table = table.drop("is_intercept", "short_name")
    # The effects say the same, but a survival study is expected to quote its hazard ratios.
    on_page = is_survival or EFFECTS not in view.featured_tables
    return Exhibit(title, caption, table, panels, on_page=on_page)


def _has_intervals(model: ModelSummary) -> bool:
    slopes = model["coefficients"][1:]
    return model["status"] == "ok" and any(slope["lower"] is not None for slope in slopes)


def _line(coefficient: CoefficientSummary) -> dict[str, Any]:
    line = {"is_intercept": False, "short_name": coefficient["variable"], **coefficient}
    del line["fold_estimates"]
    return line


def _panel_rows(table: pl.DataFrame, relative: bool) -> list[tuple[str, pl.DataFrame]]:
    """Return what each panel lists, with its title: the factors, then the plain numeric terms."""
    known = table.filter(pl.col("relativity" if relative else "estimate").is_not_null())
    known = known.filter(~pl.col("is_intercept"))
    groups, shared = [], list[pl.DataFrame]()
    with_levels = known.filter(pl.col("level").is_not_null())
    for name, unordered in strokes.parts(with_levels, "variable").items():
        keys = [_natural(level) for level in unordered["level"]]
        rows = unordered[sorted(range(len(keys)), key=lambda row: keys[row])]
        if rows.height > _MOST_SHARED_LEVELS:
            groups.append(_spread(name, rows.with_columns(text="level")))
        elif shared and shared[-1].height + rows.height <= _MOST_LINES:
            shared[-1] = pl.concat([shared[-1], rows])
        else:
            shared.append(rows)
    text = pl.col("short_name") + " " + pl.col("level")
    groups += [("factors", rows.with_columns(text=text)) for rows in shared]
    plain = known.filter(pl.col("level").is_null(), pl.len().over("variable") == 1)
    if plain.height:
        groups.append(_spread("numeric terms, per unit", plain.with_columns(text="term")))
    return groups


def _natural(level: str) -> tuple[str, float]:
    """Return a key that puts 9 before 10, and bands in their order.

    >>> sorted(["(9, 10]", "(10, inf]", "(-inf, 9]"], key=_natural)
    ['(-inf, 9]', '(9, 10]', '(10, inf]']
    """
    number = re.search(r"-inf\b|-?\d+\.?\d*(e[+-]?\d+)?", level)
    return (level[: number.start()].lstrip("(["), float(number[0])) if number else (level, 0.0)


def _spread(title: str, rows: pl.DataFrame) -> tuple[str, pl.DataFrame]:
    """Return all the rows if they fit, and else some from the lowest estimate to the highest."""
    if rows.height <= _MOST_LINES:
        return title, rows
    spaced = np.linspace(0, rows.height - 1, _MOST_LINES).round().astype(int)
    return f"{title} ({_MOST_LINES} of {rows.height:,}, in order)", rows.sort("estimate")[spaced]


def _effects(rows: pl.DataFrame, ratio: str | None, mark: Mark, axes: "Axes") -> None:
    """Draw each coefficient, or the ``ratio`` of that name, with its interval and its value."""
    relative = ratio is not None
    columns = ("relativity", "relativity_lower", "relativity_upper")
    value, lower, upper = (
        numbers(rows, column)
        for column in (columns if relative else ("estimate", "lower", "upper"))
    )
    heights, is_reference, neutral = (
        np.arange(rows.height),
        rows["reference"].to_numpy(),
        float(relative),
    )
    axes.hlines(heights, lower, upper, mark.colour)
    axes.plot(value[~is_reference], heights[~is_reference], "o", color=mark.colour, ms=4.2)
    axes.plot(
        value[is_reference], heights[is_reference], "o", color=mark.colour, mfc="white", ms=4.2
    )
    strokes.rule(axes, x=neutral)
    strokes.name_rows(axes, rows["text"].to_list())
    if rows["level"].count():
        for first in np.flatnonzero(np.diff(rows["variable"].rle_id())):
            axes.axhline(first + 0.5, color=PALE, linewidth=0.6)
    # One level with a huge interval must not squeeze the others into a line.
    reach = 3 * max(np.ptp(np.append(value, neutral)), np.nanmedian(np.append(upper - lower, 0)))
    ends = np.clip([lower, upper], value.min() - reach, value.max() + reach)
    axes.set(xlim=strokes.padded(value, ends, neutral))
    axes.set_xlabel(ratio or "coefficient")
    beside = axes.get_yaxis_transform()
    for row, number in enumerate(value.tolist()):
        text = value_label(number)
        if relative and 0.01 < number < 1e3:
            is_slight = 0 < abs(number - 1) < 0.01 and rows["level"][row] is None
            text = f"{number:.{5 if is_slight else 3}f}"
        axes.text(1.02, row, text, transform=beside, va="center", color=GREY, size=8)


RELATIVITIES = ExhibitKind("relativities", "a model with coefficients", _show)
