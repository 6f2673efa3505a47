"""A predictor as one small code for each row, so that a pass over the rows is a table of sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor, rank_values
from outfold.terms.lookup import Keys

_FENCE = 1.0  # A value is wild this many ranges beyond the middle 90% of the distinct values.
_REACH = 0.25  # A line goes on beyond the training rows by this share of their range.
_OFF_ROUND = 1 / np.pi  # Shifts the bins' edges off round fractions, where rounding would decide.


@dataclass(frozen=True, eq=False)
class Binned:
    """Each row's bin. There is one for each of the ``keys``, and a last one for gaps in numbers.

    A number's key is the mean of its bin. ``counts`` and ``weights`` are the bins' rows and their
    weight. A bin ``is_single`` if it holds only one value. A factor's last bin is empty.
    """

    name: str
    keys: Keys
    codes: Integers
    counts: Integers
    weights: Vector
    is_single: Mask

    @classmethod
    def of(cls, name: str, column: Column, weight: Vector, bins: int) -> "Binned":
        """Return the training rows' levels, or their numbers in about so many ``bins``."""
        if isinstance(column, Factor):
            held, codes = rank_values(column.codes)
            levels = tuple(column.levels[code] for code in held.astype(np.intp).tolist())
            return cls._tallied(name, levels, codes, weight, np.ones(len(levels), dtype=bool))
        is_known = ~np.isnan(column)
        values, ranks = rank_values(column if is_known.all() else column[is_known])
        if len(values) == 0:
            values = np.zeros(1)
        bin_of, means, is_single = _merged(values, np.bincount(ranks, minlength=1), bins)
        # An empty bin at each end lets a line go on a little beyond the training rows.
        reach = _REACH * (np.ptp(tamed(means)) or max(abs(means[0]), 1))
        keys = np.concatenate([[means[0] - reach], means, [means[-1] + reach]])
        codes = np.full(len(column), len(keys))
        codes[is_known] = 1 + bin_of[ranks]
        return cls._tallied(name, keys, codes, weight, np.pad(is_single, 1))

    @classmethod
    def _tallied(
        cls, name: str, keys: Keys, codes: Integers, weight: Vector, is_single: Mask
    ) -> "Binned":
        count = len(keys) + 1
        counts, weights = np.bincount(codes, minlength=count), totals_by(codes, weight, count)
        narrow = codes.astype(np.min_scalar_type(count))
        return cls(name, keys, narrow, counts, weights, np.append(is_single, False))

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def is_curve(self) -> bool:
        """Whether it has enough numbers for a curve. Two are levels, however they are written."""
        return not isinstance(self.keys, tuple) and len(self.keys) > 4

    @cached_property
    def line(self) -> Vector:
        """Each key of a curve, with wild values drawn in, from about 0 to 1."""
        keys = np.asarray(self.keys)
        inner = tamed(keys[1:-1])
        line = np.concatenate(
            [inner[:1] - np.diff(keys[:2]), inner, inner[-1:] + np.diff(keys[-2:])]
        )
        return np.asarray((line - inner[0]) / np.ptp(inner))

    def waves(self, frequencies: Integers) -> Matrix:
        """Return cosines with so many half periods along a curve, at each key: (keys, waves)."""
        position = _positions(np.asarray(self.keys)[1:-1], self.counts[1:-2])
        return np.cos(np.pi * np.outer(np.pad(position, 1, mode="edge"), frequencies))

    def centred(self, columns: Matrix) -> Matrix:
        """Return columns with a weighted mean of 0. If the last bin is not given, it gets 0."""
        weights = self.weights[: len(columns)]
        centred = np.zeros((len(self), columns.shape[1]))
        centred[: len(columns)] = columns - weights @ columns / weights.sum()
        return centred

    def indicators(self, bins: Integers) -> Matrix:
        """Return a centred column for each of these bins. An empty last bin is average."""
        columns = self.centred(np.equal.outer(np.arange(len(self)), bins) * 1.0)
        if not isinstance(self.keys, tuple):
            columns[[0, -2]] = columns[[1, -3]]
        columns[-1] *= self.counts[-1] > 0
        return columns

    def coarser(self, bins: int) -> tuple[Keys, Integers]:
        """Return a number's keys in fewer bins, and the new bin of each of its own."""
        keys = np.asarray(self.keys)
        bin_of, means, _ = _merged(keys[1:-1], self.counts[1:-2], bins)
        return means, np.append(np.pad(bin_of, 1, mode="edge"), len(means))


def tamed(values: Vector) -> Vector:
    """Return distinct values in order, with the wild ones drawn in.

    >>> tamed(np.append(np.arange(20.0), 1e9))[-2:].tolist()
    [19.0, 37.0]
    """
    outer = max(len(values) // 20, int(len(values) > 5))
    low, high = values[outer], values[-1 - outer]
    fence: float = _FENCE * (high - low)
    return np.asarray(np.clip(values, low - fence, high + fence))


def _positions(values: Vector, counts: Integers) -> Vector:
    """Return each distinct value's place from 0 to 1: half by its rank, and half by its size.

    Ranks spend detail where the rows are, and sizes keep a long tail from being one point.
    """
    ranks, sizes = (np.cumsum(counts) - counts / 2) / counts.sum(), tamed(values)
    return np.asarray((ranks + (sizes - sizes[0]) / np.ptp(sizes)) / 2)


def _merged(values: Vector, counts: Integers, bins: int) -> tuple[Integers, Vector, Mask]:
    """Return each distinct value's bin, each bin's mean, and whether it holds only one value.

    A common value has a bin to itself, and so do its neighbours, so that a jump there is sharp.
    """
    if len(values) <= bins:
        return np.arange(len(values)), values, np.ones(len(values), dtype=bool)
    is_common = counts * bins > max(counts.sum(), 2 * bins)
    is_alone = np.convolve(is_common, [1, 1, 1], "same") > 0
    is_cut = np.diff(np.floor(bins * _positions(values, counts) + _OFF_ROUND)) > 0
    bin_of = np.append(0, np.cumsum(is_cut | is_alone[1:] | is_alone[:-1]))
    firsts, sizes = np.flatnonzero(np.diff(bin_of, prepend=-1)), tamed(values)
    # Means are taken from each bin's first value, so that a single value keeps all its digits.
    lasts = np.append(firsts[1:], len(values)) - 1
    start = np.clip(sizes[firsts], values[firsts], values[lasts])
    beyond = totals_by(bin_of, counts * (sizes - sizes[firsts][bin_of])) / np.bincount(
        bin_of, counts
    )
    return bin_of, start + beyond, firsts == lasts
