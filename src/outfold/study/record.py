"""A study's record: what it takes to run it again, as plain values that JSON can hold."""

import hashlib
import platform
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from numbers import Real
from os import PathLike
from typing import Any, NotRequired, TypedDict

import numpy as np
import polars as pl

from outfold.base.errors import OutfoldError
from outfold.data.files.reading import user_path
from outfold.data.fingerprints import content_hash
from outfold.data.names import Names
from outfold.data.table import replace_columns
from outfold.engine.learner import columns_of
from outfold.folds.scheme import Scheme
from outfold.folds.splitter import Splitter
from outfold.learners.fixed import fixed_parts
from outfold.metrics.loss import Loss
from outfold.metrics.scorer import Scorer, is_scorer
from outfold.models.model import Model, Sweep, spell
from outfold.models.reading import formulas_in, read_models
from outfold.options.declaration import declarations
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.spec import PythonObject, StudySpec
from outfold.study.study import Study
from outfold.terms.formula import split_formula
from outfold.terms.nodes import Braces, Brackets, Chain, Name, Node
from outfold.terms.syntax import parse

_MOST_BASES = 50  # Earlier models tried as the base of each one; this bounds the parsing.
_SHORTEST_RANGE = 4  # Fewer values read as well in a list.
_PACKAGES = ("outfold", "numpy", "scipy", "polars", "numba", "scikit-learn")


class DataRecord(TypedDict):
    """``sha256`` is of the table's values, and ``file_sha256`` of the file when the run ended.

    Partitioned data has neither. Its ``partitions_sha256`` is of its files' names, sizes and times,
    or of the steps that make a Dask frame. If a role was passed as values, it is one of the table's
    columns, and ``passed_sha256`` is of the data as it was passed, without them.
    """

    path: str | None
    rows: int
    columns: int
    sha256: str | None
    file_sha256: str | None
    partitions_sha256: NotRequired[str]
    passed_sha256: NotRequired[str]


class StudyRecord(TypedDict):
    """A study as text. ``y`` names the response if no formula does.

    The models in ``python_models`` and the options in ``python_options`` were Python objects, so
    their text only describes them. ``event`` is the later of two classes; a run that lacks the key
    was saved under older defaults. The text of the ``fixed_models`` names a file, which may since
    have moved or changed.
    """

    created: str
    versions: dict[str, str]
    data: DataRecord
    models: dict[str, str]
    y: str | None
    options: dict[str, Any]
    predictors: list[str]
    python_models: list[str]
    python_options: list[str]
    event: NotRequired[str | None]
    fixed_models: NotRequired[list[str]]


def file_stamp(source: object) -> tuple[int, int] | None:
    """Return what would show that the data's file has changed; None if it is not a file."""
    if not isinstance(source, str | PathLike) or not user_path(source).is_file():
        return None
    status = user_path(source).stat()
    return status.st_size, status.st_mtime_ns


def record_data(study: Study, stamp: tuple[int, int] | None) -> DataRecord:
    """Return the record of a table in memory. Its file is hashed only if it still has ``stamp``."""
    frame, file_hash = study.table.frame, None
    if stamp is not None and stamp == file_stamp(study.source):
        with user_path(study.source).open("rb") as file:
            file_hash = hashlib.file_digest(file, "sha256").hexdigest()
    record: DataRecord = {
        "path": None if stamp is None else str(user_path(study.source)),
        "rows": frame.height,
        "columns": frame.width,
        "sha256": content_hash(frame),
        "file_sha256": file_hash,
    }
    passed_columns = study.loaded.frame.columns
    if not set(passed_columns).issuperset(frame.columns):
        as_stored = replace_columns(frame, study.table.originals)
        passed = pl.DataFrame([as_stored.get_column(name) for name in passed_columns])
        record["passed_sha256"] = content_hash(passed)
    return record


def record_study(study: Study, data: DataRecord) -> StudyRecord:
    """Return the study's record."""
    from importlib.metadata import version

    texts = _model_texts(study.models, study.context.names)
    options = _recorded_options(study)
    formulas = (formula for model in study.models.values() for formula in model.response_formulas())
    unnamed = all(split_formula(formula)[0] is None for formula in formulas)
    fixed = (candidate.parent for candidate in study.candidates if fixed_parts(candidate.learner))
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {package: version(package) for package in _PACKAGES}
        | {"python": platform.python_version()},
        "data": data,
        "models": {name: texts.get(name, repr(model)) for name, model in study.models.items()},
        "y": study.context.response if unnamed else None,
        "options": {name: _as_text(value) for name, value in options.items()},
        "predictors": columns_of(study.learners),
        "python_models": [name for name in study.models if name not in texts],
        "python_options": [name for name, value in options.items() if not _has_text(value)],
        "event": study.data.kind.event,
        "fixed_models": list(dict.fromkeys(fixed)),
    }


def recorded_spec(record: StudyRecord) -> StudySpec:
    """Return the study that was recorded, with a ``PythonObject`` for each part that was one."""

    def marked(values: Mapping[str, Any], objects: Collection[str]) -> dict[str, Any]:
        return {
            name: PythonObject(value) if name in objects else value
            for name, value in values.items()
        }

    data = record["data"]
    table = PythonObject(f"the table of {data['rows']:,} rows and {data['columns']:,} columns")
    spec = StudySpec(
        marked(record["models"], record["python_models"]),
        data["path"] or table,
        record["y"] or None,
        marked(record["options"], record["python_options"]),
    )
    was_partitioned = data["sha256"] is None
    return spec.with_options(dask="local") if was_partitioned else spec


def _recorded_options(study: Study) -> dict[str, Any]:
    """Return the seed, and the options that were changed and can affect the result."""
    options, defaults = study.options, Options()
    given = {
        name: getattr(options, name)
        for name, declared in declarations(Options).items()
        if declared.recorded
    }
    given |= {role: name for role, name in study.data.roles.columns().items() if role in given}
    if not isinstance(options.folds, str | Real | None):
        given |= {"folds": study.scheme, "repeats": None}
    if options.event is not None:  # It may have been given as a number, or as True.
        given["event"] = study.data.kind.event
    changed = {name: value for name, value in given.items() if value != getattr(defaults, name)}
    reading = {name: value for name, value in vars(options.reading).items() if value}
    return {**changed, "seed": options.seed, **reading}


def _as_text(value: Any) -> Any:
    """Return an option's value as text, a number or a list of those."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return [*map(_as_text, value)]
    if is_scorer(value):
        return str(Scorer(value))
    return value if isinstance(value, str | int | float) else spell(value)


def _has_text(value: Any) -> bool:
    """Return whether the value could have been typed, so that its text can make it again."""
    if isinstance(value, Model):
        inner = [part for part in value.parts if isinstance(part, Model)]
        return value.word.islower() and _has_text([*inner, *value.settings.values()])
    if isinstance(value, Sweep | list | tuple | set):
        return all(map(_has_text, value.values if isinstance(value, Sweep) else value))
    if isinstance(value, Loss):
        return value.function is None
    return isinstance(value, str | Real | Scheme | Family | None) and type(value) is not Splitter


def _model_texts(models: Mapping[str, Model], names: Names) -> dict[str, str]:
    """Return the shortest text of each model that can be read back from text."""
    texts: dict[str, str] = {}
    for name, model in models.items():
        if not _has_text(model):
            continue
        earlier = {base: models[base] for base in list(texts)[:_MOST_BASES]}
        for text, base in _spellings(name, repr(model), earlier):
            # The model's own name may be text that builds on any earlier one.
            bases = earlier if text == name else {} if base is None else {base: earlier[base]}
            with suppress(OutfoldError):
                if repr(read_models({**bases, name: text}, names)[name]) == repr(model):
                    texts[name] = text
                    break
    return texts


def _spellings(
    name: str, text: str, earlier: Mapping[str, Model]
) -> Iterator[tuple[str, str | None]]:
    """Yield what may have been typed for a model, each with the earlier model that it builds on.

    Its ``text`` has everything written out.
    """
    yield name, None  # A model that was given no name is named by its text.
    with suppress(OutfoldError):  # Text that cannot be parsed will not read back either.
        tree = parse(text)
        for base, model in sorted(earlier.items(), key=lambda item: -len(repr(item[1]))):
            for formula in formulas_in(model):
                if (shorter := tree.rewrite(partial(_built_on, base, formula))) != tree:
                    yield str(shorter.rewrite(_as_range)), base
        if (shorter := tree.rewrite(_as_range)) != tree:
            yield str(shorter), None
    yield text, None


def _built_on(name: str, base: Node, node: Node) -> Node | None:
    """Return a formula that starts with the terms of ``base`` as one that starts with its name.

    >>> str(_built_on("small", parse("y ~ a + b"), parse("y ~ (a + b) * c + d")))
    'small * c + d'
    """
    (left, right), (base_left, base_right) = split_formula(node), split_formula(base)
    if right is node or left != base_left:
        return None

    def with_name_first(terms: Node) -> Node | None:
        if terms == Brackets((base_right,)):
            return Name(name)
        if isinstance(terms, Chain) and (first := with_name_first(terms.parts[0])):
            return terms.with_children([first, *terms.parts[1:]])
        return None

    return with_name_first(right)


def _as_range(node: Node) -> Node | None:
    """Return a sweep over consecutive whole numbers as a range.

    >>> str(parse("poly(x, {1, 2, 3, 4}) + ns(z, {2, 4, 6, 8})").rewrite(_as_range))
    'poly(x, {1..4}) + ns(z, {2, 4, 6, 8})'
    """
    return _Range(node.parts) if isinstance(node, Braces) and _is_range(node) else None


class _Range(Braces):
    def __str__(self) -> str:
        return f"{{{self.parts[0]}..{self.parts[-1]}}}"


def _is_range(sweep: Braces) -> bool:
    values = [str(part) for part in sweep.parts]
    if len(values) < _SHORTEST_RANGE or not all(map(str.isdecimal, values)):
        return False
    return all(after == before + 1 for before, after in pairwise(map(int, values)))
