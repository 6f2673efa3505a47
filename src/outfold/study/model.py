"""What all models share. A model only records what was asked for."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from outfold.engine.learner import Learner
from outfold.errors import ModelError
from outfold.study.context import Context
from outfold.terms.nodes import Node
from outfold.terms.syntax import LARGEST_SWEEP, check_sweep_size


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
def _defaults(constructor: type) -> dict[str, str]:
    return {n: spell(p.default) for n, p in inspect.signature(constructor).parameters.items()}


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # A generator, or an object that holds a lock.
        return value


class Model(ABC):
    """A model specification.

    ``parts`` are its formula and the models it wraps or starts from, and ``settings`` the rest.
    """

    word: ClassVar[str]
    """The model's name: in lower case if it can be written as text."""
    wraps: ClassVar[bool] = False
    """Whether its parts are models rather than a formula."""
    tunes: ClassVar[bool] = False
    """Whether sweeps in its parts are resolved inside each fold."""
    keeps_named_models: ClassVar[bool] = False
    """Whether an earlier model's name, as a part, stands for that model and not for its formula."""
    part_names: ClassVar[tuple[str, ...]] = ("formula", "start")
    open_ended: ClassVar[bool] = False
    """Whether it passes any other settings on to an estimator."""

    alias: str | None = None
    """The name by which ``choose`` was told of it."""

    def __init__(self, /, *parts: Any, **settings: Any) -> None:
        self.parts, self.settings = parts, settings

    @abstractmethod
    def build(self, context: Context) -> Learner:
        """Return the learner for a study. Sweeps must have been expanded."""

    def replace(self, parts: Iterable[Any] | None = None, /, **settings: Any) -> Self:
        """Return an unfitted copy with other parts or settings."""
        other = copy.copy(self)
        vars(other).pop("fitted_", None)
        other.parts = self.parts if parts is None else tuple(parts)
        other.settings = {**self.settings, **settings}
        return other

    def detached(self) -> Self:
        """Return a copy that no later change to this model or its settings can affect."""
        return self.replace(**{name: _copied(value) for name, value in self.settings.items()})

    def __repr__(self) -> str:
        return f"{self.word}({', '.join(self.arguments())})"

    def arguments(self) -> list[str]:
        """Return the text of its parts, and of the settings that differ from their defaults."""
        usual = _defaults(type(self))
        texts = {name: spell(value) for name, value in self.settings.items()}
        changed = [f"{name}={text}" for name, text in texts.items() if text != usual.get(name)]
        return [*map(str, self.parts), *changed]

    def parts_of_response(self) -> Sequence[Any]:
        """Return the parts that predict what the whole does."""
        return self.parts

    def response_formulas(self) -> Iterator[Node]:
        """Yield the formulas whose left side, if any, names what the model predicts."""
        for part in self.parts_of_response():
            yield from part.response_formulas() if isinstance(part, Model) else (part,)

    def family(self) -> Any:
        """Return the family that the model, or one it wraps, names for itself."""
        inner = (part.family() for part in self.parts if isinstance(part, Model))
        return self.settings.get("family") or next(filter(None, inner), None)

    def classifies(self) -> bool:
        """Return whether the model is, or wraps, another library's classifier."""
        return any(part.classifies() for part in self.parts if isinstance(part, Model))
