"""Inside the models: their coefficients, what they chose, and the rows that they miss most."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.errors import counted
from outfold.report.exhibits.sums import value_label
from outfold.report.figures import strokes
from outfold.report.figures.exhibit import BLUE, GREY, PALE, Exhibit, Mark, Panel, View
from outfold.report.figures.strokes import numbers
from outfold.report.summary_tables import choice_table, coefficient_table, flat_choices
from outfold.study.schema import ModelSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS, _MOST_LINES, _MOST_CHOOSERS = 12, 20, 8
_MOST_SHARED_LEVELS = 8
_NOT_KEPT = "#a9bfda"


def _candidates(view: View) -> list[ModelSummary]:
    """Return the featured models and, unless those were asked for, the others outside sweeps."""
    swept = {n for sweep in view.summary["sweeps"] for n in sweep["models"] if n != sweep["best"]}
    others = [] if view.asked else [name for name in view.by_name if name not in swept]
    return [view.by_name[name] for name in dict.fromkeys((*view.models, *others))]


def relativities(view: View) -> Exhibit | None:
    """Return the leading linear model's coefficients, as relativities where its link allows."""
    linear = [model for model in _candidates(view) if model["coefficients"]]
    if not linear:
        return None
    # If the leader selects or shrinks, it has no intervals: the first model that has is drawn too.
    sure = [
        m
        for m in linear
        if m["status"] == "ok" and any(c["lower"] is not None for c in m["coefficients"][1:])
    ]
    drawn = list({model["name"]: model for model in (linear[0], *sure[:1])}.values())
    table = coefficient_table(
        list({m["name"]: m for m in (*drawn, *linear)}.values())[:_MOST_CHOOSERS]
    )
    own = table.filter(pl.col("model").is_in([model["name"] for model in drawn]))
    relative = own["relativity"].count() > 0
    panels, lines = [], 0
    for name, rows in strokes.parts(own, "model").items():
        as_ratios = rows["relativity"].count() > 0
        for title, group in _term_groups(rows, as_ratios)[: _MOST_PANELS // len(drawn)]:
            draw, lines = partial(_effects, group, as_ratios, view.mark(name)), lines + group.height
            panels.append(Panel(f"{name}: {title}", draw, strokes.rows_height(group.height)))
    panels.sort(key=lambda panel: -panel.height)  # Like heights stand side by side.
    odds = " (its odds, under a logit link)" if view.summary["family"] == "binomial" else ""
    effect = f"multiplies the prediction{odds} by" if relative else "adds on the scale of the link"
    caption = f"What a level, or one more unit, {effect}, in the fit to all rows."
    if own["lower"].count():
        caption += f" Bars are {view.level} jackknife intervals, from the fits to the folds."
    if own["reference"].any():
        caption += " A hollow point is a reference level."
    if reason := linear[0]["reasons"].get("jackknife"):
        caption += f" Intervals are missing for {linear[0]['name']}: {reason}."
    if 0 < lines < own.height - len(drawn):
        caption += " The table also has what is not drawn, such as the columns of a curve."
    return Exhibit("Relativities" if relative else "Coefficients", caption, table, panels)


def _term_groups(table: pl.DataFrame, relative: bool) -> list[tuple[str, pl.DataFrame]]:
    """Return what each panel lists, with its title: the factors, then the plain numeric terms."""
    known = table.filter(pl.col("relativity" if relative else "estimate").is_not_null())
    known = known.filter(pl.col("term").str.to_lowercase().str.strip_chars("()") != "intercept")
    groups, shared = [], list[pl.DataFrame]()
    for name, rows in strokes.parts(
        known.filter(pl.col("level").is_not_null()), "variable"
    ).items():
        rows = rows[sorted(range(rows.height), key=[*map(_natural, rows["level"])].__getitem__)]
        if rows.height > _MOST_SHARED_LEVELS:
            groups.append(_spread(name, rows.with_columns(text="level")))
        elif shared and shared[-1].height + rows.height <= _MOST_LINES:
            shared[-1] = pl.concat([shared[-1], rows])
        else:
            shared.append(rows)
    text = _unwrapped(pl.col("variable")) + " " + pl.col("level")
    groups += [("factors", rows.with_columns(text=text)) for rows in shared]
    plain = known.filter(pl.col("level").is_null(), pl.len().over("variable") == 1)
    if plain.height:
        groups.append(_spread("numeric terms, per unit", plain.with_columns(text="term")))
    return groups


def _unwrapped(term: pl.Expr) -> pl.Expr:
    """Return a term without the call that makes it a factor, which its levels already show.

    >>> terms = pl.Series(["factor(pmin(x, 3))", "band(x, 3)", "band(pmin(x, 3))", "factor(a):b"])
    >>> pl.select(_unwrapped(pl.lit(terms))).to_series().to_list()
    ['pmin(x, 3)', 'x', 'band(pmin(x, 3))', 'factor(a):b']
    """
    pattern = r"^(?:factor\(([^:]*)|(?:band|cut)\(([^,:()]*)(?:,[^:]*)?)\)$"
    return term.str.replace(pattern, "${1}${2}")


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
    at = np.linspace(0, rows.height - 1, _MOST_LINES).round().astype(int)
    return f"{title} ({_MOST_LINES} of {rows.height:,}, in order)", rows.sort("estimate")[at]


def _effects(rows: pl.DataFrame, relative: bool, mark: Mark, axes: "Axes") -> None:
    columns = ("relativity", "relativity_lower", "relativity_upper")
    value, lower, upper = (
        numbers(rows, own) for own in (columns if relative else ("estimate", "lower", "upper"))
    )
    at, held, neutral = np.arange(rows.height), rows["reference"].to_numpy(), float(relative)
    axes.hlines(at, lower, upper, mark.colour)
    axes.plot(value[~held], at[~held], "o", color=mark.colour, ms=4.2)
    axes.plot(value[held], at[held], "o", color=mark.colour, mfc="white", ms=4.2)
    strokes.rule(axes, x=neutral)
    strokes.name_rows(axes, rows["text"].to_list())
    if rows["level"].count():
        for first in np.flatnonzero(np.diff(rows["variable"].rle_id())):
            axes.axhline(first + 0.5, color=PALE, linewidth=0.6)
    # One level with a huge interval must not squeeze the others into a line.
    reach = 3 * max(np.ptp(np.append(value, neutral)), np.nanmedian(np.append(upper - lower, 0)))
    ends = np.clip([lower, upper], value.min() - reach, value.max() + reach)
    axes.set(xlim=strokes.padded(value, ends, neutral))
    axes.set_xlabel("relativity" if relative else "coefficient")
    for place, own in enumerate(value.tolist()):
        near_one = 0 < abs(own - 1) < 0.01 and rows["level"][place] is None
        text = (
            f"{own:.{5 if near_one else 3}f}" if relative and 0.01 < own < 1e3 else value_label(own)
        )
        where = axes.get_yaxis_transform()
        axes.text(1.02, place, text, transform=where, va="center", color=GREY, size=8)


def choices(view: View) -> Exhibit | None:
    """Return what each fold selected, banded or tuned."""
    models = [m for m in _candidates(view) if m["choices"] or m["final_choice"]][:_MOST_CHOOSERS]
    if not models:
        return None
    names: list[str] = []
    if (folds := view.tables.get("folds")) is not None and view.summary["folds"]["repeats"] == 1:
        names = folds["fold"].to_list()
    panels = [panel for model in models for panel in _choice_panels(model)][:_MOST_PANELS]
    caption = (
        "Each fold made its own choices from its training rows, so the errors above allow for "
        "the choosing. A choice that most folds repeat is stable; one that few repeat is chance, "
        "even if the fit to all rows makes it."
    )
    if agreed := [
        f"{key} = {value} in {m['name']}" for m in models for key, value in _agreed(m).items()
    ]:
        caption += f" Every fold chose {'; '.join(agreed)}."
    legend = [
        Mark("also chosen on all rows", BLUE, "area"),
        Mark("by folds only", _NOT_KEPT, "area"),
    ]
    table = choice_table(models, names)
    panels.sort(key=lambda panel: -panel.height)
    counted_any = any(model["choice_counts"].keys() - _agreed(model) for model in models)
    return Exhibit("What each fold chose", caption, table, panels, legend if counted_any else ())


def _agreed(model: ModelSummary) -> dict[str, str]:
    """Return the choices that every fold made alike, which need no picture."""
    return {
        key: value
        for key, counts in model["choice_counts"].items()
        for value, count in counts.items()
        if len(counts) == 1 and count == len(model["choices"]) and key != "terms"
    }


def _choice_panels(model: ModelSummary) -> Iterator[Panel]:
    final, folds = dict(flat_choices(model["final_choice"])), len(model["choices"])
    by_fold = [dict(flat_choices(own)) for own in model["choices"]]
    for key in dict.fromkeys([*model["choice_counts"], *final]):
        if key in _agreed(model):
            continue
        title, counts = f"{model['name']}: {key}", model["choice_counts"].get(key, {})
        values = [own for fold in by_fold if isinstance(own := fold.get(key), float)]
        # Estimates seldom recur: they are then counted in ranges, or not at all.
        if values and (not counts or len(set(values)) > min(len(counts), folds / 2)):
            title += f" (none in {folds - len(values)} of {folds})" if len(values) < folds else ""
            yield Panel(title, partial(_estimates, values, final.get(key)), strokes.rows_height(3))
        elif counts:
            shown = dict(list(counts.items())[:_MOST_LINES])
            more = f" ({len(shown)} of {len(counts):,})" if len(shown) < len(counts) else ""
            draw = partial(_counts, shown, final.get(key), folds)
            yield Panel(title + more, draw, strokes.rows_height(len(shown)))


def _counts(counts: dict[str, int], final: object, folds: int, axes: "Axes") -> None:
    kept = final if isinstance(final, list) else [final]
    chosen = {str(own).removesuffix(".0") for own in kept}
    names = list(counts)
    if numeric := pl.Series(names).cast(pl.Float64, strict=False).null_count() == 0:
        names.sort(key=float)
    elif pl.Series(names).str.contains(r"^\d{4}-\d\d-\d\d").all():
        names.sort()
    colours = [BLUE if name in chosen else _NOT_KEPT for name in names]
    axes.barh(range(len(names)), [counts[name] for name in names], 0.62, color=colours)
    strokes.name_rows(axes, [value_label(float(n), digits=5) for n in names] if numeric else names)
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.set(xlim=(0, folds), xlabel=f"of {counted(folds, 'fold')}")


def _estimates(values: Sequence[float], final: object, axes: "Axes") -> None:
    drawn = values[:: -(-len(values) // 200)]
    axes.plot(drawn, [0] * len(drawn), "o", color=GREY, alpha=0.6, ms=4.6, mew=0)
    if isinstance(final, float):
        axes.plot(final, 1, "D", color=BLUE, ms=4.6)
    strokes.name_rows(axes, ["each fold", "all rows"])


def worst_rows(view: View) -> Exhibit | None:
    """Return the rows that add most to the leading model's loss."""
    if (table := view.tables.get("worst_rows")) is None:
        return None
    name, shares = table["model"][0], numbers(table, "share_of_loss")
    if infinite := np.isnan(shares).any():
        caption = f"The loss of {name} is infinite. A row with no share had an impossible outcome."
    else:
        caption = (
            f"These {counted(table.height, 'row')} make {100 * shares.sum():.3g}% of the loss of "
            f"{name}. If a few rows carry much of it, the comparison rests on them."
        )
    caption += " Check them for errors. Rows are counted from 0 in the input, after any header."
    draw = partial(_shares, table, view.mark(name))
    panels = [Panel(f"Share of the loss of {name}", draw, strokes.rows_height(table.height))]
    return Exhibit("The rows that drive the loss", caption, table, [] if infinite else panels)


def _shares(table: pl.DataFrame, mark: Mark, axes: "Axes") -> None:
    axes.barh(range(table.height), numbers(table, "share_of_loss"), 0.62, color=mark.colour)
    strokes.name_rows(axes, [f"row {row}" for row in table["row"]])
    strokes.percentages(axes, "x")
