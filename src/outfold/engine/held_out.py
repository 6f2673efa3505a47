"""What cross-validation gives: rows, folds and each candidate's held-out predictions.

``Engine.hold_out`` makes it, for a study's folds and for inner folds alike. Scores, intervals,
tuning and exhibits only read it.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outfold.engine.learner import Setting
from outfold.engine.outcome import OutOfFold
from outfold.engine.predicting import Predictions
from outfold.engine.rows import Rows
from outfold.engine.scoring import Wanted
from outfold.folds.folds import Folds
from outfold.metrics.loss import Score, held_out
from outfold.metrics.metric import Observed


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The ``outcomes`` of candidates on the same folds, each under the candidate's position.

    ``kept`` says how much of each fit was kept: under "scores" there are no predictions.
    """

    rows: Rows
    folds: Folds
    setting: Setting
    outcomes: Mapping[int, OutOfFold]
    kept: Wanted

    @property
    def complete(self) -> list[int]:
        """The positions of the candidates whose folds were all fitted."""
        return [position for position, outcome in self.outcomes.items() if outcome.is_complete]

    @cached_property
    def observed(self) -> Observed:
        """The response and weight of each held-out entry. The rows must be in memory."""
        return held_out(self.rows.sample, self.folds)

    @cached_property
    def predictions(self) -> dict[int, Predictions]:
        """The predictions of each complete candidate."""
        return {
            position: Predictions.of(self.outcomes[position], self.rows, self.setting)
            for position in self.complete
        }

    def score(self, position: int) -> Score:
        """Return a candidate's loss, which is infinite if a fold failed or it is undefined.

        Unless only scores were kept, the rows must be in memory.
        """
        outcome, loss = self.outcomes[position], self.setting.loss
        if not outcome.is_complete:
            return Score.infinite(self.folds)
        if self.kept == "scores":
            sums = np.array([fit.held for fit in outcome.fits.values()])
        else:
            sums = loss.sums(self.observed, outcome.forecast)
        score = Score.of(loss, sums, self.folds)
        return Score.infinite(self.folds) if np.isnan(score.mean) else score

    def pass_on_warnings(self) -> None:
        """Raise each warning that the fits made, once."""
        fits = (fit for outcome in self.outcomes.values() for fit in outcome.fits.values())
        for message in dict.fromkeys(message for fit in fits for message in fit.warnings):
            warnings.warn(message, stacklevel=1)

    def only(self, positions: Iterable[int]) -> "HeldOut":
        """Return the outcomes of some candidates, which keep their positions."""
        return replace(self, outcomes={position: self.outcomes[position] for position in positions})

    def followed_by(self, rivals: "HeldOut", positions: Sequence[int]) -> "HeldOut":
        """Return these candidates and then the ``rivals`` at some positions, numbered on.

        Both are on the same folds. A position that the rivals lack leaves a gap in the numbers.
        """
        added = {
            new_position: rivals.outcomes[position]
            for new_position, position in enumerate(positions, len(self.outcomes))
            if position in rivals.outcomes
        }
        return replace(self, outcomes={**self.outcomes, **added})
