"""Finished work as one file of arrays and JSON. Reading it runs no code."""

import os
from pathlib import Path
from typing import Any

from outfold.stored import read_stored, write_stored


def write_record(path: Path, value: object) -> None:
    """Write the file whole or not at all."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            write_stored(file, value)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: Path) -> Any:
    """Return what was written, or None if the file is absent or damaged."""
    try:
        with path.open("rb") as file:
            return read_stored(file)
    except OSError:
        return None
