"""Asking a model's fast routes for fits, and what becomes of the splits that they decline."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from outfold.base.errors import DataError, FitError, ModelError, OutfoldError
from outfold.base.reasons import Failed, NoFit
from outfold.base.threads import caught_warnings
from outfold.engine.learner import (
    Learner,
    SplitFit,
    SplitResult,
    Splits,
    columns_of,
    needs_rows,
)
from outfold.engine.outcome import REFIT, FitRecord, WorkRecord, distinct_reasons
from outfold.engine.refit import describe_error
from outfold.engine.scoring import Wanted, score_splits


def fast_records(candidates: Sequence[Learner], splits: Splits, wanted: Wanted) -> list[WorkRecord]:
    """Return each candidate's record of one batch of splits, by ``Learner.fit_splits``.

    In memory, a split with no fit is left to be refitted. On partitions it has failed.
    """
    records = [WorkRecord.of_declined()] * len(candidates)
    try:
        results = candidates[0].fit_splits(candidates, splits)
        fits = {position: fit for position, fit in enumerate(results) if isinstance(fit, SplitFit)}
        if fits:
            records = score_splits(columns_of(candidates), splits, fits, wanted)
    except (FitError, DataError, ModelError) as error:
        if not splits.rows.can_refit and not isinstance(error, FitError):
            raise
        results = [Failed(describe_error(error))] * len(splits)  # Refitting reports it by fold.
    unfitted = {
        split: result
        for split, result in zip(splits.batch.splits.tolist(), results, strict=True)
        if not isinstance(result, SplitFit)
    }
    if splits.rows.can_refit:
        reasons = distinct_reasons(unfitted.values())
        return [replace(record, declined=(*record.declined, *reasons)) for record in records]
    failed = {split: FitRecord(failure=needs_rows(no_fit)) for split, no_fit in unfitted.items()}
    return [
        replace(record, splits=splits.batch.splits, fits={**record.fits, **failed})
        for record in records
    ]


def left_out_records(
    candidates: Sequence[Learner], whole: Splits, wanted: Wanted
) -> list[WorkRecord]:
    """Return each candidate's record of the folds that ``Learner.leave_one_out`` can predict.

    ``whole`` is the fit to all rows.
    """
    result = None
    # A common scale needs each fold's fit's predictions of all rows, which this route lacks.
    if not (wanted == "detail" and whole.setting.ranks_across_folds):
        with suppress(OutfoldError):  # The next route meets the error again, and reports it.
            result = candidates[0].leave_one_out(candidates, whole, with_whole=wanted == "detail")
    if result is None:
        return [WorkRecord.of_declined()] * len(candidates)
    if isinstance(result, NoFit):
        return [WorkRecord.of_declined([result])] * len(candidates)
    return list(result)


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
        elif splits.rows.can_refit:
            train, setting = splits.training(position)
            with suppress(FitError), caught_warnings() as caught:
                fit = learner.fit(train.sample, setting)
                results[position] = SplitFit([fit], REFIT, warnings=tuple(caught), declined=result)
    return results
