"""The files that a study's options ask for."""

from outfold.api.result import Result
from outfold.study.options import Options


def check_outputs(options: Options, source: object) -> None:
    """Refuse, before any work, a path that could not or must not be written."""


def write_outputs(result: Result, options: Options) -> None:
    """Write the predictions, the report and the saved run, where asked."""
