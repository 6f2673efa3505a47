"""Fitting a saved run's model again from its text, with the meaning that it had when saved.

The earliest runs were saved when the response had other defaults.
Such a run fitted 0 and 1 by least squares, took the later of two labels in the alphabet as the
event, and dropped every row with a blank response.
"""

import math
import warnings
from dataclasses import replace

import numpy as np
import polars as pl

from outfold.base.errors import ModelError, list_some
from outfold.data.columns import Factor
from outfold.data.names import Names, quote_name
from outfold.data.prepare import alphabetical, read_column
from outfold.data.table import Table
from outfold.engine.learner import columns_of
from outfold.engine.predicting import forecast_of
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import refit
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Observed
from outfold.models.model import Model
from outfold.models.reading import formulas_in, read_models
from outfold.models.sweeps import expand
from outfold.storage.run_folder import RunManifest
from outfold.study.final_fits import final_study
from outfold.study.plan import plan_study
from outfold.study.record import StudyRecord, recorded_spec
from outfold.study.settle import select_rows
from outfold.study.spec import StudySpec
from outfold.study.study import Study
from outfold.summary.schema import ModelSummary
from outfold.terms.formula import is_call
from outfold.terms.nodes import Call, Node, columns_in

_ONLY_FOR_COMPARING = ("baseline", "by", "metrics", "interval", "ordered")
_SAME_ERROR = 1e-6  # Relative. It allows for rounding, and for where a solver stops.


def spec_to_refit(run: RunManifest, parent: str | None = None) -> StudySpec:
    """Return the run's study, with only the models that are text and the options of a fit.

    Models that need other files are left out too, unless the ``parent`` to refit is one.
    """
    record = run["study"]
    spec, fixed = recorded_spec(record), record.get("fixed_models", [])
    # The other models matter too: a row that any of them could not use was dropped for all.
    texts = {name: text for name, text in spec.models.items() if isinstance(text, str)}
    if parent not in fixed:
        texts = {name: text for name, text in texts.items() if name not in fixed}
    left_out = dict.fromkeys((*record["python_options"], *_ONLY_FOR_COMPARING))
    spec = replace(spec, models=texts, y=spec.y or run["result"]["roles"]["response"]).with_options(
        **left_out
    )
    if run["outfold_format"] == 1 and "missing" not in spec.given:
        # Format 1 dropped rows with gaps even if every model could take them.
        return spec.with_options(missing="drop")
    return spec


def recorded_model(run: RunManifest, model: ModelSummary) -> Model | None:
    """Return the model that the candidate is, or was swept from; None for a Python object."""
    texts = spec_to_refit(run, model["parent"]).models
    if model["parent"] not in texts:
        return None
    return read_models(texts, Names(run["study"]["predictors"]))[model["parent"]]


def require_text(record: StudyRecord, model: ModelSummary) -> None:
    """Refuse a model that the record describes, but cannot build."""
    name = model["name"]
    if model["parent"] in record["python_models"]:
        typed = [rival for rival in record["models"] if rival not in record["python_models"]]
        raise ModelError(
            f"The model {name!r} was a Python object, and a saved run holds no code. Build it "
            "again in Python, and call its fit or result.refit"
            + (f"; or choose a model written as text: {list_some(typed)}." if typed else ".")
        )
    objects = [option for option in record["python_options"] if option not in _ONLY_FOR_COMPARING]
    if objects and model["final_choice"]:
        raise ModelError(
            f"What {name!r} chooses may depend on {list_some(objects)}, which "
            "was a Python object, and a saved run holds no code. Run the study again in "
            "Python, and call result.refit."
        )


def refit_recorded(run: RunManifest, model: ModelSummary, table: Table) -> FittedModel:
    """Return the model fitted to the run's table. It warns unless that gives the recorded error."""
    spec = _with_recorded_response(spec_to_refit(run, model["parent"]), run, table)
    record, shared = run["study"], table
    if len(spec.models) < len(record["models"]) and spec.options.missing in (None, "drop"):
        shared = _complete_in(table, record["predictors"])
    if run["outfold_format"] == 1:
        study = _plan_format_1(replace(spec, data=shared), model["name"])
    else:
        study = plan_study(replace(spec, data=shared))
    position = study.place_of(model["name"])
    fitted = refit(study, position)
    recorded = model["train"]
    if model.get("is_fixed") and study.folds.exhaustive and isinstance(study.setting.loss, Loss):
        recorded = model["cv"]  # It predicts a row alike whether or not that is held out.
    if recorded is not None and "loss" not in record["python_options"]:
        _warn_if_changed(study, position, fitted, recorded)
    if "final_rows" not in model:  # Then the study's rows are the final model's.
        return fitted
    if shared is not table:
        study = plan_study(replace(spec, data=table))
    return _refit_to_final_rows(study, model)


def _refit_to_final_rows(study: Study, model: ModelSummary) -> FittedModel:
    name, recorded = model["name"], model["final_rows"]
    final = final_study(study, [name])
    if final.rows.size != recorded:
        raise ModelError(
            f"The final model of {name!r} cannot be rebuilt: it had {recorded:,} rows, and the "
            f"saved settings select {final.rows.size:,}. This happens if the folds were a Python "
            "object, which is not saved. Run the study again in Python, and call result.refit."
        )
    return refit(final, final.place_of(name))


def _complete_in(table: Table, columns: list[str]) -> Table:
    """Return the rows that have a value in all of those columns that the table has."""
    if not (used := [column for column in dict.fromkeys(columns) if column in table.frame.columns]):
        return table
    gaps = table.frame[used].with_columns(pl.selectors.float().fill_nan(None))
    complete = gaps.select(pl.all_horizontal(True, pl.all().is_not_null())).to_series()
    return replace(table, frame=table.frame.filter(complete))


def _plan_format_1(spec: StudySpec, name: str) -> Study:
    """Return the study that the texts meant in format 1.

    An offset that seems to count the exposure twice was fitted all the same. So the rows are
    planned with each offset as a plain term, and the model is then built as it was typed.
    """
    names = Names(spec.data.frame.columns)
    todays = read_models(spec.models, names)
    models = {key: _with_old_defaults(model) for key, model in todays.items()}
    formulas = (formula for model in models.values() for formula in formulas_in(model))
    offsets = [
        node for formula in formulas for node in formula.walk() if is_call(node, ("offset",))
    ]
    if not offsets or spec.options.exposure is None:
        return plan_study(replace(spec, models=models))
    used = [names.find(column) or column for node in offsets for column in columns_in(node)]
    stand_ins = {key: _without_offsets(model) for key, model in models.items()}
    study = plan_study(replace(spec, models=stand_ins, data=_complete_in(spec.data, used)))
    candidate = study.candidates[study.place_of(name)]
    variants = expand(models[candidate.parent])
    variant = next(variant for variant in variants if candidate.parent + variant.suffix == name)
    typed = replace(candidate, variant=variant, learner=variant.model.build(study.context))
    return replace(study, candidates=(typed,))


def _with_old_defaults(model: Model) -> Model:
    """Return the model with the settings that went without saying in format 1."""
    parts = [_with_old_defaults(part) if isinstance(part, Model) else part for part in model.parts]
    if model.word == "boost" and model.settings.keys().isdisjoint(("max_iter", "early_stopping")):
        return model.replace(parts, early_stopping=False)
    return model.replace(parts, rate=False) if model.word == "given" else model.replace(parts)


def _without_offsets(model: Model) -> Model:
    def as_term(node: Node) -> Node | None:
        return Call.of("I", *node.children) if is_call(node, ("offset",)) else None

    return model.replace(
        _without_offsets(part) if isinstance(part, Model) else part.rewrite(as_term)
        for part in model.parts
    )


def _warn_if_changed(study: Study, position: int, model: FittedModel, recorded: float) -> None:
    data = study.data.select(columns_of([study.learners[position]]))
    loss, forecast = study.setting.loss, forecast_of(model.fitted, data, study.setting)[0]
    error = float(loss.finish(loss.of(Observed.of(data), forecast)))
    if not math.isclose(error, recorded, rel_tol=_SAME_ERROR, abs_tol=1e-12 * data.response.var()):
        warnings.warn(
            f"The refit of {model.name!r} is not the model that was validated: its training error "
            f"is {error:.7g}, and the run recorded {recorded:.7g}. outfold, a library that it "
            "uses, or a run that the model reads has changed since. Repeat the comparison before "
            "relying on it.",
            stacklevel=5,
        )


def _with_recorded_response(spec: StudySpec, run: RunManifest, table: Table) -> StudySpec:
    """Return the spec with the options that read the table's response as the run did."""
    if "event" in run["study"]:
        return spec
    where = spec.options.where
    response = read_column(table, spec.y, select_rows(table, Names(table.frame.columns), where))
    if isinstance(response, Factor):
        labels = {response.levels[code] for code in np.unique(response.codes) if code >= 0}
        if len(labels) == 2 and spec.options.event is None:
            return spec.with_options(event=max(labels, key=alphabetical))
    elif np.isnan(response).any():
        known = f"{quote_name(spec.y)} == {quote_name(spec.y)}"  # A blank meets no condition.
        return spec.with_options(where=f"({where}) & {known}" if where else known)
    return spec
