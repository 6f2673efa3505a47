"""The study that each kind of leak calls for, its edited models, and the command that runs it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from outfold.auditing.leaks.sample import LeakSign
from outfold.auditing.schema import Fix, call_through_audit
from outfold.base.arrays import Integers
from outfold.base.errors import OutfoldError
from outfold.data.calendar import period_starts
from outfold.data.columns import Factor, to_column
from outfold.data.names import Names
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import SamplingUnits, Scheme
from outfold.models.fixed import FixedModel
from outfold.models.given import Given
from outfold.models.model import Model
from outfold.models.product import Product
from outfold.models.reading import read_models
from outfold.models.spelling import read_scheme
from outfold.study.running import check_inference
from outfold.study.spec import PythonObject, StudySpec, as_call, as_command, has_command
from outfold.study.study import Study
from outfold.terms.formula import split_formula
from outfold.terms.nodes import Brackets, Call, Chain, Dot, Name, Node, Number, Prefix, columns_in
from outfold.terms.syntax import parse

_FEWEST_GROUPS = 50  # A column serves as the group only if no value holds over 1/50 of the rows.
_FOLD_COUNTS = (10, 5, 2)  # Tried in turn, since few groups cannot fill the usual ten.
_OBJECT = PythonObject("<values>")
_MOST_REPEATS = 19
"""A longer list of texts is taken for a column's values, not for a repeated option."""


def _first_that_runs(study: Study, specs: Iterable[StudySpec]) -> Study | None:
    """Return the plan of the first of some revisions of the study that can be run."""
    for spec in specs:
        # The interval that was asked for may not cover the new folds.
        attempts = [spec, spec.with_options(interval=None)] if "interval" in spec.given else [spec]
        for attempt in attempts:
            with suppress(OutfoldError):
                revised = study.revised(attempt)
                check_inference(revised)
                return revised
    return None


def _with_models(study: Study, models: Mapping[str, Model]) -> StudySpec:
    """Return the study's spec with other models, unless they are the same."""
    if [*map(repr, models.values())] == [*map(repr, study.models.values())]:
        return study.spec
    spec = replace(study.spec, models=dict(models))
    has_lost_baseline = study.options.baseline in study.models.keys() - models.keys()
    return spec.with_options(baseline=None) if has_lost_baseline else spec


def without_leaky_column(study: Study, sign: LeakSign) -> Study | None:
    """Return the study without the column; an encoding or a lag is made honestly instead."""
    stand_ins: list[Node | None] = [None]
    if sign.known_lag is not None:
        column, periods = sign.known_lag.column, sign.known_lag.periods
        stand_ins.insert(0, Call.of("lag", Name(column), Number(periods, str(periods))))
    if sign.code == "response_encoded" and sign.key not in (None, *study.data.features.columns):
        stand_ins.insert(0, Call.of("credibility", Name(str(sign.key))))
    edited = (_without_column(study, sign.columns[0], stand_in) for stand_in in stand_ins)
    specs = [_with_models(study, models) for models in edited if models]
    if sign.code == "recent_response":  # Its gaps only mark the start of each series.
        return _first_that_runs(study, specs)
    if study.options.where is None and sign.columns[0] in study.dropped.missing_by_column:
        # An average cost is missing without a claim, which may be all that kept those rows out.
        where = f"{Name(study.data.roles.response)} > 0"
        specs += [spec.with_options(where=where) for spec in specs]
    return _first_that_runs(study, specs)


def for_short_horizon(study: Study, periods: int) -> Study | None:
    """Return the study that forecasts only so many periods ahead."""
    shorter = Rolling.nearest_to(study.scheme).reaching(periods)
    return _first_that_runs(study, [study.spec.with_options(folds=str(shorter))])


def with_copies_together(study: Study, sign: LeakSign) -> Study | None:
    """Return the study with each record's copies in one fold, by a column if one will do."""
    key = str(sign.key)
    series = study.table.frame[key]
    sizes = series.gather(study.data.features.rows).unique_counts().to_numpy()
    has_many_groups = sizes.max() * _FEWEST_GROUPS <= len(study.data)
    if has_many_groups and not series.has_nulls() and study.data.group is None:
        spec = _with_models(study, _keeping_column(study, key)).with_options(group=key)
        if grouped := _first_that_runs(study, _with_whole_groups(study, spec)):
            return grouped
    return with_records_whole(study, sign)


def with_records_whole(study: Study, sign: LeakSign) -> Study | None:
    """Return the study grouped by the records themselves."""
    frame = study.table.frame
    records = frame[[name for name in sign.columns if name in frame.columns]].hash_rows()
    spec = study.spec.with_options(group=_joined_to_groups(study, records))
    return _first_that_runs(study, _with_whole_groups(study, spec))


def for_new_groups(study: Study, column: str) -> Study | None:
    """Return the study that scores each group without having seen it."""
    series, used = study.table.frame[column], study.data.features.rows
    labels: Any = _joined_to_groups(study, series)
    column_suffices = len(np.unique(labels[used])) == series.gather(used).n_unique()
    if column_suffices and not series.gather(used).has_nulls():
        labels = column
    return _first_that_runs(study, _with_whole_groups(study, study.spec.with_options(group=labels)))


def for_renewals(study: Study, column: str, time: str | None) -> Study:
    """Return the study that scores known groups: in later periods, where there is a time."""
    later = for_forecast(study, time) if time else None
    if later is None:  # Known groups are then meant to be on both sides.
        return study.revised(study.spec.with_options(independent=True))
    if study.data.group is not None:
        return later
    return _first_that_runs(later, [later.spec.with_options(group=column)]) or later


def for_forecast(study: Study, column: str) -> Study | None:
    """Return the study that trains on earlier rows only."""
    if study.folds.design.follows_time:
        return study
    if study.data.time is not None:
        return _first_that_runs(study, [study.spec.with_options(folds="rolling", repeats=None)])
    values = to_column(study.table.frame[column])
    if (times := period_starts(values) if isinstance(values, Factor) else values) is None:
        return None
    changes = {"folds": "rolling" if study.options.folds else None, "repeats": None}
    # Rows without a time are trained on, and never scored.
    earliest = np.where(np.isnan(times), np.nanmin(times), times)
    specs = [
        _with_models(study, _keeping_column(study, column)).with_options(time=column, **changes),
        study.spec.with_options(time=earliest, **changes),
    ]
    return _first_that_runs(study, specs)


def _with_whole_groups(study: Study, grouped: StudySpec) -> Iterator[StudySpec]:
    """Yield the spec with folds that keep its groups whole, those nearest the study's own first."""
    scheme = study.scheme
    if scheme.needs_time:
        yield grouped.with_options(folds=str(replace(Rolling.nearest_to(scheme), new_groups=True)))
    elif scheme.is_drawn:
        yield grouped
    if study.data.time is not None:
        yield grouped.with_options(folds="rolling(new_groups=true)", repeats=None)
    for count in _FOLD_COUNTS:
        yield grouped.with_options(folds=str(count), repeats=None, time=None)


def _joined_to_groups(study: Study, series: pl.Series) -> Integers:
    """Return labels that keep both the series' values and any declared groups whole."""
    data = study.data
    labels = series.hash().rank("dense").to_numpy().astype(np.intp)
    missing = np.flatnonzero(series.is_null().to_numpy())
    labels[missing] = len(labels) + 1 + missing
    if data.group is not None:
        linked = SamplingUnits.of(replace(data, time=labels[data.features.rows].astype(np.float64)))
        labels[data.features.rows] = linked.spread(np.arange(linked.count))
    return labels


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


def _without_column(study: Study, column: str, instead: Node | None = None) -> dict[str, Model]:
    """Return the models without any term that reads the column, and with ``instead`` in its place.

    A model that is nothing but the column is left out.
    """
    names = Names(study.table.frame.columns)

    def reads(node: Node) -> bool:
        return any(names.find(name) == column for name in columns_in(node))

    def edit(right: Node) -> Node:
        dotted = _has_dot(right) and column in study.context.dot
        if not (dotted or reads(right)):
            return right
        pruned = _pruned(right, reads) or Number(1, "1")
        text = str(pruned)
        if dotted:
            text += f" - {Name(column)}"
        is_there = instead is None or str(instead) in map(str, (pruned, *pruned.children))
        return parse(text if is_there else f"{text} + {instead}")

    edited = {name: _edited(model, edit, reads) for name, model in study.models.items()}
    return {name: model for name, model in edited.items() if model is not None}


def _keeping_column(study: Study, column: str) -> dict[str, Model]:
    """Return the models with the column named wherever ``.`` stood for it, as a role would end."""

    def edit(right: Node) -> Node:
        formula = study.context.formula(Prefix((right,), "~")) if _has_dot(right) else None
        kept = formula is not None and column in formula.dotted and column in formula.columns
        return parse(f"{right} + {Name(column)}") if kept else right

    edited = {name: _edited(model, edit, lambda _: False) for name, model in study.models.items()}
    return {name: model for name, model in edited.items() if model is not None}


def _has_dot(node: Node) -> bool:
    return any(isinstance(part, Dot) for part in node.walk())


def _edited(
    model: Model, edit: Callable[[Node], Node], reads: Callable[[Node], bool]
) -> Model | None:
    """Return a model with each formula's right side edited; None if nothing is left of it."""
    if isinstance(model, Given):
        return None if reads(model.lag or Name(str(model.column))) else model
    if isinstance(model, FixedModel):
        return None if any(reads(Name(name)) for name in model.finished.inputs) else model
    parts: list[Model | Node | None] = []
    for part in model.parts:
        if isinstance(part, Model):
            parts.append(_edited(part, edit, reads))
        else:
            left, right = split_formula(part)
            right = edit(right)
            parts.append(Prefix((right,), "~") if left is None else Chain((left, right), ("~",)))
    kept = [part for part in parts if part is not None]
    if isinstance(model, Product) and len(kept) < len(parts):
        return None
    return model.replace(kept) if kept else None


def _pruned(node: Node, reads: Callable[[Node], bool]) -> Node | None:
    """Return the right side of a formula without the terms that read a column."""
    if not reads(node):
        return node
    match node:
        case Brackets((part,)):
            inner = _pruned(part, reads)
            return inner and Brackets((inner,))
        case Chain((base, *rest), ("^", *_)):
            inner = _pruned(base, reads)
            crossed = inner and any(isinstance(factor, Chain | Dot) for factor in inner.walk())
            return replace(node, parts=(inner, *rest)) if inner and crossed else inner
        case Chain(parts, ("+" | "-", *_)):
            return _joined([_pruned(part, reads) for part in parts], ["+", *node.operators])
        case Chain(parts, operators) if set(operators) <= {"*", ":", "/"}:
            kept = [_pruned(part, reads) for part in parts]
            if set(operators) == {"*"}:
                return _joined(kept, ["*", *operators])
            if None not in kept:
                return _joined(kept, ["*", *operators])
            gone = kept.index(None)  # In a * b:c and a / c, what stands before survives.
            start = max(
                (position for position in range(gone) if operators[position] != ":"), default=-1
            )
            return _joined(kept[: start + 1], ["*", *operators[:start]]) if start >= 0 else None
    return None


def _joined(parts: list[Node | None], operators: list[str]) -> Node | None:
    """Return the parts that are left, each after its operator, with no leading subtraction."""
    kept = [(sign, part) for sign, part in zip(operators, parts, strict=True) if part is not None]
    while kept and kept[0][0] == "-" and not isinstance(kept[0][1], Number):
        kept.pop(0)
    if kept and kept[0][0] == "-":
        kept.insert(0, ("+", Number(1, "1")))
    if len(kept) <= 1:
        return kept[0][1] if kept else None
    return Chain(tuple(part for _, part in kept), tuple(sign for sign, _ in kept[1:]))
