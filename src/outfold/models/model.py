"""What all models share: their text, their sweeps, and scikit-learn's estimator protocol.

A model is a dataclass that only records what was asked for. Its fields are its arguments in Python,
its options in model text and its scikit-learn parameters. ``build`` checks them against a study,
and returns the ``Learner`` that does the fitting.
"""

import copy
import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import islice, zip_longest
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, cast

import numpy as np

from outfold.base.errors import ModelError, suggest
from outfold.engine.learner import Learner
from outfold.models.context import Context
from outfold.options.keywords import StudyKeywords
from outfold.options.signatures import takes_study_keywords
from outfold.terms.nodes import Node
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size

if TYPE_CHECKING:
    from outfold import FittedModel

ALL_COLUMNS = "~ ."

# Fitting plans a study, and studies are built on models. So this one way up is by name.
_FIT_MODEL = "outfold.final.fitting:fit_model"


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
        self.values = tuple(
            value.item() if isinstance(value, np.generic) else value for value in values
        )
        self.texts = tuple(texts) or tuple(map(spell, self.values))

    def __repr__(self) -> str:
        return f"{{{', '.join(self.texts)}}}"


def _sort_key(value: Any) -> tuple[bool, Any]:
    return (False, value) if isinstance(value, Real) else (True, spell(value))


def is_distribution(value: Any) -> bool:
    """Return whether the value is one of SciPy's distributions, to draw settings from."""
    return hasattr(value, "rvs")


def spell(value: Any) -> str:
    """Return a setting as it would be typed in a model's text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, set):
        return repr(Sweep(value))
    if is_distribution(value):
        keywords = (f"{name}={given}" for name, given in getattr(value, "kwds", {}).items())
        arguments = [*map(str, getattr(value, "args", ())), *keywords]
        return f"{getattr(getattr(value, 'dist', value), 'name', 'random')}({', '.join(arguments)})"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return " ".join(str(getattr(value, "__name__", value)).split())


@cache
def _default_texts(kind: type) -> dict[str, str]:
    parameters = inspect.signature(kind).parameters
    return {name: spell(parameter.default) for name, parameter in parameters.items()}


@cache
def _setting_names(kind: "type[Model]") -> tuple[str, ...]:
    """Return the fields that are settings, in the order of the signature."""
    arguments = [argument for argument in fields(kind) if argument.init]
    arguments.sort(key=lambda argument: argument.kw_only is True)
    return tuple(argument.name for argument in arguments if argument.name not in kind.part_names)


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # A generator, or an object that holds a lock.
        return value


@dataclass(eq=False, repr=False)
class Model(ABC):
    """A model specification, which is also a scikit-learn estimator.

    The fields in ``part_names`` are its *parts*: a formula, and the models that it wraps or starts
    from. The others are its *settings*, unless they are declared with ``init=False``.
    """

    word: ClassVar[str]
    """The model's name: in lower case if it can be written as text."""
    example: ClassVar[str] = "y ~ x"
    """The arguments to suggest when its text lacks one."""
    part_names: ClassVar[tuple[str, ...]] = ()
    column_settings: ClassVar[tuple[str, ...]] = ()
    """The settings whose text is a column's name, even if it looks like a number or ``true``."""
    term_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that list terms of its formula, each of which is passed on as text."""
    wraps: ClassVar[bool] = False
    """Whether its parts are models rather than a formula."""
    tunes: ClassVar[bool] = False
    """Whether sweeps in its parts are resolved inside each fold."""
    keeps_named_models: ClassVar[bool] = False
    """Whether an earlier model's name, as a part, stands for that model and not for its formula."""

    alias: str | None = field(default=None, init=False)
    """The name by which ``choose`` was told of it."""
    if TYPE_CHECKING:  # It is no real field, since an unfitted estimator must not have it.
        fitted_: FittedModel = field(init=False)
        """The fit to all rows, once ``fit`` has made it."""

    @abstractmethod
    def build(self, context: Context) -> Learner:
        """Return the learner for a study. Sweeps must have been expanded."""

    # Its fields, for code that walks any model.

    @property
    def parts(self) -> tuple[Any, ...]:
        """Its formula, and the models that it wraps or starts from."""
        return tuple(getattr(self, name) for name in self.part_names)

    @property
    def settings(self) -> dict[str, Any]:
        """Its other arguments, by name."""
        return {name: getattr(self, name) for name in _setting_names(type(self))}

    def _set_parts(self, parts: Iterable[Any]) -> None:
        for name, part in zip_longest(self.part_names, parts):
            setattr(self, name, part)

    def _set_option(self, name: str, value: Any) -> None:
        """Take a setting that is not a field, as only a model that passes options on can."""
        raise ModelError(
            f"{self.word}() has no option {name!r}. {suggest(name, self.get_params())}"
        )

    def _set_setting(self, name: str, value: Any) -> None:
        if name in _setting_names(type(self)):
            setattr(self, name, value)
        else:
            self._set_option(name, value)

    def replace(self, parts: Iterable[Any] | None = None, /, **settings: Any) -> Self:
        """Return an unfitted copy with other parts or settings."""
        changed = copy.copy(self)
        vars(changed).pop("fitted_", None)
        if parts is not None:
            changed._set_parts(parts)
        for name, value in settings.items():
            changed._set_setting(name, value)
        return changed

    def detached(self) -> Self:
        """Return a copy that no later change to this model or its settings can affect."""
        return self.replace(**{name: _copied(value) for name, value in self.settings.items()})

    # Its text.

    def __repr__(self) -> str:
        return f"{self.word}({', '.join(self.arguments())})"

    def arguments(self) -> list[str]:
        """Return the text of its parts, and of the settings that differ from their defaults."""
        defaults = _default_texts(type(self))
        texts = {name: spell(value) for name, value in self.settings.items()}
        changed = [f"{name}={text}" for name, text in texts.items() if text != defaults.get(name)]
        return [*map(str, self.parts), *changed]

    # What it says of the response.

    def parts_of_response(self) -> Sequence[Any]:
        """Return the parts that predict what the whole does."""
        return self.parts

    def response_formulas(self) -> Iterator[Node]:
        """Yield the formulas whose left side, if any, names what the model predicts."""
        for part in self.parts_of_response():
            yield from part.response_formulas() if isinstance(part, Model) else (part,)

    def trained_responses(self) -> Sequence[str]:
        """Return what any finished models inside it were fitted to predict."""
        inner = (part for part in self.parts_of_response() if isinstance(part, Model))
        return [name for part in inner for name in part.trained_responses()]

    def named_family(self) -> Any:
        """Return the family that the model, or one it wraps, names for itself."""
        inner = (part.named_family() for part in self.parts if isinstance(part, Model))
        return self.settings.get("family") or next(filter(None, inner), None)

    def classifies(self) -> bool:
        """Return whether the model is, or wraps, another library's classifier."""
        return any(part.classifies() for part in self.parts if isinstance(part, Model))

    # scikit-learn's protocol.

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if str(self.named_family()).lower() == "binomial":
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
        params = {name: getattr(self, name) for name in self.part_names}
        for part_name, part in list(params.items()):
            if deep and isinstance(part, Model):
                inner = part.get_params()
                params |= {f"{part_name}__{name}": value for name, value in inner.items()}
        return params | self.settings

    def set_params(self, /, **params: Any) -> Self:
        """Change settings in place, as scikit-learn's searches do."""
        for part_name in self.part_names:
            part, prefix = params.pop(part_name, getattr(self, part_name)), f"{part_name}__"
            nested = [name for name in params if name.startswith(prefix)]
            if nested and isinstance(part, Model):
                inner = {name.removeprefix(prefix): params.pop(name) for name in nested}
                part = part.replace().set_params(**inner)  # Clones share their parts.
            setattr(self, part_name, part)
        for name, value in params.items():
            self._set_setting(name, value)
        return self

    @takes_study_keywords()
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, **options: Unpack[StudyKeywords]
    ) -> Self:
        """Fit to all rows, and keep the fit as ``fitted_``.

        Args:
            X: A table, a matrix or a file's path, as for ``cross_validate``.
            y: The response's values or column, if no formula names it.
            sample_weight: scikit-learn's name for ``weight``.
        """
        named_family = self.named_family()
        # Another library's classifier settles the family itself, and keeps the labels as they are.
        family = None if self.classifies() and options.get("exposure") is None else named_family
        keywords = {"family": family, "weight": sample_weight, **options}
        fitted: FittedModel = pkgutil.resolve_name(_FIT_MODEL)(self, X, y, keywords)
        says_classes = named_family or keywords["family"] or keywords.get("event") is not None
        if not says_classes and fitted.classes.dtype.kind in "iuf":
            # scikit-learn was told that this is a regressor, so of 0 and 1 it predicts the mean.
            fitted = replace(fitted, classes=fitted.classes[:0])
        self.fitted_ = fitted
        return self

    def _fitted(self) -> "FittedModel":
        if not hasattr(self, "fitted_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"{self!r} has not been fitted. Call fit first.")
        return self.fitted_

    def _predictions(self, X: Any) -> Any:
        # Nearly every fold of a search has a row beyond the training range, so that goes unsaid.
        fitted = self._fitted()
        inputs = {name: replace(column, bounds=None) for name, column in fitted.inputs.items()}
        return replace(fitted, inputs=inputs).predict(X)

    @property
    def classes_(self) -> Any:
        """The fitted classifier's labels, sorted as scikit-learn's metrics assume."""
        return np.sort(self._fitted().classes)

    def predict(self, X: Any) -> Any:
        """Return predictions or, if the response was a class, the label that the model calls."""
        fitted = self._fitted()
        if (threshold := fitted.fitted.threshold) is not None:
            return fitted.called_classes(self._predictions(X), threshold).to_numpy()
        if len(self.classes_):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self._predictions(X)

    def predict_proba(self, X: Any) -> Any:
        """Return a column of probabilities for each of ``classes_``."""
        chances = self._predictions(X)
        if chances.ndim == 1:
            chances = np.column_stack([1 - chances, chances])
        return chances[:, np.argsort(self.fitted_.classes)] if len(self.classes_) else chances

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for classes and R squared otherwise, as scikit-learn does."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if len(self.classes_) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


@dataclass(eq=False, repr=False)
class FormulaModel(Model):
    """A model of a formula's terms."""

    part_names: ClassVar[tuple[str, ...]] = ("formula",)

    formula: str | Node = ALL_COLUMNS

    @property
    def node(self) -> Node:
        """The formula of a model that has been read, which parses it."""
        return cast(Node, self.formula)


@dataclass(eq=False, repr=False)
class OpenModel(FormulaModel):
    """A model that passes any other keywords, its ``options``, on to another library.

    A dataclass cannot collect keywords, so each of these writes its own ``__init__``.
    """

    options: dict[str, Any] = field(init=False)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | self.options

    def _set_option(self, name: str, value: Any) -> None:
        self.options = {**self.options, name: value}  # Copies share the old dict.


@dataclass(eq=False, repr=False)
class Wrapper(Model):
    """A model around another, which may be anything that ``cross_validate`` takes for a model."""

    part_names = ("model",)
    wraps = True

    model: Any


@dataclass(eq=False, repr=False, init=False)
class WrapperOfSeveral(Wrapper):
    """A model around several. A dataclass cannot collect them, so each writes its ``__init__``."""

    keeps_named_models = True

    others: tuple[Any, ...] = field(init=False)
    """The models after the first, which is ``model``."""

    @property
    def parts(self) -> tuple[Any, ...]:
        return (self.model, *self.others)

    def _set_parts(self, parts: Iterable[Any]) -> None:
        self.model, *others = parts
        self.others = tuple(others)
