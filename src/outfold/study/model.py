"""What the public model constructors share. A model only records what was asked for."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from outfold.engine.learner import Learner
from outfold.errors import ModelError, suggest
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size

if TYPE_CHECKING:
    from outfold.study.context import Context
    from outfold.study.final import FittedModel


class Sweep:
    """Values to try for a setting, as braces list in text: ``Sweep(1, 2)``, ``Sweep(range(9))``."""

    def __init__(self, *values: Any, texts: Iterable[str] = ()) -> None:
        if len(values) == 1 and not texts:
            if isinstance(only := values[0], set):
                only = sorted(only, key=_sort_key)
            elif isinstance(only, Iterator):
                only = list(islice(only, LARGEST_SWEEP + 1))
            if isinstance(only, range | list | tuple | np.ndarray):
                check_sweep_size(len(only))
                values = tuple(only)
        if not values:
            raise ModelError("A sweep needs at least one value.")
        self.values = tuple(v.item() if isinstance(v, np.generic) else v for v in values)
        self.texts = tuple(texts) or tuple(map(spell, self.values))

    def __repr__(self) -> str:
        return f"{{{', '.join(self.texts)}}}"


def _sort_key(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, Real) else (True, spell(value))


def spell(value: Any) -> str:
    """Return a setting as it would be typed in a model's text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, set):
        return repr(Sweep(value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return " ".join(str(getattr(value, "__name__", value)).split())


@cache
def _defaults(constructor: type) -> dict[str, str]:
    return {n: spell(p.default) for n, p in inspect.signature(constructor).parameters.items()}


class Model(ABC):
    """A model specification. It is also a scikit-learn estimator.

    ``parts`` are its formula or the models it wraps, and ``settings`` the rest.
    """

    word: ClassVar[str]
    """The model's name in text."""
    wraps: ClassVar[bool] = False
    """Whether its parts are models rather than a formula."""
    tunes: ClassVar[bool] = False
    """Whether sweeps in its parts are resolved inside each fold."""
    open_ended: ClassVar[bool] = False
    """Whether it passes any other settings on to an estimator."""

    alias: str | None = None
    """The name by which ``choose`` was told of it."""
    fitted_: "FittedModel"

    def __init__(self, /, *parts: Any, **settings: Any) -> None:
        self.parts, self.settings = parts, settings

    @abstractmethod
    def build(self, context: "Context") -> Learner:
        """Return the learner for a study. Sweeps must have been expanded."""

    def replace(self, parts: Iterable[Any] | None = None, /, **settings: Any) -> Self:
        """Return an unfitted copy with other parts or settings."""
        other = copy.copy(self)
        vars(other).pop("fitted_", None)
        other.parts = self.parts if parts is None else tuple(parts)
        other.settings = {**self.settings, **settings}
        return other

    def __repr__(self) -> str:
        usual = _defaults(type(self))
        changed = {n: v for n, v in self.settings.items() if spell(v) != usual.get(n)}
        arguments = [*map(str, self.parts), *(f"{n}={spell(v)}" for n, v in changed.items())]
        if self.word == "glm" and not changed:
            return arguments[0]
        return f"{self.word}({', '.join(arguments)})"

    def family(self) -> Any:
        """Return the family that the model, or one it wraps, names for itself."""
        inner = (part.family() for part in self.parts if isinstance(part, Model))
        return self.settings.get("family") or next(filter(None, inner), None)

    def classifies(self) -> bool:
        """Return whether the model is, or wraps, another library's classifier."""
        return any(part.classifies() for part in self.parts if isinstance(part, Model))

    # The rest is scikit-learn's estimator protocol.

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if str(self.family()).lower() == "binomial":
            return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def get_metadata_routing(self) -> Any:
        """Ask for weights and roles, when metadata routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_weight", "exposure", "group", "time"):
            request.fit.add_request(param=name, alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, with the ``formula`` or the wrapped ``model`` and its own."""
        params = dict(zip(["model" if self.wraps else "formula"], self.parts, strict=False))
        if deep and isinstance(inner := params.get("model"), Model):
            params |= {f"model__{name}": value for name, value in inner.get_params().items()}
        return params | self.settings

    def set_params(self, /, **params: Any) -> Self:
        """Change settings in place, as scikit-learn's searches do."""
        if self.parts:
            first = params.pop("model" if self.wraps else "formula", self.parts[0])
            nested = [name for name in params if name.startswith("model__")]
            if nested and isinstance(first, Model):
                inner = {name.removeprefix("model__"): params.pop(name) for name in nested}
                first = first.replace().set_params(**inner)
            self.parts = (first, *self.parts[1:])
        for name in () if self.open_ended else params.keys() - self.settings.keys():
            raise ModelError(
                f"{self.word}() has no option {name!r}. {suggest(name, self.get_params())}"
            )
        self.settings = {**self.settings, **params}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Fit to all rows. ``options`` are those of ``cross_validate``, such as ``exposure``."""
        from outfold.study.final import fit_model

        options = {"family": self.family(), "weight": sample_weight, **options}
        self.fitted_ = fit_model(self, X, y, options)
        return self

    def _fitted(self) -> "FittedModel":
        if not hasattr(self, "fitted_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"{self!r} has not been fitted. Call fit first.")
        return self.fitted_

    @property
    def classes_(self) -> Any:
        """The fitted classifier's labels, sorted as scikit-learn's metrics assume."""
        return np.sort(self._fitted().classes)

    def predict(self, X: Any) -> Any:
        """Return predictions or, if the response was a class, the likeliest label."""
        if len(self.classes_):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self.fitted_.predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Return a column of probabilities for each of ``classes_``."""
        chances = self._fitted().predict(X)
        if chances.ndim == 1:
            chances = np.column_stack([1 - chances, chances])
        return chances[:, np.argsort(self.fitted_.classes)] if len(self.classes_) else chances

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for classes and R squared otherwise, as scikit-learn does."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if len(self.classes_) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))
