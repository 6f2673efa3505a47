"""What a rating table says of itself: how true it is to the model, and what it leaves out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from outfold.data.columns import Factor
from outfold.effects.additive import Additive
from outfold.effects.contrasts import FOLD_RANGE
from outfold.effects.display import cell
from outfold.effects.grids import Axis, Point, cell_count
from outfold.effects.tabulation import TermTable
from outfold.errors import shorten

_MOST_UNSEEN = 40
_IN_BALANCE = 0.00005  # It reads 1.0000.


def accuracy_notes(model: Additive, tables: Mapping[str, TermTable], error: float) -> Iterator[str]:
    """Yield how far the tables depart from the model."""
    if not (banded := _having(tables, "bands")):
        yield "The tables give exactly what the model predicts."
        return
    size = f"{_rounded_up(100 * error)}%" if model.link == "log" else _rounded_up(error)
    what = "a rate" if model.link == "log" else "a total"
    yield (
        f"{_named(banded)}: banded, since not every value can have a line. Within the training "
        f"range, the largest error that banding causes in {what} is at most {size}. Beyond it, the "
        "model goes on changing and the outer bands do not."
    )
    if exact := [term for term in banded if tables[term].keeps_values]:
        yield f"{_named(exact)}: exact at the values that the training rows held."


def balance_notes(model: Additive, balance: float | None) -> Iterator[str]:
    """Yield the actual over expected, and what would make it 1."""
    if balance is None:
        return
    stated = f"Balance: on the training rows, actual over expected is {balance:.4f}."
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
                f"{low} to {high}. The model is carried on to it, as predict would do."
            )


def _having(tables: Mapping[str, TermTable], kind: str) -> list[str]:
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
        some = [f"{cell(value)} in {term}" for term, value in list(unseen.items())[:_MOST_UNSEEN]]
        yield f"An unseen level gets {', '.join(some)}{', ...' * (len(unseen) > len(some))}."
    listed = {*_having(tables, "levels"), *_having(tables, "values")}
    if unlisted := [term for term in tables if term in listed and term not in unseen]:
        yield (
            f"{_named(unlisted)}: only predict can price a new level, or a number that has no line "
            "because it is a fraction or out of range."
        )
    partial = [t for t, table in tables.items() if len(table.cells) < cell_count(table.cells.axes)]
    if partial:
        yield (
            f"{_named(partial)}: there are too many combinations to list, so the lines are those "
            "that the training rows held. Only predict can price any other."
        )
    by_reason: dict[tuple[str | None, str], list[str]] = {}
    for term, table in tables.items():
        if table.spread.why is not None:
            by_reason.setdefault((table.spread.kind, table.spread.why), []).append(term)
    for (kind, why), terms in by_reason.items():
        ends = f"are the {kind}, not a confidence interval" if kind == FOLD_RANGE else "are blank"
        yield f"{_named(terms)}: lower and upper {ends} ({why})."
    patchy = [
        t for t, one in tables.items() if one.spread.kind and np.isnan(one.spread.lower).any()
    ]
    if patchy:
        yield (
            f"{_named(patchy)}: a line has no interval if the training rows do not determine it, "
            "or if it rests on one row or group."
        )
    if infinite := [term for term, table in tables.items() if np.isinf(table.values).any()]:
        yield (
            f"{_named(infinite)}: some lines had no events in training, or only events, so the "
            "model predicts the limit there. Merge them, or use credibility()."
        )
    idle = dict.fromkeys(one.label for one in model.summands if one.is_idle and not one.is_flag)
    if dropped := [label for label in idle if label not in tables]:
        yield f"{_named(dropped)}: no table, since the fit gives no effect."


def _named(terms: Sequence[str]) -> str:
    more = f" and {len(terms) - 8:,} more" if len(terms) > 8 else ""
    return "; ".join(terms[:8]) + more


def _rounded_up(value: float) -> str:
    if not 0 < value < math.inf:
        return "unknown" if value else "0"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit) * unit:.6g}"
