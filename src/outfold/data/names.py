"""Matching the column names that users type to those in the table."""

from collections.abc import Container, Iterable, Sequence

from outfold.base.errors import DataError, list_some, shorten, suggest


def quote_name(name: str) -> str:
    """Return a column's name as it is typed in a formula.

    >>> quote_name("GNP.deflator"), quote_name("a b")
    ('GNP.deflator', '`a b`')
    """
    plain = name.replace(".", "_").isidentifier() and not name.startswith(".")
    return name if plain and name not in ("and", "or", "in") else f"`{name}`"


class Names:
    """The columns of a table. A name matches exactly, or else in any letter case."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns = dict.fromkeys(columns)

    def find(self, name: str) -> str | None:
        """Return the column that ``name`` means, if any."""
        if name in self.columns:
            return name
        folded = name.strip().casefold()
        matches = [column for column in self.columns if column.strip().casefold() == folded]
        if len(matches) > 1:
            raise DataError(f"{name!r} could mean {list_some(matches)}. Type the name exactly.")
        return matches[0] if matches else None

    def resolve(self, name: str) -> str:
        """Return the column that ``name`` means, or raise an error that offers the nearest."""
        if (column := self.find(name)) is None:
            remedy = suggest(name, self.columns) if self.columns else "The data has no columns."
            raise DataError(f"There is no column {shorten(name)!r}. {remedy}")
        return column


def text_option(name: str) -> str:
    """Return the option that keeps a column as text."""
    return f"--text {name if name.isidentifier() else repr(name)}"


def stray_word_remedy(name: str) -> str:
    """Return what to do about a word in a column of numbers or dates."""
    return f"Correct it, name it with --missing-value, or pass {text_option(name)} for labels."


def match_text_option(wanted: Sequence[str], columns: Sequence[str]) -> set[str]:
    """Return the columns that ``--text`` names, in any letter case."""
    names, matched = Names(columns), set()
    for name in wanted:
        if (column := names.find(name)) is None:
            raise DataError(f"There is no column {name!r} for --text. {suggest(name, columns)}")
        matched.add(column)
    return matched


def unused_name(name: str, taken: Container[str]) -> str:
    """Return the name, with underscores after it until it is none of those ``taken``."""
    while name in taken:
        name += "_"
    return name
