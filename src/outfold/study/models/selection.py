"""The models that choose their terms inside each fold."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from outfold.engine.learner import Learner
from outfold.errors import ModelError
from outfold.linear.glm import GlmLearner
from outfold.options.checks import one_of, whole_number
from outfold.selection.best_subset import LARGEST_TUNED_SIZE, BestSubsetSearch
from outfold.selection.learned import LearnedTerms
from outfold.selection.screen import Screened
from outfold.selection.stepwise import DIRECTIONS, StepwiseByCriterion, StepwiseByCv
from outfold.study.context import Context
from outfold.study.model import Model, Sweep, Wrapper
from outfold.study.models.tuning import tuned

# The numbers of terms that a screen tries. Each costs a fit in every inner fold, so they thin out.
_KEEP_GRID = (0, 1, 2, 3, 5, 10, 20, 50, 100)


@dataclass(eq=False, repr=False)
class Screen(Wrapper):
    """Any model, on the terms that are most associated with the response.

    Args:
        model: The model whose terms are screened.
        keep: How many terms to keep. By default, it is tuned in each fold.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
    """

    word = "screen"

    keep: int | Sweep | set[int] | None = None
    _: KW_ONLY
    folds: Any = None
    rule: str = "min"

    def build(self, context: Context) -> Learner:
        model = _with_one_formula(self.model, context)
        formula, family = model.formulas[0], self.named_family()
        objective = getattr(model, "objective", None) or context.objective(formula, family)
        if self.keep is not None:
            return Screened(model, objective, whole_number(self.keep, "keep", 0))
        counts = sorted({min(count, len(formula.terms)) for count in _KEEP_GRID})
        screens = [Screened(model, objective, count) for count in counts]
        return tuned(screens, [{"keep": count} for count in counts], self.folds, self.rule, context)


@dataclass(eq=False, repr=False)
class Stepwise(Wrapper):
    """Stepwise selection of whole terms.

    Args:
        model: The model with all its candidate terms. For AIC or BIC, an unpenalised GLM.
        by: What judges a step: ``"aic"``, ``"bic"``, or ``"cv"`` for inner cross-validation.
        direction: ``"forward"``, ``"backward"`` or ``"both"``.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
    """

    word = "stepwise"

    by: str | Sweep = "aic"
    direction: str | Sweep = "forward"
    _: KW_ONLY
    folds: Any = None

    def build(self, context: Context) -> Learner:
        model = _with_one_formula(self.model, context)
        by = one_of(self.by, "by", ("aic", "bic", "cv"))
        direction = one_of(self.direction, "direction", DIRECTIONS)
        if by == "cv":
            return StepwiseByCv(model, direction, context.inner_folds(self.folds))
        glm = _plain_glm(model, f"stepwise by {by.upper()}")
        return _in_place_of(model, StepwiseByCriterion(glm, by, direction))


@dataclass(eq=False, repr=False)
class BestSubset(Wrapper):
    """A GLM on the subset of its terms that fits best.

    Args:
        model: An unpenalised GLM with all the candidate terms.
        size: How many terms to keep. By default, it is tuned in each fold.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
    """

    word = "best_subset"

    size: int | Sweep | set[int] | None = None
    _: KW_ONLY
    folds: Any = None
    rule: str = "min"

    def build(self, context: Context) -> Learner:
        model = _with_one_formula(self.model, context)
        glm = _plain_glm(model, "best_subset")
        if self.size is not None:
            return _in_place_of(model, BestSubsetSearch(glm, whole_number(self.size, "size", 0)))
        sizes = range(min(len(glm.formula.terms), LARGEST_TUNED_SIZE) + 1)
        searches = [_in_place_of(model, BestSubsetSearch(glm, size)) for size in sizes]
        return tuned(searches, [{"size": size} for size in sizes], self.folds, self.rule, context)


def _with_one_formula(model: Model, context: Context) -> Learner:
    """Return the model's learner, refusing one whose terms cannot be chosen."""
    learner = model.build(context)
    learner.with_formula(learner.formulas[0])
    return learner


def _plain_glm(model: Learner, what: str) -> GlmLearner:
    glm = model.model if isinstance(model, LearnedTerms) else model
    if not isinstance(glm, GlmLearner):
        raise ModelError(
            f"{what} needs an unpenalised GLM. For other models, use stepwise(..., by=cv)."
        )
    return glm


def _in_place_of(model: Learner, search: Learner) -> Learner:
    """Return the search, run after any bands and credibility of the model have been learned."""
    return replace(model, model=search) if isinstance(model, LearnedTerms) else search
