"""One Newton step on some terms, which also adds and drops their components.

A step screens the idle components roughly, finds the posterior of the promising ones and of those
in use, and then gives each in turn its best strength. A component stays if the log marginal
likelihood that it gains exceeds its price, which is the log of the prior odds against it:

    price = base + (intricacy + surcharge) (1 + 200 / rows) + the odds against a new term

The last is paid only by a term's first component.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from outfold.base.arrays import Vector
from outfold.learners.gam.binning import BinnedColumn
from outfold.learners.gam.blocks import Component, Kind, TermBlock
from outfold.learners.gam.evidence import DerivativeSums, Evidence, Noise
from outfold.learners.gam.likelihoods import Derivatives
from outfold.learners.gam.posterior import Posterior
from outfold.terms.lookup import EffectTable

PROMISING = 0.25  # The share of its price that a rough gain must reach, to be judged exactly.
_MOST_NEW_COLUMNS = 500  # In one step, whose time grows with the cube of its columns.
_ROWS_PER_NEW_COMPONENT = 2  # With fewer, new components could fit the rows exactly.

# The prices are in log marginal likelihood. They were set on the benchmark's development tables.
# To drop a component that gains g adds about 2 g / rows to the error, so many rows can afford a
# higher price for a shorter model.
_FEW_AND_MANY_ROWS, _BASE_PRICES = (1_000, 20_000), (0.3, 2.5)
_INTRICACY = {Kind.BENDS: 0.3, Kind.RIPPLES: 1.5, Kind.VALUES: 1.5}  # Few columns need these.
_DOUBLING_ROWS = 200  # On so few rows, where the noise itself is in doubt, a surcharge doubles.
_FEWEST_SHARING = 3  # Fewer lines would each be as well served by their own strength.
_SHARING_DISCOUNT = 0.8  # For a line that takes the strength of all the lines, as in a ridge.
_CHOOSING_PRICE = 1.0  # For choosing that strength, and again for a line that has its own instead.


def base_price(rows: int) -> float:
    """Return what any component must gain."""
    return float(np.interp(np.log(rows), np.log(_FEW_AND_MANY_ROWS), _BASE_PRICES))


def odds_against(candidates: int, taken: int) -> float:
    """Return the log odds against one more candidate, if the share of real ones is unknown.

    >>> round(odds_against(200, 0), 1), odds_against(10, 5)
    (5.3, 0.0)
    """
    return max(float(np.log(max(candidates - taken, 1) / (taken + 1))), 0.0)


class Step(NamedTuple):
    """A ``move`` of each row's linear predictor, part of which is a ``shift`` of the intercept.

    ``take`` is told what share of the move was made. ``freedom`` is then the terms' effective
    degrees of freedom.
    """

    move: Vector
    shift: float
    freedom: float
    take: Callable[[float], None]


@dataclass(eq=False)
class JointStage:
    """Terms that are solved for at once. Each pays a ``surcharge`` to be in the model at all."""

    blocks: Sequence[TermBlock]
    surcharge: float = 0.0

    def step(self, rows: Derivatives, noise: Noise) -> Step:
        """Return the next step."""
        count, blocks = len(rows.score), self.blocks
        sums = {
            block: DerivativeSums(block.codes, len(block.weights), rows, noise) for block in blocks
        }
        mains = [bool(block.used) for block in blocks if block.column is not None]
        prices = _Prices(
            count, base_price(count), self.surcharge + odds_against(len(mains), sum(mains))
        )
        strengths = {part: part.strength for block in blocks for part in block.used}
        strengths |= _entrants(sums, prices)
        tried = ([part for part in block.components if part in strengths] for block in blocks)
        members = {block: parts for block, parts in zip(blocks, tried, strict=True) if parts}
        posterior = Posterior(members, strengths, sums, rows)
        lines = [part for block in blocks for part in block.components if part.is_line]
        _choose(posterior, members, lines, noise, prices)
        return _step_to(posterior, members, count)


class _Prices(NamedTuple):
    """The ``base`` price on so many ``rows``, and what a term's only component pays besides."""

    rows: int
    base: float
    of_term: float

    @property
    def if_sharing(self) -> float:
        """The price of a line that takes the shared strength. On few rows it is below zero."""
        return self.base - _SHARING_DISCOUNT / (1 + self.rows / _DOUBLING_ROWS)

    def of(self, part: Component, *, is_alone: bool) -> float:
        """Return what a component must gain."""
        surcharge = _INTRICACY.get(part.kind, 0) + part.surcharge
        return self.base + surcharge * (1 + _DOUBLING_ROWS / self.rows) + self.of_term * is_alone


def _entrants(sums: Mapping[TermBlock, DerivativeSums], prices: _Prices) -> dict[Component, float]:
    """Return the idle components that are worth judging exactly, with a strength for each."""
    trials = []
    for block, by_bin in sums.items():
        is_used = bool(block.used)
        for part, strength in block.screen(by_bin):
            price = prices.of(part, is_alone=not is_used)
            # These cost little to try, and a correlated column may hide their worth.
            is_line = part.is_line or part.kind == Kind.WHOLE_LINE
            if is_line or (is_used and part.kind <= Kind.BENDS) or part.gain > PROMISING * price:
                trials.append((part.gain - price, part, strength))
    trials.sort(key=lambda trial: -trial[0])
    entrants, width = dict[Component, float](), 0
    for _, part, strength in trials[: prices.rows // _ROWS_PER_NEW_COMPONENT]:
        if not entrants or width + part.width <= _MOST_NEW_COLUMNS:
            entrants[part], width = strength, width + part.width
    return entrants


def _choose(
    posterior: Posterior,
    members: Mapping[TermBlock, Sequence[Component]],
    lines: Sequence[Component],
    noise: Noise,
    prices: _Prices,
) -> None:
    """Give each component its best strength, or drop it."""

    def judge(part: Component, block: TermBlock, shared: float | None) -> None:
        others = (other for other in members[block] if other is not part)
        is_alone = all(posterior.strengths[other] == np.inf for other in others)
        price, evidence = prices.of(part, is_alone=is_alone), posterior.evidence([part])
        part.gain, strength = evidence.best(noise.strengths)
        profit = part.gain - price
        if shared is not None and part.is_line:
            if_shared = evidence.best(np.array([shared]))[0] - prices.if_sharing
            if if_shared > max(profit - _CHOOSING_PRICE, 0):
                profit, strength = if_shared, shared
        posterior.set_strength(part, strength if profit > 0 or part.kind == Kind.KEPT else np.inf)

    # The more intricate go first, so that of two that explain the same, the plainer stays.
    owners = [(part, block) for block, parts in members.items() for part in parts]
    owners.sort(key=lambda owner: (-owner[0].kind, owner[0].gain))
    for part, block in owners:
        if part.kind > Kind.PLAIN:
            judge(part, block, None)
    shared = _share_strength(posterior, lines, noise, prices)
    for part, block in owners:
        if part.kind in (Kind.PLAIN, Kind.KEPT):
            judge(part, block, shared)


def _share_strength(
    posterior: Posterior, lines: Sequence[Component], noise: Noise, prices: _Prices
) -> float | None:
    """Give the weak lines one strength and return it, if together they earn their place.

    On few rows, many weak or correlated lines predict better together than the best few alone. A
    selection of them would seem to as well, so all must be on trial.
    """
    if len(lines) < _FEWEST_SHARING or not all(line in posterior.strengths for line in lines):
        return None
    # A few lines that stand out must not vouch for all the others.
    clear_gain = prices.base + _CHOOSING_PRICE + odds_against(len(lines), 0)
    weak = [
        line for line in lines if posterior.evidence([line]).best(noise.strengths)[0] < clear_gain
    ]
    if len(weak) < _FEWEST_SHARING:
        return None
    gain, strength = posterior.evidence(weak).best(noise.strengths)
    if gain <= prices.base + _CHOOSING_PRICE:
        return None
    for line in weak:
        posterior.set_strength(line, strength)
    return strength


def _step_to(
    posterior: Posterior, members: Mapping[TermBlock, Sequence[Component]], rows: int
) -> Step:
    """Return the step from the components' present coefficients to the posterior's."""
    change = posterior.change()
    move = np.full(rows, change[0])
    for block, parts in members.items():
        by_bin = np.sum([part.basis @ change[posterior.spans[part]] for part in parts], axis=0)
        if by_bin.any():
            move += by_bin.take(block.codes)

    def take(share: float) -> None:
        for part, strength in posterior.strengths.items():
            part.coefficients = part.coefficients + share * change[posterior.spans[part]]
            # After a short step, a dropped component is not yet zero, and so must stay.
            if share == 1 or strength < np.inf:
                part.strength = strength

    return Step(move, float(change[0]), posterior.freedom(), take)


@dataclass(eq=False)
class LongFactor:
    """A factor with too many levels to solve for with the other terms, and their effects."""

    column: BinnedColumn
    by_level: Vector
    surcharge: float

    def effects(self) -> Vector:
        """Return what each level adds to the linear predictor."""
        return self.by_level

    def tables(self) -> list[EffectTable]:
        """Return its one table."""
        return [EffectTable((self.column.keys,), self.by_level)]

    def step(self, rows: Derivatives, noise: Noise) -> Step:
        """Return the next step. No row has two levels, so each is solved for alone.

        A level's effect becomes q / (s + strength), given its curvature s and its score q at zero.
        """
        sums = DerivativeSums(self.column.codes, len(self.column), rows, noise)
        curvatures, before = sums.curvature, self.by_level
        scores = sums.score + curvatures * before
        variances = noise.variances(curvatures, sums.squares)
        gain, strength = Evidence.of(scores, curvatures, variances).best(noise.strengths)
        is_in = gain > base_price(len(rows.score)) + self.surcharge
        shrinkage = 1 / (curvatures + (strength if is_in else np.inf))
        change = scores * shrinkage - before

        def take(share: float) -> None:
            self.by_level = before + share * change

        return Step(change.take(self.column.codes), 0.0, float(curvatures @ shrinkage), take)
