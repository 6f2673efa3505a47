"""Running a planned study."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from outfold.engine.identity import unknown_part
from outfold.engine.progress import Monitor
from outfold.engine.run import Engine
from outfold.engine.work_folder import WorkFolder, claim_folder
from outfold.engine.workers import LocalWorkers, Workers
from outfold.errors import OutfoldError
from outfold.models.given import fits_nothing
from outfold.options.study import Options
from outfold.stats.loss import Loss
from outfold.stats.methods import choose_method
from outfold.stats.ranking import MOST_RANKED_FOLDS, Ranking
from outfold.stats.units import design_of
from outfold.study.auxiliary import nested_fold_count, run_coarse, run_nested
from outfold.study.plan import Study
from outfold.study.scored import Scored, sampling_of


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
            from outfold.engine.cluster import connect
            from outfold.engine.dask_workers import DaskWorkers

            workers = DaskWorkers(stack.enter_context(connect(options.dask, options.jobs)))
        yield Engine(workers, monitor, folder)


def check_inference(study: Study) -> None:
    """Refuse, before any fit, an interval or a metric that does not cover the design."""
    folds = study.folds
    for metric in (study.setting.loss, *study.setting.metrics):
        # Predictions that no fold has shaped can be ranked all together.
        is_pooled = isinstance(metric, Ranking) and all(map(fits_nothing, study.learners))
        has_single_rows = folds.kind == "loo" and folds.count == study.rows.size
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


def run_study(study: Study, engine: Engine) -> Scored:
    """Return the study with every fit that its result needs."""
    if engine.folder is not None and study.rows.in_memory:
        _tell_what_is_not_saved(study, engine.monitor)
    outcomes = engine.run(study.learners, study.rows, study.folds, study.setting)
    if (sampling := sampling_of(study, study.setting.loss)) is None:
        return Scored(study, outcomes)
    complete = [index for index, outcome in enumerate(outcomes) if outcome.is_complete]
    nested = (
        run_nested(study, engine, complete, sampling.method.repeats)
        if sampling.method.repeats
        else None
    )
    return Scored(study, outcomes, run_coarse(study, engine, outcomes), nested)


def _tell_what_is_not_saved(study: Study, monitor: Monitor) -> None:
    told = set[str]()
    for index, candidate in enumerate(study.candidates):
        if candidate.parent not in told and (
            part := unknown_part(candidate.learner, study.setting)
        ):
            told.add(candidate.parent)
            monitor.warn(
                index,
                f"its fits will not be kept for resuming, since there is no telling next time "
                f"whether {part} has changed.",
            )
