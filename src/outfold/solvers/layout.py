"""Rearranging a design for quicker passes: small factors crossed, and a long one put last."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from outfold.arrays import Matrix
from outfold.solvers.column_map import ColumnMap
from outfold.solvers.design import COMPILED_FROM, Coded, Design

_MOST_COMBINATIONS = 256
_WIDEST_TO_CROSS = 1_500  # Beyond this, mapping each Hessian back costs more than it saves.
_LONG_FROM, _LONG_FROM_CELLS = 150, 300_000


@dataclass(frozen=True)
class Layout:
    """Runs of a design, by position: ``groups`` that become one run each, and the ``long`` one.

    A row then needs one lookup for a whole group. No row may be at a run's last, spare column.
    """

    groups: tuple[tuple[int, ...], ...] = ()
    long: int | None = None

    @classmethod
    def of(cls, design: Design, rows: int, may_be_long: Collection[int]) -> "Layout":
        """Return the layout for so many rows. ``may_be_long`` has the first columns of runs."""
        widths = {at: run.width for at, run in enumerate(design.coded) if run.values is None}
        eligible = [at for at in widths if design.coded[at].start in may_be_long]
        long = max(eligible, key=widths.__getitem__, default=None) if design.intercept else None
        if long is not None and (
            widths[long] < _LONG_FROM or rows * widths[long] < _LONG_FROM_CELLS
        ):
            long = None
        narrow = design.width - (0 if long is None else widths.pop(long))
        groups: list[list[int]] = []
        if rows * design.width > COMPILED_FROM and narrow <= _WIDEST_TO_CROSS:
            for at in sorted(widths, key=widths.__getitem__):
                if (
                    groups
                    and prod(widths[one] - 1 for one in (*groups[-1], at)) <= _MOST_COMBINATIONS
                ):
                    groups[-1].append(at)
                else:
                    groups.append([at])
        return cls(tuple(tuple(group) for group in groups if len(group) > 1), long)

    def _units(self, design: Design) -> list[list[Coded] | int]:
        """Return, in their new order, each numeric column and each group of runs."""
        apart = {at for group in self.groups for at in group} | {self.long}
        alone = [(at,) for at in range(len(design.coded)) if at not in apart]
        by_start: dict[int, list[Coded] | int] = {at: at for at in design.numeric_columns.tolist()}
        for group in (*self.groups, *alone):
            by_start[design.coded[group[0]].start] = [design.coded[at] for at in group]
        return [by_start[start] for start in sorted(by_start)]

    def apply(self, design: Design) -> Design:
        """Return the rearranged design, Z."""
        if not self.groups and self.long is None:
            return design
        width, coded, moved = 0, list[Coded](), np.zeros(design.width, dtype=np.intp)
        for unit in [
            *self._units(design),
            *([] if self.long is None else [[design.coded[self.long]]]),
        ]:
            if isinstance(unit, int):
                moved[unit], width = width, width + 1
            else:
                coded.append(replace(_crossed(unit), start=width))
                width += coded[-1].width
        changes: dict[str, Any] = {"dense_at": moved[design.dense_at], "coded": tuple(coded)}
        return replace(design, width=width, ends_long=self.long is not None, **changes)

    def column_map(self, design: Design) -> ColumnMap:
        """Return the map from the columns of ``design`` onto the rearranged ones."""
        long = None if self.long is None else design.coded[self.long].span
        if not self.groups:
            return ColumnMap(design, None, long)
        narrow = np.delete(np.arange(design.width), long or slice(0))
        identity = np.zeros((design.width, len(narrow)))
        identity[narrow, np.arange(len(narrow))] = 1
        return ColumnMap(design, self.rearranged(design, identity), long)

    def rearranged(self, design: Design, matrix: Matrix) -> Matrix:
        """Return rows for Z's columns, bar any long ones, given rows for those of ``design``."""
        parts = []
        for unit in self._units(design):
            if isinstance(unit, int):
                parts.append(matrix[unit : unit + 1])
            elif len(unit) == 1:
                parts.append(matrix[unit[0].span])
            else:
                crossed = np.zeros((1, *matrix.shape[1:]))
                for run in unit:
                    sums = crossed[:, None] + matrix[run.span][:-1]
                    crossed = sums.reshape(-1, *matrix.shape[1:])
                parts.append(crossed)
        return np.concatenate(parts)


def _crossed(runs: Sequence[Coded]) -> Coded:
    if len(runs) == 1:
        return runs[0]
    codes = np.zeros(len(runs[0].codes), np.uint8)
    for run in runs:
        codes = codes * np.uint8((run.width - 1) % 256) + run.codes.astype(np.uint8, copy=False)
    return Coded(0, prod(run.width - 1 for run in runs), codes)
