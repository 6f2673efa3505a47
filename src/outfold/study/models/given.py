"""Predictions that were made elsewhere, as a model."""

from dataclasses import dataclass

from outfold.engine.learner import Learner
from outfold.errors import ModelError
from outfold.models.given import GivenLearner
from outfold.options.checks import yes_or_no
from outfold.study.context import Context
from outfold.study.model import Model
from outfold.terms.nodes import Name


@dataclass(eq=False, repr=False)
class Given(Model):
    """Predictions made elsewhere, on the response's scale.

    Args:
        column: The column that holds them.
        rate: Under exposure, whether the column is a rate and not a total.
        rebase: Whether to scale it to each training set's total, so that a loaded premium is
            judged on its shape.
    """

    word = "given"
    example = "tariff"
    column_settings = ("column",)

    column: str
    rate: bool | None = None
    rebase: bool = False

    def arguments(self) -> list[str]:
        return [str(Name(str(self.column))), *super().arguments()[1:]]

    def build(self, context: Context) -> Learner:
        column = context.names.resolve(str(self.column))
        if column == context.roles.response:
            raise ModelError(
                f"given({column}) is the response itself. Name a column of predictions."
            )
        rate = None if self.rate is None else yes_or_no(self.rate, "rate")
        return GivenLearner(context.roles.response, column, rate, yes_or_no(self.rebase, "rebase"))
