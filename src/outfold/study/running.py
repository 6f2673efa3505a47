"""Running a planned study, and the further fits that intervals and learning curves need."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Vector, totals_by
from outfold.base.errors import OutfoldError
from outfold.data.dataset import Dataset
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import Learner
from outfold.engine.outcome import OutOfFold
from outfold.engine.refit import LocalWorkers, Workers
from outfold.engine.resuming import WorkFolder, claim_folder, unknown_part
from outfold.engine.run import Engine, Monitor
from outfold.folds.design import OVERLAPPING_SPLITS
from outfold.folds.folds import Folds, Partition
from outfold.folds.scheme import SamplingUnits
from outfold.folds.shuffled import KFold
from outfold.inference.entries import design_of, unit_codes
from outfold.inference.intervals import choose_method
from outfold.inference.jackknife import is_stratified
from outfold.inference.nested_cv import NestedSums, PairsOut
from outfold.learners.fixed import fixed_parts
from outfold.learners.linear.glm import GlmLearner
from outfold.metrics.loss import Loss
from outfold.metrics.metric import Forecast
from outfold.metrics.ranking import MOST_RANKED_FOLDS, Ranking
from outfold.models.given import fits_nothing
from outfold.options.study import Options
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study, compares_by_coarse_folds, sampling_of

FOLDS = 10  # Of the coarse run, and at most of a nested one.
_MOST_ENTRIES = 5e7  # Predictions that a nested run holds at once: 400 MB.
_MOST_CELLS_FOR_A_SECOND_RUN = 10_000_000
"""Rows times terms. Past this, ten more fits are not added to a leave-one-out that took one."""
_TRAIN, _HELD_OUT, _UNUSED = 0, 1, 2  # The label of a row in one split.


def claim_out(options: Options) -> AbstractContextManager[WorkFolder | None]:
    """Hold the saved run's folder, if the options name one."""
    return nullcontext() if options.out is None else claim_folder(options.out)


@contextmanager
def open_engine(
    study: Study, monitor: Monitor, folder: WorkFolder | None = None
) -> Iterator[Engine]:
    """Yield the engine that the study's options ask for, and then close any cluster it started."""
    options = study.options
    with ExitStack() as stack:
        workers: Workers = LocalWorkers(options.jobs)
        if options.dask is not None:
            from outfold.engine.dask_workers import DaskWorkers, connect

            workers = DaskWorkers(stack.enter_context(connect(options.dask, options.jobs)))
        yield Engine(workers, monitor, folder)


def check_inference(study: Study) -> None:
    """Refuse, before any fit, an interval or a metric that does not cover the design."""
    folds = study.folds
    for metric in (study.setting.loss, *study.setting.metrics):
        # Predictions that no fold has shaped can be ranked all together.
        is_pooled = isinstance(metric, Ranking) and all(map(fits_nothing, study.learners))
        has_single_rows = folds.design.leaves_one_out and folds.count == study.rows.size
        if not metric.scores_single_rows and (
            folds.count > MOST_RANKED_FOLDS or (has_single_rows and not is_pooled)
        ):
            raise OutfoldError(
                f"{metric} compares rows within a fold, and these folds hold too few. Use --folds "
                "10, or another metric."
            )
    if study.options.interval is None:
        return
    method = choose_method(study.options.interval, design_of(folds, study.data))
    if method is not None and method.repeats and not isinstance(study.setting.loss, Loss):
        raise OutfoldError(
            f"--interval {method.name} needs a loss for each row, which {study.setting.loss} is "
            "not. Leave it out."
        )
    if method is not None and method.repeats and nested_fold_count(study) < 3:
        raise OutfoldError(
            f"--interval {method.name} leaves out pairs of folds, so it needs at least 3 folds, "
            "with two rows or groups in each. Use more folds, or --interval hall."
        )


def run_study(study: Study, engine: Engine) -> ScoredStudy:
    """Return the study with every fit that its result needs."""
    if engine.folder is not None and study.rows.keeps_predictions:
        _tell_what_is_not_saved(study, engine.monitor)
    held_out = engine.hold_out(study.learners, study.rows, study.folds, study.setting)
    if (sampling := sampling_of(study, study.setting.loss)) is None:
        return ScoredStudy(study, held_out)
    nested = None
    if sampling.method.repeats:
        nested = run_nested(study, engine, held_out.complete, sampling.method.repeats)
    return ScoredStudy(study, held_out, run_coarse(study, engine, held_out), nested)


def _tell_what_is_not_saved(study: Study, monitor: Monitor) -> None:
    told = set[str]()
    for index, candidate in enumerate(study.candidates):
        if _only_adjusts_finished_models(candidate.learner):
            continue
        if candidate.parent not in told and (
            part := unknown_part(candidate.learner, study.setting)
        ):
            told.add(candidate.parent)
            monitor.warn(
                index,
                f"its fits will not be kept for resuming, since there is no telling next time "
                f"whether {part} has changed.",
            )


def _only_adjusts_finished_models(learner: Learner) -> bool:
    """Return whether every formula is a finished model's, so that there is little to resume."""
    finished = {formula for part in fixed_parts(learner) for formula in part.formulas}
    return bool(finished) and finished.issuperset(learner.formulas)


def has_jackknife(study: Study, index: int) -> bool:
    """Return whether leaving out folds can give a model's coefficients standard errors."""
    learner = study.candidates[index].learner
    return isinstance(learner, GlmLearner) and learner.is_plain and study.folds.exhaustive


def own_folds_serve(study: Study, outcome: OutOfFold) -> bool:
    """Return whether every fold's fit was kept, from folds that the response did not shape."""
    kept = len(outcome.fitted) + len(outcome.failures) > outcome.whole
    return kept and not is_stratified(study.folds, study.data)


def run_coarse(study: Study, engine: Engine, held_out: HeldOut) -> HeldOut | None:
    """Return a run on ten unstratified folds, of the models whose statistics need one.

    Those folds do not depend on the seed, so neither does a verdict under leave-one-out.
    """
    complete, outcomes = held_out.complete, held_out.outcomes

    def needs_jackknife_folds(index: int) -> bool:
        cells = len(study.data) * (len(study.learners[index].formulas[0].terms) + 1)
        too_long = outcomes[index].method == "leverage" and cells > _MOST_CELLS_FOR_A_SECOND_RUN
        return (
            has_jackknife(study, index)
            and not too_long
            and not own_folds_serve(study, outcomes[index])
        )

    compared = len(complete) > 1 and compares_by_coarse_folds(study)
    wanted = complete if compared else [*filter(needs_jackknife_folds, complete)]
    if not wanted or not study.rows.can_refit:
        return None
    if compared and all(_is_coarse_already(study, outcomes[index]) for index in wanted):
        return held_out.only(wanted)
    data = _to_split(study)
    folds = KFold(min(FOLDS, SamplingUnits.of(data).count), stratify=False).realise(data, 0)
    return engine.hold_out(study.learners, study.rows, folds, study.setting, only=wanted)


def _is_coarse_already(study: Study, outcome: OutOfFold) -> bool:
    """Return whether new folds would only repeat these fits, as when a few sites are left out."""
    return study.folds.count <= FOLDS and outcome.table(study.setting.loss) is not None


def _to_split(study: Study) -> Dataset:
    """Return the rows to deal into new folds. Times stay whole unless the user's folds cut them."""
    data, count = study.data, study.folds.count // study.folds.repeats
    if data.time is not None and SamplingUnits.of(data).count < count:
        return replace(data, time=None)
    return data


def run_beside_rivals(
    scored: ScoredStudy, name: str, learner: Learner, rivals: Sequence[str]
) -> ScoredStudy:
    """Return a study whose first candidate and baseline is ``learner``, followed by the rivals.

    It takes the place of the candidate ``name``. The rivals are not fitted again.
    """
    study, engine = scored.study, Engine()
    candidate = replace(study.candidates[study.place_of(name)], learner=learner)
    indices = [study.place_of(rival) for rival in rivals]
    candidates = [candidate, *(study.candidates[index] for index in indices)]
    twin = study.with_candidates(candidates, replace(study.options, baseline=name, interval=None))

    def beside(run: HeldOut) -> HeldOut:
        first = engine.hold_out([learner], study.rows, run.folds, study.setting)
        return first.followed_by(run, indices)

    coarse = scored.coarse
    return ScoredStudy(twin, beside(scored.held_out), None if coarse is None else beside(coarse))


def nested_fold_count(study: Study) -> int:
    """Return the study's number of folds, at most ten, lowered until each holds two units."""
    units = SamplingUnits.of(_to_split(study)).count
    return min(study.folds.count // study.folds.repeats, FOLDS, units // 2)


def run_nested(
    study: Study, engine: Engine, indices: Sequence[int], repeats: int
) -> dict[int, NestedSums]:
    """Return the sums of nested cross-validation, for the candidates whose fits all succeed."""
    data, loss, count = _to_split(study), study.setting.loss, nested_fold_count(study)
    assert isinstance(loss, Loss)
    codes = unit_codes(study.folds, data, slice(None))
    weights = data.weight if codes is None else totals_by(codes, data.weight)
    first_rows = np.arange(len(data)) if codes is None else np.unique(codes, return_index=True)[1]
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
                sums[index].add(totals, weights, pairs.labels[first_rows])
    return sums


def _pair_forecasts(
    study: Study, engine: Engine, pairs: PairsOut, indices: Sequence[int]
) -> Iterator[tuple[int, Forecast | None]]:
    """Yield each candidate's forecast, in the order in which ``PairsOut.arrange`` lays it out."""
    step = max(int(_MOST_ENTRIES / (len(study.data) * len(pairs.fit_lacking))), 1)
    entries = np.arange(pairs.folds.entry_count, dtype=np.float64)
    order = pairs.arrange(entries).ravel().astype(np.intp)
    for start in range(0, len(indices), step):
        batch = indices[start : start + step]
        held_out = engine.hold_out(
            study.learners, study.rows, pairs.folds, study.setting, "predictions", only=batch
        )
        for index, outcome in held_out.outcomes.items():
            yield index, None if outcome.failures else outcome.forecast.take(order)


def thinned_folds(study: Study, share: float) -> Folds:
    """Return the study's splits, each training on a random share of its rows or whole groups.

    Within a split, a smaller share's rows are among those of every larger one.
    """
    folds, partitions = study.folds, []
    window = np.array([[_TRAIN, _HELD_OUT, _HELD_OUT, _UNUSED]])
    for split in range(folds.count):
        train = folds.train(split)
        codes = unit_codes(folds, study.data, train)
        count = len(train) if codes is None else int(codes.max()) + 1
        order = np.random.default_rng([study.options.seed, split, 1]).permutation(count)
        kept = order < max(round(share * count), 1)
        labels = np.full(len(study.data), _UNUSED, dtype=np.int8)
        labels[train[kept if codes is None else kept[codes]]] = _TRAIN
        labels[folds.held_out(split)] = _HELD_OUT
        partitions.append(Partition(labels, 1, window))
    return Folds(tuple(partitions), OVERLAPPING_SPLITS, f"{share:g} of {folds.scheme}")


def run_thinned(study: Study, engine: Engine, share: float) -> tuple[float, HeldOut]:
    """Return the mean number of training rows, and the outcomes as entries of the study's folds."""
    folds = study.folds
    thinned = folds if share == 1 else thinned_folds(study, share)
    held_out = engine.hold_out(study.learners, study.rows, thinned, study.setting)
    if thinned is not folds:
        entries = np.arange(folds.entry_count)
        by_split = [entries[folds.entries(split)[1]] for split in range(folds.count)]
        order = np.argsort(np.concatenate(by_split))
        for outcome in held_out.outcomes.values():
            outcome.forecast = outcome.forecast.take(order)
    size = float(np.mean([len(thinned.train(split)) for split in range(folds.count)]))
    return size, replace(held_out, folds=folds)


def error_per_inverse_size(rows: Sequence[float], losses: Vector) -> float | None:
    """Return b in ``loss = a + b / rows``, fitted to the larger sizes; None without two of them.

    That is how a parametric model's expected loss falls, once it has many rows per parameter.
    """
    sizes = np.asarray(rows)
    used = np.isfinite(losses) & (sizes >= 0.3 * sizes.max())
    used[:-2] &= np.abs(losses[:-2]) <= 2 * abs(losses[-1])  # Wild fits are off that curve.
    if len(np.unique(sizes[used])) < 2:
        return None
    inverse = 1 / sizes[used] - np.mean(1 / sizes[used])
    return float(inverse @ losses[used] / (inverse @ inverse))
