"""Large losses: fit to a capped response, and spread the excess over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.base.errors import DataError, ModelError
from outfold.base.reasons import Unavailable
from outfold.data.dataset import Dataset
from outfold.data.row_names import describe_rows
from outfold.engine.choices import EXCESS_LOADING
from outfold.engine.fitted import Fitted, Scaled
from outfold.engine.learner import (
    Learner,
    Setting,
    SplitFit,
    SplitResult,
    Splits,
    WrappingLearner,
    within,
)
from outfold.engine.rows import Rows
from outfold.models.context import Context
from outfold.models.model import Sweep, Wrapper
from outfold.models.product import Claims, ProductLearner
from outfold.models.spelling import read_family
from outfold.options.checks import one_of, real_number
from outfold.solvers.families import Family
from outfold.solvers.solution import Covariance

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
    if per == "claim" or context.exposure_counts_claims:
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


@dataclass(frozen=True)
class Capping:
    """The step from any rows to the same rows with each one's total capped.

    If a column counts their ``claims``, it is each row's average claim that is capped.
    """

    at: float
    claims: str | None = None

    def __call__(self, data: Dataset) -> Dataset:
        capped = np.minimum(data.totals, self._limits(data))
        exposure = data.features.exposure
        values = capped if exposure is None else capped / exposure
        return data.with_response(values)

    def _limits(self, data: Dataset) -> Vector | float:
        if self.claims is None or self.at == np.inf:  # Infinity times no claims is undefined.
            return self.at
        if self.claims == data.roles.exposure and data.features.exposure is not None:
            return self.at * data.features.exposure
        return self.at * Claims(self.claims).counts(data)

    def totals(self, data: Dataset) -> list[Vector]:
        """Return each row's weighted response, as it is and capped."""
        return [data.weight * data.response, data.weight * self(data).response]


@dataclass(frozen=True, eq=False)
class CappedFit(Scaled):
    """A fit to the response capped ``at`` an amount, scaled up to the uncapped total."""

    at: float = np.inf
    claims: str | None = None

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        return self.fitted.covariances(train.derive(Capping(self.at, self.claims)))


@dataclass(frozen=True)
class Capped(WrappingLearner):
    """Any ``model`` of the capped response, scaled up to the training rows' uncapped total."""

    capping: Capping

    def check(self, data: Dataset, setting: Setting) -> None:
        name = data.roles.response
        if data.classes:
            raise ModelError(f"cap() needs amounts, and {name!r} holds classes. Remove it.")
        if (negative := data.response < 0).any():
            raise DataError(
                f"cap() needs amounts of zero or more, and {name!r} is negative in "
                f"{describe_rows(data.features.rows[negative], data.totals[negative])}. Correct "
                "them, or leave them out with --where."
            )
        self.model.check(self.capping(data), setting)

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        cost, claims = data.roles.response, self.capping.claims
        if claims is None:
            basis = f"each row's whole {cost!r}, however many claims or how much exposure it has"
        else:
            basis = f"each row's average claim: {cost!r} divided by {claims!r}"
        return [("cap_basis", f"The cap limits {basis}."), *super().cautions(data)]

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        whole, capped = (part.sum() for part in self.capping.totals(train))
        return self._scaled(self.model.fit(self.capping(train), setting), whole, capped)

    @property
    def has_fast_route(self) -> bool:
        return self.model.has_fast_route

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        results = self.model.fit_splits([self.model], splits.derive(self.capping))
        for position, (whole, capped) in enumerate(splits.totals((), self.capping.totals).tolist()):
            if isinstance(result := results[position], SplitFit):
                scale = partial(self._scaled, whole=whole, capped=capped)
                results[position] = result.wrapped(scale, same_predictions=False)
        return results

    def _scaled(self, fit: Fitted, whole: float, capped: float) -> Fitted:
        loading = float(whole / capped) if capped else 1.0
        return CappedFit(fit, loading, EXCESS_LOADING, float(self.capping.at), self.capping.claims)
