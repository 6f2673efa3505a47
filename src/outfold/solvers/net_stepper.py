"""The exact minimum of a quadratic plus an elastic net: one step of Newton's method."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from outfold.base.arrays import Integers, Matrix, Vector
from outfold.base.errors import FitError
from outfold.solvers.cholesky import (
    ALIASED_PIVOT,
    Cholesky,
    Gram,
    as_matrix,
    cholesky,
    factorise,
    factorise_columns,
)
from outfold.solvers.design import Design
from outfold.solvers.penalty import Net
from outfold.solvers.priors import NetPrior


class NetStepper:
    """Solves the penalised quadratic model of one fit, keeping its factor between calls.

    The ``live`` columns L are the net's, and the ``free`` ones F have only the prior. With H the
    Hessian of the half deviance plus the prior, F's optimum is linear in L's coefficients. So the
    net is solved on the Schur complement H_LL - H_LF H_FF^-1 H_FL, and F follows.

    ``gram`` is X'WX. With several ``classes``, each column has so many adjacent coefficients.
    """

    accelerates = True

    def __init__(
        self,
        design: Design,
        gram: Matrix,
        net: Net,
        prior: NetPrior,
        *,
        convex: bool = True,
        classes: int = 1,
    ) -> None:
        self.mix, self.convex, self.total = net.mix, convex, float(gram[0, 0])
        scales = net.scales(design, gram[0], gram.diagonal())
        self.free, self.live = _estimable(design, gram, net, prior, np.flatnonzero(scales))
        if classes > 1:  # Only the net settles what is common to all classes.
            places = np.arange(len(gram) * classes).reshape(-1, classes)
            self.free, self.live = places[self.free, 1:].ravel(), places[self.live].ravel()
            scales, gram = scales.repeat(classes), by_class(gram, np.eye(classes))
            prior = NetPrior(
                prior.ridge.repeat(classes), by_class(prior.contrasts, np.eye(classes))
            )
        self.prior = prior if prior.columns.any() else None
        self.scales, self.strength = scales[self.live], 0.0
        self.typical_sizes = np.sqrt(gram.diagonal() / self.total)
        size = len(self.live) if self.mix.l1_ratio else 0
        self._order, self._lower = np.zeros(size, dtype=np.intp), np.zeros((size, size))
        self._factor: Cholesky | None = None
        self.renew(gram)

    def renew(self, hessian: Gram) -> bool:
        hessian = as_matrix(hessian)
        if not np.isfinite(hessian).all():
            return False
        if self.prior is not None:
            hessian = hessian + self.prior.hessian()
        of_free = hessian.take(self.free, 0)
        if (corner := cholesky(of_free.take(self.free, 1), 0)) is None:
            return False
        edge = of_free.take(self.live, 1)
        follows = lapack.dpotrs(corner, edge, lower=1)[0] if edge.size else edge
        matrix = hessian.take(self.live, 0).take(self.live, 1) - edge.T @ follows
        matrix /= np.outer(self.scales, self.scales * self.total)
        if not self.convex and cholesky(matrix + np.diag(np.diagonal(matrix) * 1e-9), 0) is None:
            return False
        self._corner, self._follows, self._matrix = corner, follows, np.ascontiguousarray(matrix)
        self._count, self._ridge, self._signs = -1, np.nan, np.zeros(len(matrix), dtype=bool)
        return True

    def penalty(self, coefficients: Vector) -> float:
        beta, ratio = coefficients[self.live] * self.scales, self.mix.l1_ratio
        size = ratio * np.abs(beta).sum() + (1 - ratio) / 2 * (beta @ beta)
        of_prior = 0.0 if self.prior is None else self.prior.penalty(coefficients)
        return float(self.total * self.strength * size + of_prior)

    def step(self, coefficients: Vector, score: Vector) -> Vector:
        return np.asarray(self.steps(coefficients, score, [self.strength])[0])

    def steps(self, coefficients: Vector, score: Vector, penalties: Sequence[float]) -> Matrix:
        """Return the step to the optimum under each penalty, (penalties, p), warm along them."""
        start = coefficients[self.live] * self.scales
        if self.prior is not None:
            score = score - self.prior.slope(coefficients)
        of_free = score[self.free]
        centred = score[self.live] - of_free @ self._follows
        cross = centred / (self.scales * self.total) + self._matrix @ start
        solve = self._sparse if self.mix.l1_ratio else self._dense
        moves = solve(cross, start.copy(), penalties) / self.scales - coefficients[self.live]
        alone = lapack.dpotrs(self._corner, of_free, lower=1)[0]
        steps = np.zeros((len(penalties), len(coefficients)))
        steps[:, self.live], steps[:, self.free] = moves, alone - moves @ self._follows.T
        return steps

    def _dense(self, cross: Vector, start: Vector, penalties: Sequence[float]) -> Matrix:
        if len(penalties) == 1 and penalties[0] != self._ridge:
            ridged = self._matrix + penalties[0] * np.eye(len(cross))
            self._ridge = penalties[0]
            self._factor = factorise_columns(ridged, np.arange(len(cross)), 1e-10)
        if len(penalties) == 1 and self._factor is not None:
            return self._factor.solve(cross)[None]
        values, axes = np.linalg.eigh(self._matrix)  # This serves every penalty of a path.
        shrunk = cross @ axes / (np.maximum(values, 0) + np.array(penalties)[:, None])
        return np.asarray(shrunk @ axes.T)

    def _sparse(self, cross: Vector, beta: Vector, penalties: Sequence[float]) -> Matrix:
        from outfold.solvers.kernels.active_set import minimise

        ends, ratio = np.empty((len(penalties), len(beta))), self.mix.l1_ratio
        count = self._count if (beta != 0).tobytes() == self._signs.tobytes() else -1
        for end, penalty in zip(ends, penalties, strict=True):
            lasso, ridge = penalty * ratio, penalty * (1 - ratio)
            count = count if ridge == self._ridge else -1
            count = minimise(
                self._matrix, cross, lasso, ridge, beta, self._order, self._lower, count
            )
            if count < 0:
                raise FitError(f"The penalty {penalty:g} did not converge. Use a larger one.")
            end[:], self._ridge = beta, ridge
        self._count, self._signs = count, beta != 0
        return ends


def by_class(of_columns: Matrix, of_classes: Matrix) -> Matrix:
    """Return the matrix for coefficients in which each column's classes are adjacent."""
    return np.asarray(np.kron(of_columns, of_classes), dtype=np.float64)


def _estimable(
    design: Design, gram: Matrix, net: Net, prior: NetPrior, varying: Integers
) -> tuple[Integers, Integers]:
    """Return the free columns that are not aliased, and the ``varying`` ones that add to them."""
    free = np.append(0, np.flatnonzero(net.outside(len(gram))))
    if len(free) == 1:
        return free, varying
    # A column with a ridge of its own is never aliased, whatever the size of that ridge.
    gram = gram + np.diag(gram.diagonal() * (prior.ridge > 0))
    factor = factorise(gram[np.ix_(free, free)], design.column_shift[free])
    edge = gram[np.ix_(free, varying)]
    unexplained = 1 - (edge * factor.solve(edge)).sum(axis=0) / gram.diagonal()[varying]
    return free[factor.kept], varying[(unexplained > ALIASED_PIVOT) | prior.coupled[varying]]
