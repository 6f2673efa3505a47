"""Running a planned study."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from outfold.engine.identity import unknown_part
from outfold.engine.outcome import OutOfFold
from outfold.engine.progress import Monitor
from outfold.engine.run import Engine
from outfold.engine.work_folder import WorkFolder, claim_folder
from outfold.engine.workers import LocalWorkers, Workers
from outfold.options.study import Options
from outfold.study.plan import Study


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


def run_study(study: Study, engine: Engine) -> list[OutOfFold]:
    """Return each candidate's out-of-fold predictions."""
    if engine.folder is not None:
        _tell_what_is_not_saved(study, engine.monitor)
    return engine.run(study.learners, study.data, study.folds, study.setting)


def _tell_what_is_not_saved(study: Study, monitor: Monitor) -> None:
    told = set[str]()
    for place, candidate in enumerate(study.candidates):
        if candidate.parent not in told and (own := unknown_part(candidate.learner, study.setting)):
            told.add(candidate.parent)
            monitor.warn(
                place,
                f"its fits will not be kept for resuming, since there is no telling next time "
                f"whether {own} has changed.",
            )
