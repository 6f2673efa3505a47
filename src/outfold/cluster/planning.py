"""Planning a study of partitioned data, and refusing what cannot run on sums or has bad folds."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from outfold.base.arrays import Matrix
from outfold.base.errors import DataError, ModelError, Note, OutfoldError, counted
from outfold.cluster.first_pass import ROW, Findings, FirstPass
from outfold.cluster.fold_rules import (
    Hashed,
    require_by_partition,
    require_sound_folds,
)
from outfold.cluster.folders import parquet_files
from outfold.cluster.loading import Loader
from outfold.cluster.rows import PartitionedRows, sorted_sums
from outfold.cluster.source import (
    PartitionSource,
    UnreadPartition,
    agree,
    compute,
    describe,
    merged,
    on_parts,
)
from outfold.data.columns import is_date, is_text
from outfold.data.dataset import Dataset, Roles
from outfold.data.names import Names
from outfold.data.table import Table
from outfold.engine.learner import Learner, columns_of, within
from outfold.engine.predicting import Predictions
from outfold.engine.resuming import WorkFolder
from outfold.engine.rows import Rows
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.learners.external.table_inputs import FrameStyle
from outfold.learners.linear.elastic_net import NetLearner
from outfold.learners.linear.glm import GlmLearner
from outfold.learners.selection.subset_search import StepwiseByCv, TermSearch
from outfold.learners.selection.tune import Tuned, TunedPenalty
from outfold.metrics.checks import require_modelled
from outfold.metrics.metric import Metric
from outfold.metrics.ranking import Concordance
from outfold.models.context import Context
from outfold.models.model import Model
from outfold.models.product import ProductLearner
from outfold.models.reading import read_models
from outfold.models.spelling import read_loss
from outfold.models.sweeps import expand
from outfold.options.study import Options
from outfold.solvers.families import Family
from outfold.study.candidates import ExtraColumns
from outfold.study.plan import plan_study
from outfold.study.response import refuse_blanks_for_zeros
from outfold.study.segments import read_by
from outfold.study.settle import (
    settle_family,
    settle_loss,
    settle_metrics,
    settle_roles,
    settle_scheme,
)
from outfold.study.spec import StudySpec
from outfold.study.study import Study
from outfold.terms.functions import check_expression
from outfold.terms.syntax import parse
from outfold.terms.typed_values import TypedValues

SAMPLE_ROWS = 100_000
"""The most rows sampled for the stand-in. Wide tables get fewer, down to a tenth of this."""
_SAMPLE_CELLS = 2_000_000
"""Bounds the memory of the sample: 16 MB of numbers."""
_IN_MEMORY = "run in memory on a sample"


@dataclass(frozen=True, eq=False)
class PartitionedStudy(Study):
    """A study whose ``data`` is only the stand-in for the rows in ``partitions``."""

    partitions: PartitionedRows = field(kw_only=True)
    origin: PartitionSource = field(kw_only=True)

    @property
    def rows(self) -> Rows:
        return self.partitions

    @cached_property
    def segment_rows(self) -> Rows:
        """The same rows, with the columns that ``--by`` reads. No saved pass knows of those."""
        loader = replace(self.partitions.loader, by=self.by)
        return replace(self.partitions, loader=loader, folder=None)

    @property
    def input_rows(self) -> int:
        return self.origin.rows

    @cached_property
    def folds(self) -> Folds:
        """The folds of no rows, with the rule by which any find their own."""
        return self.partitions.folds(self.scheme, self.options.seed)

    def revised(self, spec: StudySpec) -> Study:
        return plan_partitioned(spec, self.origin, self.partitions.client, self.partitions.folder)

    def of_models(self, models: Mapping[str, Model]) -> Study:
        spec = replace(self.spec, models=models, y=self.data.roles.response).with_options(
            response=None, loss=self.options.loss, baseline=None, by=None, metrics=None
        )
        return self.revised(spec)

    def narrowed(self, step: Callable[[Dataset], Dataset]) -> Study:
        rows = self.partitions.derive(step)
        return replace(self, data=rows.sample, partitions=replace(rows, size=rows.reduce((), len)))

    def values_at(self, column: str, rows: Sequence[int]) -> list[Any]:
        return self.partitions.values_at(column, rows)

    def sorted_sums(self, metric: Metric, models: Mapping[int, Predictions]) -> dict[int, Matrix]:
        assert isinstance(metric, Concordance)
        return sorted_sums(self.partitions, self.folds, metric, models)

    def source_notes(self) -> list[Note]:
        message = f"The rows were read in {counted(len(self.partitions.parts), 'partition')}."
        if isinstance(self.folds.rule, Hashed):
            message += (
                " Folds come from a seeded hash, so they differ from those of a run in memory."
            )
        message += " No leak checks were made: for those, run 'outfold audit' on a sample."
        return [Note(code="partitioned", message=message)]


def require_supported_options(options: Options, y: Any) -> None:
    """Refuse the options that need rows in memory."""
    roles = {"y": y} | {
        role: getattr(options, role) for role in ("weight", "exposure", "group", "time")
    }
    fault = None
    if passed := [role for role, value in roles.items() if not isinstance(value, str | None)]:
        fault = f"Values for {passed[0]}", "Put them in a column, and give its name"
    elif options.missing in ("fill", "keep"):
        fault = (
            f"--missing {options.missing}",
            "Fill the gaps beforehand, or let those rows be dropped",
        )
    elif options.method != "auto":
        fault = f"--method {options.method}", "Leave it out: the fits from sums are exact"
    elif str(options.interval).strip().lower().startswith("nested"):
        fault = "A nested interval", "Leave out --interval: on so many rows the default serves"
    elif ranked := [
        metric
        for metric in map(read_loss, filter(None, (options.loss, *options.metrics)))
        if not metric.adds
    ]:
        fault = (
            f"{ranked[0]}, which is no sum over rows,",
            "Use another: the AUC or Gini is reported anyway",
        )
    elif any(vars(options.reading).values()):
        fault = "Options for reading text and workbooks", "Leave them out: Parquet has types"
    if fault:
        raise OutfoldError(f"{fault[0]} cannot be used on partitioned data. {fault[1]}.")


def open_source(data: Any, client: Any) -> PartitionSource:
    """Return the partitions of a folder or a Dask frame, having checked their schemas."""
    from dask import delayed

    if isinstance(data, Path):
        root = data.resolve()
        files = parquet_files(data)
        holders = {repr(str(file.path).removeprefix(f"{root}/")): file for file in files}
        asked = [delayed(_describe_file)(pickle.dumps(file)) for file in files]
    else:
        holders = {f"partition {index}": frame for index, frame in enumerate(data.to_delayed())}
        asked = [delayed(_describe_frame)(frame) for frame in holders.values()]
    return agree(holders, compute(client, merged(asked, list.__add__)))


def _describe_file(file: bytes) -> list[Any]:
    return [describe(pickle.loads(file))]


def _describe_frame(frame: Any) -> list[Any]:
    return [describe(frame)]


@dataclass(frozen=True, eq=False)
class ReadingPlan:
    """What the schema alone settles: which columns to read, and what to look for in them."""

    first_pass: FirstPass
    parts: Sequence[UnreadPartition]

    @classmethod
    def of(cls, models: Any, source: PartitionSource, y: Any, options: Options) -> "ReadingPlan":
        """Return the plan, refusing any model or folds that cannot run on sums."""
        table = Table(pl.DataFrame(schema=source.schema), unordered=source.unordered)
        names = Names(list(source.schema))
        specs = read_models(models, names)
        roles = settle_roles(table, None, y, specs, options)[1]
        if roles.duration is not None or options.at is not None:
            raise ModelError(
                f"A time to an event needs all its rows in order of time. Leave out --dask, or "
                f"{_IN_MEMORY}."
            )
        scheme = settle_scheme(options, roles).resolve(names.resolve)
        require_by_partition(scheme, roles)
        reserved = (*roles.columns().values(), *scheme.fold_columns(), *source.index_columns)
        dot = tuple(name for name in source.schema if name not in reserved)
        family = settle_family(table, roles, specs, options, None)[0]
        context = Context(names, roles, family, dot, FrameStyle(), table=table)
        learners = []
        for name, model in specs.items():
            variants = [variant.model.build(context) for variant in expand(model)]
            for learner in variants:
                if fault := _obstacle(learner, roles, options):
                    raise ModelError(f"The model {name!r} cannot run on partitioned data: {fault}.")
            learners += variants
        extra_columns = ExtraColumns.of(specs.values(), learners, context)
        if extra_columns.lags:
            label = next(iter(extra_columns.lags))
            raise ModelError(f"{label} cannot be made on partitioned data. Compute it as a column.")
        where = None
        if options.where:
            where = TypedValues(table).numbers(
                check_expression(parse(str(options.where)), names.resolve)
            )
        dated = roles.time is not None and is_date(table.column(roles.time))
        if roles.time and is_text(table.column(roles.time)):
            # One partition cannot show how another spells its periods.
            raise DataError(
                f"On partitioned data, the time column {roles.time!r} must hold dates or numbers, "
                "and it holds text. Convert it."
            )
        loader = Loader(
            source.schema,
            roles,
            tuple(columns_of(learners)),
            tuple(sorted({*scheme.markers(), *extra_columns.markers})),
            where,
            counts=tuple(sorted(extra_columns.outcomes)),
            unordered=source.unordered,
            by_day=dated and getattr(scheme, "every", None) is not None,
        )
        parts = [part for learner in learners for part in within(learner)]
        tuned = any(isinstance(part, Tuned | TunedPenalty) for part in parts)
        sets_rows_aside = scheme.design is not None and scheme.design.sets_rows_aside
        times = tuned or (sets_rows_aside and not scheme.is_drawn)
        sample = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // len(loader.columns), SAMPLE_ROWS // 10))
        nets = {part.formula for part in parts if isinstance(part, NetLearner)}
        formulas = {
            formula: formula in nets for learner in learners for formula in learner.formulas
        }
        check = partial(_check_response, replace(options, dask=None), family, learners)
        share, digests = sample / source.rows, options.out is not None
        first_pass = FirstPass(loader, formulas, share, sample // 50, times, digests, check)
        return cls(first_pass, source.parts(len(loader.columns)))


def _check_response(
    options: Options, family: Family, learners: Sequence[Learner], data: Dataset
) -> None:
    """Refuse a partition's responses if a loss or a model cannot take them."""
    if data.classes:  # They are known only once all partitions have been seen.
        return
    parts = [part for learner in learners for part in within(learner)]
    products = [part for part in parts if isinstance(part, ProductLearner)]
    for claims in {part.claims for part in products}:
        claims.counts(data)
    if _may_be_codes(data):  # Likewise. If they are not, the stand-in has the extremes to check.
        return
    for metric in (settle_loss(options, family, data), *map(read_loss, options.metrics)):
        metric.for_study(family, data, float)
    # A product's models are fitted to other responses.
    staged = {id(part) for product in products for part in within(product)}
    plain = (
        part
        for part in parts
        if isinstance(part, GlmLearner | NetLearner) and id(part) not in staged
    )
    for part in {(glm.formula.scale, glm.objective): glm for glm in plain}.values():
        require_modelled(part.formula, part.objective.family, data)


def _may_be_codes(data: Dataset) -> bool:
    """Return whether a partition's responses could be the codes of two classes."""
    low, high = float(data.response.min()), float(data.response.max())
    is_pair = ((data.response == low) | (data.response == high)).all()
    return bool(is_pair and low.is_integer() and high.is_integer() and data.roles.exposure is None)


def _obstacle(learner: Learner, roles: Roles, options: Options) -> str | None:
    """Return why the learner cannot be fitted from sums, if it cannot."""
    for part in within(learner):
        if isinstance(inner := getattr(part, "folds", None), Scheme):
            require_by_partition(inner, roles)
        if not part.has_fast_route or isinstance(part, TermSearch | StepwiseByCv):
            return (
                "only GLMs, the elastic net, and tune() or choose() among them are fitted from "
                f"sums. Use one of those, or {_IN_MEMORY}"
            )
    if (
        any(formula.scale for formula in learner.formulas)
        and options.loss
        and read_loss(options.loss).quantile
    ):
        return f"its smearing needs a quantile of all rows. Use another loss, or {_IN_MEMORY}"
    return None


def plan_partitioned(
    spec: StudySpec, source: PartitionSource, client: Any, folder: WorkFolder | None
) -> PartitionedStudy:
    """Return the study, after one pass over the rows."""
    options = spec.options
    by = read_by(options.by, source.schema)
    reading = ReadingPlan.of(spec.models, source, spec.y, options)
    first_pass = reading.first_pass
    findings: Findings = compute(
        client, merged(on_parts(reading.parts, first_pass.examine), first_pass.merge)
    )
    first_pass.require_rows(findings)
    # Unread columns are left empty, so that names and `.` resolve as they did in the schema.
    frame = findings.stand_in.select(
        findings.stand_in[name] if name in findings.stand_in else pl.lit(None, kind).alias(name)
        for name, kind in source.schema.items()
    )
    table = Table(frame, index_columns=source.index_columns, unordered=source.unordered)
    spec = replace(spec, data=table)
    study = plan_study(spec.with_options(where=None, by=None))
    refuse_blanks_for_zeros(study.data, findings.dropped, findings.rows)
    options = replace(options, loss=study.options.loss)
    if not study.data.kind.predicts_one_number:
        raise ModelError(
            f"A response of {len(study.data.classes)} classes cannot be fitted on partitioned "
            "data. Model one class against the rest, or run in memory on a sample."
        )
    gappy = tuple(
        name for name in first_pass.loader.predictors if name in findings.dropped.missing_by_column
    )
    loader = replace(first_pass.loader, classes=study.data.classes, gappy=gappy)
    data = loader.load(frame)[0]
    assert data is not None
    features = replace(data.features, rows=findings.stand_in[ROW].to_numpy())
    data = replace(study.data, features=features, group=data.group, markers=data.markers)
    changes: dict[str, Any] = {
        "spec": spec,
        "options": options,
        "data": data,
        "dropped": findings.dropped,
        "by": by,
    }
    settled = {part.name: getattr(study, part.name) for part in fields(study)} | changes
    parts = [
        replace(part, place=replace(part.place, checksum=findings.checksums[part.place.first_row]))
        for part in reading.parts
        if part.place.first_row in findings.checksums
    ]
    rows = PartitionedRows(
        client, parts, loader, data, data, findings.rows, folder, findings.digests
    )
    study = PartitionedStudy(**settled, partitions=rows, origin=source)
    require_sound_folds(rows, study.folds)
    setting = settle_metrics(study.setting, options, study.family, rows, lambda: study.folds)
    study = replace(study, setting=setting)
    if by:
        _ = study.segmentations  # Refuses too many.
    return study
