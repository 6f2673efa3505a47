"""A study with its outcomes: the only way by which the summary reaches the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outfold.arrays import Matrix, Vector
from outfold.engine.outcome import OutOfFold
from outfold.errors import list_some
from outfold.stats.evidence import Evidence, Sampling
from outfold.stats.jackknife import fold_sizes, is_stratified
from outfold.stats.methods import choose_method
from outfold.stats.nesting import has_design_within
from outfold.stats.ranking import auc, gini
from outfold.stats.scores import HeldOut, Score
from outfold.stats.sums import PowerSums
from outfold.stats.units import Reducer, design_of, unit_of
from outfold.study.notes import fit_notes, infinite_notes, study_notes
from outfold.study.plan import Study
from outfold.study.schema import Note, finite
from outfold.terms.formula import Formula
from outfold.threads import map_threads

MANY_CANDIDATES = 3
_LONG_SWEEP, COMPILED_FROM = 10, 4_000_000
_MOST_RANKED_FOLDS = 2_000


@dataclass(frozen=True, eq=False)
class Scored:
    """A study with its outcomes. Lists by candidate follow ``study.candidates``.

    For rows that are not in memory, override every member from ``rows`` on.
    """

    study: Study
    outcomes: Sequence[OutOfFold]

    @cached_property
    def scores(self) -> list[Score | None]:
        """Each candidate's mean losses; None if any of its folds failed."""
        return [score for score, _ in self.reduced]

    @cached_property
    def evidence(self) -> dict[int, Evidence]:
        """The sums of the ranked candidates, best first; empty if inference is off."""
        return {place: own for place in self.ranked if (own := self.reduced[place][1]) is not None}

    @cached_property
    def ranked(self) -> dict[int, Score]:
        """The candidates with a finite loss, best first. Ties go to the one listed first."""
        own = {p: s for p, s in enumerate(self.scores) if s is not None and np.isfinite(s.mean)}
        return dict(sorted(own.items(), key=lambda item: float(f"{item[1].mean:.11e}")))

    @cached_property
    def sampling(self) -> Sampling | None:
        """How the intervals are to be made; None if inference is off."""
        data, folds, loss = self.study.data, self.study.folds, self.study.setting.loss
        design, overlap, floor = design_of(folds, data), 0.0, 0.0
        if (method := choose_method(self.study.options.interval, design)) is None:
            return None
        if design == "splits":
            trained = sum(len(folds.train(split)) for split in range(folds.count))
            overlap = len(folds.entry_rows) / trained
        if loss.kind in ("mse", "rmse", "mae", "pinball"):
            rounding = 1e-13 * float(np.abs(data.response[:: len(data) // 64 + 1]).mean())
            floor = rounding if loss.quantile else rounding * rounding
        level, unit = self.study.options.level, unit_of(folds, data)
        return Sampling(design, method, loss, level, folds.repeats, unit, overlap, floor)

    @cached_property
    def held_out(self) -> HeldOut:
        """What the predictions are scored against."""
        study, count = self.study, len(self.outcomes)
        compiled = count >= _LONG_SWEEP and count * study.folds.entry_count > COMPILED_FROM
        return HeldOut(study.data, study.folds, study.setting.loss, compiled)

    @cached_property
    def _reducer(self) -> Reducer:
        return Reducer(self.held_out, bundled=len(self.outcomes) >= MANY_CANDIDATES)

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return len(self.study.data)

    @cached_property
    def reduced(self) -> list[tuple[Score | None, Evidence | None]]:
        """Each candidate's score and evidence, from one computation of its losses."""
        own_loss = self.study.setting.loss.function is None  # A user's may not be safe on threads.
        work = own_loss * len(self.outcomes) * self.study.folds.entry_count
        return map_threads(self._reduce, self.outcomes, work)

    def _reduce(self, outcome: OutOfFold) -> tuple[Score | None, Evidence | None]:
        if outcome.failures.keys() - {outcome.whole}:
            return None, None
        losses = self.held_out.losses(outcome.predicted)
        score = self.held_out.score(losses)
        if self.sampling is None or not np.isfinite(score.mean):
            return score, None
        return score, self._reducer.reduce(losses, score, outcome)

    def unit_differences(self, place: int, other: int) -> PowerSums | None:
        """Return the sums of the units' differences in loss between two candidates."""
        return self._reducer.differences(*(self.outcomes[p].predicted for p in (place, other)))

    def name_unit(self, label: int) -> str:
        """Return the name of the row or group that ``PowerSums.largest`` labels so."""
        row, unit = self._reducer.row_of(label), unit_of(self.study.folds, self.study.data)
        if unit == "row":
            return f"row {row:,} (from 0)"
        column = self.study.data.roles.columns()[unit]
        return f"{column} {list_some([self.study.table.frame[column][row]])}"

    @cached_property
    def jackknife_sizes(self) -> Matrix | None:
        """The units in each fold of each repeat; None if the response shaped the folds."""
        data, folds = self.study.data, self.study.folds
        return None if is_stratified(folds, data) else fold_sizes(folds, data)

    def has_design_within(self, small: Formula, big: Formula) -> bool:
        """Return whether ``big`` can reproduce any linear predictor of ``small`` on every row."""
        return has_design_within(small, big, self.study.data.features)

    def actual_over_expected(self, place: int) -> float | None:
        """Return the held-out total over its prediction, for a response that is never negative."""
        held_out, predicted = self.held_out, self.outcomes[place].predicted
        if predicted.ndim > 1 or self._actual is None:
            return None
        expected = float(held_out.weight @ predicted)
        return finite(self._actual / expected) if expected > 0 else None

    @cached_property
    def _actual(self) -> float | None:
        observed = self.held_out.observed
        return float(self.held_out.weight @ observed) if observed.min() >= 0 else None

    def ranking(self, place: int) -> list[float] | None:
        """Return the AUC, or else the Gini, of the folds that have one; None if neither applies."""
        family, predicted = self.study.family, self.outcomes[place].predicted
        if family.power == 0 or predicted.ndim > 1:
            return None
        if self.study.folds.count > _MOST_RANKED_FOLDS:
            return []
        if min(map(len, self.held_out.entries_by_split)) < 2:
            return []
        measure = auc if family.name == "binomial" else gini

        def of_split(split: int) -> float | None:
            at = self.held_out.entries_by_split[split]
            if (own := self._by_split.get(split)) is None:
                own = self.held_out.observed.take(at), self.held_out.weight.take(at)
                if len(self.outcomes) > 1:
                    self._by_split[split] = own
            return measure(own[0], predicted.take(at), own[1])

        found = map_threads(of_split, range(self.study.folds.count), 10 * len(predicted))
        return [value for value in found if value is not None]

    @cached_property
    def _by_split(self) -> dict[int, tuple[Vector, Vector]]:
        """Each split's response and weight, kept when several candidates need them."""
        return {}

    def row_notes(self) -> list[Note]:
        """Return the notes on the rows and on the fits."""
        notes = study_notes(self.study)
        for place, outcome in enumerate(self.outcomes):
            notes += fit_notes(self.study, place, outcome)
        return notes + infinite_notes(self.study, self.held_out, self.outcomes, self.scores)
