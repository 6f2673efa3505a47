"""What a term function learns from training rows, and the polynomial and spline bases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError, ModelError
from outfold.base.serialization import Stored
from outfold.data.columns import Column, rank_values
from outfold.options.checks import number_list, whole_number, yes_or_no
from outfold.solvers.penalty import Penalty
from outfold.terms.nodes import Call, read_options

Value: TypeAlias = Column | Matrix  # A matrix is a basis, with a row for each of its columns.

_SAMPLED_ROWS = 2_000  # How many rows are looked at, to see whether values repeat.
_NO_BREAKS = np.empty(0)


class Basis(Stored, ABC):
    """A function of some input columns, fixed by training rows. Subclasses are dataclasses.

    To add a term function, subclass this and list it in ``functions.BASES``.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The function's arguments after its column."""
    column_options: ClassVar[tuple[str, ...]] = ()
    """Those of them that are columns too."""
    takes_levels: ClassVar[bool] = False
    """Whether each distinct value of its column is a level."""
    from_response: ClassVar[bool] = False
    """Whether it is learned from the response, beforehand, instead of by ``learn``."""
    from_rows: ClassVar[bool] = True
    """Whether other training rows give other columns."""
    keeps_span: ClassVar[bool] = False
    """Whether those columns, with a constant, always span the same functions."""
    penalised: ClassVar[bool] = False
    """Whether it has ``penalties``."""

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Any], counts: Vector | None) -> "Basis":
        """Return the basis for training rows, each of which stands for so many ``counts``."""
        raise ModelError(f"{call} must be learned from the response first.")

    @abstractmethod
    def __call__(self, *inputs: Any) -> Value:
        """Return the columns for any rows."""

    def pieces(self, axis: int) -> tuple[Vector, int] | None:
        """Return the breaks between which the columns are polynomials in an input, and the degree.

        Folds can then share their passes even if the input has very many values.
        """
        return None

    def penalties(self, width: int) -> Sequence[Penalty]:
        """Return what is asked of the coefficients of its ``width`` columns."""
        return ()


def quantiles(x: Vector, counts: Vector | None, shares: Vector) -> Vector:
    """Return R's default quantiles of the values, each taken so many ``counts`` times.

    >>> quantiles(np.array([2.0, 1.0]), np.array([1.0, 3.0]), np.array([0.5, 0.75])).tolist()
    [1.0, 1.25]
    """
    if counts is None:
        return np.asarray(np.quantile(x, shares))
    order = np.argsort(x, kind="stable")
    below = np.cumsum(counts[order])
    position = shares * (below[-1] - 1)
    low, high = (
        x[order[np.searchsorted(below, rank, side="right")]]
        for rank in (np.floor(position), np.ceil(position))
    )
    return np.asarray(low + (high - low) * (position - np.floor(position)))


@dataclass(frozen=True)
class Polynomial(Basis):
    """Polynomials that are orthonormal on the training rows, as a three-term recurrence."""

    origin: float
    steps: tuple[tuple[float, float], ...]
    first: float

    options, keeps_span = ("degree", "raw"), True

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Vector], counts: Vector | None) -> Basis:
        x, options = inputs[0], read_options(call, cls.options)
        degree = whole_number(options.get("degree", 1), f"The degree of {call}", 1, 30)
        if yes_or_no(options.get("raw", False), f"raw in {call}"):
            return Powers(degree)
        if len(np.unique(x[:1000])) <= degree and (distinct := len(np.unique(x))) <= degree:
            raise FitError(f"has only {distinct} distinct values. Use a degree below {distinct}.")
        counts = np.ones(len(x)) if counts is None else counts
        origin, first, steps = float(counts @ x / counts.sum()), float(counts.sum()) ** -0.5, []
        x, previous, current, length = x - origin, np.zeros_like(x), np.full_like(x, first), 0.0
        for _ in range(degree):
            centre = float((counts * x) @ np.square(current))
            following = (x - centre) * current - length * previous
            length = float(np.sqrt(counts @ np.square(following)))
            previous, current = current, following / length
            steps.append((centre, length))
        return cls(origin, tuple(steps), first)

    def __call__(self, *inputs: Vector) -> Matrix:
        x = inputs[0] - self.origin
        columns, before = [np.zeros_like(x), np.full_like(x, self.first)], 0.0
        for centre, length in self.steps:
            columns.append(((x - centre) * columns[-1] - before * columns[-2]) / length)
            before = length
        return np.array(columns[2:])

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return _NO_BREAKS, len(self.steps)


@dataclass(frozen=True)
class Powers(Basis):
    """The plain powers of a column, up to ``degree``."""

    degree: int

    def __call__(self, *inputs: Vector) -> Matrix:
        return inputs[0] ** np.arange(1.0, self.degree + 1)[:, None]

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return _NO_BREAKS, self.degree


@dataclass(frozen=True, eq=False)
class Spline(Basis):
    """Mixtures of B-splines. Beyond the ``knots``, the end pieces continue."""

    knots: Vector
    mixture: Matrix
    degree: int

    options: ClassVar[tuple[str, ...]] = ("df", "knots", "degree")

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Vector], counts: Vector | None) -> Basis:
        x, options = inputs[0], read_options(call, cls.options)
        degree = whole_number(options.get("degree", 3), f"The degree of {call}", 1, 10)
        if (listed := options.get("knots")) is None:
            fewest = degree if "degree" in cls.options else 1
            df = whole_number(options.get("df", fewest), f"The df of {call}", fewest, 200)
            inner = quantiles(x, counts, np.linspace(0, 1, df - fewest + 2)[1:-1])
        elif "df" in options:
            raise ModelError(f"{call} sets both df and knots. Remove one.")
        else:
            listed = listed if isinstance(listed, list) else [listed]
            inner = np.sort(number_list(listed, f"the knots of {call}"))
        low, high = float(x.min()), float(x.max())
        if low == high:
            raise FitError("has only one value. Remove the term.")
        inner = inner[(inner > low) & (inner < high)]
        return cls.on_knots(
            np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)]), degree
        )

    @classmethod
    def on_knots(cls, knots: Vector, degree: int) -> "Spline":
        """Return all the B-splines but the first, which the intercept replaces."""
        return cls(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)

    @cached_property
    def curves(self) -> Any:
        """The columns, as SciPy's spline."""
        from scipy.interpolate import BSpline

        return BSpline.construct_fast(self.knots, np.ascontiguousarray(self.mixture), self.degree)

    def __call__(self, *inputs: Vector) -> Matrix:
        (x,) = inputs
        if _repeats_often(x):
            distinct, codes = rank_values(x)  # Ages and the like: evaluate each value once.
            return self.at(distinct).T.take(codes, axis=1)
        return np.ascontiguousarray(self.at(x).T)

    def at(self, x: Vector) -> Matrix:
        """Return a row of the columns for each value."""
        return np.asarray(self.curves(x))

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return self.knots, self.degree


def _repeats_often(x: Vector) -> bool:
    """Return whether a long column seems, from a sample, to hold few distinct values."""
    if len(x) <= 2 * _SAMPLED_ROWS:
        return False
    return len(np.unique(x[:: len(x) // _SAMPLED_ROWS])) < _SAMPLED_ROWS / 4


@dataclass(frozen=True, eq=False)
class NaturalSpline(Spline):
    """A cubic spline that does not bend at its end knots, and is straight beyond them."""

    options = ("df", "knots")

    @classmethod
    def on_knots(cls, knots: Vector, degree: int) -> "NaturalSpline":
        plain = Spline.on_knots(knots, degree)
        bends = plain.curves(knots[[0, -1]], nu=2)
        return cls(knots, plain.mixture @ np.linalg.qr(bends.T, mode="complete")[0][:, 2:], degree)

    def at(self, x: Vector) -> Matrix:
        inside = np.clip(x, self.knots[0], self.knots[-1])
        columns: Matrix = self.curves(inside)
        if len(beyond := np.flatnonzero(inside != x)):
            columns[beyond] += self.curves(inside[beyond], nu=1) * (x - inside)[beyond, None]
        return columns


@dataclass(frozen=True)
class Standardiser(Basis):
    """Subtracts the training mean and divides by the training standard deviation."""

    mean: float
    spread: float

    keeps_span = True

    @classmethod
    def learn(cls, call: Call, inputs: Sequence[Vector], counts: Vector | None) -> Basis:
        x = inputs[0]
        if x.min() == x.max():  # A constant column is only centred.
            return cls(float(x[0]), 1.0)
        counts = np.ones(len(x)) if counts is None else counts
        mean = float(counts @ x / counts.sum())
        return cls(mean, float(np.sqrt(counts @ np.square(x - mean) / (counts.sum() - 1))))

    def __call__(self, *inputs: Vector) -> Vector:
        return (inputs[0] - self.mean) / self.spread

    def pieces(self, axis: int) -> tuple[Vector, int]:
        return _NO_BREAKS, 1
