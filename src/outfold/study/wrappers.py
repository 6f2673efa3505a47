"""The models that choose something inside each fold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from outfold.engine.fitted import Choices
from outfold.engine.learner import Learner
from outfold.errors import ModelError, shorten
from outfold.linear.glm import GlmLearner
from outfold.options.checks import one_of, whole_number
from outfold.selection import best_subset, stepwise
from outfold.selection.learned import LearnedTerms
from outfold.selection.screen import Screened
from outfold.selection.tune import RULES, Tuned
from outfold.study.context import Context
from outfold.study.model import Model, Sweep
from outfold.study.sweeps import Variant, expand, sample
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size

_KEEP_GRID = (0, 1, 2, 3, 5, 10, 20, 50, 100)


def _tuned(
    wrapper: Model, context: Context, candidates: Sequence[Learner], labels: Sequence[Choices]
) -> Tuned:
    folds = context.inner_folds(wrapper.settings["folds"])
    rule = one_of(wrapper.settings["rule"], "rule", RULES)
    return Tuned(tuple(candidates), tuple(labels), folds, rule)


def _one_formula(wrapper: Model, context: Context) -> Learner:
    model: Learner = wrapper.parts[0].build(context)
    model.with_formula(model.formulas[0])  # Refuses a model whose terms cannot be chosen.
    return model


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


class Screen(Model):
    """Any model, on the ``keep`` terms most associated with the response. By default, tuned."""

    word, wraps, part_names = "screen", True, ("model",)

    def __init__(
        self,
        model: Any,
        keep: int | Sweep | set[int] | None = None,
        *,
        folds: Any = None,
        rule: str = "min",
    ) -> None:
        super().__init__(model, keep=keep, folds=folds, rule=rule)

    def build(self, context: Context) -> Learner:
        model, keep = _one_formula(self, context), self.settings["keep"]
        formula = model.formulas[0]
        objective = getattr(model, "objective", None) or context.objective(formula, self.family())
        if keep is not None:
            return Screened(model, objective, whole_number(keep, "keep", 0))
        counts = sorted({min(count, len(formula.terms)) for count in _KEEP_GRID})
        screens = [Screened(model, objective, count) for count in counts]
        return _tuned(self, context, screens, [{"keep": count} for count in counts])


class Stepwise(Model):
    """Stepwise selection of whole terms ``by`` AIC, BIC or inner cross-validation."""

    word, wraps, part_names = "stepwise", True, ("model",)

    def __init__(
        self,
        model: Any,
        by: str | Sweep = "aic",
        direction: str | Sweep = "forward",
        *,
        folds: Any = None,
    ) -> None:
        super().__init__(model, by=by, direction=direction, folds=folds)

    def build(self, context: Context) -> Learner:
        model = _one_formula(self, context)
        by = one_of(self.settings["by"], "by", ("aic", "bic", "cv"))
        direction = one_of(self.settings["direction"], "direction", stepwise.DIRECTIONS)
        if by == "cv":
            folds = context.inner_folds(self.settings["folds"])
            return stepwise.StepwiseByCv(model, direction, folds)
        glm = _plain_glm(model, f"stepwise by {by.upper()}")
        return _in_place_of(model, stepwise.Stepwise(glm, by, direction))


class BestSubset(Model):
    """A GLM on the ``size`` terms that fit best. By default, the size is tuned."""

    word, wraps, part_names = "best_subset", True, ("model",)

    def __init__(
        self,
        model: Any,
        size: int | Sweep | set[int] | None = None,
        *,
        folds: Any = None,
        rule: str = "min",
    ) -> None:
        super().__init__(model, size=size, folds=folds, rule=rule)

    def build(self, context: Context) -> Learner:
        model, size = _one_formula(self, context), self.settings["size"]
        glm = _plain_glm(model, "best_subset")
        if size is not None:
            return _in_place_of(model, best_subset.BestSubset(glm, whole_number(size, "size", 0)))
        sizes = range(min(len(glm.formula.terms), best_subset.LARGEST_TUNED_SIZE) + 1)
        searches = [_in_place_of(model, best_subset.BestSubset(glm, size)) for size in sizes]
        return _tuned(self, context, searches, [{"size": size} for size in sizes])


class Choose(Model):
    """Whichever of several models does best in inner cross-validation. List the simplest first."""

    word, wraps, part_names = "choose", True, ("model",)
    tunes = keeps_named_models = True

    def __init__(self, *models: Any, folds: Any = None, rule: str = "min") -> None:
        if not models:
            raise ModelError(f"{self.word}() needs a model to choose from.")
        super().__init__(*models, folds=folds, rule=rule)

    def build(self, context: Context) -> Learner:
        learners, labels = list[Learner](), list[dict[str, Any]]()
        for number, part in enumerate(self.parts, 1):
            name = part.alias or shorten(repr(part), 80)
            if any(label.get("model") == name for label in labels):
                name += f" ({number})"
            variants = self._variants(self._passed_down(part), context)
            for variant in sorted(variants, key=lambda variant: variant.complexity or 0):
                learners.append(variant.model.build(context))
                labels.append(({"model": name} if len(self.parts) > 1 else {}) | variant.values)
            check_sweep_size(len(learners))
        return _tuned(self, context, learners, labels)

    def _variants(self, part: Model, context: Context) -> list[Variant]:
        return expand(part)

    def _passed_down(self, part: Model) -> Model:
        """Let a model that tunes itself, as in ``tune(lasso(F), folds=10)``, use these settings."""
        defaults = {"folds": None, "rule": "min"} if len(self.parts) == 1 else {}
        unset = (name for name, value in defaults.items() if part.settings.get(name, "") == value)
        return part.replace(**{name: self.settings[name] for name in unset})


class Tune(Choose):
    """The best of a model's sweep, by inner cross-validation: 5 folds of the study's kind.

    With ``trials``, only so many combinations are tried, drawn by the study's seed. A setting may
    then also be a SciPy distribution.
    """

    word = "tune"

    def __init__(
        self, model: Any, folds: Any = None, rule: str = "min", *, trials: int | None = None
    ) -> None:
        super().__init__(model, folds=folds, rule=rule)
        self.settings["trials"] = trials

    def _variants(self, part: Model, context: Context) -> list[Variant]:
        if (trials := self.settings["trials"]) is None:
            return expand(part)
        return sample(part, whole_number(trials, "trials", 1, LARGEST_SWEEP), context.seed)
