"""Fits with smooth and random terms: REML's strengths and the coefficients, improved in turn.

At strengths S, a diagonal (p,), the coefficients b minimise deviance / 2 + S @ b^2 / 2 + prior(b).

Every fit starts cold and sees only its own rows, since REML may have several optima. The fits
share their passes for the score; each has its own Hessian.

Nothing here knows the likelihood. Its rows are reached only through ``SmoothSums``, and a lane's
objective is asked only whether its curvature is constant, positive, or the same as expected.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress
from typing import TypeVar

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.reasons import Failed
from outfold.base.threads import map_threads
from outfold.solvers.dispersion import (
    Dispersion,
    DispersionSearch,
    Known,
    MeasuredDispersion,
    Profiled,
)
from outfold.solvers.fitting.glm import not_converged
from outfold.solvers.fitting.reml import LocalModel, Reml
from outfold.solvers.fitting.ridge import RidgeStepper
from outfold.solvers.matrices.cholesky import Cholesky, Gram, factorise, plus_diagonal
from outfold.solvers.newton import WARM_PATIENCE, Descent, Lane, SmoothSums, descend
from outfold.solvers.penalty import Penalty, Prior, Quadratic, SignConstraint

Result = TypeVar("Result")

NOT_SETTLED = Failed(
    "The smoothness did not converge. Cap any wild values, lower k, or use fewer smooth terms."
)
_PATIENCE = 25  # Rounds under an observed Hessian that may be indefinite, before the expected one.
_MOST_ROUNDS = 150  # After which a fit fails as not settled.
_FURTHEST = 15.0  # On the link scale. Beyond it, a quadratic model of the deviance means little.
_MOST_PASSES = 80  # Of Newton's method at one set of strengths, before giving up.
_ROUGH = 0.02  # On the link scale. Coefficients this near serve while the strengths still move.
_FASTEST_SHRINKING = 0.01  # A round's move is never taken to be a smaller share of the one before.
SETTLED = 1e-6  # On the largest move that the next round would give any row.


@dataclass(frozen=True, eq=False)
class SmoothFit:
    """A fit's end, with a ``factor`` that shows which columns it can estimate.

    ``strengths`` is the diagonal of its penalty, and ``freedom`` each column's share of the
    effective degrees of freedom.
    """

    descent: Descent
    factor: Cholesky
    strengths: Vector
    freedom: Vector


def _centred_curvatures(hessian: Gram, lane: Lane) -> Vector:
    """Return the Hessian's diagonal as it would be with each numeric column centred on its mean.

    Shared columns are shifted otherwise than a fold's own, and both must give REML the same start.
    """
    design, curvatures = lane.columns.design, np.array(hessian.diagonal())
    if design.intercept:
        with_intercept = np.asarray(hessian @ np.eye(len(hessian), 1))[:, 0]
        numeric = design.dense_at
        curvatures[numeric] -= np.square(with_intercept[numeric]) / with_intercept[0]
    return np.maximum(curvatures, 0)


class _SmoothingProgress:
    """One fit's progress through the rounds, in each of which its strengths move once."""

    def __init__(
        self,
        lane: Lane,
        hessian: Gram,
        penalties: Sequence[Penalty],
        prior: Prior | None,
        dispersion: Dispersion,
        tolerance: float,
    ) -> None:
        self.lane, self.penalties, self.tolerance = lane, penalties, tolerance
        quadratics = [penalty for penalty in penalties if isinstance(penalty, Quadratic)]
        rows = dispersion.rows if isinstance(dispersion, Profiled) else None
        self.reml = Reml(quadratics, _centred_curvatures(hessian, lane), rows)
        self.search = (
            DispersionSearch(dispersion, hessian)
            if isinstance(dispersion, MeasuredDispersion)
            else None
        )
        if isinstance(dispersion, Known):
            self.reml.set_dispersion(dispersion.value)
        strengths = self.reml.strengths
        self.span = factorise(plus_diagonal(hessian, strengths), lane.columns.design.column_shift)
        self.stepper, self.move = RidgeStepper(self.span, strengths, hessian, prior), np.inf
        self.descent: Descent
        self.failure: Failed | None = None
        self.is_settled, self.rounds = False, 0
        self.needs_expected = False
        """Whether REML has given up the observed Hessian, under which it may have no minimum."""

    def improve(self, drift: Vector) -> None:
        """Choose new strengths, and move to the coefficients that the local model gives them."""
        end, stepper = self.descent, self.stepper
        if self.search is not None:
            self.reml.set_dispersion(self.search.value)
        model = LocalModel(end.last_point, end.deviance, end.score, stepper.hessian, drift)
        if stepper.prior is not None:
            model = model.with_prior(stepper.prior)
        best = self.reml.improve(model, stepper.inverse, self._is_near)
        level = self.reml.stop_if_level()
        stepper.strengths = self.reml.strengths
        self.rounds += 1
        if best is not None:
            stepper.inverse = best.inverse
        is_stuck = best is None or (level is not None and not stepper.renew(stepper.hessian))
        objective = self.lane.objective
        is_definite = objective.has_positive_curvature or objective.is_least_squares
        if not (is_definite or self.needs_expected) and (is_stuck or self.rounds > _PATIENCE):
            self.needs_expected = True
            self.reml.restart()
            stepper.strengths = self.reml.strengths
            return
        if best is None or is_stuck:
            self.failure = NOT_SETTLED
            return
        if level is not None:
            self.lane, self.is_settled = self.lane.at(level), True
            return
        coefficients = best.coefficients
        before, self.move = self.move, self.lane.largest_move(coefficients - self.lane.coefficients)
        # The moves shrink geometrically.
        ratio = self.move / (before or 1.0) if before < np.inf else 1
        shrinking = min(max(ratio, _FASTEST_SHRINKING), 1)
        self.is_settled = self.move * shrinking <= max(self.tolerance, self.lane.resolution)
        if self.search is not None and not self.search.has_ceiling:
            self.is_settled = False
        if is_definite and self._is_near(coefficients):
            self.lane = self.lane.at(coefficients)  # Under other links it might be out of range.

    def _is_near(self, coefficients: Vector) -> bool:
        move = self.lane.largest_move(coefficients - self.lane.coefficients)
        return self.lane.objective.is_least_squares or move <= _FURTHEST

    def constrain(self) -> bool:
        """Impose the sign constraints from an allowed start; return whether any is needed."""
        signs = [sign for sign in self.penalties if isinstance(sign, SignConstraint)]
        rows = np.zeros((sum(len(sign.matrix) for sign in signs), len(self.lane.coefficients)))
        for sign, start in zip(
            signs, accumulate((len(sign.matrix) for sign in signs), initial=0), strict=False
        ):
            rows[start : start + len(sign.matrix), sign.columns] = sign.matrix
        point = self.lane.coefficients
        if (rows @ point).min(initial=0) >= 0:
            return False
        self.stepper.constraints, self.stepper.accelerates = rows, False
        self.lane = self.lane.at(point + self.stepper.step(point, self.stepper.slope(point)))
        return True

    def result(self) -> SmoothFit | Failed:
        """Return the fit, with no constraint broken even by rounding; or why there is none."""
        if self.failure is not None:
            return self.failure
        point = self.lane.coefficients.copy()
        for penalty in self.penalties:
            if (
                isinstance(penalty, SignConstraint)
                and (steps := penalty.matrix @ point[penalty.columns]).min() < 0
            ):
                point[penalty.columns] = np.linalg.solve(penalty.matrix, np.maximum(steps, 0))
        descent = replace(self.descent, lane=self.lane.at(point))
        return SmoothFit(descent, self.span, self.stepper.strengths, self.stepper.freedom())


def fit_smooths(
    sums: SmoothSums,
    lanes: Sequence[Lane],
    hessians: Sequence[Gram],
    penalties: Sequence[Sequence[Penalty]],
    priors: Sequence[Prior | None],
    dispersions: Sequence[Dispersion],
    settle_objectives: Callable[[Sequence[Lane]], Sequence[tuple[Lane, bool]]],
    tolerance: float,
) -> list[SmoothFit | Failed]:
    """Return each fit, or why it has none. ``hessians`` are the expected ones at the lanes' start.

    ``settle_objectives`` improves any theta, and says whether it has settled. Sign constraints
    are imposed last, at the strengths that the free curves chose. A fit has settled when the next
    round would move no row's predictor by more than ``tolerance``.
    """
    fits = [
        _SmoothingProgress(lane, hessian, of_fit, prior, dispersion, tolerance)
        for lane, hessian, of_fit, prior, dispersion in zip(
            lanes, hessians, penalties, priors, dispersions, strict=True
        )
    ]
    moving = _descend(sums, fits, near=_ROUGH)
    for _ in range(_MOST_ROUNDS):
        if not moving:
            break
        settled = settle_objectives([fit.lane for fit in moving])
        if any(lane is not fit.lane for fit, (lane, _) in zip(moving, settled, strict=True)):
            for fit, (lane, is_theta_settled) in zip(moving, settled, strict=True):
                fit.lane = lane
                if not is_theta_settled:  # Deviances under different thetas cannot be compared.
                    fit.reml.forget_criteria()
            _descend(sums, moving, near=1.0)
        _choose_strengths(sums, moving)
        going = [
            fit
            for fit, (_, done) in zip(moving, settled, strict=True)
            if not fit.failure and not (fit.is_settled and done)
        ]
        # A strength that is still moving needs only rough coefficients. Each fit sets its own
        # roughness, so that it takes the same path to the same optimum in any company.
        moving = _descend(
            sums, going, near=[min(_ROUGH, fit.move * _FASTEST_SHRINKING) for fit in going]
        )
    for fit in moving:
        fit.failure = NOT_SETTLED
    _descend(sums, fits, near=0.0)
    _descend(sums, [fit for fit in fits if not fit.failure and fit.constrain()], near=0.0)
    if not lanes[0].objective.is_canonical:  # Degrees of freedom use the expected Hessian.
        _renew(sums, [fit for fit in fits if not fit.failure], expected=True)
    return _for_each(_SmoothingProgress.result, fits)


def _descend(
    sums: SmoothSums, fits: Sequence[_SmoothingProgress], near: float | list[float]
) -> list[_SmoothingProgress]:
    """Fit the coefficients at the present strengths, and return the fits that converged."""
    fits = [fit for fit in fits if fit.failure is None]
    lanes, steppers = [fit.lane for fit in fits], [fit.stepper for fit in fits]
    ends = descend(sums, lanes, steppers, patience=WARM_PATIENCE, passes=_MOST_PASSES, near=near)
    for fit, end in zip(fits, ends, strict=True):
        fit.lane, fit.descent = end.lane, end
        if not end.converged:
            fit.failure = Failed(str(not_converged(end.lane.objective)))
    return [fit for fit in fits if fit.failure is None]


def _choose_strengths(sums: SmoothSums, fits: Sequence[_SmoothingProgress]) -> None:
    """Renew each fit's Hessian, drift and dispersion, and improve its strengths under them."""
    drifts = {fit: np.zeros(len(fit.lane.reach)) for fit in fits}
    searches = dict[_SmoothingProgress, DispersionSearch]()
    # Under least squares the Hessian never changes. Far from the optimum, the observed one may
    # not be positive definite, and the expected one stands in.
    stale = [] if fits[0].lane.objective.is_least_squares else list(fits)
    for expected in (False, True):
        wanting = [fit for fit in stale if expected or not fit.needs_expected]
        if renewed := _renew(sums, wanting, expected=expected):
            searches |= {fit: fit.search for fit in renewed if fit.search}
            inverses = _for_each(
                lambda fit: fit.stepper.inverse.shaped_like(fit.stepper.hessian), renewed
            )
            lanes = [fit.lane for fit in renewed]
            changes = sums.curvature_drifts(lanes, inverses, expected=expected)
            drifts |= zip(renewed, changes, strict=True)
        stale = [fit for fit in stale if fit not in renewed]
    for fit in stale:  # It goes on under its last Hessian, though its strengths may be new.
        if not fit.stepper.renew(fit.stepper.hessian):
            fit.failure = NOT_SETTLED
    if searches:
        ceilings = [search.ceiling(fit.stepper.inverse) for fit, search in searches.items()]
        measured = sums.score_sums([fit.lane for fit in searches], ceilings)
        for (fit, search), scores in zip(searches.items(), measured, strict=True):
            search.move_towards(scores, fit.stepper.inverse.trace_with(fit.stepper.hessian))
    _for_each(lambda fit: fit.improve(drifts[fit]), [fit for fit in fits if not fit.failure])


def _for_each(
    function: Callable[[_SmoothingProgress], Result], fits: Sequence[_SmoothingProgress]
) -> list[Result]:
    """Return ``function`` of each fit, on threads if their matrices are large enough."""
    return map_threads(function, fits, sum(len(fit.lane.reach) ** 2 for fit in fits))


def _renew(
    sums: SmoothSums, fits: Sequence[_SmoothingProgress], *, expected: bool
) -> list[_SmoothingProgress]:
    """Give the fits their Hessians, and return those for which that was positive definite."""
    hessians = sums.hessians([fit.lane for fit in fits], expected=expected) if fits else []
    of_fit = dict(zip(fits, hessians, strict=True))
    return [*compress(fits, _for_each(lambda fit: fit.stepper.renew(of_fit[fit]), fits))]
