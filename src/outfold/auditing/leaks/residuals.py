"""What the predictors leave unexplained, by one rough regression on a sample's ranks."""

from collections.abc import Collection

import numpy as np

from outfold.arrays import Matrix, Vector, totals_by
from outfold.auditing.leaks.ranks import codes_of
from outfold.auditing.leaks.sample import Sample

_MOST_REGRESSORS = 30
_ROWS_PER_REGRESSOR = 10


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
    return np.asarray(target - residuals(target[None], design)[0] / np.maximum(1 - leverage, 0.05))


def _gram(design: Matrix) -> Matrix:
    return np.asarray(design @ design.T + 1e-8 * design.shape[1] * np.eye(len(design)))


def paired_correlation(first: Matrix, second: Matrix) -> tuple[float, float]:
    """Return the correlation between paired residuals, and its standard errors from zero."""
    products = (first * second).sum(axis=0)
    size = (np.square(first).sum() + np.square(second).sum()) / 2
    if size < 1e-9 * first.size:
        return 0.0, 0.0
    total = products.sum()
    return float(total / size), float(total / np.sqrt(products @ products + 1e-12))
