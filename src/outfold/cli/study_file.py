"""A study in a TOML file, under the same names as the command's options."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from outfold.base.errors import OutfoldError, shorten, suggest
from outfold.data.files.reading import user_path
from outfold.study.spec import StudySpec
from outfold.terms.nodes import Call, Name
from outfold.terms.syntax import parse

_MOST_BYTES = 1_000_000  # Bytes. It keeps a data file that was named by mistake from being parsed.
_PATHS = ("data", "predictions", "report", "out")
_ALSO_NUMBERS = ("folds", "sheet", "event")
_WITHOUT_FORMULAS = ("given", "saved", "tariff")
_AS_THE_FLAG = {"model": "models", "metric": "metrics"}
_IN_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def read_study_file(path: Path, kinds: Mapping[str, Any]) -> StudySpec:
    """Return the study in a file, with its paths leading from the current folder.

    ``kinds`` has the type of each option.
    """
    file = user_path(path)
    try:
        return _study(_parse(file), file.parent, {"data": str, **kinds})
    except OutfoldError as error:
        raise OutfoldError(f"Cannot read the study {str(path)!r}. {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise OutfoldError(f"It is larger than the limit of {_MOST_BYTES:,} bytes.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OutfoldError(f"{error.strerror}.") from None
    except UnicodeDecodeError:
        raise OutfoldError("It is not UTF-8. Save it in that encoding.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OutfoldError(
            f"{error}. Text needs straight quotes, and single ones if it holds a backslash."
        ) from None


def _study(content: dict[str, Any], folder: Path, kinds: Mapping[str, Any]) -> StudySpec:
    given: dict[str, Any] = {}
    for key, value in content.items():
        name = _AS_THE_FLAG.get(key, key.replace("-", "_"))
        if name in given:
            raise OutfoldError(f"It sets {name} twice. Remove one.")
        if name != "models" and name not in kinds:
            raise OutfoldError(
                f"There is no key {shorten(key)!r}. {suggest(name, ['models', *kinds])}"
            )
        given[name] = _models(value, kinds) if name == "models" else _value(name, value, kinds)
    if "data" not in given:
        raise OutfoldError('It names no data. Add a line such as data = "policies.csv".')
    for name in given.keys() & _PATHS:
        if "\0" in given[name] or not given[name]:
            raise OutfoldError(f"{name} must be a path, not {shorten(repr(given[name]))}.")
        given[name] = str(folder / user_path(given[name]))
    return StudySpec(given.pop("models", []), given.pop("data"), keywords=given)


def _value(name: str, value: Any, kinds: Mapping[str, Any]) -> Any:
    kind = kinds[name]
    if kind not in _IN_WORDS or type(value) is kind:  # The options check their own lists.
        return value
    if type(value) is int and (kind is float or name in _ALSO_NUMBERS):
        return value
    if type(value) is bool and name == "event":
        return value
    raise OutfoldError(f"{name} must be {_IN_WORDS[kind]}, not {shorten(repr(value))}.")


def _models(value: Any, kinds: Mapping[str, Any]) -> list[str] | dict[str, str]:
    models = [value] if isinstance(value, str) else value
    if isinstance(models, dict):
        for name, text in models.items():
            # TOML puts every line after [models] in that table.
            if name.replace("-", "_") in kinds and not _is_model(str(text), models.keys() - {name}):
                raise OutfoldError(f"The option {name} stands under [models]. Move it above.")
    texts = models.values() if isinstance(models, dict) else models
    if not isinstance(models, list | dict) or not all(isinstance(text, str) for text in texts):
        raise OutfoldError(
            'Each model must be text: under [models], write base = "y ~ x". A name that holds a '
            "dot needs quotes."
        )
    return models


def _is_model(text: str, other_models: Collection[str]) -> bool:
    """Return whether the text holds a formula or a fixed model, or builds on another model."""
    if "~" in text:
        return True
    try:
        nodes = list(parse(text).walk())
    except OutfoldError:
        return False
    is_fixed = any(isinstance(node, Call) and node.function in _WITHOUT_FORMULAS for node in nodes)
    return is_fixed or any(isinstance(node, Name) and node.name in other_models for node in nodes)
