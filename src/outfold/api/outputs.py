"""The files that a study's options ask for."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from outfold.api.result import Result
from outfold.api.run_folder import check_folder
from outfold.data.files import user_path
from outfold.errors import OutfoldError, shorten
from outfold.options.study import Options
from outfold.report.atomic import check_writable
from outfold.report.documents import check_report_suffix, is_our_report
from outfold.report.frame_files import check_suffix, is_our_frame, write_frame
from outfold.study.reading_models import PREDICTION_COLUMNS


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
    if report is not None:
        check_report_suffix(report)
        if not _in_new_folder(report, out):
            check_writable(report, is_our_report, source)
    if predictions is not None:
        check_suffix(predictions)
        if not _in_new_folder(predictions, out):
            check_writable(predictions, _holds_predictions, source)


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


def _holds_predictions(path: Path) -> bool:
    return is_our_frame(path, PREDICTION_COLUMNS)


def write_outputs(result: Result, options: Options) -> None:
    """Write the saved run, the predictions and the report, where asked.

    Raises:
        OutputError: If any of them failed, once the others are written.
    """
    writers: dict[str, Callable[[Path], None]] = {
        "out": result.save,
        "predictions": partial(_write_predictions, result),
        "report": result.report,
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


def _write_predictions(result: Result, path: Path) -> None:
    if (frame := result.backing.predictions()) is not None:
        # Checked again, since a long run leaves time for a file to appear.
        check_writable(path, _holds_predictions, result.backing.data_file)
        write_frame(frame, path)
