"""Changing a fold's held-out rows leaves that fold's choices and fit as they were."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from small_study import TABLE, plan

import outfold as of
from outfold.engine.run import Engine
from outfold.models.model import Wrapper
from outfold.study.importance import run_without_predictors
from outfold.study.running import run_study

F = "{y} ~ x + z + f + h"
WRAPPED = [
    f"screen({F}, keep=2)",
    f"screen({F}, folds=2)",
    f"screen(knn({F}), keep=2)",
    f"stepwise({F})",
    f"stepwise({F} + x:f, by=bic, direction=both)",
    f"stepwise({F}, direction=backward)",
    "stepwise({y} ~ x + f, by=cv, folds=2)",
    f"best_subset({F}, size=2)",
    f"best_subset({F}, folds=2)",
    f"lasso({F}, folds=2)",
    f"ridge({F}, rule=one_se, folds=2)",
    f"elastic_net({F}, penalty=0.05)",
    "{y} ~ band(x) + f",
    "{y} ~ band(x, 4, monotone=true) + band(f, 2)",
    "{y} ~ x + credibility(f)",
    "boost({y} ~ band(x, 3) + credibility(f), max_iter=3)",
    "{y} ~ s(x, k=5, monotone=increasing) + random(f)",
    "stepwise({y} ~ s(x, k=4) + z + random(f))",
    f"gam({F})",
    "gam({y} ~ x + z + credibility(f), increasing=[x])",
    "tune({y} ~ ns(x, {1..3}), folds=2)",
    "choose({y} ~ x, tree({y} ~ x + f), folds=2)",
    f"tune(screen({F}, keep={{1, 2, 3}}), folds=2)",
    f"screen(lasso({F}, folds=2), keep=3)",
    "stepwise({y} ~ band(x, 3) + z + credibility(f))",
    "lasso({y} ~ band(x, 3) + z + credibility(f), folds=2)",
    "choose(tune({y} ~ band(x, {2, 4}), folds=2), best_subset({y} ~ x + z, size=1), folds=2)",
    f"calibrate({F}, folds=2)",
    "calibrate(tree({y} ~ x + f), isotonic, folds=2)",
    "stack({y} ~ x, calibrate({y} ~ z + f, level, folds=2), folds=2)",
]
FIRST = pl.col("fold") == 0
WITNESS = pl.int_range(pl.len()) < 3  # Held-out rows whose predictors stay as they are.


def disturbed(held_out):
    other = held_out & ~WITNESS
    responses = {name: pl.col("z").pow(4).round() for name in ("y", "count")}
    responses["event"] = 1 - pl.col("event")
    predictors = {"x": pl.col("x") * -5 + 3, "f": pl.lit("b"), "w": 9.0}
    return TABLE.with_columns(
        *(
            pl.when(held_out).then(new).otherwise(name).alias(name)
            for name, new in responses.items()
        ),
        *(pl.when(other).then(new).otherwise(name).alias(name) for name, new in predictors.items()),
    )


def first_fold(model, data, options):
    study = plan({"m": model}, data, **{"folds": "column(fold)"} | options)
    outcome = Engine().hold_out(study.learners, study.rows, study.folds, study.setting).outcomes[0]
    assert not outcome.failures
    entries = np.flatnonzero(study.folds.entry_splits == 0)
    witnesses = entries[study.folds.entry_rows[entries] < 3]
    assert len(witnesses)
    return outcome.fits[0].choices, outcome.predicted[witnesses]


def rounded(choices):
    return json.loads(json.dumps(choices), parse_float=lambda text: f"{float(text):.3g}"[:5])


def assert_no_leak(model, held_out=FIRST, **options):
    choices, predictions = first_fold(model, TABLE, options)
    later_choices, later_predictions = first_fold(model, disturbed(held_out), options)
    assert rounded(later_choices) == rounded(choices)
    assert_allclose(later_predictions, predictions, rtol=1e-6)


@pytest.mark.parametrize("model", WRAPPED)
def test_no_least_squares_choice_sees_held_out_rows(model):
    assert_no_leak(model.replace("{y}", "y"))


@pytest.mark.parametrize("model", [model for model in WRAPPED if "knn" not in model])
def test_no_weighted_grouped_glm_choice_sees_held_out_rows(model):
    roles = {"exposure": "e", "weight": "w", "group": "g"}
    assert_no_leak(model.replace("{y}", "count"), family="poisson", **roles)


def test_a_tuned_estimator_does_not_see_held_out_rows():
    assert_no_leak(of.Tune(of.Screen(of.Estimator(Ridge(), "y ~ x + z + f", alpha={1, 50}), 2), 2))


@pytest.mark.parametrize(
    "model",
    [
        "lasso(y ~ x + z + f)",
        "tree(y ~ band(x) + credibility(f))",
        "stack(calibrate(y ~ x), y ~ f)",
    ],
)
def test_no_choice_sees_the_future(model):
    start = TABLE["t"][:3].max()
    folds = f"rolling(min_train={start}, horizon=12)"
    assert_no_leak(model, pl.col("t") >= start, time="t", folds=folds)


def test_a_threshold_does_not_see_held_out_rows():
    model = "threshold(event ~ x + f, folds=2)"
    assert_no_leak(model, loss="mcc", group="g", weight="w")
    with pytest.raises(AssertionError, match=r"Not equal|assert .* =="):
        assert_no_leak(Leaky(model), loss="mcc")


class Leaky(Wrapper):
    """Fits its model once, to all rows, when the study is checked."""

    word = "leaky"

    def build(self, context):
        honest = self.model.build(context)

        @dataclass(frozen=True, eq=False)
        class Peeking(type(honest)):
            def check(self, data, setting):
                seen.append(honest.fit(data, setting))

            def fit_together(self, candidates, train, setting):
                return seen

            has_fast_route = False

        seen = []
        return Peeking(**vars(honest))


@pytest.mark.parametrize(
    "model",
    [
        "screen(y ~ x + z, keep=1)",
        "y ~ band(x)",
        "lasso(y ~ x + z)",
        "calibrate(y ~ x)",
        "stack(y ~ x, y ~ f)",
    ],
)
def test_a_leaky_learner_fails_the_same_test(model):
    with pytest.raises(AssertionError, match=r"Not equal|assert .* =="):
        assert_no_leak(Leaky(model))


def first_fold_without_each_predictor(model, data):
    study = plan({"m": model}, data, folds="column(fold)", importance=True)
    without = run_without_predictors(run_study(study, Engine()), Engine()).outcomes[1:]
    witnesses = (study.folds.entry_splits == 0) & (study.folds.entry_rows < 3)
    assert len(without) > 1
    assert witnesses.any()
    return [outcome.predicted[witnesses] for outcome in without]


def assert_no_leak_in_importance(model):
    before, after = (
        first_fold_without_each_predictor(model, data) for data in (TABLE, disturbed(FIRST))
    )
    assert_allclose(after, before, rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ band(x) + z + credibility(f)",
        "lasso(y ~ x + z + f, folds=2)",
        "calibrate(tree(y ~ x + z), folds=2)",
        # It needs both columns, so each in turn is held at a value from the training rows.
        of.Estimator(make_pipeline(PCA(2), Ridge()), "y ~ x + z"),
    ],
    ids=str,
)
def test_no_fit_without_a_predictor_sees_held_out_rows(model):
    assert_no_leak_in_importance(model)


def test_a_leaky_learner_fails_the_test_of_importance():
    with pytest.raises(AssertionError, match="Not equal"):
        assert_no_leak_in_importance(Leaky("y ~ band(x) + z"))
