"""The GLM, with any smooth and random terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import Learner
from outfold.engine.setting import Setting
from outfold.engine.splits import LeftOut, SplitFit, Splits
from outfold.linear.batch import LinearBatch
from outfold.linear.classes import ONE_AT_A_TIME, check_classes, fit_classes
from outfold.linear.fit import LinearFit, learn_problem
from outfold.linear.gaps import with_gaps
from outfold.linear.leave_one_out import (
    approximate_left_out,
    has_fixed_columns,
    least_squares_left_out,
)
from outfold.linear.limits import with_limits
from outfold.linear.plain import fit_plain
from outfold.linear.smooth import fit_smooth, fit_smooth_alone
from outfold.solvers.glm import fit_glm
from outfold.solvers.objective import Objective
from outfold.solvers.rank import WIDEST_SQUARE
from outfold.solvers.theta import fit_theta
from outfold.stats.checks import require_modelled
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula
from outfold.threads import one_blas_thread


@dataclass(frozen=True)
class GlmLearner(Learner):
    """A GLM fitted by maximum likelihood, with the strengths of any penalised terms by REML."""

    formula: Formula
    objective: Objective

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)

    def check(self, data: Dataset, setting: Setting) -> None:
        if len(data.classes) > 2:
            check_classes(self.formula, self.objective, data, net=False)
            return
        require_modelled(self.formula, self.objective.family, data)
        check_width(self.formula, data.features, WIDEST_SQUARE)

    @property
    def is_plain(self) -> bool:
        """Whether no term is penalised."""
        return not self.formula.penalised

    def batch_key(self) -> Hashable:
        return self

    @one_blas_thread()
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        if len(train.classes) > 2:
            return fit_classes(self.formula, train)
        return self.fit_linear(train, setting)

    @one_blas_thread()
    def fit_linear(self, train: Dataset, setting: Setting) -> LinearFit:
        """Return the fit to a response that is a number, or one of two classes."""
        if not self.is_plain:
            return fit_smooth_alone(self.formula, self.objective, train, setting)
        encoder, problem = learn_problem(self.formula, self.objective, train)
        problem = with_gaps(problem, encoder, train)
        if fits_theta := self.objective.family.fits_theta:
            problem = fit_theta(problem, train.features.exposure, fit_glm)
        fit = LinearFit(encoder, fit_glm(problem), problem.objective, fitted_theta=fits_theta)
        return fit.with_spread_of(problem, train, setting)

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        if len(splits.rows.sample.classes) > 2:
            return [ONE_AT_A_TIME] * len(splits)
        batch = LinearBatch(self.formula, self.objective, splits)
        if reason := batch.obstacle():
            return [reason] * len(splits)
        fit_all = fit_plain if self.is_plain else fit_smooth
        found = fit_all(batch)
        if not splits.rows.in_memory:  # In memory, a declined split is refitted.
            found = with_limits(batch, found, fit_all)
        return [one if isinstance(one, str) else one.repeated(len(candidates)) for one in found]

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits
    ) -> Sequence[LeftOut] | str | None:
        if len(splits.rows.sample.classes) > 2:
            return None
        if not has_fixed_columns(self.formula, splits) or self.objective.family.fits_theta:
            return None
        if self.objective.is_least_squares:
            found = (
                None
                if self.formula.scale
                else least_squares_left_out(self.formula, self.objective, splits)
            )
        else:
            found = (
                approximate_left_out(self.formula, self.objective, splits)
                if splits.setting.method == "approximate"
                else None
            )
        return [found] * len(candidates) if isinstance(found, LeftOut) else found
