"""Buhlmann-Straub credibility: each level's experience, shrunk toward the rest of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import Column, Factor, as_factor
from outfold.selection.residuals import Residuals


def credibility_constant(residuals: Residuals, factor: Factor) -> float:
    """Return the variance within levels over that between them; infinite if levels are alike."""
    weights, means = residuals.by_level(factor.codes, len(factor.levels))
    within, levels = (
        residuals.within_variance(factor.codes, len(weights)),
        np.count_nonzero(weights),
    )
    if within is None or levels < 2:
        return np.inf
    total = weights.sum()
    spread = weights @ np.square(means - weights @ means / total) - (levels - 1) * within
    between = spread / (total - weights @ weights / total)
    return max(float(within / between), 1e-9 * total / levels) if between > 0 else np.inf


def shrunk_means(residuals: Residuals, factor: Factor, constant: float) -> Vector:
    """Return each level's mean residual times its credibility, weight / (weight + constant)."""
    weights, means = residuals.by_level(factor.codes, len(factor.levels))
    return means * weights / (weights + constant)


@dataclass(frozen=True, eq=False)
class Credibility:
    """Each level's adjustment on the link scale. An unseen level gets none."""

    adjustments: Mapping[str, float]
    constant: float

    @classmethod
    def learn(
        cls, column: Column, residuals: Residuals, constant: float | None, *, log_link: bool
    ) -> "Credibility":
        """Return the adjustments, estimating the constant unless it is given."""
        factor = as_factor(column)
        constant = credibility_constant(residuals, factor) if constant is None else constant
        shrunk = shrunk_means(residuals, factor, constant)
        effects = np.log1p(np.maximum(shrunk, 1e-9 - 1)) if log_link else shrunk
        return cls(dict(zip(factor.levels, effects.tolist(), strict=True)), constant)

    def __call__(self, column: Column) -> Vector:
        factor = as_factor(column)
        return np.array([self.adjustments.get(level, 0.0) for level in factor.levels])[factor.codes]

    def describe(self) -> dict[str, Any]:
        """Return the constant, which is null when no level is adjusted."""
        return {"k": self.constant if np.isfinite(self.constant) else None}
