"""The models that are built from others as actuaries build them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.data.names import quote_name
from outfold.engine.learner import Learner, columns_of, within
from outfold.errors import ModelError
from outfold.models.cap import Capped, Capping
from outfold.models.product import Claims, ProductLearner
from outfold.options.checks import real_number
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.study.constructors import Given
from outfold.study.context import Context
from outfold.study.model import Model, Sweep
from outfold.study.spelling import read_family
from outfold.terms.formula import read_response, split_formula


class Cap(Model):
    """Any model of the response capped ``at`` an amount, scaled up to the uncapped total.

    On a size, or around a product, the amount limits each row's average claim.
    """

    word, wraps, keeps_named_models, part_names = "cap", True, True, ("model",)

    def __init__(self, model: Any, at: float | Sweep | set[float]) -> None:
        super().__init__(model, at=at)

    def build(self, context: Context) -> Learner:
        at = self.settings["at"]
        at = np.inf if at in (None, np.inf) else real_number(at, "at", 1e-300)
        learner = self.parts[0].build(context)
        family = read_family(self.family() or context.family)
        return Capped(learner, Capping(at, _count_of_claims(learner, family, context)))


def _count_of_claims(learner: Learner, family: Family, context: Context) -> str | None:
    """Return the column that counts claims, if the model is of their size or holds a product."""
    for part in within(learner):
        if isinstance(part, ProductLearner):
            return part.claims.column
    # A family with no zeros, such as the gamma, models sizes, and its exposure is their count.
    is_size = context.roles.exposure in context.outcomes or (family.power or 0) >= 2
    return context.roles.exposure if is_size else None


class Product(Model):
    """Frequency times severity: any model of the claim ``count``, times any of their ``size``.

    By default the count is Poisson, and the size is gamma with a log link. ``claims`` names
    the column of counts where no formula does, as when the count is ``given``.
    """

    word, wraps, keeps_named_models, part_names = "product", True, True, ("count", "size")

    def __init__(self, count: Any, size: Any, claims: str | None = None) -> None:
        super().__init__(count, size, claims=claims)

    def arguments(self) -> list[str]:
        claims = self.settings["claims"]
        named = [] if claims is None else [f"claims={quote_name(str(claims))}"]
        return [*map(str, self.parts), *named]

    def family(self) -> Any:
        return None

    def parts_of_response(self) -> Sequence[Any]:
        return self.parts[1:]

    def build(self, context: Context) -> Learner:
        column, roles = self._count_column(context), context.roles
        context.markers.add(column)
        context.outcomes.add(column)
        dot = tuple(name for name in context.dot if name != column)
        stages = (
            (replace(roles, response=column), Family("poisson")),
            (replace(roles, exposure=column), Family("gamma")),
        )
        learners, losses = list[Learner](), []
        parts = self.parts[0], _per_claim(self.parts[1])
        for part, (part_roles, family) in zip(parts, stages, strict=True):
            learners.append(part.build(replace(context, roles=part_roles, family=family, dot=dot)))
            losses.append(Loss.of_family(read_family(part.family() or family)))
        for name in {column, roles.response}.intersection(columns_of(learners)):
            raise ModelError(
                f"product() predicts {name!r}, so that cannot be one of its predictors. Remove it."
            )
        return ProductLearner(learners[0], learners[1], Claims(column), (losses[0], losses[1]))

    def _count_column(self, context: Context) -> str:
        lefts = [split_formula(formula)[0] for formula in self.parts[0].response_formulas()]
        typed = [read_response(left)[0] for left in lefts if left is not None]
        if (claims := self.settings["claims"]) is not None:
            typed.append(str(claims))
        names = set(map(context.names.resolve, typed))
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


def _per_claim(size: Any) -> Any:
    """Return a model of the size in which any ``given`` column is read as the cost of one claim."""
    if not isinstance(size, Model):
        return size
    if not isinstance(size, Given):
        return size.replace(map(_per_claim, size.parts))
    if size.settings["rate"] is False:
        raise ModelError(
            "A given() size in product() is the cost of one claim, never a total. Remove "
            "rate=false."
        )
    return size.replace(rate=True)
