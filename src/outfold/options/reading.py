"""The options for reading a file, each declared once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real

from outfold.base.errors import DataError, shorten
from outfold.options.checks import texts
from outfold.options.declaration import Section, option

_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read the data. None is needed unless a message asks for it."""

    sheet: str | None = option(
        Section.READING, None, str, "NAME", "The sheet to read from a workbook.", accepts=str | int
    )
    encoding: str | None = option(
        Section.READING,
        None,
        str,
        "NAME",
        "A text file's encoding, such as cp1252 (default: UTF-8).",
    )
    separator: str | None = option(
        Section.READING, None, str, "CHARACTER", "What separates cells, such as ';' or tab."
    )
    decimal: str | None = option(Section.READING, None, str, ".|,", "The decimal mark.")
    date_format: str | None = option(
        Section.READING, None, str, "FORMAT", "How dates are written, such as %d/%m/%Y."
    )
    header_row: int | None = option(
        Section.READING, None, int, "N", "The line that holds the column names, from 1."
    )
    totals: str | None = option(
        Section.READING, None, str, "drop|keep", "What to do with a row that looks like totals."
    )
    text: tuple[str, ...] = option(
        Section.READING,
        (),
        list[str],
        "COLUMN",
        "Read this column as text. Repeat for several.",
        accepts=str | Sequence[str],
    )
    missing_value: tuple[str, ...] = option(
        Section.READING,
        (),
        list[str],
        "WORD",
        "Also read this as a missing value, such as -999. Repeat for several.",
        accepts=str | float | Sequence[str | float],
    )

    def __post_init__(self) -> None:
        # A study file or a saved run gives a list for `text`, and a number for a sheet "2024".
        columns: object = self.text or ()
        if isinstance(columns, str | list | tuple):
            object.__setattr__(self, "text", texts(columns, "text"))
        given: object = () if self.missing_value is None else self.missing_value
        words = given if isinstance(given, list | tuple) else [given]
        spelt = (str(word) if isinstance(word, Real) else word for word in words)
        object.__setattr__(self, "missing_value", tuple(spelt))
        sheet: object = self.sheet
        if type(sheet) is int:
            object.__setattr__(self, "sheet", str(self.sheet))
        if isinstance(self.separator, str) and self.separator.lower() in _SEPARATORS:
            object.__setattr__(self, "separator", _SEPARATORS[self.separator.lower()])

        for name, (is_valid, wanted) in _RULES.items():
            value = getattr(self, name)
            if value is not None and not is_valid(value):
                flag = "--" + name.replace("_", "-")
                raise DataError(f"{flag} must be {wanted}, not {shorten(repr(value))}.")


def _is_encoding(value: object) -> bool:
    try:
        return isinstance(value, str) and bool("a".encode(value))
    except (LookupError, ValueError):
        return False


def _are_texts(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(text, str) for text in value)


def _is_separator(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value in "\t ,;:|~^!#$&*/@\\\x01\x1f"


def _is_date_format(value: object) -> bool:
    if not isinstance(value, str) or not any(year in value for year in ("%Y", "%y", "%F", "%D")):
        return False
    import polars as pl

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
    "text": (_are_texts, "a list of column names"),
    "missing_value": (_are_texts, "a list of words or numbers"),
}
