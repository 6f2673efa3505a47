"""Rows with their roles. Taking a subset carries every role along."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from outfold.base.arrays import Integers, RowIndex, Vector
from outfold.base.serialization import Stored
from outfold.data.columns import Column
from outfold.data.target import Target, TargetKind, TimeToEvent, TwoClasses


@dataclass(frozen=True)
class Roles(Stored):
    """The names of the columns that have a role."""

    response: str
    weight: str | None = None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None
    duration: str | None = None
    """How long each row was followed, if the response is an event that may be censored."""

    @property
    def outcomes(self) -> set[str]:
        """The columns without which a row has no outcome."""
        return {self.response, self.duration or self.response}

    def columns(self) -> dict[str, str]:
        """Return the column of each role that is filled."""
        return {role: name for role, name in vars(self).items() if name is not None}


@dataclass(frozen=True, eq=False)
class Features:
    """What a fitted model may see of some rows: never their response.

    ``rows`` holds positions in the input. ``incomplete`` names the numeric columns that may hold
    NaN, to be filled from the training rows, and ``dates`` those that count days since 1970.
    ``memo`` keeps what was derived from these very rows.
    """

    columns: Mapping[str, Column]
    rows: Integers
    exposure: Vector | None = None
    incomplete: frozenset[str] = frozenset()
    dates: frozenset[str] = frozenset()
    memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.columns, self.rows, self.exposure, self.incomplete, self.dates)

    def take(self, rows: RowIndex) -> "Features":
        """Return the given rows."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        exposure = None if self.exposure is None else self.exposure[rows]
        return Features(columns, self.rows[rows], exposure, self.incomplete, self.dates)

    def select(self, names: Iterable[str]) -> "Features":
        """Return only the named columns."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def with_columns(self, columns: Mapping[str, Column]) -> "Features":
        """Return the rows with columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows to fit on: their predictors, their response, and the columns that folds read.

    Attributes:
        target: The response with its weights. Its exposure is also that of the ``features``.
        group: A code for each row's group.
        dated: Whether ``time`` counts days since 1970, on the clock of any ``time_zone``.
        markers: The columns that the fold scheme reads.
        lag_periods: In a study with lags, each row's period as they count it.
    """

    features: Features
    target: Target
    roles: Roles
    group: Integers | None = None
    time: Vector | None = None
    dated: bool = False
    markers: Mapping[str, Column] = field(default_factory=dict)
    time_zone: str | None = None
    lag_periods: Integers | None = None

    def __len__(self) -> int:
        return len(self.target.values)

    @property
    def response(self) -> Vector:
        """The values to fit: numbers, rates under an exposure, or positions in ``classes``."""
        return self.target.values

    @property
    def weight(self) -> Vector:
        """The exposure times the prior weight."""
        return self.target.weight

    @property
    def kind(self) -> TargetKind:
        """The kind of the response, which says what follows from it."""
        return self.target.kind

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of the response; none if it is a number."""
        return self.target.kind.classes

    @property
    def weighted(self) -> bool:
        """Whether the rows have a weight, an exposure or censoring weights."""
        return self.is_censored or self.roles.weight is not None or self.roles.exposure is not None

    @property
    def is_censored(self) -> bool:
        """Whether the weights make up for censoring, so that some may be zero."""
        return isinstance(self.kind, TimeToEvent)

    @property
    def prior_weight(self) -> Vector:
        """The weight without the exposure."""
        return self.target.prior_weight

    @property
    def totals(self) -> Vector:
        """The response as it was given."""
        return self.target.totals

    def with_response(self, values: Vector, kind: TargetKind | None = None) -> "Dataset":
        """Return the same rows with other values of the response, of the same kind by default."""
        return replace(self, target=replace(self.target, values=values, kind=kind or self.kind))

    def with_weight(self, weight: Vector) -> "Dataset":
        """Return the same rows with other weights, which include any exposure."""
        return replace(self, target=replace(self.target, weight=weight))

    def with_target(self, target: Target, roles: Roles | None = None) -> "Dataset":
        """Return the same rows with another response, and with the ``roles`` that name it."""
        features = self.features
        if target.exposure is not features.exposure:
            features = replace(features, exposure=target.exposure)
        return replace(self, features=features, target=target, roles=roles or self.roles)

    def as_training(self) -> "Dataset":
        """Return the rows with any censoring weights learned from them alone."""
        if self.target.follow_up is None or not self.is_censored:
            return self
        return self.with_weight(self.target.follow_up.censoring_weights())

    def with_whole_follow_up(self) -> "Dataset":
        """Return a time to an event as Cox's model fits it: every event, and the prior weights."""
        follow_up, kind = self.target.follow_up, TwoClasses(("censored", "event"))
        assert follow_up is not None
        return self.with_target(Target(follow_up.event, follow_up.weight, None, kind, follow_up))

    def take(self, rows: RowIndex) -> "Dataset":
        """Return the given rows, with all their roles."""
        features = self.features.take(rows)
        return replace(
            self,
            features=features,
            target=self.target.take(rows, features.exposure),
            group=None if self.group is None else self.group[rows],
            time=None if self.time is None else self.time[rows],
            lag_periods=None if self.lag_periods is None else self.lag_periods[rows],
            markers={name: column[rows] for name, column in self.markers.items()},
        )

    def select(self, names: Iterable[str]) -> "Dataset":
        """Return the rows with only the named predictors."""
        return replace(self, features=self.features.select(names))
