"""The models that choose among candidates, or choose their terms, inside each fold."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from outfold.base.errors import ModelError, shorten
from outfold.engine.choices import Choices
from outfold.engine.learner import Learner
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.selection.best_subset import LARGEST_TUNED_SIZE, BestSubsetSearch
from outfold.learners.selection.learned_terms import LearnedTerms
from outfold.learners.selection.screen import Screened
from outfold.learners.selection.subset_search import (
    DIRECTIONS,
    StepwiseByCriterion,
    StepwiseByCv,
)
from outfold.learners.selection.tune import RULES, Tuned
from outfold.models.context import Context
from outfold.models.model import Model, Sweep, Wrapper, WrapperOfSeveral
from outfold.models.sweeps import Variant, expand, sample
from outfold.options.checks import one_of, whole_number, yes_or_no
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size

# The numbers of terms that a screen tries. Each costs a fit in every inner fold, so they thin out.
_KEEP_GRID = (0, 1, 2, 3, 5, 10, 20, 50, 100)


@dataclass(eq=False, repr=False, init=False)
class Choose(WrapperOfSeveral):
    """Whichever of several models does best in inner cross-validation.

    Args:
        models: The candidates, from the simplest. Any may hold sweeps.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
        race: Drop a candidate once the first inner folds show it to be clearly behind.
    """

    word = "choose"
    tunes = True

    folds: Any = None
    rule: str = "min"
    race: bool = False

    def __init__(
        self, *models: Any, folds: Any = None, rule: str = "min", race: bool = False
    ) -> None:
        if not models:
            raise ModelError("choose() needs a model to choose from.")
        self._set_parts(models)
        self.folds, self.rule, self.race = folds, rule, race

    def build(self, context: Context) -> Learner:
        return _best_variant(self, expand, context)


@dataclass(eq=False, repr=False)
class Tune(Wrapper):
    """The best of a model's sweep, by inner cross-validation.

    Args:
        model: A model with sweeps among its settings or in its formula.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
        trials: Try only so many combinations, drawn by the study's seed. A setting may then also
            be a SciPy distribution.
        race: Drop a candidate once the first inner folds show it to be clearly behind.
    """

    word = "tune"
    tunes = keeps_named_models = True

    folds: Any = None
    rule: str = "min"
    _: KW_ONLY
    trials: int | None = None
    race: bool = False

    def build(self, context: Context) -> Learner:
        if self.trials is None:
            return _best_variant(self, expand, context)
        trials = whole_number(self.trials, "trials", 1, LARGEST_SWEEP)
        return _best_variant(self, partial(sample, trials=trials, seed=context.seed), context)


def tuned(
    candidates: Sequence[Learner],
    labels: Sequence[Choices],
    folds: Any,
    rule: Any,
    context: Context,
) -> Tuned:
    """Return the learner that picks a candidate, given ``folds`` and ``rule`` as typed."""
    inner_folds = context.inner_folds(folds)
    return Tuned(tuple(candidates), tuple(labels), inner_folds, one_of(rule, "rule", RULES))


def _best_variant(
    wrapper: Choose | Tune, variants_of: Callable[[Model], list[Variant]], context: Context
) -> Tuned:
    """Return the learner that picks among the variants of all the wrapped models."""
    learners, labels = list[Learner](), list[dict[str, Any]]()
    are_several = len(wrapper.parts) > 1
    for number, model in enumerate(wrapper.parts, 1):
        name = model.alias or shorten(repr(model), 80)
        if any(label.get("model") == name for label in labels):
            name += f" ({number})"
        variants = variants_of(model if are_several else _passed_down(wrapper, model))
        for variant in sorted(variants, key=lambda variant: variant.complexity or 0):
            learners.append(variant.model.build(context))
            labels.append(({"model": name} if are_several else {}) | variant.values)
        check_sweep_size(len(learners))
    best = tuned(learners, labels, wrapper.folds, wrapper.rule, context)
    return replace(best, races=yes_or_no(wrapper.race, "race"))


def _passed_down(wrapper: Choose | Tune, model: Model) -> Model:
    """Let a model that tunes itself, as in ``tune(lasso(F), folds=10)``, use those settings."""
    defaults = {"folds": None, "rule": "min"}
    unset = (name for name, value in defaults.items() if model.settings.get(name, "") == value)
    return model.replace(**{name: getattr(wrapper, name) for name in unset})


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
