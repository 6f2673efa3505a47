"""A lasso, ridge or elastic net beside free, smooth and random terms."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from laws.studies import Case
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet
from small_study import TABLE, changed, fitted, note, predicted, run, scored, simulate

import outfold as of

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")
BENT = simulate(300, seed=2).with_columns(
    pl.col("y") + 2 * pl.col("x").sin() + pl.col("z") + pl.col("t").cos(),
    event=(pl.col("x").abs() + pl.col("y") / 4 + pl.col("z") / 3 > 1.6).cast(int),
)
NUMBERS = ["x", "z", "e", "w"]


def net_beside(y, shrunk, free, penalty, l1_ratio):
    """Return scikit-learn's slopes once ``free`` is projected out, and then those of ``free``."""
    residuals = shrunk - free @ np.linalg.lstsq(free, shrunk)[0]
    left = y - free @ np.linalg.lstsq(free, y)[0]
    net = ElasticNet(penalty, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-13, max_iter=10**6)
    slopes = net.fit(residuals, left).coef_
    return slopes, np.linalg.lstsq(free, y - shrunk @ slopes)[0]


def standardised(table):
    columns = table.to_numpy()
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


@pytest.mark.filterwarnings("ignore:.*(Coordinate descent|did not converge|null weight)")
@pytest.mark.parametrize("l1_ratio", [1, 0.4, 0])
@pytest.mark.parametrize("width", [6, 400])
def test_free_terms_are_projected_out_of_the_net(l1_ratio, width):
    noise = np.random.default_rng(0).normal(size=(TABLE.height, width))
    shrunk = pl.DataFrame(noise + TABLE[["x"]].to_numpy() / 3)
    table = TABLE[["y", "x", "f"]].hstack(shrunk)
    free = np.column_stack([table["x"], table["f"].to_dummies()])
    slopes, of_free = net_beside(table["y"].to_numpy(), standardised(shrunk), free, 0.06, l1_ratio)
    assert 0 < np.count_nonzero(slopes) < width + (l1_ratio < 1)
    model = f"elastic_net(y ~ ., l1_ratio={l1_ratio}, penalty=0.06, free=[x, f])"
    expected = standardised(shrunk) @ slopes + free @ of_free
    assert_allclose(fitted(model, table).predict(table), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("y", "family"), [("y", "gaussian"), ("count", "negative_binomial"), ("event", "binomial")]
)
def test_a_large_penalty_leaves_the_glm_of_the_free_terms(y, family):
    free = "f + ns(x, 2) + z:f"
    net = f"lasso({y} ~ {free} + h + e, penalty=50, free=[f, ns(x, 2), f:z])"
    assert_allclose(
        predicted(net, family=family), predicted(f"{y} ~ {free}", family=family), rtol=1e-5
    )


def test_a_free_band_and_the_flag_of_a_free_number_are_not_penalised():
    gappy = changed(TABLE, "z", range(0, 120, 5), None)
    net = "lasso(y ~ z + band(x, 3) + e, penalty=50, free=[z, band(x, 3)])"
    terms = fitted(net, gappy, missing="fill").choices["terms"]
    assert len(terms) == 3
    assert "e" not in terms


def test_python_takes_free_terms_as_text_does():
    table = TABLE.rename({"z": "my z"})
    text = "lasso(y ~ x + `my z` + f * h, penalty=0.2, free=[`my z`, h:f])"
    typed = of.Lasso("y ~ x + `my z` + f * h", 0.2, free=["my z", "f:h"])
    assert_allclose(predicted(typed, table), predicted(text, table))
    assert_allclose(
        predicted(of.Ridge("y ~ x + z", 1, free="x")), predicted("ridge(y ~ x + z, 1, free=x)")
    )


def test_leaving_one_out_of_a_ridge_keeps_its_terms_free():
    model = "ridge(y ~ x + z, penalty=2, standardize=false, free=[x])"
    assert_allclose(predicted(model, folds="loo"), predicted(model, folds="loo", method="refit"))


@pytest.mark.parametrize("model", ["y ~ x + z + e, free=[x]", "y ~ s(x) + z + e"])
def test_the_grid_starts_where_the_first_penalised_term_enters(model):
    first = max(fitted(f"lasso({model}, folds=2)", BENT).fitted.curve.penalties)
    above, below = (
        fitted(f"lasso({model}, penalty={penalty})", BENT).choices["terms"]
        for penalty in (first, first * 0.99)
    )
    assert (len(above), len(below)) == (1, 2)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_a_random_term_beside_a_net_is_generalised_least_squares_at_the_reml_strength(l1_ratio):
    y, shrunk = BENT["y"].to_numpy(), standardised(BENT[NUMBERS])
    levels, ones = BENT["t"].to_dummies().to_numpy().astype(float), np.ones((len(y), 1))

    def restricted_deviance(log_variances):
        of_levels, of_numbers = np.exp(log_variances)
        covariance = np.eye(len(y)) + of_levels * levels @ levels.T + of_numbers * shrunk @ shrunk.T
        lower = np.linalg.cholesky(covariance)
        white_ones, white_y = np.linalg.solve(lower, ones), np.linalg.solve(lower, y)
        (squares,) = np.linalg.lstsq(white_ones, white_y)[1]
        determinants = 2 * np.log(lower.diagonal()).sum() + np.log(np.square(white_ones).sum())
        return (len(y) - 1) * np.log(squares) + determinants

    optimum = minimize(restricted_deviance, [0, 0], method="Nelder-Mead", options={"xatol": 1e-6})
    covariance = np.eye(len(y)) + np.exp(optimum.x[0]) * levels @ levels.T
    white = np.linalg.inv(np.linalg.cholesky(covariance))
    slopes, (mean,) = net_beside(white @ y, white @ shrunk, white @ ones, 0.1, l1_ratio)
    assert 0 < np.count_nonzero(slopes) < len(NUMBERS)
    fixed = mean + shrunk @ slopes
    model = fitted(
        f"elastic_net(y ~ {' + '.join(NUMBERS)} + random(t), {l1_ratio}, penalty=0.1)", BENT
    )
    assert_allclose(model.predict(BENT), y - np.linalg.solve(covariance, y - fixed), atol=1e-5)
    assert_allclose(model.predict(BENT.with_columns(t=pl.lit(99))), fixed, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed.")
@pytest.mark.parametrize(("y", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_a_curve_beside_a_ridge_is_that_of_mgcv(tmp_path, y, family):
    BENT.write_csv(tmp_path / "rows.csv")
    script = f"""
        library(mgcv); d <- read.csv("rows.csv"); n <- nrow(d)
        d$X <- scale(as.matrix(d[c("z", "e", "w")])) * sqrt(n / (n - 1))
        fit <- function(...) gam({y} ~ s(x, bs = "cr") + X, {family}, d, method = "REML",
                                 paraPen = list(X = list(diag(3))), ...)
        cat(fitted(fit(sp = c(0.3 * n, fit()$sp[2]))))
    """
    (tmp_path / "fit.R").write_text(script)
    printed = subprocess.check_output(["Rscript", "fit.R"], cwd=tmp_path, text=True)
    expected = np.array(printed.split(), dtype=float)
    model = fitted(f"ridge({y} ~ s(x) + z + e + w, penalty=0.3)", BENT, family=family)
    assert_allclose(model.predict(BENT), expected, atol=1e-3 * expected.std())


def test_two_levels_count_as_a_flag_beside_a_curve():
    table = BENT.with_columns(flag=(pl.col("h") == "v").cast(int))
    as_levels, as_flag = (
        predicted(f"ridge(y ~ s(x) + z + {column}, penalty=0.1)", table) for column in ("h", "flag")
    )
    assert_allclose(as_levels, as_flag, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_a_penalised_number_does_not_move_a_curve(unit):
    model = "lasso(y ~ s(x) + z + e + f, penalty=0.05)"
    rescaled = BENT.with_columns(pl.col("z") * unit)
    assert_allclose(predicted(model, rescaled), predicted(model, BENT), atol=1e-5)


def test_a_curve_is_fitted_beside_more_columns_than_rows():
    rows = BENT.head(60)
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(60, 90)))
    table = rows[["x"]].with_columns(y=3 * (2 * rows["x"]).sin() + 2 * noise[:, 0]).hstack(noise)
    curved, straight = (
        scored(f"lasso(y ~ {terms}, penalty=0.2)", table)["cv"] for terms in (". + s(x)", ".")
    )
    assert curved < straight / 2


def test_a_saved_net_with_smooths_predicts_the_same_and_shows_its_terms(tmp_path):
    model = {"m": "lasso(count ~ s(x, k=5) + random(t) + z + f + h, free=[h], folds=2)"}
    result = run(model, BENT, family="poisson")
    result.save(tmp_path / "run")
    final = of.load(tmp_path / "run").refit()
    assert_allclose(final.predict(BENT), result.refit().predict(BENT))
    assert {"s(x, k=5)", "h"} <= set(final.choices["terms"])
    assert 1 <= final.choices["s(x, k=5)"]["edf"] < 5


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("lasso(y ~ ns(x, 2) + z, free=[x])", r"'x', which is not a term.*ns\(x, 2\)"),
        ("lasso(y ~ x + z, free=[zz])", "no column 'zz'"),
        (of.Lasso("y ~ x + z", free=[1]), "as text"),
        ("lasso(kind ~ x + z, free=[x])", "number or two classes"),
        ("ridge(y ~ s(x, monotone=increasing) + z)", "Remove monotone"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_any_fit(model, words):
    with pytest.raises(of.OutfoldError, match=words) as refusal:
        run(model)
    assert "fold" not in str(refusal.value)


def test_a_long_random_term_is_refused_beside_a_net():
    table = simulate(24_000).with_columns(id=pl.int_range(24_000) // 2)
    with pytest.raises(of.OutfoldError, match=r"10,000.*credibility"):
        run("lasso(y ~ x + random(id))", table)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_free_level_with_no_events_is_named(method):
    table = TABLE.with_columns(count=pl.col("count") * (pl.col("f") != "c"))
    models = ["lasso(count ~ x + f, 0.1, free=[f])", "lasso(count ~ x + f, 0.1, free=[x])"]
    result = run(models, table, family="poisson", method=method)
    assert "a level of f has no events" in note(result, "fit_failed")
    assert result.best == models[1]


def test_on_a_flat_curve_the_fast_route_tunes_as_refitting_does():
    case = Case("elastic_net", "ns", "inverse_gaussian")
    fast, refitted = (
        case.run(method=method).to_dict()["models"][0] for method in ("auto", "refit")
    )
    assert fast["choices"] == refitted["choices"]
