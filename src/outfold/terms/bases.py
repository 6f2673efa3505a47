"""Polynomial and spline bases, placed on the training rows as R places them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.columns import rank_values
from outfold.errors import FitError

Basis: TypeAlias = Callable[[Vector], Matrix]
_GLANCE = 2_000


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the training rows, as a three-term recurrence."""

    origin: float
    steps: tuple[tuple[float, float], ...]
    first: float

    @classmethod
    def learn(cls, x: Vector, degree: int) -> "Polynomial":
        """Return the basis of the given degree."""
        if len(np.unique(x[:1000])) <= degree and (distinct := len(np.unique(x))) <= degree:
            raise FitError(f"has only {distinct} distinct values. Use a degree below {distinct}.")
        origin, first, steps = float(x.mean()), len(x) ** -0.5, []
        x, previous, current, length = x - origin, np.zeros_like(x), np.full_like(x, first), 0.0
        for _ in range(degree):
            centre = float(x @ np.square(current))
            following = (x - centre) * current - length * previous
            length = float(np.linalg.norm(following))
            previous, current = current, following / length
            steps.append((centre, length))
        return cls(origin, tuple(steps), first)

    def __call__(self, x: Vector) -> Matrix:
        x, columns, before = x - self.origin, [np.zeros_like(x), np.full_like(x, self.first)], 0.0
        for centre, length in self.steps:
            columns.append(((x - centre) * columns[-1] - before * columns[-2]) / length)
            before = length
        return np.array(columns[2:])


@dataclass(frozen=True)
class Spline:
    """B-splines. Beyond the training range, a natural one is straight and others continue."""

    curves: Any
    low: float
    high: float
    natural: bool

    @classmethod
    def learn(cls, x: Vector, knots: int | Sequence[float], degree: int, natural: bool) -> "Spline":
        """Return the basis with the given inner knots, or with that many at quantiles."""
        from scipy.interpolate import BSpline

        low, high = float(x.min()), float(x.max())
        if low == high:
            raise FitError("has only one value. Remove the term.")
        if isinstance(knots, int):
            inner = np.quantile(x, np.linspace(0, 1, knots + 2)[1:-1])
        else:
            inner = np.sort(np.array(knots, dtype=np.float64))
        inner = inner[(inner > low) & (inner < high)]
        every = np.concatenate([np.full(degree + 1, low), inner, np.full(degree + 1, high)])
        mixture = np.eye(len(every) - degree - 1)[:, 1:]
        if natural:
            bends = BSpline(every, mixture, degree)([low, high], nu=2)
            mixture = mixture @ np.linalg.qr(bends.T, mode="complete")[0][:, 2:]
        return cls(BSpline(every, mixture, degree), low, high, natural)

    def __call__(self, x: Vector) -> Matrix:
        if len(x) > 2 * _GLANCE and len(np.unique(x[:: len(x) // _GLANCE])) < _GLANCE / 4:
            distinct, codes = rank_values(x)  # Ages and the like: evaluate each value once.
            return self._at(distinct).take(codes, axis=1)
        return self._at(x)

    def _at(self, x: Vector) -> Matrix:
        inside = np.clip(x, self.low, self.high) if self.natural else x
        columns = self.curves(inside)
        if len(beyond := np.flatnonzero(inside != x)):
            columns[beyond] += self.curves(inside[beyond], nu=1) * (x - inside)[beyond, None]
        return np.ascontiguousarray(columns.T)


@dataclass(frozen=True)
class Standardiser:
    """Subtracts the training mean and divides by the training standard deviation."""

    mean: float
    spread: float

    @classmethod
    def learn(cls, x: Vector) -> "Standardiser":
        """Return the transform. A constant column is only centred."""
        varies = x.min() < x.max()
        return cls(float(x.mean()), float(x.std(ddof=1))) if varies else cls(float(x[0]), 1.0)

    def __call__(self, x: Vector) -> Vector:
        return (x - self.mean) / self.spread
