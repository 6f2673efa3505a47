"""The options that settle what a file leaves open."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None is needed unless a message asks for it.

    Attributes:
        sheet: The name of the workbook's sheet that holds the table.
        encoding: The encoding of a text file that is not UTF-8, such as ``cp1252``.
        separator: The character between a text file's cells, or ``tab``.
        decimal: The decimal mark, ``.`` or ``,``. The other one then marks thousands.
        date_format: How dates are written, such as ``%d/%m/%Y``.
        header_row: The line or row that holds the column names, counted from 1.
        totals: Whether to ``drop`` or ``keep`` rows that look like totals.
        text: Columns to read as text, whatever they look like.
    """

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    header_row: int | None = None
    totals: str | None = None
    text: tuple[str, ...] = ()
