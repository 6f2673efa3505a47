"""Cox's model as a learner sees it: its rows, and its fit with the baseline hazard.

The risk by a time t is 1 - exp(-H(t) exp(eta)), for the baseline's cumulative hazard H. So at the
horizon, the fit is a binomial GLM with the cloglog link, whose intercept holds log(H).
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from outfold.base.arrays import Counts, Integers, Matrix, Vector
from outfold.base.errors import ModelError
from outfold.base.reasons import Unavailable
from outfold.data.columns import Factor, compact_codes
from outfold.data.dataset import Dataset
from outfold.engine.fitted import AFTER_CHOICE, Coefficients
from outfold.engine.learner import Splits
from outfold.engine.rows import Rows
from outfold.learners.linear.fit import LinearFit, linear_problem
from outfold.learners.linear.sandwich import WIDEST_COVARIANCE
from outfold.learners.linear.sums import Chunk
from outfold.solvers.families import Family, Likelihood
from outfold.solvers.fitting.glm import single_fit
from outfold.solvers.matrices.cholesky import as_matrix, factorise
from outfold.solvers.newton import Lane
from outfold.solvers.objective import COX, Link, Objective
from outfold.solvers.passes.cox_rows import CoxRows
from outfold.solvers.problem import Problem
from outfold.solvers.risk_sets import Baseline, RiskSets
from outfold.solvers.solution import Covariance
from outfold.terms.encoder import term_widths
from outfold.terms.formula import Formula

WIDEST_COX = 3_000  # Columns. Its Hessian is dense even among one factor's levels: 72 MB a fold.
_AT_HORIZON = Objective(Family("binomial"), Link("cloglog"))
_NO_HAZARD = 1e-100  # Stands for the 0 before the first event, whose log no intercept can hold.
_FEWEST_MOVES = 10  # Chance puts the 11 values of so many moves in order once in 20 million.
_ROWS_IN_ORDER = 5_000  # Enough to show a copy of the time, and quick to sort.
_ENDLESS = 15.0  # A log hazard ratio between two events: 3 million, which no real effect reaches.
_UNSEEN_SPREAD = 0.1  # Of the model's variance. Residuals with less rest on one row or group.
Source = TypeVar("Source", Dataset, Splits)


def modelled_rows(objective: Objective, rows: Source) -> Source:
    """Return the rows as the objective models them: Cox's has every event, and prior weights."""
    if not objective.is_cox:
        return rows
    if isinstance(rows, Splits):
        return replace(rows, rows=rows.rows.derive(Dataset.with_whole_follow_up))
    return rows.with_whole_follow_up()


def risk_sets_of(data: Dataset) -> RiskSets:
    """Return who is at risk at each event of the rows' whole follow-up."""
    follow_up = data.target.follow_up
    assert follow_up is not None
    return RiskSets.of(follow_up.time, follow_up.event, follow_up.weight)


def check_cox(objective: Objective, formula: Formula, data: Dataset) -> None:
    """Refuse a Cox model that is too wide for its Hessian."""
    if objective.is_cox and (width := sum(term_widths(formula, data.features))) > WIDEST_COX:
        raise ModelError(
            f"The formula has {width:,} columns, and the limit for Cox's model is {WIDEST_COX:,}. "
            "Write credibility() for a factor of many levels, or use lasso() on plain terms."
        )


def refuse_copies_of_time(formula: Formula, data: Dataset) -> None:
    """Refuse a number that rises or falls with the time, since its hazard ratio is infinite."""
    if (time := data.target.times) is None:
        return
    order = np.argsort(time[:_ROWS_IN_ORDER])
    is_later = np.diff(time[order]) > 0
    for name in formula.columns:
        if isinstance(values := data.features.columns[name], Factor):
            continue
        moves = np.sign(np.diff(values[order])[is_later])
        if abs(moves.sum()) == np.count_nonzero(moves) >= _FEWEST_MOVES:
            raise ModelError(
                f"The predictor {name!r} follows the time {data.roles.duration!r} without one "
                "exception, so it is known only when follow-up ends. Leave it out of the formula."
            )


@dataclass(frozen=True, eq=False)
class CoxFit(LinearFit):
    """The risk by one time. Its ``baseline`` is the cumulative hazard, with that by then as 1.

    A fit to a fold has none if it was made beside the others, which saves their memory.
    """

    baseline: Baseline | None = None

    @classmethod
    def of(cls, fit: LinearFit, sets: RiskSets, eta: Vector, data: Dataset) -> Self:
        """Return a fit of the partial likelihood as the risk by the horizon of ``data``.

        ``eta`` is its predictor of those rows, and ``sets`` are of the ones that it trained on.
        """
        assert data.target.follow_up is not None
        of_events = eta[sets.rows[sets.events]]
        if fit.maximised and len(of_events) and np.ptp(of_events) > _ENDLESS:
            warnings.warn(
                "Some rows all have their events before others do, so a hazard ratio tends to "
                "infinity. Merge rare levels, or use ridge().",
                stacklevel=1,
            )
        at_horizon = cls(**vars(replace(fit, objective=_AT_HORIZON)))
        return at_horizon._by(sets.baseline(eta), data.target.follow_up.horizon)

    def _by(self, baseline: Baseline, time: float) -> Self:
        hazard, solution = baseline.by(time) or _NO_HAZARD, self.solution
        shift = np.log(hazard) * (np.arange(len(solution.estimates)) == 0)
        solution = replace(
            solution,
            coefficients=solution.coefficients + shift,
            estimates=solution.estimates + shift,
        )
        return replace(
            self, solution=solution, baseline=Baseline(baseline.times, baseline.hazard / hazard)
        )

    def at_horizon(self, time: float) -> Self | None:
        if self.baseline is None:
            return None
        if not 0 <= time <= (end := self.baseline.times[-1]):
            raise ModelError(
                f"at={time:g} lies outside the follow-up that the model was fitted to. Give a time "
                f"from 0 to {end:g}."
            )
        return self._by(self.baseline, time)

    @property
    def parameters(self) -> float:
        return super().parameters - 1

    def training_predictor(self, train: Dataset) -> Vector:
        return risk_sets_of(train).with_baseline(self.linear_predictor(train.features))

    def coefficients(self) -> Coefficients:
        """Return the log hazard ratios. The intercept belongs to the baseline."""
        listed = super().coefficients()
        by_column = {name: part[1:] for name, part in vars(listed).items() if name != "link"}
        return replace(listed, **by_column)

    def likelihood(self, train: Rows) -> Likelihood | None:
        """Return the partial likelihood. As in R, BIC counts the events and not the rows."""
        if not self.maximised:
            return None
        data = train.sample
        sets, rank = risk_sets_of(data), self.parameters
        loss = sets.hazards(self.linear_predictor(data.features)[sets.rows]).loss
        events = len(sets.events)
        return Likelihood(sets.perfect - loss, None, rank, rank, events, 2 * loss, events - rank)

    def covariance(self, train: Rows) -> Covariance | Unavailable:
        """Return the inverse information or, with groups or unequal weights, Lin and Wei's."""
        width, data = len(self.solution.estimates), modelled_rows(COX, train.sample)
        if not self.maximised:
            return AFTER_CHOICE
        if width > WIDEST_COVARIANCE:
            return Unavailable(f"it has over {WIDEST_COVARIANCE:,} columns")
        if self.solution.limits:  # Separated rows tell nothing about the other coefficients.
            data = data.take(np.flatnonzero(np.isfinite(self.linear_predictor(data.features))))
        rows, lane = single_fit(linear_problem(self.encoder, COX, data))
        assert isinstance(rows, CoxRows)
        lane = lane.at(self.solution.coefficients)
        penalty = np.diag(np.zeros(width) if self.strengths is None else self.strengths)
        hessian = as_matrix(rows.hessians([lane], expected=False)[0])
        whitening = factorise(hessian + penalty, self.encoder.shift).whitening()
        inverse, df = whitening.T @ whitening, np.inf
        dispersion = float(data.weight @ data.weight / data.weight.sum())
        matrix = dispersion * inverse
        if data.group is not None or np.ptp(data.weight):
            groups = None if data.group is None else compact_codes(Factor(data.group, ()))
            spread = _spread_of_scores(rows, lane, groups) / dispersion + penalty
            variances, axes = np.linalg.eigh(whitening @ spread @ whitening.T)
            axes = whitening.T @ axes
            matrix = (
                dispersion * (axes * np.where(variances < _UNSEEN_SPREAD, 1, variances)) @ axes.T
            )
            df = df if groups is None else max(int(groups.max()), 1)
        errors = np.sqrt(matrix.diagonal()[self.encoder.layout.named][1:])
        return Covariance(matrix, np.zeros_like(matrix), inverse, df, errors)


def with_baseline(fit: LinearFit, problem: Problem, train: Dataset) -> LinearFit:
    """Return a fit of the partial likelihood as a ``CoxFit``, and any other as it is."""
    if not fit.objective.is_cox:
        return fit
    eta = problem.with_offset(fit.solution.predictor(problem.design))
    return CoxFit.of(fit, problem.risk_sets, eta, train)


def with_baseline_in(chunk: Chunk, eta: Vector, train: Counts, fit: LinearFit) -> CoxFit:
    """Return ``with_baseline`` of a fit in a batch, for ``Chunk.for_fits``."""
    assert isinstance(chunk.rows, CoxRows)
    return CoxFit.of(fit, chunk.rows.risk_sets(train), eta, chunk.data)


def _spread_of_scores(rows: CoxRows, lane: Lane, groups: Integers | None) -> Matrix:
    """Return the sum of the squares of each row's score residuals, or of each group's."""
    if groups is None:
        return np.asarray(sum(part @ part.T for _, part in rows.score_residuals(lane)))
    by_group = np.zeros((groups.max() + 1, len(lane.coefficients)))
    for members, residuals in rows.score_residuals(lane):
        np.add.at(by_group, groups[members], residuals.T)
    return by_group.T @ by_group
