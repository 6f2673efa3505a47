"""Asking a model's fast routes for fits, and what becomes of the splits that they decline."""

from collections.abc import Sequence
from contextlib import suppress

from outfold.base.errors import FitError
from outfold.base.reasons import Failed
from outfold.base.threads import caught_warnings
from outfold.engine.learner import Learner, SplitFit, SplitResult, Splits
from outfold.engine.outcome import REFIT


def fit_or_refit(learners: Sequence[Learner], splits: Splits) -> list[SplitResult]:
    """Return each split's fit of its own learner. The learners share one batch key.

    It serves a wrapper that has already made a choice in each split. A declined split is refitted
    at once if its rows are in memory, since the fold loop would make the choice again.
    """
    candidates = list(dict.fromkeys(learners))
    try:
        results = candidates[0].fit_splits(candidates, splits)
    except FitError as error:
        results = [Failed(str(error))] * len(splits)
    for position, (learner, result) in enumerate(zip(learners, results, strict=True)):
        if isinstance(result, SplitFit):
            results[position] = result.only(candidates.index(learner))
        elif splits.rows.in_memory:
            train, setting = splits.training(position)
            with suppress(FitError), caught_warnings() as caught:
                fit = learner.fit(train.sample, setting)
                results[position] = SplitFit([fit], REFIT, warnings=tuple(caught), declined=result)
    return results
