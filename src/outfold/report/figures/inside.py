"""Inside the models: their coefficients, what they chose, and the rows that they miss most."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from outfold.errors import counted
from outfold.report.exhibits.sums import value_label
from outfold.report.figures import strokes
from outfold.report.figures.exhibit import BLUE, GREY, Exhibit, Mark, Panel, View
from outfold.report.figures.strokes import numbers
from outfold.report.summary_tables import choice_table, coefficient_table, flat_choices
from outfold.study.schema import ModelSummary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS, _MOST_LINES, _MOST_CHOOSERS = 12, 20, 8
_NOT_KEPT = "#a9bfda"


def _candidates(view: View) -> list[ModelSummary]:
    """Return the featured models and, unless those were asked for, the others outside sweeps."""
    swept = {n for sweep in view.summary["sweeps"] for n in sweep["models"] if n != sweep["best"]}
    others = [] if view.asked else [name for name in view.by_name if name not in swept]
    return [view.by_name[name] for name in dict.fromkeys((*view.models, *others))]


def relativities(view: View) -> Exhibit | None:
    """Return the leading linear model's coefficients, as relativities where its link allows."""
    linear = [model for model in _candidates(view) if model.get("coefficients")]
    if not linear:
        return None
    model, table = linear[0], coefficient_table(linear[:_MOST_CHOOSERS])
    own = table.filter(pl.col("model") == model["name"])
    relative = own["relativity"].count() > 0
    groups = _term_groups(own, relative)
    mark = view.mark(model["name"])
    panels = [
        Panel(
            title if rows.height <= _MOST_LINES else f"{title}: {_MOST_LINES} of {rows.height:,}",
            partial(_effects, _spread(rows), relative, mark),
            strokes.rows_height(min(rows.height, _MOST_LINES)),
        )
        for title, rows in groups[:_MOST_PANELS]
    ]
    odds = " (or its odds, under a logit link)" if view.summary["family"] == "binomial" else ""
    effect = f"multiplies the prediction{odds}" if relative else "adds on the scale of the link"
    caption = f"What each level or unit {effect} in {model['name']}, fitted to all rows."
    if own["lower"].count():
        caption += f" Bars are {view.level} jackknife intervals, from the fits to the folds."
    if own["reference"].any():
        caption += " A hollow point is a reference level."
    if reason := model.get("reasons", {}).get("jackknife"):
        caption += f" {reason[0].upper()}{reason[1:].rstrip('.')}."
    if sum(rows.height for _, rows in groups[:_MOST_PANELS]) < own.height - 1:
        caption += " Other coefficients, such as a curve's, are in the table."
    return Exhibit("Relativities" if relative else "Coefficients", caption, table, panels)


def _term_groups(table: pl.DataFrame, relative: bool) -> list[tuple[str, pl.DataFrame]]:
    """Return each factor's levels, and the plain numeric terms together."""
    known = table.filter(pl.col("relativity" if relative else "estimate").is_not_null())
    known = known.filter(pl.col("term").str.to_lowercase().str.strip_chars("()") != "intercept")
    levels = known.filter(pl.col("level").is_not_null()).with_columns(text="level")
    plain = known.filter(pl.col("level").is_null(), pl.len().over("variable") == 1)
    groups = [("Numeric terms, per unit", plain.with_columns(text="term"))] if plain.height else []
    groups += strokes.parts(levels, "variable").items()
    # Panels of like height stand side by side.
    return sorted(groups, key=lambda group: -min(group[1].height, _MOST_LINES))


def _spread(rows: pl.DataFrame) -> pl.DataFrame:
    """Return all the rows if they fit, and else some from the lowest estimate to the highest."""
    if rows.height <= _MOST_LINES:
        return rows
    return rows.sort("estimate")[np.linspace(0, rows.height - 1, _MOST_LINES).round().astype(int)]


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
    # One level with a huge interval must not squeeze the others into a line.
    reach = 3 * max(np.ptp(np.append(value, neutral)), np.nanmedian(np.append(upper - lower, 0)))
    ends = np.clip([lower, upper], value.min() - reach, value.max() + reach)
    axes.set(xlim=strokes.padded(value, ends, neutral))
    axes.set_xlabel("relativity" if relative else "coefficient")
    for place, own in enumerate(value.tolist()):
        text = f"{own:.3f}" if relative and abs(own - 1) > 0.005 else value_label(own, digits=5)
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
    legend = [Mark("also chosen on all rows", BLUE, "area"), Mark("not so", _NOT_KEPT, "area")]
    table = choice_table(models, names)
    panels.sort(key=lambda panel: -panel.height)
    counted_any = any(model["choice_counts"] for model in models)
    return Exhibit("What each fold chose", caption, table, panels, legend if counted_any else ())


def _choice_panels(model: ModelSummary) -> Iterator[Panel]:
    final, folds = dict(flat_choices(model["final_choice"])), len(model["choices"])
    by_fold = [dict(flat_choices(own)) for own in model["choices"]]
    for key in dict.fromkeys([*model["choice_counts"], *final]):
        title, counts = f"{model['name']}: {key}", model["choice_counts"].get(key, {})
        values = [own for fold in by_fold if isinstance(own := fold.get(key), float)]
        if values and (not counts or len(counts) > folds / 2):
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
