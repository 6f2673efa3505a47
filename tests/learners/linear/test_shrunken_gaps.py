"""A filled gap's effect is shrunk, so that a few rows cannot make a prediction certain."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from small_study import fitted, predicted, scored, simulate

ROWS = simulate(240, seed=3).with_columns(fold=pl.int_range(240) % 3)
QUIET = np.flatnonzero((ROWS["event"] == 0) & (ROWS["count"] == 0))


def with_gaps(column, rows, data=ROWS):
    return data.with_columns(data[column].clone().scatter(rows, None))


GAPPY = with_gaps("f", QUIET[1:4], with_gaps("z", QUIET[:1]))
MODELS = [
    "{} ~ x + z + f",
    "{} ~ z + poly(x, 2) * f",
    "{} ~ s(x) + s(z) + f",
    "ridge({} ~ x + z + f, penalty=1e-5)",
    "lasso({} ~ x + z + f, penalty=1e-5)",
]


@pytest.mark.parametrize("model", MODELS)
def test_a_few_survivors_with_gaps_do_not_make_a_gap_safe(model):
    new = {"x": [1.5] * 3, "z": [2.0, None, 2.0], "f": ["a", "a", None]}
    known, *unknown = fitted(model.format("event"), GAPPY, missing="fill").predict(new)
    assert min(unknown) > 0.6 * known


@pytest.mark.parametrize("model", ["kind ~ x + z", "ridge(kind ~ x + z, penalty=1e-5)"])
def test_one_gap_does_not_settle_which_class_it_is(model):
    new = {"x": [0.0, 0.0], "z": [2.0, None]}
    known, unknown = fitted(model, GAPPY, missing="fill").predict(new)
    assert (unknown > known / 2).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_the_fast_route_shrinks_as_refitting_does(model, response, family):
    model, options = model.format(response), {"missing": "fill", "family": family, "weight": "w"}
    assert scored(model, GAPPY, **options)["refitted_folds"] == 0
    slow = predicted(model, GAPPY, method="refit", **options)
    assert_allclose(predicted(model, GAPPY, **options), slow, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("model", ["ridge", "lasso"])
@pytest.mark.parametrize("response", ["event", "kind"])
def test_more_columns_than_rows_are_shrunk_alike(model, response, monkeypatch):
    text, options = f"{model}({response} ~ x + z + f, penalty=1e-3)", {"missing": "fill"}
    narrow = fitted(text, GAPPY, **options).predict(GAPPY)
    for module in ("elastic_net", "multinomial"):
        monkeypatch.setattr(f"outfold.solvers.fitting.{module}.is_wide", lambda design: True)
    assert_allclose(fitted(text, GAPPY, **options).predict(GAPPY), narrow, atol=1e-6)


def test_the_fit_maximises_the_likelihood_with_the_documented_prior():
    data = with_gaps("z", QUIET[:3])
    filled = data["z"].fill_null(data["z"].median())
    X, y = np.c_[np.ones(240), filled, data["z"].is_null()], data["event"].to_numpy()
    strength = 1 + y.var()

    def loss(beta):
        return (np.logaddexp(0, X @ beta) - y * (X @ beta)).sum() + strength * beta[2] ** 2 / 2

    expected = expit(X @ minimize(loss, np.zeros(3), tol=1e-10).x)
    assert_allclose(fitted("event ~ z", data, missing="fill").predict(data), expected, atol=1e-5)


def test_many_gaps_keep_their_effect():
    is_gap = pl.int_range(240) % 3 == 0
    data = ROWS.with_columns(y=pl.col("y") + 5 * is_gap, z=pl.when(~is_gap).then("z"))
    new = {"x": [0.0, 0.0], "z": [2.0, None]}
    assert np.diff(fitted("y ~ x + z", data, missing="fill").predict(new)) == pytest.approx(5, 0.1)


def test_the_reference_level_plays_no_part():
    renamed = GAPPY.with_columns(pl.col("f").replace({"a": "z"}))
    first, second = (predicted("event ~ x + f", data, missing="fill") for data in (GAPPY, renamed))
    assert_allclose(first, second, atol=1e-7)


@pytest.mark.parametrize("term", ["number", "s(number)", "scale(number)"])
@pytest.mark.parametrize("coding", [(0, 1), (1, 0), (1, 2)])
def test_a_flag_without_events_beside_a_smooth_is_the_same_as_two_words(coding, term):
    is_rare = pl.int_range(240).is_in(QUIET[:9].tolist())
    data = ROWS.with_columns(
        number=pl.when(is_rare).then(coding[1]).otherwise(coding[0]), word=is_rare.cast(pl.String)
    )
    as_number, as_word = (
        predicted(f"count ~ s(x) + {flag}", data, family="poisson") for flag in (term, "word")
    )
    assert (as_number[QUIET[:9]] == 0).all()
    assert_allclose(as_number, as_word, rtol=1e-5)
