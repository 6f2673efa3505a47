"""The predictors as a matrix for other libraries, encoded from the training rows alone."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import DataError, ModelError
from outfold.data.dataset import Dataset, Features
from outfold.engine.fitted import Remark
from outfold.learners.linear.fit import unseen_remarks
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

Encoding: TypeAlias = Literal["onehot", "ordinal", "raw"]

STAND_IN = "(matrix)"
"""The name of the constant column that stands for a stored ``X``."""
MOST_CODES = 255  # What scikit-learn's boosting accepts in one categorical column.
_MOST_CELLS = 1.5e9  # Of dummies: 12 GB.


class Inputs(Protocol):
    """What was learned from the training rows in order to make ``X`` for any rows."""

    @property
    def layout(self) -> "InputLayout | None":
        """The terms behind the columns of ``X``; None if it is the user's own matrix."""

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        """Return ``X``, and remarks on any unseen levels."""


@dataclass(frozen=True)
class InputLayout:
    """The label of the term behind each column of ``X``, and those terms that hold a factor.

    A table has the user's names and factors. A matrix has no names, and factors coded as numbers.
    """

    terms: tuple[str, ...]
    factors: frozenset[str]
    is_table: bool

    @property
    def coded_factors(self) -> frozenset[str]:
        """The terms whose columns are dummies or codes."""
        return frozenset() if self.is_table else self.factors


def find_gaps(rows: Features, columns: Iterable[str]) -> Mask | None:
    """Return the rows that lack a number in any of the columns; None if none can."""
    incomplete = [name for name in columns if name in rows.incomplete]
    if not incomplete:
        return None
    gaps = [np.isnan(np.asarray(rows.columns[name])) for name in incomplete]
    return np.asarray(np.any(gaps, axis=0))


@dataclass(frozen=True, eq=False)
class MatrixInputs:
    """Numeric columns, with each factor as dummies or, given ``most_codes``, as one of codes.

    Columns follow the formula's terms. Levels are ordered by training weight, then by total
    response, so their names do not matter. An unseen level has the training mean of each dummy,
    or a NaN code. With ``keeps_gaps``, a term is NaN where a number behind it is missing.
    With ``flags_once``, a factor of two levels has a dummy only for the lighter, and so counts as
    much as 0 and 1 do. ``order`` rearranges the columns, if it is given.
    """

    encoder: Encoder
    most_codes: int | None
    keeps_gaps: bool
    heaviest: tuple[Integers, ...]
    shares: Vector
    code_columns: list[int]
    term_of_column: Integers
    factor_terms: frozenset[int]
    order: Integers | None = None

    @classmethod
    def learn(
        cls,
        formula: Formula,
        train: Dataset,
        *,
        most_codes: int | None = None,
        keeps_gaps: bool = False,
        flags_once: bool = False,
    ) -> "MatrixInputs":
        """Return the encoding for these training rows."""
        encoder, encoded = Encoder.learn(formula, train.features)
        design, weighted = encoded.design, train.weight * train.response
        shares = design.level_weights(train.weight) / train.weight.sum()
        totals = design.level_weights(weighted) / (np.abs(weighted).sum() or 1)
        # Rounding lets equal weights tie whatever the order in which they were added.
        keys = np.array([totals, -shares]).round(12)
        heaviest = tuple(np.lexsort(keys[:, run.span][:, :-1]) for run in design.coded)
        if flags_once:
            heaviest = tuple(
                levels[1:] if len(levels) == 2 and run.values is None else levels
                for run, levels in zip(design.coded, heaviest, strict=True)
            )
        widths, coded = np.zeros(design.width, dtype=np.intp), []
        widths[design.dense_at] = 1
        for run, levels in zip(design.coded, heaviest, strict=True):
            is_coded = most_codes is not None and run.values is None
            widths[run.start] = 1 if is_coded else len(levels)
            if is_coded:
                coded.append(run.start)
        code_columns = (np.cumsum(widths) - 1)[coded].tolist()
        term_of_column = np.repeat(encoder.term_of, widths)
        factors = frozenset(int(encoder.term_of[run.start]) for run in design.coded)
        return cls(
            encoder, most_codes, keeps_gaps, heaviest, shares, code_columns, term_of_column, factors
        )

    @property
    def layout(self) -> InputLayout:
        """The terms behind the columns. With no terms, there is one column of zeros."""
        labels = self.encoder.formula.labels
        terms = tuple(labels[term] for term in self.term_of_column) or ("",)
        return InputLayout(
            terms, frozenset(labels[term] for term in self.factor_terms), is_table=False
        )

    def with_first(self, columns: Sequence[int]) -> "MatrixInputs":
        """Return the encoding with the given columns moved to the front."""
        order = np.argsort(~np.isin(range(len(self.term_of_column)), columns), kind="stable")
        code_columns = np.flatnonzero(np.isin(order, self.code_columns)).tolist()
        terms = self.term_of_column[order]
        return replace(self, order=order, code_columns=code_columns, term_of_column=terms)

    def make(self, rows: Features) -> tuple[Matrix, tuple[Remark, ...]]:
        design = self.encoder.encode(rows).design
        blocks = {
            start: [column] for start, column in zip(design.dense_at, design.dense, strict=True)
        }
        dummies = 0
        for run, order in zip(design.coded, self.heaviest, strict=True):
            if self.most_codes is not None and run.values is None:
                code_of = np.full(run.width, np.nan)
                code_of[order] = np.minimum(np.arange(len(order)), self.most_codes - 1)
                blocks[run.start] = [code_of[run.codes]]
                continue
            dummies += len(order)
            if design.size * dummies > _MOST_CELLS:
                raise ModelError(
                    f"Dummies for {', '.join(self.encoder.columns_behind(run.start))} would take "
                    "over 12 GB. Use credibility() or band() for it, or boost()."
                )
            block = (run.codes == order[:, None]).astype(np.float64)
            block[:, run.codes == run.width - 1] = self.shares[run.span][order, None]
            blocks[run.start] = list(block if run.values is None else block * run.values)
        if self.keeps_gaps and rows.incomplete:
            for start, columns in blocks.items():
                if (gaps := find_gaps(rows, self.encoder.columns_behind(start))) is not None:
                    blocks[start] = [np.where(gaps, np.nan, column) for column in columns]
        columns = [column for start in sorted(blocks) for column in blocks[start]]
        if self.order is not None:
            columns = [columns[position] for position in self.order]
        matrix = np.array(columns or [np.zeros(design.size)]).T
        return matrix, tuple(unseen_remarks(self.encoder, design, self.shares == 0, rows))


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """A precomputed kernel or distance: each row against the training rows, by input position."""

    whole_rows: Inputs
    training_rows: Integers
    layout = None

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        return self.whole_rows.make(rows)[0][:, self.training_rows], ()


@dataclass(frozen=True, eq=False)
class StoredInputs:
    """The study's own copy of a sparse ``X``, or of one with more than two dimensions.

    No table can hold it. The study's gets one constant column, and rows are taken by position.
    """

    matrix: Any
    layout = None

    @classmethod
    def of(cls, data: Any) -> "StoredInputs":
        """Return a copy of the data from which rows can be taken quickly."""
        return cls(data.tocsr(copy=True) if is_sparse(data) else data.copy())

    def stand_in(self) -> pl.DataFrame:
        """Return the table that stands for the matrix."""
        return pl.DataFrame({STAND_IN: np.zeros(self.matrix.shape[0])})

    def features(self) -> Features:
        """Return all rows, such that a model fitted to another matrix predicts these."""
        count = self.matrix.shape[0]
        features = Features({STAND_IN: np.zeros(count)}, np.arange(count))
        features.memo[StoredInputs] = self
        return features

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        matrix = rows.memo.get(StoredInputs, self).matrix
        if matrix.shape[1:] != self.matrix.shape[1:]:
            raise DataError(
                f"The model was fitted to an X of shape {self.matrix.shape}, and this one has "
                f"shape {matrix.shape}. Pass the same columns, in the same order."
            )
        return matrix[rows.rows], ()


def is_sparse(data: Any) -> bool:
    """Return whether the data is one of SciPy's sparse matrices or arrays."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def needs_storing(data: Any) -> bool:
    """Return whether the data is an ``X`` that no table can hold."""
    return is_sparse(data) or (isinstance(data, np.ndarray) and data.ndim > 2)
