"""A transformed response: fitted by least squares on its scale, and brought back by smearing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.serialization import Stored
from outfold.data.columns import number_label
from outfold.options.checks import real_number
from outfold.terms.nodes import Name, Node, constant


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
