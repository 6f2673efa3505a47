"""A predictor as one small code for each row, so that a pass over the rows is a table of sums.

A value is far if it lies beyond a fence around the others. It may be an error, or part of a long
tail. So a curve's shapes draw far values in to the fence. Only the whole line goes straight through
them, and the search keeps that if they bear it out.
"""

from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector, totals_by
from outfold.data.columns import Column, Factor, rank_values
from outfold.terms.lookup import EffectTable, Keys

_BINS = 128  # Of a number. Within one, a line departs from its mean by about 1% of its spread.
FEWEST_TIES = 5  # Rows that a value needs before it may have an effect of its own.
_FENCE = 1.0  # A value is far this many ranges beyond the middle 90% of the distinct values.
_FAR_STEP = 0.05  # A bin of far values is about this share of their distance wide.
_MOST_FAR = 60  # Such bins on each side, which reach ten ranges out. Further values share one.
_REACH = 0.25  # A line goes on beyond the training rows by this share of their range.
# A whole line also goes on by this many times the furthest value's distance beyond the fence,
# because the next record of a long tail is often several times the last.
_FAR_REACH = 10.0
_DIGITS = 12  # Of an edge in a rating table. A spreadsheet keeps 15.
_OFF_ROUND = 1 / np.pi  # Shifts the bins' edges off round fractions, where rounding would decide.
_VALUES = slice(1, -2)  # Of a number's bins, those that hold its values.


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """Each row's bin. There is one for each of the ``keys``, and a last one for gaps in numbers.

    A factor's bins are [*levels, unseen], and a number's are [below, *values, above, gap]. The
    key of a bin of values is their mean, and ``tops`` has their greatest. ``near`` has the means
    with the far ones drawn in. The bins below and above have no rows: their keys are as far as a
    line goes on. ``counts`` and ``weights`` are the bins' rows and their weight. A bin
    ``is_single`` if it holds only one value.

    >>> column = BinnedColumn.of("x", np.array([0, 4, 4, np.nan]), np.ones(4))
    >>> column.keys.tolist(), column.counts.tolist()
    ([-1.0, 0.0, 4.0, 5.0], [0, 1, 2, 0, 1])
    """

    name: str
    keys: Keys
    codes: Integers
    counts: Integers
    weights: Vector
    is_single: Mask
    tops: Vector
    near: Vector

    @classmethod
    def of(cls, name: str, column: Column, weight: Vector) -> "BinnedColumn":
        """Return the training rows' levels, or their numbers in bins."""
        keys: Keys
        if isinstance(column, Factor):
            held, codes = rank_values(column.codes)
            keys = tuple(column.levels[code] for code in held.astype(np.intp).tolist())
            is_single, tops, near = np.arange(len(keys) + 1) < len(keys), np.empty(0), np.empty(0)
        else:
            is_known = ~np.isnan(column)
            values, ranks = rank_values(column[is_known] if is_known.any() else np.zeros(1))
            counts = np.bincount(ranks)
            bin_of = _merged(values, counts, _BINS, _far_steps(values))
            means, tops = _bin_means(values, counts, bin_of), values[_is_top(bin_of)]
            near = means.clip(*_drawn_in(values)[[0, -1]])
            keys = _extended(means, near)
            is_single = np.pad(np.bincount(bin_of) == 1, (1, 2))
            codes = np.full(len(column), len(keys))
            codes[is_known] = 1 + bin_of[ranks]
        bins = len(keys) + 1
        counts, weights = np.bincount(codes, minlength=bins), totals_by(codes, weight, bins)
        narrow = codes.astype(np.min_scalar_type(bins))
        return cls(name, keys, narrow, counts, weights, is_single, tops, near)

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def is_curve(self) -> bool:
        """Whether it has enough numbers for a curve. Two are levels, however they are written."""
        return not isinstance(self.keys, tuple) and len(self.keys) > 4

    @property
    def _means(self) -> Vector:
        """A number's keys that have rows."""
        return np.asarray(self.keys)[1:-1]

    @property
    def line(self) -> Matrix:
        """A centred column that is straight along a curve, with far values drawn in."""
        return self._line_along(_extended(self.near, self.near))

    @property
    def whole_line(self) -> Matrix:
        """One that is straight through the far values too; or no column, if there are none."""
        has_far_values = (self._means != self.near).any()
        return self._line_along(np.asarray(self.keys))[:, : int(has_far_values)]

    def _line_along(self, keys: Vector) -> Matrix:
        return self.centred((keys[:, None] - keys[1]) / np.ptp(keys[1:-1]))

    def waves(self, frequencies: Integers) -> Matrix:
        """Return cosines with so many half periods along a curve, at each key: (keys, waves)."""
        position = _positions(self._means, self.counts[_VALUES])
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

    def heaviest(self, bins: Integers, most: int) -> Integers:
        """Return at most so many of the bins, by their rows. Tied ones stay or go together."""
        counts = self.counts[bins]
        return bins if len(bins) <= most else bins[counts > np.sort(counts)[-most - 1]]

    def gap(self) -> Matrix:
        """Return the centred column of a number's gaps; or no column, if it has none."""
        return self.indicators(len(self.keys) + np.flatnonzero(self.counts[-1:]))

    def coarser(self, bins: int) -> tuple[Vector, Integers]:
        """Return the tops of about so many steps along a number, and the step of each bin."""
        step_of = _merged(self._means, self.counts[_VALUES], bins)
        tops = np.append(self.tops[_is_top(step_of)][:-1], np.inf)
        return tops, np.append(np.pad(step_of, 1, mode="edge"), len(tops))

    def at_values(self, has_jump: Mask, effects: Vector, elsewhere: float) -> EffectTable:
        """Return a table with the ``effects`` of the bins that jump, and one effect elsewhere."""
        jumped = np.flatnonzero(has_jump[_VALUES])
        # Each jump is two steps: one that ends just below its value, and one that ends at it.
        tops = np.column_stack([_just_below(self.tops)[jumped], self.tops[jumped]])
        steps = np.column_stack([np.full(len(jumped), elsewhere), effects[_VALUES][jumped]])
        by_line, tops = np.append(steps, elsewhere), np.append(tops, np.inf)
        # Beyond the least value and the greatest, the curve keeps any jump there.
        kept = slice(int(has_jump[1]), len(tops) - int(has_jump[-3]))
        keys = np.append(tops[kept][:-1], np.inf)
        return EffectTable((keys,), np.append(by_line[kept], effects[-1]), is_stepped=True)


def _drawn_in(values: Vector) -> Vector:
    """Return distinct values in order, with the far ones drawn in.

    >>> _drawn_in(np.append(np.arange(20.0), 1e9))[-2:].tolist()
    [19.0, 37.0]
    """
    outer = max(len(values) // 20, int(len(values) > 5))
    low, high = values[outer], values[-1 - outer]
    fence: float = _FENCE * (high - low)
    return np.asarray(np.clip(values, low - fence, high + fence))


def _just_below(values: Vector) -> Vector:
    """Return a number under each of the distinct values, in digits that a spreadsheet keeps.

    >>> _just_below(np.array([0.0, 2.5])).tolist(), _just_below(np.array([0.0, 7.0])).tolist()
    ([-1e-11, 2.49999999999], [-1.0, 6.0])
    """
    digits = _DIGITS - 1 - int(np.floor(np.log10(np.abs(values).max())))
    digits = digits if (values % 1).any() else min(digits, 0)
    below = np.round(values - 10.0**-digits, digits)
    return np.asarray(np.maximum(below, np.append(-np.inf, values[:-1])))


def _positions(values: Vector, counts: Integers) -> Vector:
    """Return each distinct value's place from 0 to 1: half by its rank, and half by its size.

    Ranks spend detail where the rows are, and sizes keep a long tail from being one point.
    """
    ranks, sizes = (np.cumsum(counts) - counts / 2) / counts.sum(), _drawn_in(values)
    return np.asarray((ranks + (sizes - sizes[0]) / np.ptp(sizes)) / 2)


def _far_steps(values: Vector) -> Vector:
    """Return a number that rises by 1 as a far value gets some way further out."""
    sizes = _drawn_in(values)
    excess = (values - sizes) / (np.ptp(sizes) or 1)
    return np.asarray(np.trunc(np.arcsinh(excess) / _FAR_STEP).clip(-_MOST_FAR, _MOST_FAR))


def _merged(values: Vector, counts: Integers, bins: int, far: Vector | float = 0) -> Integers:
    """Return each distinct value's bin, of about so many. A common value has one to itself."""
    if len(values) <= bins:
        return np.arange(len(values))
    is_common = counts * bins > max(counts.sum(), FEWEST_TIES * bins)
    is_cut = np.diff(np.floor(bins * _positions(values, counts) + _OFF_ROUND) + far) > 0
    return np.append(0, np.cumsum(is_cut | is_common[1:] | is_common[:-1]))


def _is_top(bin_of: Integers) -> Mask:
    """Return which values are the last in their bins."""
    return np.append(np.diff(bin_of) != 0, True)


def _bin_means(values: Vector, counts: Integers, bin_of: Integers) -> Vector:
    """Return each bin's mean, kept within the bin, so that a single value is exact."""
    means = totals_by(bin_of, counts * values) / np.bincount(bin_of, counts)
    is_top = _is_top(bin_of)
    return np.clip(means, values[np.roll(is_top, 1)], values[is_top])


def _extended(means: Vector, near: Vector) -> Vector:
    """Return the means with one more key at each end, as far out as a line may go on."""
    reach = _REACH * (np.ptp(near) or max(abs(means[0]), 1))
    low, high = (means + _FAR_REACH * (means - near))[[0, -1]]
    return np.concatenate([[low - reach], means, [high + reach]])
