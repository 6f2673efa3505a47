"""Choosing the form of ``X`` for the user's model: a matrix, categories, or as it was stored.

No table can hold a sparse matrix, or an array of more than two dimensions. Such an ``X`` is stored.
The study's table gets one constant column in its stead, and rows are taken from it by position.
"""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from outfold.base.arrays import Mask
from outfold.base.errors import DataError, ModelError
from outfold.data.columns import Column, Factor, with_levels
from outfold.data.dataset import Dataset, Features
from outfold.engine.fitted import Remark
from outfold.learners.external.input_tags import InputTags
from outfold.learners.external.inputs import (
    MOST_CODES,
    Encoding,
    FrameStyle,
    InputLayout,
    Inputs,
    KernelInputs,
    MatrixInputs,
    RawInputs,
    Variables,
)
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula
from outfold.terms.nodes import columns_in

_REFUSED_IN_NAMES = re.compile(r'[\[\]<>{}":,]')

STAND_IN = "(matrix)"
"""The name of the constant column that stands for a stored ``X``."""


@dataclass(frozen=True, eq=False)
class StoredInputs:
    """The study's own copy of ``X``."""

    matrix: Any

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


@dataclass(frozen=True, eq=False)
class InputChooser:
    """What the model needs, and what the user gave.

    With no ``encoding``, only what the model cannot take is encoded. ``as_given`` says that the
    user passed ``X`` and ``y`` and wrote no formula, and ``input_rows`` how many rows ``X`` had.
    """

    encoding: Encoding | None
    needs: InputTags
    style: FrameStyle
    input_rows: int
    as_given: bool = False
    stored: StoredInputs | None = None

    def learn(self, formula: Formula, train: Dataset, *, keeps_gaps: bool) -> Inputs:
        """Return the inputs for these training rows."""
        if not self.needs.pairwise:
            return self.stored or self._from_table(formula, train, keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        whole_rows = self.stored or RawInputs(variables, FrameStyle("numpy"))
        return KernelInputs(whole_rows, train.features.rows)

    def check(self, formula: Formula, data: Dataset, *, keeps_gaps: bool) -> list[str]:
        """Refuse columns that cannot be put in the model's form. Return their names."""
        width = self.stored.matrix.shape[1] if self.stored else len(formula.terms)
        if self.needs.pairwise and width != self.input_rows:
            raise ModelError(
                f"A precomputed kernel or distance needs a column for each of the "
                f"{self.input_rows:,} rows, and X has {width:,}. Pass the square matrix."
            )
        if self.stored is None and not self.needs.pairwise:
            if self._choose_encoding(formula, data, keeps_gaps) != "raw":
                check_width(formula, data.features)
            else:
                inputs = self._from_table(formula, data, keeps_gaps)
                inputs.make(data.features.take(slice(1)))
                if isinstance(inputs, CategoryInputs) and not self.as_given:
                    check_width(formula, data.features)
        return [variable.label for variable in formula.variables]

    def _choose_encoding(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Encoding:
        needs = self.needs
        if self.encoding is not None:
            return self.encoding
        if self._wants_users_table():
            return "raw"
        if not (self.as_given or needs.most_levels) or any(len(term) > 1 for term in formula.terms):
            return "onehot"
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        columns = variables.columns(train.features).values()
        levels = [len(column.levels) for column in columns if isinstance(column, Factor)]
        if levels and (not needs.most_levels or max(levels) > needs.most_levels):
            return "onehot"
        return "raw"

    def _wants_users_table(self) -> bool:
        return self.needs.picks_columns or (self.as_given and self.needs.starts_unfamiliar)

    def _from_table(self, formula: Formula, train: Dataset, keeps_gaps: bool) -> Inputs:
        needs, encoding = self.needs, self._choose_encoding(formula, train, keeps_gaps)
        if encoding != "raw":
            most_codes = MOST_CODES if encoding == "ordinal" else None
            return MatrixInputs.learn(formula, train, most_codes=most_codes, keeps_gaps=keeps_gaps)
        variables = Variables.learn(formula, train.features, keeps_gaps=keeps_gaps)
        style = self.style
        if not keeps_gaps:  # A median need not be a whole number.
            filled = train.features.incomplete - train.features.dates
            types = {name: dtype for name, dtype in style.types.items() if name not in filled}
            style = replace(style, types=types)
        if self._wants_users_table() or (self.encoding == "raw" and not needs.most_levels):
            return RawInputs(variables, style, needs.shape, needs.any_takes_categories)
        return CategoryInputs.learn(variables, train.features, style, needs)


def layout_of(inputs: Inputs) -> InputLayout | None:
    """Return the terms behind the columns of ``X``; None if it is the user's own matrix."""
    if isinstance(inputs, MatrixInputs):
        return inputs.layout
    return inputs.variables.layout if isinstance(inputs, RawInputs | CategoryInputs) else None


@dataclass(frozen=True, eq=False)
class CategoryInputs:
    """The variables in the user's kind of table, with the same categories in every table made.

    ``seen`` holds each factor's training levels, the commonest first.
    """

    variables: Variables
    style: FrameStyle
    needs: InputTags
    categories: Mapping[str, tuple[str, ...]]
    seen: Mapping[str, tuple[str, ...]]

    @classmethod
    def learn(
        cls, variables: Variables, train: Features, style: FrameStyle, needs: InputTags
    ) -> "CategoryInputs":
        """Return the inputs, with the categories of these training rows."""
        categories, seen = {}, {}
        for name, column in variables.columns(train).items():
            if isinstance(column, Factor):
                counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))
                commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
                seen[name] = tuple(column.levels[code] for code in commonest)
                categories[name] = column.levels
        style = style.with_plain_types()
        if "glum" in needs.libraries and style.kind != "pandas" and seen:
            style = FrameStyle("pandas")  # glum cannot read the categories of polars 2.
        if needs.full_rank:
            types = {name: dtype for name, dtype in style.types.items() if name not in seen}
            style, categories = replace(style, types=types), seen
        return cls(variables, style, needs, categories, seen)

    def make(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        columns, remarks = self.variables.columns(rows), []
        sources = {variable.label: variable for variable in self.variables.formula.variables}
        for name, column in columns.items():
            if not isinstance(column, Factor):
                continue
            unseen = (with_levels(column, self.seen[name]).codes < 0) & (column.codes >= 0)
            if unseen.any():
                behind = tuple(columns_in(sources[name]))
                remarks.append(Remark("unseen_level", behind, rows.rows[unseen]))
            columns[name] = self._in_categories(name, column)
        style = self.style
        if self.needs.libraries & {"lightgbm", "xgboost"}:
            columns, style = _with_safe_names(columns, style)
        return style.make(columns, frozenset(), categorical=True), tuple(remarks)

    def _in_categories(self, name: str, factor: Factor) -> Factor:
        """Return the factor with new levels and gaps in a form that the library accepts."""
        if self.needs.libraries == {"catboost"}:
            return factor.with_missing_level() if (factor.codes < 0).any() else factor
        factor = with_levels(factor, self.categories[name])
        if not self.needs.libraries & {"glum", "catboost"}:
            return factor
        gaps: Mask = factor.codes < 0
        commonest = factor.levels.index(self.seen[name][0])
        return replace(factor, codes=np.where(gaps, commonest, factor.codes))


def _with_safe_names(
    columns: dict[str, Column], style: FrameStyle
) -> tuple[dict[str, Column], FrameStyle]:
    """Return the columns and their style, without the signs that boosters refuse in names."""
    renamed, types = dict[str, Column](), dict(style.types)
    for name, column in columns.items():
        safe = _REFUSED_IN_NAMES.sub("_", name)
        while safe != name and (safe in columns or safe in renamed):
            safe += "_"
        renamed[safe] = column
        if name in style.types:
            types[safe] = style.types[name]
    return renamed, replace(style, types=types)


def is_sparse(data: Any) -> bool:
    """Return whether the data is one of SciPy's sparse matrices or arrays."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def needs_storing(data: Any) -> bool:
    """Return whether the data is an ``X`` that no table can hold."""
    return is_sparse(data) or (isinstance(data, np.ndarray) and data.ndim > 2)
