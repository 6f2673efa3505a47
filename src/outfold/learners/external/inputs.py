"""The predictors as other libraries' estimators want them, encoded from the training rows alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.errors import ModelError
from outfold.data.columns import (
    MISSING_LEVEL,
    Column,
    Factor,
    with_levels,
)
from outfold.data.dataset import Dataset, Features
from outfold.engine.fitted import Remark
from outfold.learners.external.frame_columns import (
    is_whole,
    labels_of,
    pandas_column,
    polars_column,
)
from outfold.learners.linear.fit import unseen_remarks
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula, term_label
from outfold.terms.nodes import Name, Node, columns_in

Encoding: TypeAlias = Literal["onehot", "ordinal", "raw"]
Shape: TypeAlias = Literal["table", "texts", "records"]

MOST_CODES = 255  # What scikit-learn's boosting accepts in one categorical column.
_MOST_CELLS = 1.5e9  # Of dummies: 12 GB.


class Inputs(Protocol):
    """What was learned from the training rows in order to make ``X`` for any rows."""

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
class FrameStyle:
    """The kind of table that the user gave, with its column types.

    ``labels`` are the pandas column names that were not text, and ``array_type`` is the type of a
    numeric matrix.
    """

    kind: Literal["polars", "pandas", "numpy"] = "polars"
    types: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)
    array_type: Any = None

    def make(
        self, columns: Mapping[str, Column], dates: frozenset[str], *, categorical: bool = False
    ) -> Any:
        """Return the columns as the user's kind of table; with ``categorical``, text as categories.

        The columns in ``dates`` hold days since 1970.
        """
        has_factors = any(isinstance(column, Factor) for column in columns.values())
        if self.kind == "pandas":
            return self._pandas(columns, dates, categorical)
        if self.kind == "numpy" and not has_factors:
            return self._matrix(columns)
        if self.kind == "numpy" and not categorical:
            cells = [
                labels_of(column, np.nan) if isinstance(column, Factor) else column
                for column in columns.values()
            ]
            return np.array(cells, dtype=object).T
        return pl.DataFrame(
            polars_column(column, self.types.get(name), categorical=categorical).alias(name)
            for name, column in columns.items()
        )

    def _matrix(self, columns: Mapping[str, Column]) -> Any:
        matrix = np.array(list(columns.values())).T
        if self.array_type is None or not columns.keys() <= self.types.keys():
            return matrix
        if self.array_type.kind == "f":
            return matrix.astype(self.array_type, copy=False)
        if not np.isfinite(matrix).all() or not is_whole(matrix):
            return matrix
        converted = matrix.astype(self.array_type)
        return converted if np.array_equal(converted, matrix) else matrix

    def _pandas(
        self, columns: Mapping[str, Column], dates: frozenset[str], categorical: bool
    ) -> Any:
        import pandas

        series = {
            name: pandas_column(
                column, self.types.get(name), categorical=categorical, dated=name in dates
            )
            for name, column in columns.items()
        }
        frame = pandas.DataFrame(series)
        # scikit-learn refuses a mix of text and other names.
        if columns.keys() <= self.labels.keys():
            frame.columns = [self.labels[name] for name in columns]
        return frame

    def with_plain_types(self) -> "FrameStyle":
        """Return the style without the types that only a column picker would understand."""
        types = {name: dtype for name, dtype in self.types.items() if _is_plain(dtype)}
        return replace(self, types=types)


def _is_plain(dtype: Any) -> bool:
    if isinstance(dtype, pl.DataType):
        return not dtype.is_temporal()
    return str(dtype) == "category" or (isinstance(dtype, np.dtype) and dtype.kind in "biuf")


@dataclass(frozen=True, eq=False)
class Variables:
    """A formula's variables as columns, with any knots and medians from the training rows.

    With ``keeps_gaps``, a variable is missing where a column behind it is.
    """

    formula: Formula
    keeps_gaps: bool
    learned: dict[Node, Any]
    dates: frozenset[str]
    layout: InputLayout

    @classmethod
    def learn(cls, formula: Formula, train: Features, *, keeps_gaps: bool) -> "Variables":
        """Return the variables, refusing an interaction."""
        if crossed := [term for term in formula.terms if len(term) > 1]:
            raise ModelError(
                f"{term_label(crossed[0])} cannot be passed as a raw column. "
                "List the columns with +, or use encode='onehot'."
            )
        evaluator, terms, factors = Evaluator(train), list[str](), set[str]()
        for variable in formula.variables:
            value = evaluator.variable(variable)
            if isinstance(value, Factor):
                factors.add(variable.label)
            is_one_column = isinstance(value, Factor) or value.ndim == 1
            terms += [variable.label] * (1 if is_one_column else len(value))
        layout = InputLayout(tuple(terms) or ("",), frozenset(factors), is_table=True)
        return cls(formula, keeps_gaps, evaluator.learned, train.dates, layout)

    def columns(self, rows: Features) -> dict[str, Column]:
        """Return each variable's column by name. A basis gives several."""
        evaluator, columns = Evaluator(rows, dict(self.learned)), dict[str, Column]()
        for variable in self.formula.variables:
            value = evaluator.variable(variable)
            if self.keeps_gaps:
                value = _with_gaps(value, variable, rows)
            if isinstance(value, Factor) or value.ndim == 1:
                columns[variable.label] = value
            else:
                for number, column in enumerate(value, 1):
                    columns[f"{variable.label}[{number}]"] = column
        return columns or {"constant": np.zeros(len(rows))}


def _with_gaps(value: Any, variable: Node, rows: Features) -> Any:
    """Return a variable's value with the gaps that were filled put back."""
    if not isinstance(value, Factor):
        if isinstance(variable, Name):
            return rows.columns[variable.name]
        gaps = find_gaps(rows, columns_in(variable))
        return value if gaps is None else np.where(gaps, np.nan, value)
    if (gaps := find_gaps(rows, columns_in(variable))) is not None:
        value = replace(value, codes=np.where(gaps, -1, value.codes.astype(np.intp)))
    if MISSING_LEVEL not in value.levels:
        return value
    return with_levels(value, tuple(level for level in value.levels if level != MISSING_LEVEL))


@dataclass(frozen=True, eq=False)
class RawInputs:
    """The variables as the user gave them, for a model that does its own encoding.

    ``shape`` is a table, one list of texts, or a list with a dict for each row.
    """

    variables: Variables
    style: FrameStyle
    shape: Shape = "table"
    categorical: bool = False

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        columns = self.variables.columns(rows)
        if self.shape == "texts":
            return self._texts(columns), ()
        if self.shape == "records":
            records = FrameStyle().make(columns, frozenset()).iter_rows(named=True)
            return [
                {name: value for name, value in record.items() if value is not None}
                for record in records
            ], ()
        return self.style.make(columns, self.variables.dates, categorical=self.categorical), ()

    def _texts(self, columns: Mapping[str, Column]) -> Any:
        (name, column), *others = columns.items()
        if others or not isinstance(column, Factor):
            raise ModelError(
                f"A text vectorizer takes one column of text, and would get {', '.join(columns)}. "
                "Name that column in the formula, or pick it with a ColumnTransformer."
            )
        texts = labels_of(column, "")
        if self.style.kind != "pandas":
            return texts.tolist()
        import pandas

        return pandas.Series(texts, name=name)


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """A precomputed kernel or distance: each row against the training rows, by input position."""

    whole_rows: Inputs
    training_rows: Integers

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        return self.whole_rows.make(rows)[0][:, self.training_rows], ()
