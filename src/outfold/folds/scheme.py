"""What every fold scheme offers, to outfold and to scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from outfold.arrays import Integers
from outfold.data.columns import is_text
from outfold.data.dataset import Dataset, Roles
from outfold.data.frames import attach, load_table
from outfold.data.names import Names
from outfold.data.periods import read_times
from outfold.data.prepare import prepare_rows
from outfold.data.table import Table
from outfold.errors import SplitError
from outfold.folds.folds import Folds


def with_time_zone(data: Dataset, table: Table) -> Dataset:
    """Return the rows with the zone of their time column, by which calendar periods are cut."""
    if data.roles.time is None or not data.dated:
        return data
    times = table.column(data.roles.time)
    if is_text(times):
        times = read_times(times.gather(data.features.rows).unique().cast(pl.String).to_list())
    return replace(data, time_zone=getattr(times.dtype, "time_zone", None))


class Scheme(ABC):
    """A way to split rows. It is also a scikit-learn splitter."""

    needs_time = False

    @abstractmethod
    def realise(self, data: Dataset, seed: int) -> Folds:
        """Return the folds for these rows."""

    def least_entries(self, rows: int) -> int:
        """Return how many held-out rows, over all splits, there are sure to be."""
        return 0

    def resolve(self, column_of: Callable[[str], str]) -> Self:
        """Return the scheme with the columns it names spelt as in the table."""
        return self

    def markers(self) -> tuple[str, ...]:
        """Return the columns that the scheme reads."""
        return ()

    def fold_columns(self) -> tuple[str, ...]:
        """Return the columns that assign folds, which ``.`` leaves out."""
        return self.markers()

    def inner(self, data: Dataset, count: int) -> "Scheme | None":
        """Return the scheme for tuning inside these folds, if the usual one will not do."""
        return None

    def latest_window(self, data: Dataset) -> Callable[[Dataset], Dataset] | None:
        """Return the step to the rows that a sliding window holds at the end; None for all."""
        return None

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Integers, Integers]]:
        """Yield training and held-out rows. ``Rolling`` takes ``groups`` as the times."""
        folds = self._realise_for(X, y, groups)
        for split in range(folds.count):
            yield folds.train(split), folds.held_out(split)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits."""
        if X is None:
            raise SplitError(f"The number of splits of {self} depends on the data. Pass X.")
        return self._realise_for(X, y, groups).count

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for ``groups``, when its metadata routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def _realise_for(self, X: Any, y: Any, groups: Any) -> Folds:
        size = X.shape[0] if hasattr(X, "shape") else len(X)
        table = load_table(X if self.markers() else {"row": np.arange(size)})
        y = None if np.ndim(y) > 1 and np.shape(y)[1] > 1 else y  # Several responses: no strata.
        table, response = attach(table, None, "y", np.zeros(size) if y is None else y)
        roles = Roles(response)
        if groups is not None or self.needs_time:
            table, name = attach(
                table, None, "groups", np.arange(size) if groups is None else groups
            )
            roles = replace(roles, time=name) if self.needs_time else replace(roles, group=name)
        scheme = self.resolve(Names(table.frame.columns).resolve)
        as_classes = y is not None and table.column(response).n_unique() == 2
        data, dropped = prepare_rows(
            table, roles, (), markers=scheme.markers(), as_classes=as_classes
        )
        if dropped.total:
            raise SplitError(f"y is missing in {dropped.total:,} rows. Remove them first.")
        return scheme.realise(with_time_zone(data, table), 0)
