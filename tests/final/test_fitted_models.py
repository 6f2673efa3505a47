"""Fitted models on new rows, and outfold's models and folds inside scikit-learn."""

import dataclasses
import json
import pickle
import warnings

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from small_study import TABLE, changed, fitted, run, scored

import outfold as of

X, Y = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy()
EVENT, GROUP, TIME = (TABLE[name].to_numpy() for name in ("event", "g", "t"))
MSE = {"scoring": "neg_mean_squared_error", "error_score": "raise"}
pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")


@pytest.mark.parametrize(
    "model",
    [
        "count ~ ns(x, 3) + band(z, 2) + credibility(f)",
        "tune(screen(lasso(count ~ x + z + f, penalty=0.01), keep={1, 2}), folds=2)",
        "forest(count ~ x + credibility(f), n_estimators=3)",
        "best_subset(count ~ x + z + f, size=2)",
    ],
)
def test_refit_is_the_fit_behind_the_training_error_and_survives_pickling(model):
    result = run({"m": model}, family="poisson", exposure="e", loss="mae")
    final, line = pickle.loads(pickle.dumps(result.refit("m"))), result.to_dict()["models"][0]
    assert final.choices == line["final_choice"]
    error = np.abs(final.predict(TABLE) - TABLE["count"].to_numpy()).sum() / TABLE["e"].sum()
    assert error == pytest.approx(line["train"])
    assert_allclose(final.predict(TABLE[5:6].to_pandas()), final.predict(TABLE)[5:6])


@pytest.mark.parametrize("folds", [3, "loo", "holdout(0.3)"])
@pytest.mark.parametrize("model", ["y ~ x + f * h", "ridge(y ~ f, penalty=0.1)", "y ~ band(f, 2)"])
def test_the_studys_own_fit_treats_new_rows_as_a_plain_fit_does(model, folds):
    new = changed(TABLE.head(4), "f", [1], "new")
    own, plain = (warnings_of(one, new) for one in (run(model, folds=folds).refit(), fitted(model)))
    assert_allclose(own[0], plain[0], rtol=1e-7)
    assert own[1] == plain[1]


def test_predictions_are_totals_unless_rates_are_asked_for():
    model = fitted("count ~ x", family="poisson", exposure="e")
    assert_allclose(model.predict(TABLE), model.predict(TABLE.select("x"), 1) * TABLE["e"])
    with pytest.raises(of.OutfoldError, match="exposure=1"):
        model.predict(TABLE.select("x"))
    with pytest.raises(of.OutfoldError, match="without exposure"):
        fitted("y ~ x").predict(TABLE, exposure="e")


def test_no_new_row_is_lost_and_unusual_ones_warn():
    new = changed(changed(TABLE.head(3), "x", [0], None), "f", [1], "new")
    with pytest.warns(UserWarning, match="new level of 'f'|lack 'x'") as said:
        values = fitted("y ~ x + f").predict(new)
    assert np.isnan(values).tolist() == [True, False, False]
    assert len(said) == 2


def warnings_of(model, new, **options):
    with warnings.catch_warnings(record=True, action="always") as said:
        values = model.predict(new, **options)
    return values, [str(warning.message) for warning in said]


@pytest.mark.parametrize(
    ("model", "column", "value"),
    [
        ("y ~ factor(t)", "t", 40),
        ("y ~ credibility(t)", "t", 40),
        ("y ~ x:factor(t)", "t", 40),
        ("y ~ band(factor(t), 2)", "t", 40),
        ("y ~ credibility(f)", "f", "new"),
        ("y ~ band(f, 2)", "f", "new"),
        ("y ~ I(f == 'a')", "f", "new"),
        ("tree(y ~ x + f)", "f", "new"),
        ("lasso(y ~ x + f, penalty=0.1)", "f", "new"),
    ],
)
def test_an_unseen_level_is_named_once_under_any_term(model, column, value):
    model = fitted(model)
    assert warnings_of(model, TABLE)[1] == []
    values, (said,) = warnings_of(model, changed(TABLE, column, [3, 8], value))
    assert f"new level of {column!r}" in said
    assert f"2 rows (counting from 0: 3, 8; values {value!r})" in said
    assert np.isfinite(values).all()


def test_a_level_that_only_left_out_rows_held_is_unseen():
    (said,) = warnings_of(
        fitted("y ~ credibility(f)", changed(TABLE, "y", TABLE["f"].eq("c").arg_true(), None)),
        TABLE,
    )[1]
    assert "values 'c'" in said


def test_an_unseen_combination_is_named():
    seen = TABLE.filter((pl.col("f") != "a") | (pl.col("h") != "u"))
    (said,) = warnings_of(fitted("y ~ f:h", seen), {"f": ["b", "a"], "h": ["u", "u"]})[1]
    assert "'f', 'h'" in said
    assert "1 row (counting from 0: 1)" in said


@pytest.mark.parametrize("model", ["y ~ t", "y ~ ns(t, 2)", "y ~ band(t, 2)", "tree(y ~ t)"])
def test_rows_outside_the_training_range_are_named(model):
    (said,) = warnings_of(fitted(model), {"t": [0, -1, 11, 99]})[1]
    assert said == (
        "'t' is outside its training range, 0 to 11, in 2 rows (counting from 0: 1, 3; values "
        "-1, 99)."
    )


def test_an_offset_has_no_range_and_dates_are_named_as_dates():
    model = fitted("y ~ t + offset(w)", TABLE.cast({"t": pl.Date}))
    (said,) = warnings_of(model, {"t": ["1971-01-01"], "w": [99]})[1]
    assert "1970-01-01 to 1970-01-12" in said


@pytest.mark.parametrize(("x", "exposure"), [(1e6, 1), (np.inf, 1), (1e200, 1), (2, 1e308)])
def test_a_prediction_is_never_infinite(x, exposure):
    model = fitted("count ~ x", family="poisson", exposure="e")
    values, said = warnings_of(model, {"x": [0, x]}, exposure=[1, exposure])
    assert np.isnan(values).tolist() == [False, True]
    assert "have no prediction: 1 row (counting from 0: 1)" in said[-1]


def test_what_a_model_knows_of_its_columns_is_plain_data():
    data = TABLE.cast({"f": pl.Enum(["c", "b", "a"])})
    inputs = fitted("y ~ x + f + factor(t)", data).inputs
    stored = json.loads(json.dumps({name: dataclasses.asdict(one) for name, one in inputs.items()}))
    assert (stored["f"]["levels"], stored["t"]["values"]) == (["c", "b", "a"], list(range(12)))


@pytest.mark.parametrize("model", ["y ~ log(w) + ns(sqrt(e), 2)", "tree(y ~ log(w) + sqrt(e))"])
def test_an_undefined_term_costs_only_its_own_rows(model):
    model, clean = fitted(model), TABLE.head(4)
    with pytest.warns(UserWarning, match=r"(log\(w\)|sqrt\(e\)) is infinite") as said:
        values = model.predict(changed(changed(clean, "w", [2], 0.0), "e", [0], -1.0))
    assert_allclose(values, np.where([1, 0, 1, 0], np.nan, model.predict(clean)))
    assert len(said) == 2


def test_an_empty_column_gives_a_missing_row_of_probabilities():
    with pytest.warns(UserWarning, match="lack 'x'"):
        values = fitted("tree(kind ~ x)").predict(pl.DataFrame({"x": [None]}, {"x": pl.String}))
    assert_array_equal(values, [[np.nan] * 3])


def test_new_data_of_another_shape_is_refused():
    with pytest.raises(of.OutfoldError, match="now holds text"):
        fitted("y ~ x").predict({"x": ["a"]})
    with pytest.raises(of.OutfoldError, match="held dates"):
        fitted("y ~ t", TABLE.cast({"t": pl.Date})).predict({"t": [2024]})
    with pytest.raises(of.OutfoldError, match="fitted to 2 columns"):
        of.GLM().fit(X, Y).predict(np.hstack([X, X]))
    with pytest.raises(NotFittedError):
        of.GLM().predict(X)


def test_fit_warns_of_the_rows_it_drops():
    with pytest.warns(UserWarning, match="1 row dropped"):
        of.GLM("y ~ x").fit(changed(TABLE, "x", [0], None))


@pytest.mark.parametrize("routing", [False, True])
def test_cross_val_score_agrees_with_cross_validate(routing):
    groups = {"params": {"groups": GROUP}} if routing else {"groups": GROUP}
    with sklearn.config_context(enable_metadata_routing=routing):
        model = make_pipeline(StandardScaler(), of.GLM())
        scores = cross_val_score(model, X, Y, cv=of.KFold(3), **groups, **MSE)
    assert_allclose(-scores, scored("y ~ x + z", group="g")["fold_losses"])


def test_coefficients_have_the_study_s_intervals_after_saving_and_pickling(tmp_path):
    result = run("y ~ x + z", level=0.9, out=tmp_path / "run")
    listed = pl.DataFrame(result.summary["models"][0]["coefficients"])
    expected = listed.select("term", "estimate", "se", "lower", "upper")
    assert expected["lower"].count() == 3
    unpickled, loaded = pickle.loads(pickle.dumps(result.refit())), of.load(tmp_path / "run")
    alone = of.GLM("y ~ x + z").fit(TABLE).fitted_
    for model in (result.refit(), unpickled, loaded.refit()):
        assert model.coefficients.equals(expected)
        assert "90% interval" in str(model)
    assert_allclose(alone.coefficients["se"], expected["se"])


def test_a_printed_model_names_every_term():
    noise = np.random.default_rng(0).normal(size=(TABLE.height, 30))
    names = [f"w{number}" for number in range(30)]
    data = TABLE.hstack(pl.DataFrame(noise, names))
    printed = str(run(f"y ~ s(x) + offset(z) + {' + '.join(names)}", data).refit())
    first_words = {line.partition(" ")[0] for line in printed.splitlines()}
    assert {"s(x)", "offset(z)", *names} <= first_words


def test_a_printed_lasso_says_why_it_has_no_intervals():
    model = run("lasso(y ~ x + z, penalty=0.01)").refit()
    assert model.coefficients["lower"].count() == 0
    assert "There are no intervals" in str(model)


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 1), (2, 10), (False, True), ("Yes", "no"), (1.0, 2.0)], ids=str
)
def test_a_binomial_model_is_a_classifier_of_any_labels(labels):
    y, ours = np.array(labels)[EVENT], of.GLM(family="binomial")
    theirs = LogisticRegression(C=1e12, tol=1e-10).fit(X, y)
    assert is_classifier(ours)
    assert_array_equal(ours.fit(X, y).classes_, theirs.classes_)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert ours.score(X, y) == theirs.score(X, y)


def test_a_tree_classifies_several_numbered_classes():
    y = np.digitize(X[:, 0], [-0.5, 0.5]) * 5
    assert of.Tree(family="binomial", max_depth=2).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("model", "name", "bad", "good"),
    [
        (of.Lasso(), "penalty", 9, 0.01),
        (of.Tree(), "formula", "~ x1", "~ x0"),
        (of.Screen(of.Ridge(), 1), "model__penalty", 99, 0.01),
        (of.Estimator(Ridge()), "alpha", 1e6, 1),
    ],
    ids=str,
)
def test_grid_search_sets_any_setting_and_leaves_the_model_alone(model, name, bad, good):
    before = repr(model)
    search = GridSearchCV(model, {name: [bad, good]}, cv=of.KFold(2), **MSE).fit(X, Y)
    assert search.best_params_ == {name: good}
    assert repr(model) == repr(clone(model)) == before
    assert not hasattr(clone(search.best_estimator_), "fitted_")


@pytest.mark.parametrize(
    ("scheme", "groups", "options"),
    [
        (of.Holdout(0.3), None, {}),
        (of.LeaveOneOut(), TIME, {"group": "t"}),
        (of.Rolling(min_train=9), TIME, {"time": "t"}),
        (of.FoldColumn("fold"), None, {}),
    ],
    ids=["holdout", "loo", "rolling", "column"],
)
def test_every_scheme_is_a_scikit_learn_splitter(scheme, groups, options):
    frame = TABLE.select("x", "fold").to_pandas()
    scores = cross_val_score(of.GLM("y ~ x"), frame, Y, groups=groups, cv=scheme, **MSE)
    assert len(scores) == scheme.get_n_splits(frame, Y, groups)
    assert_allclose(-scores, scored("y ~ x", folds=scheme, **options)["fold_losses"])
