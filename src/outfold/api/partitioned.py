"""``cross_validate`` for a folder of Parquet files or a Dask frame."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from outfold.api.outputs import begin_run, check_outputs, write_outputs
from outfold.api.result import Result
from outfold.base.errors import FitError, OutfoldError
from outfold.cluster.folders import listed_files
from outfold.cluster.outputs import check_predictions_folder, exhibit_tables, write_predictions
from outfold.cluster.planning import (
    PartitionedStudy,
    open_source,
    plan_partitioned,
    require_supported_options,
)
from outfold.data.files.reading import user_path
from outfold.engine.dask_workers import connect
from outfold.engine.run import Engine
from outfold.final.fitted_model import FittedModel
from outfold.final.fitting import FinalModels
from outfold.options.study import Options
from outfold.report.exhibits.effects import TablesWithEffects
from outfold.report.progress import ProgressBar
from outfold.storage.result_data import ModelFile, ResultData, models_to_keep
from outfold.study.importance import check_importance, run_without_predictors
from outfold.study.record import DataRecord, StudyRecord, file_stamp, record_study
from outfold.study.running import check_inference, claim_out, run_study
from outfold.study.scored import ScoredStudy
from outfold.study.spec import StudySpec
from outfold.summary.importance import with_importance
from outfold.summary.schema import Summary
from outfold.summary.summarise import summarise, with_coefficients, with_ranking_limits


def compare_partitioned(spec: StudySpec) -> Result:
    """Return the result of a study whose rows stay on the workers."""
    options = spec.options
    data = user_path(spec.data) if isinstance(spec.data, str | PathLike) else spec.data
    require_supported_options(options, spec.y)
    if spec.lacks_models:
        raise OutfoldError(
            "On partitioned data, the standard models cannot be compared, since boost() needs all "
            "rows at once. Give a model, as in -m 'y ~ x', or run a sample in memory."
        )
    predictions = _check_outputs(options, data)
    with claim_out(options) as folder, connect(_cluster(options, data), options.jobs) as client:
        study = plan_partitioned(spec, open_source(data, client), client, folder)
        check_inference(study)
        check_importance(study)
        described = _record_data(data, study.origin.rows, len(study.origin.schema))
        begin_run(options, study.data.roles.response, lambda: described)
        names = [candidate.name for candidate in study.candidates]
        with ProgressBar(names, options.progress) as bar:
            scored = run_study(study, engine := Engine(monitor=bar))
            summary = with_importance(summarise(scored), run_without_predictors(scored, engine))
            summary = with_coefficients(with_ranking_limits(summary, scored), scored)
            result = Result(summary, Partitioned(study, scored, summary, described))
            if predictions is not None:
                write_predictions(study, scored, predictions, overwrite=options.overwrite)
        write_outputs(result, replace(options, predictions=None))
    return result


def _record_data(data: Any, rows: int, columns: int) -> DataRecord:
    """Return the record of partitioned data, which is known without reading its values."""
    if isinstance(data, Path):
        files = sorted(listed_files(data))
        identity = repr([(path.parts, file_stamp(data / path)) for path in files])
    else:
        from dask.base import tokenize

        identity = tokenize(data)
    return {
        "path": str(data) if isinstance(data, Path) else None,
        "rows": rows,
        "columns": columns,
        "sha256": None,
        "file_sha256": None,
        "partitions_sha256": hashlib.sha256(identity.encode()).hexdigest(),
    }


def _cluster(options: Options, data: Any) -> Any:
    if options.dask is not None:
        return options.dask
    if not isinstance(data, Path):
        with suppress(ImportError, ValueError):
            from distributed import default_client

            return default_client()
    what = (
        f"{str(data)!r} is a folder, whose Parquet files are"
        if isinstance(data, Path)
        else "A Dask frame is"
    )
    raise OutfoldError(
        f"{what} read in partitions by Dask workers. Add --dask local, or --dask ADDRESS (in "
        "Python, dask=). To work in memory, name one file."
    )


def _check_outputs(options: Options, data: Any) -> Path | None:
    """Refuse paths that must not be written, and return the folder for predictions."""
    check_outputs(replace(options, predictions=None), data)
    paths = {
        name: user_path(path)
        for name in ("out", "predictions", "report")
        if (path := getattr(options, name)) is not None
    }
    for name, path in paths.items():
        if isinstance(data, Path) and path.resolve().is_relative_to(data.resolve()):
            raise OutfoldError(
                f"--{name} lies in the data's folder, where its files would be read as data. "
                "Choose a folder outside it."
            )
    if (folder := paths.get("predictions")) is not None:
        if "out" in paths and paths["out"].resolve().is_relative_to(folder.resolve()):
            raise OutfoldError("--out cannot lie in the folder of predictions. Choose another.")
        is_in_run_folder = "out" in paths and folder.resolve().parent == paths["out"].resolve()
        if folder.exists() or not is_in_run_folder:
            check_predictions_folder(folder, overwrite=options.overwrite)
    return folder


class Partitioned(ResultData):
    """What is left of a partitioned study once its cluster has gone: tables and fitted models."""

    def __init__(
        self, study: PartitionedStudy, scored: ScoredStudy, summary: Summary, data: DataRecord
    ) -> None:
        self.kind = "pandas" if data["path"] is None else "polars"
        self._record = record_study(study, data)
        finals = FinalModels(scored)
        self._models = {model.name: model for model in models_to_keep(finals, summary)}
        names = [candidate.name for candidate in study.candidates]
        self._failures = {name: finals.failure(name) for name in names}
        others = partial(exhibit_tables, study, scored, summary)
        self._tables = dict(TablesWithEffects(others, finals, summary, ()))

    def record(self) -> StudyRecord:
        return self._record

    def tables(self, summary: Summary) -> Mapping[str, pl.DataFrame]:
        return self._tables

    def predictions(self) -> None:
        return None

    def saved_models(self, summary: Summary) -> ModelFile:
        return ModelFile.of(list(self._models.values()))

    def refit(self, name: str, data: Any) -> FittedModel:
        if data is not None:
            raise OutfoldError("This model is already fitted to all partitions. Pass no data.")
        if name not in self._models:
            raise FitError(str(self._failures[name]))
        return replace(self._models[name], kind=self.kind)
