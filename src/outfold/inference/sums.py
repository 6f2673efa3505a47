"""The small sums from which every interval is made."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Vector, row_blocks, totals_by, uniform

MOST_BLOCKS = 10
"""Time is cut into no more, so that each block is long beside the errors' correlation."""
_FEW_UNITS = 5  # A variance that rests on fewer can be halved by removing one or two of them.
_DOMINANT_MULTIPLE = 15  # Of the mean loss. One squared normal error in 9,000 is so large.
_DOMINANT_SHARES = 0.02, 0.7
"""A unit with less of the loss hardly moves the mean. One with more rules even a small sample."""
_LEAST_SHARE_LEFT = 1e-9  # Avoids dividing by zero where one unit has all the weight.


@dataclass(frozen=True, eq=False)
class SplitSums:
    """The held-out weight and the weighted loss of each split, or of each block of time."""

    weights: Vector
    totals: Vector

    def __add__(self, other: "SplitSums") -> "SplitSums":
        return SplitSums(self.weights + other.weights, self.totals + other.totals)

    @cached_property
    def means(self) -> Vector:
        """Each split's mean loss."""
        with np.errstate(all="ignore"):
            return self.totals / self.weights

    @cached_property
    def mean(self) -> float:
        """The pooled mean loss."""
        with np.errstate(all="ignore"):
            return float(self.totals.sum() / self.weights.sum())

    def in_blocks(self) -> "SplitSums":
        """Return the sums of at most ``MOST_BLOCKS`` runs of consecutive splits."""
        count = len(self.weights)
        block = np.arange(count) * min(count, MOST_BLOCKS) // count
        return SplitSums(totals_by(block, self.weights), totals_by(block, self.totals))


class LargestUnit(NamedTuple):
    """The unit of greatest ``influence``, with its part of the mean loss and its first row."""

    influence: float
    loss: float
    row: int


@dataclass(frozen=True, eq=False)
class Influences:
    """Sums over independent units, rows or whole groups, of their influence on a weighted mean.

    A unit of weight w and weighted loss u has the influence (u - mean * w) / W, where W is the
    total weight. ``powers`` has the count, and the sums of its squares, cubes and fourth powers.
    ``weights`` has those of w / W squared and cubed.
    """

    powers: Vector
    weights: Vector
    largest: LargestUnit

    @classmethod
    def of(
        cls,
        totals: Vector,
        units: "LossUnits",
        mean: float,
        weight: float,
        *,
        leave_out: bool = False,
    ) -> "Influences":
        """Return the sums, given each unit's u.

        With ``leave_out``, an influence is divided by 1 - w / W, as leaving its unit out would.
        """
        with np.errstate(all="ignore"):
            weights = np.ones(0) if units.weights is None else units.weights
            powers, top, largest = _power_sums(totals, weights, mean, weight, leave_out)
        shares = units.weight_powers / [weight**2, weight**3]
        unit = LargestUnit(largest, float(totals[top]) / weight, int(units.rows[top]))
        return cls(powers, shares, unit)

    def __add__(self, other: "Influences") -> "Influences":
        with np.errstate(all="ignore"):
            return Influences(
                self.powers + other.powers,
                self.weights + other.weights,
                max(self.largest, other.largest),
            )

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.powers[0])

    @property
    def variance(self) -> float:
        """The variance of the mean, were the units' losses independent."""
        return float(self.powers[1])

    @property
    def freedom(self) -> float:
        """How many units the variance rests on: (sum of squares)^2 / sum of fourth powers."""
        return float(self.powers[1] ** 2 / self.powers[3]) if 0 < self.powers[3] < np.inf else 1.0

    @property
    def effective_count(self) -> float:
        """The number of equal units whose spread would be as well known; ``count`` if all are.

        It is close to Satterthwaite's, for a variance that grows as weight to the power 1.5:
        halfway between a group of independent rows and a group of identical ones. With s = w / W,
        it is sum(s^2) / sum(s^3).
        """
        return float(self.weights[0] / self.weights[1])

    def dominant_share(self, mean: float) -> float | None:
        """Return the largest unit's share of the loss, if a few make nearly all of its variance.

        The limits let about one in fifty samples of squared normal errors through.
        """
        influence, total, _ = self.largest
        if not (mean > 0 and influence > 0 and self.freedom < _FEW_UNITS <= self.count):
            return None
        share, limit = total / mean, np.clip(_DOMINANT_MULTIPLE / self.count, *_DOMINANT_SHARES)
        return share if share > limit else None


def _power_sums(
    totals: Vector, weights: Vector, mean: float, weight: float, leave_out: bool
) -> tuple[Vector, int, float]:
    """Return ``Influences.powers``, and the position and size of the greatest influence."""
    powers, top, largest = np.zeros(4), 0, -np.inf
    for block in row_blocks(len(totals)):
        w = weights[block] if len(weights) else 1.0
        excess = totals[block] - mean * w
        excess *= (
            1 / np.maximum(weight - w, _LEAST_SHARE_LEFT * weight) if leave_out else 1 / weight
        )
        squares, greatest = excess * excess, int(excess.argmax())
        powers += np.array([len(excess), squares.sum(), squares @ excess, squares @ squares])
        if excess[greatest] > largest:
            top, largest = block.start + greatest, float(excess[greatest])
    return powers, top, largest


BUNDLES = 211  # A prime, so that no regular pattern in the rows' order lines up with it.
SKETCH_SIZE = 256  # A sketch then gives a correlation to within about 0.06.


@dataclass(frozen=True, eq=False)
class LossUnits:
    """Entries gathered into independent units. Without ``codes``, each entry is one.

    ``rows`` has each unit's first row of the input, and ``entry_weights`` is None if all are 1.
    """

    codes: Integers | None
    rows: Integers
    entry_weights: Vector | None

    def totals(self, values: Vector) -> Vector:
        """Return each unit's total."""
        return values if self.codes is None else totals_by(self.codes, values)

    @cached_property
    def weights(self) -> Vector | None:
        """Each unit's weight; None if all are 1."""
        if self.codes is None:
            return self.entry_weights
        return np.bincount(self.codes, self.entry_weights).astype(np.float64)

    @cached_property
    def weight_powers(self) -> Vector:
        """The sums of the units' weights squared and cubed."""
        if self.weights is None:
            return np.full(2, float(len(self.rows)))
        squares = np.square(self.weights)
        return np.array([squares.sum(), squares @ self.weights])

    def sketch(self, totals: Vector, mean: float) -> Vector:
        """Return the units' deviations from ``mean``, hashed into a few sums with random signs.

        Two sketches have about the inner product of the deviations, whatever the order of the
        rows, so they give a covariance with no pass that holds every model. Sketches add.
        """
        return self._signed_sums(totals) - mean * self._sketch_of_weights

    def _signed_sums(self, totals: Vector) -> Vector:
        sums = totals_by(self._sketch_codes, totals, 2 * SKETCH_SIZE)
        return sums[:SKETCH_SIZE] - sums[SKETCH_SIZE:]

    @cached_property
    def _sketch_codes(self) -> Integers:
        codes = np.empty(len(self.rows), np.int16)
        for block in row_blocks(len(codes)):
            codes[block] = uniform(self.rows[block], 0) * (2 * SKETCH_SIZE)
        return codes

    @cached_property
    def _sketch_of_weights(self) -> Vector:
        return self._signed_sums(np.ones(len(self.rows)) if self.weights is None else self.weights)

    @cached_property
    def _bundle_codes(self) -> Integers | None:
        if self.codes is not None:
            # Groups may start at any regular step, so each run of rows begins at a random bundle.
            turns = (uniform(self.rows // BUNDLES, 0) * BUNDLES).astype(np.intp)
            return (self.rows + turns) % BUNDLES
        in_order = self.rows[-1] == len(self.rows) - 1 and (np.diff(self.rows) > 0).all()
        return None if in_order else self.rows % BUNDLES

    def bundled(self, totals: Vector) -> Vector:
        """Return the units' totals in a fixed number of bundles, which can be resampled."""
        if self._bundle_codes is not None:
            return totals_by(self._bundle_codes, totals, BUNDLES)
        whole = len(totals) - len(totals) % BUNDLES
        sums: Vector = totals[:whole].reshape(-1, BUNDLES).sum(axis=0)
        sums[: len(totals) - whole] += totals[whole:]
        return sums

    @cached_property
    def bundle_weights(self) -> Vector:
        """Each bundle's weight."""
        return self.bundled(np.ones(len(self.rows)) if self.weights is None else self.weights)
