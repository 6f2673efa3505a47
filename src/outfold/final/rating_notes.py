"""How far a rating table departs from its model, and notes on that and on what it leaves out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import counted, shorten
from outfold.data.columns import Factor
from outfold.data.dataset import Features
from outfold.display.numbers import short_text
from outfold.engine.additive import Additive
from outfold.final.contrasts import FOLD_RANGE
from outfold.final.effect_inputs import EffectInputs
from outfold.final.grids import Axis, Point, cell_count
from outfold.final.rating_bands import Simplification
from outfold.final.rating_factors import TermTable
from outfold.final.rating_lookup import PriceTable
from outfold.final.training_rows import SimplifyingCost

_MOST_UNSEEN, _MOST_NAMED = 40, 8  # These bound what a note lists.
_IN_BALANCE = 0.00005  # It reads 1.0000.


def line_errors(table: TermTable, simpler: Simplification) -> Vector:
    """Return how far simplifying moves each of the model's own lines, on the link scale."""
    with np.errstate(all="ignore"):
        values = table.values
        if simpler.step:
            values = simpler.rounded(values)
            values = np.log(values) if simpler.link == "log" else values
        if table.merging is not None and not table.merging.is_zoned:
            values = values[table.merging.groups]
        moved = values + table.shift - (table.unmerged or table).values
    return np.where(np.isnan(moved), 0, moved)  # An infinite line that stays so has not moved.


def table_error(table: TermTable, simpler: Simplification) -> float:
    """Return the most by which a table departs from its terms, on the link scale."""
    return table.error + float(np.abs(line_errors(table, simpler)).max())


def estimated_balance(
    inputs: EffectInputs, tables: Mapping[str, TermTable], simpler: Simplification
) -> float | None:
    """Return a simplified table's balance from the totals along each profile, without the rows.

    It takes the moves of prices along different profiles to be unrelated.
    """
    if (balance := inputs.balance) is None or simpler.link != "log":
        return None
    left = dict(tables)
    prices = inputs.expected or [cells.total for cells in inputs.profiles]
    for profile, totals in zip(inputs.profiles, prices, strict=True):
        rows, moved = Features(profile.points(), np.arange(len(profile))), np.zeros(len(profile))
        for term in [term for term in left if {*left[term].cells.columns} <= {*profile.columns}]:
            table = left.pop(term)
            cells, errors = (table.unmerged or table).cells, line_errors(table, simpler)
            moved += PriceTable(term, cells.axes, cells.positions, errors, 0.0).look_up(rows)[0]
        balance /= float(np.average(np.exp(moved[totals != 0]), weights=totals[totals != 0]))
    return balance


def accuracy_notes(
    simpler: Simplification, tables: Mapping[str, TermTable], error: float
) -> Iterator[str]:
    """Yield how far the tables depart from the model."""
    banded = _terms_with_axis(tables, "bands")
    if not (banded or simpler):
        yield "The tables give exactly what the model predicts."
        return
    size = f"{_rounded_up(100 * error)}%" if simpler.link == "log" else _rounded_up(error)
    what = "a rate" if simpler.link == "log" else "a total"
    if simpler:
        choices = [
            *(
                f"{name} is in {counted(len(edges) + 1, 'band')}"
                for name, edges in simpler.edges.items()
            ),
            *(
                f"{term} is in {counted(int(table.merging.shown.max()) + 1, 'zone')}"
                for term, table in tables.items()
                if table.merging is not None and table.merging.is_zoned
            ),
            *([f"lines are rounded to {simpler.step:g}"] if simpler.step else []),
        ]
        yield (
            f"As asked, {_named(choices)}. Within the training range, the largest error in {what} "
            f"is at most {size}."
        )
        return
    yield (
        f"{_named(banded)}: banded, since not every value can have a line. Within the training "
        f"range, the largest error that banding causes in {what} is at most {size}. Beyond it, the "
        "model goes on changing and the outer bands do not."
    )
    if exact := [term for term in banded if tables[term].keeps_values]:
        yield f"{_named(exact)}: exact at the values that the training rows held."


def cost_notes(
    simpler: Simplification, tables: Mapping[str, TermTable], cost: SimplifyingCost | None
) -> Iterator[str]:
    """Yield how far simplifying moves the typical row, and what it adds to the loss."""
    squares = 0.0
    for table in tables.values():
        weight, errors = (table.unmerged or table).cells.weight, line_errors(table, simpler)
        squares += np.average(errors[weight > 0] ** 2, weights=weight[weight > 0])
    size = f"{squares**0.5:.1%}" if simpler.link == "log" else f"{squares**0.5:.2g}"
    typical = f"The error that these choices add is about {size} for a typical training row."
    if cost is None:
        yield f"{typical} To see what it adds to the loss, name the run's data with --data."
    else:
        yield (
            f"{typical} On those rows, the {cost.title} goes from {cost.model_loss:.6g} to "
            f"{cost.loss:.6g}, a change of {cost.loss - cost.model_loss:+.2g}."
        )


def balance_notes(model: Additive, balance: float | None, *, is_estimate: bool) -> Iterator[str]:
    """Yield the actual over expected, and what would make it 1."""
    if balance is None:
        return
    figure = f"about {balance:.4f}" if is_estimate else f"{balance:.4f}"
    stated = f"Balance: on the training rows, actual over expected is {figure}."
    if abs(balance - 1) < _IN_BALANCE or model.link != "log":
        yield stated
    else:
        yield f"{stated} To match their total, multiply the base rate by that."


def base_notes(axes: Iterable[Axis], base: Point) -> Iterator[str]:
    """Yield a note on each base that lies beyond the training rows."""
    for axis in axes:
        value = base[axis.column]
        if isinstance(value, Factor) or axis.bounds is None:
            continue
        if value[0] < axis.bounds[0] or value[0] > axis.bounds[1]:
            low, high = axis.bound_labels(6)
            yield (
                f"The base of {shorten(axis.column)!r} lies beyond the training rows, which held "
                f"{low} to {high}. The model is extrapolated to it, as predict would do."
            )


def _terms_with_axis(tables: Mapping[str, TermTable], kind: str) -> list[str]:
    """Return the terms that have an axis of this kind."""
    return [
        term
        for term, table in tables.items()
        if any(axis.kind == kind for axis in table.cells.axes)
    ]


def line_notes(
    model: Additive, tables: Mapping[str, TermTable], unseen: Mapping[str, float]
) -> Iterator[str]:
    """Yield what has no line, and which lines have no interval or no finite value."""
    if unseen:
        gains = [f"{short_text(value)} in {term}" for term, value in unseen.items()]
        if len(gains) > _MOST_UNSEEN:
            gains[_MOST_UNSEEN:] = ["..."]
        yield f"An unseen level gets {', '.join(gains)}."
    listed = {*_terms_with_axis(tables, "levels"), *_terms_with_axis(tables, "values")}
    if unlisted := [term for term in tables if term in listed and term not in unseen]:
        yield (
            f"{_named(unlisted)}: only predict can price a new level, or a number that has no line "
            "because it is a fraction or out of range."
        )
    partial = [
        term for term, table in tables.items() if len(table.cells) < cell_count(table.cells.axes)
    ]
    if partial:
        yield (
            f"{_named(partial)}: there are too many combinations to list, so the lines are those "
            "that the training rows held. Only predict can price any other."
        )
    by_reason: dict[tuple[str | None, str], list[str]] = {}
    for term, table in tables.items():
        if table.band.why is not None:
            by_reason.setdefault((table.band.kind, table.band.why), []).append(term)
    for (kind, why), terms in by_reason.items():
        ends = f"are the {kind}, not a confidence interval" if kind == FOLD_RANGE else "are blank"
        yield f"{_named(terms)}: lower and upper {ends} ({why})."
    partly_blank = [
        term
        for term, table in tables.items()
        if table.band.kind and np.isnan(table.band.lower).any()
    ]
    if partly_blank:
        yield (
            f"{_named(partly_blank)}: a line has no interval if the training rows do not "
            "determine it, or if it rests on one row or group."
        )
    if infinite := [term for term, table in tables.items() if np.isinf(table.values).any()]:
        yield (
            f"{_named(infinite)}: some lines had no events in training, or only events, so the "
            "model predicts exactly 0 (or a probability of 1) there. Merge them, or use "
            "credibility()."
        )
    idle = dict.fromkeys(
        summand.label for summand in model.summands if summand.is_idle and not summand.is_flag
    )
    if dropped := [label for label in idle if label not in tables]:
        yield f"{_named(dropped)}: no table, since the fitted effect is zero."


def _named(terms: Sequence[str]) -> str:
    more = f" and {len(terms) - _MOST_NAMED:,} more" if len(terms) > _MOST_NAMED else ""
    return "; ".join(terms[:_MOST_NAMED]) + more


def _rounded_up(value: float) -> str:
    """Return a bound as text, rounded up to two significant digits so that it still holds."""
    if not 0 < value < math.inf:
        return "unknown" if value else "0"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit) * unit:.6g}"
