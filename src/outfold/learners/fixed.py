"""A finished fit in a new study: it reads the rows as it was trained, and learns nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from outfold.base.arrays import Vector
from outfold.base.errors import DataError, ModelError, list_some
from outfold.base.reasons import Unavailable
from outfold.base.serialization import Stored, stored_as
from outfold.data.columns import Column, Factor, as_factor
from outfold.data.dataset import Dataset, Features
from outfold.data.fingerprints import MOST_COLUMNS, share_seen
from outfold.data.new_rows import NewRows, respellings
from outfold.data.prepare import fill_columns
from outfold.data.target import target_kind
from outfold.data.training_columns import TrainingColumn
from outfold.engine.additive import Additive
from outfold.engine.fitted import Coefficients, Fitted, Prediction
from outfold.engine.learner import Learner, Setting, SplitFit, SplitResult, Splits, within
from outfold.engine.rows import Rows
from outfold.options.reading import ReadOptions
from outfold.solvers.solution import Covariance
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name

IN_SAMPLE = "in_sample"
"""The code of the caution that a model was fitted to most of the rows that it is scored on."""
PARTLY_IN_SAMPLE = "partly_in_sample"
UNUSUAL_EXPOSURE = "unusual_exposure"
MOSTLY_NEW_LEVELS = "mostly_new_levels"
_MANY_OUTSIDE = 0.02  # Of the rows. A like sample leaves 2 in n outside, which is less from 100.
_ZERO_AND_ONE = ("0", "1")


@stored_as(
    "fixed",
    fit="fitted",
    inputs="inputs",
    columns="columns",
    class_order="class_order",
    is_respelt="is_respelt",
)
@dataclass(frozen=True, eq=False)
class FixedFit(Fitted, Stored):
    """A fit to other rows.

    Attributes:
        inputs: What each of its columns held in training.
        columns: The study's name for each of them.
        class_order: Its position of each of the study's classes, if they are in another order.
        is_respelt: Whether the study writes some column's name or values in another way.
    """

    fitted: Fitted
    inputs: Mapping[str, TrainingColumn]
    columns: Mapping[str, str]
    class_order: tuple[int, ...] = ()
    is_respelt: bool = False

    def as_trained(self, rows: Features) -> Features:
        """Return the rows under the names, and with the levels and flags, of training."""
        columns = {
            name: _as_trained(name, rows.columns[self.columns[name]], training)
            for name, training in self.inputs.items()
        }
        filled = [name for name, training in self.inputs.items() if training.filled]
        fill_columns(columns, filled)
        numbers = frozenset(name for name in filled if self.inputs[name].kind != "text")
        return Features(columns, rows.rows, rows.exposure, numbers)

    def predict(self, rows: Features) -> Prediction:
        if self not in rows.memo:  # Every fold asks the same fit about the same rows.
            rows.memo[self] = self._in_class_order(self.fitted.predict(self.as_trained(rows)))
        prediction: Prediction = rows.memo[self]
        return replace(prediction, values=prediction.values.copy())

    def _in_class_order(self, prediction: Prediction) -> Prediction:
        if not (order := list(self.class_order)):
            return prediction
        values, decided, scores = prediction.values, prediction.decided, prediction.scores
        if scores is not None:
            scores = -scores if scores.ndim == 1 else scores[:, order]
        if decided is not None:
            decided = np.argsort(order)[decided.astype(np.intp)].astype(np.float64)
        values = 1 - values if values.ndim == 1 else values[:, order]
        return replace(prediction, values=values, decided=decided, scores=scores)

    @property
    def needs_time_order(self) -> bool:
        return self.fitted.needs_time_order

    @property
    def reads_totals(self) -> bool:
        return self.fitted.reads_totals

    @property
    def has_fixed_order(self) -> bool:
        return True

    @property
    def threshold(self) -> float | None:
        learned = self.fitted.threshold
        return 1 - learned if self.class_order and learned is not None else learned

    @property
    def is_data(self) -> bool:
        return self.fitted.is_data

    def at_horizon(self, time: float) -> Fitted | None:
        return (fitted := self.fitted.at_horizon(time)) and replace(self, fitted=fitted)

    def coefficients(self) -> Coefficients | None:
        return None if self.class_order else self.fitted.coefficients()

    def as_additive(self) -> Additive | Unavailable:
        if self.is_respelt or self.class_order:
            return Unavailable(
                "its columns or classes are spelt differently here than in its training data"
            )
        return self.fitted.as_additive()

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        return [Unavailable("it was not fitted to these rows")] * self.part_count

    def log_density(self, rows: Dataset, predicted: Vector) -> Vector | None:
        return self.fitted.log_density(rows, predicted)


def _as_trained(name: str, column: Column, training: TrainingColumn) -> Column:
    """Return a study's column as the model would have read it from a file of new rows."""
    if training.kind != "text" and not isinstance(column, Factor):
        return column
    factor = as_factor(column)
    distinct = pl.DataFrame({name: pl.Series([*factor.levels, None], dtype=pl.String)})
    if not isinstance(column, Factor):
        distinct = distinct.cast(pl.Float64).fill_nan(None)
    return NewRows.load(distinct, ReadOptions()).read({name: training})[0][name][factor.codes]


@dataclass(frozen=True, eq=False)
class FixedLearner(Learner):
    """Gives one ``finished`` fit, whatever the training rows.

    Attributes:
        classes: Its labels, in the order of its probabilities.
        rows: The number of rows that it was fitted to.
        row_sketch: The way to know those rows again, if it has one.
        lags: The column and the periods of each lag that it reads.
        notes: The code and text of each way in which the study's table differs from its own.
    """

    finished: FixedFit
    response: str
    classes: tuple[str, ...]
    rows: int
    row_sketch: str | None
    lags: tuple[tuple[str, int], ...] = ()
    notes: tuple[tuple[str, str], ...] = ()

    @property
    def inputs(self) -> dict[str, TrainingColumn]:
        """What each column held in training, under the study's name for it."""
        fit = self.finished
        return {fit.columns[name]: training for name, training in fit.inputs.items()}

    @property
    def formulas(self) -> tuple[Formula, ...]:
        # As an offset, a column whose gaps the model cannot take is never filled.
        inputs = self.inputs.items()
        terms = tuple((Name(name),) for name, training in inputs if training.filled)
        offsets = tuple(Name(name) for name, training in inputs if not training.filled)
        return (Formula(self.response, terms, offsets=offsets),)

    @property
    def handles_gaps(self) -> bool:
        return True

    @property
    def has_threshold(self) -> bool:
        return self.finished.threshold is not None

    @property
    def keeps_a_fit(self) -> bool:
        """Whether it holds another library's fit, by which no saved work can be recognised."""
        return not self.finished.is_data

    def with_formula(self, formula: Formula) -> Self:
        raise ModelError(
            "A finished model's terms cannot change, so nothing can select among them. Compare it "
            "as a model of its own, outside stepwise() or screen()."
        )

    def check(self, data: Dataset, setting: Setting) -> None:
        self._class_order(data)

    def labels_in(self, classes: Sequence[str]) -> tuple[str, ...]:
        """Return its labels, as a study that has these classes spells them."""
        respelt = respellings(set(self.classes) - set(classes), classes)
        return tuple(respelt.get(label, label) for label in self.classes)

    def _class_order(self, data: Dataset) -> tuple[int, ...]:
        """Return ``FixedFit.class_order``, refusing a response that has other labels."""
        # A number that is 0 or 1 has the same mean as the chance of the class 1.
        trained, wanted = (
            self.labels_in(data.classes) or _ZERO_AND_ONE,
            data.classes or _ZERO_AND_ONE,
        )
        if trained == wanted:
            return ()
        if set(trained) == set(wanted):
            return tuple(map(trained.index, wanted))
        now, then = (list_some(labels) or "numbers" for labels in (data.classes, self.classes))
        raise DataError(
            f"The response {data.roles.response!r} holds {now}, and held {then} when the model was "
            "fitted. Write it as it was then, or leave out any other rows with --where."
        )

    def cautions(self, data: Dataset) -> list[tuple[str, str]]:
        cautions = list(self.notes)
        outside = [
            f"{name!r} ({share:.0%})"
            for name, training in self.inputs.items()
            if (share := training.outside(data.features.columns[name]).mean()) >= _MANY_OUTSIDE
        ]
        if outside:
            message = f"It extrapolates, in rows beyond its training range of {', '.join(outside)}."
            cautions.append(("extrapolated", message))
        if renamed := self._with_mostly_new_levels(data):
            message = (
                f"Most rows have a level of {list_some(renamed)} that it never saw. If those are "
                "old levels under new names, write them as they were."
            )
            cautions.append((MOSTLY_NEW_LEVELS, message))
        if (share := self._share_seen(data)) > 0.5:
            rows = "these rows" if share == 1 else f"about {share:.0%} of these rows"
            message = f"It was fitted to {rows}, so it looks better than it is. Score it on others."
            cautions.append((IN_SAMPLE, message))
        elif share:
            message = (
                f"It seems to have been fitted to about {share:.0%} of these rows, and looks "
                "better than it is on those. Leave them out with --where."
            )
            cautions.append((PARTLY_IN_SAMPLE, message))
        return cautions

    def _with_mostly_new_levels(self, data: Dataset) -> list[str]:
        return [
            name
            for name, column in self.finished.as_trained(data.features).columns.items()
            if isinstance(column, Factor)
            and np.isin(column.levels, self.finished.inputs[name].levels)[column.codes].mean() < 0.5
        ]

    def _share_seen(self, data: Dataset) -> float:
        if self.row_sketch is None:
            return 0.0
        if order := self._class_order(data):
            data = data.with_response(np.array(order, float)[data.response.astype(np.intp)])
        trained = replace(data, features=self.finished.as_trained(data.features))
        return share_seen(self.row_sketch, *identifying_values(trained, self.finished.inputs))

    def fit(self, train: Dataset, setting: Setting) -> Fitted:
        fit, features = self.finished, train.features
        is_respelt = any(
            name != fit.columns[name] or _is_respelt(features.columns[name], training)
            for name, training in fit.inputs.items()
        )
        return replace(fit, class_order=self._class_order(train), is_respelt=is_respelt)

    @property
    def has_fast_route(self) -> bool:
        return True

    def fit_splits(self, candidates: Sequence[Self], splits: Splits) -> list[SplitResult]:
        return [SplitFit([self.fit(splits.rows.sample, splits.setting)], "fixed")] * len(splits)


def _is_respelt(column: Column, training: TrainingColumn) -> bool:
    if not isinstance(column, Factor):
        return training.kind == "text"
    unknown = set(column.levels) - set(training.levels)
    return training.kind != "text" or bool(respellings(unknown, training.levels))


def identifying_values(data: Dataset, inputs: Iterable[str]) -> tuple[list[Column], Vector]:
    """Return the columns and the response by which a model of some ``inputs`` knows its rows."""
    columns = [data.features.columns[name] for name in sorted(inputs)[:MOST_COLUMNS]]
    exposure = data.features.exposure
    return columns if exposure is None else [*columns, exposure], data.totals


def fixed_parts(learner: Learner) -> list[FixedLearner]:
    """Return the finished models that a model is, or wraps."""
    return [part for part in within(learner) if isinstance(part, FixedLearner)]


def with_trained_classes(data: Dataset, learners: Sequence[Learner]) -> Dataset:
    """Return the rows with any class that a finished model knows, and none of them holds."""
    for part in (part for learner in learners for part in fixed_parts(learner)):
        labels = part.labels_in(data.classes)
        if data.classes and set(data.classes) < set(labels):
            absent = (label for label in labels if label not in data.classes)
            data = data.with_response(data.response, target_kind((*data.classes, *absent)))
    return data
