"""Terms that use the response, ``band()`` and ``credibility()``, learned from the training rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from outfold.data.columns import Column, Factor
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Choices, Coefficients, Fitted, Learner, Prediction, Setting
from outfold.errors import ModelError
from outfold.estimators.external import ExternalLearner
from outfold.folds.assign import Units
from outfold.folds.shuffled import KFold
from outfold.models.glm import GlmLearner
from outfold.options.checks import real_number
from outfold.selection.band import BandOptions, Bands, even_cuts, learn_bands
from outfold.selection.credibility import Credibility
from outfold.selection.residuals import Residuals
from outfold.solvers.objective import Objective
from outfold.terms.conditions import cut
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula
from outfold.terms.functions import options_of
from outfold.terms.nodes import Call, Name, Node, columns_in


def with_learned_terms(model: Learner, objective: Objective) -> Learner:
    """Return the model, wrapped if its formula has terms to learn."""
    return LearnedTerms(model, objective) if model.formulas[0].from_response else model


def _input(call: Call, evaluator: Evaluator) -> Column:
    argument = call.parts[0]
    if call.function == "credibility":
        argument = Call.of("factor", argument)
    value = evaluator.variable(argument)
    return value if isinstance(value, Factor) or value.ndim == 1 else evaluator.numbers(argument)


def _constant(call: Call) -> float | None:
    given = options_of(call).get("k")
    return None if given is None else real_number(given, f"k in {call}", 1e-12)


@dataclass(frozen=True, eq=False)
class Lessons:
    """What each term learned, and what its input needed (such as a median to fill with)."""

    terms: dict[Call, Bands | Credibility]
    inputs: dict[Node, Any]

    def apply(self, rows: Features) -> Features:
        """Return the rows with a column for each learned term."""
        evaluator = Evaluator(rows, dict(self.inputs))
        return rows.with_columns({c.label: f(_input(c, evaluator)) for c, f in self.terms.items()})


@dataclass(frozen=True, eq=False)
class LearnedFit(Fitted):
    """The ``learner`` on the learned columns, and its fit."""

    lessons: Lessons
    learner: Learner
    fitted: Fitted

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(self.lessons.apply(rows))
        sources = {call.label: columns_in(call) for call in self.lessons.terms}
        remarks = (
            replace(r, columns=tuple(name for c in r.columns for name in sources.get(c, [c])))
            for r in prediction.remarks
        )
        return replace(prediction, remarks=tuple(remarks))

    def choices(self) -> Choices:
        own = {call.label: lesson.describe() for call, lesson in self.lessons.terms.items()}
        return {**own, **self.fitted.choices()}

    def coefficients(self) -> Coefficients | None:
        return self.fitted.coefficients()


@dataclass(frozen=True, eq=False)
class LearnedTerms(Learner):
    """Learns each term given the others, by a GLM with ``objective``, and then fits ``model``."""

    model: Learner
    objective: Objective

    @property
    def parts(self) -> Sequence[Learner]:
        return (self.model,)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.model.formulas

    @property
    def _flexible(self) -> bool:
        return isinstance(self.model, ExternalLearner)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, model=self.model.with_formula(formula))

    def kin(self) -> Hashable | None:
        return (own := self.model.kin()) and (LearnedTerms, own)

    def check(self, data: Dataset, setting: Setting) -> None:
        formula, evaluator = self.formulas[0], Evaluator(data.features)
        for call in formula.from_response:
            if len(data.classes) > 2:
                raise ModelError(f"{call} needs a numeric response or two classes. Remove it.")
            if call.label in data.features.columns:
                raise ModelError(f"A column is named {call.label!r}, like the term. Rename it.")
            is_factor = isinstance(_input(call, evaluator), Factor)
            if call.function == "credibility":
                _constant(call)
            elif BandOptions.of(call).direction is not None and is_factor:
                raise ModelError(f"In {call}, the levels have no order to follow. Remove monotone.")
        self.model.with_formula(self._with_columns(())).check(data, setting)

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        return self.fit_kin([self], train, setting)[0]

    def fit_kin(self, kin: Sequence[Self], train: Dataset, setting: Setting) -> list[Fitted]:
        lessons, formula, rows = self.learn(train, setting)
        models = [learner.model.with_formula(formula) for learner in kin]
        fits = models[0].fit_kin(models, rows, setting)
        return [LearnedFit(lessons, *pair) for pair in zip(models, fits, strict=True)]

    def learn(self, train: Dataset, setting: Setting) -> tuple[Lessons, Formula, Dataset]:
        """Return what was learned, with the formula and the training rows that use it."""
        calls = sorted(self.formulas[0].from_response, key=lambda call: call.function)
        evaluator = Evaluator(train.features)
        inputs = {call: _input(call, evaluator) for call in calls}
        # Until a number has been banded, its deciles stand in for it among the "other terms".
        deciles: dict[Call, Column] = {
            call: cut(x, even_cuts(x, train.weight, 10))
            for call, x in inputs.items()
            if call.function == "band" and not isinstance(x, Factor)
        }
        columns, terms = dict(deciles), dict[Call, Bands | Credibility]()
        for call in calls:
            column = inputs[call]
            others = {other: own for other, own in columns.items() if other != call}
            if call.function == "band":
                terms[call] = self._bands(call, column, others, train)
                columns[call] = terms[call](column)
            elif self._flexible:  # Learned bands hold the rows' responses, so deciles stand in.
                terms[call] = self._credibility(call, column, deciles, train)
                columns[call] = self._cross_fitted(call, column, deciles, train, setting)
            else:
                terms[call] = self._credibility(call, column, others, train)
                columns[call] = terms[call](column)
        while breach := self._breach_of_monotony(terms, columns, train, setting):
            call, terms[call] = breach
            columns[call] = terms[call](inputs[call])
        lessons = Lessons(terms, evaluator.learned)
        return lessons, self._with_columns(calls), _extended(train, columns)

    def _with_columns(self, ready: Sequence[Call]) -> Formula:
        """Return the formula with the ready terms as columns, and without the others."""
        formula = self.formulas[0]
        as_offsets = [c for c in ready if c.function == "credibility" and not self._flexible]
        gone = set(formula.from_response).difference(ready).union(as_offsets)
        formula = formula.with_terms(term for term in formula.terms if gone.isdisjoint(term))
        offsets = (*formula.offsets, *(Name(call.label) for call in as_offsets))
        return replace(formula.substitute({c: Name(c.label) for c in ready}), offsets=offsets)

    def _residuals(self, columns: dict[Call, Column], train: Dataset) -> Residuals:
        formula = replace(self._with_columns(list(columns)), intercept=True)
        return Residuals.of(formula, self.objective, _extended(train, columns))

    def _bands(
        self, call: Call, column: Column, others: dict[Call, Column], train: Dataset
    ) -> Bands:
        options = BandOptions.of(call)
        if options.direction and self.objective.link.name == "inverse":  # It reverses the order.
            options = replace(options, direction=-options.direction)
        bands = learn_bands(column, train.weight, self._residuals(others, train), options)
        dated = isinstance(x := call.parts[0], Name) and x.name in train.features.dates
        return replace(bands, dated=dated)

    def _credibility(
        self, call: Call, column: Column, others: dict[Call, Column], train: Dataset
    ) -> Credibility:
        residuals = self._residuals(others, train)
        return Credibility.learn(column, residuals, _constant(call), self.objective.link)

    def _cross_fitted(
        self,
        call: Call,
        column: Column,
        others: dict[Call, Column],
        train: Dataset,
        setting: Setting,
    ) -> Column:
        """Return training values learned without the row's own response, or its group's."""
        # Over time a group recurs, so its other rows are fair evidence.
        rows = replace(train, time=None, group=train.group if train.time is None else None)
        values, count = np.zeros(len(train)), min(5, Units.of(rows).count)
        if count < 2:
            return values
        folds = KFold(count, stratify=False).realise(rows, setting.seed)
        for split in range(count):
            seen, held_out = folds.train(split), folds.held_out(split)
            own = {other: banded[seen] for other, banded in others.items()}
            credibility = self._credibility(call, column[seen], own, train.take(seen))
            values[held_out] = credibility(column[held_out])
        return values

    def _breach_of_monotony(
        self,
        terms: dict[Call, Bands | Credibility],
        columns: dict[Call, Column],
        train: Dataset,
        setting: Setting,
    ) -> tuple[Call, Bands] | None:
        """Return a term with two bands merged, if the joint fit reversed their order."""
        monotone = {
            c: b for c, b in terms.items() if isinstance(b, Bands) and b.direction and len(b.cuts)
        }
        if not monotone or self._flexible:
            return None
        glm = GlmLearner(self._with_columns(list(columns)), self.objective)
        fitted = glm.fit(_extended(train, columns), setting).coefficients()
        keys = zip(fitted.terms, fitted.levels, strict=True)
        effects = dict(
            zip(keys, np.nan_to_num(fitted.values, posinf=1e9, neginf=-1e9), strict=True)
        )
        for call, bands in monotone.items():
            own = [effects.get((call.label, level), 0.0) for level in bands(bands.cuts).levels]
            steps = np.diff(own) * (bands.direction or 0)
            if steps.min() < 0:
                return call, bands.without_cut(int(steps.argmin()))
        return None


def _extended(train: Dataset, columns: dict[Call, Column]) -> Dataset:
    named = {call.label: column for call, column in columns.items()}
    return replace(train, features=train.features.with_columns(named))
