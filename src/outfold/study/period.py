"""The stretch of time that folds in time order score, which is all that a result can claim."""

from dataclasses import dataclass

from outfold.data.columns import value_name
from outfold.stats.units import Entries, design_of, time_of
from outfold.study.schema import Period
from outfold.study.scored import Scored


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
