"""Whether a lead over a ``given`` model comes from its level, such as a premium's loading."""

from dataclasses import replace

from outfold.base.errors import Note
from outfold.data.names import quote_name
from outfold.models.given import GivenLearner
from outfold.study.running import run_beside_rivals
from outfold.study.scored import ScoredStudy
from outfold.summary.estimates import estimates
from outfold.summary.schema import ModelSummary, Rebased, Summary
from outfold.summary.wording import Direction

_MOST_RIVALS = 12  # Bounds the paired comparisons that are made again.
_LEAST_SHARE = 0.25
"""How much of the best model's lead scaling must remove, for the level to be worth a word."""


def rebased(scored: ScoredStudy, summary: Summary) -> Rebased | None:
    """Return how a given model that is behind would fare in balance, if that changes the picture.

    It is the baseline or, without one, the best of the given models that are behind.
    """
    study, models = scored.study, [model for model in summary["models"] if model["cv"] is not None]
    given = next((model for model in models[1:] if _is_at_issue(model, scored)), None)
    if given is None or study.data.classes:
        return None
    rivals = [model["name"] for model in models[: models.index(given)][:_MOST_RIVALS]]
    learner = study.learners[study.place_of(given["name"])]
    assert isinstance(learner, GivenLearner)
    balanced = run_beside_rivals(scored, given["name"], replace(learner, rebase=True), rivals)
    after = estimates(balanced.measured(study.setting.loss))[0]
    if 0 not in after or (cv := after[0].value) is None:
        return None
    sign, before = Direction.of(summary).sign, given["cv"] or 0.0
    lead, gain = sign * (before - (models[0]["cv"] or 0.0)), sign * (before - cv)
    beaten_by = [
        name for position, name in enumerate(rivals, 1) if after[position].verdict == "better"
    ]
    if not gain > _LEAST_SHARE * lead:
        return None
    rate = "" if learner.rate is None else f", rate={str(learner.rate).lower()}"
    text = f"given({quote_name(learner.column)}{rate}, rebase=true)"
    return Rebased(model=given["name"], text=text, cv=cv, beaten_by=beaten_by)


def _is_at_issue(model: ModelSummary, scored: ScoredStudy) -> bool:
    """Return whether a model is given and unscaled, and no other is named as the baseline."""
    study = scored.study
    learner = study.learners[study.place_of(model["name"])]
    is_unscaled = isinstance(learner, GivenLearner) and not learner.rebase
    return is_unscaled and study.options.baseline in (None, model["name"])


def level_notes(summary: Summary) -> list[Note]:
    """Return a note if the level explains only part of a lead. All of it is for the verdict."""
    if (balanced := summary.get("rebased")) is None or not balanced["beaten_by"]:
        return []
    message = (
        "Its total is out of balance with the actual total, so the table overstates the other "
        f"models' lead. To compare the models at the same overall level, write {balanced['text']}."
    )
    return [Note(code="level", message=message, model=balanced["model"])]
