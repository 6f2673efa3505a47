"""The study of the best model beside itself without each predictor, on the same rows and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from outfold.base.errors import OutfoldError
from outfold.engine.held_out import HeldOut
from outfold.engine.run import Engine, Monitor
from outfold.models.omitting import HeldConstant, predictors_of, with_constant, without_predictor
from outfold.study.running import run_coarse
from outfold.study.sampling import compares_by_coarse_folds, sampling_of
from outfold.study.scored import ScoredStudy
from outfold.study.study import Study


def check_importance(study: Study) -> None:
    """Refuse ``--importance``, before any fit, if its predictors cannot be left out in turn."""
    if not study.options.importance:
        return
    most = max(len(predictors_of(learner)) for learner in study.learners)
    if not most:
        raise OutfoldError(
            "--importance leaves out each predictor in turn, and no model has a named one. "
            "Remove it."
        )
    study.require_room(study.folds.entry_count, len(study.candidates) + most)
    if study.rows.can_refit:
        return
    for learner in {learner.formulas: learner for learner in study.learners}.values():
        for name in predictors_of(learner):
            if not without_predictor(learner, name).has_fast_route:
                raise OutfoldError(
                    f"On partitioned data, --importance cannot take {name!r} out of a term that "
                    "mixes it with other columns. Make that term a column, or run in memory on a "
                    "sample."
                )


def run_without_predictors(scored: ScoredStudy, engine: Engine) -> ScoredStudy | None:
    """Return the study that ``--importance`` asks for; None if it was not asked, or none is best.

    Its first candidate is the best model, which is not fitted again. Each of the others is named
    for the predictor that it lacks.
    """
    study = scored.study
    if not study.options.importance or (best := next(iter(scored.ranked), None)) is None:
        return None
    full, setting = study.candidates[best], replace(study.setting, metrics=())
    predictors = predictors_of(full.learner)
    engine = replace(engine, monitor=_UnderOneName(engine.monitor, best))
    learners = [full.learner, *(without_predictor(full.learner, name) for name in predictors)]

    def run(positions: Sequence[int]) -> HeldOut:
        return engine.hold_out(learners, study.rows, study.folds, setting, only=positions)

    outcomes = {0: scored.outcomes[best], **run(range(1, len(learners))).outcomes}
    # Only a fit shows that some models need all their columns, as one that keeps five of five does.
    failed = [
        position
        for position, outcome in outcomes.items()
        if not (outcome.is_complete or isinstance(learners[position], HeldConstant))
    ]
    if failed and study.rows.can_refit:
        for position in failed:
            learners[position] = with_constant(full.learner, predictors[position - 1])
        outcomes |= run(failed).outcomes

    candidates = [
        replace(full, name=name, learner=learner)
        for name, learner in zip([full.name, *predictors], learners, strict=True)
    ]
    twin = study.with_candidates(candidates, replace(study.options, baseline=None))
    held_out = replace(scored.held_out, outcomes=outcomes)
    needs_coarse = sampling_of(study, setting.loss) is not None and compares_by_coarse_folds(study)
    return ScoredStudy(twin, held_out, run_coarse(twin, engine, held_out) if needs_coarse else None)


@dataclass(frozen=True)
class _UnderOneName(Monitor):
    """Tells a ``monitor`` of all fits as those of the candidate at one ``position``."""

    monitor: Monitor
    position: int

    def start(self, fits: int) -> None:
        self.monitor.start(fits)

    def advance(self, index: int, fits: int) -> None:
        self.monitor.advance(self.position, fits)

    def warn(self, index: int, message: str) -> None:
        self.monitor.warn(self.position, message)
