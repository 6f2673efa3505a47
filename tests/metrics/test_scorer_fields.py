"""Each private field of a scikit-learn scorer still means what it is read as."""

import pytest
from sklearn import metrics

from outfold.metrics.scorer_fields import ScorerFields, is_scorer


def fields_of(name):
    return ScorerFields.of(metrics.get_scorer(name))


def test_a_scorer_is_told_from_a_plain_function():
    assert is_scorer(metrics.get_scorer("r2"))
    assert is_scorer(metrics.make_scorer(lambda observed, predicted: 0.0))
    assert not is_scorer(metrics.r2_score)


def test_the_function_is_the_one_that_was_given():
    assert ScorerFields.of(metrics.make_scorer(metrics.f1_score)).function is metrics.f1_score


@pytest.mark.parametrize("greater_is_better", [True, False])
def test_the_direction_is_the_one_that_was_given(greater_is_better):
    scorer = metrics.make_scorer(metrics.max_error, greater_is_better=greater_is_better)
    assert ScorerFields.of(scorer).greater_is_better is greater_is_better


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("accuracy", ("predict",)),
        ("neg_log_loss", ("predict_proba",)),
        ("roc_auc", ("decision_function", "predict_proba")),
    ],
)
def test_the_response_methods_are_listed_in_order(name, methods):
    assert fields_of(name).response_methods == methods


def test_the_keywords_are_kept_and_only_unusual_single_values_are_settings():
    keywords = {"beta": 2, "average": "binary", "labels": [0, 1]}
    fields = ScorerFields.of(metrics.make_scorer(metrics.fbeta_score, **keywords))
    assert fields.keywords == keywords
    assert fields.changed_settings() == {"beta": 2}


def test_regression_metrics_are_told_from_the_rest():
    for name in ("r2", "neg_mean_absolute_error", "neg_mean_poisson_deviance"):
        assert fields_of(name).is_for_regression
    for name in ("accuracy", "neg_brier_score", "roc_auc"):
        assert not fields_of(name).is_for_regression
