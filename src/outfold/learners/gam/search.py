"""Finding one linear predictor's terms: main effects first, and then pairs from the residuals.

The main effects are solved for together. Each pair, and each factor of very many levels, is a
stage of its own, and the stages take Newton steps in turn until the fit has settled.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from outfold.base.arrays import Integers
from outfold.learners.gam.binning import Binned
from outfold.learners.gam.blocks import MOST_LEVELS, Block, Kind
from outfold.learners.gam.evidence import Derivatives, Likelihood, Noise
from outfold.learners.gam.pairs import Margin, Pair, rough_gains
from outfold.learners.gam.steps import PROMISING, JointStage, LongFactor, Stage
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Name

_EXACT = 1e-12  # A fit that leaves this share of the first dispersion is exact.
# What a component must gain, in log marginal likelihood. To drop one that gains g adds about
# 2 g / rows to the error, so many rows can afford a higher price for a shorter model.
_FEW_AND_MANY_ROWS, _COSTS = (1_000, 20_000), (0.3, 2.5)
_PAIR_ODDS = 0.7  # The share of the odds against it that a pair pays, since pairs overlap.
_MOST_HALVINGS = 20  # Of one step.
_MOST_PAIRED = 30  # Columns among which pairs are sought, since the time grows with their square.
_PAIRS_PER_ROUND = 4  # Taken before the rest are screened again, on what those leave.
_MOST_MISSES = 4  # Promising pairs that may fail in one round before it ends.


@dataclass(frozen=True, eq=False)
class Problem:
    """What all of a model's linear predictors share.

    ``directions`` has 1 or -1 for each monotone column. The family allows no dispersion under
    ``least_dispersion``. Rows of one of the ``groups`` may vary together.
    """

    columns: Sequence[Binned]
    directions: Mapping[str, int]
    least_dispersion: float
    groups: Integers | None


class Search:
    """One linear predictor: ``eta`` is its ``intercept`` plus its terms, on the training rows."""

    def __init__(
        self,
        problem: Problem,
        written: Sequence[Block],
        likelihood: Likelihood,
        intercept: float,
        rows: int,
    ) -> None:
        self._problem = problem
        self.intercept, self.eta = intercept, np.full(rows, intercept)
        self.use(likelihood)
        self._freedom: dict[Stage, float] = {}
        self._strengths = Noise.strengths_for(self._rows.curvature)
        self._least_dispersion = max(problem.least_dispersion, _EXACT * _dispersion(self._rows))
        self._negligible = np.sqrt(_EXACT * _dispersion(self._rows) / self._rows.curvature.sum())
        self._cost = float(np.interp(np.log(rows), np.log(_FEW_AND_MANY_ROWS), _COSTS))
        self._mains: dict[Binned, Block | LongFactor] = {
            column: Block.of_column(column, problem.directions.get(column.name, 0))
            if column.is_curve or len(column) <= MOST_LEVELS
            else LongFactor(column, np.zeros(len(column)))
            for column in problem.columns
        }
        for part in (part for block in written for part in block.components):
            part.strength = self._strengths[
                0 if part.kind == Kind.FREE else len(self._strengths) // 2
            ]
        blocks = [main for main in self._mains.values() if isinstance(main, Block)]
        self._stages: list[Stage] = [
            JointStage([*written, *blocks], lambda: _surcharge(blocks)),
            *(main for main in self._mains.values() if isinstance(main, LongFactor)),
        ]
        self.pairs: list[Pair] = []

    def use(self, likelihood: Likelihood) -> None:
        """Go on under another likelihood, as a class must when the other classes have moved."""
        self._likelihood, self._rows = likelihood, likelihood(self.eta)

    @property
    def freedom(self) -> float:
        """The effective degrees of freedom of the terms."""
        return sum(self._freedom.values())

    def _noise(self) -> Noise:
        rows = len(self.eta)
        inflation = rows / max(rows - 1 - self.freedom, 1)
        dispersion = max(inflation * _dispersion(self._rows), self._least_dispersion)
        return Noise(dispersion, inflation, self._problem.groups, self._strengths)

    def improve(self) -> float:
        """Give each stage a step, and return how far they moved the fit, as a chi-squared."""
        return sum(map(self._advance, self._stages))

    def _advance(self, stage: Stage) -> float:
        """Take a stage's step, or as much of it as the quadratic model can be trusted for."""
        noise, before = self._noise(), self._rows
        step = stage.step(before, noise, self._cost)
        slope, bend = before.score @ step.move, before.curvature @ np.square(step.move)
        for halvings in range(_MOST_HALVINGS if bend else 0):
            share = 0.5**halvings
            after = self._likelihood(eta := self.eta + share * step.move)
            surprise = after.loss - before.loss + share * slope - share**2 * bend / 2
            if surprise <= share**2 * bend / 4 + noise.dispersion:
                step.take(share)
                self.eta, self._rows = eta, after
                self.intercept += share * step.shift
                self._freedom[stage] = step.freedom
                return float(share * bend / noise.dispersion)
        return 0.0

    def add_pairs(self, is_allowed: Callable[[Collection[str]], bool]) -> bool:
        """Add a few of the best pairs, and return whether there were any."""
        self._forget_idle_pairs()
        columns = [column for column in self._mains if column.name not in self._problem.directions]
        effects = {column: self._mains[column].effects() for column in columns}
        sizes = {column: column.weights @ np.square(effects[column]) for column in columns}
        largest = set(sorted(columns, key=sizes.__getitem__, reverse=True)[:_MOST_PAIRED])
        margins = [Margin.of(column, effects[column]) for column in columns if column in largest]
        margins = [margin for margin in margins if margin.basis.size]
        if len(margins) < 2:
            return False
        gains, taken = rough_gains(margins, self._rows, self._noise()), len(self.pairs)
        surcharge = _PAIR_ODDS * _multiplicity(len(gains), taken)
        misses = 0
        for first, second in sorted(gains, key=gains.__getitem__, reverse=True):
            if (
                gains[first, second] < PROMISING * (self._cost + surcharge)
                or misses == _MOST_MISSES
            ):
                break
            names = first.name, second.name
            if any(pair.names == names for pair in self.pairs) or not is_allowed(names):
                continue
            pair = Pair.of(first, second, self._rows.curvature)
            stage = JointStage([pair.block], lambda: surcharge)
            self._advance(stage)
            if not pair.block.used:
                misses += 1
                continue
            self.pairs.append(pair)
            self._stages.append(stage)
            if len(self.pairs) == taken + _PAIRS_PER_ROUND:
                break
        return len(self.pairs) > taken

    def _forget_idle_pairs(self) -> None:
        idle = [[pair.block] for pair in self.pairs if not pair.block.used]
        self.pairs = [pair for pair in self.pairs if pair.block.used]
        self._stages = [stage for stage in self._stages if getattr(stage, "blocks", 0) not in idle]

    def lookups(self) -> list[Lookup]:
        """Return each effect that was found."""
        lookups = [
            Lookup((Name(column.name),), table)
            for column, main in self._mains.items()
            for table in main.tables()
            if np.abs(table.effects).max() > self._negligible
        ]
        pairs = (pair for pair in self.pairs if pair.block.used)
        return lookups + [Lookup(tuple(map(Name, pair.names)), pair.table()) for pair in pairs]


def _dispersion(rows: Derivatives) -> float:
    return float(rows.score @ rows.score / rows.curvature.sum())


def _multiplicity(candidates: int, taken: int) -> float:
    """Return the log odds against one more candidate, if the share of real ones is unknown."""
    return max(float(np.log(max(candidates - taken, 1) / (taken + 1))), 0.0)


def _surcharge(blocks: Sequence[Block]) -> float:
    return _multiplicity(len(blocks), sum(bool(block.used) for block in blocks))
