"""The public constructors of single models. Model text is only a spelling of these."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, TypeAlias, cast, get_args

from outfold.engine.learner import Learner
from outfold.errors import ModelError, shorten
from outfold.estimators.builtin import BuiltinLearner, Kind
from outfold.estimators.estimator import (
    EstimatorLearner,
    FunctionLearner,
    is_classifier,
    parts_of,
    will_offer,
)
from outfold.estimators.inputs import Encoding
from outfold.models.given import GivenLearner
from outfold.models.glm import GlmLearner
from outfold.models.net import NetLearner
from outfold.options.checks import one_of, real_number, yes_or_no
from outfold.selection.learned import with_learned_terms
from outfold.selection.tune import RULES, TunedPenalty
from outfold.solvers.net import Mix
from outfold.study.context import Context
from outfold.study.model import Model, Sweep, spell
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name

ALL_COLUMNS = "~ ."
Number: TypeAlias = float | Sweep | set[float]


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
        formula, own = context.formula(self.parts[0]), self.settings
        objective = context.objective(formula, own["family"], own["link"])
        ratio = real_number(own.get("l1_ratio", self._l1_ratio), "l1_ratio", 0, 1)
        mix = Mix(ratio, yes_or_no(own["standardize"], "standardize"))
        rule = one_of(own["rule"], "rule", RULES)
        if own["penalty"] is None:
            net = NetLearner(formula, objective, mix, 0.0)
            return TunedPenalty(net, context.inner_folds(own["folds"]), rule)
        penalty = real_number(own["penalty"], "penalty", 0, 1e100)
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
        formula, options = context.formula(self.parts[0]), dict(self.settings)
        objective = context.objective(formula, options.pop("family"))
        if self.word == "knn" and "k" in options:
            if "n_neighbors" in options:
                raise ModelError("knn() has both k and n_neighbors, which are one. Remove one.")
            options["n_neighbors"] = options.pop("k")
        encoding: Encoding = "ordinal" if self.word == "boost" else "onehot"
        model = BuiltinLearner(
            formula, encoding, context.style, self.word, objective.family, options
        )
        return with_learned_terms(model, objective)


class Tree(_Builtin):
    """A decision tree. ``options`` go to scikit-learn."""

    word = "tree"


class Forest(_Builtin):
    """A random forest. ``options`` go to scikit-learn."""

    word = "forest"


class Boost(_Builtin):
    """Histogram gradient boosting. ``options`` go to scikit-learn."""

    word = "boost"


class KNN(_Builtin):
    """The ``k`` nearest neighbours, on standardised columns unless ``scale=False``."""

    word = "knn"


class Given(Model):
    """Predictions made elsewhere, on the response's scale: totals, under exposure."""

    word = "given"

    def __init__(self, column: str) -> None:
        super().__init__(column=column)

    def __repr__(self) -> str:
        return f"given({Name(str(self.settings['column']))})"

    def build(self, context: Context) -> Learner:
        column = context.names.resolve(str(self.settings["column"]))
        if column == context.roles.response:
            raise ModelError(
                f"given({column}) is the response itself. Name a column of predictions."
            )
        return GivenLearner(Formula(context.roles.response, (), offsets=(Name(column),)))


class Estimator(Model):
    """Any scikit-learn-compatible estimator or pipeline, on the formula's columns.

    ``encode`` is ``"onehot"``, ``"ordinal"`` or ``"raw"`` (a frame, with factors as they are). By
    default, a pipeline that picks or encodes columns gets ``"raw"``. ``params`` may be sweeps.
    """

    word, open_ended = "Estimator", True

    def __init__(
        self,
        estimator: Any,
        formula: str = ALL_COLUMNS,
        *,
        encode: Encoding | None = None,
        **params: Any,
    ) -> None:
        complete = hasattr(estimator, "fit") and will_offer(estimator, "predict")
        if isinstance(estimator, type) or not complete:
            raise ModelError(
                f"{shorten(spell(estimator))} is not an estimator. Pass an object with fit and "
                "predict, such as Ridge(), or a formula."
            )
        super().__init__(formula, encode=encode, **params)
        self.estimator = estimator

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"({spell(self.estimator)}, ", 1)

    def family(self) -> Any:
        return "binomial" if self.classifies() else None

    def classifies(self) -> bool:
        return is_classifier(self.estimator)

    def build(self, context: Context) -> Learner:
        formula, params = context.formula(self.parts[0]), dict(self.settings)
        estimator = self.estimator
        encoding = _encoding(
            params.pop("encode") or ("raw" if _wants_frame(estimator) else "onehot")
        )
        if params:
            from sklearn.base import clone

            try:
                estimator = clone(estimator).set_params(**params)
            except (ValueError, TypeError) as error:
                raise ModelError(str(error)) from None
        style = replace(context.style, categorical=_wants_categories(estimator))
        model = EstimatorLearner(formula, encoding, style, estimator)
        return with_learned_terms(model, context.objective(formula))


def _encoding(word: Any) -> Encoding:
    return cast(Encoding, one_of(word, "encode", get_args(Encoding)))


def _wants_frame(estimator: Any) -> bool:
    endings = ("Encoder", "ColumnTransformer", "FunctionTransformer", "Vectorizer")
    for part in parts_of(estimator):
        listed = not isinstance(getattr(part, "categorical_features", None), str | None)
        if listed or type(part).__name__.endswith(endings):
            return True
    return any(getattr(part, "enable_categorical", False) for part in parts_of(estimator))


def _wants_categories(estimator: Any) -> bool:
    """Return whether the estimator itself takes factors, but only in a categorical type."""
    library = type(estimator).__module__.partition(".")[0]
    return library in ("xgboost", "lightgbm") or hasattr(estimator, "categorical_features")


class Function(Model):
    """A function ``fit(X, y)``, or ``fit(X, y, weight)``, that returns a function of new ``X``.

    ``X`` is the kind of table that was passed in or, with ``encode="onehot"``, a numeric matrix.
    """

    word = "Function"

    def __init__(
        self, fit: Callable[..., Any], formula: str = ALL_COLUMNS, *, encode: Encoding = "raw"
    ) -> None:
        super().__init__(formula, encode=encode)
        self.function = fit

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"({spell(self.function)}, ", 1)

    def build(self, context: Context) -> Learner:
        formula = context.formula(self.parts[0])
        encoding = _encoding(self.settings["encode"])
        model = FunctionLearner(formula, encoding, context.style, self.function)
        return with_learned_terms(model, context.objective(formula))
