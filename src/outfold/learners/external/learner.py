"""What every model fitted by other code shares: inputs, weights, classes and the log scale."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import FitError, ModelError, list_some
from outfold.data.dataset import Dataset, Features
from outfold.data.prepare import missing_flag
from outfold.engine.choices import Choices
from outfold.engine.fitted import Fitted, Prediction, Remark
from outfold.engine.learner import FormulaLearner, Setting
from outfold.learners.external.inputs import Inputs
from outfold.learners.external.parts import will_offer
from outfold.learners.linear.fit import modelled_response
from outfold.metrics.checks import require_modelled
from outfold.solvers.families import Family
from outfold.terms.left_side import Smearing

Cautions: TypeAlias = list[tuple[str, str]]
"""The code and the message of each flaw to warn of."""


def take_rows(X: Any, rows: Integers) -> Any:
    """Return some rows of a matrix, a frame or a list, by position."""
    if isinstance(X, list):
        return [X[row] for row in rows]
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.flags.f_contiguous:
        return X.T.take(rows, axis=1).T  # Several times faster for a matrix laid out by columns.
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


@dataclass(frozen=True, eq=False)
class FitInputs:
    """One fit's inputs. ``weight`` is None when the study has no weight or exposure.

    ``rows`` has the same rows' groups and times, and the study's classes.
    """

    X: Any
    y: Vector
    weight: Vector | None
    rows: Dataset
    setting: Setting

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Integers) -> "FitInputs":
        """Return the given rows."""
        weight = None if self.weight is None else self.weight[rows]
        X = take_rows(self.X, rows)
        return FitInputs(X, self.y[rows], weight, self.rows.take(rows), self.setting)

    def in_time_order(self) -> "FitInputs":
        """Return the rows from the earliest, if they have a time. Ties keep their order."""
        time = self.rows.time
        if time is None or (np.diff(time) >= 0).all():
            return self
        ordered = self.take(np.argsort(time, kind="stable"))
        if hasattr(ordered.X, "reset_index"):
            return replace(ordered, X=ordered.X.reset_index(drop=True))
        return ordered

    @property
    def has_shares(self) -> bool:
        """Whether a binomial response holds shares of events, as in 3 of 10 trials."""
        return not self.rows.classes and bool(((self.y > 0) & (self.y < 1)).any())

    def as_class_rows(self) -> "FitInputs":
        """Return the inputs with each share as two weighted rows: its events and the rest."""
        if not self.has_shares:
            return self
        sources = self.class_row_sources()
        is_event = np.arange(len(sources)) >= np.count_nonzero(self.y < 1)
        doubled = self.take(sources)
        weight = np.where(is_event, doubled.y, 1 - doubled.y)
        if doubled.weight is not None:
            weight *= doubled.weight
        rows = doubled.rows
        if rows.group is None:  # No inner split may part a row's events from its other trials.
            rows = replace(rows, group=sources)
        return replace(doubled, y=is_event.astype(np.float64), weight=weight, rows=rows)

    def class_row_sources(self) -> Integers:
        """Return the row from which each row of ``as_class_rows`` comes."""
        if not self.has_shares:
            return np.arange(len(self))
        return np.concatenate([np.flatnonzero(self.y < 1), np.flatnonzero(self.y > 0)])


@dataclass(frozen=True, eq=False)
class Trained:
    """What a fit made. ``estimator`` is the other library's own object.

    ``predict`` gives values for ``X``, and ``decide`` a classifier's own choice of class from ``X``
    and those values. ``on_training`` holds the training rows' values, if the fit had them anyway.
    ``scores`` ranks the rows, for a classifier without probabilities, and ``margins`` for one with.
    The fits of a sweep may have a ``shared_step``, which is done to ``X`` once for them all.
    If ``estimator`` is not fit to hand to the user, ``export`` makes one that is.
    """

    estimator: Any
    predict: Callable[[Any], Any]
    decide: Callable[[Any, Matrix], Vector] | None = None
    rounds: int | None = None
    on_training: Matrix | None = None
    in_time_order: bool = False
    export: Callable[[], Any] | None = None
    scores: Callable[[Any], Vector | None] | None = None
    margins: Callable[[Any], Vector] | None = None
    shared_step: Callable[[Any], Any] | None = None


@dataclass(frozen=True, eq=False)
class ExternalFit(Fitted):
    """A fitted estimator with its encoding."""

    inputs: Inputs
    trained: Trained
    prediction_shape: tuple[int, ...]
    smearing: Smearing | None = None

    @property
    def estimator(self) -> Any:
        """The other library's own object."""
        trained = self.trained
        return trained.estimator if trained.export is None else trained.export()

    @property
    def needs_time_order(self) -> bool:
        return self.trained.in_time_order

    def choices(self) -> Choices:
        return {} if self.trained.rounds is None else {"rounds": self.trained.rounds}

    def _inputs_of(self, rows: Features) -> tuple[Any, tuple[Remark, ...]]:
        if (step := self.trained.shared_step) is None:
            return self.inputs.make(rows)
        if step not in rows.memo:
            X, remarks = self.inputs.make(rows)
            rows.memo[step] = step(X), remarks
        X, remarks = rows.memo[step]
        return X, remarks

    def predict(self, rows: Features) -> Prediction:
        trained, decided, scores, margins = self.trained, None, None, None
        remarks: tuple[Remark, ...] = ()
        values = rows.memo.get(trained)
        if values is None:
            X, remarks = self._inputs_of(rows)
            values = np.asarray(trained.predict(X), dtype=np.float64)
            if trained.decide is not None:
                decided = trained.decide(X, values)
            if trained.scores is not None:
                scores = trained.scores(X)
            if trained.margins is not None:
                margins = trained.margins(X)
        is_of_two_classes = not self.prediction_shape and values.shape == (len(rows), 2)
        if is_of_two_classes or values.shape == (len(rows), 1):
            values = values[:, -1]
        wanted = (len(rows), *self.prediction_shape)
        if values.shape != wanted:
            raise FitError(f"It predicted an array of shape {values.shape}, not {wanted}.")
        if self.smearing is not None:
            values = self.smearing(values)
        return Prediction(values, remarks, decided, scores, margins)


@dataclass(frozen=True, eq=False)
class ExternalLearner(FormulaLearner):
    """A model with a formula for its columns, whose fitting is done by other code.

    With ``keeps_gaps``, it receives missing predictors as missing. ``written_terms`` are the
    labels of the formula as the user wrote it, which stay when a search changes ``formula``.
    """

    keeps_gaps: bool
    written_terms: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if not self.written_terms:
            flags = set(map(missing_flag, self.formula.columns))
            written = tuple(label for label in self.formula.labels if label not in flags)
            object.__setattr__(self, "written_terms", written)

    @property
    def handles_gaps(self) -> bool:
        return self.keeps_gaps

    @property
    @abstractmethod
    def title(self) -> str:
        """The model's name for a message."""

    def unweighted_part(self) -> str | None:
        """Return the name of a part of the model that cannot take weights, if there is one."""
        return None

    def takes_offsets(self) -> bool:
        """Return whether offsets can reach the fit."""
        return False

    @abstractmethod
    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        """Return the way from any rows to the model's ``X``."""

    @abstractmethod
    def train(self, training: FitInputs, inputs: Any) -> Trained:
        """Return the fit. ``inputs`` is what ``learn_inputs`` gave."""

    def training_weight(self, train: Dataset) -> Vector:
        """Return the weights that the fit receives."""
        return train.weight.copy()

    def check(self, data: Dataset, setting: Setting) -> None:
        if self.formula.offsets and not self.takes_offsets():
            raise ModelError(
                f"{self.title} cannot honour offset({self.formula.offsets[0]}). For exposure, use "
                "--exposure; otherwise make the column a predictor, or use lightgbm()."
            )
        if data.weighted and (part := self.unweighted_part()) is not None:
            if data.is_censored:
                raise ModelError(
                    f"{part} cannot take the weights that make up for censoring. Use a model whose "
                    "fit has a sample_weight."
                )
            role = "weight" if data.roles.weight else "exposure"
            raise ModelError(
                f"{part} cannot take weights, so it would ignore the {role} column "
                f"{data.roles.columns()[role]!r}. Use a model that can, or leave out --{role}."
            )
        if self.formula.penalised:
            call = self.formula.penalised[0]
            raise ModelError(
                f"{call} is fitted with a penalty, which {self.title} does not have. Give it the "
                "column as it is, or use ns() or credibility()."
            )
        if self.formula.scale is not None:
            require_modelled(self.formula, Family(), data)

    def fit(self, train: Dataset, setting: Setting) -> ExternalFit:
        inputs, training = self.prepare(train, setting)
        return self.finish(self.train(training, inputs), inputs, train, setting)

    def prepare(self, train: Dataset, setting: Setting) -> tuple[Inputs, FitInputs]:
        """Return the way from any rows to ``X``, and the training rows in that form."""
        if train.is_censored:  # Rows with no outcome must not count towards a leaf or a neighbour.
            train = train.take(np.flatnonzero(train.weight))
        inputs = self.learn_inputs(train, setting)
        y = modelled_response(self.formula, train).copy()
        weight = self.training_weight(train) if train.weighted else None
        X = inputs.make(train.features)[0]
        return inputs, FitInputs(X, y, weight, train.select(()), setting)

    def finish(
        self, trained: Trained, inputs: Inputs, train: Dataset, setting: Setting
    ) -> ExternalFit:
        """Return the fit that predicts any rows, on the response's own scale."""
        if (on_training := trained.on_training) is not None:
            trained = replace(trained, on_training=None)
            if len(on_training) == len(train):  # Otherwise, censored rows were left out.
                train.features.memo[trained] = on_training
        fit = ExternalFit(inputs, trained, train.kind.prediction_shape)
        if (scale := self.formula.scale) is None:
            return fit
        residuals = scale.forward(train.response) - fit.predict(train.features).values
        smearing = Smearing.of(scale, residuals, train.weight, setting.loss.quantile)
        return replace(fit, smearing=smearing)


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted classifier. Its ``labels`` are in its own order, and ``seen`` are their classes.

    With ``picks_likeliest``, its ``predict`` is known to give the label of highest probability.
    """

    estimator: Any
    labels: Any
    seen: Integers
    classes: int
    picks_likeliest: bool = False

    @classmethod
    def of(
        cls, estimator: Any, labels: Any, y: Vector, *, picks_likeliest: bool = False
    ) -> "Classifier":
        """Return the classifier that was fitted to ``labels[y]``. Each class has a label."""
        present = np.flatnonzero(np.bincount(y.astype(np.intp)))
        fitted_labels = np.sort(labels[present])
        if len(present) > 1:
            fitted_labels = np.asarray(getattr(estimator, "classes_", fitted_labels))
        seen = _positions(fitted_labels, labels)
        return cls(estimator, fitted_labels, seen, len(labels), picks_likeliest)

    def as_trained(self, setting: Setting) -> Trained:
        """Return the fit, with each kind of prediction that the study may ask of it."""
        estimator = self.estimator
        decide = self.decide if hasattr(estimator, "predict") else None
        # Of several classes, probabilities and margins put the rows in different orders.
        has_margins = self.classes > 2 and hasattr(estimator, "decision_function")
        margins = self.margins if has_margins and setting.runs_users_code else None
        return Trained(estimator, self.probabilities, decide, scores=self.scores, margins=margins)

    def probabilities(self, X: Any) -> Matrix:
        """Return a column for every class of the study."""
        chances = np.zeros((_row_count(X), self.classes))
        if len(self.seen) == 1:
            chances[:, self.seen] = 1
        elif hasattr(self.estimator, "predict_proba"):
            chances[:, self.seen] = self.estimator.predict_proba(X)
        else:
            chances[np.arange(len(chances)), self._predicted_classes(X)] = 1
        return chances

    def decide(self, X: Any, chances: Matrix) -> Vector:
        """Return the class that the classifier's own ``predict`` picks."""
        has_own_rule = hasattr(self.estimator, "predict_proba") and not self.picks_likeliest
        if has_own_rule and len(self.seen) > 1:
            return self._predicted_classes(X).astype(np.float64)
        return np.asarray(self.seen[chances[:, self.seen].argmax(axis=1)], dtype=np.float64)

    def scores(self, X: Any) -> Vector | None:
        """Return the ``margins``; None if there are probabilities."""
        return None if will_offer(self.estimator, "predict_proba") else self.margins(X)

    def margins(self, X: Any) -> Vector:
        """Return ``decision_function`` for the event, or for every class; NaN if it has none."""
        scores = np.full((_row_count(X), self.classes), -np.inf)
        if len(self.seen) == 1:
            scores[:, self.seen] = np.inf
        elif not hasattr(self.estimator, "decision_function"):
            scores[:] = np.nan
        else:
            given = np.asarray(self.estimator.decision_function(X)).reshape(len(scores), -1)
            if given.shape[1] == 1:  # Of two labels, it scores only the later.
                given = np.column_stack([-given, given])
            is_one_vs_one = getattr(self.estimator, "decision_function_shape", None) == "ovo"
            is_by_pair = is_one_vs_one and len(self.seen) > 2
            has_each_label = given.shape[1] == len(self.seen) and not is_by_pair
            scores[:, self.seen] = given if has_each_label else np.nan
        return scores if self.classes > 2 else scores[:, 1]

    def _predicted_classes(self, X: Any) -> Integers:
        distinct, codes = np.unique(np.ravel(self.estimator.predict(X)), return_inverse=True)
        return np.asarray(self.seen[_positions(distinct, self.labels)][codes])


def _row_count(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def _positions(labels: Any, known: Any) -> Integers:
    position_of = {label: position for position, label in enumerate(known.tolist())}
    # CatBoost gives some labels back as text.
    position_of = {str(label): position for label, position in position_of.items()} | position_of
    if unknown := [label for label in labels.tolist() if label not in position_of]:
        raise FitError(
            f"It gives the labels {list_some(unknown)}, and the response holds "
            f"{list_some(known.tolist())}. Fit it to the response's own labels."
        )
    return np.array([position_of[label] for label in labels.tolist()], dtype=np.intp)
