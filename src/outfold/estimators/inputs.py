"""The predictors as other libraries' estimators want them, encoded from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.frames import level_label
from outfold.engine.learner import Remark
from outfold.errors import ModelError
from outfold.models.linear import unseen_remarks
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula, term_label
from outfold.terms.nodes import Node

Encoding: TypeAlias = Literal["onehot", "ordinal", "raw"]

MOST_CODES = 255  # What scikit-learn's boosting accepts in one categorical column.
_MOST_CELLS = 1.5e9


@dataclass(frozen=True, eq=False)
class MatrixInputs:
    """Numeric columns, with each factor as dummies or as one column of codes.

    Columns follow the formula's terms. Levels are ordered by training weight, then by total
    response, so their names do not matter. An unseen level has the training mean of each dummy,
    or a NaN code.
    """

    encoder: Encoder
    ordinal: bool
    heaviest: tuple[Integers, ...]
    shares: Vector
    code_columns: list[int]

    @classmethod
    def learn(cls, formula: Formula, train: Dataset, *, ordinal: bool) -> "MatrixInputs":
        """Return the encoding for these training rows."""
        encoder, encoded = Encoder.learn(formula, train.features)
        design, weighted = encoded.design, train.weight * train.response
        shares = design.level_weights(train.weight) / train.weight.sum()
        totals = design.level_weights(weighted) / (np.abs(weighted).sum() or 1)
        # Rounding lets equal weights tie whatever the order in which they were added.
        keys = np.array([totals, -shares]).round(12)
        heaviest = tuple(np.lexsort(keys[:, run.span][:, :-1]) for run in design.coded)
        code_columns, before = [], 0
        for run in design.coded:
            if is_code := ordinal and run.values is None:
                code_columns.append(before + int((design.dense_at < run.start).sum()))
            before += 1 if is_code else run.width - 1
        return cls(encoder, ordinal, heaviest, shares, code_columns)

    def make(self, rows: Features) -> tuple[Matrix, tuple[Remark, ...]]:
        """Return the matrix, and remarks on any unseen levels."""
        design = self.encoder.encode(rows).design
        blocks = {at: [column] for at, column in zip(design.dense_at, design.dense, strict=True)}
        dummies = 0
        for run, order in zip(design.coded, self.heaviest, strict=True):
            if self.ordinal and run.values is None:
                code_of = np.full(run.width, np.nan)
                code_of[order] = np.minimum(np.arange(len(order)), MOST_CODES - 1)
                blocks[run.start] = [code_of[run.codes]]
                continue
            if design.size * (dummies := dummies + len(order)) > _MOST_CELLS:
                raise ModelError(
                    f"Dummies for {', '.join(self.encoder.columns_behind(run.start))} would take "
                    "over 12 GB. Use credibility() or band() for it, or boost()."
                )
            block = (run.codes == order[:, None]).astype(np.float64)
            block[:, run.codes == run.width - 1] = self.shares[run.span][order, None]
            blocks[run.start] = list(block if run.values is None else block * run.values)
        columns = [column for at in sorted(blocks) for column in blocks[at]]
        matrix = np.array(columns or [np.zeros(design.size)]).T
        return matrix, tuple(unseen_remarks(self.encoder, design, self.shares == 0, rows))


@dataclass(frozen=True, eq=False)
class FrameStyle:
    """The kind of table that the user gave, with its column types.

    With ``categorical``, text columns are handed on as categories.
    """

    kind: Literal["polars", "pandas", "numpy"] = "polars"
    types: Mapping[str, Any] = field(default_factory=dict)
    categorical: bool = False

    def make(self, columns: Mapping[str, Column]) -> Any:
        """Return the columns as the user's kind of table."""
        if self.kind == "numpy" and not any(isinstance(c, Factor) for c in columns.values()):
            return np.array(list(columns.values())).T
        if self.kind == "pandas":
            import pandas

            return pandas.DataFrame({name: self._pandas(name, c) for name, c in columns.items()})
        frame = pl.DataFrame([self._polars(name, c).alias(name) for name, c in columns.items()])
        return frame.to_numpy() if self.kind == "numpy" else frame

    def _polars(self, name: str, column: Column) -> pl.Series:
        own = self.types.get(name, pl.Null())
        if isinstance(column, Factor):
            categorical = self.categorical or isinstance(own, pl.Categorical | pl.Enum)
            kind = pl.Enum(column.levels) if categorical else pl.String
            return pl.Series(column.levels, dtype=kind).gather(column.codes)
        if isinstance(own, pl.Date | pl.Datetime):
            return pl.Series(_timestamps(column)).cast(own)
        return pl.Series(column).cast(own if own.is_integer() or own == pl.Boolean else pl.Float64)

    def _pandas(self, name: str, column: Column) -> Any:
        import pandas

        own = self.types.get(name)
        if not isinstance(column, Factor):
            kind = getattr(own, "kind", "f")
            if kind != "M":
                return pandas.Series(column, dtype=own if kind in "biu" else None)
            times, zone = pandas.Series(_timestamps(column)), getattr(own, "tz", None)
            return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)
        if str(own) != "category" and not self.categorical:
            labels = np.array(column.levels, dtype=object)[column.codes]
            return pandas.Series(labels, dtype=own if str(own).startswith("str") else object)
        original = {level_label(level): level for level in getattr(own, "categories", ())}
        categories = {**original, **{level: original.get(level, level) for level in column.levels}}
        place_of = {level: place for place, level in enumerate(categories)}
        codes = np.array([place_of[level] for level in column.levels])[column.codes]
        ordered = getattr(own, "ordered", False)
        return pandas.Categorical.from_codes(codes, list(categories.values()), ordered)


def _timestamps(days: Vector) -> Any:
    return np.round(days * 86_400e6).astype(np.int64).astype("M8[us]")


@dataclass(frozen=True, eq=False)
class RawInputs:
    """The formula's variables as a table, for estimators that do their own encoding."""

    formula: Formula
    style: FrameStyle
    learned: dict[Node, Any]

    @classmethod
    def learn(cls, formula: Formula, train: Dataset, style: FrameStyle) -> "RawInputs":
        """Return the inputs, with any knots and medians from these training rows."""
        if crossed := [term for term in formula.terms if len(term) > 1]:
            raise ModelError(
                f"{term_label(crossed[0])} cannot be passed as a raw column. "
                "List the columns with +, or use encode='onehot'."
            )
        evaluator = Evaluator(train.features)
        for variable in formula.variables:
            evaluator.variable(variable)
        filled = train.features.incomplete  # A median need not be a whole number.
        types = {name: kind for name, kind in style.types.items() if name not in filled}
        return cls(formula, replace(style, types=types), evaluator.learned)

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        """Return the table."""
        evaluator, columns = Evaluator(rows, dict(self.learned)), dict[str, Column]()
        for variable in self.formula.variables:
            value = evaluator.variable(variable)
            if isinstance(value, Factor) or value.ndim == 1:
                columns[variable.label] = value
            else:
                columns |= {f"{variable.label}[{j}]": own for j, own in enumerate(value, 1)}
        return self.style.make(columns or {"constant": np.zeros(len(rows))}), ()
