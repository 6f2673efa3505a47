"""Running a planned study."""

from outfold.engine.outcome import OutOfFold
from outfold.engine.progress import Monitor
from outfold.engine.run import Engine
from outfold.engine.workers import LocalWorkers
from outfold.study.plan import Study


def make_engine(study: Study, monitor: Monitor) -> Engine:
    """Return the engine that the study's options ask for."""
    return Engine(LocalWorkers(study.options.jobs), monitor)


def run_study(study: Study, engine: Engine) -> list[OutOfFold]:
    """Return each candidate's out-of-fold predictions."""
    return engine.run(study.learners, study.data, study.folds, study.setting)
