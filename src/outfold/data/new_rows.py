"""Reading a file of new rows the way that the training file was read."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from outfold.data.files import ReadOptions, read_table
from outfold.data.names import Names
from outfold.data.table import Table


def with_factors_as_text(
    table: Table,
    path: Path,
    options: ReadOptions,
    factors: Collection[str],
    as_text: Collection[str] = (),
) -> Table:
    """Return the table read from ``path``, with its ``factors`` as written: 1.10 is not 1.1.

    ``as_text`` names the columns that ``--text`` named in training.
    """
    names, folded = Names(table.frame.columns), {name.strip().casefold() for name in as_text}
    columns = [names.resolve(name) for name in factors]
    literal = {name for name in columns if name.casefold() in folded} | table.faults.keys()
    again = tuple(n for n in columns if n in literal or table.frame[n].dtype != pl.String)
    if not again:
        return table
    written = read_table(path, replace(options, text=again))
    # As text, NA would be a level. It was missing to the first reading, as it was in training.
    sound = (table.frame[name] for name in again if name not in literal)
    kept = [pl.when(own.is_not_null()).then(pl.col(own.name)).alias(own.name) for own in sound]
    return replace(written, frame=written.frame.with_columns(kept))
