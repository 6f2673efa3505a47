"""Terms that use the response, ``band()`` and ``credibility()``, learned from the training rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import ModelError
from outfold.base.reasons import Declined, Unavailable
from outfold.base.serialization import NOT_STORED
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Additive
from outfold.engine.choices import Choices
from outfold.engine.fitted import Fitted, Prediction, Remark, Scaled, Wrapped, all_of_type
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
from outfold.engine.rows import MemoryRows, Rows
from outfold.engine.run import fit_or_refit
from outfold.folds.scheme import SamplingUnits
from outfold.folds.shuffled import KFold
from outfold.learners.linear.cox import modelled_rows
from outfold.learners.linear.fit import predict_shared
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.linear.shared_design import tally
from outfold.learners.selection.pilot import Pilot, PointLevels
from outfold.metrics.checks import require_one_number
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

_CROSS_FITTING_FOLDS = 5  # So each row's offset is learned from four fifths of the rows.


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

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        sources = among & {name for call in self.columns.calls for name in columns_in(call)}
        return sources | super().columns_read(among, if_complete=if_complete)

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(self.columns.apply(rows))
        sources = {call.label: columns_in(call) for call in self.columns.calls}

        def of_sources(remark: Remark) -> Remark:
            names = (name for column in remark.columns for name in sources.get(column, [column]))
            return replace(remark, columns=tuple(names))

        return replace(prediction, remarks=tuple(map(of_sources, prediction.remarks)))

    def predict_together(
        self, fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
    ) -> Matrix | None:
        if (learned := all_of_type(fits, LearnedFit)) is None:
            return None
        inner = [[fit.fitted.predictor for fit in candidates] for candidates in learned]
        return predict_shared(inner, labels, rows)

    @property
    def knows_all_rows(self) -> bool:
        return self.fitted.predictor.knows_all_rows

    def at_horizon(self, time: float) -> Fitted | None:
        return (fitted := self.fitted.at_horizon(time)) and replace(self, fitted=fitted)

    def choices(self) -> Choices:
        learned = {call.label: self.columns.learned[call].describe() for call in self.columns.calls}
        return {**learned, **self.fitted.choices()}

    def as_additive(self) -> Additive | Unavailable:
        inner = self.fitted.as_additive()
        return inner if isinstance(inner, Unavailable) else inner.after(self.columns)

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        """Return the covariance given what was learned, which says nothing of the learned terms."""
        covariances = self.fitted.covariances(train.derive(self.columns))
        covariance, coefficients = covariances[0], self.coefficients()
        if isinstance(covariance, Unavailable) or coefficients is None:
            return covariances
        learned = {call.label for call in self.columns.calls}
        is_learned = [not learned.isdisjoint(term.columns) for term in coefficients.terms]
        errors = np.where(is_learned, np.nan, covariance.of_coefficients)
        return [replace(covariance, of_coefficients=errors)]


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
            require_one_number(call, data)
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
        refitted = SplitFit(models[0].fit_together(models, rows, setting), REFIT)
        (wrapped,) = self._wrapped([refitted], models, learned, whole)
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
        results = models[0].fit_splits(models, replace(splits, learned=learned.columns))
        return self._wrapped(results, models, learned, splits)

    def _models(self, candidates: Sequence[Self]) -> list[Learner]:
        return [candidate.model.with_formula(self.final_formula) for candidate in candidates]

    def _wrapped(
        self,
        unwrapped: Sequence[SplitResult],
        models: Sequence[Learner],
        learned: Learned,
        splits: Splits,
    ) -> list[SplitResult]:
        """Return the fits with their learned columns, and scaled to any total expected."""
        results = list(unwrapped)
        for position, result in enumerate(unwrapped):
            if not isinstance(result, SplitFit):
                continue
            pairs = zip(result.fits, models, strict=True)
            fits: list[Fitted] = [
                LearnedFit(fit, learned.columns[position], model) for fit, model in pairs
            ]
            results[position] = replace(result, fits=fits)
            if learned.expected is not None:
                totals = splits.take([position]).totals(
                    self.formulas[0].columns, WeightedPredictions(fits)
                )[0]
                scaled = [*map(Scaled, fits, (learned.expected[position] / totals).tolist())]
                results[position] = replace(result, fits=scaled, losses=None)
        return results

    def learn(self, splits: Splits) -> Learned:
        """Return what each split learns. Until a number is banded, its deciles stand in for it."""
        splits = modelled_rows(self.objective, splits)
        tallies = {call: _TermTally.of(call, self.objective, splits) for call in self._calls}
        stand_ins = [_stand_ins(tallies, position) for position in range(len(splits))]
        columns, expected = stand_ins, None
        for call, term_tally in tallies.items():
            # Learned bands hold the rows' responses, which another library's model could read.
            given = stand_ins if _kind(call).is_offset and not self._is_linear else columns
            bases, sums = self._learn_term(call, term_tally, replace(splits, learned=tuple(given)))
            pairs = zip(columns, bases, strict=True)
            columns = [of_split.with_basis(call, basis) for of_split, basis in pairs]
            if _kind(call).is_offset and self._rebalances and expected is None:
                expected = np.array([of_split.outcomes[2].sum() for of_split in sums])
        ordered = [replace(of_split, calls=tuple(self._calls)) for of_split in columns]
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
        self, call: Call, term_tally: "_TermTally", splits: Splits
    ) -> tuple[list[ResponseBasis], list[LevelSums]]:
        """Return each split's term, from the residuals of the other terms that it has learned."""
        kind, link = _kind(call), self.objective.link
        others = self._with_columns([term for term in splits.learned[0].calls if term != call])
        outcomes = kind.is_offset and (self._rebalances or link.name not in ("identity", "log"))
        objective = Objective(self.objective.family.provisional, link)
        levels = [
            PointLevels(term_tally.grid, *kind.levels(experience), objective, outcomes)
            for experience in term_tally.experiences
        ]
        rows, prior_weight = splits.totals((), rows_and_prior_weight).T
        unscaled = Pilot(others, objective, splits).level_sums(levels)
        sums = [*map(LevelSums.scaled, unscaled, rows / prior_weight)]
        pairs = zip(term_tally.experiences, sums, strict=True)
        return [kind.from_residuals(call, *pair, link) for pair in pairs], sums

    def _with_columns(self, ready: Sequence[Call]) -> Formula:
        """Return the formula with the ready terms as columns, and without the others."""
        formula = self.formulas[0]
        as_offsets = [call for call in ready if _kind(call).is_offset and self._is_linear]
        gone = set(formula.from_response).difference(ready).union(as_offsets)
        formula = formula.with_terms(term for term in formula.terms if gone.isdisjoint(term))
        offsets = (*formula.offsets, *(Name(call.label) for call in as_offsets))
        return replace(
            formula.substitute({call: Name(call.label) for call in ready}), offsets=offsets
        )

    def _cross_fitted(self, train: Dataset, setting: Setting) -> Dataset:
        """Return the rows with offsets learned without each row's own response, or its group's."""
        calls = [call for call in self._calls if _kind(call).is_offset]
        if not calls:
            return train
        # Over time a group recurs, so its other rows are fair evidence.
        rows = replace(train, time=None, group=train.group if train.time is None else None)
        values = {call.label: np.zeros(len(train)) for call in calls}
        count = min(_CROSS_FITTING_FOLDS, SamplingUnits.of(rows).count)
        if count > 1:
            folds = KFold(count, stratify=False).realise(rows, setting.seed)
            source = MemoryRows(train.select(self.formulas[0].columns))
            inner = Splits(source, next(folds.batches(np.arange(count + 1) < count)), setting)
            for split, learned in enumerate(self.learn(inner).columns):
                held_out = folds.held_out(split)
                offsets = replace(learned, calls=tuple(calls))
                columns = offsets.apply(source.sample.features.take(held_out)).columns
                for label, column in values.items():
                    column[held_out] = np.asarray(columns[label])
        return replace(train, features=train.features.with_columns(values))

    def _kept_monotone(
        self, columns: list[LearnedColumns], splits: Splits
    ) -> tuple[LearnedColumns, ...]:
        """Return the columns with any bands merged whose order the joint fit reverses."""
        glm = GlmLearner(self.final_formula, self.objective)
        unchecked = list(range(len(columns))) if self._is_linear else []
        while unchecked := [split for split in unchecked if _monotone_bands(columns[split])]:
            to_check = replace(splits, learned=tuple(columns)).take(unchecked)
            fits = fit_or_refit([glm] * len(unchecked), to_check)
            merged = {
                split: with_merge
                for split, fit in zip(unchecked, fits, strict=True)
                if (with_merge := _merged(columns[split], fit)) is not None
            }
            columns = [merged.get(split, of_split) for split, of_split in enumerate(columns)]
            unchecked = list(merged)
        return tuple(columns)


@dataclass(frozen=True, eq=False)
class WeightedPredictions:
    """Each fit's prediction of some rows, times their weight."""

    fits: Sequence[Fitted]

    def __call__(self, data: Dataset) -> list[Vector]:
        return [data.weight * fit.predict(data.features).values for fit in self.fits]


@dataclass(frozen=True, eq=False)
class _TermTally:
    """A term's ``grid`` of inputs, what each split holds on it, and any medians that fill gaps."""

    grid: InputGrid
    experiences: list[Experience]
    medians: list[dict[Node, Any]]

    @classmethod
    def of(cls, call: Call, objective: Objective, splits: Splits) -> Self:
        catalogue, (node,) = splits.rows.catalogue, inputs_of(call)
        grid = InputGrid.of(inputs_behind([call], catalogue.incomplete), catalogue)
        medians: list[dict[Node, Any]] = [{}] * len(splits)
        if not is_fixed(node, catalogue.incomplete):
            medians = [grid.learn([node], counts) for counts in tally(splits, grid, "rows")]
        exposure = tally(splits, grid, "weight")
        by_edge = [tally(splits, grid, edge, objective) for edge in ("low", "high")]
        dated = isinstance(node, Name) and node.name in catalogue.dates
        if medians[0]:
            points = [grid.evaluator(of_split).column(node) for of_split in medians]
        else:
            points = [grid.evaluator({}).column(node)] * len(splits)
        by_split = zip(points, exposure, np.stack(by_edge, axis=1), strict=True)
        return cls(grid, [Experience(*parts, dated) for parts in by_split], medians)


def _stand_ins(tallies: Mapping[Call, _TermTally], position: int) -> LearnedColumns:
    """Return one split's columns before any has been learned from the response."""
    medians: dict[Node, Any] = {}
    for term_tally in tallies.values():
        medians |= term_tally.medians[position]
    columns = LearnedColumns((), medians)
    for call, term_tally in tallies.items():
        if (stand_in := _kind(call).stand_in(term_tally.experiences[position])) is not None:
            columns = columns.with_basis(call, stand_in)
    return columns


def _monotone_bands(columns: LearnedColumns) -> dict[Call, Bands]:
    """Return the terms that have several bands, and must keep them in order."""
    bases = {call: columns.learned[call] for call in columns.calls}
    return {
        call: basis
        for call, basis in bases.items()
        if isinstance(basis, Bands) and basis.direction and len(basis.cuts)
    }


def _merged(columns: LearnedColumns, result: SplitResult) -> LearnedColumns | None:
    """Return the columns with two bands merged, if the joint fit reversed their order."""
    if not isinstance(result, SplitFit) or (coefficients := result.fits[0].coefficients()) is None:
        return None
    values = np.nan_to_num(
        coefficients.values, posinf=1e9, neginf=-1e9
    )  # Their steps must be finite.
    columns_of_fit = zip(coefficients.terms, coefficients.levels, values, strict=True)
    effects = {(term.label, level): value for term, level, value in columns_of_fit}
    for call, bands in _monotone_bands(columns).items():
        by_band = [effects.get((call.label, level), 0.0) for level in bands(bands.cuts).levels]
        steps = np.diff(by_band) * (bands.direction or 0)
        if steps.min() < 0:
            return columns.with_basis(call, bands.without_cut(int(steps.argmin())))
    return None
