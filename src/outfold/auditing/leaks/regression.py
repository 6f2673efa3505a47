"""A rough regression on a sample, to take out what the other predictors explain.

Every matrix has a line for each variable, and a column for each row of the sample.
"""

from collections.abc import Collection

import numpy as np
from scipy.special import ndtri

from outfold.auditing.leaks.sample import Sample, codes_of
from outfold.base.arrays import Matrix, Vector, totals_by

_MOST_REGRESSORS = 30  # Bounds the work.
_ROWS_PER_REGRESSOR = 10  # The usual rule against overfitting a regression.
_LEAST_FREEDOM = 0.05  # Of one less a row's leverage, so that no residual grows over 20 times.
_RIDGE = 1e-8  # For each row. It is just large enough to solve with aliased columns.
NO_RESIDUAL = 1e-9
"""A mean square of standardised values that only rounding could have left."""


def normal_scores(values: Vector) -> Vector:
    """Return the normal quantile of each value's rank, with ties averaged."""
    codes = codes_of(values)
    sizes = np.bincount(codes)
    return np.asarray(ndtri((np.cumsum(sizes) - sizes / 2) / len(values))[codes])


def standardised(lines: Matrix) -> Matrix:
    """Return each line scaled to mean 0 and variance 1."""
    lines = lines - lines.mean(axis=1, keepdims=True)
    return np.asarray(lines / np.maximum(lines.std(axis=1, keepdims=True), 1e-300))


def regressors(sample: Sample, without: Collection[str]) -> Matrix:
    """Return the predictors most related to the response, as centred lines, strongest first."""
    lines = []
    for index, name in enumerate(sample.search.predictors):
        if name in without:
            continue
        if not sample.text[index]:
            lines.append(sample.predictor_scores[index])
        elif sample.distinct[index] * _ROWS_PER_REGRESSOR <= len(sample):
            codes = codes_of(sample.values[index])
            sizes = np.bincount(codes)
            lines += [(totals_by(codes, target) / sizes)[codes] for target in sample.targets]
    design = np.array(lines).reshape(len(lines), len(sample))
    strength = np.square(design @ sample.targets.T).sum(axis=1)
    strength /= np.maximum(np.einsum("ij,ij->i", design, design), 1e-12)
    room = min(_MOST_REGRESSORS, len(sample) // _ROWS_PER_REGRESSOR)
    return design[np.argsort(-strength)[:room]]


def residuals(targets: Matrix, design: Matrix) -> Matrix:
    """Return centred lines less their least-squares fit on the centred lines of ``design``."""
    return np.asarray(targets - np.linalg.solve(_gram(design), design @ targets.T).T @ design)


def left_out_fit(target: Vector, design: Matrix) -> Vector:
    """Return each row's least-squares prediction from the other rows."""
    leverage = np.einsum("ij,ij->j", design, np.linalg.solve(_gram(design), design))
    freedom = np.maximum(1 - leverage, _LEAST_FREEDOM)
    return np.asarray(target - residuals(target[None], design)[0] / freedom)


def _gram(design: Matrix) -> Matrix:
    """Return X'X, with a slight ridge."""
    return np.asarray(design @ design.T + _RIDGE * design.shape[1] * np.eye(len(design)))


def paired_correlation(first: Matrix, second: Matrix) -> tuple[float, float]:
    """Return the correlation between paired residuals, and its standard errors from zero."""
    products = (first * second).sum(axis=0)
    size = (np.square(first).sum() + np.square(second).sum()) / 2
    if size < NO_RESIDUAL * first.size:
        return 0.0, 0.0
    total = products.sum()
    return float(total / size), float(total / np.sqrt(products @ products + 1e-12))
