"""Choosing among candidates, or along a penalty path, by inner cross-validation."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from outfold.base.errors import ModelError
from outfold.data.dataset import Dataset
from outfold.engine.choices import Choices
from outfold.engine.learner import Learner, Setting, Splits
from outfold.engine.rows import Rows
from outfold.learners.linear.elastic_net import NetLearner
from outfold.learners.selection.inner_folds import (
    ChoosingLearner,
    InnerFolds,
    PenaltyCurve,
    Winner,
    inner_folds,
    inner_scores,
)
from outfold.learners.selection.learned_terms import LearnedTerms, with_learned_terms
from outfold.learners.selection.racing import race
from outfold.metrics.loss import lowest, simplest_within_one_se
from outfold.terms.formula import Formula

RULES = ("min", "one_se")


def check_all(learners: Sequence[Learner], data: Dataset, setting: Setting) -> None:
    """Check each model. Those on one penalty path differ in nothing that is checked."""
    distinct: dict[Hashable, Learner] = {}
    for learner in learners:
        path = learner.batch_key() if isinstance(learner, NetLearner) else None
        distinct[path or id(learner)] = learner
    for learner in distinct.values():
        learner.check(data, setting)


def _is_one_penalty(label: Choices) -> bool:
    return list(label) == ["penalty"] and isinstance(label["penalty"], int | float)


@dataclass(frozen=True, eq=False)
class Tuned(ChoosingLearner):
    """The best of ``candidates``, which are listed simplest first and described by ``labels``.

    With ``races``, those that are clearly behind in the first inner folds skip the rest.
    """

    candidates: tuple[Learner, ...]
    labels: tuple[Choices, ...]
    folds: InnerFolds = None
    rule: str = "min"
    races: bool = False

    @property
    def parts(self) -> Sequence[Learner]:
        return self.candidates

    @property
    def formulas(self) -> tuple[Formula, ...]:
        formulas = (formula for candidate in self.candidates for formula in candidate.formulas)
        return tuple(dict.fromkeys(formulas))

    def with_formula(self, formula: Formula) -> Self:
        if len(self.formulas) > 1:
            raise ModelError(
                "The candidates have different terms, so one selection of terms cannot serve all. "
                "Put the selection inside, as in tune(screen(...)) or choose(screen(...), ...)."
            )
        candidates = tuple(candidate.with_formula(formula) for candidate in self.candidates)
        return replace(self, candidates=candidates)

    def check(self, data: Dataset, setting: Setting) -> None:
        check_all(self.candidates, data, setting)

    @property
    def _is_racing(self) -> bool:
        """A fast route fits all folds at once, so it has nothing to gain."""
        return self.races and not self.has_fast_route

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        message = (
            "Its candidates were raced, so now and then it chooses another than a full search "
            "would. The error is that of the race."
        )
        return [("raced", message)] * self._is_racing + super().cautions(data)

    def choose(self, train: Rows, setting: Setting) -> Winner:
        """Return the best candidate within the training rows, its label and any penalty curve."""
        if len(self.candidates) == 1:
            return Winner(self.candidates[0], self.labels[0])
        names = [
            ", ".join(f"{key}={value}" for key, value in label.items()) for label in self.labels
        ]
        folds = inner_folds(self.folds, train, setting)
        if self.rule == "one_se" and folds.design.resamples:
            raise ModelError(
                "rule=one_se needs inner folds, not resamples, whose standard error shrinks to "
                "nothing as more are drawn. Use folds=10, or rule=min."
            )
        raced = race(self.candidates, train, folds, setting) if self._is_racing else None
        scores = raced or inner_scores(
            self.candidates, names, train, folds, setting, must_choose=True
        )
        simplest = simplest_within_one_se(scores) if self.rule == "one_se" else None
        best = lowest([score.mean for score in scores]) if simplest is None else simplest
        if raced or not all(map(_is_one_penalty, self.labels)):
            return Winner(self.candidates[best], self.labels[best])
        curve = PenaltyCurve(
            np.array([label["penalty"] for label in self.labels], dtype=np.float64),
            np.array([score.mean for score in scores]),
            np.array([score.fold_se for score in scores], dtype=np.float64),
        )
        return Winner(self.candidates[best], self.labels[best], curve)

    @property
    def has_fast_route(self) -> bool:
        return all(candidate.has_fast_route for candidate in self.candidates)


@dataclass(frozen=True)
class TunedPenalty(ChoosingLearner):
    """An elastic net whose penalty, and the grid it is chosen from, come from the training rows."""

    net: NetLearner
    folds: InnerFolds = None
    rule: str = "min"

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.net.formulas

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, net=self.net.with_formula(formula))

    def check(self, data: Dataset, setting: Setting) -> None:
        with_learned_terms(self.net, self.net.objective).check(data, setting)

    @property
    def parts(self) -> Sequence[Learner]:
        return (self.net,)

    def choose(self, train: Rows, setting: Setting) -> Winner:
        """Return the net at the best penalty on a grid from the training rows."""
        net, objective = self.net, self.net.objective
        whole = Splits.of_all(train, setting)
        if net.formula.from_response:
            learner = LearnedTerms(net, objective)
            net = net.with_formula(learner.final_formula)
            whole = replace(whole, learned=learner.learn(whole).columns)
        grid = net.grid(whole)
        nets = tuple(
            with_learned_terms(replace(self.net, penalty=penalty), objective) for penalty in grid
        )
        labels = tuple({"penalty": penalty} for penalty in grid)
        return Tuned(nets, labels, self.folds, self.rule).choose(train, setting)

    @property
    def has_fast_route(self) -> bool:
        return True
