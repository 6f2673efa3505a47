"""Racing drops the candidates that are clearly behind, and no others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, fitted, note, run, simulate

import outfold as of
from outfold.learners.selection.racing import clearly_behind


def test_a_hopeless_candidate_is_fitted_once():
    fits = []

    def far_off(X, y):
        fits.append(len(y))
        return lambda new: np.full(len(new), 99.0)

    models = of.Function(far_off, "y ~ x"), "knn(y ~ x, k={10, 15})"
    raced = fitted(of.Choose(*models, race=True))
    assert len(fits) == 1
    assert raced.choices == fitted(of.Choose(*models)).choices
    assert len(fits) == 1 + 5


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("knn(y ~ x, k={1, 9, 60}), rule=one_se, folds=4", {"group": "g"}),
        ("tree(event ~ x, max_depth={1, 9}), folds=3", {"loss": "auc", "weight": "w"}),
        ("knn(y ~ x, k={1, 9}), folds=2", {"time": "t", "folds": "rolling(2)"}),
        ("knn(y ~ x, k={5, 999}), folds=2", {}),
    ],
)
def test_a_race_is_labelled_and_mostly_chooses_as_a_full_search_does(model, options):
    full, raced = (
        run({"m": f"tune({model}{race})"}, simulate(300), **options) for race in ("", ", race=true")
    )
    assert_allclose(raced.predictions["m"], full.predictions["m"])
    assert note(raced, "raced")
    assert not note(full, "raced")


def test_a_fast_route_is_not_raced():
    assert not note(run("tune(y ~ poly(x, {1, 2}), race=true)", TABLE), "raced")


def test_the_rows_of_a_group_count_once():
    groups = np.arange(400) // 100
    losses = np.array([np.ones(400), 1 + np.array([0.5, -0.1, 0.3, 0.1])[groups]])
    assert clearly_behind(losses, np.arange(400)).tolist() == [False, True]
    assert not clearly_behind(losses, groups).any()
