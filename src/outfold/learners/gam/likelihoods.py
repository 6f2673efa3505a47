"""All that the search asks of a family: the loss, and each row's score and curvature."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from outfold.base.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.learners.linear.cox import risk_sets_of
from outfold.solvers.objective import Objective


class Derivatives(NamedTuple):
    """The half deviance at a linear predictor, and each row's score and curvature there."""

    loss: float
    score: Vector
    curvature: Vector

    @property
    def dispersion(self) -> float:
        """How much the scores vary for their curvature."""
        return float(self.score @ self.score / self.curvature.sum())


Likelihood: TypeAlias = Callable[[Vector], Derivatives]


def glm_likelihood(objective: Objective, y: Vector, weight: Vector, offset: Vector) -> Likelihood:
    """Return a GLM's likelihood, with its expected curvature."""

    def derivatives(eta: Vector) -> Derivatives:
        with np.errstate(all="ignore"):
            loss, score = objective.terms(y, eta := eta + offset)
            curvature = objective.curvature(y, eta, expected=True)
            return Derivatives(float(weight @ loss), weight * score, weight * curvature)

    return derivatives


def cox_likelihood(train: Dataset, offset: Vector) -> Likelihood:
    """Return the partial likelihood, with the curvature that it has under a fixed baseline."""
    sets = risk_sets_of(train)

    def derivatives(eta: Vector) -> Derivatives:
        with np.errstate(all="ignore"):
            hazards = sets.hazards((eta + offset)[sets.rows])
        expected = sets.in_table(hazards.risks * hazards.met)
        return Derivatives(hazards.loss, train.weight * train.response - expected, expected)

    return derivatives
