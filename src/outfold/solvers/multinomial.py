"""The multinomial logit, by Newton's method on all classes' coefficients at once.

With B the coefficients, (classes, p), a row's chances are ``softmax(B @ x)``. The fit minimises
the weighted mean log loss, plus any elastic-net penalty on every class's standardised columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import log_softmax

from outfold.base.arrays import Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.cells import cross_products, project
from outfold.solvers.cholesky import Cholesky, factorise_rows
from outfold.solvers.design import Design
from outfold.solvers.elastic_net import is_wide, net_prior
from outfold.solvers.penalty import Gaps, NetPrior

MOST_COEFFICIENTS = 4_000  # Of all classes. Their dense Hessian then takes 128 MB.
_MOST_STEPS = 100  # Of Newton's method, after which the loss is taken to have levelled off.


@dataclass(frozen=True, eq=False)
class Softmax:
    """A design, with each row's class as an indicator, (classes, n), and weights that total 1.

    The ``prior`` shrinks each class's effects of any gaps.
    """

    design: Design
    indicators: Matrix
    weight: Vector
    prior: NetPrior

    @classmethod
    def of(cls, design: Design, labels: Vector, weight: Vector, gaps: Gaps | None) -> "Softmax":
        """Return the problem on the classes that are present."""
        weight = weight / weight.sum()
        # This gives a gap's effect on each log odds a variance of 1.
        gaps = gaps and replace(gaps, strength=2 * float(weight @ weight))
        prior = net_prior(design, weight, gaps)
        return cls(design, np.equal.outer(np.unique(labels), labels) * 1.0, weight, prior)

    def start(self) -> Matrix:
        """Return the coefficients that predict each class's share."""
        coefficients = np.zeros((len(self.indicators), self.design.width))
        if self.design.intercept:
            coefficients[:, 0] = np.log(self.indicators @ self.weight)
        return coefficients - coefficients[:1]

    def log_chances(self, coefficients: Matrix) -> Matrix:
        """Return the log of each class's chance in each row, (classes, n)."""
        return np.asarray(log_softmax([*map(self.design.times, coefficients)], axis=0))

    def loss(self, coefficients: Matrix) -> float:
        """Return the weighted mean log loss."""
        return -float((self.indicators * self.log_chances(coefficients)).sum(axis=0) @ self.weight)

    def score(self, chances: Matrix) -> Matrix:
        """Return minus the gradient of the loss, (classes, p)."""
        return project(self.design, (self.indicators - chances) * self.weight)

    def hessian(self, chances: Matrix) -> Matrix:
        """Return the Hessian of the loss, with one class's columns after another's."""
        count, width = len(chances), self.design.width
        blocks = np.zeros((count, width, count, width))
        for first, second in combinations(range(count), 2):
            block = cross_products(self.design, self.weight * chances[first] * chances[second])[0]
            blocks[first, :, second] = blocks[second, :, first] = -block
            blocks[first, :, first] += block
            blocks[second, :, second] += block
        return blocks.reshape(count * width, -1)


def _descend(
    problem: Softmax,
    coefficients: Matrix,
    step_from: Callable[[Matrix, Vector, Matrix], Vector],
    penalty: Callable[[Matrix], float],
) -> tuple[Matrix, bool]:
    """Return the optimum and True; or, if the loss only levels off, where it did and False."""
    value = problem.loss(coefficients) + penalty(coefficients)
    for _ in range(_MOST_STEPS):
        chances = np.exp(problem.log_chances(coefficients))
        step = step_from(coefficients, problem.score(chances).ravel(), problem.hessian(chances))
        step = step.reshape(coefficients.shape)
        if np.ptp([*map(problem.design.times, step)], axis=0).max() < 1e-7:
            return coefficients + step, True
        for halvings in range(40):
            trial = coefficients + step / 2**halvings
            if (reached := problem.loss(trial) + penalty(trial)) <= value + 1e-14:
                break
        gain, value, coefficients = value - reached, reached, trial
        if gain < 1e-12 and np.ptp([*map(problem.design.times, step)], axis=0).max() > 0.1:
            break
    return coefficients, False


def fit_multinomial(problem: Softmax) -> tuple[Matrix, Cholesky, bool]:
    """Return the coefficients against the first class, and the factor of X'WX.

    The last value says whether the optimum is finite, which it is not if classes are separated.
    """
    design, count = problem.design, len(problem.indicators)
    factor = factorise_rows(design, problem.weight, cross_products(design, problem.weight)[0])
    # On orthonormal columns, one tiny ridge suits every direction of a flat Hessian.
    basis = np.kron(np.eye(count)[1:], factor.whitening())
    prior, centring = problem.prior, np.eye(count) - 1 / count  # No class is the reference.
    prior_hessian = np.kron(centring, prior.hessian())

    def step_from(coefficients: Matrix, score: Vector, hessian: Matrix) -> Vector:
        white = basis @ (hessian + prior_hessian) @ basis.T + 1e-14 * np.eye(len(basis))
        pull = score - prior.slope(centring @ coefficients).ravel()
        return np.asarray(np.linalg.solve(white, basis @ pull) @ basis)

    coefficients, is_finite = _descend(
        problem, problem.start(), step_from, lambda point: prior.penalty(centring @ point)
    )
    return coefficients, factor, is_finite


def largest_score(problem: Softmax, scales: Vector) -> float:
    """Return the least L1 penalty that keeps every standardised column at zero."""
    score = problem.score(np.exp(problem.log_chances(problem.start())))
    return float((np.abs(score) / np.where(scales > 0, scales, np.inf)).max())


def multinomial_path(
    problem: Softmax, scales: Vector, l1_ratio: float, penalties: Sequence[float]
) -> list[Matrix]:
    """Return the coefficients under each of the falling penalties. Every class has its own.

    ``scales`` standardise the columns, and are zero for the intercept and any constant one.
    """
    if not l1_ratio and is_wide(problem.design):
        return _rotated_ridge_path(problem, scales, penalties)
    coefficients, path = problem.start(), []
    for penalty in penalties:
        working = (scales > 0) & (
            coefficients.any(axis=0) | problem.prior.coupled | (l1_ratio == 0)
        )
        while True:  # Solve on the likely columns, and then add any that should enter.
            coefficients = _on_columns(problem, coefficients, scales * working, l1_ratio, penalty)
            score = problem.score(np.exp(problem.log_chances(coefficients)))
            sizes = np.abs(score).max(axis=0) / np.where((scales > 0) & ~working, scales, np.inf)
            entering = np.flatnonzero(sizes > penalty * l1_ratio * (1 + 1e-9))
            if not len(entering):
                break
            working[entering[np.argsort(-sizes[entering], kind="stable")[:50]]] = True
        path.append(coefficients)
    return path


def _rotated_ridge_path(
    problem: Softmax, scales: Vector, penalties: Sequence[float]
) -> list[Matrix]:
    """A ridge solution lies in the span of the rows, and rotating leaves its penalty alone."""
    divisors = np.where(scales > 0, scales, np.inf)[:, None]
    columns, prior = problem.design.expand() / divisors, problem.prior.standardised(scales)
    # The columns under a prior have another penalty too, and so stay as they are.
    kept = prior.columns
    axes, lengths, rotated = np.linalg.svd(columns * ~kept[:, None], full_matrices=False)
    axes = np.hstack([axes, np.equal.outer(np.arange(len(kept)), np.flatnonzero(kept))])
    chosen = np.vstack([rotated * lengths[:, None], columns[kept]])
    design = Design.of_columns(chosen, intercept=True)
    narrow = replace(problem, design=design, prior=prior.on(kept, after=len(lengths) + 1))
    point, path = narrow.start(), []
    for penalty in penalties:
        point = _penalised(narrow, point, np.append(0.0, np.ones(len(chosen))), 0.0, penalty)
        path.append(point[:, 1:] @ (axes / divisors).T)
        path[-1][:, 0] = point[:, 0]
    return path


def _on_columns(
    problem: Softmax, start: Matrix, scales: Vector, l1_ratio: float, penalty: float
) -> Matrix:
    """Return the penalised optimum in the intercepts and the columns that have a scale."""
    columns = np.append(0, np.flatnonzero(scales))
    if start.size > 1_000 and len(columns) < problem.design.width / 2:
        chosen = problem.design.expand()[columns[1:]]
        design = Design.of_columns(chosen, intercept=True)
        problem = replace(problem, design=design, prior=problem.prior.on(scales > 0, after=1))
        fitted = np.zeros_like(start)
        fitted[:, columns] = _penalised(
            problem, start[:, columns], scales[columns], l1_ratio, penalty
        )
        return fitted
    return _penalised(problem, start, scales, l1_ratio, penalty)


def _penalised(
    problem: Softmax, start: Matrix, scales: Vector, l1_ratio: float, penalty: float
) -> Matrix:
    from outfold.solvers.kernels.active_set import minimise

    if start.size > MOST_COEFFICIENTS:
        raise FitError(
            f"With {len(start)} classes it needs over {MOST_COEFFICIENTS:,} coefficients. Use a "
            "larger penalty, or screen() the terms first."
        )
    every_scale = np.tile(scales, len(start))
    slopes, sizes = np.flatnonzero(every_scale), every_scale[every_scale > 0]
    intercepts = np.arange(1, len(start)) * len(scales)
    prior_hessian = np.kron(np.eye(len(start)), problem.prior.hessian())
    lasso, ridge = penalty * l1_ratio, penalty * (1 - l1_ratio)

    def size_of(coefficients: Matrix) -> float:
        beta = coefficients.ravel()[slopes] * sizes
        of_gaps = problem.prior.penalty(coefficients)
        return float(lasso * np.abs(beta).sum() + ridge / 2 * beta @ beta + of_gaps)

    def step_from(coefficients: Matrix, score: Vector, hessian: Matrix) -> Vector:
        score, hessian = score - problem.prior.slope(coefficients).ravel(), hessian + prior_hessian
        edge = hessian[np.ix_(intercepts, slopes)]
        solved = np.linalg.solve(
            hessian[np.ix_(intercepts, intercepts)], np.column_stack([edge, score[intercepts]])
        )
        matrix = (hessian[np.ix_(slopes, slopes)] - edge.T @ solved[:, :-1]) / np.outer(
            sizes, sizes
        )
        beta = coefficients.ravel()[slopes] * sizes
        cross = (score[slopes] - edge.T @ solved[:, -1]) / sizes + matrix @ beta
        if not lasso:
            beta[:] = np.linalg.solve(matrix + ridge * np.eye(len(beta)), cross)
        else:
            order, lower = np.zeros(len(beta), np.intp), np.zeros_like(matrix)
            if minimise(matrix, cross, lasso, ridge, beta, order, lower, -1) < 0:
                raise FitError(f"The penalty {penalty:g} did not converge. Use a larger one.")
        step = np.zeros(len(score))
        step[slopes] = beta / sizes - coefficients.ravel()[slopes]
        step[intercepts] = solved[:, -1] - solved[:, :-1] @ step[slopes]
        return step

    return _descend(problem, start, step_from, size_of)[0]
