"""Buhlmann-Straub credibility: each level's experience, shrunk toward the rest of the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import Column, as_factor
from outfold.options.checks import real_number
from outfold.solvers.links import Link
from outfold.terms.arguments import read_options
from outfold.terms.nodes import Call
from outfold.terms.residuals import Experience, LevelSums, ResponseBasis

_HEAVY_TAILS = 9.0  # The kurtosis of the exponential distribution.
_EVIDENCE = 2.0  # In standard errors.


def credibility_constant(sums: LevelSums) -> float:
    """Return the variance within levels over that between them; infinite if levels are alike."""
    weights, within, levels = sums.weight, sums.within_variance, np.count_nonzero(sums.weight)
    if within is None or levels < 2 or _rests_on_outliers(sums, within):
        return np.inf
    total = weights.sum()
    spread = weights @ np.square(sums.means - sums.total.sum() / total) - (levels - 1) * within
    between = spread / (total - weights @ weights / total)
    return max(float(within / between), 1e-9 * total / levels) if between > 0 else np.inf


def _rests_on_outliers(sums: LevelSums, within: float) -> bool:
    """Return whether tails are heavy, and observations of one level agree no more than by chance.

    One large claim raises the spread between levels by itself. It cannot raise the products of
    different observations at a level, whose mean is zero unless levels truly differ.
    """
    count, squares, fourth_powers = sums.moments[0]
    levels = np.count_nonzero(sums.weight)
    if count * fourth_powers <= _HEAVY_TAILS * squares**2 or count <= levels:
        return False
    agreement = (np.square(sums.total) - sums.squares) / np.where(sums.weight > 0, sums.weight, 1)
    return bool(agreement.sum() < _EVIDENCE * within * np.sqrt(2 * min(levels, count - levels)))


def shrunk_means(sums: LevelSums, constant: float) -> Vector:
    """Return each level's mean residual times its credibility, weight / (weight + constant)."""
    return sums.total / (sums.weight + constant)


def _blended_effects(sums: LevelSums, constant: float, link: Link) -> Vector:
    """Return the step from each level's expected mean to its blend with the actual one.

    A working residual would overshoot: for a rare event, ten times the risk reads as 9 logits.
    """
    credibility = np.minimum(sums.weight / (sums.weight + constant), 1 - 1e-9)
    with np.errstate(all="ignore"):
        actual, expected = sums.outcomes[1:] / sums.outcomes[0]
        blend = expected + credibility * (actual - expected)
        effects = link.predictor(blend) - link.predictor(expected)
    return np.where(np.isfinite(effects), effects, 0)


def _given_constant(call: Call) -> float | None:
    given = read_options(call, Credibility.options).get("k")
    return None if given is None else real_number(given, f"k in {call}", 1e-12)


@dataclass(frozen=True, eq=False)
class Credibility(ResponseBasis):
    """Each level's adjustment on the link scale. An unseen level gets none."""

    adjustments: Mapping[str, float]
    constant: float

    options, takes_levels, is_offset = ("k",), True, True

    @classmethod
    def check(cls, call: Call, column: Column) -> None:
        _given_constant(call)

    @classmethod
    def from_residuals(
        cls, call: Call, seen: Experience, sums: LevelSums, link: Link
    ) -> "Credibility":
        constant = _given_constant(call) or credibility_constant(sums)
        if link.name in ("identity", "log"):
            shrunk = shrunk_means(sums, constant)
            effects = np.log1p(np.maximum(shrunk, 1e-9 - 1)) if link.name == "log" else shrunk
        else:
            effects = _blended_effects(sums, constant, link)
        return cls(
            dict(zip(as_factor(seen.points).levels, effects.tolist(), strict=True)), constant
        )

    def __call__(self, *inputs: Column) -> Vector:
        factor = as_factor(inputs[0])
        return np.array([self.adjustments.get(level, 0.0) for level in factor.levels])[factor.codes]

    def describe(self) -> dict[str, Any]:
        """Return the constant, which is null when no level is adjusted."""
        return {"k": self.constant if np.isfinite(self.constant) else None}
