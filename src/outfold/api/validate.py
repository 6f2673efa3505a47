"""``validate``: whether to keep, recalibrate or refit a saved run's model, judged on new rows."""

import os
from dataclasses import replace
from typing import Any, Unpack

import polars as pl

from outfold.api.cross_validate import is_partitioned, run_comparison
from outfold.api.result import Result
from outfold.api.saved_runs import finished_model, load
from outfold.base.arrays import Integers
from outfold.base.errors import DataError, ModelError, OutfoldError, list_some
from outfold.data.columns import is_text
from outfold.data.fingerprints import content_hash
from outfold.data.frames import load_table
from outfold.data.names import Names
from outfold.data.table import Table
from outfold.data.target import target_kind
from outfold.final.fitted_model import FittedModel
from outfold.models.calibrate import Calibrate
from outfold.models.fixed import Saved, Tariff
from outfold.models.model import Model
from outfold.models.reading import read_models
from outfold.options.declaration import declarations
from outfold.options.keywords import StudyKeywords
from outfold.options.reading import ReadOptions
from outfold.options.signatures import takes_study_keywords
from outfold.storage.result_data import InMemory
from outfold.storage.tariff_reading import is_tariff_file
from outfold.study.plan import own_rows_error
from outfold.study.settle import select_rows
from outfold.study.spec import RECALIBRATED, REFITTED, SAVED, SET_BY_VALIDATE, Promise, StudySpec
from outfold.summary.schema import ModelSummary
from outfold.terms.nodes import Brackets, Chain, Dot, Name, Node

_NOT_CARRIED_OVER = {
    *SET_BY_VALIDATE,
    *("folds", "repeats", "interval", "paired", "by", "importance"),
    *declarations(ReadOptions).keys() - {"text", "missing_value"},
}
"""The options that belong to a run's own file or comparison. Any other says what its model is."""
_FEWEST_VALUES = {"group": 2, "time": 3}
"""To split by a role. A forecast needs a period to learn from, and two to show its spread."""


@takes_study_keywords(without=SET_BY_VALIDATE)
def validate(
    run: Any,
    data: Any,
    model: str | None = None,
    *,
    y: Any = None,
    **options: Unpack[StudyKeywords],
) -> Result:
    """Return whether to keep, recalibrate or refit a run's model, judged on new rows.

    The candidates are ``saved``, the model as it is; ``recalibrated``, the same with a new level
    and slope; and ``refitted``, its text cross-validated afresh. The run's roles, family and loss
    apply unless a keyword replaces them.

    Args:
        run: The folder of a saved run, a ``Result``, or a ``Saved``.
        data: The new rows, with their outcomes, in any form that ``cross_validate`` takes.
        model: Which of the run's models (default: the best).
        y: The response's values, if the new rows have no column for it.

    Raises:
        OutfoldError: For bad input, such as the run's own rows, with the fault and its remedy.
    """
    result, line, saved = _model_to_check(run, model)
    asked = StudySpec({}, data, y, options)
    asked.options.refuse(["baseline"], "validate")
    spec = replace(asked, keywords=_options_of_run(result, saved.finished) | asked.given)
    spec = _with_calibration_metrics(spec, saved.finished, line)
    table, notes = None, list[str]()
    if not is_partitioned(data):
        spec, table = _read_as_trained(spec, asked, saved.finished)
        if asked.options.where is None and _is_the_runs_data(table, result):
            raise own_rows_error(line["name"])
        _require_roles(result, asked, table)
        spec, notes = _without_inapplicable_options(spec, asked, table, saved.finished)
    models: dict[str, Model] = {SAVED: saved}
    # calibrate() needs its rows in memory, and would move predictions away from a threshold.
    if table is not None and saved.finished.fitted.threshold is None:
        models[RECALIBRATED] = Calibrate(saved)
    if not line.get("is_fixed") and line["parent"] not in result.record.get("fixed_models", ()):
        models[REFITTED] = _model_to_refit(result, line, saved.finished, spec, table)
    figures, follow_up = _promised_figures(result, line), result.brief.get("follow_up")
    if follow_up is not None and spec.options.at != follow_up["at"]:
        notes.append(f"The run's figures are for --at {follow_up['at']:.12g}, so none is compared.")
        figures = {}
    longest_time = None if follow_up is None else follow_up.get("longest")
    promise = Promise(line["name"], saved.finished.rows, figures, tuple(notes), longest_time)
    spec = replace(spec, models=models, promise=promise).with_options(baseline=SAVED)
    return run_comparison(spec, table)


def _model_to_check(run: Any, name: str | None) -> tuple[Result, ModelSummary, Saved]:
    """Return the run, its figures for the model, and the model as a candidate."""
    saved = run if isinstance(run, Saved) else Saved(run)
    if isinstance(saved.run, FittedModel):
        raise ModelError(
            "A FittedModel does not know its run's roles or error. Pass the result or its folder, "
            "or compare the model with others in cross_validate."
        )
    file = run.file if isinstance(run, Tariff) else run
    if isinstance(file, str | os.PathLike) and is_tariff_file(file):
        raise ModelError(
            "A rating table does not know its run's family or error. Validate the run's folder, or "
            f'score the table on the new rows with outfold compare and -m "{Tariff(file)!r}".'
        )
    result = run if isinstance(run, Result) else load(saved.run)
    name = result.model_to_use(name or saved.model)
    line = next(line for line in result.brief["models"] if line["name"] == name)
    if isinstance(run, Result):
        return result, line, Saved(finished_model(result, name, None)).detached()
    return result, line, saved.replace(model=name).detached()


def _options_of_run(result: Result, model: FittedModel) -> dict[str, Any]:
    """Return the options that make a study of new rows mean what the run did."""
    record, family = result.record, result.brief["family"]
    left_out = _NOT_CARRIED_OVER.union(record["python_options"])
    options = {name: value for name, value in record["options"].items() if name not in left_out}
    if not len(model.classes):  # The new rows alone might suggest another.
        options["family"] = family
    if model.timeline is not None and model.timeline.every is not None:
        options["folds"] = f"rolling(every={model.timeline.every})"
    return options


def _with_calibration_metrics(spec: StudySpec, model: FittedModel, line: ModelSummary) -> StudySpec:
    """Return the spec with the measures of calibration, and any AUC, before its own metrics."""
    if not target_kind(model.classes).predicts_one_number:
        return spec
    is_gaussian, has_auc = spec.options.family == "gaussian", line["auc"] is not None
    metrics = [] if is_gaussian else ["actual_over_expected"]
    if not is_partitioned(spec.data):  # These are no sums over rows.
        # On a log scale, the intercept would only repeat actual over expected.
        metrics += ["calibration_intercept"] * (is_gaussian or has_auc) + ["calibration_slope"]
        metrics += ["auc"] * has_auc
    return spec.with_options(metrics=[*metrics, *spec.options.metrics])


def _read_as_trained(
    spec: StudySpec, asked: StudySpec, model: FittedModel
) -> tuple[StudySpec, Table]:
    """Return the new table, with the options under which its columns mean what they did.

    By itself, it may not show that a column of digits holds codes, or that 1.500 is in thousands.
    """
    first = spec.with_options(text=asked.given.get("text"))
    table = load_table(spec.data, first.options.reading)
    names = Names(table.frame.columns)
    trained = {names.find(name): column for name, column in model.inputs.items()}
    codes = [
        name
        for name, column in trained.items()
        if name and column.kind == "text" and not is_text(table.column(name))
    ]
    named = [name for name in spec.options.reading.text if names.find(name) is not None]
    changes: dict[str, Any] = {"text": list(dict.fromkeys([*named, *codes])) or None}
    marks = {convention.decimal for convention in table.conventions.values()} - {None}
    marks_then = {column.convention.decimal for column in model.inputs.values()} - {None}
    if spec.options.reading.decimal is None and not marks and marks_then == {","}:
        changes["decimal"] = ","
    if not (codes or "decimal" in changes or len(named) > len(first.options.reading.text)):
        return first, table
    spec = spec.with_options(**changes)
    return spec, load_table(spec.data, spec.options.reading)


def _is_the_runs_data(table: Table, result: Result) -> bool:
    """Return whether the table is unchanged. The plan catches its rows reordered or in part."""
    recorded = result.record["data"]
    has_its_shape = table.frame.shape == (recorded["rows"], recorded["columns"])
    return has_its_shape and content_hash(table.frame) == recorded["sha256"]


def _require_roles(result: Result, asked: StudySpec, table: Table) -> None:
    """Refuse new rows that lack the run's response, exposure or weight."""
    names, given = Names(table.frame.columns), {"response": asked.y} | asked.given
    for role, column in result.brief["roles"].items():
        if role not in _FEWEST_VALUES and given.get(role) is None and names.find(column) is None:
            remedy = "" if role in ("response", "duration") else f", or name another with --{role}"
            raise DataError(
                f"The new rows have no column {column!r}, which was the run's {role}. Add "
                f"it{remedy}: the columns are {list_some(names.columns, 12)}."
            )


def _without_inapplicable_options(
    spec: StudySpec, asked: StudySpec, table: Table, model: FittedModel
) -> tuple[StudySpec, list[str]]:
    """Return the spec without any condition, group or time of the run that the new rows lack."""
    names, notes = Names(table.frame.columns), []
    try:
        selected = select_rows(table, names, spec.options.where)
    except OutfoldError:
        if "where" in asked.given:
            raise
        notes.append(f"No new row meets the run's --where {spec.options.where}, so all are used.")
        spec, selected = spec.with_options(where=None), None
    for role, fewest in _FEWEST_VALUES.items():
        column = spec.given.get(role)
        if column is None or role in asked.given:
            continue
        name = names.find(column)
        if model.timeline is not None:  # Its lags need both roles.
            if role == "time" and name and _distinct_values(table.column(name), selected) == 1:
                raise DataError(
                    f"The new rows have only one {name!r}. A model with lags is checked on two or "
                    "more periods: the earlier to correct it, and the later to score it. Add a "
                    "period, or see its forecasts beside the outcomes with outfold predict."
                )
        elif name is None or _distinct_values(table.column(name), selected) < fewest:
            fault = "no such column" if name is None else f"fewer than {fewest} values of it"
            notes.append(
                f"The run's {role} {column!r} does not split these rows: they have {fault}."
            )
            spec = spec.with_options(**{role: None})
    return spec, notes


def _distinct_values(column: pl.Series, rows: Integers | None) -> int:
    return (column if rows is None else column.gather(rows)).n_unique()


def _model_to_refit(
    result: Result, line: ModelSummary, model: FittedModel, spec: StudySpec, table: Table | None
) -> Model:
    """Return the run's model as it was written. A dot takes in no column that it did not then."""
    written: Any = line["model"]
    if isinstance(result.backing, InMemory):
        study = result.scored.study
        written = study.candidates[study.place_of(line["name"])].variant.model
    names = Names([] if table is None else table.frame.columns)
    roles = (spec.given.get(role) for role in ("weight", "exposure", "group", "time"))
    known = [*model.inputs, model.response, *(role for role in roles if isinstance(role, str))]
    used = {names.find(name) for name in known if name}
    others = [Name(name) for name in names.columns if name not in used]

    def without_others(node: Node) -> Node | None:
        if isinstance(node, Dot) and others:
            return Brackets((Chain((node, *others), ("-",) * len(others)),))
        return None

    def narrowed(part: Model | Node) -> Any:
        if isinstance(part, Model):
            return part.replace(map(narrowed, part.parts))
        return part.rewrite(without_others)

    refitted: Model = narrowed(read_models({REFITTED: written}, names)[REFITTED])
    return refitted


def _promised_figures(result: Result, line: ModelSummary) -> dict[str, Any]:
    """Return each held-out figure of the run's model and the ends of its interval, by metric."""
    if line.get("in_sample"):
        return {}
    # The brief summary leaves out the AUC's interval.
    full = next(model for model in result.summary["models"] if model["name"] == line["name"])
    figures = {"auc": (line["auc"], full.get("auc_lower"), full.get("auc_upper"))}
    for metric in line.get("metrics", ()):
        figures[metric["name"]] = metric["value"], metric["lower"], metric["upper"]
    return figures | {result.brief["loss"]: (line["cv"], full.get("lower"), full.get("upper"))}
