"""Linear models of more than two classes: the multinomial logit, plain or penalised."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import softmax

from outfold.base.arrays import Integers
from outfold.base.errors import ModelError, list_some
from outfold.base.reasons import Declined, Unavailable
from outfold.base.serialization import Stored
from outfold.data.dataset import Dataset, Features
from outfold.engine.choices import Choices
from outfold.engine.fitted import AFTER_CHOICE, Coefficients, Fitted, Prediction
from outfold.engine.rows import Rows
from outfold.learners.linear.fit import LinearFit, path_choices, path_solutions
from outfold.learners.linear.gaps import find_gaps
from outfold.metrics.checks import require_modelled
from outfold.solvers.elastic_net import column_scales, grid_from, largest_score
from outfold.solvers.families import Family, Likelihood
from outfold.solvers.multinomial import (
    MOST_COEFFICIENTS,
    Softmax,
    fit_multinomial,
    multinomial_path,
)
from outfold.solvers.objective import Link, Objective
from outfold.solvers.penalty import Mix, Net
from outfold.solvers.solution import Covariance, Solution, solution_from
from outfold.terms.encoder import MOST_COLUMNS, Encoder, check_width
from outfold.terms.formula import Formula

ONE_AT_A_TIME = Declined("several classes are fitted a fold at a time")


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

    def covariance(self, train: Rows) -> Covariance | Unavailable:
        if self.trained is None:
            return AFTER_CHOICE
        return Unavailable("several classes have only the jackknife")


def check_classes(formula: Formula, objective: Objective, data: Dataset, *, net: bool) -> None:
    """Refuse what the multinomial model cannot take."""
    count, name = len(data.classes), data.roles.response
    if formula.scale is not None or objective.family.name != "binomial":
        require_modelled(formula, objective.family, data)
    if parts := (*formula.penalised, *(f"offset({offset})" for offset in formula.offsets)):
        raise ModelError(
            f"{parts[0]} needs a number or two classes, and {name!r} has {count}. Remove it."
        )
    if objective.link.name != "logit":
        raise ModelError(f"With the {count} classes of {name!r}, the link must be the logit.")
    try:
        check_width(formula, data.features, MOST_COLUMNS if net else MOST_COEFFICIENTS // count)
    except ModelError as error:
        raise ModelError(
            f"{error} That is since {name!r} has {count:,} classes ({list_some(data.classes)}); "
            "if it holds numbers, convert it."
        ) from None


def _problem(formula: Formula, train: Dataset) -> tuple[Encoder, Softmax]:
    encoder, encoded = Encoder.learn(formula, train.features)
    gaps = find_gaps(encoder, train.features)
    return encoder, Softmax.of(encoded.design, train.response, train.weight, gaps)


def _fit(encoder: Encoder, solutions: Iterable[Solution], train: Dataset) -> MultinomialFit:
    plain = Objective(Family(), Link("identity"))
    by_class = tuple(LinearFit(encoder, solution, plain) for solution in solutions)
    return MultinomialFit(train.classes, np.unique(train.response).astype(np.intp), by_class)


def fit_classes(formula: Formula, train: Dataset) -> MultinomialFit:
    """Return the maximum-likelihood fit."""
    encoder, problem = _problem(formula, train)
    optimum = fit_multinomial(problem)
    coefficients, factor = optimum.coefficients, optimum.factor
    if not optimum.is_finite:
        warnings.warn(
            "Some classes are separated, so their chances tend to 0 or 1. Use ridge().",
            stacklevel=1,
        )
    weights = problem.design.level_weights(problem.weight)
    solutions = (solution_from(point, factor, problem.design, weights) for point in coefficients)
    rank = factor.rank * (len(coefficients) - 1)
    log_likelihood = -optimum.loss * float(train.weight.sum())
    # Pearson's statistic tells nothing of single outcomes, so it is given its expected value.
    trained = Likelihood(
        log_likelihood, None, rank, rank, len(train), -2 * log_likelihood, len(train) - rank
    )
    return replace(_fit(encoder, solutions, train), against_first=True, trained=trained)


def fit_class_path(
    formula: Formula, mix: Mix, penalties: Sequence[float], train: Dataset
) -> list[MultinomialFit]:
    """Return the fit under each of the falling penalties."""
    encoder, problem = _problem(formula, train)
    design, fits = problem.design, []
    weights = design.level_weights(problem.weight)
    for point in multinomial_path(problem, Net.on_all(design.width, mix), penalties):
        (chosen,) = path_choices(encoder, mix, np.abs(point).sum(axis=0, keepdims=True))
        fits.append(
            replace(_fit(encoder, path_solutions(point, design, weights), train), chosen=chosen)
        )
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
