"""``load``, and what a saved run is loaded for: scoring a new file, or a rating table."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from outfold.api.result import Result
from outfold.base.arrays import Vector
from outfold.base.errors import DataError, ModelError, OutfoldError, list_some, shorten
from outfold.base.reasons import Unavailable
from outfold.base.serialization import DAMAGE
from outfold.base.threads import refuse_broken_fork
from outfold.data.content_hash import content_hash, load_recorded
from outfold.data.files.reading import user_path
from outfold.data.frames import frame_kind
from outfold.data.new_rows import NewRows
from outfold.data.table import Table
from outfold.data.target import target_kind
from outfold.engine.fitted import NOT_LINEAR
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import ModelBuilder
from outfold.final.rating_table import no_rating_table
from outfold.final.training_rows import TrainingSet
from outfold.models.given import IS_GIVEN, Given
from outfold.models.model import Model, OpenModel
from outfold.options.study import FilePath
from outfold.report.exhibits.dislocation import (
    BY_CHANGE,
    NO_OLD_PRICE,
    PRICE_CHANGES,
    describe_total,
)
from outfold.report.reproduce import provenance, run_time
from outfold.storage.refitting import (
    recorded_model,
    refit_recorded,
    require_text,
    spec_to_refit,
)
from outfold.storage.result_data import ModelFile, ResultData
from outfold.storage.run_folder import (
    MODELS,
    PREDICTIONS,
    RunManifest,
    damaged,
    has_unfinished_run,
    read_model_file,
    read_run,
    read_table,
)
from outfold.storage.stored_models.archive import gives_its_prices, unpack_models
from outfold.storage.upgrade import upgraded_run, upgraded_tables
from outfold.study.final_fits import final_study
from outfold.study.plan import plan_study
from outfold.study.record import StudyRecord
from outfold.summary.schema import ModelSummary, Summary

ROW, PREDICTION, CLASS = "row", "prediction", "class"

PRICES_MOVED = "Dislocation"
_COMPARE_A_GLM = "Compare a GLM too: s(), band() and random() terms all have tables."


def load(folder: FilePath) -> Result:
    """Return the result that ``out=`` or ``--out`` saved. It needs neither the data nor a refit.

    It warns if a later run in the folder did not finish.

    Raises:
        OutfoldError: If the folder holds no run, or a damaged one, or one of a later format.
    """
    refuse_broken_fork()
    run = upgraded_run(read_run(path := user_path(folder)))
    if has_unfinished_run(path):
        warnings.warn(
            f"A later run in {str(path)!r} did not finish: it was interrupted, or is still going. "
            f"This is the earlier one, of {run_time(run['study'])}. To finish the later run, "
            "repeat its command.",
            stacklevel=2,
        )
    return Result(run["result"], SavedRun(path.absolute(), run))


def load_model(run: Any, name: str | None, data: Any) -> FittedModel:
    """Return what ``saved(run, model=name, data=data)`` stands for."""
    if isinstance(run, FittedModel):
        return run
    if not isinstance(run, str | PathLike):
        raise ModelError(
            f"saved() takes a run's folder or a FittedModel, not {type(run).__name__}. For a "
            "result, pass result.refit()."
        )
    return finished_model(load(run), name, data)


def finished_model(result: Result, name: str | None, data: Any) -> FittedModel:
    """Return one of a run's final models, to be scored on other rows."""
    return replace(result.refit(name, data=data), response=result.brief["roles"]["response"])


class SavedRun(ResultData):
    """A run on disk. Its exhibits are read at once, and its predictions when they are wanted."""

    def __init__(self, folder: Path, run: RunManifest) -> None:
        self._folder, self._run, self._record = folder, run, run["study"]
        self.format = run["outfold_format"]
        names = (name for name in run["tables"] if name != PREDICTIONS)
        self._tables = upgraded_tables({name: read_table(folder, run, name) for name in names})
        paths = (run["data_path"] and folder / run["data_path"], self._record["data"]["path"])
        files = (user_path(path) for path in paths if path)
        self.data_file = next((file.resolve() for file in files if file.is_file()), None)

    def record(self) -> StudyRecord:
        return self._record

    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        return self._tables

    def predictions(self) -> pl.DataFrame | None:
        kept = PREDICTIONS in self._run["tables"]
        return read_table(self._folder, self._run, PREDICTIONS) if kept else None

    def saved_models(self, summary: Summary) -> ModelFile | None:
        if "models" not in self._run:
            return None
        content = read_model_file(self._folder, self._run)
        return ModelFile(content, self._run["models"]["names"])

    def holds(self, name: str) -> bool:
        """Return whether the run holds the model's fit, so that it needs no refit."""
        return "models" in self._run and name in self._run["models"]["names"]

    def recorded_model(self, name: str) -> Model | None:
        """Return the unfitted model behind a candidate; None if it was a Python object."""
        return recorded_model(self._run, self._summary_of(name))

    def _summary_of(self, name: str) -> ModelSummary:
        return next(model for model in self._run["result"]["models"] if model["name"] == name)

    def refit(self, name: str, data: Any) -> FittedModel:
        if not self.holds(name):
            require_text(self._record, self._summary_of(name))
            model = refit_recorded(self._run, self._summary_of(name), self._recorded_table(data))
            return replace(model, kind=frame_kind(data))
        if data is not None:  # Other data must not pass for having been fitted.
            self._recorded_table(data, to_fit=False)
        return replace(self._saved_model(name), kind=frame_kind(data))

    def training(self, model: FittedModel, data: Any) -> TrainingSet | None:
        """Return the rows that a saved model was fitted to; None if they can no longer be had."""
        try:
            spec = spec_to_refit(self._run, self._summary_of(model.name)["parent"])
            spec = replace(spec, data=self._recorded_table(data))
            study = final_study(plan_study(spec), [model.name])
            position = study.place_of(model.name)
        except OutfoldError:
            return None
        if study.rows.size != model.rows:
            return None
        return ModelBuilder(study).model(position, model.fitted, list, ()).training

    @cached_property
    def _models(self) -> Mapping[str, tuple[FittedModel, Vector]]:
        return unpack_models(read_model_file(self._folder, self._run), self.format)

    def _saved_model(self, name: str) -> FittedModel:
        try:
            with np.errstate(all="ignore"):
                model, prices = self._models[name]
                is_same = gives_its_prices(model, prices)
        except (*DAMAGE, AssertionError):
            raise damaged(self._folder, MODELS) from None
        if not is_same:
            raise OutfoldError(
                f"The model {name!r} in {str(self._folder)!r} no longer gives the prices that it "
                f"gave when outfold {self._record['versions']['outfold']} saved it. Copy the "
                "folder again, or use that version."
            )
        return model

    def _recorded_table(self, data: Any, *, to_fit: bool = True) -> Table:
        recorded = self._record["data"]
        if recorded["sha256"] is None:
            raise OutfoldError(
                "This run was made on partitioned data, which cannot be refitted from its record. "
                "Repeat the run, which then keeps its leading models; or pass no data."
            )
        name_it = "with --data; or with data=, in Python and in saved(...)"
        if data is None and self.data_file is None:
            cause = (
                f"is no longer at {recorded['path']!r}. Put it back, or say where it is"
                if recorded["path"]
                else "was a table in Python. Save that table as Parquet, and name the file"
            )
            raise DataError(
                f"The run in {self._folder.name!r} does not hold this model's fit, and must make "
                f"it again from its own data. That {cause} {name_it}."
            )
        source = self.data_file if data is None else data
        hashes = recorded["sha256"], recorded["file_sha256"]
        reading = spec_to_refit(self._run).options.reading
        table, is_recorded = load_recorded(source, reading, *hashes)
        if not is_recorded and "passed_sha256" in recorded:
            table, is_recorded = load_recorded(source, reading, recorded["passed_sha256"], None)
            if is_recorded and to_fit:
                lacking = set(self._run["result"]["roles"].values()) - set(table.frame.columns)
                raise DataError(
                    f"The run was given {list_some(sorted(lacking))} as values, and did not keep "
                    "them. Add them to the data, as columns with those names."
                )
        if not is_recorded:
            start = content_hash(table.frame)[:12]
            what = shorten(repr(str(source)), 200) if isinstance(source, str | PathLike) else "This"
            raise DataError(
                f"{what} is not the data of the run in {self._folder.name!r}, or has changed: its "
                f"hash starts {start} ({table.frame.height:,} rows, {table.frame.width:,} "
                f"columns), and the run's {recorded['sha256'][:12]} ({recorded['rows']:,} and "
                f"{recorded['columns']:,}). Put the original back, or name it {name_it}."
            )
        return table


def score_rows(
    model: FittedModel, rows: NewRows, exposure: str | None, threshold: float | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return every row as written, with its position and its prediction; and notes on odd ones.

    ``exposure`` is a number or a column, in place of the one that the model was fitted with.
    The class is added if the model learned a threshold, or else if the study had a ``threshold``.
    """
    model.require_columns(rows)
    if exposure is not None and model.exposure is None:
        raise DataError(f"The model {model.name!r} has no exposure. Remove --exposure.")
    if exposure is None and model.exposure is not None and rows.names.find(model.exposure) is None:
        raise DataError(
            f"Predictions are totals, which need the exposure column {model.exposure!r}. Add it, "
            "name another with --exposure, or pass --exposure 1 for rates."
        )
    number = pl.Series([exposure], dtype=pl.String).cast(pl.Float64, strict=False).item()
    values, notes = model.predict_rows(rows, exposure if number is None else number)
    written = rows.as_written()
    name = _unused_name(PREDICTION, written)
    kind = target_kind(model.classes)
    columns = kind.prediction_columns(name, values)
    if isinstance(kind.event, str):  # A class that is a number or True needs no explaining.
        notes.insert(0, f"The prediction is the probability of {shorten(kind.event)!r}.")
    added = pl.DataFrame(columns, nan_to_null=True)
    if model.fitted.threshold is not None:
        threshold = model.fitted.threshold
    if threshold is not None:
        chances = values if model.exposure is None else model.predict_rows(rows, 1)[0]
        added = added.with_columns(
            model.called_classes(chances, threshold).alias(_unused_name(CLASS, written))
        )
    return written.with_row_index(_unused_name(ROW, written)).hstack(added), [*rows.notes, *notes]


def _unused_name(name: str, frame: pl.DataFrame) -> str:
    while any(column == name or column.startswith(f"{name}:") for column in frame.columns):
        name += "_"
    return name


def model_to_tabulate(result: Result, name: str | None, data: Any) -> FittedModel:
    """Return the named model or else the best, refusing with no refit one that has no table."""
    run = result.backing
    assert isinstance(run, SavedRun)
    models = {model["name"]: model for model in result.summary["models"]}
    name = result.model_to_use(name)
    if (why := _why_no_table(run, models[name])) is None:
        fitted = result.refit(name, data=data)
        if not isinstance(fitted.additive, Unavailable):
            return fitted
        why = fitted.additive
    others = [rival for rival in models if rival != name and not _why_no_table(run, models[rival])]
    remedy = f"With --model, try {list_some(others)}." if others else _COMPARE_A_GLM
    raise ModelError(f"{no_rating_table(name, why)} {remedy}")


def with_training_rows(result: Result, model: FittedModel, data: Any) -> FittedModel:
    """Return a saved run's model with its training rows, if the run's data is still there."""
    assert isinstance(result.backing, SavedRun)
    return replace(model, training=model.training or result.backing.training(model, data))


def _why_no_table(run: SavedRun, model: ModelSummary) -> Unavailable | None:
    """Return why a model has no table, where its saved fit or its text shows that."""
    if run.holds(model["name"]):
        additive = run.refit(model["name"], None).additive
        return additive if isinstance(additive, Unavailable) else None
    if model["coefficients"]:
        return None
    recorded = run.recorded_model(model["name"])
    if isinstance(recorded, Given):
        return IS_GIVEN
    return NOT_LINEAR if recorded is None or _has_nonlinear_part(recorded) else None


def _has_nonlinear_part(model: Model) -> bool:
    inner = (part for part in model.parts if isinstance(part, Model))
    # Only the models of other libraries pass options on.
    return isinstance(model, OpenModel) or any(map(_has_nonlinear_part, inner))


def facts_of(result: Result, model: FittedModel) -> dict[str, str]:
    """Return what a reviewer needs to know of where a rating table came from."""
    summary, roles = result.summary, result.summary["roles"]
    model_summary = next(line for line in summary["models"] if line["name"] == model.name)
    weighted = " times ".join(roles[role] for role in ("exposure", "weight") if role in roles)
    facts = {
        "Model": model.text,
        "Predicts": roles["response"]
        if (event := target_kind(model.classes).event) is None
        else f"the chance that {roles['response']} is {event}",
        "Weight": f"The total {weighted} of a line's training rows"
        if weighted
        else "A line's training rows",
        "Fitted to": f"{model.rows:,} rows",
    }
    if model.choices:
        facts["Chosen in fitting"] = ". ".join(model.choice_lines())
    if model_summary["cv"] is not None:
        facts["Validated"] = (
            f"{summary['loss_title']}: {model_summary['cv']:.6g}, by {summary['folds']['scheme']}"
        )
    if (changes := _price_changes(result, model.name)) is not None:
        facts[PRICES_MOVED] = changes
    if result.verdict:
        facts["The run's verdict"] = result.verdict
    return facts | provenance(result.record)


def _price_changes(result: Result, name: str) -> str | None:
    """Return how far the model would move the baseline's prices, if the run holds that."""
    if (table := result.backing.tables(result.summary).get(PRICE_CHANGES)) is None:
        return None
    if (bands := table.filter(model=name, by=BY_CHANGE)).is_empty():
        return None
    exposure = bands["exposure"].sum()
    shares = (
        f"{weight / exposure:.1%} "
        + ("had no old price" if segment == NO_OLD_PRICE else f"moves {segment}")
        for segment, weight in bands.select("segment", "exposure").iter_rows()
    )
    total = describe_total(bands, result.summary)
    return f"From {bands['baseline'][0]!r}. {total} Of the weight, {', '.join(shares)}."
