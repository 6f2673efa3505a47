"""A study, assembled and checked before any fit. Bad input stops here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from outfold.data.columns import as_factor
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind, frame_kind, load_table
from outfold.data.names import Names
from outfold.data.prepare import Dropped, prepare_rows
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.errors import ModelError, SplitError, shorten, suggest
from outfold.estimators.inputs import FrameStyle
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme, with_time_zone
from outfold.folds.shuffled import KFold
from outfold.folds.splitter import Splitter
from outfold.options.study import Options
from outfold.selection.tune import check_all
from outfold.solvers.families import Family
from outfold.study.context import Context
from outfold.study.model import Model
from outfold.study.reading_models import read_models
from outfold.study.settle import (
    select_rows,
    settle_family,
    settle_loss,
    settle_roles,
    settle_scheme,
)
from outfold.study.sweeps import Variant, expand
from outfold.terms.conditions import require_known_levels
from outfold.terms.nodes import columns_in
from outfold.terms.syntax import check_sweep_size
from outfold.threads import one_blas_thread

INNER_FOLDS = 5
_MOST_PREDICTIONS = 2e9


@dataclass(frozen=True, eq=False)
class Candidate:
    """One line of the comparison. ``parent`` is the name of the model that it was swept from."""

    name: str
    parent: str
    variant: Variant
    learner: Learner


@dataclass(frozen=True, eq=False)
class Study:
    """A study that is ready to run. ``source`` is the data as it was passed."""

    options: Options
    source: Any
    table: Table
    models: Mapping[str, Model]
    candidates: tuple[Candidate, ...]
    context: Context
    data: Dataset
    dropped: Dropped
    scheme: Scheme
    setting: Setting

    @cached_property
    def folds(self) -> Folds:
        """The folds that all candidates share."""
        self._require_room(self.scheme.least_entries(len(self.data)))
        folds = self.scheme.realise(self.data, self.options.seed)
        self._require_room(folds.entry_count)
        return folds

    def _require_room(self, scored: int) -> None:
        entries = scored * len(self.candidates) * max(len(self.data.classes) - 1, 1)
        if entries > _MOST_PREDICTIONS:
            raise SplitError(
                f"The study would keep {entries:,} predictions, and the limit is "
                f"{_MOST_PREDICTIONS:,.0f}. Use fewer repeats or candidates."
            )

    @property
    def family(self) -> Family:
        """The family of the models that do not name their own."""
        return self.context.family

    @property
    def kind(self) -> FrameKind:
        """The kind of frame to hand back."""
        return frame_kind(self.source)

    @property
    def learners(self) -> list[Learner]:
        """Each candidate's learner."""
        return [candidate.learner for candidate in self.candidates]

    def place_of(self, name: str) -> int:
        """Return the position of the named candidate."""
        names = [candidate.name for candidate in self.candidates]
        if name not in names:
            raise ModelError(
                f"There is no model {shorten(str(name))!r}. {suggest(str(name), names)}"
            )
        return names.index(name)


@one_blas_thread()
def plan_study(models: Any, source: Any, y: Any, options: Options) -> Study:
    """Return the study, having checked everything that can be checked without fitting."""
    table = load_table(source, options.reading)
    specs = read_models(models, Names(table.frame.columns))
    table, roles = settle_roles(table, source, y, specs, options)
    names = Names(table.frame.columns)
    scheme = settle_scheme(options, roles).resolve(names.resolve)
    if isinstance(scheme, Splitter):
        scheme.check_positions(table.frame.height)
    selected = select_rows(table, names, options.where)
    family, as_classes = settle_family(table, roles, specs, options, selected)
    reserved = {*roles.columns().values(), *scheme.fold_columns()}
    dot = tuple(name for name in names.columns if name not in reserved)
    context = Context(names, roles, family, dot, _style(source, table))

    candidates = _build(specs, context)
    formulas = [formula for candidate in candidates for formula in candidate.learner.formulas]
    predictors = columns_of([candidate.learner for candidate in candidates])
    offsets = {
        name for formula in formulas for node in formula.offsets for name in columns_in(node)
    }
    data, dropped = prepare_rows(
        table,
        roles,
        predictors,
        markers=sorted({*scheme.markers(), *context.markers}),
        selected=selected,
        fill=set(predictors) - offsets if options.missing == "fill" else (),
        as_classes=as_classes,
    )
    # As codes, a fold column takes a byte for each row, and serves as the folds' own labels.
    coded = {name: as_factor(data.markers[name]) for name in scheme.fold_columns()}
    data = with_time_zone(replace(data, markers={**data.markers, **coded}), table)
    if data.features.incomplete:
        context = replace(context, incomplete=data.features.incomplete)
        candidates = _build(specs, context)

    loss = settle_loss(options, family, data)
    usual = KFold(INNER_FOLDS) if data.time is None else Rolling(blocks=INNER_FOLDS)
    method: Any = options.method
    setting = Setting(loss, scheme.inner(data, INNER_FOLDS) or usual, options.seed, method)
    for formula in dict.fromkeys(formulas):
        for variable in formula.variables:
            require_known_levels(variable, data.features)
    check_all([candidate.learner for candidate in candidates], data, setting)
    study = Study(
        options, source, table, specs, candidates, context, data, dropped, scheme, setting
    )
    if options.baseline is not None:
        study.place_of(options.baseline)
    return study


def _build(specs: Mapping[str, Model], context: Context) -> tuple[Candidate, ...]:
    variants = []
    for name, model in specs.items():
        variants += [(name, variant) for variant in expand(model)]
        check_sweep_size(len(variants))
    candidates = tuple(
        Candidate(name + v.suffix, name, v, v.model.build(context)) for name, v in variants
    )
    if len({candidate.name for candidate in candidates}) < len(candidates):
        raise ModelError("A model has the same name as a candidate in a sweep. Rename it.")
    return candidates


def _style(source: Any, table: Table) -> FrameStyle:
    if frame_kind(source) == "pandas" and source.ndim == 2:
        return FrameStyle("pandas", {str(name): kind for name, kind in source.dtypes.items()})
    return FrameStyle(
        "numpy" if isinstance(source, np.ndarray | list) else "polars", table.frame.schema
    )


def sequences(study: Study) -> dict[str, Sequence[int]]:
    """Return each ordered sequence of candidates by name, as positions from the simplest."""
    places: dict[str, list[int]] = {}
    for place, candidate in enumerate(study.candidates):
        places.setdefault(candidate.parent, []).append(place)
    ordered = {
        name: sorted(own, key=lambda place: study.candidates[place].variant.complexity or 0)
        for name, own in places.items()
    }
    if study.options.ordered:
        return {"models": [place for own in ordered.values() for place in own]}
    return {
        name: own
        for name, own in ordered.items()
        if len(own) > 1 and study.candidates[own[0]].variant.complexity is not None
    }
