"""Planning a study of partitioned data. What cannot run on sums is refused before any pass."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from outfold.data.dataset import Dataset, Roles
from outfold.data.names import Names
from outfold.data.table import Table
from outfold.engine.learner import Learner, columns_of
from outfold.engine.work_folder import WorkFolder
from outfold.errors import DataError, ModelError, OutfoldError
from outfold.estimators.inputs import FrameStyle
from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.folds.shuffled import FoldColumn
from outfold.models.checks import require_modelled
from outfold.models.given import GivenLearner
from outfold.models.glm import GlmLearner
from outfold.models.net import NetLearner
from outfold.options.study import Options
from outfold.partitioned.fold_rules import FoldRule, is_shuffled, require_by_partition, rule_for
from outfold.partitioned.loader import Loader
from outfold.partitioned.passes import Rows, compute, merged, on_parts
from outfold.partitioned.source import Part, Source, agree, describe, parquet_files
from outfold.partitioned.survey import ROW, Findings, Survey
from outfold.selection.tune import Tuned, TunedPenalty
from outfold.solvers.families import Family
from outfold.study.context import Context
from outfold.study.plan import Study, plan_study
from outfold.study.reading_models import read_models
from outfold.study.settle import settle_family, settle_loss, settle_roles, settle_scheme
from outfold.study.spelling import read_loss
from outfold.study.sweeps import expand
from outfold.terms.formula import Formula, is_call
from outfold.terms.functions import check_expression
from outfold.terms.syntax import parse

SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 2_000_000
_IN_MEMORY = "run in memory on a sample"


@dataclass(frozen=True, eq=False)
class Portion(Study):
    """The study as some of its rows see it: the stand-in, or one partition."""

    rule: FoldRule

    @cached_property
    def folds(self) -> Folds:
        """The folds of these rows; with none, just their kind and names."""
        return self.rule.folds(self.data) if len(self.data) else self.rule.shape

    def without_rows(self) -> "Portion":
        """Return a copy that is light enough to send to workers."""
        options = replace(self.options, dask=None)
        table, data = Table(self.table.frame.clear()), self.data.take(slice(0))
        return replace(self, options=options, source=None, table=table, data=data)

    def on(self, data: Dataset) -> "Portion":
        """Return the study on other rows."""
        return replace(self, data=data)


@dataclass(frozen=True, eq=False)
class Plan:
    """A study on its stand-in, with the way to all ``used`` rows."""

    study: Portion
    rows: Rows
    source: Source
    used: int


def require_supported_options(options: Options, y: Any) -> None:
    """Refuse the options that need rows in memory."""
    roles = {"y": y} | {r: getattr(options, r) for r in ("weight", "exposure", "group", "time")}
    fault = None
    if passed := [role for role, value in roles.items() if not isinstance(value, str | None)]:
        fault = f"Values for {passed[0]}", "Put them in a column, and give its name"
    elif options.missing == "fill":
        fault = "--missing fill", "Fill the gaps beforehand, or let those rows be dropped"
    elif options.method != "auto":
        fault = f"--method {options.method}", "Leave it out: the fits from sums are exact"
    elif str(options.interval).strip().lower().startswith("nested"):
        fault = "A nested interval", "Leave out --interval: on so many rows the default serves"
    elif any(vars(options.reading).values()):
        fault = "Options for reading text and workbooks", "Leave them out: Parquet has types"
    if fault:
        raise OutfoldError(f"{fault[0]} cannot be used on partitioned data. {fault[1]}.")


def open_source(data: Any, client: Any) -> Source:
    """Return the partitions of a folder or a Dask frame, having checked their schemas."""
    from dask import delayed

    if isinstance(data, Path):
        root = data.resolve()
        files = parquet_files(data)
        holders = {repr(str(own.path).removeprefix(f"{root}/")): own for own in files}
        asked = [delayed(_describe_file)(pickle.dumps(own)) for own in files]
    else:
        holders = {f"partition {at}": own for at, own in enumerate(data.to_delayed())}
        asked = [delayed(_describe_frame)(own) for own in holders.values()]
    return agree(holders, compute(client, merged(asked, list.__add__)))


def _describe_file(file: bytes) -> list[Any]:
    return [describe(pickle.loads(file))]


def _describe_frame(frame: Any) -> list[Any]:
    return [describe(frame)]


@dataclass(frozen=True, eq=False)
class Sketch:
    """What the schema alone settles: which columns to read, and what to look for in them."""

    survey: Survey
    parts: Sequence[Part]

    @classmethod
    def of(cls, models: Any, source: Source, y: Any, options: Options) -> "Sketch":
        """Return the sketch, refusing any model or folds that cannot run on sums."""
        table, names = Table(pl.DataFrame(schema=source.schema)), Names(list(source.schema))
        specs = read_models(models, names)
        roles = settle_roles(table, None, y, specs, options)[1]
        scheme = settle_scheme(options, roles).resolve(names.resolve)
        require_by_partition(scheme, roles)
        reserved = (*roles.columns().values(), *scheme.fold_columns())
        dot = tuple(name for name in source.schema if name not in reserved)
        family = settle_family(table, roles, specs, options, None)[0]
        context = Context(names, roles, family, dot, FrameStyle())
        learners = []
        for name, model in specs.items():
            learners += (own := [variant.model.build(context) for variant in expand(model)])
            if fault := next((f for one in own for f in _obstacles(one, roles, options)), None):
                raise ModelError(f"The model {name!r} cannot run on partitioned data: {fault}.")
        where = options.where and check_expression(parse(str(options.where)), names.resolve)
        dated = roles.time is not None and source.schema[roles.time].is_temporal()
        if roles.time and not (dated or source.schema[roles.time].is_numeric()):
            # One partition cannot show how another spells its periods.
            raise DataError(
                f"On partitioned data, the time column {roles.time!r} must hold dates or numbers, "
                "and it holds text. Convert it."
            )
        loader = Loader(
            source.schema,
            roles,
            tuple(columns_of(learners)),
            tuple(sorted({*scheme.markers(), *context.markers})),
            where or None,
            by_day=dated and getattr(scheme, "every", None) is not None,
        )
        tuned = any(isinstance(own, Tuned | TunedPenalty) for own in learners)
        times = tuned or not (is_shuffled(scheme) or isinstance(scheme, FoldColumn))
        sample = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // len(loader.columns), SAMPLE_ROWS // 10))
        formulas = list(dict.fromkeys(formula for own in learners for formula in own.formulas))
        check = partial(_check_response, replace(options, dask=None), family, learners)
        share, digests = sample / source.rows, options.out is not None
        survey = Survey(loader, formulas, share, sample // 50, times, digests, check)
        return cls(survey, source.parts(len(loader.columns)))


def _check_response(
    options: Options, family: Family, learners: Sequence[Learner], data: Dataset
) -> None:
    if data.classes:  # They are known only once all partitions have been seen.
        return
    settle_loss(options, family, data)
    plain = (own for learner in learners for own in _plain_models(learner))
    for own in {(one.formula.log_response, one.objective): one for one in plain}.values():
        require_modelled(own.formula, own.objective.family, data)


def _plain_models(learner: Learner) -> Iterator[GlmLearner | NetLearner]:
    if isinstance(learner, GlmLearner | NetLearner):
        yield learner
    elif isinstance(learner, Tuned | TunedPenalty):
        for own in learner.candidates if isinstance(learner, Tuned) else [learner.net]:
            yield from _plain_models(own)


def _obstacles(learner: Learner, roles: Roles, options: Options) -> Iterator[str]:
    if isinstance(learner, Tuned | TunedPenalty):
        if isinstance(learner.folds, Scheme):
            require_by_partition(learner.folds, roles)
        for own in learner.candidates if isinstance(learner, Tuned) else [learner.net]:
            yield from _obstacles(own, roles, options)
    elif type(learner) is GlmLearner or type(learner) is NetLearner:
        formula, quantile = learner.formula, options.loss and read_loss(options.loss).quantile
        if learner.objective.family.fits_theta:
            yield "theta is not fitted there. Give it, as in negative_binomial(2)"
        if formula.log_response and quantile:
            yield f"its smearing needs a quantile of all rows. Use another loss, or {_IN_MEMORY}"
        yield from _changing_columns(formula, penalised=type(learner) is NetLearner)
    elif type(learner) is not GivenLearner:
        if learned := [own for formula in learner.formulas for own in formula.from_response]:
            yield f"{learned[0]} needs the rows themselves. Use cut() or ridge(), or {_IN_MEMORY}"
        yield (
            "only GLMs, the elastic net, and tune() or choose() among them are fitted from sums. "
            f"Use one of those, or {_IN_MEMORY}"
        )


def _changing_columns(formula: Formula, *, penalised: bool) -> Iterator[str]:
    if formula.from_response:
        yield f"{formula.from_response[0]} needs the rows themselves. Use cut(), or {_IN_MEMORY}"
    variable = formula.changing_variable(penalised=penalised)
    if variable is not None:
        others = "I(x^2)" if penalised or is_call(variable, ("poly", "scale")) else "poly()"
        yield (
            f"the columns of {variable} depend on each fold's rows. Use cut(), pmin() and pmax() "
            f"or {others}, or {_IN_MEMORY}"
        )


def plan_partitioned(
    models: Any, source: Source, y: Any, options: Options, client: Any, folder: WorkFolder | None
) -> Plan:
    """Return the plan, after one pass over the rows."""
    sketch = Sketch.of(models, source, y, options)
    survey = sketch.survey
    found: Findings = compute(client, merged(on_parts(sketch.parts, survey.examine), survey.merge))
    survey.require_rows(found)
    # Unread columns are left empty, so that names and `.` resolve as they did in the sketch.
    frame = found.stand_in.select(
        found.stand_in[name] if name in found.stand_in else pl.lit(None, kind).alias(name)
        for name, kind in source.schema.items()
    )
    study = plan_study(models, Table(frame), y, replace(options, where=None))
    gappy = tuple(n for n in survey.loader.predictors if n in found.dropped.missing_by_column)
    loader = replace(survey.loader, classes=study.data.classes, gappy=gappy)
    data = loader.load(frame)[0]
    assert data is not None
    features = replace(data.features, rows=found.stand_in[ROW].to_numpy())
    data = replace(study.data, features=features, group=data.group, markers=data.markers)
    changes: dict[str, Any] = {"options": options, "data": data, "dropped": found.dropped}
    settled = {own.name: getattr(study, own.name) for own in fields(study)} | changes
    parts = [
        replace(part, place=replace(part.place, checksum=found.checksums[part.place.first_row]))
        for part in sketch.parts
        if part.place.first_row in found.checksums
    ]
    return Plan(
        Portion(**settled, rule=rule_for(study.scheme, study.folds, data)),
        Rows(client, parts, loader, data, folder, found.digests),
        source,
        found.rows,
    )
