"""A study's rows as its final models see them: what each column held, and the way to effects."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from outfold.data.columns import Column, Factor
from outfold.data.from_python import is_pandas
from outfold.data.ownership import SharedMemory
from outfold.data.prepare import missing_flag
from outfold.data.table import Convention
from outfold.data.training import TrainingColumn, describe_column
from outfold.effects.additive import Additive
from outfold.effects.census import Census
from outfold.effects.dependence import Dependence
from outfold.effects.evidence import Evidence, Subject, gather
from outfold.effects.keys import KeyType
from outfold.effects.survey import MOST_VALUES, Survey
from outfold.engine.fitted import Fitted
from outfold.solvers.covariance import Covariance
from outfold.study.plan import Study
from outfold.terms.formula import Formula
from outfold.terms.functions import basis_of, level_parts
from outfold.terms.nodes import Call, Name, Node, columns_in


@dataclass(frozen=True, eq=False)
class Training:
    """The rows behind one fit. Nothing is worked out from them until it is wanted.

    ``link`` is that of the study's family, and ``shared`` any memory of the caller's that they use.
    """

    survey: Survey
    level: float
    link: str
    covariances: Callable[[], Sequence[Covariance | str]]
    folds: tuple[Fitted, ...]
    shared: SharedMemory | None

    @property
    def has_time(self) -> bool:
        """Whether the rows are in time."""
        return self.survey.rows.sample.time is not None

    def subject(self, fitted: Fitted, model: Additive) -> Subject:
        """Return what to gather all of a fit's evidence on."""
        return Subject(fitted, model, self.covariances, self.folds)

    def evidence(self, fitted: Fitted, model: Additive) -> Evidence:
        """Return the evidence on a fit that is a sum of terms."""
        self._require_unchanged()
        return gather(self.survey, [self.subject(fitted, model)], self.level)[0]

    def dependence(self, fitted: Fitted, columns: Sequence[str]) -> pl.DataFrame:
        """Return the partial dependence of any other."""
        self._require_unchanged()
        return Dependence(fitted, columns, self.survey, self.link).frame()

    def _require_unchanged(self) -> None:
        if self.shared is not None:
            self.shared.require_unchanged()


def key_types(study: Study) -> dict[str, KeyType]:
    """Return each predictor's type. For pandas' numbered categories, it is that of the numbers."""
    schema, features = study.table.frame.schema, study.data.features
    types = {name: KeyType.of(schema[name]) for name in features.columns if name in schema}
    for name, kind in study.source.dtypes.items() if _is_pandas_frame(study.source) else ():
        if str(kind) == "category" and str(name) in types and kind.categories.dtype.kind in "iuf":
            types[str(name)] = KeyType("Float64" if kind.categories.dtype.kind == "f" else "Int64")
    return types


def _is_pandas_frame(source: object) -> bool:
    return is_pandas(source) and hasattr(source, "columns")


class TrainingColumns:
    """Describes a study's columns, each once however many models read it."""

    def __init__(self, study: Study, survey: Survey) -> None:
        self._study, self._survey = study, survey
        self._described: dict[tuple[str, bool, bool], TrainingColumn] = {}

    def of(self, used: Collection[str], formulas: Sequence[Formula]) -> dict[str, TrainingColumn]:
        """Return what the columns that some formulas read held in training."""
        as_levels, as_numbers = _uses(formulas)
        flags = {missing_flag(name) for name in self._study.data.features.incomplete}
        return {
            name: self._describe(name, name in as_levels, name in as_numbers)
            for name in used
            if name not in flags
        }

    @cached_property
    def exposure(self) -> TrainingColumn | None:
        """What the exposure held, if there is one."""
        data = self._study.data
        if data.features.exposure is None:
            return None
        return describe_column(data.features.exposure, self._convention(str(data.roles.exposure)))

    @cached_property
    def exposure_median(self) -> float | None:
        """The median exposure, if there is one. Of many rows, a sample's is near enough."""
        exposure = self._survey.sample.exposure
        return None if exposure is None else float(np.median(exposure))

    def _convention(self, name: str) -> Convention:
        return self._study.table.convention(name)

    def _describe(self, name: str, as_levels: bool, extrapolates: bool) -> TrainingColumn:
        if (key := (name, as_levels, extrapolates)) not in self._described:
            self._described[key] = describe_column(
                self._values(name),
                self._convention(name),
                dated=name in self._study.data.features.dates,
                filled=name in self._study.dropped.filled,
                as_levels=as_levels,
                extrapolates=extrapolates,
            )
        return self._described[key]

    def _values(self, name: str) -> Column:
        """Return a column or, of partitions, enough of its values to stand for it."""
        column = self._study.data.features.columns[name]
        if self._study.rows.in_memory or isinstance(column, Factor):
            return column
        census = self._censuses[name,]
        return np.array(census.bounds) if census.distinct is None else census.values()

    @cached_property
    def _censuses(self) -> Mapping[tuple[str, ...], Census]:
        formulas = [formula for learner in self._study.learners for formula in learner.formulas]
        as_levels, columns = _uses(formulas)[0], self._study.data.features.columns
        numeric = (name for name in columns if not self._survey.is_text(name))
        return self._survey.censuses(
            {(name,): np.inf if name in as_levels else MOST_VALUES for name in numeric}
        )


def _uses(formulas: Sequence[Formula]) -> tuple[set[str], set[str]]:
    """Return the columns that some term takes for levels, and those that some takes for numbers."""
    as_levels, as_numbers = set[str](), set[str]()
    variables = {variable for formula in formulas for variable in formula.variables}
    for variable in chain.from_iterable(map(_by_column, variables)):
        if (name := _column_of_levels(variable)) is not None:
            as_levels.add(name)
        else:
            as_numbers.update(columns_in(variable))
    return as_levels, as_numbers


def _by_column(variable: Node) -> list[Node]:
    """Return a term such as ``random(a:b)`` as one for each column, and any other as it is."""
    if not isinstance(variable, Call) or not variable.parts:
        return [variable]
    first, *others = variable.parts
    return [variable.with_children([part, *others]) for part in level_parts(first)]


def _column_of_levels(variable: Node) -> str | None:
    """Return the column whose every value the variable takes for a level, if there is one."""
    if not isinstance(variable, Call):
        return None
    inner, kind = variable.parts[0], basis_of(variable)
    takes_levels = variable.function == "factor" or (kind is not None and kind.takes_levels)
    if isinstance(inner, Name):
        return inner.name if takes_levels else None
    return _column_of_levels(inner) if takes_levels or variable.function == "band" else None
