"""What each predictor adds to the best model on held-out rows."""

import numpy as np

from outfold.base.errors import Note, list_some
from outfold.base.threads import one_blas_thread
from outfold.inference.differences import differences
from outfold.study.importance import HeldConstant
from outfold.study.scored import ScoredStudy
from outfold.summary.estimates import Estimate, with_difference
from outfold.summary.schema import ImportanceLine, Summary, finite
from outfold.summary.undefined_scores import why_undefined


@one_blas_thread()
def with_importance(summary: Summary, reduced: ScoredStudy | None) -> Summary:
    """Return the summary with the importances, given what ``run_without_predictors`` gave."""
    if reduced is None:
        return summary
    gaps, candidates = _gaps(reduced), reduced.study.candidates
    lines = [
        _line(candidate.name, gaps.get(position, Estimate()), summary["higher_is_better"])
        for position, candidate in enumerate(candidates[1:], 1)
    ]
    lines.sort(key=lambda line: np.inf if line["diff"] is None else -line["diff"])
    return {**summary, "importance": lines, "notes": summary["notes"] + _notes(reduced)}


def _gaps(reduced: ScoredStudy) -> dict[int, Estimate]:
    """Return each finite candidate's difference from the first, all judged at once."""
    loss = reduced.study.setting.loss
    measured = reduced.measured(loss)
    if measured.sampling is None:
        values = {position: loss.finish(score.mean) for position, score in reduced.ranked.items()}
        return {
            position: Estimate(diff=finite(values[position] - values[0])) for position in values
        }
    sums = measured.evidence(0)
    gaps = differences(sums, sums[0], measured.paired(0), measured.sampling, is_picked=False)
    # The models' own margins matter only to a metric that is best at 1, which no loss is.
    return {
        position: with_difference(gap, sums[position], sums[0], loss, margins=0.0)
        for position, gap in gaps.items()
    }


def _line(predictor: str, gap: Estimate, higher_is_better: bool) -> ImportanceLine:
    """Return a predictor's line, in which more is more important whichever way the loss runs."""
    diff, lower, upper = gap.diff, gap.diff_lower, gap.diff_upper
    if higher_is_better:
        diff, lower, upper = (value and -value for value in (diff, upper, lower))
    return ImportanceLine(
        predictor=predictor, diff=diff, diff_lower=lower, diff_upper=upper, verdict=gap.verdict
    )


def _notes(reduced: ScoredStudy) -> list[Note]:
    """Return why any predictor has no importance, and which were held constant."""
    full, *others = reduced.study.candidates
    messages = [] if others else ["It has no predictor to leave out, so it has no importances."]
    for position, candidate in enumerate(others, 1):
        if position not in reduced.ranked:
            cause = "its loss is infinite"
            if position not in reduced.scores:
                cause = why_undefined(reduced, position, reduced.study.setting.loss)
            messages.append(f"There is no importance for {candidate.name!r}. Without it, {cause}.")
    notes = [Note(code="importance", message=message, model=full.name) for message in messages]
    if held := [model.name for model in others if isinstance(model.learner, HeldConstant)]:
        message = (
            f"It cannot be fitted without {list_some(held)}. To measure importance, each such "
            "column was instead held at its median or its most common level."
        )
        notes.append(Note(code="importance", message=message, model=full.name, detail=True))
    return notes
