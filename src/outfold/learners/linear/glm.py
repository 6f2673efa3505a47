"""The GLM, with any smooth and random terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

from outfold.base.reasons import NoFit
from outfold.base.threads import one_blas_thread
from outfold.data.dataset import Dataset
from outfold.engine.fitted import Fitted
from outfold.engine.learner import FormulaLearner, Setting, SplitResult, Splits
from outfold.engine.outcome import WorkRecord
from outfold.learners.linear.batch import LinearBatch
from outfold.learners.linear.cox import (
    check_cox,
    modelled_rows,
    refuse_copies_of_time,
    with_baseline,
)
from outfold.learners.linear.fit import LinearFit, learn_problem
from outfold.learners.linear.gaps import with_gaps
from outfold.learners.linear.leave_one_out import (
    approximate_left_out,
    has_fixed_columns,
    least_squares_left_out,
)
from outfold.learners.linear.maximum_likelihood import fit_plain
from outfold.learners.linear.multinomial import check_classes, fit_class_splits, fit_classes
from outfold.learners.linear.separation import with_limits
from outfold.learners.linear.smooth import fit_smooth, fit_smooth_alone
from outfold.metrics.checks import require_modelled
from outfold.solvers.fitting.glm import fit_glm
from outfold.solvers.fitting.theta import fit_theta
from outfold.solvers.matrices.cholesky import WIDEST_SQUARE
from outfold.solvers.objective import Objective
from outfold.terms.encoder import check_width


@dataclass(frozen=True)
class GlmLearner(FormulaLearner):
    """A GLM fitted by maximum likelihood, with the strengths of any penalised terms by REML."""

    objective: Objective

    def check(self, data: Dataset, setting: Setting) -> None:
        require_modelled(self.formula, self.objective.family, data)
        if not data.kind.predicts_one_number:
            check_classes(self.formula, self.objective, data, net=False)
            return
        check_width(self.formula, data.features, WIDEST_SQUARE)
        check_cox(self.objective, self.formula, data)
        refuse_copies_of_time(self.formula, data)

    @property
    def is_plain(self) -> bool:
        """Whether no term is penalised."""
        return not self.formula.penalised

    def batch_key(self) -> Hashable:
        return self

    @one_blas_thread()
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        if not train.kind.predicts_one_number:
            return fit_classes(self.formula, train)
        return self.fit_linear(train, setting)

    @one_blas_thread()
    def fit_linear(self, train: Dataset, setting: Setting) -> LinearFit:
        """Return the fit to a response that is a number, or one of two classes."""
        train = modelled_rows(self.objective, train)
        if not self.is_plain:
            return fit_smooth_alone(self.formula, self.objective, train, setting)
        encoder, problem = learn_problem(self.formula, self.objective, train)
        problem = with_gaps(problem, encoder, train)
        fitted_theta = not self.objective.family.is_fixed
        problem = fit_theta(problem, train.features.exposure, fit_glm)
        fit = LinearFit(encoder, fit_glm(problem), problem.objective, fitted_theta=fitted_theta)
        return with_baseline(fit, problem, train).with_spread_of(problem, train, setting)

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        if not splits.rows.sample.kind.predicts_one_number:
            results = fit_class_splits(self.formula, splits)
        else:
            batch = LinearBatch(self.formula, self.objective, splits)
            if (reason := batch.obstacle()) is not None:
                return [reason] * len(splits)
            fit_all = fit_plain if self.is_plain else fit_smooth
            results = fit_all(batch)
            if not splits.rows.can_refit:
                results = with_limits(batch, results, fit_all)
        return [
            result if isinstance(result, NoFit) else result.repeated(len(candidates))
            for result in results
        ]

    def leave_one_out(
        self, candidates: Sequence[Self], splits: Splits, *, with_whole: bool
    ) -> Sequence[WorkRecord] | NoFit | None:
        family = self.objective.family
        if not (splits.rows.sample.kind.predicts_one_number and family.is_sum_over_rows):
            return None
        if not (has_fixed_columns(self.formula, splits) and family.is_fixed):
            return None
        if self.objective.is_least_squares and not self.formula.scale:
            route = least_squares_left_out
        elif not self.objective.is_least_squares and splits.setting.method == "approximate":
            route = approximate_left_out
        else:
            return None
        record = route(self.formula, self.objective, splits, with_whole=with_whole)
        return record if isinstance(record, NoFit) else [record] * len(candidates)
