"""Cox's partial likelihood with Efron's ties, from running sums over rows in order of time.

A row has the risk r = weight * exp(eta). The k-th of d events at one time, from k = 0, is compared
with all rows still at risk, less k / d of each of the d. With S the total risk of that set and v
the mean weight of the d, the event adds v / S to the baseline hazard, and

    log partial likelihood = sum over the events of (weight * eta - v * log(S))

A row's score is weight * event - r * H, where H is the baseline hazard that it has met. That is the
score of a Poisson count whose offset is log(H).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.serialization import Stored


def latest_first(time: Vector, event: Vector) -> Integers:
    """Return the rows from the latest. At one time, the censored ones come before the events."""
    censored_first = np.argsort(event > 0, kind="stable")
    return censored_first[np.argsort(-time[censored_first], kind="stable")]


class Hazards(NamedTuple):
    """Each row's ``risks`` r and the hazard H that it ``met``, and each event's ``totals`` S.

    ``loss`` is minus the log partial likelihood, less that of a perfect fit without ties.
    """

    risks: Vector
    met: Vector
    totals: Vector
    loss: float


@dataclass(frozen=True, eq=False)
class Baseline(Stored):
    """The cumulative ``hazard`` where eta is 0, by each of some rising ``times``.

    The last time is the end of the follow-up.
    """

    times: Vector
    hazard: Vector

    def by(self, time: float) -> float:
        """Return the cumulative hazard up to and including a time."""
        passed = int(np.searchsorted(self.times, time, side="right"))
        return float(self.hazard[passed - 1]) if passed else 0.0


class RiskSets:
    """Who is at risk at each event, among some ``rows`` of a table that come ``latest_first``.

    A row may be there twice, as in a resample. Its arrays follow ``rows``, or else ``events``,
    which are the positions among those of the rows that end in one.
    """

    def __init__(self, time: Vector, event: Vector, weight: Vector, rows: Integers) -> None:
        self._table, self.rows, self.weight = (time, event, weight), rows, weight[rows]
        self.events = np.flatnonzero(event[rows])
        self.event_weight, self._times = self.weight[self.events], time[rows[self.events]]
        self._firsts = np.flatnonzero(np.diff(self._times, prepend=np.nan))  # Of each tie.
        self._counts = np.diff(self._firsts, append=len(self.events))
        self._has_ties = len(self._firsts) < len(self.events)
        self._tie_sizes = counts = self._counts.repeat(self._counts)
        self.tie_weight = self.tie_means(self.event_weight)
        starts = self.events[self._firsts].repeat(self._counts)
        self._gone, self._lasts = (self.events - starts) / counts, starts + counts - 1
        # A row is at risk at every event from this one on.
        self._first_met = np.cumsum(np.bincount(self._lasts + 1, minlength=len(rows) + 1))[:-1]
        self.perfect = -float(self.event_weight @ np.log(self.event_weight))

    @classmethod
    def of(cls, time: Vector, event: Vector, weight: Vector) -> "RiskSets":
        """Return the sets among all the rows that have any weight."""
        rows = latest_first(time, event)
        return cls(time, event, weight, rows[weight[rows] > 0])

    def with_copies(self, copies: Integers) -> "RiskSets":
        """Return the sets when each row of the table is taken so many times. No sort is needed."""
        return RiskSets(*self._table, self.rows.repeat(copies[self.rows]))

    def parts(self, length: int) -> Iterator[tuple[slice, slice, "RiskSets"]]:
        """Yield runs of about so many rows that split no tie, with their events and own sets."""
        is_edge = np.ones(len(self.rows), dtype=bool)
        is_edge[self.events[self._gone > 0]] = False
        edges = np.flatnonzero(is_edge)
        starts = edges[np.flatnonzero(np.diff(edges // length, prepend=-1))].tolist()
        for start, stop in zip(starts, [*starts[1:], len(self.rows)], strict=False):
            events = slice(*np.searchsorted(self.events, [start, stop]))
            yield slice(start, stop), events, RiskSets(*self._table, self.rows[start:stop])

    def _tie_totals(self, by_event: Matrix) -> Matrix:
        return np.add.reduceat(by_event, self._firsts, axis=-1).repeat(self._counts, axis=-1)

    def tie_means(self, by_event: Matrix) -> Matrix:
        """Return, for each event, the mean of the values of those at its time."""
        return self._tie_totals(by_event) / self._tie_sizes if self._has_ties else by_event

    def at_risk(self, by_row: Matrix) -> Matrix:
        """Return, for each event, the total of the rows' values in its set. Rows are last."""
        totals: Matrix = np.cumsum(by_row, axis=-1).take(self._lasts, axis=-1)
        if self._has_ties:
            totals -= self._gone * self._tie_totals(by_row.take(self.events, axis=-1))
        return totals

    def met(self, by_event: Matrix) -> Matrix:
        """Return, for each row, the total of the values of the events in whose sets it is."""
        from_here = np.zeros((*by_event.shape[:-1], len(self.events) + 1))
        np.cumsum(by_event[..., ::-1], axis=-1, out=from_here[..., -2::-1])
        totals = from_here.take(self._first_met, axis=-1)
        if self._has_ties:
            totals[..., self.events] -= self._tie_totals(self._gone * by_event)
        return totals

    def hazards(self, eta: Vector) -> Hazards:
        """Return the sums at a linear predictor of ``rows``."""
        risks = self.weight * np.exp(eta)
        totals = self.at_risk(risks)
        loss = self.tie_weight @ np.log(totals) - self.event_weight @ eta[self.events]
        return Hazards(
            risks, self.met(self.tie_weight / totals), totals, float(loss) + self.perfect
        )

    def in_table(self, by_row: Vector) -> Vector:
        """Return the total of the values of each row of the table, which is 0 if it is not here."""
        return np.asarray(np.bincount(self.rows, by_row, len(self._table[0])), dtype=np.float64)

    def baseline(self, eta: Vector) -> Baseline:
        """Return the baseline under a linear predictor of the table, as R's ``survfit`` has it."""
        steps = self.tie_weight / self.at_risk(self.weight * np.exp(eta[self.rows]))
        times = np.append(self._times[self._firsts[::-1]], self._table[0][self.rows[0]])
        hazard = np.cumsum(np.append(np.add.reduceat(steps, self._firsts)[::-1], 0))
        return Baseline(times, hazard)

    def with_baseline(self, eta: Vector) -> Vector:
        """Return a linear predictor of the table plus log(H): the log of each expected count."""
        met = np.zeros(len(eta))
        met[self.rows] = self.hazards(eta[self.rows]).met
        with np.errstate(divide="ignore"):
            return np.asarray(eta + np.log(met))
