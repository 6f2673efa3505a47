"""The predictors as the kind of table that the user gave, with its polars or pandas types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from outfold.base.arrays import Mask, Vector
from outfold.base.errors import ModelError
from outfold.data.columns import (
    MICROSECONDS_PER_DAY,
    MISSING_LEVEL,
    Column,
    Factor,
    level_label,
    with_levels,
)
from outfold.data.dataset import Features
from outfold.engine.fitted import Remark
from outfold.learners.external.inputs import InputLayout, find_gaps
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula, term_label
from outfold.terms.nodes import Name, Node, columns_in

Shape: TypeAlias = Literal["table", "texts", "records"]

_REFUSED_IN_NAMES = re.compile(r'[\[\]<>{}":,]')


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
                _labels_of(column, np.nan) if isinstance(column, Factor) else column
                for column in columns.values()
            ]
            return np.array(cells, dtype=object).T
        return pl.DataFrame(
            _polars_column(column, self.types.get(name), categorical=categorical).alias(name)
            for name, column in columns.items()
        )

    def _matrix(self, columns: Mapping[str, Column]) -> Any:
        matrix = np.array(list(columns.values())).T
        if self.array_type is None or not columns.keys() <= self.types.keys():
            return matrix
        if self.array_type.kind == "f":
            return matrix.astype(self.array_type, copy=False)
        if not np.isfinite(matrix).all() or not _is_whole(matrix):
            return matrix
        converted = matrix.astype(self.array_type)
        return converted if np.array_equal(converted, matrix) else matrix

    def _pandas(
        self, columns: Mapping[str, Column], dates: frozenset[str], categorical: bool
    ) -> Any:
        import pandas

        series = {
            name: _pandas_column(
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

    @property
    def layout(self) -> InputLayout:
        return self.variables.layout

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
        texts = _labels_of(column, "")
        if self.style.kind != "pandas":
            return texts.tolist()
        import pandas

        return pandas.Series(texts, name=name)


@dataclass(frozen=True, eq=False)
class CategoryInputs:
    """The variables in the user's kind of table, with the same categories in every table made.

    ``seen`` holds each factor's training levels, the commonest first. ``libraries`` are those of
    the estimators that receive the table.
    """

    variables: Variables
    style: FrameStyle
    libraries: frozenset[str]
    categories: Mapping[str, tuple[str, ...]]
    seen: Mapping[str, tuple[str, ...]]

    @classmethod
    def learn(
        cls,
        variables: Variables,
        train: Features,
        style: FrameStyle,
        libraries: frozenset[str],
        *,
        full_rank: bool,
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
        if "glum" in libraries and style.kind != "pandas" and seen:
            style = FrameStyle("pandas")  # glum cannot read the categories of polars 2.
        if full_rank:
            types = {name: dtype for name, dtype in style.types.items() if name not in seen}
            style, categories = replace(style, types=types), seen
        return cls(variables, style, libraries, categories, seen)

    @property
    def layout(self) -> InputLayout:
        return self.variables.layout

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
        if self.libraries & {"lightgbm", "xgboost"}:
            columns, style = _with_safe_names(columns, style)
        return style.make(columns, frozenset(), categorical=True), tuple(remarks)

    def _in_categories(self, name: str, factor: Factor) -> Factor:
        """Return the factor with new levels and gaps in a form that the library accepts."""
        if self.libraries == {"catboost"}:
            return factor.with_missing_level() if (factor.codes < 0).any() else factor
        factor = with_levels(factor, self.categories[name])
        if not self.libraries & {"glum", "catboost"}:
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


def _microseconds(days: Vector, unit: str) -> Any:
    """Return days as NumPy's timestamps (``unit`` M) or durations (m). NaN becomes NaT."""
    return np.round(days * MICROSECONDS_PER_DAY).astype(f"{unit}8[us]")


def _is_whole(values: Vector) -> bool:
    """Return whether every number that is not missing is whole."""
    return not (np.abs(values - np.round(values)) > 0).any()


def _labels_of(factor: Factor, missing: Any) -> Any:
    """Return an array of each row's level, with ``missing`` in the gaps."""
    return np.array([*factor.levels, missing], dtype=object)[factor.codes]


def _polars_column(column: Column, dtype: Any, *, categorical: bool) -> pl.Series:
    """Return a column in the polars type ``dtype``, if it has one. Gaps are null.

    With ``categorical``, text becomes categories.
    """
    if isinstance(column, Factor):
        return _polars_factor(column, dtype, categorical)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        instants = pl.Series(_microseconds(column, "M")).dt.replace_time_zone("UTC")
        return instants.dt.convert_time_zone(dtype.time_zone).cast(dtype)
    if isinstance(dtype, pl.Date | pl.Datetime):
        return pl.Series(_microseconds(column, "M")).cast(dtype)
    if isinstance(dtype, pl.Duration):
        return pl.Series(_microseconds(column, "m")).cast(dtype)
    series = pl.Series(column, nan_to_null=True)
    if dtype is None or dtype == pl.Float64:
        return series
    is_counted = dtype.is_integer() or dtype == pl.Boolean
    if dtype.is_float() or (is_counted and _is_whole(column)):
        converted = series.cast(dtype, strict=False)
        if converted.null_count() == series.null_count():
            return converted
    return series


def _polars_factor(factor: Factor, dtype: Any, categorical: bool) -> pl.Series:
    series = pl.Series([*factor.levels, None], dtype=pl.String).gather(factor.codes)
    if isinstance(dtype, pl.Enum):
        return series.cast(pl.Enum(list(dict.fromkeys([*dtype.categories, *factor.levels]))))
    if categorical or isinstance(dtype, pl.Categorical):
        return series.cast(pl.Enum(factor.levels))
    return series


def _pandas_column(column: Column, dtype: Any, *, categorical: bool, dated: bool) -> Any:
    """Return a column in the pandas type ``dtype``, if it has one.

    With ``categorical``, text becomes categories. ``dated`` numbers are days since 1970.
    """
    import pandas

    if isinstance(column, Factor):
        return _pandas_factor(column, dtype, categorical)
    if dtype is None:
        return pandas.Series(column)
    if dated:
        return _pandas_dates(column, dtype)
    if dtype.kind == "m":
        return pandas.Series(_microseconds(column, "m")).astype(dtype)
    series = pandas.Series(column)
    if dtype.kind == "f":
        return series.astype(dtype)
    takes_gaps = not isinstance(dtype, np.dtype)
    if dtype.kind in "biu" and _is_whole(column) and (takes_gaps or not series.hasnans):
        converted = series.astype(dtype)
        if converted.astype(np.float64).equals(series):
            return converted
    return series


def _pandas_dates(days: Vector, dtype: Any) -> Any:
    import pandas

    times = pandas.Series(_microseconds(days, "M"))
    if isinstance(dtype, pandas.PeriodDtype):
        return times.dt.to_period(dtype.freq)
    if getattr(dtype, "tz", None) is not None:
        return times.dt.tz_localize("UTC").dt.tz_convert(dtype.tz).astype(dtype)
    if dtype.kind == "M":
        return times.astype(dtype)
    return times.dt.date if _is_whole(days) else times


def _pandas_factor(factor: Factor, dtype: Any, categorical: bool) -> Any:
    import pandas

    if not categorical and not isinstance(dtype, pandas.CategoricalDtype):
        is_text = dtype is not None and pandas.api.types.is_string_dtype(dtype)
        return pandas.Series(_labels_of(factor, np.nan), dtype=dtype if is_text else object)
    categories = {level_label(level): level for level in getattr(dtype, "categories", ())}
    for level in factor.levels:
        categories.setdefault(level, level)
    code_of = {level: code for code, level in enumerate(categories)}
    codes = np.array([*(code_of[level] for level in factor.levels), -1])[factor.codes]
    is_ordered = getattr(dtype, "ordered", False)
    return pandas.Categorical.from_codes(codes, list(categories.values()), is_ordered)
