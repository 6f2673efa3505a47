"""Every loss and family, against scikit-learn and SciPy."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn import metrics
from sklearn.linear_model import TweedieRegressor
from small_study import TABLE, fitted, note, run


def tweedie(power):
    return partial(metrics.mean_tweedie_deviance, power=power)


def share_wrong(observed, chances, sample_weight):
    return 1 - metrics.accuracy_score(observed, chances > 0.5, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("response", "family", "loss", "metric"),
    [
        ("y", None, None, metrics.mean_squared_error),
        ("y", "normal", "rmse", metrics.root_mean_squared_error),
        ("y", None, "mae", metrics.mean_absolute_error),
        ("y", None, "pinball(0.9)", partial(metrics.mean_pinball_loss, alpha=0.9)),
        ("y", None, lambda y, p: abs(y - p), metrics.mean_absolute_error),
        ("count", "poisson", None, tweedie(1)),
        ("count", "negative_binomial", None, tweedie(1)),
        ("count", "tweedie", None, tweedie(1.5)),
        ("count", "poisson", "tweedie(1.2)", tweedie(1.2)),
        ("amount", "gamma", None, tweedie(2)),
        ("amount", "inverse gaussian", None, tweedie(3)),
        ("event", "binomial", None, lambda *a, **k: 2 * metrics.log_loss(*a, **k)),
        ("event", "binomial", "log_loss", metrics.log_loss),
        ("event", "binomial", "brier", metrics.brier_score_loss),
        ("event", "binomial", "error", share_wrong),
    ],
)
def test_pooled_fold_and_training_losses_are_weighted_means(response, family, loss, metric):
    result = run({"m": f"{response} ~ x + f"}, family=family, loss=loss, weight="w")
    model, lines = result.to_dict()["models"][0], result.predictions.with_columns(TABLE["w"])

    def measured(rows):
        return metric(
            *rows.select("observed", "m").to_numpy().T, sample_weight=rows["w"].to_numpy()
        )

    by_fold = [measured(rows) for rows in lines.sort("fold").partition_by("fold")]
    assert model["cv"] == pytest.approx(measured(lines))
    assert model["fold_losses"] == pytest.approx(by_fold)
    assert model["cv_fold_mean"] == pytest.approx(np.mean(by_fold))
    trained = lines.with_columns(m=result.refit("m").predict(TABLE))
    assert model["train"] == pytest.approx(measured(trained))


def test_under_exposure_the_loss_is_on_the_rate_and_predictions_are_totals():
    result = run({"m": "count ~ x"}, family="tweedie", exposure="e", weight="w")
    totals, (count, e, w) = (
        result.predictions["m"].to_numpy(),
        TABLE["count", "e", "w"].to_numpy().T,
    )
    model = result.to_dict()["models"][0]
    assert model["cv"] == pytest.approx(tweedie(1.5)(count / e, totals / e, sample_weight=e * w))
    assert model["actual_over_expected"] == pytest.approx(w @ count / (w @ totals))


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        (None, metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("error", lambda y, p: np.mean(y != np.array(["r", "s", "t"])[p.argmax(axis=1)])),
    ],
)
def test_several_classes_are_scored_on_their_probabilities(loss, metric):
    result = run({"m": "boost(kind ~ x, max_iter=3)"}, loss=loss)
    chances = result.predictions.select("m:r", "m:s", "m:t").to_numpy()
    assert result.table["cv"][0] == pytest.approx(metric(TABLE["kind"].to_numpy(), chances))


def test_a_tweedie_glm_equals_scikit_learns():
    X = TABLE.select("x", "z").to_numpy()
    theirs = TweedieRegressor(power=1.3, alpha=0, tol=1e-10).fit(X, TABLE["count"], TABLE["w"])
    ours = fitted("count ~ x + z", family="tweedie(1.3)", weight="w")
    assert_allclose(ours.predict(TABLE), theirs.predict(X), rtol=1e-5)


def test_theta_is_per_unit_of_exposure_and_maximises_the_likelihood():
    x, e = TABLE["x"].to_numpy(), TABLE["e"].to_numpy()
    counts = np.random.default_rng(0).negative_binomial(2, 2 / (2 + 4 * e * np.exp(x / 2)))

    def misfit(point):
        mean, size = e * np.exp(point[0] + point[1] * x), e * np.exp(point[2])
        return -stats.nbinom.logpmf(counts, size, size / (size + mean)).sum()

    best = optimize.minimize(misfit, [1, 0, 0]).x
    data = TABLE.with_columns(count=pl.Series(counts))
    model = fitted("count ~ x", data, family="negative_binomial", exposure="e")
    assert_allclose(model.coefficients["estimate"], best[:2], rtol=1e-4)
    assert model.choices["theta"] == pytest.approx(np.exp(best[2]), rel=1e-3)


@pytest.mark.parametrize(
    ("left", "forward", "back"),
    [
        ("log10(amount)", np.log10, lambda z: 10**z),
        ("log(amount, 2)", np.log2, np.exp2),
        ("log1p(amount)", np.log1p, np.expm1),
        ("sqrt(amount)", np.sqrt, np.square),
    ],
)
def test_a_transformed_response_is_smeared_back(left, forward, back):
    x, z = TABLE["x"].to_numpy(), forward(TABLE["amount"].to_numpy())
    line = np.polyval(np.polyfit(x, z, 1), x)
    expected = back(line[:, None] + (z - line)).mean(axis=1)
    assert fitted(f"{left} ~ x").predict(TABLE) == pytest.approx(expected)


def test_an_aliased_column_is_named():
    assert "'I(2 * x)' was dropped" in note(run("y ~ x + f + I(2 * x)"), "aliased")
    assert not note(run("y ~ x + f * h"), "aliased")
