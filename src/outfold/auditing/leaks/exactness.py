"""Whether a column that keeps the response's order was computed from it, or only drives it hard.

A strong cause keeps the order too, if its values lie far apart beside the noise. A computed column
has no noise beyond rounding, or keeps the order even where noise of its size would upset it.
"""

from typing import Literal, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr

from outfold.base.arrays import Integers, Vector, totals_by

Exactness: TypeAlias = Literal["definite", "clear"] | None
"""How sure it is that a column was computed from the response. None if a cause could do as much."""

_MAD_TO_SD = 1.4826  # A normal variable's standard deviation, in median absolute deviations.
_ROUNDING_SD = 12**-0.5  # That of an error of rounding, in units of the last digit.
_FEWEST_POINTS = 12  # Of a curve, for its sixth differences to measure any noise.
_MANY_POINTS = 100  # Enough to see that errors stop dead at half a unit.
_LEAST_CROSSINGS = 5  # Pairs that noise should have put out of order, for their absence to count.
# The robust spread of a band's responses, in band widths: the least, and that of an even one.
_FULL_BAND, _EVEN_BAND = 0.3, 0.37
_FINE_ROUNDING = 0.05  # Rounding is negligible below this share of the column's usual step.
_NO_SPREAD = 1e-9  # In band widths, what the rounding of floats can leave.
_SINGLE_PRECISION = 1e-7  # Noise below this share of a column's size is that of a 32-bit float.
_LARGEST_SIZE = 100  # In standard deviations. A column far from zero counts as no larger.
_HIGH_ORDER, _LOW_ORDER = 6, 4  # The orders of the differences that measure noise.
_SHRINKING = 5  # How many times a smooth curve's differences shrink from the low order to the high.
_SLOPE_WINDOW = 9  # The steps whose median is the usual one for the step in their middle.
# A rank has so many long steps for each reversal, and in this share of all its steps.
_OVERSHOOTS_PER_REVERSAL, _OVERSHOOT_SHARE = 10, 1 / 8
# Noise is like rounding if it implies between these shares of a last digit,
_LEAST_NOISE, _MOST_NOISE = 0.3, 1.7
# and stops dead if its range is between these shares of one,
_LEAST_RANGE, _MOST_RANGE = 0.8, 1.15
# and at most so many standard deviations. Even errors span 3.5; normal ones soon span more.
_RANGE_IN_SDS = 4.2
_DESIGNED_SHARE = 0.8  # With more of its steps equal, a column was set by design, as a dose is.
_MOST_DECIMALS, _FLOAT_ERROR = 9, 1e-14  # Where a last digit is sought, and to what precision.


def judge_bands(response: Vector, codes: Integers, slips: int) -> Exactness:
    """Judge levels that split the responses into ranges, with ``slips`` changes too many."""
    sizes = np.bincount(codes)
    means = totals_by(codes, response) / sizes
    order = np.argsort(means)
    gaps, widths = np.diff(means[order]), np.empty(len(sizes))
    widths[order] = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    deviations = np.abs(response - means[codes]) * np.sqrt(sizes / (sizes - 1))[codes]
    shared = sizes[codes] > 1
    if not shared.any():
        return None
    spread = _MAD_TO_SD * float(np.median((deviations / widths[codes])[shared]))
    if spread < _NO_SPREAD:  # The levels are the response's own values.
        return "definite"
    if spread < _FULL_BAND:
        return None
    neighbouring_pairs = sizes[order][1:] @ sizes[order][:-1]
    crossings = neighbouring_pairs * ndtr(-1 / (np.sqrt(2) * min(spread, _EVEN_BAND)))
    return "definite" if crossings >= _LEAST_CROSSINGS * (1 + slips) else None


def judge_curve(response: Vector, column: Vector, slips: int) -> Exactness:
    """Judge numbers that turn back only ``slips`` times too often along the sorted response."""
    runs = np.append(0, np.cumsum(np.diff(column) != 0))
    sizes = np.bincount(runs)
    if np.median(sizes) > 1 and (exactness := judge_bands(response, runs, slips)):
        return exactness
    y, first = np.unique(totals_by(runs, response) / sizes, return_index=True)
    x = column[np.cumsum(sizes) - 1][first]
    if len(x) < _FEWEST_POINTS:
        return None
    noise = _roughness(y, x, _HIGH_ORDER)
    if noise <= _SINGLE_PRECISION * min(np.median(np.abs(x)), _LARGEST_SIZE * x.std()):
        return "definite"
    # What is left of a smooth curve shrinks with the order of the differences. Noise does not.
    if noise < _roughness(y, x, _LOW_ORDER) / _SHRINKING or _is_like_a_rank(y, x):
        return "definite"
    return _judge_rounding(response, column, noise, slips) if np.median(sizes) <= 2 else None


def _roughness(y: Vector, x: Vector, order: int) -> float:
    """Return the standard deviation of the noise in x, from its divided differences along y."""
    nodes = sliding_window_view(y, order + 1)
    nodes = (nodes - nodes[:, :1]) / (nodes[:, -1:] - nodes[:, :1])
    weights = 1 / np.prod(nodes[:, :, None] - nodes[:, None, :] + np.eye(order + 1), axis=2)
    values = sliding_window_view(x, order + 1)
    differences = (weights * (values - values[:, :1])).sum(axis=1) / np.linalg.norm(weights, axis=1)
    return _MAD_TO_SD * float(np.nanmedian(np.abs(differences)))


def _is_like_a_rank(y: Vector, x: Vector) -> bool:
    """Return whether steps in y often exceed twice their usual size, and yet hardly ever reverse.

    Under noise, a step is as likely to fall below zero as to rise that far.
    """
    slopes = sliding_window_view(np.diff(y) / np.diff(x), _SLOPE_WINDOW)
    relative = slopes[:, _SLOPE_WINDOW // 2] / np.median(slopes, axis=1)
    overshoots, reversals = np.count_nonzero(relative > 2), np.count_nonzero(relative < 0)
    are_common = overshoots >= _OVERSHOOT_SHARE * len(relative)
    return bool(are_common and overshoots >= _OVERSHOOTS_PER_REVERSAL * (1 + reversals))


def _judge_rounding(response: Vector, column: Vector, noise: float, slips: int) -> Exactness:
    """Judge a column whose ``noise`` might be only the rounding of it, or of the response."""
    moves = np.flatnonzero(np.diff(column))
    steps = np.abs(np.diff(column)[moves])
    slope = np.median(steps) / np.median(np.diff(response)[moves])
    finest, unit = np.quantile(_last_digits(column), [0.25, 0.75], method="nearest")
    response_unit = slope * np.median(_last_digits(response))
    implied_unit = noise / _ROUNDING_SD
    if not _LEAST_NOISE * finest <= implied_unit <= _MOST_NOISE * np.hypot(unit, response_unit):
        return None
    if max(unit, response_unit) <= _FINE_ROUNDING * np.median(steps):
        return "definite"
    if slips > 0:  # Rounding never reverses an order.
        return None
    centred = response - response.mean()
    off_line = column - column.mean() - centred * (centred @ column) / (centred @ centred)
    if off_line.std() < unit + response_unit:
        # Rounding stops dead at half a unit, but it takes many points to see that noise does not.
        widest = min(
            _MOST_RANGE * float(unit + response_unit), _RANGE_IN_SDS * float(off_line.std())
        )
        stops_dead = _LEAST_RANGE * finest <= float(np.ptp(off_line)) <= widest
        return "definite" if stops_dead and len(moves) >= _MANY_POINTS else None
    is_designed = np.mean(np.isclose(steps, np.median(steps))) > _DESIGNED_SHARE
    return None if is_designed else "clear"


def _last_digits(values: Vector) -> Vector:
    """Return the unit of each distinct value's last digit, or 0 if it is not rounded.

    >>> _last_digits(np.array([1.25, np.pi, 300])).tolist()
    [0.01, 0.0, 100.0]
    """
    distinct = np.unique(values)
    units = np.zeros(len(distinct))
    for decimals in range(_MOST_DECIMALS, -_MOST_DECIMALS - 1, -1):
        is_rounded = np.isclose(distinct.round(decimals), distinct, rtol=_FLOAT_ERROR, atol=0)
        units[is_rounded] = 10.0**-decimals
    return units
