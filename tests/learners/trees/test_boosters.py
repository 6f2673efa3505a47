"""boost and lightgbm: early stopping, constraints, objectives, offsets and threads."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from small_study import TABLE, changed, fitted, plan, predicted, run, scored, simulate
from threadpoolctl import threadpool_limits

import outfold as of

both = pytest.mark.parametrize("kind", ["boost", "lightgbm"])
LARGE = simulate(10_500)
X = TABLE.select("x", "z").to_numpy()
POISSON = {"family": "poisson", "exposure": "e"}


@both
def test_stopping_takes_few_rounds_on_noise_and_many_on_a_signal(kind):
    data = simulate(600)
    noise = fitted(f"{kind}(z ~ x + w + f)", data).choices["rounds"]
    signal = fitted(f"{kind}(y ~ x)", data.with_columns(y=pl.col("x").sin())).choices["rounds"]
    assert noise < 15 < 50 < signal


@pytest.mark.parametrize(
    "model",
    ["boost({}, max_iter=3)", "lightgbm({}, n_estimators=3)", "lightgbm({}, early_stopping=false)"],
)
def test_a_given_count_is_kept(model):
    assert not fitted(model.format("y ~ x")).choices


@both
def test_stopping_heeds_groups_and_time(kind):
    rng, member = np.random.default_rng(0), np.arange(800) // 20
    data = {"g": member, "tag": rng.permutation(40)[member], "y": rng.normal(size=40)[member]}
    model = f"{kind}(y ~ tag, min_samples_leaf=5, validation_fraction=0.3)"
    data["y"] = data["y"] + rng.normal(size=800) / 10
    by_row = fitted(model, data).choices["rounds"]
    assert fitted(model, data, group="g").choices["rounds"] < by_row / 2
    assert fitted(model, data, time="g").choices["rounds"] < by_row / 2


@both
def test_under_time_the_latest_rows_are_fitted_too(kind):
    data = LARGE.with_columns(y=pl.col("y") + 9 * (pl.col("t") == 11))
    model = fitted(f"{kind}(y ~ x + t)", data, time="t")
    before, latest = model.predict({"x": [0, 0], "t": [10, 11]})
    assert latest > before + 5


@both
def test_stopping_is_blind_to_held_out_responses(kind):
    inside = (TABLE["fold"] == 0).to_numpy()
    before, after = (
        predicted(f"{kind}(y ~ x + f)", data, folds="column(fold)")
        for data in (TABLE, changed(TABLE, "y", np.flatnonzero(inside), 9.0))
    )
    assert_array_equal(before[inside], after[inside])
    assert not np.allclose(before[~inside], after[~inside])


@both
@pytest.mark.parametrize(
    ("response", "data", "options"),
    [
        ("count", LARGE, POISSON),
        ("kind", LARGE, {}),
        ("event", TABLE, {"family": "binomial"}),
        ("count", TABLE, {"family": "binomial", "exposure": np.full(120, 30)}),
        ("log(amount)", TABLE, {}),
    ],
    ids=["stopped", "classes", "refitted", "shares", "logged"],
)
def test_training_predictions_kept_from_the_fit_are_the_models_own(kind, response, data, options):
    study = plan(
        f"{kind}({response} ~ x + f, learning_rate=0.5, n_iter_no_change=3)", data, **options
    )
    model, rows = study.learners[0].fit(study.data, study.setting), study.data.features
    again = pickle.loads(pickle.dumps(model)).predict(rows.take(slice(None))).values
    assert_allclose(model.predict(rows).values, again, rtol=1e-9)


@both
def test_terms_are_monotone_by_name(kind):
    data = simulate(600).with_columns(y=(3 * pl.col("x")).sin() + (5 * pl.col("z")).sin())
    grid = np.linspace(1, 3, 40)

    def steps(settings, **moving):
        model = fitted(f"{kind}(y ~ f + log(z) + x, max_iter=30{settings})", data)
        return np.diff(model.predict(pl.DataFrame({"f": "a", "x": 0.0, "z": 2.0} | moving)))

    settings = ", increasing=[X], decreasing=log(z)"
    assert steps("", x=grid - 2).min() < 0 == steps(settings, x=grid - 2).min()
    assert steps("", z=grid).max() > 0 == steps(settings, z=grid).max()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("boost(y ~ x, increasing=[z])", "'z', which is not a term"),
        ("boost(y ~ x + f, increasing=[f])", "not one column of numbers"),
        ("boost(y ~ x, increasing=[x], decreasing=[x])", "both increasing and decreasing"),
        ("lightgbm(y ~ x + I(x^2), increasing=[x])", "also in I"),
        ("lightgbm(kind ~ x, increasing=[x])", "3 classes"),
        ("boost(kind ~ x, family=gaussian)", "Leave out the family"),
        ("lightgbm(y ~ x, num_leafs=3)", "Did you mean 'num_leaves'"),
        ("lightgbm(y ~ x, num_leaves=1)", "num_leaves must be a whole number from 2"),
        ("lightgbm(y ~ x, forcedsplits_filename='splits.json')", "no option"),
        ("lightgbm(y ~ x, reg_lambda=1, lambda_l2=2)", "which are one"),
        ("lightgbm(log(amount) ~ x, start=amount ~ z)", "not its log"),
        ("lightgbm(y ~ x, start=z ~ x)", "same column"),
        ("boost(y ~ x + offset(z))", "lightgbm"),
    ],
)
def test_a_bad_setting_is_refused_before_any_fit(model, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(model)


@pytest.mark.slow
def test_lightgbm_says_how_to_install_it():
    code = (
        "import sys; sys.modules['lightgbm'] = None; import outfold\n"
        "outfold.cross_validate('lightgbm(y ~ x)', {'x': [1, 2], 'y': [1, 2]})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ModelError" in done.stderr
    assert "outfold[lightgbm]" in done.stderr


@pytest.mark.parametrize(
    ("response", "family", "objective"),
    [
        ("y", "gaussian", {"objective": "regression"}),
        ("count", "poisson", {"objective": "poisson"}),
        ("count", "tweedie(1.3)", {"objective": "tweedie", "tweedie_variance_power": 1.3}),
        ("amount", "gamma", {"objective": "gamma"}),
    ],
)
def test_lightgbm_is_lightgbm_with_the_familys_objective(response, family, objective):
    frame = TABLE.select("x", "f").to_pandas().astype({"f": "category"})
    rate, exposure = (TABLE[response] / TABLE["e"]).to_numpy(), TABLE["e"].to_numpy()
    theirs = lightgbm.LGBMRegressor(n_estimators=9, num_leaves=4, verbose=-1, **objective)
    model = of.LightGBM(f"{response} ~ x + f", n_estimators=9, num_leaves=4)
    ours = fitted(model, family=family, exposure="e").predict(TABLE, exposure=1)
    assert_allclose(ours, theirs.fit(frame, rate, exposure).predict(frame), rtol=1e-6)


@both
def test_the_order_in_which_a_large_table_is_fitted_changes_nothing(kind):
    model = f"{kind}(count ~ f + x + z, max_iter=9{{}})"
    as_given = fitted(model.format(", random_state=1"), LARGE, **POISSON)
    assert_allclose(
        fitted(model.format(""), LARGE, **POISSON).predict(LARGE), as_given.predict(LARGE)
    )


def test_an_offset_of_log_exposure_equals_exposure():
    model = "lightgbm(count ~ x + f{}, n_estimators=9)"
    by_offset = predicted(model.format(" + offset(log(e))"), family="poisson")
    assert_allclose(by_offset, predicted(model.format(""), **POISSON), rtol=1e-5)


def test_an_offset_moves_the_log_odds_one_for_one():
    model = fitted("lightgbm(event ~ x + offset(z), n_estimators=5)", family="binomial")
    chances = model.predict({"x": [0, 0], "z": [1.5, 2.5]})
    assert np.diff(np.log(chances / (1 - chances))) == pytest.approx(1)
    assert model.predict(TABLE).mean() == pytest.approx(TABLE["event"].mean(), abs=0.02)


def test_start_is_fitted_in_the_fold_and_boosted_on():
    result = run(
        ["base: count ~ x + f", "m: lightgbm(count ~ x + z, start=base, n_estimators=5)"],
        folds="column(fold)",
        **POISSON,
    )
    train, held_out = TABLE.filter(pl.col("fold") != 0), TABLE.filter(pl.col("fold") == 0)
    base = fitted("count ~ x + f", train, **POISSON)
    booster = lightgbm.LGBMRegressor(objective="poisson", n_estimators=5, verbose=-1)
    rate, margin = train["count"] / train["e"], np.log(base.predict(train, exposure=1))
    booster.fit(train["x", "z"], rate, train["e"].to_numpy(), margin)
    theirs = base.predict(held_out) * booster.predict(held_out["x", "z"])
    assert_allclose(
        result.predictions.sort("row")["m"].filter(TABLE["fold"] == 0), theirs, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("formula", "start", "options"),
    [
        ("count ~ x + offset(log(e))", "base", {"family": "poisson"}),
        ("event ~ x", "base", {"family": "binomial"}),
        ("y ~ x", "lasso(base, penalty=0.1)", {}),
        ("kind ~ x", "knn(base, k=60)", {}),
    ],
)
def test_trees_that_add_nothing_leave_the_start_as_it_is(formula, start, options):
    base = f"tree({formula})" if "kind" in formula else formula
    models = [f"base: {base}", f"m: lightgbm(base, start={start}, learning_rate=1e-9, max_iter=2)"]
    result = run(models if start == "base" else [*models, f"first: {start}"], **options)
    first = "base" if start == "base" else "first"
    assert_allclose(
        result.refit("m").predict(TABLE), result.refit(first).predict(TABLE), 1e-5, 1e-7
    )


def test_lightgbm_is_text_so_a_saved_run_refits_it(tmp_path):
    TABLE.write_csv(path := tmp_path / "rows.csv")
    start = of.GLM("count ~ x")
    models = {"m": of.LightGBM("count ~ x + f", start=start, increasing=["x"]), "sum": "m + z"}
    result = run(models, path, out=tmp_path / "run", **POISSON)
    loaded = of.load(tmp_path / "run")
    assert not loaded.record["python_models"]
    assert_allclose(loaded.refit("m").predict(TABLE), result.refit("m").predict(TABLE))
    assert (
        repr(clone(models["m"]).set_params(start=None)) == "lightgbm(count ~ x + f, increasing=[x])"
    )


def test_lightgbm_keeps_a_response_too_fine_for_single_precision():
    model, far = "lightgbm(y ~ x, n_estimators=9)", TABLE.with_columns(pl.col("y") + 1e9)
    assert_allclose(predicted(model, far) - 1e9, predicted(model), atol=1e-4)


@both
@pytest.mark.parametrize(
    "data",
    [
        TABLE.head(3),
        TABLE.with_columns(x=None, f=pl.lit("a")),
        TABLE.with_columns(y=2.0),
        changed(TABLE.with_columns(y="kind"), "y", [0, 60, 119], "rare"),
    ],
    ids=["three rows", "no values", "constant", "rare class"],
)
def test_awkward_tables_are_boosted(kind, data):
    assert scored(f"{kind}(y ~ x + f)", data)["status"] == "ok"


@pytest.mark.parametrize("weight", ["w", "g"])
def test_a_weighted_boost_has_scikit_learns_trees(weight):
    data = simulate(900).with_columns(pl.col("z").round(3), pl.col("g") % 3 + 1)
    data = changed(data, "x", range(40), None)
    columns, weights = data.select("x", "z", "t").to_numpy(), data[weight].to_numpy()
    theirs = HistGradientBoostingRegressor(max_iter=5).fit(
        columns, data["y"], weights / weights.mean()
    )
    ours = fitted("boost(y ~ x + z + t, max_iter=5)", data, weight=weight).estimator
    assert_allclose(ours.predict(columns + 1e-4), theirs.predict(columns + 1e-4), atol=1e-7)


@pytest.mark.parametrize(
    "model",
    ["tree({})", "forest({}, n_estimators=5)", "boost({})", "lightgbm({}, subsample=0.5)"],
)
def test_trees_are_the_same_side_by_side_and_on_any_number_of_threads(model):
    study = plan(model.format("count ~ x + z + f"), simulate(1500), **POISSON)
    learner, data = study.learners[0], study.data

    def predict(fold):
        train = data.take(study.folds.train(fold))
        return learner.fit(train, study.setting.for_fold(0, fold)).predict(data.features).values

    assert learner.fits_on_threads
    with threadpool_limits(1):
        alone = list(map(predict, range(3)))
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(predict, range(3))), alone)


@pytest.mark.slow
@both
def test_the_defaults_suit_belgian_motor_claims(kind, public_data):
    terms = "coverage + sex + fuel + use + fleet + ageph + power + agec + bm + long + lat"
    roles = {"family": "poisson", "exposure": "expo", "folds": "column(fold)"}
    model = scored(f"{kind}(nclaims ~ {terms})", public_data / "bemtpl97.parquet", **roles)
    assert model["cv"] < 0.5972


def test_boost_takes_class_weights_by_label_and_prints_its_progress(capsys):
    plain = fitted("boost(kind ~ x, max_iter=3, verbose=2)").predict(TABLE)
    assert "train loss" in capsys.readouterr().out
    weighted = fitted(of.Boost("kind ~ x", max_iter=3, class_weight={"t": 9})).predict(TABLE)
    assert (np.asarray(weighted)[:, 2] > np.asarray(plain)[:, 2]).all()
    with pytest.raises(of.OutfoldError, match="the classes are"):
        plan(of.Boost("kind ~ x", class_weight={"u": 9}))
