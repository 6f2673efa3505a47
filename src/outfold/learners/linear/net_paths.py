"""The elastic net's paths through a batch of training sets, beside any smooth and random terms.

Those terms keep their own penalties, whose strengths stay fixed along a path. REML chooses them in
a first fit to the same training rows, in which one more ridge stands in for the net. That fit
allows for the net's columns, however many they are, and does not depend on the net's penalty.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError
from outfold.base.reasons import Declined, Failed, NoFit
from outfold.base.threads import map_threads
from outfold.engine.choices import TERMS, Choices
from outfold.learners.linear.batch import NO_EVENTS, NOT_FINITE, LinearBatch
from outfold.learners.linear.maximum_likelihood import with_theta
from outfold.learners.linear.separation import one_sided_fits
from outfold.learners.linear.smooth import fit_by_reml
from outfold.solvers.fitting.elastic_net import OVERWHELMING, grid_from
from outfold.solvers.fitting.glm import NEVER_VARIES
from outfold.solvers.fitting.net_path import NetStepper, follow_paths, least_squares_path
from outfold.solvers.fitting.smoothing import SETTLED
from outfold.solvers.matrices.cholesky import as_matrix
from outfold.solvers.matrices.design import Design
from outfold.solvers.newton import Lane, deviances_by_cell
from outfold.solvers.objective import Objective
from outfold.solvers.penalty import Mix, Net, NetPrior
from outfold.solvers.solution import Solution, fill_unseen
from outfold.terms.encoder import Encoder

_NEAR_FOR_SCORES = 1e-5  # Held-out losses are then right to about eight digits.
# REML stops when its predictions do, but the first fit is wanted for its strengths, which can move
# a fit under the net further. So it goes on for longer than a smooth fit.
_FIRST_FIT_SETTLED = SETTLED / 100


@dataclass(frozen=True, eq=False)
class NetPath:
    """One fit's ``coefficients``, (penalties, p), and any ``deviances``, (penalties, cells).

    Each penalty has its own objective, since any theta is fitted at each.
    With smooth or random terms, ``freedom``, (p,), is that of each column in the first fit.
    """

    coefficients: Matrix
    deviances: Matrix | None
    objectives: Sequence[Objective]
    freedom: Vector | None = None


@dataclass(frozen=True, eq=False)
class _Start:
    """What one fit's path starts from: its X'WX, its net, and the penalties that stay fixed."""

    position: int
    gram: Matrix
    net: Net
    prior: NetPrior
    freedom: Vector | None = None


def _steppers(lanes: Sequence[Lane], starts: Sequence[_Start]) -> list[NetStepper]:
    convex = lanes[0].objective.is_convex
    return [
        NetStepper(lane.columns.design, start.gram, start.net, start.prior, convex=convex)
        for lane, start in zip(lanes, starts, strict=True)
    ]


def unbounded(reason: NoFit) -> Failed:
    """Return the failure of a net, given why ``one_sided_fits`` found no finite fit."""
    if reason is NO_EVENTS:
        return Failed(NEVER_VARIES)
    return Failed(
        f"It cannot be fitted, since {reason.reason}. Merge that level, or take its term out of "
        "free."
    )


class NetPaths:
    """The paths of a batch's fits. ``net_of`` gives the net on a fit's own columns."""

    def __init__(self, batch: LinearBatch, net_of: Callable[[Encoder], Net]) -> None:
        self.batch, self._net_of = batch, net_of
        self._reasons: dict[int, NoFit] = {
            position: unbounded(reason)
            for position, reason in one_sided_fits(batch, net_of).items()
        }
        positions = [fit for fit in range(len(batch.splits)) if fit not in self._reasons]
        self._starts = self._plain_starts(positions) if positions else []
        if self._starts and batch.formula.penalised:
            self._starts = self._with_strengths(self._starts)

    def _plain_starts(self, positions: Sequence[int]) -> list[_Start]:
        batch, starts = self.batch, []
        if batch.has_moments:
            grams = [batch.moments(position).gram for position in positions]
        else:
            grams = [*map(as_matrix, batch.sums.grams(batch.lanes(positions)))]
        for position, gram, gaps in zip(positions, grams, batch.gaps(positions), strict=True):
            prior = NetPrior.flat(len(gram))
            if gaps is not None:
                prior = gaps.net_prior(gram.diagonal(), gram[0, 0])
            net = self._net_of(batch.designs[position].encoder)
            starts.append(_Start(position, gram, net, prior))
        return starts

    def _with_strengths(self, starts: Sequence[_Start]) -> list[_Start]:
        """Return the starts whose first fit converged, with its strengths in their priors."""
        penalties = []
        for start in starts:
            design, gram = self.batch.designs[start.position], start.gram
            ridge = start.net.as_ridge(design.few.design, gram[0], gram.diagonal())
            penalties.append([*design.encoder.penalties(), *ridge])
        positions = [start.position for start in starts]
        first_fits = fit_by_reml(self.batch, positions, penalties, _FIRST_FIT_SETTLED)
        settled = []
        for start, first_fit in zip(starts, first_fits, strict=True):
            if isinstance(first_fit, Failed):
                self._reasons[start.position] = first_fit
                continue
            strengths = first_fit.strengths * start.net.outside(len(start.gram))
            prior = start.prior.with_ridge(strengths)
            settled.append(replace(start, prior=prior, freedom=first_fit.freedom))
        return settled

    def follow(self, penalties: Sequence[float]) -> list[NetPath | NoFit]:
        """Return each fit's path through the falling ``penalties``, or why it has none."""
        paths: dict[int, NetPath | NoFit] = {**self._reasons}
        if self._starts:
            follow = self._by_moments if self.batch.has_moments else self._by_newton
            paths |= zip((start.position for start in self._starts), follow(penalties), strict=True)
        return [paths[position] for position in range(len(paths))]

    def _by_moments(self, penalties: Sequence[float]) -> Sequence[NetPath]:
        batch = self.batch

        def path_from(start: _Start) -> NetPath:
            design, moments = batch.designs[start.position], batch.moments(start.position)
            points = least_squares_path(
                design.few.design, moments, start.net, start.prior, penalties
            )
            deviances = batch.squared_errors(start.position, points)
            return NetPath(points, deviances, [batch.objective] * len(points), start.freedom)

        work = len(self._starts) * len(penalties) * self._starts[0].gram.size
        return map_threads(path_from, self._starts, work)

    def _by_newton(self, penalties: Sequence[float]) -> Sequence[NetPath | Declined]:
        batch, starts = self.batch, self._starts
        lanes, near = batch.lanes([start.position for start in starts]), 0.0
        if batch.splits.for_scores and batch.objective.link.unitless:
            # A score depends on how far the rows move on average, and not on the furthest.
            lanes = [
                replace(lane, reach=np.sqrt(start.gram.diagonal() / start.gram[0, 0]))
                for lane, start in zip(lanes, starts, strict=True)
            ]
            near = _NEAR_FOR_SCORES
        settle = None if batch.objective.family.is_fixed else partial(with_theta, batch.sums)
        by_penalty = follow_paths(
            batch.sums, lanes, _steppers(lanes, starts), penalties, near, settle
        )
        paths = list[NetPath | Declined]()
        for start, ends in zip(starts, zip(*by_penalty, strict=True), strict=True):
            if all(end.converged for end in ends):
                points = np.array([end.lane.coefficients for end in ends])
                objectives = [end.lane.objective for end in ends]
                paths.append(NetPath(points, deviances_by_cell(ends), objectives, start.freedom))
            else:
                paths.append(NOT_FINITE)
        return paths

    def grid(self) -> list[float]:
        """Return what ``penalty_grid`` gives for the batch's one training set, by passes."""
        if self._reasons:
            raise FitError(self._reasons[0].reason)
        batch, (start,) = self.batch, self._starts
        lanes = batch.lanes([0])
        ((end,),) = follow_paths(batch.sums, lanes, _steppers(lanes, [start]), [OVERWHELMING])
        design, mix, weight = batch.designs[0], start.net.mix, end.lane.weight
        sums = design.few.design, start.gram[0], start.gram.diagonal()
        # A fold has no column for a level that it lacks.
        present = (batch.level_weights([0])[0] > 0) | ~design.encoder.layout.named
        if mix.l1_ratio:
            scales = start.net.scales(*sums)
            unit = (np.abs(end.score) / np.where(scales > 0, scales, np.inf)).max() / weight
        else:
            unit = batch.sums.hessians([end.lane], expected=True)[0].diagonal()[0] / weight
            if not mix.standardize:
                unit *= np.square(start.net.standardised().scales(*sums)[present]).mean()
        return grid_from(float(unit), mix, present.sum() / batch.splits.rows.size)


def path_solutions(path: Matrix, design: Design, level_weights: Vector | None) -> list[Solution]:
    """Return a solution for each point. Without ``level_weights``, no level is unseen."""
    if level_weights is None:
        return [Solution(point, point) for point in path]
    filled, unseen = fill_unseen(path, design, level_weights), level_weights == 0
    return [Solution(a, b, unseen=unseen) for a, b in zip(filled, path, strict=True)]


def path_choices(encoder: Encoder, mix: Mix, path: Matrix) -> list[Choices]:
    """Return the terms that are nonzero at each point."""
    if not mix.l1_ratio:
        return [{}] * len(path)
    labels = np.array(encoder.formula.labels, dtype=object)
    starts = np.flatnonzero(np.diff(encoder.term_of)) + 1
    kept = np.logical_or.reduceat(path != 0, starts, axis=1) if len(starts) else path[:, :0] != 0
    return [{TERMS: labels[chosen].tolist()} for chosen in kept]
