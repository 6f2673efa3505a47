"""Whether one formula is nested in another: by its terms, or by the columns that they make."""

import numpy as np

from outfold.base.arrays import Integers, Vector
from outfold.data.dataset import Dataset, Features
from outfold.engine.rows import Rows
from outfold.solvers.least_squares import fit_least_squares
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula

_MOST_COLUMNS = 1_500  # Bounds the least-squares fits that the check takes.
_TOLERANCE = 1e-8  # The largest gap between two linear predictors, as a share of their size.
_MOST_ROUNDS = 6  # Fits, each with more of the rows that the last one missed.


def has_terms_within(small: Formula, big: Formula) -> bool:
    """Return whether ``big`` has the same offsets as ``small``, and all its terms."""
    if set(small.offsets) != set(big.offsets) or small.intercept > big.intercept:
        return False
    return set(map(frozenset, small.terms)) <= set(map(frozenset, big.terms))


def has_design_within(small: Formula, big: Formula, rows: Rows) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on every row.

    On partitions, a random predictor is matched on the sample, and then checked on all rows.
    """
    sample = rows.sample
    if not _within_on(small, big, sample.features):
        return False
    if rows.in_memory:
        return True
    inner, encoded = Encoder.learn(small, sample.features)
    outer, wider = Encoder.learn(big, sample.features)
    reach = encoded.design.reach()
    mixture = np.random.default_rng(0).uniform(1, 2, len(reach)) / np.where(reach > 0, reach, 1)
    target = _gaps(sample, (inner, mixture), (outer, np.zeros(wider.design.width)))
    match = fit_least_squares(wider.design, target, np.ones(len(sample))).coefficients
    largest = rows.reduce(
        (*small.columns, *big.columns), _largest_gap, (inner, mixture), (outer, match), merge=max
    )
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


def _within_on(small: Formula, big: Formula, features: Features) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on these rows.

    So a factor nests its groupings and its linear trend. One random predictor is fitted on a few
    rows, where most pairs fail, and only then checked on all of them.
    """
    inner, outer = (Encoder.learn(formula, features)[1] for formula in (small, big))
    if outer.design.width > _MOST_COLUMNS:
        return False
    rng, size = np.random.default_rng(0), len(features)
    batch = min(size, 500 + 5 * outer.design.width)
    rows = rng.choice(size, batch, replace=False)
    mixture = _mixture(inner, rows, rng)

    def target(taken: Integers | None) -> Vector:
        """Return what the columns of ``big`` must give on the rows taken, or on all."""
        values = (inner.design if taken is None else inner.design.take(taken)).times(mixture)
        for sign, offset in ((1, inner.offset), (-1, outer.offset)):
            if offset is not None:
                values += sign * (offset if taken is None else offset[taken])
        return values

    for _ in range(_MOST_ROUNDS):
        sample, wanted = outer.design.take(rows), target(rows)
        coefficients = fit_least_squares(sample, wanted, np.ones(len(rows))).coefficients
        limit = _TOLERANCE * np.abs(wanted).max()
        if np.abs(sample.times(coefficients) - wanted).max() > limit:
            return False
        missed = np.flatnonzero(np.abs(outer.design.times(coefficients) - target(None)) > limit)
        if not len(missed):
            return True
        rows = np.append(rows, rng.permutation(missed)[:batch])  # Rare levels, most likely.
    return False


def _mixture(encoded: Encoded, rows: Integers, rng: np.random.Generator) -> Vector:
    """Return random coefficients under which every column counts about equally."""
    design = encoded.design
    mixture = rng.uniform(1, 2, design.width)
    for index, column, shift in zip(design.dense_at, design.dense, design.shift, strict=True):
        mixture[index] /= np.abs(column[rows] - shift).max() or np.abs(column - shift).max() or 1
    for run in design.coded:
        mixture[run.span] /= 1 if run.values is None else np.abs(run.values).max() or 1
    return mixture
