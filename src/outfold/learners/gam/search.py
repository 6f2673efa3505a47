"""Finding a linear predictor's terms: main effects first, and then pairs from the residuals.

The main effects are solved for together. Each pair, and each factor of very many levels, is a
stage of its own, and the stages take Newton steps in turn until the fit has settled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from outfold.base.arrays import Integers
from outfold.learners.gam.binning import BinnedColumn
from outfold.learners.gam.blocks import MOST_LEVELS, Kind, TermBlock
from outfold.learners.gam.evidence import STRENGTHS, Noise
from outfold.learners.gam.likelihoods import Likelihood
from outfold.learners.gam.pairs import Margin, Pair, rough_gains, shortlist
from outfold.learners.gam.steps import PROMISING, JointStage, LongFactor, base_price, odds_against
from outfold.terms.lookup import Lookup
from outfold.terms.nodes import Name

_EXACT = 1e-12  # A fit that leaves this share of the first dispersion is exact.
_MOST_HALVINGS = 20  # Of one step.
_MOST_ROUNDS, _ROUNDS_AFTER_PAIRS = 12, 3  # Of steps. More after the pairs changed no benchmark.
_SETTLED = 0.05  # A chi-squared for each degree of freedom: a move of a fifth of a standard error.
_MOST_JOINT_LEVELS = 600  # Of all the factors that are solved for together, from the shortest.
_PAIR_DISCOUNT = 1.0  # Off the log odds against a pair, since pairs that share a column are alike.
_PAIRS_PER_ROUND = 4  # Taken before the rest are screened again, on what those leave.
_MOST_MISSES = 4  # Promising pairs that may fail in one round before it ends.


@dataclass(frozen=True, eq=False)
class SearchInputs:
    """What all of a model's linear predictors share.

    ``directions`` has 1 or -1 for each monotone column. ``crossings`` has the columns of each
    written term, no two of which need a pair. The family allows no dispersion under
    ``least_dispersion``. Rows of one of the ``groups`` may vary together.
    """

    rows: int
    columns: Sequence[BinnedColumn]
    directions: Mapping[str, int]
    most_pairs: int
    crossings: Sequence[set[str]]
    least_dispersion: float
    groups: Integers | None


class PredictorSearch:
    """One linear predictor: ``eta`` is its ``intercept`` plus its terms, on the training rows."""

    def __init__(
        self,
        inputs: SearchInputs,
        written: Sequence[TermBlock],
        likelihood: Likelihood,
        intercept: float,
    ) -> None:
        self._inputs, self.intercept = inputs, intercept
        self.eta = np.full(inputs.rows, intercept)
        self.use(likelihood)
        self._exact = _EXACT * self._rows.dispersion
        self._strengths = STRENGTHS * self._rows.curvature.sum()
        for part in (part for block in written for part in block.components):
            part.strength = self._strengths[0 if part.kind == Kind.FREE else len(STRENGTHS) // 2]
        self._mains = _main_effects(inputs)
        blocks = [main for main in self._mains.values() if isinstance(main, TermBlock)]
        self._joint = JointStage([*written, *blocks])
        self.pairs: dict[Pair, JointStage] = {}
        self._freedom: dict[JointStage | LongFactor, float] = {}

    def use(self, likelihood: Likelihood) -> None:
        """Go on under another likelihood, as a class must when the other classes have moved."""
        self._likelihood, self._rows = likelihood, likelihood(self.eta)

    @property
    def freedom(self) -> float:
        """The effective degrees of freedom of the terms."""
        return sum(self._freedom.values())

    def _noise(self) -> Noise:
        inputs = self._inputs
        inflation = inputs.rows / max(inputs.rows - 1 - self.freedom, 1)
        dispersion = max(inflation * self._rows.dispersion, inputs.least_dispersion, self._exact)
        return Noise(dispersion, inflation, inputs.groups, self._strengths)

    def improve(self) -> bool:
        """Give each stage a step, and return whether the fit has settled."""
        long = [main for main in self._mains.values() if isinstance(main, LongFactor)]
        stages: list[JointStage | LongFactor] = [self._joint, *long, *self.pairs.values()]
        moved = sum(map(self._advance, stages))
        self.pairs = {pair: stage for pair, stage in self.pairs.items() if pair.block.used}
        return moved < max(_SETTLED * self.freedom, 1)

    def _advance(self, stage: JointStage | LongFactor) -> float:
        """Take as much of a stage's step as can be trusted. Return its size, as a chi-squared.

        At a share t of the step, the loss should change by t^2 bend / 2 - t slope. The step is
        halved until it does about that.
        """
        noise, before = self._noise(), self._rows
        step = stage.step(before, noise)
        slope, bend = before.score @ step.move, before.curvature @ np.square(step.move)
        for halvings in range(_MOST_HALVINGS if bend else 0):
            share = 0.5**halvings
            after = self._likelihood(eta := self.eta + share * step.move)
            # The loss may rise, as when a term is dropped, but not much more than was foreseen.
            surprise = after.loss - before.loss + share * slope - share**2 * bend / 2
            if surprise <= share**2 * bend / 4 + noise.dispersion:
                step.take(share)
                self.eta, self._rows = eta, after
                self.intercept += share * step.shift
                self._freedom[stage] = step.freedom
                return float(share * bend / noise.dispersion)
        return 0.0

    def add_pairs(self, elsewhere: set[tuple[str, str]]) -> bool:
        """Add a few of the best pairs, and return whether there were any.

        Those that other classes have, ``elsewhere``, count towards the limit.
        """
        inputs, before, misses = self._inputs, len(self.pairs), 0
        if before == inputs.most_pairs or len(margins := self._margins()) < 2:
            return False
        gains = rough_gains(margins, self._rows, self._noise())
        odds = odds_against(comb(len(self._mains), 2), before)
        surcharge = max(odds - _PAIR_DISCOUNT, 0)
        least_gain = PROMISING * (base_price(inputs.rows) + surcharge)
        for first, second in sorted(gains, key=gains.__getitem__, reverse=True):
            is_done = misses == _MOST_MISSES or len(self.pairs) == before + _PAIRS_PER_ROUND
            if is_done or gains[first, second] < least_gain:
                break
            names, taken = (first.name, second.name), {pair.names for pair in self.pairs}
            is_known = names in taken or any(map(set(names).issubset, inputs.crossings))
            if is_known or len({names, *taken, *elsewhere}) > inputs.most_pairs:
                continue
            pair = Pair.of(first, second, self._rows.curvature)
            self._advance(stage := JointStage([pair.block], surcharge))
            if pair.block.used:
                self.pairs[pair] = stage
            else:
                misses += 1
        return len(self.pairs) > before

    def _margins(self) -> list[Margin]:
        """Return the columns that may be paired. A pair could turn a monotone curve back."""
        effects = {
            column: main.effects()
            for column, main in self._mains.items()
            if column.name not in self._inputs.directions
        }
        by_size = sorted(effects, key=lambda column: -column.weights @ np.square(effects[column]))
        margins = shortlist([Margin.of(column, effects[column]) for column in by_size], self._rows)
        return sorted(margins, key=lambda margin: margin.name)

    def lookups(self, order: Sequence[str]) -> list[Lookup]:
        """Return each effect that was found. A pair names its columns in that ``order``."""
        rounding = np.sqrt(self._exact / self._rows.curvature.sum())
        mains = [
            Lookup((Name(column.name),), table)
            for column, main in self._mains.items()
            for table in main.tables()
            if np.abs(table.effects).max() > rounding
        ]
        return mains + [pair.lookup(order) for pair in self.pairs]


def _main_effects(inputs: SearchInputs) -> dict[BinnedColumn, TermBlock | LongFactor]:
    """Return each column's effect, which is still zero. The longest factors are solved alone."""
    long, levels = list[BinnedColumn](), 0
    for column in sorted(inputs.columns, key=len):
        if isinstance(column.keys, tuple) and len(column.keys) > 2:
            levels += len(column.keys)
            if len(column.keys) > MOST_LEVELS or levels > _MOST_JOINT_LEVELS:
                long.append(column)
    return {
        column: LongFactor(column, np.zeros(len(column)), odds_against(len(long), 0))
        if column in long
        else TermBlock.of_column(column, inputs.directions.get(column.name, 0))
        for column in inputs.columns
    }


def run_searches(
    searches: Sequence[PredictorSearch], catch_up: Callable[[PredictorSearch], None]
) -> None:
    """Settle the main effects, add pairs in rounds, and settle them all.

    Several classes take turns, and ``catch_up`` tells each what the others have become.
    """

    def improve(rounds: int) -> None:
        for _ in range(rounds):
            have_settled = True
            for search in searches:
                catch_up(search)
                have_settled &= search.improve()
            if have_settled:
                return

    def count_pairs() -> int:
        return sum(len(search.pairs) for search in searches)

    improve(_MOST_ROUNDS)
    before = -1
    while count_pairs() > before:
        before, has_new_pairs = count_pairs(), False
        for search in searches:
            catch_up(search)
            has_new_pairs |= search.add_pairs({p.names for other in searches for p in other.pairs})
        improve(int(has_new_pairs))
    improve(_ROUNDS_AFTER_PAIRS if count_pairs() else 0)
