"""The multinomial logit, as one more likelihood for Newton's method and the driver of paths.

With B the coefficients, (classes, p), a row's chances are ``softmax(B @ x)``. The fit minimises
the weighted mean log loss, plus any elastic-net penalty on every class's standardised columns.
The drivers see ``B.T.ravel()``, in which each column's classes are adjacent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from outfold.base.arrays import Counts, Integers, Matrix, Vector, totals_by
from outfold.base.errors import FitError
from outfold.base.threads import share_out
from outfold.solvers.families import Family
from outfold.solvers.fitting.elastic_net import NARROW, is_wide, net_prior, wide_path
from outfold.solvers.fitting.glm import not_converged
from outfold.solvers.fitting.net_path import NetStepper, by_class, follow_paths
from outfold.solvers.matrices.cells import Cells, cross_products
from outfold.solvers.matrices.cholesky import (
    SOUND_PIVOT,
    Cholesky,
    Gram,
    factorise_columns,
    factorise_rows,
    plus_diagonal,
)
from outfold.solvers.matrices.design import Coded, Design, Packed
from outfold.solvers.matrices.layout import ColumnMap
from outfold.solvers.newton import (
    COLD_PATIENCE,
    WARM_PATIENCE,
    Descent,
    Lane,
    PlainStepper,
    descend,
)
from outfold.solvers.objective import Link, Objective
from outfold.solvers.penalty import Gaps, Net, NetPrior, Prior

MOST_COEFFICIENTS = 4_000  # Of all classes. Their dense Hessian then takes 128 MB.
_QUICK_PASSES = 20  # Enough for a finite optimum. Separated classes take about 30 to level off.
_MOST_PASSES = 200  # Of Newton's method, after which the loss is taken to have levelled off.
_BLOCK_CELLS = 100_000  # Rows times classes, or times their pairs: 0.8 MB, to stay in cache.
_FEW_COLUMNS = 30  # Up to this many, a block's products of every two columns fit in cache too.
_LEVEL = 6e-13  # A long step that would gain less mean loss than this only separates classes.
_LEAST_SPREAD = 0.01  # Of a column's mean square in all rows, for their Hessian to steer a fold.
_LOGIT = Objective(Family("binomial"), Link("logit"))  # Which tells the drivers of log odds.


@dataclass(frozen=True, eq=False)
class Softmax:
    """``GlmSums`` for a fit at a time: a design, each row's class, and weights that total 1.

    The effects of any ``gaps`` are shrunk in every class. A fit trains on some of the ``cells``.
    """

    design: Design
    labels: Integers
    weight: Vector
    gaps: Gaps | None
    cells: Cells

    @classmethod
    def of(cls, design: Design, labels: Vector, weight: Vector, gaps: Gaps | None) -> "Softmax":
        """Return the problem on the classes that are present."""
        weight, codes = weight / weight.sum(), labels.astype(np.intp)
        # This gives a gap's effect on each log odds a variance of 1.
        gaps = gaps and replace(gaps, strength=2 * float(weight @ weight))
        present = np.cumsum(np.bincount(codes) > 0) - 1
        return cls(design, present[codes], weight, gaps, Cells.whole(design.size))

    @cached_property
    def classes(self) -> int:
        """The number of classes."""
        return int(self.labels.max()) + 1

    @cached_property
    def gram(self) -> Matrix:
        """X'WX."""
        return np.asarray(cross_products(self.design, self.weight)[0])

    def training_weight(self, train: Counts) -> Vector:
        """Return each row's weight in a fit that trains so often on each cell."""
        return np.asarray(self.weight * train.take(self.cells.labels))

    def intercepts(self) -> Vector:
        """Return the log odds of each class's share against that of the first."""
        logs = np.log(np.bincount(self.labels, self.weight))
        return np.asarray(logs - logs[0])

    def lane(self) -> Lane:
        """Return the fit at the coefficients that predict each class's share."""
        design, count = self.design, self.classes
        start = np.zeros((design.width, count))
        start[: design.intercept] = self.intercepts()
        # A row's log odds move with one class of each column, as with one level of a factor.
        edges = np.append(design.runs, design.width) * count
        runs = tuple(
            Coded(first, width, self.labels[:0])
            for first, width in zip(edges.tolist(), np.diff(edges).tolist(), strict=False)
        )
        layout = Design.of_columns(np.empty((0, 0)), intercept=False)
        columns = ColumnMap(replace(layout, width=start.size, coded=runs))
        reach = design.reach().repeat(count)
        return Lane.of(
            np.ones(self.cells.count, bool), columns, _LOGIT, 1.0, 1 / count, reach, start.ravel()
        )

    def row_scores(self, eta: Matrix) -> Matrix:
        """Return each row's share of the score, for linear predictors (..., classes, n)."""
        indicators = np.equal.outer(np.arange(self.classes), self.labels)
        return np.asarray((indicators - softmax(eta, axis=-2)) * self.weight)

    def _by_class(self, point: Vector) -> Matrix:
        return np.ascontiguousarray(point.reshape(-1, self.classes).T)

    @cached_property
    def _blocks(self) -> list[tuple[slice, Packed]]:
        """The rows, packed once: that takes about as much room as the design."""
        blocks = self.design.blocks(most=_BLOCK_CELLS // self.classes)
        return [(block, self.design.pack(block)) for block in blocks]

    def scores(
        self, points: Matrix, train: Counts, objectives: Sequence[Objective]
    ) -> tuple[Matrix, Matrix]:
        """Return ``GlmSums.scores``."""
        coefficients, training = self._by_class(points[0]), self.training_weight(train[0])
        losses = np.empty(self.design.size)

        def add_up(blocks: Iterator[tuple[slice, Packed]]) -> Matrix:
            score = np.zeros(coefficients.shape)
            for block, packed in blocks:
                eta, weight = packed.times(coefficients), training[block]
                observed = self.labels[block] * len(weight) + np.arange(len(weight))
                eta -= eta.max(axis=0)
                of_observed = eta.take(observed)
                totals = np.exp(eta, out=eta).sum(axis=0)
                losses[block] = np.log(totals) - of_observed
                eta *= -weight / totals
                eta.ravel()[observed] += weight
                score += packed.project(eta)
            return score

        work = self.design.size * (self.design.row_cost + 4) * self.classes
        score = np.sum(share_out(add_up, self._blocks, work), axis=0)
        by_cell = totals_by(self.cells.labels, losses * self.weight, self.cells.count)
        return by_cell[None], score.T.reshape(1, -1)

    def hessians(self, lanes: Sequence[Lane], *, expected: bool) -> list[Gram]:
        """Return ``GlmSums.hessians``.

        The block of classes a and b is -X' diag(weight * chance_a * chance_b) X. A class's own
        is minus the sum of its others, which keeps its digits where a chance is nearly 1.
        """
        coefficients, count = self._by_class(lanes[0].coefficients), self.classes
        (first, second), width = np.triu_indices(count, 1), self.design.width
        if lanes[0].train.all() and not coefficients[:, self.design.intercept :].any():
            # All rows have the same chances.
            chances = softmax(coefficients[:, : self.design.intercept].sum(axis=1))
            by_pair = (chances[first] * chances[second])[:, None, None] * self.gram
        else:
            by_pair = self._pair_products(coefficients, self.training_weight(lanes[0].train))
        blocks = np.zeros((width, count, width, count))
        blocks[:, first, :, second] = blocks[:, second, :, first] = -by_pair
        blocks[:, range(count), :, range(count)] = -blocks.sum(axis=3).swapaxes(0, 1)
        return [blocks.reshape(width * count, -1)]

    near_hessians = hessians

    def _pair_products(self, coefficients: Matrix, weight: Vector) -> Matrix:
        """Return X' diag(weight * chance_a * chance_b) X for each pair a < b: (pairs, p, p)."""
        design, pairs = self.design, self.classes * (self.classes - 1) // 2
        # With few columns, one product of two matrices serves every pair of classes.
        at_once = design.width <= min(_FEW_COLUMNS, 2 * pairs) and not design.is_compact
        left, right = np.triu_indices(design.width, 0)

        def add_up(blocks: Iterator[tuple[slice, Packed]]) -> Matrix:
            halves = np.zeros((pairs, design.width, design.width))
            for block, packed in blocks:
                rooted = softmax(packed.times(coefficients), axis=0) * np.sqrt(weight[block])
                if not at_once:
                    for half, a, b in zip(halves, *np.triu_indices(len(rooted), 1), strict=True):
                        packed.add_half_gram(rooted[a] * rooted[b], half)
                    continue
                length = max(_BLOCK_CELLS // (pairs + len(left)), 256)
                for start in range(0, rooted.shape[1], length):
                    rows = slice(start, start + length)
                    columns = _products(packed.dense[:, rows], 0)
                    halves[:, left, right] += _products(rooted[:, rows], 1) @ columns.T
            if at_once:
                halves[:, range(design.width), range(design.width)] /= 2
            return halves

        halves = sum(share_out(add_up, self._blocks, design.size * design.row_cost * pairs))
        return np.asarray(halves + np.swapaxes(halves, 1, 2))


def _products(rows: Matrix, gap: int) -> Matrix:
    """Return the product of every two rows, in the order of ``np.triu_indices(len(rows), gap)``."""
    count, start = len(rows) - gap, 0
    products = np.empty((count * (count + 1) // 2, rows.shape[1]))
    for index in range(count):
        np.multiply(rows[index], rows[index + gap :], out=products[start : start + count - index])
        start += count - index
    return products


class _LevellingStepper(PlainStepper):
    """Plain steps, which stop where the loss only levels off: its classes are then separated."""

    def __init__(self, problem: Softmax, lane: Lane, estimable: Integers) -> None:
        count, gaps = problem.classes, problem.gaps
        self._lane, self.is_level = lane, False
        self._kept = (estimable[:, None] * count + np.arange(1, count)).ravel()
        self._ridge = 1e-14 * problem.gram.diagonal().repeat(count)  # For a flat Hessian.
        self.prior = None
        if gaps is not None:  # No class is the reference.
            contrasts = by_class(gaps.prior(problem.gram, 1.0).contrasts, np.eye(count) - 1 / count)
            self.prior = Prior(contrasts, gaps.strength)

    def renew(self, hessian: Gram) -> bool:
        if factor := factorise_columns(plus_diagonal(hessian, self._ridge), self._kept, 0):
            self.factor = factor
        return factor is not None

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        step = super().step(coefficients, score)
        pull = score if self.prior is None else score - self.prior.slope(coefficients)
        self.is_level = float(step @ pull) < _LEVEL and self._lane.largest_move(step) > 0.1
        return 0 * step if self.is_level else step


@dataclass(frozen=True, eq=False)
class ClassOptimum:
    """Where a maximum-likelihood fit ended, the ``factor`` of its X'WX, and its last ``hessian``.

    If classes are separated, the optimum is not finite, and it ended where the loss levelled off.
    """

    end: Descent
    factor: Cholesky
    hessian: Gram
    is_finite: bool

    @property
    def coefficients(self) -> Matrix:
        """Each class's coefficients against those of the first: (classes, p)."""
        return self.end.lane.coefficients.reshape(len(self.factor.scale), -1).T


def _descend(
    problem: Softmax, lane: Lane, factor: Cholesky, hessian: Gram, *, quick: bool
) -> ClassOptimum:
    """Return the optimum. A Hessian costs many passes, so a ``quick`` descent makes few."""
    stepper = _LevellingStepper(problem, lane, factor.kept)
    if not stepper.renew(hessian):
        raise not_converged(_LOGIT)
    patience, passes = (WARM_PATIENCE, _QUICK_PASSES) if quick else (COLD_PATIENCE, _MOST_PASSES)
    (end,) = descend(problem, [lane], [stepper], patience=patience, passes=passes)
    return ClassOptimum(end, factor, stepper.factor.gram, end.converged and not stepper.is_level)


def fit_multinomial(problem: Softmax) -> ClassOptimum:
    """Return the maximum-likelihood fit to all the rows."""
    factor, lane = factorise_rows(problem.design, problem.weight, problem.gram), problem.lane()
    (hessian,) = problem.hessians([lane], expected=False)
    if (optimum := _descend(problem, lane, factor, hessian, quick=True)).is_finite:
        return optimum
    # Where the loss levels off depends on the way there, and only Newton's own steps are the same
    # however the columns are coded.
    return _descend(problem, lane, factor, hessian, quick=False)


def fit_near(problem: Softmax, whole: ClassOptimum, train: Counts) -> ClassOptimum | None:
    """Return the fit to some cells, from that to all; None if they differ too much, or separate.

    Under a Hessian that is far too large, steps are too short to see, and the fit would seem to
    have converged at its start, which knows the held-out rows.
    """
    weight = problem.training_weight(train)
    gram = cross_products(problem.design, weight)[0]
    if (factor := factorise_columns(gram, whole.factor.kept, SOUND_PIVOT)) is None:
        return None
    if (gram.diagonal() < _LEAST_SPREAD * weight.sum() * problem.gram.diagonal()).any():
        return None
    lane = replace(whole.end.lane, train=train, weight=float(weight.sum()))
    optimum = _descend(problem, lane, factor, whole.hessian * lane.weight, quick=True)
    return optimum if optimum.is_finite else None


def multinomial_path(problem: Softmax, net: Net, penalties: Sequence[float]) -> Matrix:
    """Return the coefficients under each of the falling penalties: (penalties, classes, p)."""
    design, weight, narrow_path = problem.design, problem.weight, partial(_narrow_path, problem)
    prior, most = net_prior(design, weight, problem.gaps), MOST_COEFFICIENTS // problem.classes
    has_many = design.width > min(max(design.size, NARROW) // problem.classes, most)
    if is_wide(design) or (has_many and net.mix.l1_ratio):
        return wide_path(
            design, weight, net, prior, penalties, narrow_path, problem.row_scores, most
        )
    return narrow_path(design, net, prior, penalties)


def _narrow_path(
    problem: Softmax, design: Design, net: Net, prior: NetPrior, penalties: Sequence[float]
) -> Matrix:
    problem, count = replace(problem, design=design), problem.classes
    if count * design.width > MOST_COEFFICIENTS:
        raise FitError(
            f"With {count} classes it needs over {MOST_COEFFICIENTS:,} coefficients. Use a "
            "larger penalty, or screen() the terms first."
        )
    if count == 1:
        return np.zeros((len(penalties), 1, design.width))
    stepper = NetStepper(design, problem.gram, net, prior, classes=count)
    ends = [end for (end,) in follow_paths(problem, [problem.lane()], [stepper], penalties)]
    if not all(end.converged for end in ends):
        raise not_converged(_LOGIT)
    return np.array([end.lane.coefficients.reshape(-1, count).T for end in ends])
