"""From a path to a table."""

from pathlib import Path

import polars as pl

from outfold.data.files.options import ReadOptions
from outfold.data.table import Table
from outfold.errors import DataError


def read_table(path: Path, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    """Read a CSV or Parquet file."""
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    if path.suffix == ".parquet":
        return Table(pl.read_parquet(path, glob=False))
    return Table(
        pl.read_csv(
            path.read_bytes(),
            separator=options.separator or ",",
            infer_schema_length=None,
            null_values=["NA"],
            try_parse_dates=True,
        )
    )
