"""A table as loaded, before any column has a role."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class Table:
    """Typed columns, with what was learned while loading them.

    A column in ``faults`` could not be read safely. Its message is raised only if a study uses
    that column, so a stray cell elsewhere does not stop the work.
    """

    frame: pl.DataFrame
    faults: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def column(self, name: str) -> pl.Series:
        """Return a column without its name, which polars would read as a pattern if ``^a.*$``."""
        return self.frame.get_column(name).alias("")
