"""What every model with a linear predictor shares: its arrays, predictions and coefficients."""

from dataclasses import dataclass, field, replace

import numpy as np

from outfold.arrays import Integers, Mask, Vector
from outfold.data.dataset import Dataset, Features
from outfold.engine.learner import Choices, Coefficients, Fitted, Prediction, Remark
from outfold.models.smearing import smearing_factor
from outfold.solvers.design import Design
from outfold.solvers.glm import Problem
from outfold.solvers.likelihood import Likelihood, likelihood_of
from outfold.solvers.objective import Objective
from outfold.solvers.solution import Solution
from outfold.stats.loss import Loss
from outfold.terms.encoder import Encoder
from outfold.terms.formula import Formula


def linear_problem(
    formula: Formula, objective: Objective, data: Dataset
) -> tuple[Encoder, Problem]:
    """Return the formula's encoder and the GLM's arrays, both from these rows."""
    encoder, encoded = Encoder.learn(formula, data.features)
    y = np.log(data.response) if formula.log_response else data.response
    return encoder, Problem(encoded.design, y, data.weight, encoded.offset, objective)


def unseen_remarks(encoder: Encoder, design: Design, unseen: Mask, rows: Features) -> list[Remark]:
    """Return a remark for each term that has rows at the ``unseen`` columns."""
    found = {encoder.columns_behind(run.start): at for run, at in design.rows_at(unseen)}
    return [Remark("unseen_level", columns, rows.rows[at]) for columns, at in found.items()]


@dataclass(frozen=True, eq=False)
class LinearFit(Fitted):
    """A fitted GLM. ``maximised`` says that it is the plain maximum-likelihood fit."""

    encoder: Encoder
    solution: Solution
    objective: Objective
    shift: Vector
    smearing: float | None = None
    maximised: bool = True
    fitted_theta: bool = False
    chosen: Choices = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        problem: Problem,
        solution: Solution,
        loss: Loss,
        train: Integers | None = None,
        maximised: bool = True,
        chosen: Choices | None = None,
    ) -> "LinearFit":
        """Return the fit. ``train`` holds the training rows' positions, if not all rows are."""
        smearing = None
        if encoder.formula.log_response:
            rows = slice(None) if train is None else train
            residuals = problem.y - problem.mean(solution)
            smearing = smearing_factor(residuals[rows], problem.weight[rows], loss)
        objective, shift = problem.objective, problem.design.column_shift
        return cls(encoder, solution, objective, shift, smearing, maximised, chosen=chosen or {})

    def mean(self, eta: Vector) -> Vector:
        """Return the prediction for a linear predictor that includes any offset."""
        if self.smearing is None:
            return self.objective.link.mean(eta)
        with np.errstate(over="ignore"):
            return np.exp(eta) * self.smearing

    def predict(self, rows: Features) -> Prediction:
        encoded = self.encoder.encode(rows)
        eta = self.solution.predictor(encoded.design)
        values = self.mean(eta if encoded.offset is None else eta + encoded.offset)
        return Prediction(values, self.remarks(encoded.design, rows, eta))

    def remarks(self, design: Design, rows: Features, eta: Vector) -> tuple[Remark, ...]:
        """Return what is unusual about the predictions for these rows."""
        solution, explained, remarks = self.solution, np.isinf(eta), []
        for direction in solution.limits:
            separated = np.abs(design.times(direction)) > 1e-6
            moved = np.flatnonzero(np.abs(direction) > 1e-9 * np.abs(direction).max()).tolist()
            for run, at in design.rows_at(direction != 0):
                if np.isin(direction, (-1, 0, 1)).all() and (at & separated).any():
                    columns = self.encoder.columns_behind(run.start)
                    remarks.append(Remark("separation", columns, rows.rows[at & separated]))
                    separated &= ~at
            if separated.any():
                names = (name for column in moved for name in self.encoder.columns_behind(column))
                remarks.append(
                    Remark("separation", tuple(dict.fromkeys(names)), rows.rows[separated])
                )
        if solution.unseen is not None:
            remarks += unseen_remarks(self.encoder, design, solution.unseen, rows)
            for _, at in design.rows_at(solution.unseen):
                explained |= at
        if (unknown := solution.not_estimable(design) & ~explained).any():
            remarks.append(Remark("not_estimable", (), rows.rows[unknown]))
        return tuple(remarks)

    def choices(self) -> Choices:
        return (
            {**self.chosen, "theta": self.objective.family.theta}
            if self.fitted_theta
            else self.chosen
        )

    def coefficients(self) -> Coefficients:
        solution, layout = self.solution, self.encoder.layout
        values = solution.estimates.copy()
        if self.encoder.formula.intercept:
            values[0] -= values.dot(self.shift)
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
        return Coefficients(
            layout.names, layout.terms, layout.levels, values, pinned, layout.stable
        )

    def likelihood(self, train: Dataset, fitted: Vector) -> Likelihood | None:
        if not self.maximised or self.solution.rank is None:
            return None
        y, rank, family = train.response, self.solution.rank, self.objective.family
        if self.smearing is not None:
            y, fitted = np.log(y), np.log(fitted / self.smearing)
        found = likelihood_of(family, y, fitted, train.weight, train.features.exposure, rank)
        if self.smearing is not None and found.log_likelihood is not None:
            found = replace(found, log_likelihood=found.log_likelihood - float(y.sum()))  # Jacobian
        return replace(found, parameters=found.parameters + self.fitted_theta)
