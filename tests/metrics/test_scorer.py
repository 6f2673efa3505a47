"""A scikit-learn scorer that a named metric equals is computed by that metric."""

import numpy as np
import pytest
from sklearn import metrics
from small_study import TABLE, plan

from outfold.metrics.metric import Forecast

OF_NUMBERS = "neg_mean_absolute_error neg_mean_squared_error neg_root_mean_squared_error r2"
OF_EVENTS = "accuracy balanced_accuracy f1 neg_log_loss neg_brier_score roc_auc average_precision"
FORECAST = Forecast(1 / (1 + np.exp(0.05 - TABLE["x"].to_numpy().round(1))))


def scores(scorer, response, forecast=FORECAST, **options):
    study = plan(f"{response} ~ x", metrics=[scorer], **options)
    metric, given = study.setting.metrics[0], (study.data.response, forecast, study.data.weight)
    return metric._named_score(*given), metric._call(*given)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", [*OF_NUMBERS.split(), *OF_EVENTS.split()])
def test_the_named_metric_gives_the_scorers_own_score(name, weight):
    response = "y" if name in OF_NUMBERS.split() else "event"
    named, called = scores(metrics.get_scorer(name), response, weight=weight)
    assert named == pytest.approx(called, rel=1e-12)


@pytest.mark.parametrize(
    ("scorer", "forecast"),
    [
        (metrics.make_scorer(metrics.roc_auc_score), FORECAST),
        (metrics.make_scorer(metrics.f1_score, pos_label=0), FORECAST),
        (metrics.get_scorer("f1_macro"), FORECAST),
        (metrics.get_scorer("neg_log_loss"), Forecast(FORECAST.values.round())),
        (metrics.get_scorer("accuracy"), Forecast(np.full(120, 0.5))),
    ],
)
def test_it_steps_aside_where_the_two_may_differ(scorer, forecast):
    assert np.isnan(scores(scorer, "event", forecast)[0])
