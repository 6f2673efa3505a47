"""The small sums from which every interval is made. Those of separate rows add with ``+``."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from outfold.arrays import Vector, totals_by

MOST_BLOCKS = 10
_CHUNK = 131_072  # Small enough that its powers stay in the processor's cache.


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
        return self.totals / self.weights

    @cached_property
    def mean(self) -> float:
        """The pooled mean loss."""
        return float(self.totals.sum() / self.weights.sum())

    def in_blocks(self) -> "SplitSums":
        """Return the sums of at most ``MOST_BLOCKS`` runs of consecutive splits."""
        count = len(self.weights)
        block = np.arange(count) * min(count, MOST_BLOCKS) // count
        return SplitSums(totals_by(block, self.weights), totals_by(block, self.totals))


@dataclass(frozen=True, eq=False)
class PowerSums:
    """Power sums over independent units: rows, or whole groups.

    A unit has a weight ``w`` and an excess ``a``: its weighted loss minus ``centre * w``.
    ``powers[i, j]`` is the sum of ``a**i * w**j`` for ``i + j <= 3``. Any centre near the mean
    loss will do, and sums about the same centre add. ``fourth`` (the sum of ``a**4``) and
    ``largest`` (the greatest excess, with its unit's weight and label) only detect heavy tails.
    """

    centre: float
    powers: Vector
    fourth: float
    largest: tuple[float, float, int]

    @classmethod
    def of(cls, totals: Vector, weights: Vector | None, centre: float) -> "PowerSums":
        """Return the sums, given each unit's weighted loss and weight (None for all ones)."""
        parts = (slice(start, start + _CHUNK) for start in range(0, len(totals), _CHUNK))
        sums = (
            cls._of_chunk(totals[at], None if weights is None else weights[at], centre, at.start)
            for at in parts
        )
        return reduce(add, sums)

    @classmethod
    def compiled(cls, totals: Vector, weights: Vector | None, centre: float) -> "PowerSums":
        """Return what ``of`` does, by a kernel."""
        from outfold.stats.sum_kernels import add_powers

        powers = np.zeros((4, 4))
        fourth, top = add_powers(
            totals, np.empty(0) if weights is None else weights, centre, powers
        )
        weight = 1.0 if weights is None else float(weights[top])
        return cls(centre, powers, fourth, (float(totals[top]) - centre * weight, weight, top))

    @classmethod
    def _of_chunk(
        cls, totals: Vector, weights: Vector | None, centre: float, first: int
    ) -> "PowerSums":
        powers = np.zeros((4, 4))
        with np.errstate(all="ignore"):
            if weights is None:
                excess = totals - centre
            else:
                excess = weights * -centre
                excess += totals
            squares = excess * excess
            powers[:, 0] = len(excess), excess.sum(), squares.sum(), squares @ excess
            if weights is None:
                powers[:] = powers[:, :1]
            else:
                heavy = weights * weights
                powers[0, 1:] = weights.sum(), heavy.sum(), heavy @ weights
                powers[1, 1:3] = excess @ weights, excess @ heavy
                powers[2, 1] = squares @ weights
            fourth, top = float(squares @ squares), int(excess.argmax())
        weight = 1.0 if weights is None else float(weights[top])
        return cls(centre, powers, fourth, (float(excess[top]), weight, first + top))

    def __add__(self, other: "PowerSums") -> "PowerSums":
        if other.centre != self.centre:
            raise ValueError("Power sums add only about the same centre.")
        with np.errstate(all="ignore"):
            powers = self.powers + other.powers
        largest = max(self.largest, other.largest)
        return PowerSums(self.centre, powers, self.fourth + other.fourth, largest)

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.powers[0, 0])

    @property
    def effective_count(self) -> float:
        """The number of equal units whose spread would be as well known; ``count`` if all are.

        It is close to Satterthwaite's, for a variance that grows as weight to the power 1.5:
        halfway between a group of independent rows and a group of identical ones.
        """
        return float(self.powers[0, 1] * (self.powers[0, 2] / self.powers[0, 3]))

    @property
    def mean(self) -> float:
        """The weighted mean loss."""
        return self.centre + float(self.powers[1, 0] / self.powers[0, 1])

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The second and third moments of a unit's influence on the mean, with divisor n."""
        p = self.powers
        with np.errstate(all="ignore"):
            shift, scale = p[1, 0] / p[0, 1], p[0, 0] / p[0, 1]
            second = p[2, 0] - shift * (2 * p[1, 1] - shift * p[0, 2])
            third = p[3, 0] - shift * (3 * p[2, 1] - shift * (3 * p[1, 2] - shift * p[0, 3]))
            return float(max(second, 0) * scale**2 / p[0, 0]), float(third * scale**3 / p[0, 0])

    @property
    def dominant_share(self) -> float | None:
        """The largest unit's share of the loss, if a few units make nearly all of its variance.

        The limits let about one in fifty samples of squared normal errors through.
        """
        excess, weight, _ = self.largest
        total, squares = self.mean * float(self.powers[0, 1]), float(self.powers[2, 0])
        if not (total > 0 and excess > 0 and squares * squares < 5 * self.fourth):
            return None
        share = (excess + self.centre * weight) / total
        return share if share > min(max(15 / self.count, 0.02), 0.7) and self.count > 4 else None
