"""A fitted model, and what it can tell."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.base.serialization import Stored
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Additive
from outfold.engine.choices import Choices
from outfold.engine.rows import Rows
from outfold.solvers.families import Likelihood
from outfold.solvers.solution import Covariance
from outfold.terms.encoder import TermName

AFTER_CHOICE = Unavailable("the usual formulas are not valid after selection, tuning or shrinkage")
NOT_LINEAR = Unavailable(
    "it is not a sum of terms that can be read off, as outfold's linear models are"
)

RemarkCode: TypeAlias = Literal[
    "unseen_level", "not_estimable", "separation", "outside_table", "not_in_table"
]


@dataclass(frozen=True, eq=False)
class Remark(Stored):
    """A caution about the predictions of some input ``rows``, and the ``columns`` that cause it.

    ``values`` has the first few combinations that those columns hold there.
    """

    code: RemarkCode
    columns: tuple[str, ...]
    rows: Integers
    values: tuple[tuple[Any, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predicted means (rates, under exposure), or a row of probabilities for several classes.

    ``decided`` holds the position of the class that a classifier's own rule picks, if it has one.
    A classifier without probabilities has ``scores``, shaped like its ``values``, which are then
    only ones and zeros. ``margins`` are as in ``Forecast``.
    """

    values: Vector
    remarks: tuple[Remark, ...] = ()
    decided: Vector | None = None
    scores: Vector | None = None
    margins: Matrix | None = None


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A linear model's coefficients on the link scale, with an entry for each column.

    A value is NaN where the training rows did not have the column, and infinite under separation.
    ``pinned`` columns are held at zero: reference levels and aliased columns. Only ``stable``
    ones mean the same in every fold; a spline's, say, move with its knots. Under the ``link``
    log or logit, their exponentials are ratios. A product lists its parts' columns in turn, and
    ``part_widths`` says how many each has.
    """

    names: tuple[str, ...]
    terms: tuple[TermName, ...]
    levels: tuple[str | None, ...]
    values: Vector
    pinned: Mask
    stable: Mask
    link: str
    part_widths: tuple[int, ...] = ()

    def terms_of_part(self, part: str) -> list[TermName]:
        """Return each column's term, as one of a product's part."""
        renamed = {term: replace(term, part=part) for term in set(self.terms)}
        return [renamed[term] for term in self.terms]

    def scaled(self, factor: float) -> "Coefficients":
        """Return those of the model times a factor, which a log link puts in the last intercept."""
        return (self.mapped(np.log(factor), 1.0) if self.link == "log" else None) or self

    def mapped(self, shift: float, slope: float) -> "Coefficients | None":
        """Return those of ``shift + slope * linear predictor``; None if there is no intercept."""
        intercepts = [column for column, term in enumerate(self.terms) if term.is_intercept]
        if not intercepts:
            return None
        values = self.values * slope
        values[intercepts[-1]] += shift
        return replace(self, values=values)


class Fitted(ABC):
    """A fitted model."""

    @abstractmethod
    def predict(self, rows: Features) -> Prediction:
        """Return predictions for rows whose response it never sees."""

    def predict_together(
        self, fits: Sequence[Sequence["Fitted"]], labels: Integers | None, rows: Features
    ) -> Matrix | None:
        """Return, for each candidate, row i's prediction by ``fits[labels[i]][candidate]``.

        This model is among the ``fits``. Returns None if they cannot share one pass.
        """
        return None

    @property
    def predictor(self) -> "Fitted":
        """The innermost fit that makes the very same predictions."""
        return self

    @property
    def knows_all_rows(self) -> bool:
        """Whether it is sure to have nothing to remark on any row of the study."""
        return False

    @property
    def may_be_certain(self) -> bool:
        """Whether it may remark that it predicts a limit, as under separation."""
        return not self.predictor.knows_all_rows

    @property
    def needs_time_order(self) -> bool:
        """Whether it must be given rows from the earliest, as a user's forecaster may."""
        return False

    @property
    def reads_totals(self) -> bool:
        """Whether it gets its rates by dividing a column of totals by the rows' own exposure."""
        return False

    @property
    def has_fixed_order(self) -> bool:
        """Whether it puts rows in the same order whatever it was trained on."""
        return False

    @property
    def threshold(self) -> float | None:
        """The prediction from which it calls the event, if it learned one."""
        return None

    @property
    def file_notes(self) -> tuple[str, ...]:
        """What was odd about the file that it was read from, if it was read from one."""
        return ()

    @property
    def is_data(self) -> bool:
        """Whether it is small, and can be stored without any code."""
        return isinstance(self, Stored)

    @property
    def part_count(self) -> int:
        """How many linear predictors its coefficients belong to. A product has two."""
        coefficients = self.coefficients()
        return 1 if coefficients is None else len(coefficients.part_widths) or 1

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        """Return those of the columns on which its predictions may depend.

        With ``if_complete``, leave out any in which it takes a gap, though it trained on none.
        """
        return among

    def at_horizon(self, time: float) -> "Fitted | None":
        """Return the fit that predicts the risk of an event by another time, if it knows that."""
        return None

    def choices(self) -> Choices:
        """Return what was selected, banded or tuned, in values that JSON can hold."""
        return {}

    def coefficients(self) -> Coefficients | None:
        """Return the coefficients, if the model has any."""
        return None

    def likelihood(self, train: Rows) -> Likelihood | None:
        """Return the likelihood of the training rows, if the model maximised one."""
        return None

    def as_additive(self) -> Additive | Unavailable:
        """Return the fit as a sum of terms, for effects and rating tables, or why it is none."""
        return NOT_LINEAR

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        """Return the covariance of its coefficients, or why it has none; one for each part."""
        return [AFTER_CHOICE] * self.part_count

    def log_density(self, rows: Dataset, predicted: Vector) -> Vector | None:
        """Return each outcome's log density, per unit of exposure, if it has a distribution."""
        return None


Kind = TypeVar("Kind", bound=Fitted)


def predict_together(
    fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
) -> Matrix | None:
    """Return ``Fitted.predict_together`` of the fits that make these ones' predictions."""
    predictors = [[fit.predictor for fit in candidates] for candidates in fits]
    return predictors[0][0].predict_together(predictors, labels, rows)


def all_of_type(fits: Sequence[Sequence[Fitted]], kind: type[Kind]) -> list[list[Kind]] | None:
    """Return the fits if they are all of one type."""
    matching = [[fit for fit in candidates if isinstance(fit, kind)] for candidates in fits]
    return matching if sum(map(len, matching)) == sum(map(len, fits)) else None


def scale_together(
    values: Matrix, factors: Sequence[Sequence[float]], labels: Integers | None
) -> Matrix:
    """Multiply what ``predict_together`` gave by each fit's factor, in place."""
    for predicted, by_label in zip(values, np.transpose(factors), strict=True):
        predicted *= by_label[0 if labels is None else labels]
    return values


@dataclass(frozen=True, eq=False)
class Wrapped(Fitted, Stored):
    """A fit that is another, with something done before or after it."""

    fitted: Fitted

    @property
    def is_data(self) -> bool:
        return self.fitted.is_data

    @property
    def may_be_certain(self) -> bool:
        return self.fitted.may_be_certain

    @property
    def needs_time_order(self) -> bool:
        return self.fitted.needs_time_order

    @property
    def reads_totals(self) -> bool:
        return self.fitted.reads_totals

    @property
    def threshold(self) -> float | None:
        return self.fitted.threshold

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        return self.fitted.columns_read(among, if_complete=if_complete)

    def choices(self) -> Choices:
        return self.fitted.choices()

    def coefficients(self) -> Coefficients | None:
        return self.fitted.coefficients()

    def log_density(self, rows: Dataset, predicted: Vector) -> Vector | None:
        return self.fitted.log_density(rows, predicted)


@dataclass(frozen=True, eq=False)
class Adjusted(Wrapped):
    """A fit that changes each prediction of another by one rule, which keeps their order."""

    @property
    def knows_all_rows(self) -> bool:
        return self.fitted.predictor.knows_all_rows

    @property
    def has_fixed_order(self) -> bool:
        return self.fitted.has_fixed_order


@dataclass(frozen=True, eq=False)
class Scaled(Adjusted):
    """A fit whose predictions are multiplied by a ``factor``. A ``label`` lists it as a choice."""

    factor: float
    label: str | None = None

    def choices(self) -> Choices:
        return {**self.fitted.choices(), **({self.label: self.factor} if self.label else {})}

    def predict(self, rows: Features) -> Prediction:
        prediction = self.fitted.predict(rows)
        return replace(prediction, values=prediction.values * self.factor)

    def predict_together(
        self, fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
    ) -> Matrix | None:
        if (scaled := all_of_type(fits, Scaled)) is None:
            return None
        unscaled = [[fit.fitted for fit in candidates] for candidates in scaled]
        factors = [[fit.factor for fit in candidates] for candidates in scaled]
        values = predict_together(unscaled, labels, rows)
        return None if values is None else scale_together(values, factors, labels)

    def as_additive(self) -> Additive | Unavailable:
        inner = self.fitted.as_additive()
        return inner if isinstance(inner, Unavailable) else inner.scaled(self.factor)

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        return self.fitted.covariances(train)

    def coefficients(self) -> Coefficients | None:
        coefficients = self.fitted.coefficients()
        return None if coefficients is None else coefficients.scaled(self.factor)
