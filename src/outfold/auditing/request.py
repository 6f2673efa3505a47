"""The arguments of a study, and their spelling for the shell and for Python."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from outfold.auditing.schema import Fix
from outfold.data.frames import load_table
from outfold.data.names import Names
from outfold.errors import OutfoldError
from outfold.folds.scheme import Scheme
from outfold.options.command import spell_command
from outfold.options.study import Options
from outfold.study.model import Model
from outfold.study.plan import Study, plan_study
from outfold.study.reading_models import read_models
from outfold.study.running import check_inference
from outfold.study.spelling import read_scheme

OUTPUTS = ("out", "report", "predictions")


@dataclass(frozen=True, eq=False)
class Request:
    """What ``cross_validate`` would be given. ``loaded`` spares each variant reading the file."""

    models: Any
    data: Any
    y: Any
    keywords: Mapping[str, Any]
    loaded: Any
    changed: frozenset[str] = field(default_factory=frozenset)
    """The keywords that differ from the user's, and ``models`` if they do."""

    @classmethod
    def of(cls, models: Any, data: Any, y: Any, keywords: Mapping[str, Any]) -> "Request":
        """Return the user's own request."""
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = Options.of(given).reading
        if hasattr(given.get("folds"), "__next__"):  # Every variant needs the splits again.
            given["folds"] = list(given["folds"])
        return cls(models, data, y, given, load_table(data, reading) if _is_path(data) else data)

    @cached_property
    def study(self) -> Study:
        """The planned study, which writes nothing."""
        kept = {name: value for name, value in self.keywords.items() if name not in OUTPUTS}
        study = plan_study(self.models, self.loaded, self.y, Options.of(kept))
        check_inference(study)
        return study

    def runs(self) -> bool:
        """Return whether the study can be planned and its folds made."""
        try:
            return self.study.folds.count > 0
        except OutfoldError:
            return False

    def with_keywords(self, **changes: Any) -> "Request":
        """Return the request with other options. None removes one."""
        keywords = {k: v for k, v in {**self.keywords, **changes}.items() if v is not None}
        changed = {k for k, v in changes.items() if v is not None or k in self.keywords}
        return replace(self, keywords=keywords, changed=self.changed | changed)

    def with_models(self, models: Mapping[str, Model]) -> "Request":
        """Return the request with other models, unless they are the same."""
        before = self.study.models
        if [*map(repr, models.values())] == [*map(repr, before.values())]:
            return self
        request = replace(self, models=dict(models), changed=self.changed | {"models"})
        lost = self.keywords.get("baseline") in before.keys() - models.keys()
        return request.with_keywords(baseline=None) if lost else request

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for ``cross_validate``."""
        return {"models": self.models, "data": self.data, "y": self.y, **self.keywords}

    def fix(self, purpose: str) -> Fix:
        """Return the request, spelt out."""
        changed = sorted(self.changed - {"models"})
        models = {name: repr(model) for name, model in self.study.models.items()}
        return {
            "purpose": purpose,
            "command": self._command(),
            "python": self._python(purpose),
            "keywords": {
                name: None if name not in self.keywords else _described(self.keywords[name])
                for name in changed
            },
            "models": models if "models" in self.changed else None,
        }

    def _command(self) -> str | None:
        options = ({} if self.y is None else {"response": _literal(self.y)}) | self._literals
        if not _is_path(self.data) or None in options.values() or self._texts is None:
            return None
        return spell_command(os.fspath(self.data), options, self._texts)

    def _python(self, purpose: str) -> str:
        """Return the call, in which a variable stands for each of the user's own objects."""
        objects = {name for name, value in self._literals.items() if value is None}
        if self._texts is None:
            objects.add("models")
        if self.changed & objects:
            return f"outfold.cross_validate(**audit.arguments({purpose!r}))"
        arguments = [
            "models" if self._texts is None else repr(self._texts),
            repr(os.fspath(self.data)) if _is_path(self.data) else "data",
        ]
        if self.y is not None:
            arguments.append(repr(self.y) if isinstance(self.y, str) else "y")
        for name, value in self._literals.items():
            arguments.append(f"{name}={name if name in objects else repr(value)}")
        return f"outfold.cross_validate({', '.join(arguments)})"

    @cached_property
    def _literals(self) -> dict[str, Any]:
        """Each keyword's value as it can be typed, or None."""
        values = {name: _literal(value) for name, value in self.keywords.items()}
        # An unnamed model is known by its text, which a correction changes.
        if "baseline" in values and "models" in self.changed and self._texts:
            renamed = zip(self.study.models, read_models(self._texts, self._names), strict=True)
            parent = self.study.candidates[self.study.place_of(values["baseline"])].parent
            values["baseline"] = values["baseline"].replace(parent, dict(renamed)[parent], 1)
        return values

    @cached_property
    def _names(self) -> Names:
        return Names(self.study.table.frame.columns)

    @cached_property
    def _texts(self) -> list[str] | None:
        """The models as text that reads back as the same models, if there is such text."""
        given = [self.models] if isinstance(self.models, str) else self.models
        if isinstance(given, list | tuple) and all(isinstance(text, str) for text in given):
            return list(given)
        models = self.study.models
        named = given if isinstance(given, Mapping) else {}
        texts = []
        for name, model in models.items():
            text = named[name] if isinstance(named.get(name), str) else repr(model)
            texts.append(text if {"~", "(", ":", "`"}.intersection(name) else f"{name}: {text}")
        try:
            again = read_models(texts, self._names)
        except OutfoldError:
            return None
        return texts if len(again) == len(models) else None


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _described(value: Any) -> Any:
    literal = _literal(value)
    return "<values>" if literal is None else literal


def _literal(value: Any) -> Any:
    """Return an option's value as plain text or numbers, or None if it is an object."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Scheme):
        try:
            return str(value) if read_scheme(str(value)) == value else None
        except OutfoldError:
            return None
    if isinstance(value, list | tuple):
        return list(value) if len(value) < 20 and all(isinstance(v, str) for v in value) else None
    return value if isinstance(value, str | int | float) else None
