"""The single models. Model text is only a spelling of these.

A class here whose ``word`` is in lower case can be written as text. ``public`` makes it a
constructor for users.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeAlias

from outfold.engine.learner import Learner
from outfold.errors import ModelError, shorten
from outfold.estimators.builtin import BuiltinLearner, Kind
from outfold.estimators.hist_boost import BoostLearner
from outfold.estimators.inputs import Encoding
from outfold.estimators.lightgbm_boost import LightGBMLearner, lightgbm_release
from outfold.estimators.lightgbm_options import read_options
from outfold.estimators.parts import exact_copy, is_classifier, will_offer
from outfold.linear.glm import GlmLearner
from outfold.linear.net import NetLearner
from outfold.models.given import GivenLearner
from outfold.options.checks import one_of, real_number, yes_or_no
from outfold.selection.learned import with_learned_terms
from outfold.selection.tune import RULES, TunedPenalty
from outfold.solvers.penalty import Mix
from outfold.study.booster_settings import read_directions, read_rounds
from outfold.study.context import Context
from outfold.study.model import Model, Sweep, spell
from outfold.study.users_models import estimator_learner, function_learner
from outfold.terms.nodes import Name

ALL_COLUMNS = "~ ."
Number: TypeAlias = float | Sweep | set[float]
TermNames: TypeAlias = str | list[str] | Sweep | None


class GLM(Model):
    """An unpenalised GLM. ``family`` defaults to the study's."""

    word = "glm"

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        family: str | Sweep | None = None,
        link: str | Sweep | None = None,
    ) -> None:
        super().__init__(formula, family=family, link=link)

    def __repr__(self) -> str:
        formula, *changed = self.arguments()
        return super().__repr__() if changed else formula

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.parts[0])
        objective = context.objective(formula, **self.settings)
        return with_learned_terms(GlmLearner(formula, objective), objective)


class ElasticNet(Model):
    """A penalised GLM. With no ``penalty``, it is tuned in each fold on ``folds``, by ``rule``."""

    word = "elastic_net"
    _l1_ratio: ClassVar[float | None] = None

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        l1_ratio: Number = 0.5,
        penalty: Number | None = None,
        rule: str = "min",
        *,
        folds: Any = None,
        standardize: bool = True,
        family: str | None = None,
        link: str | None = None,
    ) -> None:
        settings = {"folds": folds, "standardize": standardize, "family": family, "link": link}
        ratio = {"l1_ratio": l1_ratio} if self._l1_ratio is None else {}
        super().__init__(formula, **ratio, penalty=penalty, rule=rule, **settings)

    def build(self, context: Context) -> Learner:
        formula, settings = context.formula(self.parts[0]), self.settings
        objective = context.objective(formula, settings["family"], settings["link"])
        ratio = real_number(settings.get("l1_ratio", self._l1_ratio), "l1_ratio", 0, 1)
        mix = Mix(ratio, yes_or_no(settings["standardize"], "standardize"))
        rule = one_of(settings["rule"], "rule", RULES)
        if settings["penalty"] is None:
            net = NetLearner(formula, objective, mix, 0.0)
            return TunedPenalty(net, context.inner_folds(settings["folds"]), rule)
        penalty = real_number(settings["penalty"], "penalty", 0, 1e100)
        net = NetLearner(formula, objective, mix, penalty)
        return with_learned_terms(net if penalty else GlmLearner(formula, objective), objective)


class _FixedRatio(ElasticNet):
    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        penalty: Number | None = None,
        rule: str = "min",
        *,
        folds: Any = None,
        standardize: bool = True,
        family: str | None = None,
        link: str | None = None,
    ) -> None:
        rest: Any = {"folds": folds, "standardize": standardize, "family": family, "link": link}
        super().__init__(formula, penalty=penalty, rule=rule, **rest)


class Lasso(_FixedRatio):
    """``ElasticNet`` with ``l1_ratio=1``."""

    word, _l1_ratio = "lasso", 1.0


class Ridge(_FixedRatio):
    """``ElasticNet`` with ``l1_ratio=0``."""

    word, _l1_ratio = "ridge", 0.0


class _Builtin(Model):
    word: ClassVar[Kind]
    open_ended = True

    def __init__(
        self, formula: str = ALL_COLUMNS, *, family: str | None = None, **options: Any
    ) -> None:
        super().__init__(formula, family=family, **options)

    def build(self, context: Context) -> Learner:
        options = dict(self.settings)
        # scikit-learn's trees take gaps, unless they are monotone.
        takes_gaps = self.word != "knn" and options.get("monotonic_cst") is None
        keeps_gaps = takes_gaps and context.keeps_gaps
        formula = context.formula(self.parts[0], keeps_gaps=keeps_gaps)
        objective = context.objective(formula, options.pop("family"))
        if self.word == "knn" and "k" in options:
            if "n_neighbors" in options:
                raise ModelError("knn() has both k and n_neighbors, which are one. Remove one.")
            options["n_neighbors"] = options.pop("k")
        learner = BuiltinLearner(formula, keeps_gaps, objective.family, options, self.word)
        return with_learned_terms(learner, objective)


class Tree(_Builtin):
    """A decision tree. ``options`` go to scikit-learn."""

    word = "tree"


class Forest(_Builtin):
    """A random forest. ``options`` go to scikit-learn."""

    word = "forest"


class KNN(_Builtin):
    """The ``k`` nearest neighbours, on standardised columns unless ``scale=False``."""

    word = "knn"


class Boost(Model):
    """Histogram gradient boosting, stopped early unless ``max_iter`` is given.

    ``increasing`` and ``decreasing`` name monotone terms. ``options`` go to scikit-learn.
    """

    word, open_ended = "boost", True

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        *,
        family: str | None = None,
        increasing: TermNames = None,
        decreasing: TermNames = None,
        **options: Any,
    ) -> None:
        monotone = {"increasing": increasing, "decreasing": decreasing}
        super().__init__(formula, family=family, **monotone, **options)

    def build(self, context: Context) -> Learner:
        options = dict(self.settings)
        formula = context.formula(self.parts[0], keeps_gaps=context.keeps_gaps)
        objective = context.objective(formula, options.pop("family"))
        directions = read_directions(options, formula, context.names)
        if directions and options.get("monotonic_cst") is not None:
            raise ModelError(
                "boost() has monotonic_cst beside increasing or decreasing. Remove it."
            )
        rounds, stopping = read_rounds(options, "max_iter", "n_iter_no_change")
        learner = BoostLearner(
            formula, context.keeps_gaps, objective.family, options, rounds, stopping, directions
        )
        return with_learned_terms(learner, objective)


class LightGBM(Model):
    """LightGBM with the family's objective, stopped early unless ``n_estimators`` is given.

    It boosts on top of the model ``start``, which is fitted to the same rows. ``increasing`` and
    ``decreasing`` name monotone terms. ``options`` go to LightGBM.
    """

    word, open_ended = "lightgbm", True

    def __init__(
        self,
        formula: str = ALL_COLUMNS,
        *,
        start: Any = None,
        family: str | None = None,
        increasing: TermNames = None,
        decreasing: TermNames = None,
        **options: Any,
    ) -> None:
        parts = [formula] if start is None else [formula, start]
        monotone = {"increasing": increasing, "decreasing": decreasing}
        super().__init__(*parts, family=family, **monotone, **options)

    def arguments(self) -> list[str]:
        arguments = super().arguments()
        if len(self.parts) > 1:
            arguments[1] = f"start={arguments[1]}"
        return arguments

    def build(self, context: Context) -> Learner:
        options = dict(self.settings)
        formula = context.formula(self.parts[0], keeps_gaps=context.keeps_gaps)
        objective = context.objective(formula, options.pop("family"))
        directions = read_directions(options, formula, context.names)
        options = read_options(options)
        rounds, stopping = read_rounds(options, "num_iterations", "early_stopping_round")
        start = self.parts[1].build(context) if len(self.parts) > 1 else None
        if start is not None:
            if formula.scale is not None:
                raise ModelError(
                    f"start= predicts {formula.response!r}, not its {formula.scale.function}. "
                    "Remove that, and use family=gamma."
                )
            # An offset that the two share is already in the start's predictions.
            applied = start.formulas[0].offsets
            formula = replace(
                formula, offsets=tuple(o for o in formula.offsets if o not in applied)
            )
        learner = LightGBMLearner(
            formula,
            context.keeps_gaps,
            objective.family,
            options,
            rounds,
            stopping,
            directions,
            start,
            lightgbm_release(),
        )
        return with_learned_terms(learner, objective)


class Given(Model):
    """Predictions made elsewhere, on the response's scale.

    Under exposure, the column is a total unless it is a ``rate``. With ``rebase``, it is scaled
    to each training set's total, so that a loaded premium is judged on its shape.
    """

    word = "given"

    def __init__(self, column: str, rate: bool | None = None, rebase: bool = False) -> None:
        super().__init__(column=column, rate=rate, rebase=rebase)

    def arguments(self) -> list[str]:
        return [str(Name(str(self.settings["column"]))), *super().arguments()[1:]]

    def build(self, context: Context) -> Learner:
        column, rate = context.names.resolve(str(self.settings["column"])), self.settings["rate"]
        if column == context.roles.response:
            raise ModelError(
                f"given({column}) is the response itself. Name a column of predictions."
            )
        rate = None if rate is None else yes_or_no(rate, "rate")
        rebase = yes_or_no(self.settings["rebase"], "rebase")
        return GivenLearner(context.roles.response, column, rate, rebase)


class Estimator(Model):
    """Any scikit-learn-compatible estimator or pipeline, on the formula's columns.

    ``encode`` is ``"onehot"``, ``"ordinal"`` or ``"raw"`` (a frame, with factors as they are). By
    default, only what the estimator cannot take is encoded. ``pretrained`` states that a frozen or
    fitted part never saw these rows. ``params`` may be sweeps.
    """

    word, open_ended = "Estimator", True

    def __init__(
        self,
        estimator: Any,
        formula: str = ALL_COLUMNS,
        *,
        encode: Encoding | None = None,
        pretrained: bool = False,
        **params: Any,
    ) -> None:
        is_complete = hasattr(estimator, "fit") and will_offer(estimator, "predict")
        if isinstance(estimator, type) or not is_complete:
            raise ModelError(
                f"{shorten(spell(estimator))} is not an estimator. Pass an object with fit and "
                "predict, such as Ridge(), or a formula."
            )
        super().__init__(formula, encode=encode, pretrained=pretrained, **params)
        self.estimator = estimator

    def arguments(self) -> list[str]:
        return [spell(self.estimator), *super().arguments()]

    def detached(self) -> Self:
        other = super().detached()
        other.estimator = exact_copy(self.estimator)
        return other

    def family(self) -> Any:
        return "binomial" if self.classifies() else None

    def classifies(self) -> bool:
        return is_classifier(self.estimator)

    def build(self, context: Context) -> Learner:
        learner = estimator_learner(self.estimator, self.parts[0], self.settings, context)
        return with_learned_terms(learner, context.objective(learner.formula))


class Function(Model):
    """A function ``fit(X, y)`` that returns a function of new ``X``.

    It may also name ``weight``, ``group`` and ``time``. ``X`` is the kind of table that was passed
    in or, with ``encode="onehot"``, a numeric matrix.
    """

    word = "Function"

    def __init__(
        self, fit: Callable[..., Any], formula: str = ALL_COLUMNS, *, encode: Encoding = "raw"
    ) -> None:
        super().__init__(formula, encode=encode)
        self.function = fit

    def arguments(self) -> list[str]:
        return [spell(self.function), *super().arguments()]

    def build(self, context: Context) -> Learner:
        learner = function_learner(self.function, self.parts[0], self.settings["encode"], context)
        return with_learned_terms(learner, context.objective(learner.formula))
