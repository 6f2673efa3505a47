"""A rating table: a base rate, and a table for each term."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from outfold.base.errors import ModelError, list_some
from outfold.base.reasons import Unavailable
from outfold.data.columns import MISSING_LEVEL
from outfold.data.frames import FrameKind, export_frame
from outfold.data.names import unused_name
from outfold.display.blocks import Block, blocks_html, blocks_text, frame_block
from outfold.display.numbers import short_text
from outfold.engine.additive import Additive, inverse_link
from outfold.final.contrasts import ModelAtBase
from outfold.final.grids import Axis, GridCells, Point
from outfold.final.predicting import PredictingModel
from outfold.final.rating_bands import Simplification
from outfold.final.rating_factors import TermTable, TermTables
from outfold.final.rating_lookup import PriceTable, TariffFit
from outfold.final.rating_notes import (
    accuracy_notes,
    balance_notes,
    base_notes,
    cost_notes,
    estimated_balance,
    line_notes,
    table_error,
)
from outfold.final.training_rows import TrainingSet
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
        largest_error: The most by which bands, zones and rounding move a price within the training
            range, as a share of it; under other links, on the link scale. It is 0 if the tables
            are exact.
        added_error: What the bands, zones and rounding that were asked for add to the loss on the
            training rows; None if those rows are not at hand.
        balance: Actual over expected on the training rows; None unless the response has a clearly
            positive total.
        frequency, severity: The tables of a product's two parts, on the same lines.
        factor, added: What ``rule`` multiplies the inverse link by, and then adds.
        step: What the lines were rounded to, if anything.
        base_lines: The position of the base levels' line in each table, if it has one.
        measures: The names of the columns after the keys. One that a key has ends in ``_``.
        zone: The name of the column that numbers a surface's zones, if any has them.
    """

    model: str
    link: str
    base: float
    base_levels: Mapping[str, Any]
    unseen: Mapping[str, float]
    intervals: Mapping[str, str | None]
    largest_error: float
    factor: float
    added: float
    step: float | None
    base_lines: Mapping[str, int | None]
    exposure: str | None
    frames: Mapping[str, pl.DataFrame]
    cells: Mapping[str, GridCells]
    measures: Sequence[str]
    zone: str | None
    kind: FrameKind
    balance: float | None = None
    added_error: float | None = None
    notes: Sequence[str] = ()
    frequency: "RatingTable | None" = None
    severity: "RatingTable | None" = None

    @cached_property
    def tables(self) -> dict[str, Any]:
        """A frame for each term by its text, of the kind that the data came in."""
        return {term: export_frame(frame, self.kind) for term, frame in self.frames.items()}

    @property
    def rule(self) -> str | None:
        """The spreadsheet's formula from ``total`` to a prediction; None under a log link."""
        if self.link == "log":
            return None
        factor = None if self.factor == 1 else repr(self.factor)
        return spelt_rule(self.link, "total", factor, repr(self.added) if self.added else None)

    @property
    def at_base(self) -> float:
        """The prediction at the base levels."""
        lines = (
            self.frames[term].get_column(self.measures[0])[line]
            for term, line in self.base_lines.items()
            if line is not None
        )
        if self.link == "log":
            return float(self.base * math.prod(lines))
        mean = inverse_link(self.link, np.array([self.base + sum(lines)])).item()
        return self.factor * mean + self.added

    @property
    def parts(self) -> dict[str, "RatingTable"]:
        """A product's ``frequency`` and ``severity``, by those names."""
        if self.frequency is None or self.severity is None:
            return {}
        return {"frequency": self.frequency, "severity": self.severity}

    def frames_with_parts(self, headings: Sequence[str]) -> dict[str, pl.DataFrame]:
        """Return each table with a product's frequency and severity as its last columns."""
        frames = dict(self.frames)
        for heading, part in zip(headings, self.parts.values(), strict=True):
            for term, frame in frames.items():
                values = pl.repeat(1.0, frame.height, eager=True)
                if term in part.frames:
                    values = part.frames[term].get_column(self.measures[0])
                frames[term] = frame.hstack([pl.Series(heading, values)])
        return frames

    def as_fit(self) -> TariffFit:
        """Return the model that prices rows by these very tables."""
        tables = tuple(
            PriceTable(
                term,
                cells.axes,
                cells.positions,
                self.frames[term].get_column(self.measures[0]).to_numpy(),
                self.unseen.get(term),
            )
            for term, cells in self.cells.items()
        )
        return TariffFit(self.link, self.base, tables, self.factor, self.added)

    def __repr__(self) -> str:
        return blocks_text(self.blocks())

    def _repr_html_(self) -> str:
        return blocks_html(self.blocks())

    @property
    def heading(self) -> str:
        """The base, and how to get a price from it."""
        per = "" if self.exposure is None else f" per unit of {self.exposure}"
        levels = [
            f"{name} = {short_text(value, 6, MISSING_LEVEL)}"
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
        if self.parts:
            frequency, severity = (short_text(part.base, 6) for part in self.parts.values())
            yield Block(text=f"That is a frequency of {frequency} times a severity of {severity}.")
        if tables:
            yield from self._table_blocks()
        if self.notes:
            yield Block("Notes", items=self.notes)

    def _table_blocks(self) -> Iterator[Block]:
        levels = pl.col(pl.String, pl.Categorical)
        headings = [unused_name(part, self.base_levels) for part in self.parts]
        for term, frame in list(self.frames_with_parts(headings).items())[:_MOST_TABLES]:
            interval = self.intervals[term]
            title = term if interval is None else f"{term} ({interval})"
            labelled = frame.with_columns(levels.cast(pl.String).fill_null(MISSING_LEVEL))
            yield frame_block(title, labelled, _MOST_LINES, len(self.measures) + len(headings))
        if len(self.frames) > _MOST_TABLES:
            yield Block(text=f"And {len(self.frames) - _MOST_TABLES:,} more tables.")


def no_rating_table(name: str, why: Unavailable) -> str:
    """Return the refusal of a model that is no sum of terms."""
    return f"The model {name!r} has no rating table: {why.reason}."


def rating_table(
    source: PredictingModel,
    at_base: ModelAtBase,
    simpler: Simplification,
    kind: FrameKind,
    training: TrainingSet | None,
) -> RatingTable:
    """Return a model's rating table. Any ``training`` rows measure what simplifying it costs."""
    name, inputs, exposure = source.name, list(source.inputs), source.exposure
    model, term_tables = at_base.model, TermTables(at_base, simpler)
    whole = _predictor_at(name, model, at_base.base)
    tables = {term: term_tables.table(term) for term in at_base.effect_inputs.tables}
    _require_separable(name, tables)
    builder = _TableBuilder(at_base, simpler, inputs, kind)
    rating = builder.table(name, whole, tables, exposure)
    balance, cost = at_base.effect_inputs.balance, None
    if simpler and training is not None:
        cost = training.cost_of(rating.as_fit(), source.fitted, inputs)
        balance = None if balance is None else balance / cost.total_ratio
    elif simpler:
        balance = estimated_balance(at_base.effect_inputs, tables, simpler)
    notes = [
        *accuracy_notes(simpler, tables, rating.largest_error),
        *(cost_notes(simpler, tables, cost) if simpler else ()),
        *balance_notes(model, balance, is_estimate=bool(simpler) and cost is None),
        *base_notes(builder.axes(tables).values(), at_base.base),
        *line_notes(model, tables, rating.unseen),
    ]
    added_error = None if cost is None else cost.loss - cost.model_loss
    rating = replace(
        rating, balance=balance, added_error=added_error if simpler else 0.0, notes=notes
    )
    if model.count_constant is None:
        return rating
    counts = tuple(part for part in model.parts if part.name == "count")

    def of_part(part: str, title: str, base: float, per: str | None) -> RatingTable:
        terms = (term for term in tables if part in term_tables.parts_in(term))
        part_tables = {term: term_tables.table(term, part) for term in terms}
        return builder.table(f"{name}: {title}", base, part_tables, per)

    claims = replace(model, parts=counts, constant=model.count_constant).predictor_at(at_base.base)
    return replace(
        rating,
        frequency=of_part("count", "frequency", claims, exposure),
        severity=of_part("size", "severity", whole - claims, None),
    )


@dataclass(frozen=True, eq=False)
class _TableBuilder:
    """Puts term tables together, for the whole of a model or for a part of it."""

    at_base: ModelAtBase
    simpler: Simplification
    inputs: Collection[str]
    kind: FrameKind

    @staticmethod
    def axes(tables: Mapping[str, TermTable]) -> dict[str, Axis]:
        """Return an axis of each column."""
        return {axis.column: axis for table in tables.values() for axis in table.cells.axes}

    def table(
        self, name: str, total: float, tables: Mapping[str, TermTable], exposure: str | None
    ) -> RatingTable:
        """Return the rating table whose base is a ``total`` on the link scale, with no notes."""
        model, base, simpler = self.at_base.model, self.at_base.base, self.simpler
        first = "relativity" if model.link == "log" else "effect"
        titles = (first, "lower", "upper", "weight", "zone")
        *measures, zone = (unused_name(title, self.inputs) for title in titles)
        total += sum(table.shift for table in tables.values())
        error = sum(table_error(table, simpler) for table in tables.values())
        return RatingTable(
            model=name,
            link=model.link,
            base=float(simpler.shown(total)),
            base_levels={
                column: axis.key_type.series(base[column])[0]
                for column, axis in self.axes(tables).items()
            },
            unseen={
                term: simpler.rounded(np.array([table.unseen])).item()
                for term, table in tables.items()
                if table.unseen is not None
            },
            intervals={term: table.band.kind for term, table in tables.items()},
            largest_error=float(simpler.shown(error) - simpler.shown(0.0)),
            factor=model.factor,
            added=model.added,
            step=simpler.step,
            base_lines={
                term: next(iter(np.flatnonzero(table.cells.holding(base)).tolist()), None)
                for term, table in tables.items()
            },
            exposure=exposure,
            frames={term: self._frame(table, measures, zone) for term, table in tables.items()},
            cells={term: table.cells for term, table in tables.items()},
            measures=measures,
            zone=zone if simpler.zones else None,
            kind=self.kind,
        )

    def _frame(self, table: TermTable, measures: Sequence[str], zone: str) -> pl.DataFrame:
        cells, simpler = table.cells, self.simpler
        columns = [
            keys.gather(index).alias(name)
            for axis, index in zip(cells.axes, cells.indices, strict=True)
            for name, keys in axis.key_columns().items()
        ]
        if table.merging is not None and table.merging.is_zoned:
            columns.append(pl.Series(zone, table.merging.shown + 1))
        ends = map(simpler.shown, (table.band.lower, table.band.upper))
        numbers = zip(measures, (simpler.rounded(table.values), *ends, cells.weight), strict=True)
        return pl.DataFrame([*columns, *(pl.Series(*pair, nan_to_null=True) for pair in numbers)])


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
    for sides in zip(*((table.unmerged or table).sides for table in tables.values()), strict=True):
        moved = {term: side for term, side in zip(tables, sides, strict=True) if side.any()}
        signs = np.unique(np.concatenate([[0], *moved.values()]))
        if len(moved) > 1 and len(signs) > 2:
            raise ModelError(
                f"The model {name!r} has no rating table: {list_some(moved)} together separate the "
                "outcomes, so their effects are infinite. Use ridge(), or fewer terms."
            )


def spelt_rule(link: str, total: str, factor: str | None, added: str | None) -> str:
    """Return the spreadsheet's formula from a total of effects to a prediction."""
    rule = INVERSE_LINKS[link].format(total)
    rule = rule if factor is None else f"{factor}*({rule})"
    return rule if added is None else f"{rule}+{added}"
