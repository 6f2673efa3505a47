"""A splitter sees what a hand-written loop would give it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupShuffleSplit

import outfold as of

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.normal(size=60),
        "east": RNG.normal(size=60),
        "site": RNG.choice(["b", "A", "c10", "c9", "D"], 60),
        "y": RNG.choice(["ill", "well"], 60),
    },
    index=pd.date_range("2020-01-01", periods=60),
)


class Watching:
    """Two folds of alternate rows or groups. It keeps its arguments."""

    def __init__(self):
        self.calls = []

    def __deepcopy__(self, memo):
        return self  # Models copy their settings, and the calls must reach the test.

    def split(self, X, y=None, groups=None):
        self.calls.append((X, y, groups))
        units = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        return [(np.flatnonzero(units % 2 != k), np.flatnonzero(units % 2 == k)) for k in (0, 1)]


def test_a_splitter_sees_the_users_frame_labels_and_groups_at_the_rows_that_are_used():
    of.cross_validate("y ~ x", FRAME, folds=(splitter := Watching()), group="site", where="x < 1")
    used, (X, y, groups) = FRAME[FRAME["x"] < 1], splitter.calls[0]
    pd.testing.assert_frame_equal(X, used.drop(columns="y"))
    pd.testing.assert_series_equal(y, used["y"])
    pd.testing.assert_series_equal(groups, used["site"])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix, pl.DataFrame, pd.DataFrame])
def test_a_splitter_sees_x_as_it_was_passed(kind):
    X, y = kind(FRAME[["x", "east"]].to_numpy()), np.arange(60)
    of.cross_validate(Ridge(), X, y, folds=(splitter := Watching()), weight=y + 1)
    seen, seen_y, _ = splitter.calls[0]
    assert type(seen) is type(X)
    assert_array_equal(seen.toarray() if sparse.issparse(seen) else seen, FRAME[["x", "east"]])
    assert_array_equal(seen_y, y, strict=True)


def test_scikit_learns_splitters_deal_the_same_groups_as_in_a_loop():
    splitter = GroupShuffleSplit(1, test_size=2, random_state=1)
    ((_, held_out),) = splitter.split(FRAME, groups=FRAME["site"])
    result = of.cross_validate("east ~ x", FRAME, folds=splitter, group="site")
    assert_array_equal(result.predictions["row"], held_out)


def test_an_inner_splitter_sees_only_its_own_training_rows():
    model = of.Lasso("east ~ x", folds=(splitter := Watching()))
    of.cross_validate(model, FRAME, folds=[(np.arange(40), np.arange(40, 60))])
    seen = sorted((X for X, _, _ in splitter.calls), key=len)
    pd.testing.assert_frame_equal(seen[0], FRAME[:40].drop(columns="east"))
