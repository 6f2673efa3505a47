"""Whether one model's design lies within another's on all partitions."""

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.partitioned.passes import Rows
from outfold.solvers.least_squares import fit_least_squares
from outfold.stats.nesting import has_design_within
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula

_TOLERANCE = 1e-8


def nests_everywhere(small: Formula, big: Formula, rows: Rows) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small``.

    A random predictor is matched on the stand-in, and the match is then checked on every row.
    """
    few = rows.stand_in
    if not has_design_within(small, big, few.features):
        return False
    (inner, encoded), (outer, wider) = (Encoder.learn(own, few.features) for own in (small, big))
    reach = encoded.design.reach()
    mixture = np.random.default_rng(0).uniform(1, 2, len(reach)) / np.where(reach > 0, reach, 1)
    target = _gaps(few, (inner, mixture), (outer, np.zeros(wider.design.width)))
    match = fit_least_squares(wider.design, target, np.ones(len(few))).coefficients
    columns, pair = (*small.columns, *big.columns), ((inner, mixture), (outer, match))
    largest = rows.total(columns, _largest_gap, *pair, merge=max)
    return bool(largest <= _TOLERANCE * np.abs(target).max())


def _gaps(data: Dataset, *pair: tuple[Encoder, Vector]) -> Vector:
    """Return the first linear predictor minus the second, offsets included."""
    predictors = []
    for encoder, coefficients in pair:
        encoded = encoder.encode(data.features)
        offset = 0.0 if encoded.offset is None else encoded.offset
        predictors.append(encoded.design.times(coefficients) + offset)
    return predictors[0] - predictors[1]


def _largest_gap(data: Dataset, *pair: tuple[Encoder, Vector]) -> float:
    return float(np.abs(_gaps(data, *pair)).max())
