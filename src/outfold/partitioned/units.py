"""Sums over independent units. A group, or a time, may lie in any number of partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from outfold.arrays import Matrix, Vector, totals_by
from outfold.data.dataset import Dataset
from outfold.errors import SplitError, counted
from outfold.partitioned.fold_rules import FoldRule, unit_keys
from outfold.partitioned.passes import KEY, Rows
from outfold.partitioned.predicting import HeldOutRows, SplitFits
from outfold.stats.loss import Loss
from outfold.stats.scores import HeldOut
from outfold.stats.sums import PowerSums
from outfold.stats.units import BUNDLES, unit_of


class UnitSums(NamedTuple):
    """``powers`` has each model's sums by repeat, and labels a unit by its first row.

    ``bundles`` has a line of weights, then one of losses for each model. ``sizes`` counts the
    units in each fold of each repeat.
    """

    powers: tuple[tuple[PowerSums, ...], ...]
    bundles: Matrix
    sizes: Matrix


@dataclass(frozen=True, eq=False)
class UnitPass:
    """Sums each model's losses about its centre, or its differences from ``other``'s."""

    rule: FoldRule
    loss: Loss
    models: Sequence[SplitFits]
    centres: Sequence[float]
    other: SplitFits | None = None

    def run(self, rows: Rows, columns: Sequence[str]) -> UnitSums:
        """Return the sums over all partitions."""
        if unit_of(self.rule.shape, rows.stand_in) == "row":
            return UnitSums(*rows.total(columns, self._of_rows))
        return UnitSums(*rows.total_by_key(columns, self._tabulate, self._of_bucket))

    def _of_rows(self, data: Dataset) -> tuple[Any, ...] | None:
        lines = self._tabulate(data)
        return self._summarise(lines) if len(lines[KEY]) else None

    def _of_bucket(self, lines: Mapping[str, Any]) -> tuple[Any, ...]:
        return self._summarise(_by_key(lines))

    def _tabulate(self, data: Dataset) -> dict[str, Any]:
        """Return a line for each unit that is held out, with its weighted loss in each repeat."""
        folds, by_row = self.rule.folds(data), unit_of(self.rule.shape, data) == "row"
        held_out, entries = HeldOut(data, folds, self.loss), HeldOutRows(data, folds)
        rows = folds.entry_rows[: len(folds.entry_rows) // folds.repeats]
        lines = {
            KEY: (data.features.rows if by_row else unit_keys(data))[rows],
            "first row": data.features.rows[rows],
            "weight": data.weight[rows],
        }
        for repeat, partition in enumerate(folds.partitions if folds.exhaustive else ()):
            lines[f"first fold {repeat}"] = partition.labels
        base = 0.0 if self.other is None else held_out.losses(entries.predicted(self.other))
        for at, fits in enumerate(self.models):
            weighted = held_out.weight * (held_out.losses(entries.predicted(fits)) - base)
            repeats = weighted.reshape(folds.repeats, len(rows))
            for repeat, own in enumerate(repeats if self.other is None else [repeats.mean(0)]):
                lines[f"loss {at} {repeat}"] = own
        return lines if by_row and folds.kind != "rolling" else _by_key(lines)

    def _summarise(self, units: Mapping[str, Any]) -> tuple[Any, ...]:
        shape, weight, first_row = self.rule.shape, units["weight"], units["first row"]
        repeats = range(shape.repeats if self.other is None else 1)

        def power_sums(totals: Vector, centre: float) -> PowerSums:
            sums = PowerSums.of(totals, weight, centre)
            return replace(sums, largest=(*sums.largest[:2], int(first_row[sums.largest[2]])))

        bundle, powers = first_row % BUNDLES, []
        bundles = [totals_by(bundle, weight, BUNDLES)]
        for at, centre in enumerate(self.centres):
            totals = [units[f"loss {at} {repeat}"] for repeat in repeats]
            powers.append(tuple(power_sums(own, centre) for own in totals))
            bundles.append(totals_by(bundle, np.mean(totals, axis=0), BUNDLES))
        sizes = [
            np.bincount(units[f"first fold {repeat}"], minlength=partition.count)
            for repeat, partition in enumerate(shape.partitions if shape.exhaustive else ())
        ]
        return tuple(powers), np.array(bundles), np.array(sizes, dtype=np.float64)


def _by_key(lines: Mapping[str, Any]) -> dict[str, Any]:
    """Return a line for each key: the least of columns named ``first ...``, and sums of others."""
    if not len(lines[KEY]):
        return dict(lines)
    # Sorting by row as well makes the sums the same in whatever order the lines arrived.
    order = np.lexsort([lines["first row"], lines[KEY]])
    keys = lines[KEY][order]
    starts = np.append(0, np.flatnonzero(keys[1:] != keys[:-1]) + 1)
    least = {name for name in lines if name == KEY or name.startswith("first")}
    return {
        name: (np.minimum if name in least else np.add).reduceat(own[order], starts)
        for name, own in lines.items()
    }


def require_whole_groups(rows: Rows, rule: FoldRule, column: str) -> None:
    """Refuse a fold column that puts rows of one group, in any partitions, in different folds."""
    if split := int(rows.total_by_key((), partial(_folds_by_group, rule), _count_split_groups)):
        raise SplitError(
            f"Column {column!r} splits {counted(split, 'group')} of {rows.loader.roles.group!r} "
            "between folds. Give each group one fold, use --folds 10, or leave out --group."
        )


def _folds_by_group(rule: FoldRule, data: Dataset) -> dict[str, Any]:
    labels = rule.labels(data, 0).astype(np.int32)
    lines = {"first row": data.features.rows, "first up": labels, "first down": -labels}
    return _by_key({KEY: data.group, **lines})


def _count_split_groups(lines: Mapping[str, Any]) -> int:
    groups = _by_key(lines)
    return int(np.count_nonzero(groups["first up"] + groups["first down"]))
