"""The unpenalised GLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from outfold.data.dataset import Dataset
from outfold.engine.learner import Learner, Setting
from outfold.engine.shortcut import Shortcut
from outfold.models.checks import require_modelled
from outfold.models.linear import LinearFit, linear_problem
from outfold.models.shortcuts.approximate import Approximate
from outfold.models.shortcuts.gram import FoldMoments, Gram
from outfold.models.shortcuts.leverage import Leverage
from outfold.models.shortcuts.newton import Newton
from outfold.models.shortcuts.record import SplitFits
from outfold.solvers.glm import fit_glm
from outfold.solvers.likelihood import fit_theta
from outfold.solvers.objective import Objective
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula
from outfold.threads import one_blas_thread

MOST_GLM_COLUMNS = 10_000


@dataclass(frozen=True)
class GlmLearner(Learner):
    """A GLM fitted by maximum likelihood."""

    formula: Formula
    objective: Objective

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)

    def check(self, data: Dataset, setting: Setting) -> None:
        require_modelled(self.formula, self.objective.family, data)
        check_width(self.formula, data.features, MOST_GLM_COLUMNS)

    @one_blas_thread()
    def fit(self, train: Dataset, setting: Setting) -> LinearFit:
        encoder, problem = linear_problem(self.formula, self.objective, train)
        if fits_theta := self.objective.family.fits_theta:
            problem = fit_theta(problem, train.features.exposure, fit_glm)
        fit = LinearFit.of(encoder, problem, fit_glm(problem), setting.loss)
        return replace(fit, fitted_theta=fits_theta)

    def shortcuts(self) -> Sequence[Shortcut]:
        if not self.objective.is_least_squares:
            return Approximate(self.formula, self.objective), Newton(self.formula, self.objective)
        gram = Gram(self.formula, self.objective, GlmLearner)
        return (
            (gram,) if self.formula.log_response else (Leverage(self.formula, self.objective), gram)
        )

    def fit_moments(self, kin: Sequence[Self], fold: FoldMoments) -> SplitFits | None:
        """Return the fit to one fold's cross-products, unless that is risky."""
        if fold.span is None:
            return None
        return SplitFits([fold.span.settle(fold.moments.solve(fold.span.triangle))] * len(kin))
