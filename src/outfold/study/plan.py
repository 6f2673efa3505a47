"""A study, assembled and checked before any fit. Bad input stops here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from outfold.base.arrays import Integers, Matrix
from outfold.base.errors import ModelError, Note, SplitError, shorten, suggest
from outfold.base.threads import one_blas_thread
from outfold.data.columns import as_factor, value_name
from outfold.data.dataset import Dataset
from outfold.data.frames import FrameKind, frame_kind, load_table
from outfold.data.names import Names
from outfold.data.prepare import Dropped, IndexLabels, prepare_rows
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.engine.predicting import Predictions
from outfold.engine.rows import MemoryRows, Rows
from outfold.folds.folds import Folds
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import SamplingUnits, Scheme, with_time_zone
from outfold.folds.shuffled import FoldColumn, KFold
from outfold.folds.splitter import Splitter
from outfold.inference.sums import EntrySums
from outfold.learners.external.inputs import StoredInputs, needs_storing
from outfold.metrics.metric import Metric
from outfold.models.context import Context
from outfold.models.extra_columns import ExtraColumns
from outfold.models.lags import Timeline
from outfold.models.model import Model
from outfold.models.reading import read_models
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.candidates import Candidate, build_candidates, require_fittable
from outfold.study.given_inputs import (
    SplitterInputs,
    class_labels,
    frame_style,
    is_texts,
    is_x_and_y,
)
from outfold.study.horizons import describe_short_lags, reach, require_known
from outfold.study.response import refuse_blanks_for_zeros, require_two_classes, with_event
from outfold.study.segments import (
    By,
    Segmentation,
    find_segments,
    read_by,
    require_typed_levels,
    with_segment_columns,
)
from outfold.study.settle import (
    missing_rule,
    required_columns,
    select_rows,
    settle_family,
    settle_loss,
    settle_metrics,
    settle_roles,
    settle_scheme,
    with_loss_for_regressions,
)
from outfold.study.spec import StudySpec

INNER_FOLDS = 5
_MOST_PREDICTIONS = 2e9  # At 8 bytes each, 16 GB of memory.
_MOST_NAMED_FOLDS = 2_000  # Bounds the names that a result holds; more folds are only numbered.


@dataclass(frozen=True, eq=False)
class Study:
    """A study that is ready to run."""

    spec: StudySpec
    options: Options
    """The spec's options, with any loss or rule for gaps that the data settled."""
    loaded: Table
    """The data as it was read."""
    table: Table
    """The same, with a column for each role that was passed as values."""
    models: Mapping[str, Model]
    candidates: tuple[Candidate, ...]
    context: Context
    data: Dataset
    dropped: Dropped
    scheme: Scheme
    setting: Setting
    timeline: Timeline
    extra_columns: ExtraColumns
    by: tuple[By, ...] = ()
    index: IndexLabels | None = None

    @property
    def source(self) -> Any:
        """The data as it was passed."""
        return self.spec.data

    @cached_property
    def folds(self) -> Folds:
        """The folds that all candidates share."""
        self._require_room(self.scheme.least_entries(len(self.data)))
        folds = self.scheme.realise(self.data, self.options.seed)
        self._require_room(folds.entry_count)
        column = self.scheme.column if isinstance(self.scheme, FoldColumn) else None
        if column is not None and self.table.frame.schema[column].is_temporal():
            return replace(folds, names=self._first_values(column, folds))
        return replace(folds, names=self._unit_names(folds)) if folds.names is None else folds

    def _unit_names(self, folds: Folds) -> tuple[str, ...] | None:
        """Return each fold's name, if each holds one group or one time."""
        column = self.data.roles.group or self.data.roles.time
        is_partition = folds.exhaustive and folds.repeats == 1
        if column is None or not is_partition or folds.count > _MOST_NAMED_FOLDS:
            return None
        has_both = self.data.group is not None and self.data.time is not None
        if has_both or SamplingUnits.of(self.data).count != folds.count:
            return None
        return self._first_values(column, folds)

    def _first_values(self, column: str, folds: Folds) -> tuple[str, ...]:
        """Return a column's value in the first row of each fold, as the data spells it."""
        first = np.unique(folds.partitions[0].labels, return_index=True)[1]
        return tuple(
            map(value_name, self.values_at(column, self.data.features.rows[first].tolist()))
        )

    @cached_property
    def rows(self) -> Rows:
        """The rows that are used."""
        return MemoryRows(self.data)

    @cached_property
    def segment_rows(self) -> Rows:
        """The same rows, with the columns that ``--by`` reads."""
        data = self.data
        return MemoryRows(with_segment_columns(data, self.by, self.table, data.features.rows))

    @cached_property
    def segmentations(self) -> tuple[Segmentation, ...]:
        """The segments of each ``--by``, and of a horizon over 1."""
        return find_segments(self.by, EntrySums(self.segment_rows, self.folds))

    def revised(self, spec: StudySpec) -> "Study":
        """Return the plan of another spec of the same data, without reading the data again."""
        return self if spec is self.spec else plan_study(spec, self.loaded)

    def with_candidates(self, candidates: Sequence[Candidate], options: Options) -> Self:
        """Return a study of other candidates on the very same folds."""
        twin = replace(self, candidates=tuple(candidates), options=options)
        vars(twin)["folds"] = self.folds  # Fills the cached property.
        return twin

    def of_models(self, models: Mapping[str, Model]) -> "Study":
        """Return the study in which to fit only these models, on the rows that they can use."""
        options = replace(self.options, baseline=None, by=(), metrics=())
        context = replace(self.context, incomplete=frozenset())
        selected = select_rows(self.table, context.names, options.where)
        as_classes = bool(self.data.classes)
        spec = replace(self.spec, models=models)
        planner = _Planner(spec, options, self.loaded, context, self.scheme, selected, as_classes)
        return planner.plan(models)

    def narrowed(self, step: Callable[[Dataset], Dataset]) -> "Study":
        """Return the study in which to fit the same models to the rows that ``step`` keeps."""
        return replace(self, data=step(self.data))

    @property
    def input_rows(self) -> int:
        """The number of rows in the input, used or not."""
        return self.table.frame.height

    def values_at(self, column: str, rows: Sequence[int]) -> list[Any]:
        """Return a column's values at a few positions in the input."""
        return self.table.column(column).gather(list(rows)).to_list()

    def sorted_sums(self, metric: Metric, models: Mapping[int, Predictions]) -> dict[int, Matrix]:
        """Return the sums of a metric that compares rows, where those are not in memory."""
        return {}

    def source_notes(self) -> list[Note]:
        """Return notes on how the rows were reached."""
        if not self.timeline.lags:
            return []
        notes = [Note(code="lags", message=self.timeline.describe())]
        if caution := describe_short_lags(self.timeline.lags, reach(self.data, self.folds)):
            notes.append(Note(code="short_lag", message=caution))
        return notes

    def _require_room(self, scored: int) -> None:
        entries = scored * len(self.candidates) * self.data.kind.free_predictions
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
        return frame_kind(self.spec.data)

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
def plan_study(spec: StudySpec, loaded: Table | None = None) -> Study:
    """Return the study, having checked everything that can be checked without fitting.

    ``loaded`` is the spec's data, if it has been read already.
    """
    options = spec.options
    stored = StoredInputs.of(spec.data) if needs_storing(spec.data) else None
    if loaded is None:
        loaded = load_table(spec.data if stored is None else stored.stand_in(), options.reading)
    models = read_models(spec.models, Names(loaded.frame.columns))
    table, roles = settle_roles(loaded, spec.data, spec.y, models, options)
    names, inputs = Names(table.frame.columns), SplitterInputs.of(spec, loaded, table, roles)
    scheme = _outer_scheme(options, names, inputs)
    by = _segment_terms(options, table)
    selected = select_rows(table, names, options.where)
    family, as_classes = settle_family(table, roles, models, options, selected)
    context = _model_context(spec, names, inputs, scheme, family, stored)
    study = _Planner(spec, options, loaded, context, scheme, selected, as_classes).plan(models)
    study = _within_reach_of_lags(replace(study, by=by, index=IndexLabels.of(spec.data, spec.y)))
    _require_baseline_and_segments(study)
    return study


def _outer_scheme(options: Options, names: Names, inputs: SplitterInputs) -> Scheme:
    """Return the scheme of the folds. The user's own splitter is shown the data as it came."""
    scheme = settle_scheme(options, inputs.roles).resolve(names.resolve)
    if not isinstance(scheme, Splitter):
        return scheme
    scheme.check_positions(inputs.table.frame.height)
    return scheme.seeing(inputs)


def _segment_terms(options: Options, table: Table) -> tuple[By, ...]:
    by = read_by(options.by, table.frame.schema if options.by else {}, table.conventions)
    require_typed_levels(by, table)
    return by


def _model_context(
    spec: StudySpec,
    names: Names,
    inputs: SplitterInputs,
    scheme: Scheme,
    family: Family,
    stored: StoredInputs | None,
) -> Context:
    """Return what the models need to know of the study in order to become learners."""
    table, roles = inputs.table, inputs.roles
    reserved = {*roles.columns().values(), *scheme.fold_columns(), *table.index_columns}
    return Context(
        names,
        roles,
        family,
        dot=tuple(name for name in names.columns if name not in reserved),
        style=frame_style(spec.data if stored is None else None, table),
        keeps_gaps=spec.options.missing != "fill",
        seed=spec.options.seed,
        table=table,
        has_x_and_y=is_x_and_y(spec.data, spec.y),
        is_texts=is_texts(spec.data),
        stored=stored,
        splitter_inputs=inputs,
    )


def _require_baseline_and_segments(study: Study) -> None:
    """Refuse a baseline that is not a candidate, or too many segments."""
    if study.options.baseline is not None:
        study.place_of(study.options.baseline)
    if study.by:
        _ = study.segmentations


def _within_reach_of_lags(study: Study) -> Study:
    """Return the study with a horizon at which each lag of an outcome is known, or refuse it."""
    outcomes = {study.context.roles.response, *study.extra_columns.outcomes}
    if (lag := study.timeline.shortest(outcomes)) is None:
        return study
    scheme, ahead = study.scheme, reach(study.data, study.folds)
    is_too_far = ahead is not None and ahead > lag.periods
    if is_too_far and isinstance(scheme, Rolling) and scheme.is_in_blocks:
        horizon = max(lag.periods - scheme.gap, 1)
        study = replace(study, scheme=scheme.with_horizon(horizon, study.data))
        ahead = reach(study.data, study.folds)
    require_known(lag, ahead, scheme)
    return study


@dataclass(frozen=True, eq=False)
class _Planner:
    """What is settled whichever models are compared. ``selected`` are the rows of ``--where``."""

    spec: StudySpec
    options: Options
    loaded: Table
    context: Context
    scheme: Scheme
    selected: Integers | None
    as_classes: bool

    def plan(self, models: Mapping[str, Model]) -> Study:
        """Return the study of some models, on the rows that they can all use."""
        context, options, table = self.context, self.options, self.context.table
        candidates = build_candidates(models, context)
        learners = [candidate.learner for candidate in candidates]
        extra_columns = ExtraColumns.of(models.values(), learners, context)
        every = getattr(self.scheme, "every", None)
        timeline = Timeline.of(table, context.roles, every, extra_columns.lags.values())
        data, dropped = self._rows(learners, extra_columns, timeline.with_lags(table))
        if timeline.lags:
            data = replace(data, lag_periods=timeline.periods_of(table, data.features.rows))
        options = with_loss_for_regressions(options, models, data)
        if dropped.filled:  # The record must give the same rows with any of these models.
            options = replace(options, missing=missing_rule(learners, options))
        labels = class_labels(
            data.classes, table, context.roles.response, self.spec.data, self.spec.y
        )
        classifies = any(model.classifies() for model in models.values())
        if data.features.incomplete or (labels and classifies):
            labels = {**context.labels, **labels}
            context = replace(context, incomplete=data.features.incomplete, labels=labels)
            candidates = build_candidates(models, context)

        setting = self._setting(options, data)
        require_fittable(candidates, context.family, data, setting)
        return Study(
            self.spec,
            options,
            self.loaded,
            table,
            models,
            candidates,
            context,
            data,
            dropped,
            self.scheme,
            setting,
            timeline,
            extra_columns,
        )

    def _rows(
        self, learners: Sequence[Learner], extra_columns: ExtraColumns, table: Table
    ) -> tuple[Dataset, Dropped]:
        context, scheme = self.context, self.scheme
        predictors = columns_of(learners)
        data, dropped = prepare_rows(
            table,
            context.roles,
            predictors,
            markers=sorted({*scheme.markers(), *extra_columns.markers}),
            counts=sorted(extra_columns.outcomes),
            selected=self.selected,
            fill=set(predictors) - required_columns(learners, self.options),
            as_classes=self.as_classes,
        )
        # As codes, a fold column takes a byte for each row, and serves as the folds' own labels.
        coded = {name: as_factor(data.markers[name]) for name in scheme.fold_columns()}
        data = with_time_zone(replace(data, markers={**data.markers, **coded}), table)
        refuse_blanks_for_zeros(data, dropped, len(data))
        require_two_classes(data, dropped)
        data = with_event(data, self.options.event, table.convention(data.roles.response).labels)
        return data, dropped

    def _setting(self, options: Options, data: Dataset) -> Setting:
        family, scheme = self.context.family, self.scheme
        loss = settle_loss(options, family, data)
        default = KFold(INNER_FOLDS) if data.time is None else Rolling(blocks=INNER_FOLDS)
        method: Any = options.method
        setting = Setting(loss, scheme.inner(data, INNER_FOLDS) or default, options.seed, method)
        return settle_metrics(
            setting, options, family, MemoryRows(data), lambda: scheme.realise(data, options.seed)
        )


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
