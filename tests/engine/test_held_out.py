"""One function makes held-out predictions, and a route's reasons reach the record by their type."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import outfold as of
from outfold.base.errors import FitError
from outfold.base.reasons import Declined, Failed
from outfold.engine.learner import Splits, WrappingLearner, needs_rows
from outfold.engine.run import Engine, fit_or_refit


def finished_study(folds=5):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 40))
    data = pl.DataFrame({"y": x + noise, "x": x, "z": z})
    return of.cross_validate(["y ~ x", "y ~ z", "y ~ x + z"], data, folds=folds).scored


def hold_out(study, *arguments, learners=None, **keywords):
    return Engine().hold_out(
        learners or study.learners, study.rows, study.folds, study.setting, *arguments, **keywords
    )


@dataclass(frozen=True, eq=False)
class Unwilling(WrappingLearner):
    """Its fast route gives only ``answer``. It can be refitted unless that is a failure."""

    answer: Declined | Failed
    has_fast_route = True

    def fit(self, train, setting):
        if isinstance(self.answer, Failed):
            raise FitError(self.answer.reason)
        return self.model.fit(train, setting)

    def fit_splits(self, candidates, splits):
        return [self.answer] * len(splits)


@pytest.mark.parametrize("folds", [5, "loo", "bootstrap(8)", "holdout(0.3)"])
@pytest.mark.parametrize("wanted", ["scores", "predictions", "detail"])
def test_the_score_is_the_studys_however_little_is_kept(folds, wanted):
    scored = finished_study(folds)
    held_out = hold_out(scored.study, wanted)
    for position in range(3):
        assert held_out.score(position).mean == pytest.approx(scored.scores[position].mean)


def test_candidates_keep_their_positions_when_only_some_are_fitted():
    scored = finished_study()
    held_out = hold_out(scored.study, only=[2, 0])
    assert held_out.complete == [2, 0]
    assert held_out.score(2).mean == pytest.approx(scored.scores[2].mean)


def test_joined_runs_are_numbered_on_with_a_gap_for_a_missing_candidate():
    study = finished_study().study
    first, rest = hold_out(study, only=[0]), hold_out(study).only([2])
    joined = first.followed_by(rest, [1, 2])
    assert joined.outcomes == {0: first.outcomes[0], 2: rest.outcomes[2]}


def test_a_declined_split_is_refitted_and_the_reason_is_kept():
    scored = finished_study()
    learner = Unwilling(scored.study.learners[0], Declined("it would rather not"))
    held_out = hold_out(scored.study, learners=[learner])
    assert held_out.outcomes[0].declined == ["it would rather not"]
    assert held_out.outcomes[0].refitted == 5
    assert held_out.score(0).mean == pytest.approx(scored.scores[0].mean)


def test_a_candidate_that_fails_has_an_infinite_score_and_no_predictions():
    study = finished_study().study
    failing = Unwilling(study.learners[0], Failed("It broke."))
    held_out = hold_out(study, learners=[failing, study.learners[1]])
    assert held_out.score(0).mean == np.inf
    assert list(held_out.predictions) == [1]


def test_a_wrapper_gets_a_refit_of_what_was_declined_and_the_reason_for_what_failed():
    study = finished_study().study
    whole = Splits.of_all(study.rows, study.setting)
    declining = Unwilling(study.learners[0], Declined("it would rather not"))
    (refitted,) = fit_or_refit([declining], whole)
    assert (refitted.method, refitted.declined) == ("refit", declining.answer)
    failing = replace(declining, answer=Failed("It broke."))
    assert fit_or_refit([failing], whole) == [failing.answer]


def test_the_first_letter_of_a_reason_does_not_decide_its_meaning():
    assert needs_rows(Failed("'price' has no total.")) == "'price' has no total."
    assert "since QR is needed." in needs_rows(Declined("QR is needed"))
