"""Penalised terms: curves, surfaces and random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.data.columns import Factor, rank_values
from outfold.options.checks import one_of, whole_number
from outfold.solvers.penalty import Penalty, Quadratic, SignConstraint
from outfold.terms.bases import Basis, NaturalSpline
from outfold.terms.nodes import Call, read_options

# The most and the default k, which counts a smooth's columns with the constant.
MOST_CURVE_FREEDOM, MOST_SURFACE_FREEDOM = 200, 400
_CURVE_FREEDOM, _SURFACE_FREEDOM = 10, 49
_FINER = 2  # How many times more knots a surface has on an axis than its columns call for.
_MOST_POINTS = 4_000  # Bounds the memory of a surface's products: so many points are held at once.
_DIRECTIONS = {"false": 0, "increasing": 1, "decreasing": -1}


def _knots(x: Vector, count: int) -> Vector:
    """Return at most ``count`` knots, spread evenly through the distinct values."""
    distinct = x if (x[1:] > x[:-1]).all() else rank_values(x)[0]
    if len(distinct) < 2:
        raise FitError("has only one value. Remove the term.")
    positions = np.linspace(0, len(distinct) - 1, min(count, len(distinct)))
    knots = np.interp(positions, np.arange(len(distinct)), distinct)
    # Knots that nearly coincide would make the penalty's sizes too unlike to resolve.
    apart = np.append(True, np.diff(knots) > 1e-7 * (knots[-1] - knots[0]))
    return np.append(knots[apart][:-1], knots[-1])


def natural_modes(knots: Vector) -> tuple[NaturalSpline, Vector]:
    """Return the natural cubic splines on the knots, and the roughness of each.

    The columns are orthonormal over the knots, and uncorrelated in roughness: the integral of
    the squared second derivative, on a range of 1. The first is constant and the second a line.
    """
    count, span = len(knots), knots[-1] - knots[0]
    widths = np.diff(knots) / span
    # The roughness of the spline through values v is |L^-1 D v|^2 (Green and Silverman 1994).
    slopes = np.diff(np.eye(count), axis=0) / widths[:, None]
    overlaps = np.diag((widths[:-1] + widths[1:]) / 3)
    overlaps += np.diag(widths[1:-1] / 6, 1) + np.diag(widths[1:-1] / 6, -1) if count > 3 else 0
    _, sizes, axes = np.linalg.svd(
        np.linalg.solve(np.linalg.cholesky(overlaps), np.diff(slopes, axis=0)), full_matrices=False
    )
    line = (knots - knots.mean()) / span
    values = np.vstack([np.ones(count) / np.sqrt(count), line / np.linalg.norm(line), axes[::-1]])
    values *= np.sqrt(count) * np.where(values[:, -1:] < 0, -1, 1)

    from scipy.interpolate import make_interp_spline

    through = make_interp_spline((knots - knots[0]) / span, values.T, bc_type="natural")
    padded = np.concatenate([[knots[0]] * 3, knots, [knots[-1]] * 3])
    return NaturalSpline(padded, through.c, 3), np.append([0.0, 0.0], np.square(sizes[::-1]))


@dataclass(frozen=True, eq=False)
class Smooth(Basis):
    """A cubic regression spline that shrinks towards a line. A ``direction`` makes it monotone."""

    spline: NaturalSpline
    roughness: Vector
    direction: int

    options, column_options, penalised = ("z", "k", "monotone", "by"), ("z", "by"), True

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Vector], counts: Vector | None) -> Basis:
        options = read_options(call, cls.options, skip=cls.column_options)
        word = one_of(options.get("monotone", False), f"monotone in {call}", list(_DIRECTIONS))
        if len(inputs) > 1:
            if _DIRECTIONS[word]:
                raise ModelError(f"{call} is a surface, which cannot be monotone. Remove monotone.")
            freedom = options.get("k", _SURFACE_FREEDOM)
            freedom = whole_number(freedom, f"k in {call}", 9, MOST_SURFACE_FREEDOM)
            return Surface.on(inputs, counts, freedom)
        freedom = whole_number(
            options.get("k", _CURVE_FREEDOM), f"k in {call}", 3, MOST_CURVE_FREEDOM
        )
        modes, roughness = natural_modes(_knots(inputs[0], freedom))
        return cls(replace(modes, mixture=modes.mixture[:, 1:]), roughness[1:], _DIRECTIONS[word])

    def __call__(self, *inputs: Vector) -> Matrix:
        return self.spline(*inputs)

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return self.spline.pieces(axis)

    def penalties(self, width: int) -> Sequence[Penalty]:
        penalties: list[Penalty] = [*_quadratic(self.roughness)]
        if self.direction:
            # A spline rises if its B-spline coefficients do. The end steps follow their neighbours.
            steps = np.diff(self.spline.mixture, axis=0)[1:-1]
            penalties.append(SignConstraint(np.arange(width), self.direction * steps))
        return penalties


def _quadratic(roughness: Vector) -> list[Quadratic]:
    """Return the penalty on those columns that are rough, if any is."""
    columns = np.flatnonzero(roughness)
    return [Quadratic(columns, roughness[columns])] if len(columns) else []


@dataclass(frozen=True, eq=False)
class Surface(Basis):
    """Mixtures of the products of two curves, with a strength for each axis, so units play no part.

    The products cover a rectangle. Of their mixtures, the smoothest are kept that vary where the
    training rows lie, so that no column is spent on an empty corner of a map.
    """

    margins: tuple[NaturalSpline, NaturalSpline]
    mixture: Matrix
    roughness: Matrix

    @classmethod
    def on(cls, inputs: Sequence[Vector], counts: Vector | None, freedom: int) -> "Surface":
        """Return a surface with at most so many columns, counting the constant."""
        count = round(_FINER * np.sqrt(freedom))
        (first, first_roughness), (second, second_roughness) = (
            natural_modes(_knots(x, count)) for x in inputs
        )
        along_first = np.repeat(first_roughness, len(second_roughness))
        total = along_first + np.tile(second_roughness, len(first_roughness))
        points, codes = np.unique(inputs[0] + 1j * inputs[1], return_inverse=True)
        sampled = slice(None, None, len(points) // _MOST_POINTS + 1)
        products = _products(first(points[sampled].real), second(points[sampled].imag))
        products *= np.sqrt(np.bincount(codes, counts)[sampled])

        # The principal components of the rough products, each scaled to a roughness of 1.
        free, rough = np.flatnonzero(total == 0), np.flatnonzero(total)
        scaled = products[rough] / np.sqrt(total[rough, None])
        explained = np.linalg.lstsq(products[free].T, scaled.T)[0].T
        scaled -= explained @ products[free]
        sizes, axes = np.linalg.eigh(scaled @ scaled.T)
        first_left_out = sizes[: max(len(sizes) - (freedom - len(free)), 0)].max(initial=0)
        kept = sizes > max(first_left_out * (1 + 1e-6), 1e-13 * sizes.max(initial=0))
        # One more rotation makes the roughness along each axis diagonal.
        axes = axes[:, kept]
        shares, rotation = np.linalg.eigh(axes.T * (along_first[rough] / total[rough]) @ axes)
        axes = axes @ rotation

        mixture = np.zeros((len(free) + len(shares), len(total)))
        mixture[np.arange(len(free)), free] = 1
        mixture[len(free) :, rough] = axes.T / np.sqrt(total[rough])
        mixture[len(free) :, free] = -axes.T @ explained
        roughness = np.hstack([np.zeros((2, len(free))), np.clip([shares, 1 - shares], 0, 1)])
        roughness[roughness < 1e-10] = 0
        return cls((first, second), mixture[1:], roughness[:, 1:])

    def __call__(self, *inputs: Vector) -> Matrix:
        first, second = (margin(x) for margin, x in zip(self.margins, inputs, strict=True))
        blocks = range(0, max(len(inputs[0]), 1), _MOST_POINTS)
        parts = (slice(start, start + _MOST_POINTS) for start in blocks)
        return np.hstack(
            [self.mixture @ _products(first[:, rows], second[:, rows]) for rows in parts]
        )

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return self.margins[axis].pieces(0)

    def penalties(self, width: int) -> Sequence[Penalty]:
        return [penalty for roughness in self.roughness for penalty in _quadratic(roughness)]


def _products(first: Matrix, second: Matrix) -> Matrix:
    """Return each row of the first, (a, n), times each row of the second, (b, n): (a b, n)."""
    return np.asarray((first[:, None] * second).reshape(len(first) * len(second), -1))


@dataclass(frozen=True)
class RandomEffect(Basis):
    """An effect for each level, drawn from one normal distribution about zero."""

    takes_levels, from_rows, penalised = True, False, True

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Vector], counts: Vector | None) -> Basis:
        return cls()

    def __call__(self, *inputs: Factor) -> Factor:
        return inputs[0]

    def penalties(self, width: int) -> Sequence[Penalty]:
        return [Quadratic(np.arange(width), np.ones(width))]
