"""The left sides of a formula that are more than a column: a transform, or ``surv(time, event)``.

A transformed response is fitted by least squares on its scale, and brought back by smearing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import ModelError, shorten
from outfold.base.serialization import Stored
from outfold.data.columns import number_label
from outfold.options.checks import real_number
from outfold.terms.functions import check_expression
from outfold.terms.nodes import Call, Name, Node, columns_in, constant, named_arguments


@dataclass(frozen=True)
class Scale(Stored):
    """``function`` is ``log``, to some ``base``, or ``log1p`` or ``sqrt``."""

    function: str
    base: float = math.e

    @classmethod
    def named(cls, function: str, arguments: Sequence[Node]) -> "Scale | None":
        """Return the scale that a call with these further arguments asks for, if it is one."""
        if function == "log" and len(arguments) == 1:
            return cls("log", real_number(constant(arguments[0]), "The base of the log", 1.001))
        if arguments:
            return None
        if function in ("log2", "log10"):
            return cls("log", float(function[3:]))
        return cls(function) if function in ("log", "log1p", "sqrt") else None

    def spell(self, response: str) -> str:
        """Return the left side of a formula."""
        base = "" if self.base == math.e else f", {number_label(self.base)}"
        return f"{self.function}({Name(response)}{base})"

    @property
    def allowed(self) -> str:
        """The responses that it takes, in words."""
        return {"log": "above zero", "log1p": "above -1", "sqrt": "zero or more"}[self.function]

    def forward(self, y: Vector) -> Vector:
        """Return the response on this scale; not finite where it is not allowed."""
        with np.errstate(all="ignore"):
            if self.function == "sqrt":
                return np.sqrt(y)
            return np.log1p(y) if self.function == "log1p" else np.log(y) / math.log(self.base)

    def log_jacobian(self, y: Vector) -> Vector:
        """Return the log of the derivative of ``forward``, which puts a density on y's scale."""
        with np.errstate(all="ignore"):
            if self.function == "sqrt":
                return np.asarray(-np.log(2 * np.sqrt(y)))
            return -np.log1p(y) if self.function == "log1p" else -np.log(y * math.log(self.base))

    def smearing_sums(self, residuals: Vector, weight: Vector) -> Vector:
        """Return the sums over training rows from which ``Smearing.of_sums`` works."""
        with np.errstate(over="ignore"):
            spread = np.square(residuals) if self.function == "sqrt" else self.base**residuals
        return np.array([weight.sum(), weight @ residuals, weight @ spread])


@dataclass(frozen=True)
class Smearing(Stored):
    """To the response's scale: the inverse at the prediction plus ``shift``, plus ``added``."""

    scale: Scale
    shift: float
    added: float = 0.0

    @classmethod
    def of_sums(cls, scale: Scale, sums: Vector) -> "Smearing":
        """Return the mean of the inverse over the training residuals (Duan 1983)."""
        mean, spread = (sums[1:] / sums[0]).tolist()
        if scale.function == "sqrt":
            return cls(scale, mean, spread - mean * mean)
        return cls(scale, math.log(spread, scale.base))

    @classmethod
    def of(
        cls, scale: Scale, residuals: Vector, weight: Vector, quantile: float | None
    ) -> "Smearing":
        """Return the way to the mean or, if the loss asks for one, to a ``quantile``."""
        if quantile is None or len(residuals) < 2:
            return cls.of_sums(scale, scale.smearing_sums(residuals, weight))
        order = np.lexsort([weight, residuals])
        middles = np.cumsum(weight[order]) - weight[order] / 2
        shares = (middles - middles[0]) / (middles[-1] - middles[0])  # R's default, if unweighted.
        return cls(scale, float(np.interp(quantile, shares, residuals[order])))

    def undo(self, smeared: Vector) -> Vector:
        """Return the prediction on the transformed scale."""
        return self.scale.forward(smeared - self.added) - self.shift

    def __call__(self, predicted: Vector) -> Vector:
        shifted = predicted + self.shift
        with np.errstate(over="ignore"):
            if self.scale.function == "sqrt":
                return np.square(np.maximum(shifted, 0)) + self.added
            if self.scale.function == "log1p":
                return np.expm1(shifted)
            return np.exp(shifted * math.log(self.scale.base))


@dataclass(frozen=True)
class Survival:
    """A time to an event: the column of each row's ``time``, and its ``event`` or a condition."""

    time: str
    event: Node

    def __str__(self) -> str:
        return str(Call.of("surv", Name(self.time), self.event))

    @classmethod
    def of(cls, left: Node) -> Self | None:
        """Return what a left side says, or None if it is no time to an event."""
        if not (isinstance(left, Call) and left.function in ("surv", "Surv")):
            return None
        shown = shorten(str(left))
        if len(left.parts) != 2:
            raise ModelError(
                f"{shown} must name a time and an event, as in surv(days, died). Late entry and "
                "interval censoring are not supported."
            )
        arguments = named_arguments(left, ("time", "event"))
        time, event = arguments["time"], arguments["event"]
        if not isinstance(time, Name):
            raise ModelError(f"The time in {shown} must be a column. Compute it as one first.")
        if not columns_in(event):
            raise ModelError(
                f"The event in {shown} must be a column, or a condition such as status == 2."
            )
        return cls(time.name, event)

    def resolved(self, column_of: Callable[[str], str]) -> Self:
        """Return it under the columns' own names."""
        return type(self)(column_of(self.time), check_expression(self.event, column_of))

    @property
    def event_columns(self) -> list[str]:
        """The columns that tell the event. The first stands as the study's response."""
        return list(dict.fromkeys(columns_in(self.event)))

    @property
    def columns(self) -> list[str]:
        """Every column that it reads, none of which may be a predictor."""
        return [self.time, *self.event_columns]
