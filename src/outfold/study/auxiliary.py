"""The further fits that some statistics need, beyond those on the study's own folds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from outfold.arrays import totals_by
from outfold.data.dataset import Dataset
from outfold.engine.outcome import OutOfFold
from outfold.engine.run import Engine
from outfold.folds.assign import Units
from outfold.folds.shuffled import KFold
from outfold.linear.glm import GlmLearner
from outfold.stats.jackknife import is_stratified
from outfold.stats.loss import Loss
from outfold.stats.metric import Forecast
from outfold.stats.nested import NestedSums, PairsOut
from outfold.stats.units import unit_codes
from outfold.study.plan import Study
from outfold.study.scored import Run, compares_by_coarse_folds

FOLDS = 10
_MOST_ENTRIES = 5e7
_MOST_CELLS_FOR_A_SECOND_RUN = 10_000_000


def has_jackknife(study: Study, index: int) -> bool:
    """Return whether leaving out folds can give a model's coefficients standard errors."""
    learner = study.candidates[index].learner
    return isinstance(learner, GlmLearner) and learner.is_plain and study.folds.exhaustive


def own_folds_serve(study: Study, outcome: OutOfFold) -> bool:
    """Return whether every fold's fit was kept, from folds that the response did not shape."""
    kept = len(outcome.fitted) + len(outcome.failures) > outcome.whole
    return kept and not (study.rows.in_memory and is_stratified(study.folds, study.data))


def run_coarse(study: Study, engine: Engine, outcomes: Sequence[OutOfFold]) -> Run | None:
    """Return a run on ten unstratified folds, of the models whose statistics need one.

    Those folds do not depend on the seed, so neither does a verdict under leave-one-out.
    """
    complete = [index for index, outcome in enumerate(outcomes) if outcome.is_complete]

    def for_jackknife(index: int) -> bool:
        cells = len(study.data) * (len(study.learners[index].formulas[0].terms) + 1)
        too_long = outcomes[index].method == "leverage" and cells > _MOST_CELLS_FOR_A_SECOND_RUN
        return (
            has_jackknife(study, index)
            and not too_long
            and not own_folds_serve(study, outcomes[index])
        )

    compared = len(complete) > 1 and compares_by_coarse_folds(study)
    wanted = complete if compared else [*filter(for_jackknife, complete)]
    if not wanted or not study.rows.in_memory:
        return None
    if compared and all(_is_coarse_already(study, outcomes[index]) for index in wanted):
        return Run(study.folds, {index: outcomes[index] for index in wanted})
    data = _to_split(study)
    folds = KFold(min(FOLDS, Units.of(data).count), stratify=False).realise(data, 0)
    found = engine.run(
        [study.learners[index] for index in wanted], study.rows, folds, study.setting
    )
    return Run(folds, dict(zip(wanted, found, strict=True)))


def _is_coarse_already(study: Study, outcome: OutOfFold) -> bool:
    """Return whether new folds would only repeat these fits, as when a few sites are left out."""
    return study.folds.count <= FOLDS and outcome.table(study.setting.loss) is not None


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
    study: Study, engine: Engine, indices: Sequence[int], repeats: int
) -> dict[int, NestedSums]:
    """Return the sums of nested cross-validation, for the candidates whose fits all succeed."""
    data, loss, count = _to_split(study), study.setting.loss, nested_fold_count(study)
    assert isinstance(loss, Loss)
    codes = unit_codes(study.folds, data, slice(None))
    weights = data.weight if codes is None else totals_by(codes, data.weight)
    a_row = np.arange(len(data)) if codes is None else np.unique(codes, return_index=True)[1]
    sums = {index: NestedSums(count, len(weights)) for index in indices}
    observed = np.tile(data.response, count)
    for repeat in range(repeats):
        folds = KFold(count, stratify=False).realise(data, study.setting.for_fold(repeat, 0).seed)
        pairs = PairsOut.of(folds.partitions[0])
        for index, forecast in _pair_forecasts(study, engine, pairs, list(sums)):
            if forecast is not None:
                totals = loss.losses(observed, forecast).reshape(count, -1) * data.weight
            if forecast is None or not np.isfinite(totals).all():
                del sums[index]
                continue
            if codes is not None:
                totals = np.array([np.bincount(codes, line) for line in totals])
            with np.errstate(all="ignore"):
                sums[index].add(totals, weights, pairs.labels[a_row])
    return sums


def _pair_forecasts(
    study: Study, engine: Engine, pairs: PairsOut, indices: Sequence[int]
) -> Iterator[tuple[int, Forecast | None]]:
    """Yield each candidate's forecast, in the order in which ``PairsOut.arrange`` lays it out."""
    step = max(int(_MOST_ENTRIES / (len(study.data) * len(pairs.fit_lacking))), 1)
    order = (
        pairs.arrange(np.arange(pairs.folds.entry_count, dtype=np.float64)).ravel().astype(np.intp)
    )
    for start in range(0, len(indices), step):
        some = indices[start : start + step]
        outcomes = engine.run(
            [study.learners[index] for index in some],
            study.rows,
            pairs.folds,
            study.setting,
            "predictions",
        )
        for index, outcome in zip(some, outcomes, strict=True):
            yield index, None if outcome.failures else outcome.forecast.take(order)
