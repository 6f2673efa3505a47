"""What a result says of a time to an event: its horizon, and doubts on its units and censoring."""

from dataclasses import replace

import numpy as np

from outfold.base.errors import Note, list_some
from outfold.data.columns import rank_values
from outfold.data.target import FollowUp
from outfold.engine.learner import columns_of
from outfold.learners.external.inputs import STAND_IN
from outfold.learners.selection.screen import associations
from outfold.solvers.objective import COX
from outfold.study.spec import SAVED
from outfold.study.study import Study
from outfold.summary.schema import FollowUpSummary
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name

# So high a normal score comes by chance in one predictor of 300,000. Among so many censored rows,
# it takes a hazard ratio of about 1.17 for a standard deviation, which is enough to matter.
_PLAIN_SCORE, _MOST_CENSORED = 4.5, 1_000
_FEWEST_CENSORED = 30  # With fewer, that score is far from normal.
_OTHER_UNIT = 10  # Times differ by more between days, months and years. Studies' lengths seldom do.
_FEWEST_EVENTS = 10  # The usual least for one predictor, let alone for judging a model.
UNUSUAL_FOLLOW_UP = "unusual_follow_up"


def follow_up_summary(study: Study) -> FollowUpSummary | None:
    """Return the horizon and the counts by then, if the response is a time to an event."""
    if (follow_up := study.data.target.follow_up) is None:
        return None
    return FollowUpSummary(
        response=str(study.context.survival),
        at=follow_up.horizon,
        events=int(follow_up.outcomes.sum()),
        censored=int(follow_up.is_lost.sum()),
        longest=float(follow_up.time.max()),
    )


def follow_up_notes(study: Study) -> list[Note]:
    """Return notes on a horizon or a time that may be in another unit, and on the censoring."""
    follow_up, promise, notes = study.data.target.follow_up, study.spec.promise, []
    assert follow_up is not None
    name, longest = study.data.roles.duration, follow_up.time.max()
    early, events = int(follow_up.outcomes.sum()), int(follow_up.event.sum())
    if early < _FEWEST_EVENTS and longest > _OTHER_UNIT * follow_up.horizon:
        message = (
            f"Only {early} of the {events:,} events came by the horizon, which is too few to judge "
            f"by. Check that --at is in the units of {name!r}, which runs to {longest:,g}."
        )
        notes.append(Note(code="early_horizon", message=message))
    then = None if promise is None else promise.longest_time
    if then is not None and max(then / longest, longest / then) > _OTHER_UNIT:
        message = (
            f"The time {name!r} runs to {longest:,g} here, and ran to {then:,g} in the rows that "
            "it was fitted to. If its unit has changed, convert it."
        )
        notes.append(Note(code=UNUSUAL_FOLLOW_UP, message=message, model=SAVED))
    return notes + _censoring_notes(study, follow_up)


def _censoring_notes(study: Study, follow_up: FollowUp) -> list[Note]:
    """Return a note if some predictors plainly tell which rows are censored before the horizon."""
    data, columns = study.data, [name for name in columns_of(study.learners) if name != STAND_IN]
    if not columns or (censored := int(follow_up.is_lost.sum())) < _FEWEST_CENSORED:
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
