"""What was asked: the models, the data, the response and the options, as they were typed.

A *written* spec can also be spelt as the command, or the Python, that runs it. Its data is a path,
its models are a list of texts or texts by name, and its options are text, numbers or lists of them.
A ``PythonObject`` stands for any part that has no such text.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from outfold.options.study import Options, option_words

SAVED, RECALIBRATED, REFITTED = "saved", "recalibrated", "refitted"
"""The candidates of a study that checks a finished model on new rows."""
SET_BY_VALIDATE = ("baseline", "ordered")
"""The options that such a study does not take."""
_ONLY_IN_MODELS = frozenset("~:`(")
"""In ``-m 'NAME: MODEL'``, a name that held one of these would be read as part of the model."""


@dataclass(frozen=True)
class Promise:
    """What an earlier run found of its ``model``, which this study is to check.

    ``rows`` is how many that model was fitted to. ``figures`` has each metric's value and
    the ends of its interval, and ``notes`` say which of that run's options could not apply.
    ``longest_time`` is where any follow-up of those rows ended.
    """

    model: str
    rows: int
    figures: Mapping[str, tuple[float | None, float | None, float | None]]
    notes: tuple[str, ...] = ()
    longest_time: float | None = None


@dataclass(frozen=True, eq=False)
class StudySpec:
    """The arguments of ``cross_validate``, however they arrived.

    The Python functions, the command, a study file and a saved run's record each make one, and
    ``plan_study`` takes it. To ask a related question, ``replace`` the models or the data, or call
    ``with_options``. Nothing is read or checked until it is needed.

    >>> spec = StudySpec(["y ~ x"], "cars.csv", keywords={"folds": 5, "seed": 1})
    >>> spec.with_options(folds=None, group="maker").arguments()
    {'models': ['y ~ x'], 'data': 'cars.csv', 'y': None, 'seed': 1, 'group': 'maker'}
    """

    models: Any
    data: Any
    y: Any = None
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """The options, in the order in which they were given. None means an option's default."""
    promise: Promise | None = None
    """What ``validate`` asks the study to check."""

    @cached_property
    def options(self) -> Options:
        """The keywords with their defaults, checked as far as they can be without the data."""
        return Options.of(self.keywords)

    @property
    def lacks_models(self) -> bool:
        """Whether no model was given, so that the standard ones are to be compared."""
        return self.models is None or (isinstance(self.models, list | dict) and not self.models)

    @property
    def response(self) -> Any:
        """The response as it was passed, under either of its names."""
        return self.options.response if self.y is None else self.y

    @property
    def given(self) -> dict[str, Any]:
        """The keywords that have a value."""
        return {name: value for name, value in self.keywords.items() if value is not None}

    def with_options(self, **changes: Any) -> Self:
        """Return the spec with other options. None removes one."""
        return replace(self, keywords=self.given | changes)

    def options_changed_from(self, original: "StudySpec") -> list[str]:
        """Return, in alphabetical order, the options that were set or removed since then."""
        before, after = original.given, self.given
        return sorted(name for name in before | after if before.get(name) is not after.get(name))

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for ``cross_validate``."""
        return {"models": self.models, "data": self.data, "y": self.y, **self.given}


@dataclass(frozen=True)
class PythonObject:
    """Stands for a value that cannot be typed, such as an array or an estimator."""

    description: Any


def has_command(spec: StudySpec) -> bool:
    """Return whether all of the study can be typed in a shell."""
    named = spec.models if isinstance(spec.models, Mapping) else {}
    values = (spec.models, spec.data, spec.y, *spec.given.values(), *named.values())
    if any(isinstance(value, PythonObject) for value in values):
        return False
    return all(name == text or _is_typeable(name) for name, text in named.items())


def _is_typeable(name: str) -> bool:
    return name == name.strip() and _ONLY_IN_MODELS.isdisjoint(name)


def as_command(spec: StudySpec, verb: str = "compare") -> str:
    """Return the command on one line, for a study that ``has_command``.

    >>> as_command(StudySpec(["y ~ x"], "my.csv", keywords={"text": ["a", "b"], "ordered": True}))
    "outfold compare my.csv --text a --text b --ordered -m 'y ~ x'"
    """
    models = spec.models
    if isinstance(models, Mapping):
        models = [text if name == text else f"{name}: {text}" for name, text in models.items()]
    response = {} if spec.y is None else {"response": spec.y}
    words = ["outfold", verb, f"./{spec.data}" if spec.data.startswith("-") else spec.data]
    words += option_words(response | spec.given)
    for model in models:
        words += ["-m", model]
    return shlex.join(words)


def as_call(spec: StudySpec) -> str:
    """Return the call on one line, with a variable in place of each Python object.

    >>> as_call(StudySpec(["y ~ x"], PythonObject("a frame"), keywords={"folds": 5}))
    "outfold.cross_validate(['y ~ x'], data, folds=5)"
    """

    def spell(variable: str, value: Any) -> str:
        return variable if isinstance(value, PythonObject) else repr(value)

    arguments = [spell("models", spec.models), spell("data", spec.data)]
    if spec.y is not None:
        arguments.append(spell("y", spec.y))
    arguments += (f"{name}={spell(name, value)}" for name, value in spec.given.items())
    return f"outfold.cross_validate({', '.join(arguments)})"


def as_template(spec: StudySpec) -> str:
    """Return the call of named models, a value to a line, with a gap for each Python object.

    >>> print(as_template(StudySpec({"line": "y ~ x"}, PythonObject("a frame"))))
    outfold.cross_validate(
        {
            "line": "y ~ x",
        },
        ...,  # a frame
    )
    """
    keywords = ({} if spec.y is None else {"y": spec.y}) | spec.given
    lines = [
        "{",
        *(f"    {_literal(name)}: {_argument(text)}" for name, text in spec.models.items()),
        "},",
        _argument(spec.data),
        *(f"{name}={_argument(value)}" for name, value in keywords.items()),
    ]
    return "\n".join(["outfold.cross_validate(", *(f"    {line}" for line in lines), ")"])


def _argument(value: Any) -> str:
    if isinstance(value, PythonObject):
        return f"...,  # {value.description}"
    return f"{_literal(value)},"


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)
