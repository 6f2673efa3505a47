"""A study, assembled and checked before any fit. Bad input stops here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from outfold.data.columns import as_factor
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind, frame_kind, load_table
from outfold.data.names import Names
from outfold.data.prepare import Dropped, prepare_rows
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.errors import ModelError, SplitError, shorten, suggest
from outfold.estimators.stored import StoredInputs, needs_storing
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
from outfold.study.source import class_labels, frame_style, is_texts, is_x_and_y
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
    stored = StoredInputs.of(source) if needs_storing(source) else None
    table = load_table(source if stored is None else stored.stand_in(), options.reading)
    specs = read_models(models, Names(table.frame.columns))
    table, roles = settle_roles(table, source, y, specs, options)
    names = Names(table.frame.columns)
    scheme = settle_scheme(options, roles).resolve(names.resolve)
    if isinstance(scheme, Splitter):
        scheme.check_positions(table.frame.height)
    selected = select_rows(table, names, options.where)
    family, as_classes = settle_family(table, roles, specs, options, selected)
    reserved = {*roles.columns().values(), *scheme.fold_columns(), *table.index_columns}
    dot = tuple(name for name in names.columns if name not in reserved)
    context = Context(
        names,
        roles,
        family,
        dot,
        frame_style(source if stored is None else None, table),
        keeps_gaps=options.missing != "fill",
        seed=options.seed,
        table=table,
        has_x_and_y=is_x_and_y(source, y),
        is_texts=is_texts(source),
        stored=stored,
    )

    candidates = _build(specs, context)
    formulas = [formula for candidate in candidates for formula in candidate.learner.formulas]
    predictors = columns_of([candidate.learner for candidate in candidates])
    offsets = {
        name for formula in formulas for node in formula.offsets for name in columns_in(node)
    }
    all_handle_gaps = all(candidate.learner.handles_gaps for candidate in candidates)
    missing = options.missing or ("keep" if all_handle_gaps else "drop")
    data, dropped = prepare_rows(
        table,
        roles,
        predictors,
        markers=sorted({*scheme.markers(), *context.markers}),
        selected=selected,
        fill=() if missing == "drop" else set(predictors) - offsets,
        as_classes=as_classes,
    )
    # As codes, a fold column takes a byte for each row, and serves as the folds' own labels.
    coded = {name: as_factor(data.markers[name]) for name in scheme.fold_columns()}
    data = with_time_zone(replace(data, markers={**data.markers, **coded}), table)
    if dropped.filled:  # The record must give the same rows with any of these models.
        options = replace(options, missing=missing)
    labels = class_labels(data.classes, table, roles.response, source, y)
    if data.features.incomplete or (labels and any(model.classifies() for model in specs.values())):
        context = replace(context, incomplete=data.features.incomplete, labels=labels)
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
        Candidate(name + variant.suffix, name, variant, variant.model.build(context))
        for name, variant in variants
    )
    if len({candidate.name for candidate in candidates}) < len(candidates):
        raise ModelError("A model has the same name as a candidate in a sweep. Rename it.")
    return candidates


def sequences(study: Study) -> dict[str, Sequence[int]]:
    """Return each ordered sequence of candidates by name, as positions from the simplest."""
    by_parent: dict[str, list[int]] = {}
    for index, candidate in enumerate(study.candidates):
        by_parent.setdefault(candidate.parent, []).append(index)
    complexity = [candidate.variant.complexity for candidate in study.candidates]
    for indices in by_parent.values():
        indices.sort(key=lambda index: complexity[index] or 0)
    if study.options.ordered:
        return {"models": [index for indices in by_parent.values() for index in indices]}
    return {
        name: indices
        for name, indices in by_parent.items()
        if len(indices) > 1 and complexity[indices[0]] is not None
    }
