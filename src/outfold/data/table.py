"""A table as loaded, before any column has a role."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from outfold.data.columns import Factor, to_column
from outfold.data.ownership import SharedMemory
from outfold.data.value_labels import ValueLabels, as_numbers, numbered
from outfold.errors import list_some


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
class Convention:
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
