"""Choosing among candidates, or along a penalty path, by inner cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from outfold.data.dataset import Dataset
from outfold.engine.learner import Choices, Learner, Setting
from outfold.errors import ModelError
from outfold.models.linear import linear_problem
from outfold.models.net import NetLearner
from outfold.selection.inner import Chosen, InnerFolds, inner_folds, inner_scores
from outfold.selection.learned import LearnedTerms, with_learned_terms
from outfold.solvers.net_rows import penalty_grid
from outfold.stats.scores import lowest, simplest_within_one_se
from outfold.terms.formula import Formula

RULES = ("min", "one_se")


def check_all(learners: Sequence[Learner], data: Dataset, setting: Setting) -> None:
    """Check each model. Those on one penalty path differ in nothing that is checked."""
    distinct = {(isinstance(own, NetLearner) and own.kin()) or id(own): own for own in learners}
    for learner in distinct.values():
        learner.check(data, setting)


@dataclass(frozen=True, eq=False)
class Tuned(Learner):
    """The best of ``candidates``, which are listed simplest first and described by ``labels``."""

    candidates: tuple[Learner, ...]
    labels: tuple[Choices, ...]
    folds: InnerFolds = None
    rule: str = "min"

    @property
    def parts(self) -> Sequence[Learner]:
        return self.candidates

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(dict.fromkeys(f for candidate in self.candidates for f in candidate.formulas))

    def with_formula(self, formula: Formula) -> Self:
        if len(self.formulas) > 1:
            raise ModelError(
                "The candidates have different terms, so terms cannot be selected around them. "
                "Put the selection inside, as in tune(screen(...))."
            )
        return replace(self, candidates=tuple(c.with_formula(formula) for c in self.candidates))

    def check(self, data: Dataset, setting: Setting) -> None:
        check_all(self.candidates, data, setting)

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        names = [", ".join(f"{key}={value}" for key, value in own.items()) for own in self.labels]
        place = 0
        if len(self.candidates) > 1:
            folds = inner_folds(self.folds, train, setting)
            scores = inner_scores(self.candidates, names, train, folds, setting, must_choose=True)
            simplest = simplest_within_one_se(scores) if self.rule == "one_se" else None
            place = lowest([score.mean for score in scores]) if simplest is None else simplest
        winner = self.candidates[place]
        return Chosen(winner, winner.fit(train, setting), self.labels[place])


@dataclass(frozen=True)
class TunedPenalty(Learner):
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

    def fit(self, train: Dataset, setting: Setting) -> Chosen:
        objective, formula, rows = self.net.objective, self.net.formula, train
        if formula.from_response:
            _, formula, rows = LearnedTerms(self.net, objective).learn(train, setting)
        grid = penalty_grid(linear_problem(formula, objective, rows)[1], self.net.mix)
        nets = tuple(with_learned_terms(replace(self.net, penalty=p), objective) for p in grid)
        labels = tuple({"penalty": penalty} for penalty in grid)
        return Tuned(nets, labels, self.folds, self.rule).fit(train, setting)
