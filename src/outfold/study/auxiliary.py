"""The further fits that some statistics need, beyond those on the study's own folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from outfold.arrays import Matrix, totals_by
from outfold.data.dataset import Dataset
from outfold.engine.outcome import OutOfFold
from outfold.engine.run import Engine
from outfold.folds.assign import Units
from outfold.folds.folds import Folds
from outfold.folds.shuffled import KFold
from outfold.stats.nested import NestedSums, PairsOut
from outfold.stats.scores import HeldOut
from outfold.stats.sums import SplitSums
from outfold.stats.units import unit_codes
from outfold.study.pair_fits import LeastSquaresPairs
from outfold.study.plan import Study

FOLDS = 10
_MOST_ENTRIES = 5e7


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """A run on ten unstratified folds, or as many as there can be. Each model is run once."""

    study: Study
    engine: Engine
    outcomes: dict[int, OutOfFold] = field(default_factory=dict)

    @cached_property
    def folds(self) -> Folds:
        """The folds."""
        data = _to_split(self.study)
        scheme = KFold(min(FOLDS, Units.of(data).count), stratify=False)
        return scheme.realise(data, self.study.options.seed)

    def run(self, places: Sequence[int]) -> list[OutOfFold]:
        """Return the outcomes of the candidates at ``places``."""
        study = self.study
        if new := [place for place in places if place not in self.outcomes]:
            learners = [study.candidates[place].learner for place in new]
            found = self.engine.run(learners, study.data, self.folds, study.setting)
            self.outcomes.update(zip(new, found, strict=True))
        return [self.outcomes[place] for place in places]

    def split_sums(self, places: Sequence[int]) -> Iterator[SplitSums]:
        """Yield each candidate's losses by fold, which are not finite where a fit failed."""
        held_out = HeldOut(self.study.data, self.folds, self.study.setting.loss)
        for outcome in self.run(places):
            means = np.full(self.folds.count, np.nan)
            if not outcome.failures.keys() - {outcome.whole}:
                means = held_out.score(held_out.losses(outcome.predicted)).by_split
            yield SplitSums(held_out.split_weights, means * held_out.split_weights)


def _to_split(study: Study) -> Dataset:
    """Return the rows to deal into new folds. Times stay whole unless the user's folds cut them."""
    data, count = study.data, study.folds.count // study.folds.repeats
    if data.time is not None and Units.of(data).count < count:
        return replace(data, time=None)
    return data


def nested_fold_count(study: Study) -> int:
    """Return the study's number of folds, at most ten, lowered until each holds two units."""
    units = Units.of(_to_split(study)).count
    return min(study.folds.count // study.folds.repeats, FOLDS, units // 2)


def run_nested(
    study: Study, engine: Engine, places: Sequence[int], repeats: int
) -> dict[int, NestedSums]:
    """Return the sums of nested cross-validation, for the candidates whose fits all succeed."""
    data, loss, count = _to_split(study), study.setting.loss, nested_fold_count(study)
    codes = unit_codes(study.folds, data, slice(None))
    weights = data.weight if codes is None else totals_by(codes, data.weight)
    a_row = np.arange(len(data)) if codes is None else np.unique(codes, return_index=True)[1]
    sums = {place: NestedSums(count, len(weights)) for place in places}
    fast = {
        p: LeastSquaresPairs.of(study.candidates[p].learner, data, study.setting) for p in places
    }
    observed = np.tile(data.response, count)
    for repeat in range(repeats):
        folds = KFold(count, stratify=False).realise(data, study.setting.for_fold(repeat, 0).seed)
        pairs = PairsOut.of(folds.partitions[0])
        for place, table in _pair_predictions(study, engine, pairs, {p: fast[p] for p in sums}):
            if table is not None:
                losses = loss.per_row(observed, table.reshape(len(observed), *table.shape[2:]))
                totals = losses.reshape(count, -1) * data.weight
            if table is None or not np.isfinite(totals).all():
                del sums[place]
                continue
            if codes is not None:
                totals = np.array([np.bincount(codes, own) for own in totals])
            with np.errstate(all="ignore"):
                sums[place].add(totals, weights, pairs.labels[a_row])
    return sums


def _pair_predictions(
    study: Study, engine: Engine, pairs: PairsOut, fast: dict[int, LeastSquaresPairs | None]
) -> Iterator[tuple[int, Matrix | None]]:
    """Yield each candidate's predictions, as ``PairsOut.arrange`` lays them out."""
    others = []
    for place, own in fast.items():
        if own is not None and (table := own.predict(pairs)) is not None:
            yield place, table
        else:
            others.append(place)
    step = max(int(_MOST_ENTRIES / (len(study.data) * len(pairs.fit_lacking))), 1)
    for start in range(0, len(others), step):
        places = others[start : start + step]
        learners = [study.candidates[place].learner for place in places]
        outcomes = engine.run(learners, study.data, pairs.folds, study.setting, detail=False)
        for place, outcome in zip(places, outcomes, strict=True):
            yield place, None if outcome.failures else pairs.arrange(outcome.predicted)
