"""A model of a capped response."""

from dataclasses import dataclass

import numpy as np

from outfold.engine.learner import Learner, within
from outfold.models.cap import Capped, Capping
from outfold.models.product import ProductLearner
from outfold.options.checks import real_number
from outfold.solvers.families import Family
from outfold.study.context import Context
from outfold.study.model import Sweep, Wrapper
from outfold.study.spelling import read_family


@dataclass(eq=False, repr=False)
class Cap(Wrapper):
    """Any model of the capped response, scaled up to the uncapped total.

    Args:
        model: The model to fit to the capped response.
        at: The cap. On a size, or around a product, it limits each row's average claim.
    """

    word = "cap"
    example = "cost ~ x, at=20000"
    keeps_named_models = True

    at: float | Sweep | set[float]

    def build(self, context: Context) -> Learner:
        limit = np.inf if self.at in (None, np.inf) else real_number(self.at, "at", 1e-300)
        learner = self.model.build(context)
        family = read_family(self.named_family() or context.family)
        return Capped(learner, Capping(limit, _count_of_claims(learner, family, context)))


def _count_of_claims(learner: Learner, family: Family, context: Context) -> str | None:
    """Return the column that counts claims, if the model is of their size or holds a product."""
    for part in within(learner):
        if isinstance(part, ProductLearner):
            return part.claims.column
    # A family with no zeros, such as the gamma, models sizes, and its exposure is their count.
    is_size = context.roles.exposure in context.outcomes or (family.power or 0) >= 2
    return context.roles.exposure if is_size else None
