"""The predictors as other libraries' estimators want them, encoded from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.arrays import Integers, Matrix, Vector
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Remark
from outfold.errors import ModelError
from outfold.formula.encoder import Encoder
from outfold.formula.evaluate import Evaluator
from outfold.formula.nodes import Node
from outfold.formula.terms import Formula, term_label
from outfold.models.linear import unseen_remarks
from outfold.solvers.design import Design

Encoding: TypeAlias = Literal["onehot", "ordinal", "raw"]

MOST_CODES = 255  # What scikit-learn's boosting accepts in one categorical column.
_MOST_CELLS = 1.5e9


@dataclass(frozen=True, eq=False)
class MatrixInputs:
    """Numeric columns, with each factor as dummies or as one column of codes.

    Levels are ordered by training weight, so their names do not matter. An unseen level has the
    training mean of each dummy, or a NaN code.
    """

    encoder: Encoder
    ordinal: bool
    heaviest: tuple[Integers, ...]
    shares: Vector

    @classmethod
    def learn(cls, formula: Formula, train: Dataset, *, ordinal: bool) -> "MatrixInputs":
        """Return the encoding for these training rows."""
        encoder, encoded = Encoder.learn(formula, train.features)
        shares = encoded.design.level_weights(train.weight) / train.weight.sum()
        # Rounding lets equal weights tie whatever the order in which they were added.
        ranks = (-shares[run.span][:-1].round(12) for run in encoded.design.coded)
        return cls(encoder, ordinal, tuple(np.argsort(r, kind="stable") for r in ranks), shares)

    def code_columns(self, design: Design) -> list[int]:
        """Return the positions of the columns that hold codes."""
        coded = [run for run in design.coded if run.values is None and self.ordinal]
        return list(range(len(design.dense), len(design.dense) + len(coded)))

    def make(self, rows: Features) -> tuple[Matrix, tuple[Remark, ...]]:
        """Return the matrix, and remarks on any unseen levels."""
        design = self.encoder.encode(rows).design
        codes, dummies = list[Vector](), list[Vector]()
        for run, order in zip(design.coded, self.heaviest, strict=True):
            if self.ordinal and run.values is None:
                code_of = np.full(run.width, np.nan)
                code_of[order] = np.minimum(np.arange(len(order)), MOST_CODES - 1)
                codes.append(code_of[run.codes])
                continue
            if design.size * (len(dummies) + len(order)) > _MOST_CELLS:
                raise ModelError(
                    f"Dummies for {', '.join(self.encoder.columns_behind(run.start))} would take "
                    "over 12 GB. Use credibility() or band() for it, or boost()."
                )
            block = (run.codes == order[:, None]).astype(np.float64)
            block[:, run.codes == run.width - 1] = self.shares[run.span][order, None]
            dummies += list(block if run.values is None else block * run.values)
        matrix = np.array([*design.dense, *codes, *dummies] or [np.zeros(design.size)]).T
        return matrix, tuple(unseen_remarks(self.encoder, design, self.shares == 0, rows))


@dataclass(frozen=True, eq=False)
class FrameStyle:
    """The kind of table that the user gave, with its column types."""

    kind: Literal["polars", "pandas", "numpy"] = "polars"
    types: Mapping[str, Any] = field(default_factory=dict)

    def make(self, columns: Mapping[str, Column]) -> Any:
        """Return the columns as the user's kind of table."""
        if self.kind == "numpy" and not any(isinstance(c, Factor) for c in columns.values()):
            return np.array(list(columns.values())).T
        if self.kind == "pandas":
            import pandas

            return pandas.DataFrame({name: self._pandas(name, c) for name, c in columns.items()})
        frame = pl.DataFrame([self._polars(name, column) for name, column in columns.items()])
        return frame.to_numpy() if self.kind == "numpy" else frame

    def _polars(self, name: str, column: Column) -> pl.Series:
        own = self.types.get(name, pl.Null())
        if isinstance(column, Factor):
            series = pl.Series(name, column.levels, pl.String).gather(column.codes)
            return (
                series.cast(pl.Categorical) if isinstance(own, pl.Categorical | pl.Enum) else series
            )
        if isinstance(own, pl.Date | pl.Datetime):
            return pl.Series(name, _timestamps(column)).cast(own)
        return pl.Series(name, column).cast(
            own if own.is_integer() or own == pl.Boolean else pl.Float64
        )

    def _pandas(self, name: str, column: Column) -> Any:
        import pandas

        own = self.types.get(name)
        if not isinstance(column, Factor):
            kind = getattr(own, "kind", "f")
            return (
                _timestamps(column)
                if kind == "M"
                else pandas.Series(column, dtype=own if kind in "biu" else None)
            )
        if str(own) != "category":
            return pandas.Series(np.array(column.levels, dtype=object)[column.codes], dtype=own)
        original = {str(level): level for level in getattr(own, "categories", ())}
        levels = [original.get(level, level) for level in column.levels]
        categories = list(dict.fromkeys([*original.values(), *levels]))
        return pandas.Categorical(np.array(levels, dtype=object)[column.codes], categories)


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
