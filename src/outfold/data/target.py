"""The response to fit, and what follows from its kind: a number, classes or a time to an event.

Other code asks the kind what it needs, such as the shape of a prediction, and never counts the
classes. A new kind of response is a new subclass of ``TargetKind``.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from outfold.base.arrays import Mask, RowIndex, Vector, totals_by
from outfold.data.columns import Column, Factor

# Dividing a count by its exposure and multiplying back rounds twice, by 2e-16 at most each time.
_ROUNDING = 4e-16


@dataclass(frozen=True)
class TargetKind:
    """What follows from the kind of a response. The defaults suit a prediction of one mean."""

    classes: tuple[str, ...] = ()
    """The labels, in which the response holds positions. A number has none."""

    predicts_one_number: ClassVar[bool] = True
    """Whether a row's prediction is one mean or chance. Offsets, rankings and lift need that."""
    is_stratified: ClassVar[bool] = False
    """Whether folds balance the response unless told otherwise."""
    may_be_priced: ClassVar[bool] = True
    """Whether a prediction can serve as a price, so that it matters whose would change."""

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return ()

    @property
    def free_predictions(self) -> int:
        """How many numbers in a row's prediction vary freely, given that chances add to 1."""
        return 1

    @property
    def event(self) -> str | None:
        """The class whose chance is predicted, if there is just one such class."""
        return None

    def allows_family(self, family: str) -> bool:
        """Return whether a family of that name can model the response."""
        return True

    def default_loss(self, family: str, *, family_was_named: bool) -> str | None:
        """Return the name of the loss to use unasked, or None for the family's deviance."""
        return "log_loss" if family == "binomial" and not family_was_named else None

    def outcomes(self, response: Vector) -> list[Vector]:
        """Return, for each number in a prediction, the observed values whose mean it predicts."""
        return [response]

    def mean(self, response: Vector, weight: Vector) -> Vector:
        """Return the best prediction that uses no predictor, of shape ``prediction_shape``."""
        return np.asarray(np.average(response, weights=weight))

    def prediction_columns(self, name: str, predicted: Vector) -> dict[str, Vector]:
        """Return a model's predictions as the columns of a table, by heading."""
        return {name: predicted}


class Quantity(TargetKind):
    """An amount, a count, a rate or a share of events."""


class TwoClasses(TargetKind):
    """An event or not, held as 1 or 0. Some rows alone, such as a partition, may show one label."""

    is_stratified = True

    @property
    def event(self) -> str | None:
        return self.classes[1] if self.classes[1:] else None


class TimeToEvent(TwoClasses):
    """A censored time, held as whether the event came by a horizon, under censoring weights."""

    may_be_priced = False

    def default_loss(self, family: str, *, family_was_named: bool) -> str | None:
        return "brier"


class SeveralClasses(TargetKind):
    """One of three or more classes. A prediction holds the chance of each."""

    predicts_one_number = False
    may_be_priced = False
    is_stratified = True

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    @property
    def free_predictions(self) -> int:
        return len(self.classes) - 1

    def allows_family(self, family: str) -> bool:
        return family == "binomial"

    def default_loss(self, family: str, *, family_was_named: bool) -> str | None:
        return "log_loss"

    def outcomes(self, response: Vector) -> list[Vector]:
        return [1.0 * (response == position) for position in range(len(self.classes))]

    def mean(self, response: Vector, weight: Vector) -> Vector:
        by_class = np.bincount(response.astype(np.intp), weight, len(self.classes))
        return np.asarray(by_class / by_class.sum())

    def prediction_columns(self, name: str, predicted: Vector) -> dict[str, Vector]:
        by_class = zip(self.classes, predicted.T, strict=True)
        return {f"{name}:{label}": chances for label, chances in by_class}


def target_kind(classes: Iterable[Any]) -> TargetKind:
    """Return the kind of a response with these labels. With none, it is a number.

    >>> target_kind([]).prediction_shape, target_kind("abc").prediction_shape
    ((), (3,))
    >>> target_kind(["no", "yes"]).event
    'yes'
    """
    labels = tuple(classes)
    if not labels:
        return Quantity()
    return SeveralClasses(labels) if len(labels) > 2 else TwoClasses(labels)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's ``time``, its ``event`` as 1 or else 0 if censored, and its prior ``weight``.

    Risks are predicted for the time ``horizon``. A row that was censored before it has no outcome,
    and weight 0. Any other stands for 1 / G(u) rows, where G is the Kaplan-Meier curve of censoring
    and u is just before the earlier of its time and the horizon. At a tie, events come first.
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


@dataclass(frozen=True, eq=False)
class Target:
    """A response to fit: numbers, rates under an ``exposure``, or positions among classes.

    ``weight`` is the exposure times the prior weight.
    """

    values: Vector
    weight: Vector
    exposure: Vector | None = None
    kind: TargetKind = field(default_factory=Quantity)
    follow_up: FollowUp | None = None
    """What a time to an event has besides its outcome by the horizon."""

    def take(self, rows: RowIndex, exposure: Vector | None) -> "Target":
        """Return the given rows, whose ``exposure`` has already been taken."""
        follow_up = self.follow_up and self.follow_up.take(rows)
        return Target(self.values[rows], self.weight[rows], exposure, self.kind, follow_up)

    @classmethod
    def of_totals(cls, totals: Vector, prior_weight: Vector, exposure: Vector | None) -> "Target":
        """Return the target for totals over some exposure."""
        if exposure is None:
            return cls(totals, prior_weight)
        return cls(totals / exposure, prior_weight * exposure, exposure)

    @property
    def times(self) -> Vector | None:
        """When each row's follow-up ended, if the response is a time to an event."""
        return None if self.follow_up is None else self.follow_up.time

    @property
    def prior_weight(self) -> Vector:
        """The weight without the exposure."""
        return self.weight if self.exposure is None else self.weight / self.exposure

    @property
    def totals(self) -> Vector:
        """The response as it was given. Counts come back as whole numbers."""
        if self.exposure is None:
            return self.values
        totals = self.values * self.exposure
        whole = np.round(totals)
        return np.where(np.abs(totals - whole) <= _ROUNDING * np.abs(whole), whole, totals)

    @property
    def observed(self) -> Vector:
        """The ``totals``, with NaN for a row that was censored before it had an outcome."""
        if self.follow_up is None:
            return self.totals
        return np.where(self.follow_up.is_lost, np.nan, self.values)

    @property
    def strata(self) -> Column:
        """The column that stratified folds balance: the classes, or else the totals."""
        if self.kind.classes:
            classes = self.values if self.follow_up is None else self.follow_up.event
            return Factor(classes.astype(np.intp), self.kind.classes)
        return self.totals

    def mean(self) -> Vector:
        """Return the best prediction that uses no predictor: the mean, or each class's share."""
        return self.kind.mean(self.values, self.weight)
