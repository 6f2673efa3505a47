"""Large losses: fit to a capped response, and spread the excess over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.data.prepare import describe_rows
from outfold.engine.fitted import Fitted, Scaled
from outfold.engine.learner import Wrapper
from outfold.engine.setting import Setting
from outfold.engine.splits import SplitFit, Splits
from outfold.errors import DataError, ModelError
from outfold.models.product import Claims
from outfold.rows import Rows
from outfold.solvers.covariance import Covariance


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
        return data.with_target(replace(data.target, values=values), data.roles)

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

    @property
    def capping(self) -> Capping:
        """The step that its training rows took."""
        return Capping(self.at, self.claims)

    def covariance(self, train: Rows) -> Covariance | str:
        return self.fitted.covariance(train.derive(self.capping))


@dataclass(frozen=True)
class Capped(Wrapper):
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

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitFit | str]:
        results = self.model.fit_splits([self.model], splits.derive(self.capping))
        for at, (whole, capped) in enumerate(splits.totals((), self.capping.totals).tolist()):
            if isinstance(found := results[at], SplitFit):
                scale = partial(self._scaled, whole=whole, capped=capped)
                results[at] = found.wrapped(scale, same_predictions=False)
        return results

    def _scaled(self, fit: Fitted, whole: float, capped: float) -> Fitted:
        loading = float(whole / capped) if capped else 1.0
        return CappedFit(
            fit, loading, "excess loading", float(self.capping.at), self.capping.claims
        )
