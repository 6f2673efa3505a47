"""A scorer that is a mean over rows scores folds of one row."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut, cross_val_score

import outfold as of

X = np.random.default_rng(0).normal(size=(24, 1))
AMOUNT = X[:, 0] + np.random.default_rng(1).normal(size=24)
CLASS = (AMOUNT > 0).astype(int)


@pytest.mark.parametrize(
    ("name", "estimator", "y"),
    [
        ("neg_mean_absolute_error", LinearRegression(), AMOUNT),
        ("neg_mean_squared_error", LinearRegression(), AMOUNT),
        ("accuracy", LogisticRegression(), CLASS),
    ],
)
def test_leaving_one_out_gives_scikit_learns_score(name, estimator, y):
    result = of.cross_validate(estimator, X, y, folds="loo", loss=get_scorer(name))
    expected = cross_val_score(estimator, X, y, cv=LeaveOneOut(), scoring=name).mean()
    assert result.summary["models"][0]["cv"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["r2", "neg_root_mean_squared_error", "f1", "recall", "balanced_accuracy"]
)
def test_a_scorer_that_is_no_mean_over_rows_is_refused(name):
    with pytest.raises(of.OutfoldError, match="within a fold"):
        of.cross_validate(LogisticRegression(), X, CLASS, folds="loo", loss=get_scorer(name))
