"""What the engine needs from a model. Leaks are prevented by what these methods are given."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.data.dataset import Dataset, Features
from outfold.folds.scheme import Scheme
from outfold.solvers.likelihood import Likelihood
from outfold.stats.loss import Loss
from outfold.terms.formula import Formula

if TYPE_CHECKING:
    from outfold.engine.shortcut import Shortcut

Method: TypeAlias = Literal["auto", "refit", "approximate"]
Choices: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Setting:
    """What a fit may know besides its rows. ``inner`` is a scheme, never the outer folds."""

    loss: Loss
    inner: Scheme
    seed: int = 0
    method: Method = "auto"

    def for_fold(self, repeat: int, fold: int) -> "Setting":
        """Return the setting with a seed that depends only on the study's and on the fold."""
        state = np.random.SeedSequence([self.seed, repeat, fold]).generate_state(1)
        return replace(self, seed=int(state[0] >> 1))


@dataclass(frozen=True, eq=False)
class Remark:
    """Something to tell about predictions: the columns behind it and the input rows it touched."""

    code: Literal["unseen_level", "not_estimable", "separation"]
    columns: tuple[str, ...]
    rows: Integers


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predicted means (rates, under exposure), or a row of probabilities for several classes.

    ``decided`` holds the position of the class that a classifier's own rule picks, if it has one.
    """

    values: Vector
    remarks: tuple[Remark, ...] = ()
    decided: Vector | None = None


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A linear model's coefficients on the link scale, with an entry for each column.

    A value is NaN where the training rows did not have the column, and infinite under separation.
    ``pinned`` columns are held at zero: reference levels and aliased columns. Only ``stable``
    ones mean the same in every fold; a spline's, say, move with its knots.
    """

    names: tuple[str, ...]
    terms: tuple[str, ...]
    levels: tuple[str | None, ...]
    values: Vector
    pinned: Mask
    stable: Mask


class Fitted(ABC):
    """A fitted model."""

    @abstractmethod
    def predict(self, rows: Features) -> Prediction:
        """Return predictions for rows whose response it never sees."""

    def choices(self) -> Choices:
        """Return what was selected, banded or tuned, in values that JSON can hold."""
        return {}

    def coefficients(self) -> Coefficients | None:
        """Return the coefficients, if the model has any."""
        return None

    def likelihood(self, train: Dataset, fitted: Vector) -> Likelihood | None:
        """Return the likelihood of the training rows, if the model maximised one."""
        return None


class Learner(ABC):
    """A frozen specification of a model. Fitting returns a new object."""

    @property
    @abstractmethod
    def formulas(self) -> tuple[Formula, ...]:
        """Every formula that the model may use."""

    @abstractmethod
    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        """Return the model fitted to the training rows, which are all it sees."""

    @abstractmethod
    def with_formula(self, formula: Formula) -> Self:
        """Return the same model on other terms."""

    def check(self, data: Dataset, setting: Setting) -> None:  # noqa: B027
        """Raise an error, before any fit, if the model cannot work on this study."""

    @property
    def parts(self) -> Sequence["Learner"]:
        """The models that this one wraps."""
        return ()

    @property
    def handles_gaps(self) -> bool:
        """Whether the model takes missing predictors as they are."""
        return bool(self.parts) and all(part.handles_gaps for part in self.parts)

    @property
    def fits_on_threads(self) -> bool:
        """Whether folds may be fitted side by side in threads, each on one core."""
        return bool(self.parts) and all(part.fits_on_threads for part in self.parts)

    def shortcuts(self) -> Sequence["Shortcut"]:
        """Return the faster routes to refitting's answer, best first."""
        return ()

    def kin(self) -> Hashable | None:
        """Return a key shared by the models that ``fit_kin`` can fit together."""
        return None

    def fit_kin(self, kin: Sequence[Self], train: Dataset, setting: Setting) -> Sequence[Fitted]:
        """Return what fitting each of ``kin`` would, sharing work between them."""
        return [learner.fit(train, setting) for learner in kin]


def columns_of(learners: Sequence[Learner]) -> list[str]:
    """Return the predictor columns that any of the models reads."""
    formulas = dict.fromkeys(formula for learner in learners for formula in learner.formulas)
    return list(dict.fromkeys(name for formula in formulas for name in formula.columns))
