"""What a result says of a time to an event: its horizon, and whether its censoring looks fair."""

from dataclasses import replace

import numpy as np

from outfold.base.errors import Note, list_some
from outfold.data.columns import rank_values
from outfold.data.follow_up import FollowUp
from outfold.engine.learner import columns_of
from outfold.learners.external.inputs import STAND_IN
from outfold.learners.selection.screen import associations
from outfold.solvers.objective import COX
from outfold.study.study import Study
from outfold.summary.schema import FollowUpSummary
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name

# So high a normal score comes by chance in one predictor of 300,000. Among so many censored rows,
# it takes a hazard ratio of about 1.17 for a standard deviation, which is enough to matter.
_PLAIN_SCORE, _MOST_CENSORED = 4.5, 1_000
_FEWEST_CENSORED = 30  # With fewer, that score is far from normal.


def follow_up_summary(study: Study) -> FollowUpSummary | None:
    """Return the horizon and the counts by then, if the response is a time to an event."""
    if (follow_up := study.data.target.follow_up) is None:
        return None
    return FollowUpSummary(
        response=str(study.context.survival),
        at=follow_up.horizon,
        events=int(follow_up.outcomes.sum()),
        censored=int(follow_up.is_lost.sum()),
    )


def censoring_notes(study: Study) -> list[Note]:
    """Return a note if some predictors plainly tell which rows are censored before the horizon."""
    data, columns = study.data, [name for name in columns_of(study.learners) if name != STAND_IN]
    if (follow_up := data.target.follow_up) is None or not columns:
        return []
    if (censored := int(follow_up.is_lost.sum())) < _FEWEST_CENSORED:
        return []
    # Censoring takes the event's place. At one time it comes after the events.
    times = 2.0 * rank_values(follow_up.time)[1] + (follow_up.event == 0)
    reverse = FollowUp(times, follow_up.is_lost.astype(np.float64), follow_up.weight, times.max())
    rows = np.random.default_rng(0).random(len(data)) < _MOST_CENSORED / censored
    sample = replace(data, target=replace(data.target, follow_up=reverse)).take(
        np.flatnonzero(rows)
    )
    formula = Formula(data.roles.response, tuple((Name(name),) for name in columns))
    scores = associations(formula, COX, sample)
    if not (
        plain := [columns[term] for term in np.argsort(-scores) if scores[term] > _PLAIN_SCORE]
    ):
        return []
    message = (
        f"Censoring before the horizon depends on {list_some(plain)}. The scores assume that it "
        "does not, so they may be biased, as may the fit of any model but Cox's. An earlier --at "
        "depends less on that assumption."
    )
    return [Note(code="dependent_censoring", message=message)]
