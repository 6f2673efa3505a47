"""Reading a saved run: JSON, Parquet and arrays, and nothing that can run code.

``run.json`` names a folder of tables that was complete before it was written, so replacing that
one file replaces the whole run. Format 2 added the final models to that folder.

Earlier versions held some facts only inside names and labels, so the upgrades here are the one
place that reads such text back. Stored models are upgraded in ``stored_models/upgrade.py``.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import polars as pl

from outfold.base.errors import OutfoldError
from outfold.engine.resuming import MARKER, WORK, explain_refusals
from outfold.folds.catalogue import SCHEMES
from outfold.report.checksums import BLANK_CHECKSUM, fill_checksum
from outfold.storage.exports import ADD_OVERWRITE
from outfold.storage.result_data import FORMAT
from outfold.study.record import StudyRecord
from outfold.summary.schema import CoefficientSummary, Summary

PREDICTIONS, MODELS = "predictions", "models.zip"

RUN, FORMAT_KEY = "run.json", "outfold_format"
WORK_MARK = Path(WORK, MARKER)
STARTED = Path(WORK, "unfinished")
TABLES = re.compile(r"tables-[0-9a-f]{12}")
_LONGEST_LAID_OUT = 1_000_000  # Characters. Nobody reads more, and indenting it is slow.

_CALL = re.compile(r"(\w+)\(.*\)", re.DOTALL)
_PINBALL = re.compile(r"pinball\((.+)\)")
_FACTOR = re.compile(r"(count: |size: )?(?:factor\(([^:]*)|(?:band|cut)\(([^,:()]*)(?:,[^:]*)?)\)")

_ADDED_COLUMNS = {
    "by_predictor": {"tick": pl.col("range"), "axis": pl.lit("")},
    "by_exposure": {"tick": pl.col("range"), "axis": pl.lit("")},
    "folds": {"start": pl.col("fold").str.split(" to ").list.first()},
    "effects": {"is_dependence": pl.col("term").str.ends_with(", partial dependence")},
}


class SavedModels(TypedDict):
    """The hash of the models' file, and the ``names`` of those in it."""

    sha256: str
    names: list[str]


class RunManifest(TypedDict):
    """What ``run.json`` holds. ``tables`` has the SHA-256 of each table in ``folder``.

    ``data_path`` leads from the run's folder to the data, so that the two can move together.
    """

    outfold_format: int
    checksum: NotRequired[str]
    study: StudyRecord
    data_path: str | None
    folder: str
    tables: dict[str, str]
    models: NotRequired[SavedModels]
    result: Summary


def is_known_format(format: object) -> bool:
    """Return whether this version reads runs of the format."""
    return type(format) is int and 1 <= format <= FORMAT


def read_json(folder: Path) -> dict[str, Any]:
    """Return what ``run.json`` holds, unchecked; nothing if it is no JSON object."""
    try:
        content = json.loads((folder / RUN).read_bytes())
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def holds_a_run(folder: Path) -> bool:
    """Return whether a run has finished in the folder."""
    return (folder / RUN).exists()


def is_cut_short(folder: Path) -> bool:
    """Return whether ``run.json`` is only the start of one, as after a copy that broke off."""
    start = b"".join((folder / RUN).read_bytes()[:100].split())
    opening = f'{{"{FORMAT_KEY}":'.encode()
    return not read_json(folder) and opening.startswith(start[: len(opening)])


def as_json(run: Mapping[str, Any]) -> bytes:
    """Return the run with its checksum, laid out unless it is too long for anyone to read."""
    blank = {**run, "checksum": BLANK_CHECKSUM}
    text = json.dumps(blank, separators=(",", ":"))
    if len(text) < _LONGEST_LAID_OUT:
        text = json.dumps(blank, indent=1)
    return fill_checksum(text.encode() + b"\n")


def is_edited(run: Mapping[str, Any]) -> bool:
    """Return whether a value fails the run's checksum. Layout and line endings do not count."""
    if "checksum" not in run:
        return bool(run.get(FORMAT_KEY) != 1)  # Only format 1 was written without one.
    return f'"{run["checksum"]}"'.encode() not in as_json(run)


def table_path(folder: Path, run: Mapping[str, Any], name: str) -> Path:
    """Return where a run keeps one of its tables."""
    return folder / str(run["folder"]) / f"{name}.parquet"


def checksums_of(run: Mapping[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of each of a run's files, by its path from the run's folder."""
    if not _has_tables(run):
        return {}
    files = {f"{name}.parquet": checksum for name, checksum in run["tables"].items()}
    if _has_models(run):
        files[MODELS] = run["models"]["sha256"]
    return {f"{run['folder']}/{name}": checksum for name, checksum in files.items()}


def mark_started(folder: Path) -> None:
    """Note that a run has begun in the folder. Saving it removes the note."""
    with explain_refusals(folder):
        (folder / STARTED).touch()


def has_unfinished_run(folder: Path) -> bool:
    """Return whether a run was begun after the last one that was saved."""
    return (folder / STARTED).exists()


def _has_tables(run: Mapping[str, Any]) -> bool:
    tables, folder = run.get("tables"), str(run.get("folder"))
    names_only = isinstance(tables, dict) and all(name.isidentifier() for name in tables)
    return names_only and TABLES.fullmatch(folder) is not None


def _has_models(run: Mapping[str, Any]) -> bool:
    return _has_keys(run.get("models"), SavedModels) and isinstance(run["models"]["names"], list)


def read_run(folder: Path) -> RunManifest:
    """Return what a folder's ``run.json`` holds, having checked its format and checksum."""
    try:
        run: Any = read_json(folder)
    except (FileNotFoundError, NotADirectoryError):
        remedy = (
            "It did not finish: repeat the command that started it."
            if (folder / WORK_MARK).is_file()
            else "Name a folder that --out has written."
        )
        raise OutfoldError(f"There is no saved run in {str(folder)!r}. {remedy}") from None
    except OSError as error:
        raise OutfoldError(f"Cannot read the run in {str(folder)!r}: {error.strerror}.") from None
    if not is_known_format(run.get(FORMAT_KEY, FORMAT)):
        raise OutfoldError(
            f"The run in {str(folder)!r} has format {run[FORMAT_KEY]}, and this version of outfold "
            f"reads up to format {FORMAT}. Upgrade outfold."
        )
    complete = (
        _has_keys(run, RunManifest) and _has_keys(run["study"], StudyRecord) and _has_tables(run)
    )
    complete = complete and (run[FORMAT_KEY] == 1 or _has_models(run))
    if not (complete and isinstance(run["result"], dict) and run["result"].get("models")):
        raise damaged(folder, RUN)
    # Any other keys are a user's remarks, which the checksum does not cover.
    run = {key: run[key] for key in run if key in RunManifest.__annotations__}
    if is_edited(run):
        raise OutfoldError(
            f"The run in {str(folder)!r} cannot be trusted: {RUN} has been edited since it was "
            f"saved. Restore the original, or repeat the run and {ADD_OVERWRITE}."
        )
    return cast(RunManifest, run)


def _has_keys(content: object, shape: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= shape.__required_keys__


def read_table(folder: Path, run: RunManifest, name: str) -> pl.DataFrame:
    """Return one of a run's tables, having checked its hash."""
    return pl.read_parquet(
        _read_checked(folder, table_path(folder, run, name), run["tables"][name])
    )


def read_model_file(folder: Path, run: RunManifest) -> bytes:
    """Return the file of a run's models, having checked its hash."""
    return _read_checked(folder, folder / run["folder"] / MODELS, run["models"]["sha256"])


def _read_checked(folder: Path, path: Path, sha256: str) -> bytes:
    with suppress(OSError):
        if hashlib.sha256(content := path.read_bytes()).hexdigest() == sha256:
            return content
    raise damaged(folder, path.name)


def damaged(folder: Path, name: str) -> OutfoldError:
    """Return the error for one of a run's files that cannot be used."""
    return OutfoldError(
        f"The run in {str(folder)!r} cannot be read: {name} is missing, damaged or has been "
        "replaced. Copy the folder again, or repeat the run."
    )


def upgraded_run(run: RunManifest) -> RunManifest:
    """Return the run with every key that today's code reads."""
    if "quantile" in run["result"] and "event" in run["study"]:
        return run
    run = deepcopy(run)
    record, summary = run["study"], run["result"]
    if "event" not in record and summary.get("family") == "gaussian":
        # Today's default might be another family.
        record["options"] = {"family": "gaussian", **record["options"]}
    pinball = _PINBALL.fullmatch(summary["loss"])
    summary["quantile"] = float(pinball[1]) if pinball else {"mae": 0.5}.get(summary["loss"])
    word = summary["folds"]["scheme"].partition("(")[0]
    summary["folds"]["kind"] = word if word in SCHEMES else None
    for model in summary["models"]:
        name, call = model["name"], _CALL.fullmatch(model["model"])
        parents = [key for key in record["models"] if name == key or name.startswith(f"{key}[")]
        model["parent"] = max(parents, key=len, default=name)
        model["kind"] = call[1] if call else None
        for coefficient in model["coefficients"]:
            _upgrade_coefficient(coefficient)
    return run


def _upgrade_coefficient(coefficient: CoefficientSummary) -> None:
    if coefficient["variable"].endswith("(Intercept)"):
        coefficient["is_intercept"] = True
    elif factor := _FACTOR.fullmatch(coefficient["variable"]):
        coefficient["short_name"] = "".join(factor.groups(""))


def upgraded_tables(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return the exhibits' tables with every column that today's code draws from."""
    upgraded = {}
    for name, table in tables.items():
        added = _ADDED_COLUMNS.get(name, {}).items()
        upgraded[name] = table.with_columns(
            values.alias(column) for column, values in added if column not in table.columns
        )
    return upgraded
