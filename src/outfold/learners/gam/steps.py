"""One Newton step on some terms, which also chooses their components and how much to shrink each.

The choice is by coordinate ascent on the marginal likelihood of the step's quadratic model, as in
Tipping and Faul's method for sparse Bayesian models, but with a group of columns at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from outfold.base.arrays import Mask, Vector
from outfold.learners.gam.binning import Binned
from outfold.learners.gam.blocks import Block, Component, Kind, cross_products, spans_of
from outfold.learners.gam.evidence import TINY, BinSums, Derivatives, Noise
from outfold.terms.lookup import EffectTable

PROMISING = 0.25  # The share of its cost that a rough gain must reach, to be judged exactly.
_MOST_NEW_COLUMNS = 300  # In one step, whose time grows with the cube of its columns.
_ROWS_PER_NEW_TERM = 4  # With fewer, new terms could explain each other's share by chance.


class Step(NamedTuple):
    """A ``move`` of each row's linear predictor, part of which is a ``shift`` of the intercept.

    ``take`` is told what share of the move was made. ``freedom`` is then the terms' effective
    degrees of freedom.
    """

    move: Vector
    shift: float
    freedom: float
    take: Callable[[float], None]


class Stage(Protocol):
    """Some terms that are fitted together, while the others stay as they are."""

    def step(self, rows: Derivatives, noise: Noise, cost: float) -> Step:
        """Return the next step. A component must gain the ``cost`` to be in the model."""


@dataclass(eq=False)
class JointStage:
    """Terms whose coefficients are solved for at once. A new term pays a ``surcharge``."""

    blocks: list[Block]
    surcharge: Callable[[], float]

    def step(self, rows: Derivatives, noise: Noise, cost: float) -> Step:
        sums = {
            block: BinSums(block.codes, len(block.weights), rows, noise) for block in self.blocks
        }
        surcharge = self.surcharge()
        strengths = {part: part.strength for block in self.blocks for part in block.used}
        strengths |= self._entrants(sums, cost, surcharge, len(rows.score))
        members = {
            block: parts
            for block in self.blocks
            if (parts := [part for part in block.components if part in strengths])
        }
        posterior = _Posterior(members, strengths, sums, rows)
        owners = [(part, block) for block, parts in members.items() for part in parts]
        # The more intricate go first, so that of two that explain the same, the plainer stays.
        for part, block in sorted(owners, key=lambda pair: (-pair[0].kind, pair[0].gain)):
            is_alone = all(
                strengths[other] == np.inf for other in members[block] if other is not part
            )
            posterior.choose(part, noise, cost + part.surcharge + surcharge * is_alone)
        return posterior.step()

    def _entrants(
        self, sums: dict[Block, BinSums], cost: float, surcharge: float, rows: int
    ) -> dict[Component, float]:
        """Return the idle components that are worth judging exactly, with a strength for each."""
        trials = []
        for block in self.blocks:
            for part, strength in block.screen(sums[block]):
                price = cost + part.surcharge + surcharge * (not block.used)
                # These cost little to try, and a correlated column may hide their worth.
                is_simple = part.kind <= Kind.BENDS and (part.width == 1 or bool(block.used))
                if is_simple or part.gain > PROMISING * price:
                    trials.append((part.gain - price, part, strength))
        trials.sort(key=lambda trial: -trial[0])
        entrants, width = dict[Component, float](), 0
        for _, part, strength in trials[: rows // _ROWS_PER_NEW_TERM + 1]:
            if not entrants or width + part.width <= _MOST_NEW_COLUMNS:
                entrants[part], width = strength, width + part.width
        return entrants


class _Posterior:
    """The mean and covariance of an intercept and some components, under a quadratic model."""

    def __init__(
        self,
        members: dict[Block, list[Component]],
        strengths: dict[Component, float],
        sums: dict[Block, BinSums],
        rows: Derivatives,
    ) -> None:
        self._members, self._strengths, self._rows = members, strengths, len(rows.score)
        parts = [part for of_block in members.values() for part in of_block]
        self._spans = dict(zip(parts, spans_of(parts, 1), strict=True))
        bases = [np.hstack([part.basis for part in of_block]) for of_block in members.values()]
        self._start = np.concatenate([[0.0], *(part.coefficients for part in parts)])
        # For each column: its score, its product with the intercept, and ``BinSums.spreads``.
        totals = [np.array([[rows.score.sum()], [rows.curvature.sum()], [0], [0]])]
        for block, basis in zip(members, bases, strict=True):
            by_bin = sums[block]
            totals.append(
                np.array([by_bin.score @ basis, by_bin.curvature @ basis, *by_bin.spreads(basis)])
            )
        score, with_intercept, self._curvatures, self._variances = np.hstack(totals)
        hessian = np.empty((len(score), len(score)))
        hessian[0] = hessian[:, 0] = with_intercept
        if members:
            hessian[1:, 1:] = cross_products(
                [block.codes for block in members], bases, rows.curvature
            )
        penalty = self._penalty()
        self._covariance = np.linalg.inv(hessian + np.diag(penalty))
        self._mean = self._start + self._covariance @ (score - penalty * self._start)

    def _penalty(self) -> Vector:
        widths = [1, *(part.width for part in self._spans)]
        return np.repeat([0.0, *map(self._strengths.__getitem__, self._spans)], widths)

    def choose(self, part: Component, noise: Noise, cost: float) -> None:
        """Give a component its best strength, or drop it, with all the others integrated out."""
        span, before = self._spans[part], self._strengths[part]
        if part.kind == Kind.FREE:
            return
        variances, axes = np.linalg.eigh(self._covariance[span, span])
        variances = np.maximum(variances, 1e-14 * variances[-1])
        means, shares = self._mean[span] @ axes, np.square(axes)
        precisions = self._curvatures[span] @ shares / (self._variances[span] @ shares)
        curvatures = np.maximum(1 / variances - before, 0)
        part.gain, strength = noise.best(curvatures, np.square(means / variances) * precisions)
        if part.gain <= cost and part.kind != Kind.KEPT:
            strength = np.inf
        if strength != before:  # Woodbury's identity.
            self._strengths[part] = strength
            links = self._covariance[:, span] @ axes
            scaled = links / (variances + 1 / (strength - before))
            self._mean -= scaled @ means
            self._covariance -= scaled @ links.T

    def _monotone(self, kept: Mask) -> Vector:
        """Return the likeliest coefficients under which no curve turns against its direction."""
        rises = []
        for block, parts in self._members.items():
            if block.direction:
                rises.append(np.zeros((len(block.weights) - 2, len(self._mean))))
                for part in parts:
                    rises[-1][:, self._spans[part]] = block.direction * np.diff(
                        part.basis[:-1], axis=0
                    )
        mean: Vector = self._mean[kept]
        if not rises or ((constraints := np.vstack(rises)[:, kept]) @ mean).min() >= 0:
            return mean
        from scipy.optimize import nnls

        root = np.linalg.cholesky(self._covariance[np.ix_(kept, kept)])
        pushes, target = root.T @ constraints.T, -np.linalg.solve(root, mean)
        pushes /= np.linalg.norm(pushes, axis=0) + TINY
        multipliers = nnls(pushes, target, maxiter=50 * len(constraints))[0]
        return np.asarray(mean + root @ (pushes @ multipliers))

    def step(self) -> Step:
        """Return the step to the mean."""
        penalty = self._penalty()
        kept, change = penalty < np.inf, -self._start
        change[kept] += self._monotone(kept)
        move = np.full(self._rows, change[0])
        for block, parts in self._members.items():
            by_bin = sum(part.basis @ change[self._spans[part]] for part in parts)
            if np.any(by_bin):
                move += np.asarray(by_bin).take(block.codes)

        def take(share: float) -> None:
            for part, span in self._spans.items():
                part.coefficients = part.coefficients + share * change[span]
                # After a short step, a dropped component is not yet zero, and so must stay.
                if share == 1 or self._strengths[part] < np.inf:
                    part.strength = self._strengths[part]

        freedom = (1 - penalty[kept] * self._covariance.diagonal()[kept])[1:].sum()
        return Step(move, float(change[0]), float(freedom), take)


@dataclass(eq=False)
class LongFactor:
    """A factor with too many levels to solve for with the other terms."""

    column: Binned
    by_level: Vector

    def effects(self) -> Vector:
        """Return what each level adds to the linear predictor."""
        return self.by_level

    def tables(self) -> list[EffectTable]:
        """Return its one table."""
        return [EffectTable((self.column.keys,), self.by_level)]

    def step(self, rows: Derivatives, noise: Noise, cost: float) -> Step:
        sums = BinSums(self.column.codes, len(self.column), rows, noise)
        curvatures, before = sums.curvature, self.by_level
        scores = sums.score + curvatures * before
        precisions = curvatures / noise.variances(curvatures, sums.squares)
        gain, strength = noise.best(curvatures, np.square(scores) * precisions)
        shrunk = 1 / (curvatures + (strength if gain > cost else np.inf))
        change = scores * shrunk - before

        def take(share: float) -> None:
            self.by_level = before + share * change

        return Step(change.take(self.column.codes), 0.0, float(curvatures @ shrunk), take)
