"""The files that a study's options ask for."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from outfold.api.result import Result
from outfold.base.errors import OutfoldError, shorten
from outfold.data.files.reading import user_path
from outfold.options.study import Options
from outfold.storage.exports import FrameFile, ReportFile
from outfold.storage.run_folder import holds_a_run, mark_started
from outfold.storage.saving import Origin, check_folder, check_replaceable
from outfold.study.record import DataRecord


class OutputError(OutfoldError):
    """A file could not be written after the work was done. ``result`` keeps that work."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


def check_outputs(options: Options, source: object) -> None:
    """Refuse, before any work, a path that could not or must not be written."""
    out, report, predictions = (_path(options, name) for name in ("out", "report", "predictions"))
    if out is not None:
        check_folder(out)
    for kind, path in (ReportFile, report), (FrameFile, predictions):
        if path is not None:
            (file := kind(path, [source], options.overwrite)).check_suffix()
            if not _in_new_folder(path, out):
                file.check()


def _path(options: Options, name: str) -> Path | None:
    if (value := getattr(options, name)) is None:
        return None
    if not isinstance(value, str | PathLike) or value == "":
        raise OutfoldError(f"--{name} must be a path, not {shorten(repr(value))}.")
    return user_path(value)


def _in_new_folder(path: Path, out: Path | None) -> bool:
    """Return whether the path lies in a folder that saving the run will create."""
    if out is None:
        return False
    folders = (out.resolve(), *out.resolve().parents)
    if path.resolve() in folders:
        raise OutfoldError(f"{str(path)!r} cannot be both a file and the run's folder. Rename one.")
    return path.resolve().parent in folders and not path.parent.exists()


def begin_run(options: Options, response: str, describe_data: Callable[[], DataRecord]) -> None:
    """Before any fit, refuse to replace a run of other data, or else note that this one has begun.

    The caller holds the folder's lock. The data is hashed only if there is a run to compare with.
    """
    if (out := _path(options, "out")) is None:
        return
    if holds_a_run(out) and not options.overwrite:
        check_replaceable(out, Origin(describe_data(), options.reading.sheet, response))
    mark_started(out)


def write_outputs(result: Result, options: Options) -> None:
    """Write the saved run, the predictions and the report, where asked.

    The caller holds the lock of any folder for the run.

    Raises:
        OutputError: If any of them failed, once the others are written.
    """
    writers: dict[str, Callable[[Path], None]] = {
        "out": partial(result.save_under_lock, overwrite=options.overwrite),
        "predictions": partial(_write_predictions, result, overwrite=options.overwrite),
        "report": partial(result.report, overwrite=options.overwrite),
    }
    faults = []
    for name, write in writers.items():
        try:
            if (path := _path(options, name)) is not None:
                write(path)
        except OutfoldError as error:
            faults.append(str(error))
    if faults:
        raise OutputError(" ".join(faults), result)


def _write_predictions(result: Result, path: Path, *, overwrite: bool) -> None:
    if (frame := result.predictions_to_write()) is not None:
        FrameFile(path, [result.backing.data_file], overwrite).write(frame)
