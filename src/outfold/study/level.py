"""Whether a lead over a ``given`` model comes from its level, such as a premium's loading."""

from dataclasses import replace

from outfold.data.names import quote_name
from outfold.engine.run import Engine
from outfold.models.given import GivenLearner
from outfold.study.direction import Direction
from outfold.study.estimates import estimates
from outfold.study.schema import ModelSummary, Note, Rebased, Summary
from outfold.study.scored import Run, Scored

_MOST_RIVALS = 12
_LEAST_SHARE = 0.25
"""How much of the best model's lead scaling must remove, for the level to be worth a word."""


def rebased(scored: Scored, summary: Summary) -> Rebased | None:
    """Return how a given model that is behind would fare in balance, if that changes the picture.

    It is the baseline or, without one, the best of the given models that are behind.
    """
    study, models = scored.study, [one for one in summary["models"] if one["cv"] is not None]
    given = next((one for one in models[1:] if _is_at_issue(one, scored)), None)
    if given is None or study.data.classes:
        return None
    rivals = [one["name"] for one in models[: models.index(given)][:_MOST_RIVALS]]
    learner = study.learners[study.place_of(given["name"])]
    assert isinstance(learner, GivenLearner)
    balanced = _beside_rivals(scored, given["name"], replace(learner, rebase=True), rivals)
    found = estimates(balanced.measured(study.setting.loss))[0]
    if 0 not in found or (cv := found[0].value) is None:
        return None
    sign, before = Direction.of(summary).sign, given["cv"] or 0.0
    lead, gain = sign * (before - (models[0]["cv"] or 0.0)), sign * (before - cv)
    beaten_by = [name for at, name in enumerate(rivals, 1) if found[at].verdict == "better"]
    if not gain > _LEAST_SHARE * lead:
        return None
    rate = "" if learner.rate is None else f", rate={str(learner.rate).lower()}"
    text = f"given({quote_name(learner.column)}{rate}, rebase=true)"
    return Rebased(model=given["name"], text=text, cv=cv, beaten_by=beaten_by)


def _is_at_issue(model: ModelSummary, scored: Scored) -> bool:
    study = scored.study
    learner = study.learners[study.place_of(model["name"])]
    is_unscaled = isinstance(learner, GivenLearner) and not learner.rebase
    return is_unscaled and study.options.baseline in (None, model["name"])


def _beside_rivals(scored: Scored, name: str, learner: GivenLearner, rivals: list[str]) -> Scored:
    """Return a study whose first candidate and baseline is ``learner``, followed by the rivals."""
    study, engine = scored.study, Engine()
    candidate = replace(study.candidates[study.place_of(name)], learner=learner)
    indices = [study.place_of(rival) for rival in rivals]
    options = replace(study.options, baseline=name, interval=None)
    outcomes = engine.run([learner], study.rows, study.folds, study.setting)
    outcomes += [scored.outcomes[index] for index in indices]
    twin = study.with_candidates([candidate, *(study.candidates[at] for at in indices)], options)
    coarse = scored.coarse
    if coarse is not None and study.rows.in_memory:
        (first,) = engine.run([learner], study.rows, coarse.folds, study.setting)
        kept = {at: coarse.outcomes.get(index) for at, index in enumerate(indices, 1)}
        coarse = Run(coarse.folds, {0: first} | {at: one for at, one in kept.items() if one})
    return Scored(twin, outcomes, coarse)


def level_notes(summary: Summary) -> list[Note]:
    """Return a note if the level explains only part of a lead. All of it is for the verdict."""
    if (found := summary.get("rebased")) is None or not found["beaten_by"]:
        return []
    message = (
        "Its predictions are out of balance with the outcomes, so the table overstates the other "
        f"models' lead. To compare the shapes alone, write {found['text']}."
    )
    return [Note(code="level", message=message, model=found["model"])]
