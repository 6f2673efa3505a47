"""The models that choose among candidates by cross-validation inside each fold."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from outfold.engine.fitted import Choices
from outfold.engine.learner import Learner
from outfold.errors import ModelError, shorten
from outfold.options.checks import one_of, whole_number
from outfold.selection.tune import RULES, Tuned
from outfold.study.context import Context
from outfold.study.model import Model, Wrapper
from outfold.study.sweeps import Variant, expand, sample
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size


@dataclass(eq=False, repr=False, init=False)
class Choose(Wrapper):
    """Whichever of several models does best in inner cross-validation.

    Args:
        models: The candidates, from the simplest. Any may hold sweeps.
        folds: The inner folds: a number, or a scheme. By default, 5 of the study's kind.
        rule: ``"min"`` takes the lowest inner error, and ``"one_se"`` the simplest candidate
            within one standard error of it.
    """

    word = "choose"
    tunes = keeps_named_models = True

    others: tuple[Any, ...] = field(init=False)
    """The candidates after the first, which is ``model``."""
    folds: Any = None
    rule: str = "min"

    def __init__(self, *models: Any, folds: Any = None, rule: str = "min") -> None:
        if not models:
            raise ModelError("choose() needs a model to choose from.")
        self._set_parts(models)
        self.folds, self.rule = folds, rule

    @property
    def parts(self) -> tuple[Any, ...]:
        return (self.model, *self.others)

    def _set_parts(self, parts: Iterable[Any]) -> None:
        self.model, *others = parts
        self.others = tuple(others)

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
    """

    word = "tune"
    tunes = keeps_named_models = True

    folds: Any = None
    rule: str = "min"
    _: KW_ONLY
    trials: int | None = None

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
    return tuned(learners, labels, wrapper.folds, wrapper.rule, context)


def _passed_down(wrapper: Choose | Tune, model: Model) -> Model:
    """Let a model that tunes itself, as in ``tune(lasso(F), folds=10)``, use those settings."""
    defaults = {"folds": None, "rule": "min"}
    unset = (name for name, value in defaults.items() if model.settings.get(name, "") == value)
    return model.replace(**{name: getattr(wrapper, name) for name in unset})
