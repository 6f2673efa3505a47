"""A rating table: a base rate, and a table for each term."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from outfold.arrays import Vector
from outfold.data.frames import FrameKind, export_frame
from outfold.data.names import unused_name
from outfold.effects.additive import Additive
from outfold.effects.base import model_base, read_base
from outfold.effects.contrasts import Reading
from outfold.effects.display import Block, as_html, as_text, cell, frame_block
from outfold.effects.evidence import Evidence
from outfold.effects.grids import Axis, Point
from outfold.effects.rating_notes import accuracy_notes, balance_notes, base_notes, line_notes
from outfold.effects.tabulation import Tabulation, TermTable
from outfold.errors import ModelError, list_some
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
_MOST_LINES, _MOST_TABLES = 12, 40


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
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())

    @property
    def heading(self) -> str:
        """The base, and how to get a price from it."""
        per = "" if self.exposure is None else f" per unit of {self.exposure}"
        levels = [
            f"{name} = {cell(value, 15, '(missing)')}" for name, value in self.base_levels.items()
        ]
        at = f" at {', '.join(levels[:_MOST_TABLES])}" if levels else ""
        at += ", ..." * (len(levels) > _MOST_TABLES)
        if self.rule is None:
            return (
                f"Base rate {cell(self.base, 6)}{per}{at}. Multiply it by a risk's relativity in "
                "each table."
            )
        rule = "" if self.rule == "total" else f" The prediction{per} is {self.rule}."
        return (
            f"Base {cell(self.base, 6)}{at}. Add a risk's effect in each table to get its "
            f"total.{rule}"
        )

    def blocks(self, *, tables: bool = True) -> Iterator[Block]:
        """Yield what is shown of it."""
        yield Block(f"Rating table of {self.model}", self.heading)
        for term, frame in list(self.frames.items())[: _MOST_TABLES * tables]:
            interval = self.intervals[term]
            yield frame_block(
                term if interval is None else f"{term} ({interval})", frame, _MOST_LINES
            )
        if tables and len(self.frames) > _MOST_TABLES:
            yield Block("", f"And {len(self.frames) - _MOST_TABLES:,} more tables.")
        if self.notes:
            yield Block("Notes", items=self.notes)


def no_rating_table(name: str, why: str) -> str:
    """Return the refusal of a model that is no sum of terms."""
    return f"The model {name!r} has no rating table: {why}."


def rating_table(
    name: str,
    model: Additive,
    evidence: Evidence,
    given: Any,
    inputs: Collection[str],
    exposure: str | None,
    kind: FrameKind,
) -> RatingTable:
    """Return the rating table from the base levels that are ``given``, and else the heaviest."""
    grids = list(evidence.tables.values())
    chosen = read_base({} if given is None else given, grids, inputs)
    base = model_base(model, evidence, chosen)
    tabulation = Tabulation(Reading(model, evidence, base))
    at_base = _predictor_at(name, model, base)
    tables = {term: tabulation.table(term) for term in evidence.tables}
    _require_separable(name, tables)
    axes = {axis.column: axis for table in tables.values() for axis in table.cells.axes}

    def shown(values: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(values) if model.link == "log" else values

    first = "relativity" if model.link == "log" else "effect"
    measures = [unused_name(one, list(inputs)) for one in (first, "lower", "upper", "weight")]
    frames = {}
    for term, table in tables.items():
        numbers = (*map(shown, (table.values, *table.spread[:2])), table.cells.weight)
        frames[term] = _frame(table, dict(zip(measures, numbers, strict=True)))
    error = sum(table.error for table in tables.values())
    error = float(shown(error) - shown(0.0))
    unseen = {t: float(shown(one.unseen)) for t, one in tables.items() if one.unseen is not None}
    return RatingTable(
        name,
        model.link,
        float(shown(at_base)),
        {column: axis.key_type.series(base[column])[0] for column, axis in axes.items()},
        unseen,
        {term: table.spread.kind for term, table in tables.items()},
        error,
        evidence.balance,
        [
            *accuracy_notes(model, tables, error),
            *balance_notes(model, evidence.balance),
            *base_notes(axes.values(), base),
            *line_notes(model, tables, unseen),
        ],
        _rule(model),
        model.mean(at_base),
        {
            term: next(iter(np.flatnonzero(table.cells.holding(base)).tolist()), None)
            for term, table in tables.items()
        },
        exposure,
        frames,
        {term: table.cells.axes for term, table in tables.items()},
        measures,
        kind,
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
    if model.link == "log":
        return None
    rule = INVERSE_LINKS[model.link].format("total")
    if model.factor != 1:
        rule = f"{model.factor!r}*({rule})"
    return f"{rule}+{model.added!r}" if model.added else rule
