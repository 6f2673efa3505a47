"""What the public model constructors share. A model only records what was asked for."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from outfold.engine.learner import Learner
from outfold.errors import ModelError, suggest
from outfold.formula.syntax import LARGEST_SWEEP, check_sweep_size

if TYPE_CHECKING:
    from outfold.study.context import Context
    from outfold.study.final import FittedModel


class Sweep:
    """Values to try for a setting, as braces list in text: ``Sweep(1, 2)``, ``Sweep(range(9))``."""

    def __init__(self, *values: Any, texts: Iterable[str] = ()) -> None:
        if (
            len(values) == 1
            and isinstance(values[0], range | list | tuple | np.ndarray)
            and not texts
        ):
            check_sweep_size(len(values[0]))
            values = tuple(values[0][:LARGEST_SWEEP])
        if not values:
            raise ModelError("A sweep needs at least one value.")
        self.values = tuple(v.item() if isinstance(v, np.generic) else v for v in values)
        self.texts = tuple(texts) or tuple(map(spell, self.values))

    def __repr__(self) -> str:
        return f"{{{', '.join(self.texts)}}}"


def spell(value: Any) -> str:
    """Return a setting as it would be typed in a model's text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, set):
        return repr(Sweep(*sorted(value)))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return " ".join(str(getattr(value, "__name__", value)).split())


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

    def __init__(self, *parts: Any, **settings: Any) -> None:
        self.parts, self.settings = parts, settings

    @abstractmethod
    def build(self, context: "Context") -> Learner:
        """Return the learner for a study. Sweeps must have been expanded."""

    def replace(self, parts: Iterable[Any] | None = None, **settings: Any) -> Self:
        """Return an unfitted copy with other parts or settings."""
        other = copy.copy(self)
        vars(other).pop("fitted_", None)
        other.parts = self.parts if parts is None else tuple(parts)
        other.settings = {**self.settings, **settings}
        return other

    def __repr__(self) -> str:
        defaults = {n: p.default for n, p in inspect.signature(type(self)).parameters.items()}
        changed = {
            n: v
            for n, v in self.settings.items()
            if n not in defaults or spell(v) != spell(defaults[n])
        }
        arguments = [*map(str, self.parts), *(f"{n}={spell(v)}" for n, v in changed.items())]
        if self.word == "glm" and not changed:
            return arguments[0]
        return f"{self.word}({', '.join(arguments)})"

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if self.family() == "binomial":
            return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def family(self) -> Any:
        """Return the family that the model, or one it wraps, names for itself."""
        inner = (part.family() for part in self.parts if isinstance(part, Model))
        return self.settings.get("family") or next(filter(None, inner), None)

    def classifies(self) -> bool:
        """Return whether the model is, or wraps, another library's classifier."""
        return any(part.classifies() for part in self.parts if isinstance(part, Model))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, and the first part as ``model``."""
        return {"model": self.parts[0], **self.settings}

    def set_params(self, **params: Any) -> Self:
        """Change settings in place, as scikit-learn's searches do."""
        for name in () if self.open_ended else params.keys() - self.get_params().keys():
            raise ModelError(
                f"{self.word}() has no option {name!r}. {suggest(name, self.settings)}"
            )
        self.parts = (params.pop("model", self.parts[0]), *self.parts[1:])
        self.settings = {**self.settings, **params}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Fit to all rows. ``options`` are those of ``cross_validate``, such as ``exposure``."""
        from outfold.study.final import fit_model

        options = {"family": self.family(), "weight": sample_weight, **options}
        self.fitted_ = fit_model(self, X, y, options)
        return self

    @property
    def classes_(self) -> Any:
        """The fitted classifier's labels."""
        return self.fitted_.classes

    def predict(self, X: Any) -> Any:
        """Return predictions or, for the binomial family, the likelier label."""
        if self.family() == "binomial" and len(self.classes_):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self.fitted_.predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Return a column of probabilities for each class."""
        chances = self.fitted_.predict(X)
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for the binomial family and R squared otherwise, as scikit-learn does."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if self.family() == "binomial" else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))
