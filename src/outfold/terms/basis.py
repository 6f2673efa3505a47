"""What a term function learns from the training rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.columns import Column
from outfold.errors import ModelError
from outfold.solvers.penalty import Penalty
from outfold.stored import Stored
from outfold.terms.nodes import Call

Value: TypeAlias = Column | Matrix  # A matrix is a basis, with a row for each of its columns.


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
        x[order[np.searchsorted(below, at, side="right")]]
        for at in (np.floor(position), np.ceil(position))
    )
    return np.asarray(low + (high - low) * (position - np.floor(position)))
