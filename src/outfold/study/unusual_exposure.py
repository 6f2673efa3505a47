"""A note on new rows whose exposure seems to be in other units than in training."""

import numpy as np

from outfold.arrays import Vector
from outfold.data.prepare import describe_rows

_LARGER = 2
"""Times the largest in training. A leap year, or a policy of 18 months, is no change of units."""
_OTHER_UNITS = 8
"""A ratio that shorter terms seldom explain. Close units, as months and years, give 12."""
_ROWS_FOR_A_MEDIAN = 20
"""Fewer rows may all be short policies by chance."""
_FAR_OTHER_UNITS = 100
"""The ratio for those fewer rows. Days and years give 365; few policies last only three days."""


def unusual_exposure_notes(
    name: str, exposure: Vector, bounds: tuple[float, float], median: float | None
) -> list[str]:
    """Return a note if the exposure is far beyond its training ``bounds``, or off its ``median``.

    The median is needed because the ranges of two units may overlap: one year reads as one day.
    """
    low, high = bounds
    remedy = "Predictions grow with it, so check that it is in the same units."
    is_beyond = (exposure > _LARGER * high) | ((exposure > 0) & (exposure < low / _OTHER_UNITS))
    positive = exposure[exposure > 0]
    if median is not None and len(positive):
        typical = float(np.median(positive))
        limit = _OTHER_UNITS if len(positive) >= _ROWS_FOR_A_MEDIAN else _FAR_OTHER_UNITS
        if not 1 / limit < typical / median < limit:
            return [
                f"The exposure {name!r} has a median of {typical:.4g}, and had {median:.4g} in "
                f"training. {remedy}"
            ]
    if len(rows := np.flatnonzero(is_beyond)):
        return [
            f"The exposure {name!r} is far outside its training range, {low:.4g} to {high:.4g}, in "
            f"{describe_rows(rows, exposure[rows])}. {remedy}"
        ]
    return []
