"""Matching the column names that users type to those in the table."""

from collections.abc import Iterable

from outfold.errors import DataError, list_some, shorten, suggest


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
            raise DataError(f"There is no column {shorten(name)!r}. {suggest(name, self.columns)}")
        return column
