"""Buhlmann-Straub credibility: each level's experience, shrunk toward the rest of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import Column, Factor, as_factor
from outfold.selection.residuals import Residuals
from outfold.solvers.links import Link


def credibility_constant(residuals: Residuals, factor: Factor) -> float:
    """Return the variance within levels over that between them; infinite if levels are alike."""
    weights, means = residuals.by_level(factor.codes, len(factor.levels))
    within = residuals.within_variance(factor.codes, len(weights))
    levels = np.count_nonzero(weights)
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


def _blended_effects(residuals: Residuals, factor: Factor, constant: float, link: Link) -> Vector:
    """Return the step from each level's expected mean to its blend with the actual one.

    A working residual would overshoot: for a rare event, ten times the risk reads as 9 logits.
    """
    codes, count = factor.codes, len(factor.levels)
    weights, prior = (np.bincount(codes, w, count) for w in (residuals.weight, residuals.prior))
    credibility = np.minimum(weights / (weights + constant), 1 - 1e-9)
    with np.errstate(all="ignore"):
        actual = np.bincount(codes, residuals.prior * residuals.actual, count) / prior
        expected = np.bincount(codes, residuals.prior * residuals.expected, count) / prior
        blend = expected + credibility * (actual - expected)
        effects = link.predictor(blend) - link.predictor(expected)
    return np.where(np.isfinite(effects), effects, 0)


@dataclass(frozen=True, eq=False)
class Credibility:
    """Each level's adjustment on the link scale. An unseen level gets none."""

    adjustments: Mapping[str, float]
    constant: float

    @classmethod
    def learn(
        cls, column: Column, residuals: Residuals, constant: float | None, link: Link
    ) -> "Credibility":
        """Return the adjustments, estimating the constant unless it is given."""
        factor = as_factor(column)
        constant = credibility_constant(residuals, factor) if constant is None else constant
        if link.name in ("identity", "log"):
            shrunk = shrunk_means(residuals, factor, constant)
            effects = np.log1p(np.maximum(shrunk, 1e-9 - 1)) if link.name == "log" else shrunk
        else:
            effects = _blended_effects(residuals, factor, constant, link)
        return cls(dict(zip(factor.levels, effects.tolist(), strict=True)), constant)

    def __call__(self, column: Column) -> Vector:
        factor = as_factor(column)
        return np.array([self.adjustments.get(level, 0.0) for level in factor.levels])[factor.codes]

    def describe(self) -> dict[str, Any]:
        """Return the constant, which is null when no level is adjusted."""
        return {"k": self.constant if np.isfinite(self.constant) else None}
