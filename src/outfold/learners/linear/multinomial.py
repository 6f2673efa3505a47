"""Linear models of more than two classes: the multinomial logit, plain or penalised."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from outfold.base.arrays import Counts, Integers
from outfold.base.errors import ModelError, list_some
from outfold.base.reasons import Declined, Unavailable
from outfold.base.serialization import Stored
from outfold.base.threads import map_threads, one_blas_thread
from outfold.data.dataset import Dataset, Features
from outfold.engine.choices import Choices
from outfold.engine.fitted import AFTER_CHOICE, Coefficients, Fitted, Prediction
from outfold.engine.learner import SplitFit, SplitResult, Splits
from outfold.engine.rows import Rows
from outfold.learners.linear.batch import NOT_FINITE, POORLY_CONDITIONED
from outfold.learners.linear.fit import LinearFit
from outfold.learners.linear.gaps import find_gaps
from outfold.learners.linear.leave_one_out import has_fixed_columns
from outfold.learners.linear.net_paths import path_choices, path_solutions
from outfold.metrics.checks import require_one_number
from outfold.metrics.loss import Loss
from outfold.solvers.families import Family, Likelihood
from outfold.solvers.fitting.elastic_net import column_scales, grid_from, largest_score
from outfold.solvers.fitting.multinomial import (
    MOST_COEFFICIENTS,
    ClassOptimum,
    Softmax,
    fit_multinomial,
    fit_near,
    multinomial_path,
)
from outfold.solvers.matrices.cells import FEW_CELLS
from outfold.solvers.matrices.cholesky import SOUND_PIVOT
from outfold.solvers.objective import Link, Objective
from outfold.solvers.penalty import Mix, Net
from outfold.solvers.solution import Covariance, Solution, solution_from
from outfold.terms.encoder import MOST_COLUMNS, Encoder, check_width
from outfold.terms.formula import Formula

ONE_AT_A_TIME = Declined("several classes are fitted a fold at a time")
_UNLIKE_ALL_ROWS = Declined("some folds lack a level or a wild value, or separate a class")


@dataclass(frozen=True, eq=False)
class MultinomialFit(Fitted, Stored):
    """A linear predictor for each of the classes ``present`` in training. The others get no chance.

    ``trained`` is the likelihood of the training rows, if it was maximised. The coefficients are
    then ``against_first``: those of the first class are zero.
    """

    classes: tuple[str, ...]
    present: Integers
    by_class: tuple[LinearFit, ...]
    against_first: bool = False
    trained: Likelihood | None = None
    chosen: Choices = field(default_factory=dict)

    def predict(self, rows: Features) -> Prediction:
        last = self.by_class[-1]  # Its remarks are those of every class.
        eta = last.predict_together([self.by_class], None, rows)
        if eta is None:
            eta = np.array([fit.predict(rows).values for fit in self.by_class])
        chances = np.zeros((len(rows), len(self.classes)))
        chances[:, self.present] = softmax(eta, axis=0).T
        return Prediction(chances, last.predict(rows).remarks)

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        read = (fit.columns_read(among, if_complete=if_complete) for fit in self.by_class)
        return set[str]().union(*read)

    def choices(self) -> Choices:
        return self.chosen

    def coefficients(self) -> Coefficients:
        """Return each class's coefficients in turn. Unpenalised, they are against the first."""
        skipped = self.against_first and len(self.present) > 1
        parts = [fit.coefficients() for fit in self.by_class[skipped:]]
        labels = [self.classes[position] for position in self.present[skipped:]]
        return Coefficients(
            tuple(f"{label}: {name}" for label in labels for name in parts[0].names),
            parts[0].terms * len(parts),
            parts[0].levels * len(parts),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.pinned for part in parts]),
            np.tile(parts[0].stable, len(parts)),
            "multinomial",
        )

    def likelihood(self, train: Rows) -> Likelihood | None:
        return self.trained

    def as_additive(self) -> Unavailable:
        return Unavailable("it gives a chance for each of several classes, not one rate")

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        if self.trained is None:
            return [AFTER_CHOICE]
        return [Unavailable("several classes have only the jackknife")]


def check_classes(formula: Formula, objective: Objective, data: Dataset, *, net: bool) -> None:
    """Refuse what the multinomial model cannot take."""
    count, name = len(data.classes), data.roles.response
    if parts := (*formula.penalised, *(f"offset({offset})" for offset in formula.offsets)):
        require_one_number(parts[0], data)
    if objective.link.name != "logit":
        raise ModelError(f"With the {count} classes of {name!r}, the link must be the logit.")
    try:
        check_width(formula, data.features, MOST_COLUMNS if net else MOST_COEFFICIENTS // count)
    except ModelError as error:
        raise ModelError(
            f"{error} The limit is this low because {name!r} has {count:,} classes "
            f"({list_some(data.classes)}). If it is meant to hold numbers, convert it."
        ) from None


def _problem(formula: Formula, train: Dataset) -> tuple[Encoder, Softmax]:
    encoder, encoded = Encoder.learn(formula, train.features)
    gaps = find_gaps(encoder, train.features)
    return encoder, Softmax.of(encoded.design, train.response, train.weight, gaps)


def _fit(
    encoder: Encoder, solutions: Iterable[Solution], classes: tuple[str, ...], present: Integers
) -> MultinomialFit:
    plain = Objective(Family(), Link("identity"))
    return MultinomialFit(classes, present, tuple(LinearFit(encoder, s, plain) for s in solutions))


def _present(train: Dataset) -> Integers:
    return np.flatnonzero(np.bincount(train.response.astype(np.intp)))


def _maximised(
    encoder: Encoder, problem: Softmax, optimum: ClassOptimum, data: Dataset
) -> MultinomialFit:
    """Return the fit at an optimum of the problem, whose rows are ``data``."""
    design, factor, train = problem.design, optimum.factor, optimum.end.lane.train
    weights = design.level_weights(problem.training_weight(train))
    solutions = (solution_from(point, factor, design, weights) for point in optimum.coefficients)
    rank, rows = factor.rank * (problem.classes - 1), int(train.take(problem.cells.labels).sum())
    deviance = optimum.end.deviance * float(data.weight.sum())
    # Pearson's statistic tells nothing of single outcomes, so it is given its expected value.
    trained = Likelihood(-deviance / 2, None, rank, rank, rows, deviance, rows - rank)
    fit = _fit(encoder, solutions, data.classes, _present(data))
    return replace(fit, against_first=True, trained=trained)


def fit_classes(formula: Formula, train: Dataset) -> MultinomialFit:
    """Return the maximum-likelihood fit."""
    encoder, problem = _problem(formula, train)
    if not (optimum := fit_multinomial(problem)).is_finite:
        warnings.warn(
            "Some classes are separated, so their chances tend to 0 or 1. Use ridge().",
            stacklevel=1,
        )
    return _maximised(encoder, problem, optimum, train)


@one_blas_thread()
def fit_class_splits(formula: Formula, splits: Splits) -> list[SplitResult]:
    """Return ``fit_classes`` of each split, starting from the fit to all rows and its Hessian."""
    if splits.learned or not (splits.rows.in_memory and has_fixed_columns(formula, splits)):
        return [ONE_AT_A_TIME] * len(splits)
    data, loss = splits.rows.sample, splits.setting.loss
    encoder, problem = _problem(formula, data)
    problem = replace(problem, cells=splits.batch.cells(data))
    whole = fit_multinomial(problem)
    if not whole.is_finite or whole.factor.smallest_pivot < SOUND_PIVOT:
        return [POORLY_CONDITIONED if whole.is_finite else NOT_FINITE] * len(splits)
    gives_losses = isinstance(loss, Loss) and loss.kind == "log_loss"

    def of_split(train: Counts) -> SplitResult:
        if (optimum := whole if (train == 1).all() else fit_near(problem, whole, train)) is None:
            return _UNLIKE_ALL_ROWS
        by_cell, losses = optimum.end.cell_deviances, None
        if gives_losses and by_cell is not None and len(by_cell) <= FEW_CELLS:
            losses = by_cell[None] * data.weight.sum() / 2
        return SplitFit([_maximised(encoder, problem, optimum, data)], "newton", losses)

    work = len(splits) * len(data) * problem.classes * problem.design.row_cost
    return map_threads(of_split, list(splits.batch.train), work)


def fit_class_path(
    formula: Formula, mix: Mix, penalties: Sequence[float], train: Dataset
) -> list[MultinomialFit]:
    """Return the fit under each of the falling penalties."""
    encoder, problem = _problem(formula, train)
    design, present, fits = problem.design, _present(train), []
    weights = design.level_weights(problem.weight)
    for point in multinomial_path(problem, Net.on_all(design.width, mix), penalties):
        (chosen,) = path_choices(encoder, mix, np.abs(point).sum(axis=0, keepdims=True))
        fit = _fit(encoder, path_solutions(point, design, weights), train.classes, present)
        fits.append(replace(fit, chosen=chosen))
    return fits


def class_grid(formula: Formula, mix: Mix, train: Dataset) -> list[float]:
    """Return falling penalties, from one that leaves almost only the intercepts."""
    problem = _problem(formula, train)[1]
    design, unit = problem.design, 0.25
    if mix.l1_ratio:
        scores = problem.row_scores(problem.intercepts()[:, None].repeat(design.size, axis=1))
        unit = largest_score(design, problem.weight, Net.on_all(design.width, mix), scores)
    elif not mix.standardize:
        deviations = column_scales(design, problem.weight, Net.on_all(design.width, Mix()))
        unit *= float(np.square(deviations).mean())
    return grid_from(unit, mix, design.width / design.size)
