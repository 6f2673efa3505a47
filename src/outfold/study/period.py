"""The stretch of time that folds in time order score, which is all that a result can claim."""

from dataclasses import dataclass

import numpy as np

from outfold.data.columns import value_name
from outfold.stats.intervals import quantile
from outfold.stats.periods import MOSTLY_BLOCKS, block_statistics
from outfold.stats.sums import SplitSums
from outfold.stats.units import Entries, design_of, time_of
from outfold.study.schema import Note, Period
from outfold.study.scored import Scored
from outfold.study.short_names import quoted

_DISAGREEMENT_P = 0.01  # Strict, since the test takes every period to be as noisy as the others.


@dataclass(frozen=True)
class _Ends:
    """The earliest and the latest scored time, each with a row of the input that has it."""

    first: tuple[float, int]
    last: tuple[float, int]

    def __add__(self, other: "_Ends") -> "_Ends":
        return _Ends(min(self.first, other.first), max(self.last, other.last))


def scored_period(scored: Scored) -> Period | None:
    """Return the period, as the data spells its times; None unless the folds follow time."""
    study, folds = scored.study, scored.study.folds
    if design_of(folds, study.data) != "ordered":
        return None
    if folds.names is not None:
        return Period(first=folds.names[0].split(" to ")[0], last=folds.names[-1].split(" to ")[-1])
    ends: _Ends = scored.reader.reduce((), _ends)
    rows = [ends.first[1], ends.last[1]]
    if (time := study.data.roles.time) is None:
        return Period(first=f"row {rows[0]:,}", last=f"row {rows[1]:,}")
    first, last = map(value_name, study.values_at(time, rows))
    return Period(first=first, last=last)


def _ends(entries: Entries) -> _Ends | None:
    if not len(held_out := entries.folds.entry_rows):
        return None
    times, rows = time_of(entries.data)[held_out], entries.data.features.rows[held_out]
    first, last = ((float(times[at]), int(rows[at])) for at in (times.argmin(), times.argmax()))
    return _Ends(first, last)


def period_notes(scored: Scored) -> list[Note]:
    """Return a note if the leading comparison differs between periods, and some do not show it.

    An interval that rests on blocks of time has allowed for that. One that rests on rows has not.
    """
    times, reference, study = scored.times, scored.baseline, scored.study
    measured, time = scored.measured(study.setting.loss), study.data.roles.time
    if times is None or time is None or not 0 < times.block_share < MOSTLY_BLOCKS:
        return []
    if measured.sampling is None or reference not in scored.ranked or len(scored.ranked) < 2:
        return []
    rival = next(index for index in scored.ranked if index != reference)
    units = measured.units(reference)[rival].paired
    if not units or not units[0].variance > 0:
        return []
    leader, follower = (index for index in scored.ranked if index in (reference, rival))
    sums = measured.blocks([leader, follower], times.block_starts)
    gaps = SplitSums(sums[leader].weights, sums[follower].totals - sums[leader].totals)
    leads, p_value = block_statistics(gaps, units[0])
    if not (p_value < _DISAGREEMENT_P and np.nanmin(leads) < quantile(measured.sampling.level)):
        return []

    def period(block: int) -> str:
        positions = times.blocks[block]
        rows = times.rows[[positions[0], positions[-1]]].tolist()
        return " to ".join(dict.fromkeys(map(value_name, study.values_at(time, rows))))

    names = [candidate.name for candidate in study.candidates]
    message = (
        f"The periods disagree by more than chance: {quoted([names[leader]], names)} leads "
        f"{quoted([names[follower]], names)} in {period(int(np.nanargmax(leads)))}, but "
        f"{'trails it' if np.nanmin(leads) < 0 else 'not clearly'} in "
        f"{period(int(np.nanargmin(leads)))}. The verdict is for all the periods together. Look "
        "for what changed before you rely on it."
    )
    return [Note(code="periods_disagree", message=message)]
