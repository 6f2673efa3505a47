"""Parquet, as it was stored."""

import io
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from outfold.base.errors import DataError
from outfold.data.columns import EXACT_IN_A_FLOAT
from outfold.data.dates import accepting_offsets, names_an_offset
from outfold.data.files.formats import check_shape
from outfold.data.files.layout import clean_names
from outfold.data.table import ColumnNote, Table
from outfold.data.to_polars import PandasMarks, may_declare_levels, restore, with_declared_levels

MAGIC = b"PAR1"
UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@contextmanager
def scanning(source: bytes | Path) -> Iterator[tuple[pl.LazyFrame, PandasMarks]]:
    """Yield a file's rows, unread, and pandas' marks on it. Collect the rows before leaving."""
    metadata = pl.read_parquet_metadata(_as_file(source))
    schema = b64decode(metadata.get("ARROW:schema", "")).decode("latin-1")
    with accepting_offsets() if names_an_offset(schema) else nullcontext():
        rows = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        yield rows, PandasMarks.read(metadata.get("pandas"))


def read_arrow_columns(source: bytes | Path, names: Sequence[str]) -> Mapping[str, Any]:
    """Return some columns as pyarrow reads them, with their dictionaries; none without pyarrow."""
    if not names or find_spec("pyarrow") is None:
        return {}
    from pyarrow.parquet import ParquetFile

    with ParquetFile(_as_file(source)) as file:
        table = file.read(list(names))
    return {name: table[name] for name in names}


def declared_types(
    path: Path, names: Sequence[str], marks: PandasMarks
) -> tuple[dict[str, pl.DataType], frozenset[str]]:
    """Return the type of each of these columns that declares levels, and which are unordered."""
    if not names:
        return {}, frozenset()
    from pyarrow.parquet import read_schema
    from pyarrow.types import is_dictionary, is_integer

    schema = read_schema(path)
    stored = {name: schema.field(name).type for name in names}
    ordered = [name for name, kind in stored.items() if getattr(kind, "ordered", False)]
    unordered = [
        name
        for name, kind in stored.items()
        if marks.categories.get(name) is False and (is_dictionary(kind) or is_integer(kind))
    ]
    columns = read_arrow_columns(path, [*ordered, *unordered])
    types = {name: with_declared_levels(column).dtype for name, column in columns.items()}
    return types, frozenset(unordered)


def may_hold_long_numbers(path: Path, names: Sequence[str]) -> set[str]:
    """Return the columns that the file's statistics do not show to be exact as floats."""
    from pyarrow.parquet import read_metadata

    metadata, doubtful = read_metadata(path), set()
    for index in range(metadata.num_columns):
        if (name := metadata.schema.column(index).path) not in names:
            continue
        for group in range(metadata.num_row_groups):
            bounds = metadata.row_group(group).column(index).statistics
            if (
                not (bounds and bounds.has_min_max)
                or max(-bounds.min, bounds.max) > EXACT_IN_A_FLOAT
            ):
                doubtful.add(name)
    return doubtful


def _as_file(source: bytes | Path) -> io.BytesIO | Path:
    return io.BytesIO(source) if isinstance(source, bytes) else source


def read_parquet(data: bytes) -> Table:
    """Return the table that a Parquet file holds, in its stored types."""
    try:
        with scanning(data) as (rows, marks):
            check_shape(rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
            frame = rows.with_columns(pl.selectors.float().fill_nan(None)).collect()
        arrow_columns = read_arrow_columns(data, may_declare_levels(frame.schema, marks))
    except UNREADABLE:
        raise DataError("It is a damaged or incomplete Parquet file. Copy it again.") from None
    if frame.is_empty():
        raise DataError("It has no rows of data.")

    cleaned = dict(zip(frame.columns, clean_names(frame.columns), strict=True))
    frame.columns = list(cleaned.values())
    marks = PandasMarks(
        frozenset(cleaned[name] for name in marks.index if name in cleaned),
        {cleaned[name]: ordered for name, ordered in marks.categories.items() if name in cleaned},
    )
    table = restore(frame, marks, {cleaned[name]: column for name, column in arrow_columns.items()})
    schema = table.frame.schema
    unread = [
        name
        for name, ordered in marks.categories.items()
        if ordered and schema.get(name) == pl.Categorical
    ]
    if not unread:
        return table
    note = ColumnNote.of(
        "The order of the categories in {} was not read: that needs pyarrow.", unread
    )
    return replace(table.with_notes(note), unknown_order=frozenset(unread))
