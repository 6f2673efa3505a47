"""Recognising the data of a saved run, which an earlier release may have read in another way."""

import hashlib
from dataclasses import replace
from os import PathLike
from typing import Any

import polars as pl

from outfold.data.content_hash import content_hash
from outfold.data.files import user_path
from outfold.data.frames import load_table
from outfold.data.table import Table, replace_columns
from outfold.options.reading import ReadOptions


def load_recorded(
    source: Any, options: ReadOptions, sha256: str, file_sha256: str | None
) -> tuple[Table, bool]:
    """Return the table, and whether it is the one that a run recorded by these hashes."""
    table = load_table(source, options)
    if content_hash(table.frame) == sha256:
        return table, True
    # A frame that is saved as Parquet gains its index; Parquet in an early run had kept it.
    without_index = table.without(*table.index_columns)
    if table.index_columns and content_hash(without_index.frame) == sha256:
        return without_index, True
    if table.originals and content_hash(_as_stored(table)) == sha256:
        return table, True
    if not isinstance(source, str | PathLike):
        return table, False
    if table.faults and options.decimal is None and user_path(source).is_file():
        # Release 0.1.0 took 1.250 for a decimal even beside 850.
        with_point = load_table(source, replace(options, decimal="."))
        if content_hash(with_point.frame) == sha256:
            return with_point, True
    return table, file_sha256 is not None and file_sha256 == _file_hash(source)


def _as_stored(table: Table) -> pl.DataFrame:
    return replace_columns(table.frame, table.originals)


def _file_hash(source: str | PathLike[str]) -> str | None:
    if not (path := user_path(source)).is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
