"""A corrected study, written out as the command and the Python that run it."""

import os
from collections.abc import Mapping
from typing import Any

from outfold.auditing.schema import Fix, call_through_audit
from outfold.base.errors import OutfoldError
from outfold.data.names import Names
from outfold.folds.scheme import Scheme
from outfold.models.reading import read_models
from outfold.models.spelling import read_scheme
from outfold.study.spec import StudySpec
from outfold.study.spelling import PythonObject, as_call, as_command, has_command
from outfold.study.study import Study

_OBJECT = PythonObject("<values>")
_MOST_REPEATS = 19
"""A longer list of texts is taken for a column's values, not for a repeated option."""


def describe_fix(corrected: Study, original: StudySpec, purpose: str) -> Fix:
    """Return how to run the corrected study, and how it differs from the user's own."""
    has_new_models = corrected.spec.models is not original.models
    written = _written(corrected, has_new_models=has_new_models)
    changes = {
        name: written.keywords.get(name) for name in corrected.spec.options_changed_from(original)
    }
    # A variable can stand for one of the user's objects, but not for one that the audit made.
    if _OBJECT in changes.values() or (has_new_models and written.models is _OBJECT):
        python = call_through_audit(purpose)
    else:
        python = as_call(written)
    models = {name: repr(model) for name, model in corrected.models.items()}
    return {
        "purpose": purpose,
        "command": as_command(written) if has_command(written) else None,
        "python": python,
        "keywords": {
            name: _OBJECT.description if value is _OBJECT else value
            for name, value in changes.items()
        },
        "models": models if has_new_models else None,
    }


def _written(study: Study, *, has_new_models: bool) -> StudySpec:
    """Return the study's spec in plain text and numbers, with ``_OBJECT`` for any other part."""
    spec, texts = study.spec, _model_texts(study)
    keywords = {name: _plain(value) for name, value in spec.given.items()}
    if "baseline" in keywords and has_new_models and texts:
        keywords["baseline"] = _renamed(keywords["baseline"], study, texts)
    return StudySpec(
        _OBJECT if texts is None else texts,
        os.fspath(spec.data) if isinstance(spec.data, str | os.PathLike) else _OBJECT,
        spec.y if isinstance(spec.y, str | None) else _OBJECT,
        keywords,
    )


def _renamed(candidate: str, study: Study, texts: list[str]) -> str:
    """Return a candidate's name once the models are read back from their texts.

    An unnamed model is known by its text, which a correction changes.
    """
    read_back = read_models(texts, Names(study.table.frame.columns))
    new_names = dict(zip(study.models, read_back, strict=True))
    parent = study.candidates[study.place_of(candidate)].parent
    return candidate.replace(parent, new_names[parent], 1)


def _model_texts(study: Study) -> list[str] | None:
    """Return the models as text that reads back as the same models, if there is such text."""
    given = [study.spec.models] if isinstance(study.spec.models, str) else study.spec.models
    if isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
        return list(given)
    named = given if isinstance(given, Mapping) else {}
    texts = []
    for name, model in study.models.items():
        text = named[name] if isinstance(named.get(name), str) else repr(model)
        texts.append(text if {"~", "(", ":", "`"}.intersection(name) else f"{name}: {text}")
    try:
        read_back = read_models(texts, Names(study.table.frame.columns))
    except OutfoldError:
        return None
    return texts if len(read_back) == len(study.models) else None


def _plain(value: Any) -> Any:
    """Return an option's value as text, a number or a list of texts, or else ``_OBJECT``."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Scheme):
        try:
            return str(value) if read_scheme(str(value)) == value else _OBJECT
        except OutfoldError:
            return _OBJECT
    if isinstance(value, list | tuple):
        is_repeated = len(value) <= _MOST_REPEATS and all(isinstance(text, str) for text in value)
        return list(value) if is_repeated else _OBJECT
    return value if isinstance(value, str | int | float) else _OBJECT
