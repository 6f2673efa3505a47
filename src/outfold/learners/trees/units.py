"""Standard units for the libraries that fit outfold's own trees and boosters.

Those libraries have absolute thresholds, such as the least impurity worth splitting, and do some
sums in single precision. So the response and the weights are brought near 1 before the fit, and
the answer is converted back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.learners.external.learner import FitInputs

ResponseKind: TypeAlias = Literal["real", "positive", "relative", "unitless"]
"""What a loss allows: a shift and a scale; a scale, under a log link or not; or neither."""

# Rounding to so many bits removes what a change of unit leaves in the last ones. Without that,
# splits that tie would be decided differently in each unit.
_BITS = 32
_WIDEST_RANGE = 1e15  # Largest over typical. Its square still fits in single precision.
# Trees split in single precision, which keeps seven digits and ties values within 1e-7.
_LEAST_RELATIVE_SPREAD, LARGEST_SINGLE = 1e-4, 1e30


@dataclass(frozen=True)
class ResponseUnits:
    """A library is given ``(y - centre) / scale``, and weights divided by ``weight``."""

    kind: ResponseKind
    centre: float = 0.0
    scale: float = 1.0
    weight: float = 1.0

    @classmethod
    def of(cls, training: FitInputs, kind: ResponseKind) -> "ResponseUnits":
        """Return the units in which a typical row has a weight and a response near 1."""
        y = training.y
        weights = np.ones(len(y)) if training.weight is None else training.weight
        mean_weight = float(weights.mean())
        match kind:
            case "real":
                centre, scale = centre_and_spread(y)
                return cls(kind, centre, scale, mean_weight)
            case "positive":  # For claims under exposure, this keeps one claim as the unit.
                return cls(kind, 0.0, _typical_size(y * weights / mean_weight), mean_weight)
            case "relative":  # LightGBM's percentage error treats any response below 1 as 1.
                return cls(kind, 0.0, float(np.abs(y[y != 0]).min(initial=1e100)), mean_weight)
        if training.has_shares:  # The unit is a typical row's count of the rarer outcome.
            return cls(kind, weight=_typical_size(weights * np.minimum(y, 1 - y)))
        return cls(kind, weight=mean_weight)

    def standardise(self, training: FitInputs) -> FitInputs:
        """Return the rows in these units. Weights that are all 1 become None."""
        y, weight = (training.y - self.centre) / self.scale, None
        if self.kind == "real":
            y = np.ldexp(np.round(np.ldexp(y, _BITS)), -_BITS)
        elif self.kind != "unitless":
            y = _rounded(y)
        if training.weight is not None or self.weight != 1:
            given = np.ones(len(y)) if training.weight is None else training.weight
            weight = _rounded(given / self.weight)
        return replace(training, y=y, weight=None if np.all(weight == 1) else weight)

    def restore(self, means: Matrix) -> Matrix:
        """Return standardised predictions in the response's own unit."""
        return means * self.scale + self.centre

    def of_margins(self) -> tuple[float, float]:
        """Return the factor and the shift that do what ``restore`` does, on the link's scale."""
        if self.kind == "positive":
            return 1.0, float(np.log(self.scale))
        return self.scale, self.centre

    def convert(
        self, options: Mapping[str, Any], powers: Mapping[str, tuple[float, float]]
    ) -> dict[str, Any]:
        """Return those of the user's options that have a unit, in these units.

        ``powers`` gives an option's unit as a power of the weight's and one of the response's.
        """
        return {
            name: options[name] / (self.weight**of_weight * self.scale**of_response)
            for name, (of_weight, of_response) in powers.items()
            if options.get(name)
        }


@dataclass(frozen=True, eq=False)
class ColumnUnits:
    """A centre and a scale for each column of a matrix."""

    centres: Vector
    scales: Vector

    @classmethod
    def of(cls, X: Matrix, kept: Sequence[int] = ()) -> "ColumnUnits":
        """Return units that a few extreme values do not move. The ``kept`` columns have none."""
        units = np.array([centre_and_spread(column[~np.isnan(column)]) for column in X.T])
        units[list(kept)] = 0, 1
        return cls(*units.T)

    def suit_single_precision(self) -> bool:
        """Return whether the columns keep their detail in single precision as they are."""
        sizes = np.abs(self.centres)
        is_resolved = self.scales >= _LEAST_RELATIVE_SPREAD * np.maximum(sizes, 1)
        return bool((is_resolved & (self.scales * _WIDEST_RANGE < LARGEST_SINGLE)).all())

    def __call__(self, X: Matrix) -> Matrix:
        return np.clip((X - self.centres) / self.scales, -LARGEST_SINGLE, LARGEST_SINGLE)


def centre_and_spread(values: Vector) -> tuple[float, float]:
    """Return the middle value, and the typical distance from it of those that differ.

    >>> centre_and_spread(np.array([5.0, 5.0, 5.0, 5.0, 7.0, 7.0, 9000.0]))
    (5.0, 2.0)
    """
    centre = _middle(values) if len(values) else 0.0
    return centre, _typical_size(values - centre)


def _typical_size(values: Vector) -> float:
    """Return the middle size of the values that are not zero; 1 if all are."""
    sizes = np.abs(values[values != 0])
    return max(_middle(sizes), float(sizes.max()) / _WIDEST_RANGE) if len(sizes) else 1.0


def _middle(values: Vector) -> float:
    """Return the upper median, which is one of the values, so whole numbers stay whole."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _rounded(values: Vector) -> Vector:
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.round(np.ldexp(fractions, _BITS)), exponents - _BITS))
