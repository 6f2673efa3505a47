"""Terms that use the response, ``band()`` and ``credibility()``, learned from the training rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError
from outfold.base.reasons import Declined
from outfold.base.serialization import NOT_STORED
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset, Features
from outfold.engine.choices import Choices
from outfold.engine.fitted import Fitted, Prediction, Scaled, Wrapped
from outfold.engine.learner import (
    Learner,
    Setting,
    SplitFit,
    SplitResult,
    Splits,
    WrappingLearner,
    rows_and_prior_weight,
)
from outfold.engine.outcome import REFIT
from outfold.engine.routes import fit_or_refit
from outfold.engine.rows import MemoryRows, Rows
from outfold.folds.scheme import SamplingUnits
from outfold.folds.shuffled import KFold
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.shared_design import tally
from outfold.learners.selection.pilot import Pilot, PointLevels
from outfold.solvers.objective import Objective
from outfold.solvers.solution import Covariance
from outfold.terms.band import Bands
from outfold.terms.credibility import Experience, LevelSums, ResponseBasis
from outfold.terms.encoder import LearnedColumns
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.functions import BASES, inputs_of
from outfold.terms.grid import InputGrid, inputs_behind, is_fixed
from outfold.terms.nodes import Call, Name, Node, columns_in


def with_learned_terms(model: Learner, objective: Objective) -> Learner:
    """Return the model, wrapped if its formula has terms to learn."""
    return LearnedTerms(model, objective) if model.formulas[0].from_response else model


def _kind(call: Call) -> type[ResponseBasis]:
    kind = BASES[call.function]
    assert issubclass(kind, ResponseBasis)
    return kind


@dataclass(frozen=True, eq=False)
class LearnedFit(Wrapped):
    """The fit of the ``learner`` on the learned columns."""

    columns: LearnedColumns
    learner: Learner | None = field(default=None, metadata=NOT_STORED)

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(self.columns.apply(rows))
        sources = {call.label: columns_in(call) for call in self.columns.calls}
        remarks = (
            replace(
                one,
                columns=tuple(
                    name for column in one.columns for name in sources.get(column, [column])
                ),
            )
            for one in prediction.remarks
        )
        return replace(prediction, remarks=tuple(remarks))

    def choices(self) -> Choices:
        learned = {call.label: self.columns.learned[call].describe() for call in self.columns.calls}
        return {**learned, **self.fitted.choices()}

    def covariance(self, train: Rows) -> Covariance | str:
        """Return the covariance given what was learned, which says nothing of the learned terms."""
        found, listed = self.fitted.covariance(train.derive(self.columns)), self.coefficients()
        if isinstance(found, str) or listed is None:
            return found
        is_learned = [
            any(call.label in term for call in self.columns.calls) for term in listed.terms
        ]
        return replace(found, of_coefficients=np.where(is_learned, np.nan, found.of_coefficients))


class Learned(NamedTuple):
    """Each split's columns, and its total of what the other terms alone expect, if that counts."""

    columns: tuple[LearnedColumns, ...]
    expected: Vector | None


@dataclass(frozen=True, eq=False)
class LearnedTerms(WrappingLearner):
    """Learns each term given the others, by a GLM with ``objective``, and then fits ``model``."""

    objective: Objective

    @property
    def _is_linear(self) -> bool:
        return self.model.has_fast_route

    @cached_property
    def _calls(self) -> list[Call]:
        """The terms in the order in which they are learned: offsets last."""
        return sorted(self.formulas[0].from_response, key=lambda call: _kind(call).is_offset)

    @property
    def final_formula(self) -> Formula:
        """The formula on the learned columns."""
        return self._with_columns(self._calls)

    def batch_key(self) -> Hashable | None:
        return (key := self.model.batch_key()) and (LearnedTerms, key)

    def check(self, data: Dataset, setting: Setting) -> None:
        evaluator = Evaluator(data.features)
        for call in self._calls:
            if not data.kind.predicts_one_number:
                raise ModelError(f"{call} needs a numeric response or two classes. Remove it.")
            if call.label in data.features.columns:
                raise ModelError(f"A column is named {call.label!r}, like the term. Rename it.")
            _kind(call).check(call, evaluator.column(inputs_of(call)[0]))
        self.model.with_formula(self._with_columns(())).check(data, setting)

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.fit_together([self], train, setting)[0]

    @one_blas_thread()
    def fit_together(
        self, candidates: Sequence[Self], train: Dataset, setting: Setting
    ) -> list[Fitted]:
        whole = Splits.of_all(MemoryRows(train), setting)
        learned, models = self.learn(whole), self._models(candidates)
        rows = learned.columns[0](train)
        if not self._is_linear:
            rows = self._cross_fitted(rows, setting)
        found = SplitFit(models[0].fit_together(models, rows, setting), REFIT)
        (wrapped,) = self._wrapped([found], models, learned, whole)
        assert isinstance(wrapped, SplitFit)
        return list(wrapped.fits)

    @property
    def has_fast_route(self) -> bool:
        return self._is_linear

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if splits.batch.folds.design.resamples:
            return [Declined("a row's copies must count as one when its terms are learned")] * len(
                splits
            )
        learned, models = self.learn(splits), self._models(candidates)
        found = models[0].fit_splits(models, replace(splits, learned=learned.columns))
        return self._wrapped(found, models, learned, splits)

    def _models(self, candidates: Sequence[Self]) -> list[Learner]:
        return [candidate.model.with_formula(self.final_formula) for candidate in candidates]

    def _wrapped(
        self,
        found: Sequence[SplitResult],
        models: Sequence[Learner],
        learned: Learned,
        splits: Splits,
    ) -> list[SplitResult]:
        results = list(found)
        for at, one in enumerate(found):
            if not isinstance(one, SplitFit):
                continue
            pairs = zip(one.fits, models, strict=True)
            fits: list[Fitted] = [
                LearnedFit(fit, learned.columns[at], model) for fit, model in pairs
            ]
            results[at] = replace(one, fits=fits)
            if learned.expected is not None:
                totals = splits.take([at]).totals(
                    self.formulas[0].columns, WeightedPredictions(fits)
                )[0]
                scaled = [*map(Scaled, fits, (learned.expected[at] / totals).tolist())]
                results[at] = replace(one, fits=scaled, losses=None)
        return results

    def learn(self, splits: Splits) -> Learned:
        """Return what each split learns. Until a number is banded, its deciles stand in for it."""
        seen = {call: _experience(call, self.objective, splits) for call in self._calls}
        columns = [
            LearnedColumns(
                (),
                {key: value for _, _, states in seen.values() for key, value in states[at].items()},
            )
            for at in range(len(splits))
        ]
        for call, (_, experiences, _) in seen.items():
            for at, experience in enumerate(experiences):
                if (stand_in := _kind(call).stand_in(experience)) is not None:
                    columns[at] = columns[at].with_basis(call, stand_in)
        stand_ins, expected = list(columns), None
        for call, (grid, experiences, _) in seen.items():
            # Learned bands hold the rows' responses, which another library's model could read.
            given = stand_ins if _kind(call).is_offset and not self._is_linear else columns
            bases, sums = self._learn_term(
                call, grid, experiences, replace(splits, learned=tuple(given))
            )
            columns = [
                one.with_basis(call, basis) for one, basis in zip(columns, bases, strict=True)
            ]
            if _kind(call).is_offset and self._rebalances and expected is None:
                expected = np.array([one.outcomes[2].sum() for one in sums])
        ordered = [replace(one, calls=tuple(self._calls)) for one in columns]
        return Learned(self._kept_monotone(ordered, splits), expected)

    @property
    def _rebalances(self) -> bool:
        """Whether offsets that hold each row's own response would pull the fitted total off.

        Only under the canonical link does the intercept restore it.
        """
        objective = self.objective
        return (
            self._is_linear
            and objective.link.name == "log"
            and objective.family.name not in ("poisson", "binomial")
        )

    def _learn_term(
        self, call: Call, grid: InputGrid, seen: Sequence[Experience], splits: Splits
    ) -> tuple[list[ResponseBasis], list[LevelSums]]:
        """Return each split's term, from the residuals of the other terms that it has learned."""
        kind, link = _kind(call), self.objective.link
        others = self._with_columns([one for one in splits.learned[0].calls if one != call])
        outcomes = kind.is_offset and (self._rebalances or link.name not in ("identity", "log"))
        objective = Objective(self.objective.family.provisional, link)
        levels = [PointLevels(grid, *kind.levels(one), objective, outcomes) for one in seen]
        sums = Pilot(others, objective, splits).level_sums(levels)
        sums = [
            one.scaled(rows / prior)
            for one, (rows, prior) in zip(
                sums, splits.totals((), rows_and_prior_weight), strict=True
            )
        ]
        return [
            kind.from_residuals(call, *pair, link) for pair in zip(seen, sums, strict=True)
        ], sums

    def _with_columns(self, ready: Sequence[Call]) -> Formula:
        """Return the formula with the ready terms as columns, and without the others."""
        formula = self.formulas[0]
        as_offsets = [call for call in ready if _kind(call).is_offset and self._is_linear]
        gone = set(formula.from_response).difference(ready).union(as_offsets)
        formula = formula.with_terms(term for term in formula.terms if gone.isdisjoint(term))
        offsets = (*formula.offsets, *(Name(call.label) for call in as_offsets))
        return replace(formula.substitute({c: Name(c.label) for c in ready}), offsets=offsets)

    def _cross_fitted(self, train: Dataset, setting: Setting) -> Dataset:
        """Return the rows with offsets learned without each row's own response, or its group's."""
        calls = [call for call in self._calls if _kind(call).is_offset]
        # Over time a group recurs, so its other rows are fair evidence.
        rows = replace(train, time=None, group=train.group if train.time is None else None)
        if not calls:
            return train
        values = {call.label: np.zeros(len(train)) for call in calls}
        count = min(5, SamplingUnits.of(rows).count)
        if count > 1:
            folds = KFold(count, stratify=False).realise(rows, setting.seed)
            source = MemoryRows(train.select(self.formulas[0].columns))
            inner = Splits(source, next(folds.batches(np.arange(count + 1) < count)), setting)
            for split, learned in enumerate(self.learn(inner).columns):
                held_out = folds.held_out(split)
                columns = (
                    replace(learned, calls=tuple(calls))
                    .apply(source.sample.features.take(held_out))
                    .columns
                )
                for label, column in values.items():
                    column[held_out] = np.asarray(columns[label])
        return replace(train, features=train.features.with_columns(values))

    def _kept_monotone(
        self, columns: list[LearnedColumns], splits: Splits
    ) -> tuple[LearnedColumns, ...]:
        """Return the columns with any bands merged whose order the joint fit reverses."""
        glm = GlmLearner(self.final_formula, self.objective)
        unsure = [at for at, one in enumerate(columns) if self._is_linear and _monotone(one)]
        while unsure:
            fits = fit_or_refit(
                [glm] * len(unsure), replace(splits, learned=tuple(columns)).take(unsure)
            )
            merged = {at: _merged(columns[at], fit) for at, fit in zip(unsure, fits, strict=True)}
            unsure = [at for at, one in merged.items() if one is not None and _monotone(one)]
            columns = [merged.get(at) or one for at, one in enumerate(columns)]
        return tuple(columns)


@dataclass(frozen=True, eq=False)
class WeightedPredictions:
    """Each fit's prediction of some rows, times their weight."""

    fits: Sequence[Fitted]

    def __call__(self, data: Dataset) -> list[Vector]:
        return [data.weight * fit.predict(data.features).values for fit in self.fits]


def _experience(
    call: Call, objective: Objective, splits: Splits
) -> tuple[InputGrid, list[Experience], list[dict[Node, Any]]]:
    """Return a term's grid, what each split holds on it, and any median that each fills with."""
    catalogue, (node,) = splits.rows.catalogue, inputs_of(call)
    grid = InputGrid.of(inputs_behind([call], catalogue.incomplete), catalogue)
    states: list[dict[Node, Any]] = [{}] * len(splits)
    if not is_fixed(node, catalogue.incomplete):
        states = [grid.learn([node], counts) for counts in tally(splits, grid, "rows")]
    exposure = tally(splits, grid, "weight")
    resisting = np.stack([tally(splits, grid, edge, objective) for edge in ("low", "high")], axis=1)
    dated = isinstance(node, Name) and node.name in catalogue.dates
    points = (
        [grid.evaluator(state).column(node) for state in states]
        if states[0]
        else [grid.evaluator({}).column(node)] * len(splits)
    )
    return (
        grid,
        [Experience(*parts, dated) for parts in zip(points, exposure, resisting, strict=True)],
        states,
    )


def _monotone(columns: LearnedColumns) -> dict[Call, Bands]:
    bases = {call: columns.learned[call] for call in columns.calls}
    return {
        call: one
        for call, one in bases.items()
        if isinstance(one, Bands) and one.direction and len(one.cuts)
    }


def _merged(columns: LearnedColumns, found: SplitResult) -> LearnedColumns | None:
    """Return the columns with two bands merged, if the joint fit reversed their order."""
    if not isinstance(found, SplitFit) or (fitted := found.fits[0].coefficients()) is None:
        return None
    values = np.nan_to_num(fitted.values, posinf=1e9, neginf=-1e9)
    effects = dict(zip(zip(fitted.terms, fitted.levels, strict=True), values, strict=True))
    for call, bands in _monotone(columns).items():
        by_band = [effects.get((call.label, level), 0.0) for level in bands(bands.cuts).levels]
        steps = np.diff(by_band) * (bands.direction or 0)
        if steps.min() < 0:
            return columns.with_basis(call, bands.without_cut(int(steps.argmin())))
    return None
