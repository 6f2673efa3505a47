"""Jackknife intervals: for coefficients, and for any function."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import outfold as of


def by_term(model):
    return {own["term"]: own for own in model["coefficients"]}


def test_a_mean_with_unequal_folds_has_the_closed_form(rows, compare):
    y, fold = rows["y"].to_numpy(), rows["fold"].to_numpy()
    sizes = np.bincount(fold)
    assert np.ptp(sizes) > 0
    se = np.sqrt(np.mean(sizes * (np.bincount(fold, y) / sizes - y.mean()) ** 2 / (240 - sizes)))
    own = compare({"m": "y ~ 1"}, rows, folds="column(fold)")[1]["m"]["coefficients"][0]
    assert own["jackknife_se"] == pytest.approx(se)
    half = stats.t.ppf(0.975, 5) * se
    found = of.jackknife(lambda own: own["y"].mean(), rows, folds="column(fold)").table
    assert found.row(0)[1:] == pytest.approx((y.mean(), se, y.mean() - half, y.mean() + half))


@pytest.mark.parametrize("grouped", [False, True])
def test_a_coefficients_error_is_that_of_leaving_out_each_unit(rows, compare, grouped):
    X = (
        np.column_stack([np.ones(240), rows["x"], rows["z"]])
        * np.sqrt(rows["years"].to_numpy())[:, None]
    )
    y, unit = (
        (rows["y"] * rows["years"].sqrt()).to_numpy(),
        rows["group"].to_numpy() if grouped else np.arange(240),
    )
    fits = np.array([np.linalg.lstsq(X[unit != k], y[unit != k])[0] for k in np.unique(unit)])
    expected = np.sqrt(np.square(fits - np.linalg.lstsq(X, y)[0]).sum(axis=0))
    for seed in (0, 1):
        roles = {"weight": "years", "group": "group" if grouped else None}
        found = compare({"m": "y ~ x + z"}, rows, seed=seed, **roles)[1]["m"]["coefficients"]
        assert [one["se"] for one in found] == pytest.approx(expected)


def test_a_band_leaves_the_other_terms_their_intervals(rows, compare):
    found = by_term(compare({"m": "y ~ band(x, 3) + area"}, rows)[1]["m"])
    assert [name for name, one in found.items() if one["se"] and "(Int" not in name] == [
        "area[b]",
        "area[c]",
        "area[d]",
    ]


def test_relativities_are_exponentials_against_a_reference(rows, compare):
    found = by_term(compare({"m": "claims ~ area"}, rows, family="poisson")[1]["m"])
    means = dict(rows.group_by("area").agg(pl.col("claims").mean()).iter_rows())
    first, own = found["area[a]"], found["area[c]"]
    assert (first["reference"], first["relativity"], first["jackknife_se"]) == (True, 1, None)
    assert (own["variable"], own["level"], own["reference"]) == ("area", "c", False)
    assert own["relativity"] == pytest.approx(means["c"] / means["a"])
    assert own["relativity_lower"] == pytest.approx(np.exp(own["lower"]))
    assert by_term(compare({"m": "y ~ x"}, rows)[1]["m"])["x"]["relativity"] is None


@pytest.mark.parametrize("folds", [10, "column(even)"])
def test_stratified_folds_do_not_hide_the_intercepts_variation(rows, compare, folds):
    data = rows.sort("event").with_columns(even=np.arange(240) % 10)
    own = by_term(compare({"m": "event ~ 1"}, data, family="binomial", folds=folds)[1]["m"])
    share = rows["event"].mean()
    se = 1 / np.sqrt(240 * share * (1 - share))
    assert 3 * np.std(own["(Intercept)"]["fold_estimates"]) < se / 3  # What the folds would say.
    assert own["(Intercept)"]["jackknife_se"] == pytest.approx(se, rel=0.5)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_fold_without_the_reference_level_spoils_only_its_own_term(rows, compare, method):
    rare = pl.when(pl.col("group") == 5).then(pl.lit("0")).otherwise("area")
    data = rows.with_columns(area=rare)
    own = compare({"m": "y ~ x + area"}, data, group="group", method=method)[1]["m"]
    found = by_term(own)
    assert found["area[b]"]["jackknife_se"] is found["(Intercept)"]["jackknife_se"] is None
    assert found["area[b]"]["fold_estimates"].count(None) == 1
    assert found["x"]["lower"] < 2 < found["x"]["upper"]
    assert "another reference level" in own["reasons"]["jackknife"]


def test_spline_columns_get_no_interval_but_their_neighbours_do(rows, compare):
    found = by_term(compare({"m": "y ~ x + ns(z, 3)"}, rows)[1]["m"])
    assert [name for name, own in found.items() if own["jackknife_se"]] == ["x"]


def test_leave_one_out_borrows_ten_folds(rows, compare):
    loo, ten = (by_term(compare({"m": "y ~ x"}, rows, folds=k)[1]["m"]) for k in ("loo", 10))
    assert loo["x"]["jackknife_se"] == pytest.approx(ten["x"]["jackknife_se"])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("lasso(y ~ x + z, penalty=0.1)", {}, "shrinkage"),
        ("stepwise(y ~ x + z)", {}, "selection"),
        ("y ~ x", {"time": "period"}, "every row once"),
        ("y ~ x", {"folds": "holdout(0.3)"}, "every row once"),
    ],
)
def test_an_invalid_jackknife_is_null_with_its_reason(rows, compare, model, options, words):
    own = compare({"m": model}, rows, **options)[1]["m"]
    assert by_term(own)["x"]["estimate"] == pytest.approx(2, abs=0.4)
    assert by_term(own)["x"]["jackknife_se"] is None
    assert words in own["reasons"]["jackknife"]


def test_a_function_of_the_model_agrees_with_its_coefficient(rows, compare):
    options = {"family": "poisson", "exposure": "years", "group": "group"}
    own = by_term(compare({"m": "claims ~ x"}, rows, **options)[1]["m"])["x"]

    def slope(fitted):
        return {"slope": np.diff(np.log(fitted.predict({"x": [0.0, 1.0]}, exposure=1)))}

    found = of.jackknife(slope, rows, model="claims ~ x", **options).to_dict()["estimates"][0]
    assert (found["name"], found["se"]) == ("slope", pytest.approx(own["jackknife_se"], rel=1e-5))


def test_the_statistic_sees_whole_groups_in_the_kind_that_came_in(rows):
    pandas, seen = pytest.importorskip("pandas"), []
    frame = pandas.DataFrame(rows.to_dict(as_series=False), index=np.arange(240)[::-1])

    def residual(fitted, own):
        seen.append(own.groupby("group").size())
        return [(own["y"] - fitted.predict(own)).abs().mean(), own["x"].mean()]

    found = of.jackknife(residual, frame, model="y ~ x", group="group")
    assert isinstance(found.table, pandas.DataFrame)
    assert [len(own) for own in seen] == [60, *[54] * 10]
    assert all(own.equals(seen[0][own.index]) for own in seen)


def test_rough_statistics_and_models_are_flagged(rows):
    found = of.jackknife(lambda own: {"max": own["y"].max(), "mean": own["y"].mean()}, rows)
    assert found.table["se"].is_null().to_list() == [True, False]
    assert "'max'" in repr(found)
    model = "lasso(y ~ x, penalty=0.5)"
    shrunk = of.jackknife(lambda fitted: fitted.predict({"x": [1.0]}), rows, model=model)
    assert "not_smooth" in {note["code"] for note in shrunk.notes}


@pytest.mark.parametrize(
    ("statistic", "options", "words"),
    [
        ("y ~ x", {}, "must be a function"),
        (lambda own: "high", {}, "Return a number"),
        (lambda own: None, {}, "Return a number"),
        (len, {"folds": "holdout(0.3)"}, "every row once"),
        (len, {"weight": "years"}, "without a model"),
        (len, {"model": "y ~ poly(x, {1..3})"}, "one model"),
        (len, {"report": "a.html"}, "does not take report"),
    ],
)
def test_bad_calls_are_refused(rows, statistic, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        of.jackknife(statistic, rows, **options)
