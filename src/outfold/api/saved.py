"""``load``: a saved run as a result."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from outfold.api.backing import Backing
from outfold.api.result import Result
from outfold.api.run_folder import PREDICTIONS, Run, has_unfinished_run, read_run, read_table
from outfold.data.content_hash import content_hash
from outfold.data.files import user_path
from outfold.data.frames import frame_kind
from outfold.data.recorded import load_recorded
from outfold.data.table import Table
from outfold.errors import DataError, ModelError, OutfoldError, list_some, shorten
from outfold.forks import refuse_broken_fork
from outfold.options.study import FilePath, Options
from outfold.report.record import Record, run_time
from outfold.study.final import FittedModel, refit
from outfold.study.plan import plan_study
from outfold.study.schema import Summary

_ONLY_FOR_COMPARING = ("baseline", "interval", "ordered")


def load(folder: FilePath) -> Result:
    """Return the result that ``out=`` or ``--out`` saved. It needs neither the data nor a refit.

    It warns if a later run in the folder did not finish.

    Raises:
        OutfoldError: If the folder holds no run, or a damaged one, or one of a later format.
    """
    refuse_broken_fork()
    run = read_run(path := user_path(folder))
    if has_unfinished_run(path):
        warnings.warn(
            f"A later run in {str(path)!r} did not finish: it was interrupted, or is still going. "
            f"This is the earlier one, of {run_time(run['study'])}. To finish the later run, "
            "repeat its command.",
            stacklevel=2,
        )
    return Result(run["result"], SavedRun(path.absolute(), run))


class SavedRun(Backing):
    """A run on disk. Its exhibits are read at once, and its predictions when they are wanted."""

    def __init__(self, folder: Path, run: Run) -> None:
        self._folder, self._run, self._record = folder, run, run["study"]
        names = (name for name in run["tables"] if name != PREDICTIONS)
        self._tables = {name: read_table(folder, run, name) for name in names}
        paths = (run["data_path"] and folder / run["data_path"], self._record["data"]["path"])
        files = (user_path(path) for path in paths if path)
        self.data_file = next((file.resolve() for file in files if file.is_file()), None)

    def record(self) -> Record:
        return self._record

    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        return self._tables

    def predictions(self) -> pl.DataFrame | None:
        kept = PREDICTIONS in self._run["tables"]
        return read_table(self._folder, self._run, PREDICTIONS) if kept else None

    def refit(self, name: str, data: Any) -> FittedModel:
        record = self._record
        self._require_text(name)
        left_out = (*record["python_options"], *_ONLY_FOR_COMPARING)
        options = Options.of({k: v for k, v in record["options"].items() if k not in left_out})
        # The other models matter too: a row that any of them could not use was dropped for all.
        models = {k: v for k, v in record["models"].items() if k not in record["python_models"]}
        table = self._recorded_table(data, options)
        if record["python_models"] and options.missing in (None, "drop"):
            used = [column for column in record["predictors"] if column in table.frame.columns]
            gaps = table.frame[used].with_columns(pl.selectors.float().fill_nan(None))
            complete = gaps.select(pl.all_horizontal(True, pl.all().is_not_null())).to_series()
            table = replace(table, frame=table.frame.filter(complete)) if used else table
        study = plan_study(models, table, self._run["result"]["roles"]["response"], options)
        return replace(refit(study, study.place_of(name)), kind=frame_kind(data))

    def _require_text(self, name: str) -> None:
        record = self._record
        if any(
            name == python_model or name.startswith(f"{python_model}[")
            for python_model in record["python_models"]
        ):
            others = [other for other in record["models"] if other not in record["python_models"]]
            raise ModelError(
                f"The model {name!r} was a Python object, and a saved run holds no code. Build it "
                "again in Python, and call its fit or result.refit"
                + (f"; or choose a model written as text: {list_some(others)}." if others else ".")
            )
        model = next(model for model in self._run["result"]["models"] if model["name"] == name)
        if record["python_options"] and model["final_choice"]:
            raise ModelError(
                f"What {name!r} chooses may depend on {list_some(record['python_options'])}, which "
                "was a Python object, and a saved run holds no code. Run the study again in "
                "Python, and call result.refit."
            )

    def _recorded_table(self, data: Any, options: Options) -> Table:
        recorded = self._record["data"]
        if recorded["sha256"] is None:
            raise OutfoldError(
                "This run was made on partitioned data, which cannot be refitted from its record. "
                "Run the study in Python, and call result.refit."
            )
        if data is None and self.data_file is None:
            cause = (
                f"is no longer at {recorded['path']!r}. Say where it is"
                if recorded["path"]
                else "was a table in Python. Save that table as Parquet, and name the file"
            )
            raise DataError(f"The run's data {cause} with --data (in Python, data=).")
        source = self.data_file if data is None else data
        hashes = recorded["sha256"], recorded["file_sha256"]
        table, is_recorded = load_recorded(source, options.reading, *hashes)
        if not is_recorded:
            found = content_hash(table.frame)
            what = shorten(repr(str(source)), 200) if isinstance(source, str | PathLike) else "This"
            raise DataError(
                f"{what} is not the data of this run, or has changed: its hash starts {found[:12]} "
                f"({table.frame.height:,} rows, {table.frame.width:,} columns), and the run's "
                f"{recorded['sha256'][:12]} ({recorded['rows']:,} and {recorded['columns']:,}). "
                "Name the original with --data, or repeat the comparison on the new data."
            )
        return table
