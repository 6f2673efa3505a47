"""A table as loaded, before any column has a role, and safe from the caller's later edits.

polars takes numbers from NumPy, pandas and Arrow without a copy, and cannot say whether a column's
memory is its own. So small tables are copied, and large ones are fingerprinted.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from outfold.base.errors import DataError, list_some
from outfold.base.serialization import Stored
from outfold.base.threads import map_threads
from outfold.data.columns import Factor, to_column
from outfold.data.value_labels import ValueLabels, as_numbers, numbered

_ROWS_FOR_THREADS = 50_000  # Shorter columns count for nothing in deciding to use threads.
_LANES = 1021  # A prime, so that no regular reordering keeps every row in its lane.


class ColumnFault(Exception):
    """A column cannot be read safely. The message follows the column's name."""


class ColumnNote(str):
    """A note on how some ``columns`` were read, which a study cuts down to those that it uses."""

    template: str
    columns: tuple[str, ...]

    @classmethod
    def of(cls, template: str, columns: Sequence[str]) -> "ColumnNote":
        """Return the note, with the columns' names in place of ``{}``."""
        note = cls(template.format(list_some(columns)))
        note.template, note.columns = template, tuple(columns)
        return note

    def without(self, names: Collection[str]) -> "ColumnNote | None":
        """Return the note on its other columns; None if there are none."""
        kept = [name for name in self.columns if name not in names]
        return ColumnNote.of(self.template, kept) if kept else None

    def about(self, used: Collection[str]) -> str | None:
        """Return the note on those of its columns that are used; None if there are none."""
        kept = [name for name in self.columns if name in used]
        return self.template.format(list_some(kept)) if kept else None


@dataclass(frozen=True)
class Convention(Stored):
    """How a column was written, whether given or detected. New rows are read by it.

    Attributes:
        decimal: The decimal mark.
        percent: Whether the numbers had a per cent sign.
        currency: The sign or code of their currency.
        date_order: ``day`` or ``month``, whichever came first in a date that ends with its year.
        date_format: The user's pattern, if it read this column.
        zone: The time zone whose clock its dates show.
        labels: Its value labels, if it was stored as codes.
    """

    decimal: str | None = None
    percent: bool = False
    currency: str | None = None
    date_order: str | None = None
    date_format: str | None = None
    zone: str | None = None
    labels: ValueLabels = ()


@dataclass(frozen=True, eq=False)
class SharedMemory:
    """Columns that may lie in the caller's memory, with the fingerprints that they had.

    ``holder`` is a shallow copy of a pandas frame. While it lives, pandas copies a column before
    it changes one.
    """

    columns: Sequence[pl.Series]
    fingerprints: Sequence[int]
    holder: object = None

    def require_unchanged(self) -> None:
        """Refuse to go on if any of the columns has changed."""
        compared = zip(self.columns, self.fingerprints, _fingerprints(self.columns), strict=True)
        if changed := [series.name for series, before, now in compared if now != before]:
            raise DataError(
                f"The data has changed since the study ran, in {list_some(changed)}. It was too "
                "large to copy, so the result shares its memory. Run the study again, and give it "
                "a copy of any array that you will edit."
            )


@dataclass(frozen=True)
class Table:
    """Typed columns, with what was learned while loading them.

    Attributes:
        faults: Why a column could not be read safely. The message is raised only if a study uses
            that column, so a stray cell elsewhere does not stop the work.
        conventions: How each column that was read from text or from codes was written.
        index_columns: Columns that label the rows, which ``.`` leaves out.
        unordered: Enum columns that declare which level comes first, but not which is greater.
        unknown_order: Ordered categories whose order could not be read.
        mixed: For text that was mostly Python numbers or dates, those values.
        originals: The columns that loading changed or left out, as they were stored.
        shared: The columns that still lie in the caller's memory.
        matrix_width: The number of columns, if they came as a matrix and so have no names.
    """

    frame: pl.DataFrame
    faults: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    conventions: Mapping[str, Convention] = field(default_factory=dict)
    index_columns: frozenset[str] = frozenset()
    unordered: frozenset[str] = frozenset()
    unknown_order: frozenset[str] = frozenset()
    mixed: Mapping[str, pl.Series] = field(default_factory=dict)
    originals: Mapping[str, pl.Series] = field(default_factory=dict)
    shared: SharedMemory | None = None
    matrix_width: int | None = None

    def column(self, name: str) -> pl.Series:
        """Return a column without its name, which polars would read as a pattern if ``^a.*$``."""
        return self.frame.get_column(name).alias("")

    def convention(self, name: str) -> Convention:
        """Return how a column was written."""
        series = self.frame.get_column(name, default=None)
        zone = None if series is None else getattr(series.dtype, "time_zone", None)
        return replace(self.conventions.get(name, Convention()), zone=zone)

    def with_codes(self, names: Iterable[str]) -> Self:
        """Return the table with numbers in those of these columns that hold value labels."""
        codes = {}
        for name in names:
            labels = self.convention(name).labels
            if numbered(labels) and isinstance(levels := to_column(self.column(name)), Factor):
                codes[name] = pl.Series(as_numbers(levels, labels), nan_to_null=True)
        notes = (
            note.without(codes) if isinstance(note, ColumnNote) else note for note in self.notes
        )
        return replace(self.with_columns(codes), notes=tuple(filter(None, notes)))

    def with_columns(self, columns: Mapping[str, pl.Series]) -> Self:
        """Return the table with new values in some of its columns."""
        if not columns:
            return self
        originals = {name: self.frame.get_column(name) for name in columns} | dict(self.originals)
        return replace(self, frame=replace_columns(self.frame, columns), originals=originals)

    def without(self, *names: str) -> Self:
        """Return the table without these columns."""
        frame = self.frame.clone()
        dropped = {name: frame.drop_in_place(name) for name in names}
        faults = {name: fault for name, fault in self.faults.items() if name not in names}
        return replace(self, frame=frame, faults=faults, originals=dropped | dict(self.originals))

    def with_notes(self, *notes: str) -> Self:
        """Return the table with more notes."""
        return replace(self, notes=(*self.notes, *notes))

    def require_unchanged(self) -> None:
        """Refuse to go on if the caller has since edited memory that the table shares."""
        if self.shared is not None:
            self.shared.require_unchanged()


def replace_columns(frame: pl.DataFrame, columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Return the frame with these columns replaced, or added at the end."""
    merged = {series.name: series for series in frame} | dict(columns)
    return pl.DataFrame([series.alias(name) for name, series in merged.items()])


def take_ownership(
    frame: pl.DataFrame, most_bytes: int, holder: object = None
) -> tuple[pl.DataFrame, SharedMemory | None]:
    """Return a copy of the frame or, past ``most_bytes`` of numbers, the means to detect edits."""
    columns = frame.get_columns()
    exposed = [series for series in columns if _may_be_shared(series)]
    if 8 * frame.height * len(exposed) <= most_bytes:
        return pl.DataFrame([copy_of(series) for series in columns]), None
    return frame.clone(), SharedMemory(exposed, _fingerprints(exposed), holder)


def copy_of(series: pl.Series) -> pl.Series:
    """Return the series in memory of its own."""
    if not _may_be_shared(series):
        return series.clone()
    # Joining two pieces is the one way to make polars copy, whatever the type.
    return series.head(1).append(series.slice(1)).rechunk()


def _may_be_shared(series: pl.Series) -> bool:
    kind = series.dtype
    return kind.is_float() or kind.is_integer() or kind.is_temporal()


def _fingerprints(columns: Sequence[pl.Series]) -> list[int]:
    cells = sum(len(series) for series in columns if len(series) > _ROWS_FOR_THREADS)
    return map_threads(_fingerprint, columns, cells)


def _fingerprint(series: pl.Series) -> int:
    """Return a checksum that shows edits and reorderings, at the speed of a sum."""
    if series.dtype in (pl.Int128, pl.UInt128):  # NumPy has no such type, so cannot share it.
        return 0
    numbers = series.to_physical() if series.dtype.is_temporal() else series
    values = np.ascontiguousarray(numbers.to_numpy())
    words = values.view(f"u{values.itemsize}")
    summed = max(len(words) // _LANES - 1, 0) * _LANES
    lanes = words[:summed].reshape(-1, _LANES).sum(axis=0, dtype=words.dtype)
    return zlib.crc32(words[summed:].data, zlib.crc32(lanes.data))
