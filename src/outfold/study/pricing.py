"""The models that are built from others as actuaries build them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from outfold.data.names import quote_name
from outfold.engine.learner import Learner, columns_of
from outfold.errors import ModelError
from outfold.models.cap import Capped, Capping
from outfold.models.product import Claims, ProductLearner
from outfold.options.checks import real_number
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.study.context import Context
from outfold.study.model import Model, Sweep
from outfold.study.spelling import read_family
from outfold.terms.formula import read_response, split_formula


class Cap(Model):
    """Any model of the response capped ``at`` an amount, scaled up to the uncapped total."""

    word, wraps, keeps_named_models, part_names = "cap", True, True, ("model",)

    def __init__(self, model: Any, at: float | Sweep | set[float]) -> None:
        super().__init__(model, at=at)

    def build(self, context: Context) -> Learner:
        at = self.settings["at"]
        at = np.inf if at in (None, np.inf) else real_number(at, "at", 1e-300)
        return Capped(self.parts[0].build(context), Capping(at))


class Product(Model):
    """Frequency times severity: any model of the claim ``count``, times any of their ``size``.

    By default the count is Poisson, and the size is gamma with a log link.
    """

    word, wraps, keeps_named_models, part_names = "product", True, True, ("count", "size")

    def __init__(self, count: Any, size: Any) -> None:
        super().__init__(count, size)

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
        for part, (own_roles, family) in zip(self.parts, stages, strict=True):
            learners.append(part.build(replace(context, roles=own_roles, family=family, dot=dot)))
            losses.append(Loss.of_family(read_family(part.family() or family)))
        for name in {column, roles.response}.intersection(columns_of(learners)):
            raise ModelError(
                f"product() predicts {name!r}, so that cannot be one of its predictors. Remove it."
            )
        return ProductLearner(learners[0], learners[1], Claims(column), (losses[0], losses[1]))

    def _count_column(self, context: Context) -> str:
        lefts = [split_formula(formula)[0] for formula in self.parts[0].response_formulas()]
        names = {
            context.names.resolve(read_response(left)[0]) for left in lefts if left is not None
        }
        if len(names) != 1 or names & set(context.roles.columns().values()):
            raise ModelError(
                "The first model in product() must predict the count of claims, and the second "
                f"{context.roles.response!r}, as in product(claims ~ x, "
                f"{quote_name(context.roles.response)} ~ x)."
            )
        return names.pop()
