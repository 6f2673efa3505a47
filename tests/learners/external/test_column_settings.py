"""A setting that names or counts columns lands on those columns, or is refused."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from small_study import changed, fitted, plan, simulate
from xgboost import XGBRegressor

import outfold as of

ROWS = simulate(400).with_columns(
    y=(3 * pl.col("x")).sin() * pl.col("z") + pl.col("x") + (pl.col("f") == "b") * pl.col("z") * 2
)
FORMULA = "y ~ f + z + x"
GRID = pl.DataFrame({"f": "a", "h": "u", "z": 2.5, "x": np.linspace(-2, 2, 41)})


def xgboost(**settings):
    return XGBRegressor(n_estimators=8, n_jobs=1, **settings)


def lightgbm(**settings):
    return LGBMRegressor(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1, **settings)


def catboost(**settings):
    return CatBoostRegressor(iterations=20, learning_rate=0.5, depth=3, verbose=0, **settings)


def hist(**settings):
    return HistGradientBoostingRegressor(max_iter=8, **settings)


def rises(model, data=ROWS, **options):
    steps = np.diff(fitted(model, data, **options).predict(GRID))
    return steps.min() >= -1e-9 and steps.max() > 0


MONOTONE = {
    "xgboost positions": xgboost(monotone_constraints=(0, 0, 1)),
    "xgboost text": xgboost(monotone_constraints="(0,0,1)"),
    "xgboost names": xgboost(monotone_constraints={"x": 1}),
    "xgboost categories": xgboost(monotone_constraints={"x": 1}, enable_categorical=True),
    "lightgbm positions": lightgbm(mc="0,0,1"),
    "lightgbm names": lightgbm(monotone_constraints={"x": 1}),
    "catboost names": catboost(monotone_constraints={"x": 1}),
    "catboost text": catboost(monotone_constraints="2:1"),
    "hist names": hist(monotonic_cst={"x": 1}),
    "forest": RandomForestRegressor(3, monotonic_cst=np.array([0, 0, 1])),
    "scaled": make_pipeline(StandardScaler(), xgboost(monotone_constraints=(0, 0, 1))),
    "vote": VotingRegressor([("a", DecisionTreeRegressor(monotonic_cst=[0, 0, 1]))]),
    "grid": GridSearchCV(
        make_pipeline(xgboost()), {"xgbregressor__monotone_constraints": [{"x": 1}]}, cv=2
    ),
}


@pytest.mark.parametrize("encode", [None, "onehot"])
@pytest.mark.parametrize("name", MONOTONE)
def test_a_monotone_constraint_binds_the_term_that_it_names_or_counts(name, encode):
    assert rises(of.Estimator(MONOTONE[name], FORMULA, encode=encode))


def test_without_the_constraint_the_same_models_turn_back():
    for estimator in (xgboost(), lightgbm(), catboost(), hist()):
        assert not rises(of.Estimator(estimator, FORMULA))


@pytest.mark.parametrize(
    "model",
    [
        "tree(y ~ f + z + x, monotonic_cst=[0, 0, 1])",
        "forest(y ~ ns(z, 3) + x + f, monotonic_cst=[0, 1, 0], n_estimators=3)",
        "boost(y ~ x + f + z, monotonic_cst=[1, 0, 0], interaction_cst=[[0, 2], [1]], max_iter=9)",
        of.Boost(FORMULA, monotonic_cst={"x": 1}, max_iter=9),
        of.Screen(of.Estimator(xgboost(monotone_constraints=(0, 0, 1)), "y ~ h + z + x"), 2),
    ],
    ids=["tree", "basis", "boost", "names", "screened"],
)
def test_positions_count_the_terms_as_they_were_written(model):
    assert rises(model, changed(ROWS, "z", [0, 1], None), missing="fill")


def interaction(model, first, second):
    """Return the largest departure from adding the effects of two columns."""
    values = {"f": ["a", "b"], "z": [1.2, 2.8], "x": [-0.5, 0.5]}
    corners = [
        {"f": "b", "z": 2.0, "x": 0.5} | {first: a, second: b}
        for a in values[first]
        for b in values[second]
    ]
    return abs(model.predict(pl.DataFrame(corners)) @ [1, -1, -1, 1])


@pytest.mark.parametrize(
    "model",
    [
        "boost(y ~ x + z + f, interaction_cst=[[0], [1, 2]], max_iter=20)",
        "boost(y ~ x + z + f, interaction_cst=[[x], [z, f]], max_iter=20)",
        of.Estimator(xgboost(interaction_constraints="[[0, 1], [2]]"), FORMULA),
        of.Estimator(xgboost(interaction_constraints=[["f", "z"], ["x"]]), FORMULA),
        of.Estimator(lightgbm(interaction_constraints=[[0, 1], [2]]), FORMULA, encode="onehot"),
        of.Estimator(hist(interaction_cst=[{0, 1}, {2}]), FORMULA, encode="onehot"),
    ],
    ids=["boost", "boost names", "xgboost", "xgboost names", "lightgbm", "hist"],
)
def test_only_the_terms_of_a_group_interact(model):
    model = fitted(model, ROWS)
    assert interaction(model, "x", "z") < 1e-5 < 0.1 < interaction(model, "f", "z")


@pytest.mark.parametrize("declared", ["[t]", "[1]", "[false, true, false]"])
def test_boost_adds_its_factors_to_the_declared_categories(declared):
    model = fitted(f"boost(y ~ x + t + f, categorical_features={declared}, max_iter=2)", ROWS)
    assert model.estimator.is_categorical_.tolist() == [False, True, True]


@pytest.mark.parametrize(
    "estimator",
    [lightgbm(feature_contri=[1, 1, 0]), catboost(ignored_features=["x"])],
    ids=["lightgbm", "catboost"],
)
def test_other_settings_of_a_column_follow_it_too(estimator):
    model = fitted(of.Estimator(estimator, FORMULA, encode="onehot"), ROWS)
    assert np.ptp(model.predict(GRID)) == 0


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (xgboost(monotone_constraints=(1, 0, 0)), "keep 'f' monotone"),
        (xgboost(monotone_constraints=(0, 0, 0, 0, 1)), "5 values.*3 terms"),
        (xgboost(monotone_constraints={"age": 1}), "'age', which is not a term"),
        (lightgbm(interaction_constraints=[0, 1]), "list of lists"),
        (
            make_pipeline(SelectKBest(f_regression, k=3), xgboost(monotone_constraints=(0, 0, 1))),
            "comes after SelectKBest.*ColumnTransformer",
        ),
    ],
    ids=["factor", "length", "name", "flat", "selector"],
)
def test_a_setting_that_cannot_be_placed_is_refused(estimator, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(of.Estimator(estimator, FORMULA), ROWS)


def test_a_constraint_on_components_is_left_alone():
    pipeline = make_pipeline(PCA(2), xgboost(monotone_constraints=(1, 0)))
    assert fitted(of.Estimator(pipeline, FORMULA), ROWS).estimator[-1].monotone_constraints == (
        1,
        0,
    )


def test_a_method_for_constraints_changes_nothing_without_them():
    model = "lightgbm(y ~ x + f, n_estimators=3{})"
    advanced = fitted(model.format(", monotone_constraints_method=advanced"), ROWS)
    assert_allclose(advanced.predict(ROWS), fitted(model.format(""), ROWS).predict(ROWS))


@pytest.mark.slow
def test_lightgbm_never_ends_the_interpreter():
    code = """
import numpy as np, polars as pl, outfold as of, pytest
data = pl.DataFrame({"f": list("abcd") * 50, "x": np.arange(200.0), "y": np.arange(200.0) % 4})

def fit(X, y):
    from lightgbm import LGBMRegressor
    return LGBMRegressor(n_estimators=3, verbose=-1).fit(X, y)

with pytest.raises(of.OutfoldError, match="'f'.*encode='ordinal'"):
    of.cross_validate(of.Function(fit, "y ~ f + x"), data, folds=2)
of.cross_validate(of.Function(fit, "y ~ f + x", encode="ordinal"), data, folds=2)

from lightgbm import LGBMRegressor
of.cross_validate(of.Estimator(LGBMRegressor(mc_method="advanced"), "y ~ f + x"), data, folds=2)
with pytest.raises(of.OutfoldError, match="'f' monotone"):
    of.cross_validate(of.Estimator(LGBMRegressor(mc=[1, 0]), "y ~ f + x"), data, folds=2)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
