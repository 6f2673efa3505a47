"""The options that settle what a file leaves open."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from outfold.errors import DataError, shorten

_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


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

    def __post_init__(self) -> None:
        # A study file or a saved run gives a list for `text`, and a number for a sheet "2024".
        text: object = self.text or ()
        if isinstance(text, str | list):
            object.__setattr__(self, "text", (text,) if isinstance(text, str) else tuple(text))
        else:
            object.__setattr__(self, "text", text)
        sheet: object = self.sheet
        if type(sheet) is int:
            object.__setattr__(self, "sheet", str(self.sheet))
        if isinstance(self.separator, str) and self.separator.lower() in _SEPARATORS:
            object.__setattr__(self, "separator", _SEPARATORS[self.separator.lower()])

        for name, (is_valid, wanted) in _RULES.items():
            value = getattr(self, name)
            if value is not None and not is_valid(value):
                option = "--" + name.replace("_", "-")
                raise DataError(f"{option} must be {wanted}, not {shorten(repr(value))}.")


def _is_encoding(value: object) -> bool:
    try:
        return isinstance(value, str) and bool("a".encode(value))
    except (LookupError, ValueError):
        return False


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value in "\t ,;:|~^!#$&*/@\\\x01\x1f"


def _is_date_format(value: object) -> bool:
    if not isinstance(value, str) or not any(year in value for year in ("%Y", "%y", "%F", "%D")):
        return False
    try:
        pl.Series(["x"]).str.to_datetime(value, strict=False)
    except pl.exceptions.PolarsError:
        return False
    return True


_RULES: dict[str, tuple[Callable[[object], bool], str]] = {
    "sheet": (lambda value: isinstance(value, str), "the name of a sheet"),
    "encoding": (_is_encoding, "a text encoding, such as cp1252 or utf-16"),
    "separator": (_is_separator, "tab or one punctuation mark, such as ';'"),
    "decimal": (lambda value: value in (".", ","), "'.' or ','"),
    "date_format": (_is_date_format, "a pattern with a year, such as '%d/%m/%Y'"),
    "header_row": (lambda value: type(value) is int and value > 0, "a row number, from 1"),
    "totals": (lambda value: value in ("drop", "keep"), "'drop' or 'keep'"),
    "text": (
        lambda value: isinstance(value, tuple) and all(isinstance(name, str) for name in value),
        "a list of column names",
    ),
}
