"""A model of a capped response."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from outfold.engine.learner import Learner, within
from outfold.errors import ModelError
from outfold.models.cap import Capped, Capping
from outfold.models.product import ProductLearner
from outfold.options.checks import one_of, real_number
from outfold.solvers.families import Family
from outfold.study.context import Context
from outfold.study.model import Sweep, Wrapper
from outfold.study.spelling import read_family

_MOST_USUAL_CLAIMS = 2  # Most claimants have one or two. More may be months, days or a cell's sum.


@dataclass(eq=False, repr=False)
class Cap(Wrapper):
    """Any model of the capped response, scaled up to the uncapped total.

    Args:
        model: The model to fit to the capped response.
        at: The cap.
        per: ``"claim"`` limits each row's average claim, and ``"row"`` its total. By default it is
            per claim in or around a product, or if a gamma model's exposure counts claims.
    """

    word = "cap"
    example = "cost ~ x, at=20000"
    keeps_named_models = True

    at: float | Sweep | set[float]
    per: str | None = None

    def build(self, context: Context) -> Learner:
        limit = np.inf if self.at in (None, np.inf) else real_number(self.at, "at", 1e-300)
        learner = self.model.build(context)
        family = read_family(self.named_family() or context.family)
        per = None if self.per is None else one_of(self.per, "per", ("claim", "row"))
        return Capped(learner, Capping(limit, _count_of_claims(per, learner, family, context)))


def _count_of_claims(
    per: str | None, learner: Learner, family: Family, context: Context
) -> str | None:
    """Return the column that counts claims, or None if the cap is on each row's whole response."""
    if per == "row":
        return None
    for part in within(learner):
        if isinstance(part, ProductLearner):
            return part.claims.column
    exposure = context.roles.exposure
    if exposure is None:
        if per == "claim":
            raise ModelError(
                "per=claim needs a count of claims. Name it with --exposure, or remove per=claim."
            )
        return None
    if per == "claim" or exposure in context.outcomes:
        return exposure
    models_sizes = (family.power or 0) >= 2  # A family with no zeros, such as the gamma.
    return exposure if models_sizes and _counts_claims(exposure, context) else None


def _counts_claims(exposure: str, context: Context) -> bool:
    """Return whether an exposure counts claims, refusing one that might as well count days."""
    values = context.table.column(exposure).cast(pl.Float64, strict=False).to_numpy()
    positive = values[np.isfinite(values) & (values > 0)]
    if not len(positive) or (positive % 1).any():
        return False
    if np.median(positive) > _MOST_USUAL_CLAIMS:
        raise ModelError(
            f"cap() cannot tell whether the exposure {exposure!r} counts claims. If it does, add "
            "per=claim, to cap each row's average claim. If not, add per=row, to cap its total."
        )
    return True
