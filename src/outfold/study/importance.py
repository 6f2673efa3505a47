"""The best model beside itself without each predictor, on the same rows and folds.

A learner loses a predictor by dropping its terms, or else by seeing it as a constant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from outfold.base.errors import OutfoldError
from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.engine.fitted import Fitted, Prediction, Wrapped
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import Learner, Setting, WrappingLearner, columns_of, within
from outfold.engine.run import Engine, Monitor
from outfold.learners.external.inputs import STAND_IN
from outfold.models.given import GivenLearner, fits_nothing
from outfold.study.running import run_coarse
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study, compares_by_coarse_folds, sampling_of
from outfold.terms.formula import Crossing, Formula
from outfold.terms.functions import is_smooth
from outfold.terms.nodes import Call, Node, columns_in


def check_importance(study: Study) -> None:
    """Refuse ``--importance``, before any fit, if its predictors cannot be left out in turn."""
    if not study.options.importance:
        return
    most = max(len(_predictors_of(learner)) for learner in study.learners)
    if not most:
        raise OutfoldError(
            "--importance leaves out each predictor in turn, and no model has a named one. "
            "Remove it."
        )
    study.require_room(study.folds.entry_count, len(study.candidates) + most)
    if study.rows.can_refit:
        return
    for learner in {learner.formulas: learner for learner in study.learners}.values():
        for name in _predictors_of(learner):
            if not _without_predictor(learner, name).has_fast_route:
                raise OutfoldError(
                    f"On partitioned data, --importance cannot take {name!r} out of a term that "
                    "mixes it with other columns. Make that term a column, or run in memory on a "
                    "sample."
                )


def run_without_predictors(scored: ScoredStudy, engine: Engine) -> ScoredStudy | None:
    """Return the study that ``--importance`` asks for; None if it was not asked, or none is best.

    Its first candidate is the best model, which is not fitted again. Each of the others is named
    for the predictor that it lacks.
    """
    study = scored.study
    if not study.options.importance or (best := next(iter(scored.ranked), None)) is None:
        return None
    full, setting = study.candidates[best], replace(study.setting, metrics=())
    predictors = _predictors_of(full.learner)
    engine = replace(engine, monitor=_UnderOneName(engine.monitor, best))
    learners = [full.learner, *(_without_predictor(full.learner, name) for name in predictors)]

    def run(positions: Sequence[int]) -> HeldOut:
        return engine.hold_out(learners, study.rows, study.folds, setting, only=positions)

    outcomes = {0: scored.outcomes[best], **run(range(1, len(learners))).outcomes}
    # Only a fit shows that some models need all their columns, as one that keeps five of five does.
    failed = [
        position
        for position, outcome in outcomes.items()
        if not (outcome.is_complete or isinstance(learners[position], HeldConstant))
    ]
    if failed and study.rows.can_refit:
        for position in failed:
            learners[position] = _with_constant(full.learner, predictors[position - 1])
        outcomes |= run(failed).outcomes

    candidates = [
        replace(full, name=name, learner=learner)
        for name, learner in zip([full.name, *predictors], learners, strict=True)
    ]
    twin = study.with_candidates(candidates, replace(study.options, baseline=None))
    held_out = replace(scored.held_out, outcomes=outcomes)
    needs_coarse = sampling_of(study, setting.loss) is not None and compares_by_coarse_folds(study)
    return ScoredStudy(twin, held_out, run_coarse(twin, engine, held_out) if needs_coarse else None)


@dataclass(frozen=True)
class _UnderOneName(Monitor):
    """Tells a ``monitor`` of all fits as those of the candidate at one ``position``."""

    monitor: Monitor
    position: int

    def start(self, fits: int) -> None:
        self.monitor.start(fits)

    def advance(self, index: int, fits: int) -> None:
        self.monitor.advance(self.position, fits)

    def warn(self, index: int, message: str) -> None:
        self.monitor.warn(self.position, message)


def _predictors_of(learner: Learner) -> list[str]:
    """Return the columns that a model's terms read, without flags for gaps and mere offsets."""
    names = list(dict.fromkeys(_columns_of_terms(learner)))
    flags = set(map(missing_flag, names))
    return [name for name in names if name not in flags and name != STAND_IN]


def _columns_of_terms(learner: Learner) -> Iterator[str]:
    for part in within(learner):
        if fits_nothing(part) and not isinstance(part, GivenLearner):
            yield from columns_of([part])  # A finished model lists its inputs as offsets.
        for formula in part.formulas:
            yield from (name for variable in formula.variables for name in columns_in(variable))


def _without_predictor(learner: Learner, column: str) -> Learner:
    """Return the learner with no term of the column. Whatever still reads it gets a constant."""
    reduced: Learner = _without(learner, {column, missing_flag(column)})
    return _with_constant(reduced, column) if column in columns_of([reduced]) else reduced


def _with_constant(learner: Learner, column: str) -> Learner:
    """Return the learner that sees one value of the column, and of any flag for its gaps."""
    names = {column, missing_flag(column)}.intersection(columns_of([learner]))
    return HeldConstant(learner, tuple(sorted(names)))


def _without(value: Any, columns: set[str]) -> Any:
    """Return a learner, or one of its fields, with the columns taken out of every formula."""
    if isinstance(value, Formula):
        return _formula_without(value, columns)
    if isinstance(value, tuple) and any(isinstance(item, Learner) for item in value):
        return tuple(_without(item, columns) for item in value)
    if not isinstance(value, Learner) or not value.can_lose_terms:
        return value
    learner: Any = value  # Every learner is a dataclass.
    names = [field.name for field in fields(learner) if field.init]
    return replace(learner, **{name: _without(getattr(learner, name), columns) for name in names})


def _formula_without(formula: Formula, columns: set[str]) -> Formula:
    """Return the formula with all that it says of other columns: without z, ``x:z`` leaves x."""
    terms: dict[frozenset[Node], Crossing] = {}
    for term in formula.terms:
        kept = tuple(filter(None, (_variable_without(variable, columns) for variable in term)))
        if kept:
            terms.setdefault(frozenset(kept), kept)
    return formula.with_terms(terms.values())


def _variable_without(variable: Node, columns: set[str]) -> Node | None:
    """Return what is left of a variable. One that mixes them with others, as a / b does, stays."""
    read = set(columns_in(variable))
    if read.isdisjoint(columns):
        return variable
    if read <= columns:
        return None
    if not (isinstance(variable, Call) and is_smooth(variable)):
        return variable
    arguments = list(zip(variable.keywords, variable.parts, strict=True))
    kept = [
        (key, part)
        for key, part in arguments
        if not {*columns_in(part)} or {*columns_in(part)} - columns
    ]
    margins, kept_margins = (
        [part for key, part in listed if key != "by" and columns_in(part)]
        for listed in (arguments, kept)
    )
    if not kept_margins:
        return None  # Its ``by`` has a term of its own.
    if len(kept_margins) < len(margins):  # A surface's size does not suit the curve that is left.
        kept = [(key, part) for key, part in kept if columns_in(part)]
    keywords, parts = zip(*kept, strict=True)
    return Call(parts, variable.function, keywords)


@dataclass(frozen=True, eq=False)
class HeldConstant(WrappingLearner):
    """A model that sees each of some ``columns`` at its typical value in the training rows."""

    columns: tuple[str, ...]

    def check(self, data: Dataset, setting: Setting) -> None:
        """Do nothing, since the model has passed its checks on the real columns."""

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        values = {name: _typical(train.features.columns[name]) for name in self.columns}
        constant = replace(train, features=_at_values(train.features, values))
        return _ConstantFit(self.model.fit(constant, setting), values)


@dataclass(frozen=True, eq=False)
class _ConstantFit(Wrapped):
    values: dict[str, float]

    def predict(self, rows: Features) -> Prediction:
        return self.fitted.predict(_at_values(rows, self.values))


def _typical(column: Column) -> float:
    """Return the commonest level's code, or the median: a value that some row really has."""
    if isinstance(column, Factor):
        return int(np.bincount(column.codes[column.codes >= 0], minlength=1).argmax())
    known = column[~np.isnan(column)]
    return float(np.quantile(known, 0.5, method="lower")) if len(known) else np.nan


def _at_values(rows: Features, values: dict[str, float]) -> Features:
    constants: dict[str, Column] = {}
    for name, value in values.items():
        column = rows.columns[name]
        if isinstance(column, Factor):
            constants[name] = replace(column, codes=np.full_like(column.codes, value))
        else:
            constants[name] = np.full_like(column, value)
    return rows.with_columns(constants)
