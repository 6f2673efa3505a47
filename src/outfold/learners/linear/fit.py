"""What every model with a linear predictor shares: its arrays, predictions and coefficients."""

import math
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.reasons import Unavailable
from outfold.base.serialization import NOT_STORED, Stored
from outfold.data.dataset import Dataset, Features
from outfold.engine.additive import Additive, LinearPredictor
from outfold.engine.choices import EDF, THETA, Choices
from outfold.engine.fitted import (
    AFTER_CHOICE,
    Coefficients,
    Fitted,
    Prediction,
    Remark,
    all_of_type,
)
from outfold.engine.learner import Setting
from outfold.engine.rows import Rows
from outfold.learners.linear.sandwich import Sandwich, covariance_of
from outfold.solvers.families import (
    Likelihood,
    has_density,
    has_dispersion,
    likelihood_from,
    likelihood_sums,
    log_density,
    weight_sums,
    with_squared_error,
)
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Objective
from outfold.solvers.problem import Problem
from outfold.solvers.solution import Covariance, Solution, predictors_by_label
from outfold.terms.compact import CompactRows, compact_blocks
from outfold.terms.encoder import Encoded, Encoder
from outfold.terms.formula import Formula
from outfold.terms.left_side import Scale, Smearing
from outfold.terms.lookup import Lookup

_NO_FREEDOM = 1e-4  # Less is only where the search stopped, on a term that shrinks to nothing.


def modelled_response(formula: Formula, data: Dataset) -> Vector:
    """Return the response on the scale that the formula's left side asks for."""
    return data.response if formula.scale is None else formula.scale.forward(data.response)


def linear_problem(encoder: Encoder, objective: Objective, data: Dataset) -> Problem:
    """Return the GLM's arrays on these rows."""
    encoded, y = encoder.encode(data.features), modelled_response(encoder.formula, data)
    return Problem(
        encoded.design, y, data.weight, encoded.offset, objective, time=data.target.times
    )


def learn_problem(
    formula: Formula, objective: Objective, train: Dataset
) -> tuple[Encoder, Problem]:
    """Return the formula's encoder and the GLM's arrays, both from these rows."""
    encoder = Encoder.learn(formula, train.features)[0]
    return encoder, linear_problem(encoder, objective, train)


def spread_sums(
    problem: Problem, eta: Vector, times: Vector, prior: Vector, scale: Scale | None
) -> Vector:
    """Return the training rows' count, prior weight and Pearson statistic, and any smearing sums.

    ``times`` says how often each row is trained on.
    """
    rows = np.flatnonzero(times)
    y = problem.y[rows]
    weight = (problem.weight * times)[rows]
    mean = problem.objective.link.mean(eta[rows])
    with np.errstate(all="ignore"):
        squares = np.square(y - mean)
        pearson = weight @ np.divide(
            squares, problem.objective.family.variance(mean), squares, where=squares > 0
        )
    smearing = () if scale is None else scale.smearing_sums(y - mean, weight)
    return np.array([times.sum(), times @ prior, pearson, *smearing])


def unseen_remarks(encoder: Encoder, design: Design, unseen: Mask, rows: Features) -> list[Remark]:
    """Return a remark for each term that has rows at the ``unseen`` columns."""
    by_columns = {
        encoder.columns_behind(run.start): is_unseen for run, is_unseen in design.rows_at(unseen)
    }
    return [
        Remark("unseen_level", columns, rows.rows[is_unseen])
        for columns, is_unseen in by_columns.items()
    ]


@dataclass(frozen=True, eq=False)
class LinearFit(Fitted, Stored):
    """A fitted GLM. ``maximised`` says that its likelihood counts, as it does for AIC.

    With smooth or random terms, ``strengths`` is the diagonal of their penalty, and ``freedom``
    each column's effective degrees of freedom. ``deviance`` is that of the training rows, if known.
    """

    encoder: Encoder
    solution: Solution
    objective: Objective
    maximised: bool = True
    fitted_theta: bool = False
    chosen: Choices = field(default_factory=dict)
    smearing: Smearing | None = None
    dispersion: float | None = None
    strengths: Vector | None = None
    freedom: Vector | None = None
    deviance: float | None = None
    hessian: Matrix | None = field(default=None, metadata=NOT_STORED)
    """That of the training rows, if it is known exactly."""

    @property
    def parameters(self) -> float:
        """The number of coefficients that were free to fit."""
        if self.freedom is not None:
            return float(self.freedom.sum())
        return float(
            np.count_nonzero(self.solution.estimates)
            if self.solution.rank is None
            else self.solution.rank
        )

    def needs_spread(self, setting: Setting) -> bool:
        """Return whether ``with_spread`` is still to be called."""
        return self.encoder.formula.scale is not None or (
            setting.needs_density and has_dispersion(self.objective.family)
        )

    def with_spread(self, sums: Vector, smearing: Smearing | None = None) -> "LinearFit":
        """Return the fit with its dispersion and any smearing, given ``spread_sums``."""
        (rows, prior, pearson), scale = sums[:3].tolist(), self.encoder.formula.scale
        if scale is not None and smearing is None:
            smearing = Smearing.of_sums(scale, sums[3:])
        return replace(
            self,
            smearing=smearing,
            dispersion=pearson * rows / prior / max(rows - self.parameters, 1),
        )

    def with_spread_of(self, problem: Problem, train: Dataset, setting: Setting) -> "LinearFit":
        """Return the fit with whatever it needs from the residuals of its training rows."""
        if not self.needs_spread(setting):
            return self
        eta = problem.with_offset(self.solution.predictor(problem.design))
        scale = self.encoder.formula.scale
        smearing = None
        if scale is not None:
            smearing = Smearing.of(scale, problem.y - eta, problem.weight, setting.loss.quantile)
        return self.with_spread(
            spread_sums(problem, eta, np.ones(len(eta)), train.prior_weight, scale), smearing
        )

    def mean(self, eta: Vector) -> Vector:
        """Return the prediction for a linear predictor that includes any offset."""
        return self.objective.link.mean(eta) if self.smearing is None else self.smearing(eta)

    def linear_predictor(self, rows: Features) -> Vector:
        """Return the linear predictor, with any offset."""
        return np.concatenate([eta for _, eta in self._blocks(rows)])

    def training_predictor(self, train: Dataset) -> Vector:
        """Return the predictor against which the training rows have their residuals."""
        return self.linear_predictor(train.features)

    def _blocks(self, rows: Features) -> Iterator[tuple[CompactRows, Vector]]:
        """Yield each block of the rows, with its linear predictor."""
        for _, block in compact_blocks(self.encoder, rows):
            eta = self.solution.predictor(block)
            yield block, eta if block.offset is None else eta + block.offset

    def predict(self, rows: Features) -> Prediction:
        values, remarks = [], list[Remark]()
        for block, eta in self._blocks(rows):
            values.append(self.mean(eta))
            remarks += self._remarks(block, eta)
        return Prediction(np.concatenate(values) if values[1:] else values[0], tuple(remarks))

    def columns_read(self, among: set[str], *, if_complete: bool = False) -> set[str]:
        formula = self.encoder.formula
        if if_complete:  # Each of gam's tables has a line for gaps.
            typed = tuple(node for node in formula.offsets if not isinstance(node, Lookup))
            formula = replace(formula, offsets=typed)
        return among.intersection(formula.columns)

    @property
    def knows_all_rows(self) -> bool:
        return self.solution.unseen is None and not self.solution.limits

    @property
    def may_be_certain(self) -> bool:
        return bool(self.solution.limits)

    def predict_together(
        self, fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
    ) -> Matrix | None:
        if (values := predict_shared(fits, labels, rows)) is not None:
            return values
        alike = _of_one_link(fits)
        if alike is None or len(fits) == len(fits[0]) == 1:
            return None
        if any(fit.encoder is not self.encoder for candidates in alike for fit in candidates):
            return None
        encoded = self.encoder.encode(rows)
        points = [[fit.solution.coefficients for fit in candidates] for candidates in alike]
        return _means(alike, encoded, points, labels)

    def _remarks(self, block: CompactRows, eta: Vector) -> tuple[Remark, ...]:
        """Return what is unusual about the predictions for these rows."""
        solution, explained, remarks = self.solution, np.isinf(eta), []
        design, rows = block.plain, block.features
        for direction in solution.limits:
            separated = np.abs(block.times(direction)) > 1e-6
            moved = np.flatnonzero(np.abs(direction) > 1e-9 * np.abs(direction).max()).tolist()
            for run, at_level in design.rows_at(direction != 0):
                if np.isin(direction, (-1, 0, 1)).all() and (at_level & separated).any():
                    columns = self.encoder.columns_behind(run.start)
                    remarks.append(Remark("separation", columns, rows.rows[at_level & separated]))
                    separated &= ~at_level
            if separated.any():
                names = (name for column in moved for name in self.encoder.columns_behind(column))
                remarks.append(
                    Remark("separation", tuple(dict.fromkeys(names)), rows.rows[separated])
                )
        if solution.unseen is not None:
            remarks += unseen_remarks(self.encoder, design, solution.unseen, rows)
            for _, at_level in design.rows_at(solution.unseen):
                explained |= at_level
        if (unknown := solution.not_estimable(block) & ~explained).any():
            remarks.append(Remark("not_estimable", (), rows.rows[unknown]))
        return tuple(remarks)

    def choices(self) -> Choices:
        choices = dict(self.chosen)
        if self.fitted_theta:
            choices[THETA] = self.objective.family.theta
        if self.freedom is None:
            return choices
        for term, span in zip(self.encoder.terms, self.encoder.spans, strict=True):
            if not set(term.variables).isdisjoint(self.encoder.formula.penalised):
                edf = float(self.freedom[span].sum())
                choices[term.label] = {EDF: edf if edf > _NO_FREEDOM else 0.0}
        return choices

    def coefficients(self) -> Coefficients:
        solution, layout = self.solution, self.encoder.layout
        values = solution.estimates.copy()
        if self.encoder.formula.intercept:
            values[0] -= values.dot(self.encoder.shift)
        for direction in reversed(solution.limits):
            moved = np.abs(direction) > 1e-9 * np.abs(direction).max()
            values[moved] = np.copysign(np.inf, direction[moved])
        for absent in (solution.unseen, solution.omitted):
            if absent is not None:
                values[absent] = np.nan
        values = values[layout.named]
        pinned = np.zeros(len(values), dtype=bool)
        if solution.pinned is not None:
            pinned = solution.pinned[layout.named] & np.isfinite(values)
        link, scale = self.objective.link.name, self.encoder.formula.scale
        link = "log" if scale == Scale("log") else link
        return Coefficients(
            layout.names, layout.terms, layout.levels, values, pinned, layout.stable, link
        )

    def likelihood(self, train: Rows) -> Likelihood | None:
        if not self.maximised:
            return None
        sums = train.reduce(self.encoder.formula.columns, _likelihood_sums, self)
        of_family, log_jacobian = sums[:-1], float(sums[-1])
        if self.objective.is_least_squares and self.deviance is not None:
            of_family = with_squared_error(of_family, self.deviance)
        likelihood = likelihood_from(self.objective.family, of_family, self.parameters)
        likelihood = replace(likelihood, parameters=likelihood.parameters + self.fitted_theta)
        if likelihood.log_likelihood is None:
            return likelihood
        if not np.isfinite(log_jacobian):
            reason = "the response has no density at zero"
            return replace(likelihood, log_likelihood=None, reason=reason)
        return replace(likelihood, log_likelihood=likelihood.log_likelihood + log_jacobian)

    def as_additive(self) -> Additive:
        part, smearing = LinearPredictor(self.encoder, self.solution), self.smearing
        if smearing is None:
            return Additive((part,), self.objective.link.name)
        if smearing.scale.function == "log":
            return Additive((part,), "log", smearing.shift).mapped(0, math.log(smearing.scale.base))
        link = "root" if smearing.scale.function == "sqrt" else smearing.scale.function
        return Additive((part,), link, smearing.shift, added=smearing.added)

    def covariances(self, train: Rows) -> list[Covariance | Unavailable]:
        return [self.covariance(train)]

    def covariance(self, train: Rows) -> Covariance | Unavailable:
        """Return the covariance of its coefficients, or why it has none."""
        if not self.maximised:
            return AFTER_CHOICE
        return covariance_of(
            Sandwich(self.encoder, self.solution, self.objective),
            self.strengths,
            self.hessian,
            train,
        )

    def log_density(self, rows: Dataset, predicted: Vector) -> Vector | None:
        family = self.objective.family
        scale = self.encoder.formula.scale
        exposure = rows.features.exposure
        # Only a study that asks for a density estimates the dispersion.
        if not has_density(family) or (has_dispersion(family) and self.dispersion is None):
            return None
        y = modelled_response(self.encoder.formula, rows)
        units = np.ones(len(rows)) if exposure is None else exposure
        mean = predicted if self.smearing is None else self.smearing.undo(predicted)
        density = log_density(family, y, mean, units, self.dispersion or 1.0)
        return (density if scale is None else density + scale.log_jacobian(rows.response)) / units


def _of_one_link(fits: Sequence[Sequence[Fitted]]) -> list[list[LinearFit]] | None:
    """Return the fits if they are all linear and finite, with the same link."""
    if (linear := all_of_type(fits, LinearFit)) is None:
        return None
    link = linear[0][0].objective.link
    are_alike = all(
        fit.objective.link == link and not fit.solution.limits for fit in chain(*linear)
    )
    return linear if are_alike else None


def _means(
    fits: Sequence[Sequence[LinearFit]],
    encoded: Encoded,
    points: Sequence[Sequence[Vector]],
    labels: Integers | None,
) -> Matrix:
    """Return ``predict_together``, given each fit's coefficients of the ``encoded`` columns."""
    values, first = predictors_by_label(encoded.design, np.array(points), labels), fits[0][0]
    if encoded.offset is not None:
        values += encoded.offset
    if first.smearing is None:
        if first.objective.link.name != "identity":
            for line in values:  # In place: a penalty path has many.
                line[:] = first.objective.link.mean(line)
        return values
    for label, candidates in enumerate(fits):
        of_label = slice(None) if labels is None else labels == label
        for line, fit in zip(values, candidates, strict=True):
            line[of_label] = fit.mean(line[of_label])
    return values


class SharedPoint(NamedTuple):
    """A fit as ``coefficients`` of the columns that its batch shared on some very rows."""

    encoded: Encoded
    coefficients: Vector


def shared_points(rows: Features) -> MutableMapping[Solution, SharedPoint]:
    """Return the points that batches have left with these rows, for as long as their fits live."""
    points: MutableMapping[Solution, SharedPoint] = rows.memo.setdefault(
        SharedPoint, WeakKeyDictionary()
    )
    return points


def predict_shared(
    fits: Sequence[Sequence[Fitted]], labels: Integers | None, rows: Features
) -> Matrix | None:
    """Return ``predict_together`` of fits that one batch made from these rows.

    That saves making each fit's own splines or bands.
    """
    known = shared_points(rows)
    if not known or (alike := _of_one_link(fits)) is None:
        return None
    if not all(fit.solution in known for fit in chain(*alike)):
        return None
    encoded = known[alike[0][0].solution].encoded
    if any(known[fit.solution].encoded is not encoded for fit in chain(*alike)):
        return None
    points = [[known[fit.solution].coefficients for fit in candidates] for candidates in alike]
    return _means(alike, encoded, points, labels)


def _likelihood_sums(data: Dataset, fit: LinearFit) -> Vector:
    """Return the likelihood's sums, and last the log Jacobian of a transformed response."""
    formula, family = fit.encoder.formula, fit.objective.family
    if fit.objective.is_least_squares and fit.deviance is not None:
        sums = weight_sums(
            data.weight
        )  # The deviance is a total of all chunks, and is added later.
    else:
        y = modelled_response(formula, data)
        mean = fit.objective.link.mean(fit.linear_predictor(data.features))
        sums = likelihood_sums(family, y, mean, data.weight, data.features.exposure)
    return np.append(
        sums, 0.0 if formula.scale is None else formula.scale.log_jacobian(data.response).sum()
    )
