"""What a fit may know besides its rows."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from outfold.folds.folds import Folds
from outfold.folds.scheme import Scheme
from outfold.stats.metric import Metric

Method: TypeAlias = Literal["auto", "refit", "approximate"]


@dataclass(frozen=True)
class Setting:
    """``loss`` ranks and tunes, and ``metrics`` are reported beside it.

    ``inner`` is a scheme, never the outer folds. With ``ranks_across_folds``, held-out predictions
    are put on a common scale, so that rows of different folds can be ranked together.
    """

    loss: Metric
    inner: Scheme
    seed: int = 0
    method: Method = "auto"
    metrics: tuple[Metric, ...] = ()
    ranks_across_folds: bool = False

    @property
    def needs_density(self) -> bool:
        """Whether fits must also estimate their dispersion."""
        return any(metric.needs_density for metric in (self.loss, *self.metrics))

    def for_split(self, folds: Folds, split: int) -> "Setting":
        """Return the setting of one split. The fit to all rows has the study's own."""
        return self if split == folds.count else self.for_fold(*folds.repeat_and_fold(split))

    def for_fold(self, repeat: int, fold: int) -> "Setting":
        """Return the setting with a seed that depends only on the study's and on the fold."""
        state = np.random.SeedSequence([self.seed, repeat, fold]).generate_state(1)
        return replace(self, seed=int(state[0] >> 1))
