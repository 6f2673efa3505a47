"""Predictions made elsewhere."""

from dataclasses import dataclass
from typing import Self

from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Fitted, Learner, Prediction, Setting
from outfold.errors import ModelError
from outfold.terms.evaluate import Evaluator
from outfold.terms.formula import Formula


@dataclass(frozen=True)
class GivenLearner(Learner, Fitted):
    """Reads its predictions, which are totals under exposure, from the formula's one offset."""

    formula: Formula

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        raise ModelError("given() has no terms to select. Use it as a candidate of its own.")

    def check(self, data: Dataset, setting: Setting) -> None:
        if len(data.classes) > 2:
            raise ModelError("given() holds one value per row, so it needs at most two classes.")
        self.predict(data.features)

    def fit(self, train: Dataset, setting: Setting) -> Self:
        return self

    def predict(self, rows: Features) -> Prediction:
        totals = Evaluator(rows).finite_numbers(self.formula.offsets[0])
        return Prediction(totals if rows.exposure is None else totals / rows.exposure)
