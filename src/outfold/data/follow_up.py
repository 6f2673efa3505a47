"""Censored times to an event, and their outcome by a horizon with the weights that make it fair.

A row that was censored before the horizon has no outcome, and weight 0. Any other stands for
1 / G(u) rows, where G is the Kaplan-Meier curve of censoring and u is just before the earlier of
its time and the horizon. At a tie, events come before censoring.
"""

from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Mask, RowIndex, Vector, totals_by


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's ``time``, its ``event`` as 1 or else 0 if censored, and its prior ``weight``.

    Risks are predicted for the time ``horizon``.
    """

    time: Vector
    event: Vector
    weight: Vector
    horizon: float

    def take(self, rows: RowIndex) -> "FollowUp":
        """Return the given rows."""
        return FollowUp(self.time[rows], self.event[rows], self.weight[rows], self.horizon)

    @property
    def outcomes(self) -> Vector:
        """Whether the event is known to have come by the horizon, as 1 or 0."""
        return self.event * (self.time <= self.horizon)

    @property
    def is_lost(self) -> Mask:
        """Whether each row was censored before the horizon."""
        return np.asarray((self.event == 0) & (self.time < self.horizon))

    def censoring_weights(self) -> Vector:
        """Return each row's weight as an outcome by the horizon. They total the prior weights.

        >>> time, event = np.array([1.0, 1, 2, 4]), np.array([1.0, 0, 1, 0])
        >>> FollowUp(time, event, np.ones(4), 3).censoring_weights().round(9).tolist()
        [1.0, 0.0, 1.5, 1.5]
        """
        times, places = np.unique(np.minimum(self.time, self.horizon), return_inverse=True)
        lost = totals_by(places, self.weight * self.is_lost, len(times))[:-1]
        later = np.cumsum(totals_by(places, self.weight, len(times))[::-1])[-2::-1]
        stands_for = np.cumprod(np.append(1, 1 + lost / later))
        return np.where(self.is_lost, 0, self.weight * stands_for[places])
