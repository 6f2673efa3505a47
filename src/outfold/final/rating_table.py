"""A rating table: a base rate, a table for each term, and notes on what it leaves out."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError, list_some, shorten
from outfold.data.columns import Factor
from outfold.data.frames import FrameKind, export_frame
from outfold.data.names import unused_name
from outfold.display.blocks import Block, blocks_html, blocks_text, frame_block
from outfold.display.numbers import short_text
from outfold.final.contrasts import FOLD_RANGE, ModelAtBase, model_base, read_base
from outfold.final.effect_inputs import EffectInputs
from outfold.final.grids import Axis, Point, cell_count
from outfold.final.rating_factors import TermTable, TermTables
from outfold.models.additive import Additive
from outfold.terms.evaluate import UndefinedError

INVERSE_LINKS = {
    "identity": "{}",
    "logit": "1/(1+EXP(-{}))",
    "probit": "NORMSDIST({})",
    "cloglog": "1-EXP(-EXP({}))",
    "inverse": "1/{}",
    "sqrt": "{}^2",
    "root": "MAX({},0)^2",
    "log1p": "EXP({})-1",
}
"""Each link's inverse, as a spreadsheet spells it."""
# These bound what is printed. The tables themselves are whole.
_MOST_LINES, _MOST_TABLES, _MOST_UNSEEN, _MOST_NAMED = 12, 40, 40, 8
_IN_BALANCE = 0.00005  # It reads 1.0000.


@dataclass(frozen=True, eq=False, repr=False)
class RatingTable:
    """A model as tables. Under a log link, a risk's rate is ``base`` times its line in each.

    Under other links the lines hold effects. These add to ``base``, and ``rule`` then gives the
    prediction from their ``total``.

    Attributes:
        base_levels: Each column's value at the base.
        unseen: What a new level gets in each table, where that is one number.
        intervals: What each table's ``lower`` and ``upper`` are; None if it has none.
        largest_error: The most by which bands move a price within the training range, as a share
            of it; under other links, on the link scale. It is 0 if the tables are exact.
        balance: Actual over expected on the training rows; None unless the response has a clearly
            positive total.
        at_base: The prediction at the base levels.
        base_lines: The position of the base levels' line in each table, if it has one.
        measures: The names of the columns after the keys. One that a key has ends in ``_``.
    """

    model: str
    link: str
    base: float
    base_levels: Mapping[str, Any]
    unseen: Mapping[str, float]
    intervals: Mapping[str, str | None]
    largest_error: float
    balance: float | None
    notes: Sequence[str]
    rule: str | None
    at_base: float
    base_lines: Mapping[str, int | None]
    exposure: str | None
    frames: Mapping[str, pl.DataFrame]
    axes: Mapping[str, Sequence[Axis]]
    measures: Sequence[str]
    kind: FrameKind

    @cached_property
    def tables(self) -> dict[str, Any]:
        """A frame for each term by its text, of the kind that the data came in."""
        return {term: export_frame(frame, self.kind) for term, frame in self.frames.items()}

    def __repr__(self) -> str:
        return blocks_text(self.blocks())

    def _repr_html_(self) -> str:
        return blocks_html(self.blocks())

    @property
    def heading(self) -> str:
        """The base, and how to get a price from it."""
        per = "" if self.exposure is None else f" per unit of {self.exposure}"
        levels = [
            f"{name} = {short_text(value, 15, '(missing)')}"
            for name, value in self.base_levels.items()
        ]
        at_levels = f" at {', '.join(levels[:_MOST_TABLES])}" if levels else ""
        if len(levels) > _MOST_TABLES:
            at_levels += ", ..."
        if self.rule is None:
            return (
                f"Base rate {short_text(self.base, 6)}{per}{at_levels}. Multiply it by a risk's "
                "relativity in each table."
            )
        rule = "" if self.rule == "total" else f" The prediction{per} is {self.rule}."
        return (
            f"Base {short_text(self.base, 6)}{at_levels}. Add a risk's effect in each table to get "
            f"its total.{rule}"
        )

    def blocks(self, *, tables: bool = True) -> Iterator[Block]:
        """Yield the heading, a few lines of each of the ``tables`` if wanted, and the notes."""
        yield Block(f"Rating table of {self.model}", self.heading)
        if tables:
            yield from self._table_blocks()
        if self.notes:
            yield Block("Notes", items=self.notes)

    def _table_blocks(self) -> Iterator[Block]:
        for term, frame in list(self.frames.items())[:_MOST_TABLES]:
            interval = self.intervals[term]
            title = term if interval is None else f"{term} ({interval})"
            yield frame_block(title, frame, _MOST_LINES)
        if len(self.frames) > _MOST_TABLES:
            yield Block(text=f"And {len(self.frames) - _MOST_TABLES:,} more tables.")


def no_rating_table(name: str, why: str) -> str:
    """Return the refusal of a model that is no sum of terms."""
    return f"The model {name!r} has no rating table: {why}."


def rating_table(
    name: str,
    model: Additive,
    effect_inputs: EffectInputs,
    given: Any,
    inputs: Collection[str],
    exposure: str | None,
    kind: FrameKind,
) -> RatingTable:
    """Return the rating table from the base levels that are ``given``, and else the heaviest."""
    grids = list(effect_inputs.tables.values())
    chosen = read_base({} if given is None else given, grids, inputs)
    base = model_base(model, effect_inputs, chosen)
    term_tables = TermTables(ModelAtBase(model, effect_inputs, base))
    at_base = _predictor_at(name, model, base)
    tables = {term: term_tables.table(term) for term in effect_inputs.tables}
    _require_separable(name, tables)
    axes = {axis.column: axis for table in tables.values() for axis in table.cells.axes}

    def shown(values: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(values) if model.link == "log" else values

    first = "relativity" if model.link == "log" else "effect"
    measures = [unused_name(title, list(inputs)) for title in (first, "lower", "upper", "weight")]
    frames = {}
    for term, table in tables.items():
        on_link = (table.values, table.band.lower, table.band.upper)
        numbers = (*map(shown, on_link), table.cells.weight)
        frames[term] = _frame(table, dict(zip(measures, numbers, strict=True)))
    error = sum(table.error for table in tables.values())
    error = float(shown(error) - shown(0.0))
    unseen = {
        term: float(shown(table.unseen))
        for term, table in tables.items()
        if table.unseen is not None
    }
    return RatingTable(
        model=name,
        link=model.link,
        base=float(shown(at_base)),
        base_levels={name: axis.key_type.series(base[name])[0] for name, axis in axes.items()},
        unseen=unseen,
        intervals={term: table.band.kind for term, table in tables.items()},
        largest_error=error,
        balance=effect_inputs.balance,
        notes=[
            *accuracy_notes(model, tables, error),
            *balance_notes(model, effect_inputs.balance),
            *base_notes(axes.values(), base),
            *line_notes(model, tables, unseen),
        ],
        rule=_rule(model),
        at_base=model.mean(at_base),
        base_lines={
            term: next(iter(np.flatnonzero(table.cells.holding(base)).tolist()), None)
            for term, table in tables.items()
        },
        exposure=exposure,
        frames=frames,
        axes={term: table.cells.axes for term, table in tables.items()},
        measures=measures,
        kind=kind,
    )


def _predictor_at(name: str, model: Additive, base: Point) -> float:
    """Return the sum inside the inverse link at the base, refusing one that is not finite."""
    try:
        total = model.predictor_at(base)
    except UndefinedError:
        total = math.nan
    if not math.isfinite(total):
        raise ModelError(
            f"The model {name!r} has no finite effect at the base levels, as at a level with no "
            "claims, so nothing can be measured from them. Choose others, or shrink the model with "
            "credibility() or ridge()."
        )
    return total


def _require_separable(name: str, tables: Mapping[str, TermTable]) -> None:
    """Refuse infinite effects that only some combinations of several tables' lines have."""
    for sides in zip(*(table.sides for table in tables.values()), strict=True):
        moved = {term: side for term, side in zip(tables, sides, strict=True) if side.any()}
        signs = np.unique(np.concatenate([[0], *moved.values()]))
        if len(moved) > 1 and len(signs) > 2:
            raise ModelError(
                f"The model {name!r} has no rating table: {list_some(moved)} together separate the "
                "outcomes, so their effects are infinite. Use ridge(), or fewer terms."
            )


def _frame(table: TermTable, measures: Mapping[str, Vector]) -> pl.DataFrame:
    columns = [
        keys.gather(index).alias(name)
        for axis, index in zip(table.cells.axes, table.cells.indices, strict=True)
        for name, keys in axis.key_columns().items()
    ]
    numbers = [pl.Series(name, values, nan_to_null=True) for name, values in measures.items()]
    return pl.DataFrame([*columns, *numbers])


def _rule(model: Additive) -> str | None:
    """Return the spreadsheet's formula from ``total`` to a prediction; None under a log link."""
    if model.link == "log":
        return None
    rule = INVERSE_LINKS[model.link].format("total")
    if model.factor != 1:
        rule = f"{model.factor!r}*({rule})"
    return f"{rule}+{model.added!r}" if model.added else rule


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
        gains = [f"{short_text(value)} in {term}" for term, value in unseen.items()]
        if len(gains) > _MOST_UNSEEN:
            gains[_MOST_UNSEEN:] = ["..."]
        yield f"An unseen level gets {', '.join(gains)}."
    listed = {*_having(tables, "levels"), *_having(tables, "values")}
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
    patchy = [
        term
        for term, table in tables.items()
        if table.band.kind and np.isnan(table.band.lower).any()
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
    idle = dict.fromkeys(
        summand.label for summand in model.summands if summand.is_idle and not summand.is_flag
    )
    if dropped := [label for label in idle if label not in tables]:
        yield f"{_named(dropped)}: no table, since the fit gives no effect."


def _named(terms: Sequence[str]) -> str:
    more = f" and {len(terms) - _MOST_NAMED:,} more" if len(terms) > _MOST_NAMED else ""
    return "; ".join(terms[:_MOST_NAMED]) + more


def _rounded_up(value: float) -> str:
    """Return a bound as text, rounded up to two significant digits so that it still holds."""
    if not 0 < value < math.inf:
        return "unknown" if value else "0"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit) * unit:.6g}"
