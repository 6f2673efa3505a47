"""Frequency times severity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from outfold.data.names import quote_name
from outfold.engine.learner import Learner, columns_of
from outfold.errors import ModelError
from outfold.models.product import Claims, ProductLearner
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.study.context import Context
from outfold.study.model import Model
from outfold.study.models.given import Given
from outfold.study.spelling import read_family
from outfold.terms.formula import read_response, split_formula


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
        context.markers.add(column)
        context.outcomes.add(column)
        dot = tuple(name for name in context.dot if name != column)
        stages = (
            (replace(roles, response=column), Family("poisson")),
            (replace(roles, exposure=column), Family("gamma")),
        )
        learners, losses = list[Learner](), []
        parts = self.count, _per_claim(self.size)
        for part, (part_roles, family) in zip(parts, stages, strict=True):
            learners.append(part.build(replace(context, roles=part_roles, family=family, dot=dot)))
            losses.append(Loss.of_family(read_family(part.named_family() or family)))
        if clashes := {column, roles.response}.intersection(columns_of(learners)):
            raise ModelError(
                f"product() predicts {min(clashes)!r}, so that cannot be one of its predictors. "
                "Remove it."
            )
        return ProductLearner(learners[0], learners[1], Claims(column), (losses[0], losses[1]))

    def _count_column(self, context: Context) -> str:
        lefts = [split_formula(formula)[0] for formula in self.count.response_formulas()]
        typed = [read_response(left)[0] for left in lefts if left is not None]
        if self.claims is not None:
            typed.append(str(self.claims))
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
    if size.rate is False:
        raise ModelError(
            "A given() size in product() is the cost of one claim, never a total. Remove "
            "rate=false."
        )
    return size.replace(rate=True)
