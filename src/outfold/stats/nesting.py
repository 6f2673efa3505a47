"""Whether one linear model is a special case of another, and the test between the two."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from outfold.arrays import Integers, Vector
from outfold.data.dataset import Dataset, Features
from outfold.rows import Rows
from outfold.solvers.families import Family
from outfold.solvers.least_squares import fit_least_squares
from outfold.solvers.likelihood import Likelihood, has_dispersion
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula

_MOST_COLUMNS = 1_500
_TOLERANCE = 1e-8
_ROUNDS = 6


def has_terms_within(small: Formula, big: Formula) -> bool:
    """Return whether ``big`` has the same offsets as ``small``, and all its terms."""
    if set(small.offsets) != set(big.offsets) or small.intercept > big.intercept:
        return False
    return set(map(frozenset, small.terms)) <= set(map(frozenset, big.terms))


def has_design_within(small: Formula, big: Formula, rows: Rows) -> bool:
    """Return whether ``big`` can reproduce any linear predictor of ``small`` on every row.

    On partitions, a random predictor is matched on the sample, and then checked on all rows.
    """
    few = rows.sample
    if not (found := _within_on(small, big, few.features)) or rows.in_memory:
        return found
    (inner, encoded), (outer, wider) = (Encoder.learn(one, few.features) for one in (small, big))
    reach = encoded.design.reach()
    mixture = np.random.default_rng(0).uniform(1, 2, len(reach)) / np.where(reach > 0, reach, 1)
    target = _gaps(few, (inner, mixture), (outer, np.zeros(wider.design.width)))
    match = fit_least_squares(wider.design, target, np.ones(len(few))).coefficients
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

    def target(at: Integers | None) -> Vector:
        values = (inner.design if at is None else inner.design.take(at)).times(mixture)
        for sign, offset in ((1, inner.offset), (-1, outer.offset)):
            values += 0 if offset is None else sign * (offset if at is None else offset[at])
        return values

    for _ in range(_ROUNDS):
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


class RatioTest(NamedTuple):
    """A chi-square statistic or, with ``residual_df``, an F statistic."""

    statistic: float
    df: int
    residual_df: int | None
    p_value: float


def ratio_test(small: Likelihood, big: Likelihood, family: Family) -> RatioTest | None:
    """Return the test of nested fits, as R's ``anova`` makes it; None if it is not defined."""
    df, gain = round(big.rank - small.rank), small.deviance - big.deviance
    if family.fits_theta:  # Each fit has its own theta, so their deviances do not compare.
        if small.log_likelihood is None or big.log_likelihood is None:
            return None
        gain = 2 * (big.log_likelihood - small.log_likelihood)
    if not np.isfinite(gain):
        return None
    gain, left = max(gain, 0.0), round(big.rows - big.rank)
    if not has_dispersion(family):
        return RatioTest(gain, df, None, float(chdtrc(df, gain)))
    if left < 1 or not 1e-24 * small.pearson < big.pearson < np.inf:
        return None
    statistic = gain / df / (big.pearson / left)
    return RatioTest(statistic, df, left, float(fdtrc(df, left, statistic)))
