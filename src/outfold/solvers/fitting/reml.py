"""Choosing the strengths of quadratic penalties by REML, on a cached quadratic model of the fit.

With H the Hessian of the half deviance, S the penalty and b the penalised optimum, the criterion
is Laplace's approximation (Wood 2011), as a function of the log strengths:

    (deviance + b'Sb) / (2 dispersion) + log|H + S| / 2 - log|S|+ / 2 + t'b / 2

The last term carries the change of H with b. No pass over the rows is needed here.
For p columns and m penalties, H is (p, p), S is diagonal, b and t are (p,), and the logs are (m,).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.solvers.fitting.ridge import SMALLEST_PIVOT
from outfold.solvers.matrices.cholesky import Gram, factorise_columns, plus_diagonal
from outfold.solvers.matrices.inverse import Inverse
from outfold.solvers.penalty import Prior, Quadratic

# How far a log strength may move from its start: until the penalty, or the rows, count for nothing.
_BELOW, _ABOVE = 15.0, 25.0
_LONGEST_STEP = 4.0  # Of one Newton step, in a log strength. The criterion bends over about this.
_LAST_STEP = 0.03  # A Newton step this short leaves about its square, which the next round mends.
_NO_STEP = 1e-6  # In a log strength. It would move the coefficients by a smaller share still.
_MOST_STEPS = 200  # On one local model, before giving up.
_MOST_HALVINGS = 12  # Of a step that leads uphill. Even the longest is then under 0.001.
_FLAT = 1e-8  # A slope of the criterion under this is no reason to raise a strength.
_FLAT_BELOW = 1e-12  # To lower one it must be far less, since the slope grows on the way.
_GENTLE = 1e-2  # A slope under this is worth too little of the likelihood to matter.
_EXPONENTIAL = 0.02  # Newton's step on exp(-x) is 1. One within this of it shows such a tail.
_LEAST_BEND = 1e-3  # Of the scaled Hessian's eigenvalues, so that a flat ridge gives a finite step.
_FREE_MOVES = 4  # Rounds before a turn starts to limit the next move.
_MOST_CUTS = 5  # Halvings of a move that takes the fit too far from its local model.
_SAFE_MOVE = 0.5  # A log strength that moves less is trusted without a check.
_SAME_DISPERSION = 0.01  # A change of this share moves a log strength by about as little.
_WINDOW, _NO_GAIN = 12, 1e-3  # Rounds, and the gain in twice the criterion over that many.


@dataclass(frozen=True, eq=False)
class LocalModel:
    """The deviance near ``coefficients``: its value, ``score`` and ``hessian`` there, and t."""

    coefficients: Vector
    deviance: float
    score: Vector
    hessian: Gram
    drift: Vector

    def with_prior(self, prior: Prior) -> "LocalModel":
        """Return the model with a fixed prior counted as more data."""
        point = self.coefficients
        deviance, score = self.deviance + 2 * prior.penalty(point), self.score - prior.slope(point)
        return LocalModel(point, deviance, score, prior.added_to(self.hessian), self.drift)


class Trial(NamedTuple):
    """A local model's optimum at some log strengths, with the ``inverse`` of H + S there."""

    logs: Vector
    criterion: float
    inverse: Inverse
    coefficients: Vector
    penalised_deviance: float


class _Visit(NamedTuple):
    """The criterion where a round began, in parts, since the dispersion may still move."""

    logs: Vector
    coefficients: Vector
    penalised_deviance: float
    log_determinants: float


class Reml:
    """One fit's log strengths, which ``improve`` moves to the optimum of each local model.

    Given the number of ``rows``, it estimates the ``dispersion`` too. Otherwise that must be set.
    """

    def __init__(
        self, quadratics: Sequence[Quadratic], curvatures: Vector, rows: float | None
    ) -> None:
        """Start each strength where it balances the ``curvatures`` that rows give its columns."""
        self._rows = rows
        self._weights = np.zeros((len(quadratics), len(curvatures)))
        for row, quadratic in zip(self._weights, quadratics, strict=True):
            row[quadratic.columns] = quadratic.weights
        self._is_penalised: Mask = self._weights.sum(axis=0) > 0
        sizes = [penalty.balancing_strength(curvatures[penalty.columns]) for penalty in quadratics]
        self._start = np.log([size or 1.0 for size in sizes])
        self.dispersion, self._freedom = np.nan, np.nan
        self.restart()

    def restart(self) -> None:
        """Forget every move."""
        self.logs = self._start
        self._limits = self._lowest, self._highest = self.logs - _BELOW, self.logs + _ABOVE
        self._moves: list[Vector] = []
        self._visits: list[_Visit] = []
        self._radius = np.full(len(self.logs), _BELOW + _ABOVE)

    @property
    def strengths(self) -> Vector:
        """The diagonal of S."""
        return np.asarray(np.exp(self.logs) @ self._weights)

    def set_dispersion(self, dispersion: float) -> None:
        """Take a new dispersion. If it has really moved, earlier rounds had another criterion."""
        if not abs(dispersion / self.dispersion - 1) < _SAME_DISPERSION:
            self.forget_criteria()
        self.dispersion = dispersion

    def forget_criteria(self) -> None:
        """Compare no later round's criterion with an earlier one's."""
        self._visits = []

    def improve(
        self, model: LocalModel, inverse: Inverse, is_near: Callable[[Vector], bool]
    ) -> Trial | None:
        """Move to the best strengths, and return the fit there; None if there are none.

        ``inverse`` is that of H + S at the present strengths. The move is cut short until
        ``is_near`` says that the model can be trusted there.
        """
        kept = inverse.factor.kept
        if self._rows is not None:
            self._freedom = max(self._rows - int(np.count_nonzero(~self._is_penalised[kept])), 0.5)
        start = self._optimum(model, inverse, self.logs)
        rest = self._log_determinants(model, start)
        self._visits.append(_Visit(self.logs, model.coefficients, start.penalised_deviance, rest))
        if (trial := self._minimise(model, kept, start)) is None:
            return None
        for _ in range(_MOST_CUTS):
            is_long = np.abs(trial.logs - self.logs).max(initial=0) > _SAFE_MOVE
            if is_long and not is_near(trial.coefficients):
                trial = self._try(model, kept, (self.logs + trial.logs) / 2) or trial
        self._move_to(trial.logs)
        return trial

    def stop_if_level(self) -> Vector | None:
        """If the criterion has stopped falling, go to its lowest point and return the fit there.

        A wild value whose prediction is all but certain can keep moving, to no effect.
        """
        recent = self._visits[-2 * _WINDOW :]
        if len(recent) < 2 * _WINDOW:
            return None
        criteria = np.array(
            [
                visit.penalised_deviance / self.dispersion + visit.log_determinants
                for visit in recent
            ]
        )
        if not criteria[:_WINDOW].min() - criteria.min() < _NO_GAIN:
            return None
        best = recent[int(criteria.argmin())]
        self.logs = best.logs
        return best.coefficients

    def _move_to(self, logs: Vector) -> None:
        """Take new strengths, and set how far the next local model is trusted.

        Where rows are few, each can overshoot for ever. So a turn halves the next move.
        """
        self._moves.append(logs - self.logs)
        self.logs = logs
        if len(self._moves) >= _FREE_MOVES:
            directions, last = np.sign(self._moves[-3:]), np.abs(self._moves[-1])
            self._radius[np.abs(directions.sum(axis=0)) == 3] *= 2
            self._radius = np.where(directions[-1] * directions[-2] < 0, last / 2, self._radius)
            self._lowest = np.maximum(self._limits[0], logs - self._radius)
            self._highest = np.minimum(self._limits[1], logs + self._radius)

    def _minimise(self, model: LocalModel, kept: Integers, trial: Trial) -> Trial | None:
        is_last = False
        for _ in range(_MOST_STEPS):
            if self._rows is not None:
                self.dispersion = trial.penalised_deviance / self._freedom
            if is_last:
                return trial
            step, largest_slope = self._newton_step(model, trial)
            length = np.abs(step).max(initial=0)
            if length <= _NO_STEP or (following := self._search(model, kept, trial, step)) is None:
                exact = trial.penalised_deviance <= self._floor(model)
                return trial if largest_slope < _GENTLE or exact else None
            trial, is_last = following, length < _LAST_STEP
        return None

    @staticmethod
    def _floor(model: LocalModel) -> float:
        """Return the deviance below which the fit is exact, but for rounding."""
        squares = model.hessian.diagonal() * np.square(model.coefficients)
        # An intercept may be far larger than the residuals, and adds only its own rounding.
        return float(1e-31 * squares[0] + 1e-20 * squares[1:].sum()) + 1e-300

    def _try(self, model: LocalModel, kept: Integers, logs: Vector) -> Trial | None:
        penalised = plus_diagonal(model.hessian, np.exp(logs) @ self._weights)
        factor = factorise_columns(penalised, kept, SMALLEST_PIVOT)
        return None if factor is None else self._optimum(model, Inverse(factor), logs)

    def _optimum(self, model: LocalModel, inverse: Inverse, logs: Vector) -> Trial:
        strengths, factor = np.exp(logs) @ self._weights, inverse.factor
        # Solving for the unpenalised columns' change keeps the digits of a large intercept.
        shrunk = model.coefficients * self._is_penalised
        coefficients = factor.solve(model.hessian @ shrunk + model.score)
        change = coefficients - shrunk
        coefficients += model.coefficients - shrunk
        deviance = model.deviance + change @ (model.hessian @ change - 2 * model.score)
        penalised = float(deviance + strengths @ np.square(coefficients))
        if self._rows is not None:  # Its log is taken.
            penalised = max(penalised, self._floor(model))
        trial = Trial(logs, np.nan, inverse, coefficients, penalised)
        return trial._replace(criterion=self._criterion(model, trial))

    def _criterion(self, model: LocalModel, trial: Trial) -> float:
        """Return twice the criterion, up to a constant."""
        if self._rows is not None:
            misfit = self._freedom * np.log(trial.penalised_deviance / max(model.deviance, 1e-300))
        else:
            misfit = (trial.penalised_deviance - model.deviance) / self.dispersion
        return float(misfit + self._log_determinants(model, trial))

    def _log_determinants(self, model: LocalModel, trial: Trial) -> float:
        prior = np.log((np.exp(trial.logs) @ self._weights)[self._is_penalised]).sum()
        moved = model.drift @ (trial.coefficients - model.coefficients)
        return float(trial.inverse.factor.log_determinant() - prior + moved)

    def _newton_step(self, model: LocalModel, trial: Trial) -> tuple[Vector, float]:
        """Return a downhill step in the log strengths, and the largest free slope."""
        gradient, hessian = self._derivatives(model, trial)
        # Where a term has shrunk all the way, the criterion levels off and has no minimum.
        stuck = (gradient <= 0) & ((trial.logs >= self._highest) | (gradient > -_FLAT))
        stuck |= (gradient >= 0) & ((trial.logs <= self._lowest) | (gradient < _FLAT_BELOW))
        step, moving = np.zeros(len(gradient)), np.flatnonzero(~stuck)
        if not len(moving):
            return step, 0.0
        scale = 1 / np.sqrt(np.maximum(np.abs(hessian.diagonal()), 0.1 * np.abs(gradient))[moving])
        values, axes = np.linalg.eigh(hessian[moving][:, moving] * np.outer(scale, scale))
        step[moving] = -scale * (
            axes @ ((gradient[moving] * scale) @ axes / np.maximum(np.abs(values), _LEAST_BEND))
        )
        levelling = (np.abs(gradient) < _GENTLE) & (np.abs(step - 1) < _EXPONENTIAL)
        step = np.clip(np.where(levelling, _LONGEST_STEP, step), -_LONGEST_STEP, _LONGEST_STEP)
        if step @ gradient >= 0:  # Clipping has turned it uphill.
            step[moving] = np.clip(-gradient[moving] * np.square(scale), -1, 1)
        return step, float(np.abs(gradient[moving]).max())

    def _derivatives(self, model: LocalModel, trial: Trial) -> tuple[Vector, Matrix]:
        """Return the gradient and the Hessian of ``_criterion``."""
        # Each penalty's diagonal of S, and its slope at the coefficients: both (m, p).
        diagonals, inverse = np.exp(trial.logs)[:, None] * self._weights, trial.inverse
        slopes, strengths = diagonals * trial.coefficients, diagonals.sum(axis=0)
        shares = diagonals / np.where(strengths > 0, strengths, 1)
        roughness = slopes @ trial.coefficients
        shrinkage = inverse.factor.solve(slopes.T)  # Minus the derivative of b in each log.
        gradient = roughness / self.dispersion + diagonals @ inverse.entries.diagonal()
        gradient -= shares.sum(axis=1) + model.drift @ shrinkage
        hessian = np.diag(gradient) - 2 * slopes @ shrinkage / self.dispersion + shares @ shares.T
        drifts = (diagonals * inverse.factor.solve(model.drift)) @ shrinkage
        hessian += drifts + drifts.T - inverse.paired_traces(diagonals)
        if self._rows is not None:
            hessian -= np.outer(roughness, roughness) / (self.dispersion * trial.penalised_deviance)
        return gradient, hessian

    def _search(
        self, model: LocalModel, kept: Integers, trial: Trial, step: Vector
    ) -> Trial | None:
        """Return the trial after the step, or the first half of it that leads downhill."""
        rounding = 1e-10 + 1e-14 * abs(model.deviance) / self.dispersion
        for halvings in range(_MOST_HALVINGS):
            logs = np.clip(trial.logs + step / 2**halvings, self._lowest, self._highest)
            following = self._try(model, kept, logs)
            allowed = trial.criterion if halvings else trial.criterion + rounding
            if following is not None and following.criterion < allowed:
                return following
        return None
