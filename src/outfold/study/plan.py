"""Assembling a study, and checking it before any fit. Bad input stops here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from outfold.base.arrays import Integers
from outfold.base.errors import DataError, shorten
from outfold.base.threads import one_blas_thread
from outfold.data.columns import as_factor
from outfold.data.dataset import Dataset
from outfold.data.frames import load_table
from outfold.data.names import Names
from outfold.data.prepare import Dropped, prepare_rows
from outfold.data.row_names import IndexLabels
from outfold.data.table import Table
from outfold.engine.learner import Learner, Setting, columns_of
from outfold.engine.rows import MemoryRows
from outfold.folds.rolling import Rolling
from outfold.folds.scheme import Scheme, with_time_zone
from outfold.folds.shuffled import KFold
from outfold.learners.external.inputs import StoredInputs, needs_storing
from outfold.learners.fixed import with_trained_classes
from outfold.models.context import Context
from outfold.models.fixed import with_remembered_lags
from outfold.models.lags import Timeline
from outfold.models.model import Model
from outfold.models.reading import read_models
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.candidates import ExtraColumns, build_candidates, require_fittable
from outfold.study.given_inputs import (
    SplitterInputs,
    class_labels,
    frame_style,
    is_texts,
    is_x_and_y,
)
from outfold.study.horizons import reach, require_known
from outfold.study.response import (
    refuse_blanks_for_zeros,
    require_two_classes,
    survival_in,
    with_event,
)
from outfold.study.segments import (
    By,
    read_by,
    require_typed_levels,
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
from outfold.study.standard_models import StandardModels
from outfold.study.study import Study
from outfold.study.survival import (
    by_horizon,
    evident_event,
    require_not_predictors,
    require_one_kind_of_event,
    with_events,
    with_horizon,
)

INNER_FOLDS = 5


class MemoryStudy(Study):
    """A study of a table that is held whole."""

    def revised(self, spec: StudySpec) -> Study:
        return self if spec is self.spec else plan_study(spec, self.loaded)

    def of_models(self, models: Mapping[str, Model]) -> Study:
        options = replace(self.options, baseline=None, by=(), metrics=())
        context = replace(self.context, incomplete=frozenset())
        selected = select_rows(self.table, context.names, options.where)
        as_classes = bool(self.data.classes)
        spec = replace(self.spec, models=models)
        planner = _Planner(spec, options, self.loaded, context, self.scheme, selected, as_classes)
        return planner.plan(models)


@one_blas_thread()
def plan_study(spec: StudySpec, loaded: Table | None = None) -> Study:
    """Return the study, having checked everything that can be checked without fitting.

    ``loaded`` is the spec's data, if it has been read already.
    """
    options = spec.options
    stored = StoredInputs.of(spec.data) if needs_storing(spec.data) else None
    if loaded is None:
        loaded = load_table(spec.data if stored is None else stored.stand_in(), options.reading)
    standard = None
    if spec.lacks_models:
        standard = StandardModels.of(spec, loaded)
        spec = standard.fill(spec)
        options = spec.options
    models = read_models(spec.models, Names(loaded.frame.columns))
    table, roles = settle_roles(loaded, spec.data, spec.y, models, options)
    names, inputs = Names(table.frame.columns), SplitterInputs.of(spec, loaded, table, roles)
    scheme = _outer_scheme(options, names, inputs)
    by = _segment_terms(options, table)
    selected = select_rows(table, names, options.where)
    survival = survival_in(spec.response, models, names)
    options = with_horizon(options, survival, table, selected, models)
    family, as_classes = settle_family(table, roles, models, options, selected)
    context = _model_context(spec, names, inputs, scheme, family, stored)
    if survival is not None:
        dot = tuple(name for name in context.dot if name not in survival.columns)
        context = replace(context, dot=dot, survival=survival, horizon=options.at)
    study = _Planner(spec, options, loaded, context, scheme, selected, as_classes).plan(models)
    index = IndexLabels.of(spec.data, spec.y)
    study = _within_reach_of_lags(replace(study, by=by, index=index, standard_models=standard))
    _require_baseline_and_segments(study)
    if spec.promise is not None and study.in_sample:
        raise own_rows_error(spec.promise.model)
    return study


def own_rows_error(model: str) -> DataError:
    """Return the refusal to validate a model on its training rows."""
    return DataError(
        f"All or most of these rows are the same as those that {shorten(model)!r} was fitted to, "
        "so they cannot check it. Give new rows, or pick out the new ones with --where."
    )


def _outer_scheme(options: Options, names: Names, inputs: SplitterInputs) -> Scheme:
    """Return the scheme of the folds. The user's own splitter is shown the data as it came."""
    scheme = settle_scheme(options, inputs.roles).resolve(names.resolve)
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
    if is_too_far and scheme.needs_time and (rolling := Rolling.nearest_to(scheme)).is_in_blocks:
        horizon = max(lag.periods - rolling.gap, 1)
        study = replace(study, scheme=rolling.with_horizon(horizon, study.data))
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
        every = Rolling.nearest_to(self.scheme).every
        timeline = Timeline.of(table, context.roles, every, extra_columns.lags.values())
        lagged = with_remembered_lags(timeline.with_lags(table), models.values())
        data, dropped = self._rows(learners, extra_columns, lagged)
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
        return MemoryStudy(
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
        predictors, survival = columns_of(learners), context.survival
        if survival is not None:
            require_not_predictors(survival, predictors)
            table = with_events(table, survival)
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
        event = self.options.event
        if survival is None:
            require_two_classes(data, dropped)
        else:
            require_one_kind_of_event(data, survival, table)
            event = evident_event(data) if event is None else event
        data = with_event(data, event, table.convention(data.roles.response).labels)
        if survival is not None and context.horizon is not None:
            data = by_horizon(data, survival, table, context.horizon)
        return with_trained_classes(data, learners), dropped

    def _setting(self, options: Options, data: Dataset) -> Setting:
        family, scheme = self.context.family, self.scheme
        loss = settle_loss(options, family, data)
        default = KFold(INNER_FOLDS) if data.time is None else Rolling(blocks=INNER_FOLDS)
        method: Any = options.method
        setting = Setting(loss, scheme.inner(data, INNER_FOLDS) or default, options.seed, method)
        return settle_metrics(
            setting, options, family, MemoryRows(data), lambda: scheme.realise(data, options.seed)
        )
