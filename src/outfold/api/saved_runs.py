"""``load``: a saved run as a result, and its final models, kept or fitted again."""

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
from outfold.base.serialization import DAMAGE
from outfold.base.threads import refuse_broken_fork
from outfold.data.files.reading import user_path
from outfold.data.fingerprints import content_hash, load_recorded
from outfold.data.frames import frame_kind
from outfold.data.table import Table
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import ModelBuilder
from outfold.final.training_rows import TrainingSet
from outfold.models.model import Model
from outfold.options.study import FilePath
from outfold.report.reproduce import run_time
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
    upgraded_run,
    upgraded_tables,
)
from outfold.storage.stored_models.archive import gives_its_prices, unpack_models
from outfold.study.final_fits import final_study
from outfold.study.plan import plan_study
from outfold.study.record import StudyRecord
from outfold.summary.schema import ModelSummary, Summary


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
