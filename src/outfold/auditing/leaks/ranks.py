"""Ranks and other rescalings that the detectors share. A matrix has a line for each column."""

import numpy as np
from scipy.special import ndtri

from outfold.arrays import Integers, Mask, Matrix, Vector


def rank_scores(values: Matrix) -> Matrix:
    """Return each line's ranks, with ties averaged, scaled to mean 0 and variance 1."""
    lines, count = values.shape
    order = (np.argsort(values, axis=1) + count * np.arange(lines)[:, None]).ravel()
    ordered = values.ravel()[order]
    first = np.ones(len(order) + 1, dtype=bool)
    first[1:-1] = ordered[1:] != ordered[:-1]
    first[::count] = True
    edges = np.flatnonzero(first)
    sizes = edges[1:] - edges[:-1]
    ranks = np.empty(len(order))
    ranks[order] = np.repeat(edges[:-1] % count + (sizes - count) / 2, sizes)
    scores = ranks.reshape(lines, count)
    spread = np.sqrt(np.einsum("ij,ij->i", scores, scores) / count)
    return np.asarray(scores / np.maximum(spread, 1e-12)[:, None])


def codes_of(values: Vector | Integers) -> Integers:
    """Return each value's position among the sorted distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def neighbours(values: Vector | Integers) -> tuple[Integers, Integers, Mask]:
    """Return the pairs of rows that sorting puts side by side, and whether each pair is equal."""
    order = np.argsort(values, kind="stable")
    return order[:-1], order[1:], values[order[:-1]] == values[order[1:]]


def normal_scores(values: Vector) -> Vector:
    """Return the normal quantile of each value's rank, with ties averaged."""
    codes = codes_of(values)
    sizes = np.bincount(codes)
    return np.asarray(ndtri((np.cumsum(sizes) - sizes / 2) / len(values))[codes])


def standardised(lines: Matrix) -> Matrix:
    """Return each line scaled to mean 0 and variance 1."""
    lines = lines - lines.mean(axis=1, keepdims=True)
    return np.asarray(lines / np.maximum(lines.std(axis=1, keepdims=True), 1e-300))
