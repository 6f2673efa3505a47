"""Writing a study as the command, or the Python, that runs it.

These functions take a *written* spec. Its data is a path, its models are a list of texts or texts
by name, and its options are text, numbers or lists of them. A ``PythonObject`` stands for any part
that has no such text.
"""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from outfold.options.study import option_words
from outfold.study.spec import StudySpec

_ONLY_IN_MODELS = frozenset("~:`(")
"""In ``-m 'NAME: MODEL'``, a name that held one of these would be read as part of the model."""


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
