"""Harrell's C: how well risks order the times to an event, over the whole follow-up.

A pair counts if one row had the event while the other was still at risk, as a row that is censored
at that very time is. Its weight is the product of the rows' prior weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from outfold.base.arrays import Integers, Matrix, Vector, totals_by
from outfold.base.errors import ModelError
from outfold.data.dataset import Dataset
from outfold.metrics.metric import Metric, Observed
from outfold.metrics.ranking import Ranking, few_events_factor, tied_ranks
from outfold.solvers.families import Family


@dataclass(frozen=True)
class HarrellsC(Ranking):
    """The chance that, of two rows, the one with the earlier event has the higher risk."""

    def __str__(self) -> str:
        return "concordance"

    @property
    def title(self) -> str:
        return "concordance"

    def for_study(
        self, family: Family, data: Dataset, mean_response: Callable[[], float]
    ) -> Metric:
        if data.target.follow_up is None:
            raise ModelError(
                "concordance is for a time to an event, written as surv(time, event). For classes "
                "use auc, and for amounts gini."
            )
        return self

    def outcomes(self, observed: Observed) -> Observed:
        """Return each row's time, event and prior weight in place of its outcome."""
        follow_up = observed.follow_up
        assert follow_up is not None
        values = np.column_stack([follow_up.time, follow_up.event, follow_up.weight])
        return replace(observed, values=values)

    def by_row(
        self, y: Matrix, ordering: Vector, weight: Vector
    ) -> tuple[Vector, Vector, Vector] | None:
        time, event, prior = y.T
        # Rows are the later of a pair with those of a higher step, and that many events' times.
        times = np.unique(time[event > 0])
        steps = 2 * (len(times) - np.searchsorted(times, time, side="right")) + (event > 0)
        ranks, as_event = tied_ranks(ordering), prior * event
        pairs, hits = as_event * _pairs_below(steps, ranks, prior)
        if not (total := pairs.sum()) > 0:
            return None
        as_later = prior * _pairs_below(steps.max() - steps, ranks.max() - ranks, as_event)
        concordance = hits.sum() / total
        influence = (hits + as_later[1] - concordance * (pairs + as_later[0])) / total
        return pairs / total, hits / total, influence * few_events_factor(event)


def _pairs_below(steps: Integers, ranks: Integers, weight: Vector) -> Matrix:
    """Return, for each row, the weight at lower steps; and that of lower rank, with half of ties.

    Two steps first differ at one binary digit, so a pass for each digit meets each pair once.

    >>> _pairs_below(np.array([0, 1, 2, 2]), np.array([1, 0, 1, 2]), np.ones(4)).tolist()
    [[0.0, 1.0, 2.0, 2.0], [0.0, 0.0, 1.5, 2.0]]
    """
    order, lower, span = np.argsort(ranks), np.zeros(len(steps)), ranks.max() + 1
    for digit in range(int(steps.max()).bit_length()):
        floors = (steps >> (digit + 1)) * span
        order = order[np.argsort((floors + ranks)[order], kind="stable")]
        is_high = (steps[order] >> digit & 1) > 0
        lows, highs = order[~is_high], order[is_high]
        keys, reached = floors[lows] + ranks[lows], np.append(0, np.cumsum(weight[lows]))
        wanted = floors[highs] + np.array([ranks[highs], ranks[highs] + 1, 0 * highs])
        below, with_ties, others = reached[np.searchsorted(keys, wanted)]
        lower[highs] += (below + with_ties) / 2 - others
    return np.array([np.append(0, np.cumsum(totals_by(steps, weight)))[steps], lower])
