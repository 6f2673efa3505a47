"""A scorer that is a mean over rows scores folds of one row."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut, cross_val_score

import outfold as of
from outfold.metrics.metric import Forecast
from outfold.metrics.scorer import Scorer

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


@pytest.mark.parametrize("name", ["neg_mean_absolute_percentage_error", "neg_max_error"])
@pytest.mark.parametrize("weight", [np.ones(103), np.linspace(0.1, 3, 103)], ids=["even", "uneven"])
def test_influences_from_runs_alone_equal_those_from_leaving_them_out(name, weight):
    """The largest error is no mean, so its runs do not add up and each must be left out."""
    y, predicted = np.random.default_rng(0).uniform(1, 2, (2, len(weight)))
    quick, plain = (
        Scorer(get_scorer(name), weighted="max" not in name, is_row_mean=is_mean).influences(
            y, Forecast(predicted), weight
        )[1]
        for is_mean in (True, False)
    )
    assert np.count_nonzero(plain) == 20
    np.testing.assert_allclose(quick, plain, rtol=1e-9)
