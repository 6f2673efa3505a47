"""Frequency times severity, as one model of the cost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import DataError, FitError, ModelError, list_some
from outfold.base.reasons import Failed, Unavailable
from outfold.base.serialization import Stored
from outfold.data.columns import Factor
from outfold.data.dataset import Dataset, Features
from outfold.data.names import quote_name
from outfold.data.row_names import describe_rows
from outfold.data.target import Target
from outfold.engine.additive import Additive, LinearPredictor
from outfold.engine.choices import Choices, of_part
from outfold.engine.fitted import (
    Coefficients,
    Fitted,
    Prediction,
    Scaled,
    all_of_type,
    predict_together,
    scale_together,
)
from outfold.engine.learner import Learner, Setting, SplitFit, SplitResult, Splits, columns_of
from outfold.engine.rows import Rows
from outfold.engine.run import fit_or_refit
from outfold.metrics.loss import Loss
from outfold.models.context import Context
from outfold.models.given import Given, GivenLearner
from outfold.models.model import Model
from outfold.models.spelling import read_family
from outfold.solvers.families import Family
from outfold.solvers.solution import Covariance
from outfold.terms.formula import Formula, read_response, split_formula

_NO_COST = "The training rows hold no claim with a cost. Use fewer folds or more data."


@dataclass(eq=False, repr=False)
class Product(Model):
    """Frequency times severity.

    Args:
        count: Any model of the number of claims. By default, it is Poisson.
        size: Any model of their cost. By default, it is gamma with a log link.
        claims: The column of counts, where no formula names it, as when the count is ``given``.
    """

    word = "product"
    example = "claims ~ x, cost ~ x"
    part_names = ("count", "size")
    wraps = keeps_named_models = True

    count: Any
    size: Any
    claims: str | None = None

    def arguments(self) -> list[str]:
        named = [] if self.claims is None else [f"claims={quote_name(str(self.claims))}"]
        return [*map(str, self.parts), *named]

    def named_family(self) -> Any:
        return None

    def parts_of_response(self) -> Sequence[Any]:
        return (self.size,)

    def build(self, context: Context) -> Learner:
        column, roles = self._count_column(context), context.roles
        dot = tuple(name for name in context.dot if name != column)
        of_count = replace(
            context, dot=dot, roles=replace(roles, response=column), family=Family("poisson")
        )
        of_size = replace(
            context,
            dot=dot,
            roles=replace(roles, exposure=column),
            family=Family("gamma"),
            exposure_counts_claims=True,
        )
        count, count_loss = _learner_and_loss(self.count, of_count)
        size, size_loss = _learner_and_loss(_given_per_claim(self.size), of_size)
        if clashes := {column, roles.response}.intersection(columns_of([count, size])):
            raise ModelError(
                f"product() predicts {min(clashes)!r}, so that cannot be one of its predictors. "
                "Remove it."
            )
        return ProductLearner(count, size, Claims(column), (count_loss, size_loss))

    def _count_column(self, context: Context) -> str:
        lefts = [split_formula(formula)[0] for formula in self.count.response_formulas()]
        typed = [read_response(left)[0] for left in lefts if left is not None]
        if self.claims is not None:
            typed.append(str(self.claims))
        names = set(map(context.names.resolve, typed or self.count.trained_responses()))
        if not names:
            raise ModelError(
                "product() needs the column that counts each row's claims, and its first model "
                f"names none. Add it, as in product({', '.join(self.arguments())}, claims=COLUMN)."
            )
        if len(names) != 1 or names & set(context.roles.columns().values()):
            raise ModelError(
                "The first model in product() must predict the count of claims, and the second "
                f"{context.roles.response!r}, as in product(claims ~ x, "
                f"{quote_name(context.roles.response)} ~ x)."
            )
        return names.pop()


def _learner_and_loss(part: Model, context: Context) -> tuple[Learner, Loss]:
    """Return the learner of one part of a product, and the loss by which it tunes."""
    return part.build(context), Loss.of_family(read_family(part.named_family() or context.family))


def _given_per_claim(size: Any) -> Any:
    """Return a model of the size in which any ``given`` column is read as the cost of one claim."""
    if not isinstance(size, Model):
        return size
    if not isinstance(size, Given):
        return size.replace(map(_given_per_claim, size.parts))
    if size.rate is False:
        raise ModelError(
            "A given() size in product() is the cost of one claim, never a total. Remove "
            "rate=false."
        )
    return size.replace(rate=True)


@dataclass(frozen=True)
class Claims:
    """The column that counts each row's claims, and the two targets that it gives."""

    column: str

    def counts(self, data: Dataset) -> Vector:
        """Return each row's count, refusing one that cannot be, or a cost without a claim."""
        counts, rows, cost = data.markers[self.column], data.features.rows, data.roles.response
        if isinstance(counts, Factor):
            raise DataError(
                f"The count {self.column!r} holds text ({list_some(counts.levels)}). Convert it."
            )
        if (bad := ~(counts >= 0)).any():
            raise DataError(
                f"The count {self.column!r} is missing or negative in "
                f"{describe_rows(rows[bad], counts[bad])}. Correct it, or leave them out with "
                "--where."
            )
        if (bad := (data.response < 0) | ((counts == 0) & (data.response > 0))).any():
            raise DataError(
                f"{cost!r} is negative, or is a cost without a claim in {self.column!r}, in "
                f"{describe_rows(rows[bad], data.totals[bad])}. Correct them, or leave them out "
                f"with --where '{quote_name(cost)} == 0 | ({quote_name(cost)} > 0 & "
                f"{quote_name(self.column)} > 0)'."
            )
        return counts

    def frequency(self, data: Dataset) -> Dataset:
        """Return the rows with the count as their response."""
        counts, exposure = self.counts(data), data.features.exposure
        target = replace(data.target, values=counts if exposure is None else counts / exposure)
        return data.with_target(target, replace(data.roles, response=self.column))

    def severity(self, data: Dataset) -> Dataset:
        """Return the rows that have a cost, with the count as their exposure."""
        paid = data.take(np.flatnonzero(data.response > 0))
        target = Target.of_totals(paid.totals, paid.prior_weight, self.counts(paid))
        return paid.with_target(target, replace(data.roles, exposure=self.column))

    def weighted(self, data: Dataset) -> list[Vector]:
        """Return each row's weighted count of the claims that have a cost, and of all."""
        counts = data.prior_weight * self.counts(data)
        return [counts * (data.response > 0), counts]


@dataclass(frozen=True, eq=False)
class ProductFit(Fitted, Stored):
    """The rate of claims, times the ``paid_share`` of them that have a cost, times their size.

    ``claims`` names the column that counted them.
    """

    count: Fitted
    size: Fitted
    paid_share: float
    claims: str

    def predict(self, rows: Features) -> Prediction:
        count, size = self.count.predict(rows), self.size.predict(_per_claim(rows))
        return Prediction(
            count.values * size.values * self.paid_share, count.remarks + size.remarks
        )

    def predict_together(
        self, fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
    ) -> Matrix | None:
        if (products := all_of_type(fits, ProductFit)) is None:
            return None
        counts = predict_together([[fit.count for fit in line] for line in products], labels, rows)
        if counts is None:
            return None
        parts = [[fit.size for fit in line] for line in products]
        if (sizes := predict_together(parts, labels, _per_claim(rows))) is None:
            return None
        counts *= sizes
        return scale_together(
            counts, [[fit.paid_share for fit in line] for line in products], labels
        )

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        read = (fit.columns_read(among, if_complete=if_complete) for fit in (self.count, self.size))
        return set[str]().union(*read)

    @property
    def knows_all_rows(self) -> bool:
        return self.count.predictor.knows_all_rows and self.size.predictor.knows_all_rows

    @property
    def reads_totals(self) -> bool:
        return self.count.reads_totals

    @property
    def is_data(self) -> bool:
        return self.count.is_data and self.size.is_data

    def coefficients(self) -> Coefficients | None:
        """Return the count's and then the size's, whose intercept takes in the ``paid_share``."""
        size = Scaled(self.size, self.paid_share)
        return _side_by_side({"count": self.count.coefficients(), "size": size.coefficients()})

    def choices(self) -> Choices:
        return {**of_part("count", self.count.choices()), **of_part("size", self.size.choices())}

    def as_additive(self) -> Additive | Unavailable:
        parts, constants = list[LinearPredictor](), []
        for name, stage in (("count", self.count), ("size", self.size)):
            if isinstance(additive := stage.as_additive(), Unavailable):
                return Unavailable(f"its model of the {name} is not a sum of terms")
            if additive.link != "log":
                return Unavailable(
                    f"its model of the {name} has no log link, so the two models do not "
                    "multiply out"
                )
            parts += [replace(part, name=name) for part in additive.parts]
            constants.append(additive.constant)
        product = Additive(tuple(parts), "log", sum(constants), count_constant=constants[0])
        return product.scaled(self.paid_share)

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        claims = Claims(self.claims)
        return [
            *self.count.covariances(train.derive(claims.frequency)),
            *self.size.covariances(train.derive(claims.severity)),
        ]


def _side_by_side(parts: Mapping[str, Coefficients | None]) -> Coefficients | None:
    """Return the coefficients of those parts that have any, each after its part's name."""
    linear = {name: part for name, part in parts.items() if part is not None}
    if not linear:
        return None
    return Coefficients(
        tuple(f"{name}: {column}" for name, part in linear.items() for column in part.names),
        tuple(term for name, part in linear.items() for term in part.terms_of_part(name)),
        tuple(level for part in linear.values() for level in part.levels),
        np.concatenate([part.values for part in linear.values()]),
        np.concatenate([part.pinned for part in linear.values()]),
        np.concatenate([part.stable for part in linear.values()]),
        " and ".join(dict.fromkeys(part.link for part in linear.values())),
        tuple(0 if part is None else len(part.names) for part in parts.values()),
    )


def _per_claim(rows: Features) -> Features:
    if rows.exposure is not None and "per claim" not in rows.memo:
        rows.memo["per claim"] = replace(rows, exposure=None)  # It keeps its own encoded columns.
    return cast(Features, rows.memo.get("per claim", rows))


@dataclass(frozen=True)
class ProductLearner(Learner):
    """A model of the ``count`` times one of the ``size``. Each tunes by its own ``losses`` entry.

    Claims without a cost count as claims. The sizes are fitted without them, and then scaled by
    the training rows' share of claims that have a cost. A given size is taken as it is.
    """

    count: Learner
    size: Learner
    claims: Claims
    losses: tuple[Loss, Loss]

    @property
    def parts(self) -> Sequence[Learner]:
        return self.count, self.size

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (*self.count.formulas, *self.size.formulas)

    def with_formula(self, formula: Formula) -> Self:
        raise ModelError(
            "product() has two sets of terms, so they cannot be selected around it. Put the "
            "selection inside, as in product(stepwise(...), ...)."
        )

    @property
    def _fits_sizes(self) -> bool:
        """Whether the level of the sizes is learned from the claims that have a cost."""
        return not isinstance(self.size, GivenLearner) or self.size.rebase

    def _product(self, count: Fitted, size: Fitted, paid_share: float) -> ProductFit:
        return ProductFit(count, size, paid_share if self._fits_sizes else 1.0, self.claims.column)

    def _stages(
        self, setting: Setting
    ) -> Iterator[tuple[Learner, Callable[[Dataset], Dataset], Setting]]:
        steps = self.claims.frequency, self.claims.severity
        for part, step, loss in zip(self.parts, steps, self.losses, strict=True):
            yield part, step, replace(setting, loss=loss, metrics=())

    def check(self, data: Dataset, setting: Setting) -> None:
        if data.classes or not data.response.any():
            raise ModelError(
                f"product() predicts a cost, and {data.roles.response!r} holds none. Use one model."
            )
        for part, step, stage in self._stages(setting):
            part.check(step(data), stage)

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        cautions = self.count.cautions(self.claims.frequency(data))
        cautions += self.size.cautions(self.claims.severity(data))
        unpaid = (self.claims.counts(data) > 0) & (data.response == 0)
        if self._fits_sizes and unpaid.any():
            message = (
                f"There are claims without a cost in {describe_rows(data.features.rows[unpaid])}. "
                "They count as claims. Sizes are fitted without them, and scaled by the share of "
                "claims that have a cost."
            )
            cautions.append(("claims_without_cost", message))
        return list(dict.fromkeys(cautions))

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        paid, claims = (float(part.sum()) for part in self.claims.weighted(train))
        if not paid:
            raise FitError(_NO_COST)
        count, size = (part.fit(step(train), stage) for part, step, stage in self._stages(setting))
        return self._product(count, size, paid / claims)

    @property
    def has_fast_route(self) -> bool:
        return self.count.has_fast_route or self.size.has_fast_route

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        totals = splits.totals((), self.claims.weighted)
        if not totals.all():
            return [Failed(_NO_COST)] * len(splits)
        counts, sizes = (
            fit_or_refit([part] * len(splits), replace(splits.derive(step), setting=stage))
            for part, step, stage in self._stages(splits.setting)
        )
        return [*map(self._joined, counts, sizes, (totals[:, 0] / totals[:, 1]).tolist())]

    def _joined(self, count: SplitResult, size: SplitResult, paid_share: float) -> SplitResult:
        if not isinstance(count, SplitFit):
            return count
        if not isinstance(size, SplitFit):
            return size
        fit = self._product(count.fits[0], size.fits[0], paid_share)
        method = size.method if count.declined else count.method
        return SplitFit(
            [fit], method, None, count.warnings + size.warnings, count.declined or size.declined
        )
