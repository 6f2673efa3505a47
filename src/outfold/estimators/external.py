"""What every model fitted by other code shares: inputs, weights, classes and the log scale."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Fitted, Learner, Prediction, Setting
from outfold.errors import FitError, ModelError
from outfold.estimators.inputs import Encoding, FrameStyle, MatrixInputs, RawInputs
from outfold.models.checks import require_modelled
from outfold.models.smearing import smearing_factor
from outfold.solvers.families import Family
from outfold.terms.encoder import check_width
from outfold.terms.formula import Formula

Predictor = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Training:
    """One fit's inputs. ``weight`` is None when the study has no weight or exposure."""

    X: Any
    y: Vector
    weight: Vector | None
    classes: tuple[str, ...]
    seed: int
    code_columns: list[int]


@dataclass(frozen=True, eq=False)
class ExternalFit(Fitted):
    """A fitted estimator with its encoding. ``estimator`` is the other library's own object."""

    inputs: MatrixInputs | RawInputs
    estimator: Any
    predictor: Predictor
    classes: int
    smearing: float | None = None

    def predict(self, rows: Features) -> Prediction:
        X, remarks = self.inputs.make(rows)
        values = np.asarray(self.predictor(X), dtype=np.float64)
        if values.shape == (len(rows), 1) or (self.classes <= 2 and values.shape == (len(rows), 2)):
            values = values[:, -1]
        wanted = (len(rows), self.classes) if self.classes > 2 else (len(rows),)
        if values.shape != wanted:
            raise FitError(f"It predicted an array of shape {values.shape}, not {wanted}.")
        if self.smearing is not None:
            values = np.exp(values) * self.smearing
        return Prediction(values, remarks)


@dataclass(frozen=True, eq=False)
class ExternalLearner(Learner):
    """A model with a formula for its columns, whose fitting is done by other code."""

    formula: Formula
    encoding: Encoding
    style: FrameStyle

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.formula,)

    def with_formula(self, formula: Formula) -> Self:
        return replace(self, formula=formula)

    @property
    @abstractmethod
    def title(self) -> str:
        """The model's name for a message."""

    @abstractmethod
    def takes_weights(self) -> bool:
        """Return whether weights can reach the fit."""

    @abstractmethod
    def train(self, training: Training) -> tuple[Any, Predictor]:
        """Return the fitted object, and the function that predicts with it."""

    def check(self, data: Dataset, setting: Setting) -> None:
        if self.formula.offsets:
            raise ModelError(
                f"{self.title} cannot honour offset({self.formula.offsets[0]}). "
                "For exposure, use --exposure; otherwise make the column a predictor."
            )
        if data.weighted and not self.takes_weights():
            role = "weight" if data.roles.weight else "exposure"
            raise ModelError(
                f"{self.title} cannot take weights, so it would ignore the {role} column "
                f"{data.roles.columns()[role]!r}. Use a model that can, or leave out --{role}."
            )
        if self.formula.log_response:
            require_modelled(self.formula, Family(), data)
        if self.encoding == "raw":
            RawInputs.learn(self.formula, data, self.style)
        else:
            check_width(self.formula, data.features)

    def fit(self, train: Dataset, setting: Setting) -> ExternalFit:
        inputs: MatrixInputs | RawInputs
        if self.encoding == "raw":
            inputs, codes = RawInputs.learn(self.formula, train, self.style), list[int]()
        else:
            inputs = MatrixInputs.learn(self.formula, train, ordinal=self.encoding == "ordinal")
            codes = inputs.code_columns
        y = np.log(train.response) if self.formula.log_response else train.response.copy()
        # Many estimators regularise by absolute weight; the prior weight's scale must not matter.
        weight = train.weight / train.prior_weight.mean() if train.weighted else None
        X = inputs.make(train.features)[0]
        training = Training(X, y, weight, train.classes, setting.seed, codes)
        fit = ExternalFit(inputs, *self.train(training), len(train.classes))
        if not self.formula.log_response:
            return fit
        residuals = np.log(train.response) - fit.predict(train.features).values
        return replace(fit, smearing=smearing_factor(residuals, train.weight, setting.loss))


@dataclass(frozen=True, eq=False)
class Probabilities:
    """Predicts a column for every class of the study, from a classifier that saw only some."""

    classifier: Any
    seen: Any
    classes: int

    def __call__(self, X: Any) -> Matrix:
        chances = np.zeros((X.shape[0], self.classes))
        if len(self.seen) == 1:
            chances[:, self.seen] = 1
        elif hasattr(self.classifier, "predict_proba"):
            chances[:, self.seen] = self.classifier.predict_proba(X)
        else:
            chances[np.arange(len(chances)), self.seen[self.classifier.predict(X).astype(int)]] = 1
        return chances


def as_class_rows(training: Training) -> Training:
    """Return the inputs with a share of events, as in 3 of 10 trials, as two weighted rows."""
    if training.classes or np.isin(training.y, (0, 1)).all():
        return training
    share, size = training.y, len(training.y)
    weight = (
        np.array([1 - share, share]) * (1 if training.weight is None else training.weight)
    ).ravel()
    kept = np.flatnonzero(weight)
    X = training.X.iloc[kept % size] if hasattr(training.X, "iloc") else training.X[kept % size]
    return replace(training, X=X, y=(kept >= size).astype(np.float64), weight=weight[kept])
