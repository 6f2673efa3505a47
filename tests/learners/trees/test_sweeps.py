"""A sweep that one fit holds gives what fitting each candidate does."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, plan, run, simulate

from outfold.engine.learner import by_batch_key
from outfold.learners.trees.family_learner import FamilyLearner

TIED = TABLE.with_columns(pl.col("x", "z").round())
POISSON = {"family": "poisson", "exposure": "e"}
SHARES = {"family": "binomial", "exposure": np.full(120, 30)}


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        ("knn(y ~ x + z, k={1, 2, 7})", TABLE, {}),
        ("knn(y ~ x + z + f, k={7, 1, 2})", TIED, {}),
        ("knn(y ~ x + z, k={1, 2, 7}, algorithm=brute, scale=false)", TIED, {}),
        ("knn(y ~ x + factor(g), k={1, 2, 7})", TIED, {}),
        ("knn(y ~ x + z, k={2, 70})", TIED, {}),
        ("knn(kind ~ x + z, k={1, 4}, weights=distance)", TABLE, {}),
        ("knn(event ~ x + z, k={1, 4}, weights=distance, p=1)", TIED, {}),
        ("knn(log(amount) ~ x, k={3, 9})", TABLE, {}),
        ("boost(count ~ x + f, max_iter={5, 1, 3}, max_features=0.5)", TABLE, POISSON),
        ("boost(kind ~ x + f, max_iter={1, 3})", TABLE, {}),
        ("boost(y ~ x + z, max_iter={1, 3}, increasing=[z])", simulate(10_000), {}),
        ("lightgbm(count ~ x + f, n_estimators={5, 1, 3}, subsample=0.7)", TABLE, POISSON),
        ("lightgbm(kind ~ x + f, n_estimators={1, 3})", TABLE, {}),
        ("forest(y ~ x + z, n_estimators={4, 1}, max_features=1)", TIED, {}),
        ("forest(count ~ x + z, n_estimators={4, 1})", TIED, SHARES),
        ("tree(count ~ x + z + f, ccp_alpha={0.03, 0, 0.3})", TIED, POISSON),
        ("tree(count ~ x + z, ccp_alpha={0.0001, 0.001}, min_samples_leaf=4)", TABLE, SHARES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_fit_holds_the_sweep(model, data, options):
    study = plan(model, data, **options)
    learners, train = study.learners, study.data.take(study.folds.train(0))
    assert len(by_batch_key(learners)) == 1
    together = learners[0].fit_together(learners, train, study.setting)
    for learner, shared in zip(learners, together, strict=True):
        alone = learner.fit(train, study.setting)
        for rows in (train.features, study.data.features):
            assert_allclose(shared.predict(rows).values, alone.predict(rows).values, atol=1e-12)
    first, last = (together[end].predict(study.data.features).values for end in (0, -1))
    assert not np.allclose(first, last)


@pytest.mark.parametrize(
    "model",
    [
        "knn(y ~ x, k={1, 2}, p={1, 2})",
        "boost(y ~ x, max_iter={1, 2}, learning_rate={0.1, 1})",
        "boost(y ~ x, max_iter={1, 2}, early_stopping=true)",
        "forest(y ~ {x, z}, n_estimators={1, 2})",
        "tree(y ~ x, max_depth={1, 2})",
    ],
)
def test_other_settings_keep_candidates_apart(model):
    assert len(by_batch_key(plan(model).learners)) == 2


def test_tuning_shares_the_fits_too(monkeypatch):
    model, fits, prepare = "tune(knn(y ~ x + z, k={1..6}), folds=2)", [], FamilyLearner.prepare
    refitted = run({"m": model}, TIED, method="refit")
    monkeypatch.setattr(FamilyLearner, "prepare", lambda *given: fits.append(1) or prepare(*given))
    assert_allclose(run({"m": model}, TIED).predictions["m"], refitted.predictions["m"])
    assert len(fits) == 4 * 3  # Three folds and all rows; two inner folds and the winner.
