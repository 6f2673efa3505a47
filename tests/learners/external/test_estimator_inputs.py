"""An estimator receives X as it was given, and only what it cannot take is encoded."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from glum import GeneralizedLinearRegressor
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from small_study import TABLE, changed, fitted, note, plan, predicted, run
from xgboost import XGBRegressor

import outfold as of

X, Y = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy()
SPLITTER = PredefinedSplit(TABLE["fold"])
GAPS = changed(changed(TABLE, "x", range(0, 120, 4), None), "f", [1, 50, 99], None)
LIGHT = LGBMRegressor(n_estimators=4, min_child_samples=3, min_data_per_group=3, verbose=-1)
BOOSTERS = {
    "lightgbm": LIGHT,
    "xgboost": XGBRegressor(n_estimators=4, enable_categorical=True),
    "catboost": CatBoostRegressor(4, verbose=0, random_seed=0),
    "hist": HistGradientBoostingRegressor(max_iter=4),
}
NATIVE = {**BOOSTERS, "glum": GeneralizedLinearRegressor()}


def assert_same_as_by_hand(estimator, X, **options):
    ours = predicted(estimator, X, Y, folds=SPLITTER, **options)
    assert_allclose(ours, cross_val_predict(estimator, X, Y, cv=SPLITTER), rtol=1e-6)


def received(data, **options):
    """Return the X that a pipeline with a step of the user's own is fitted to."""
    seen = []

    class Spy(TransformerMixin, BaseEstimator):
        def fit_transform(self, X, y):
            seen.append(X)
            return np.zeros((len(y), 1))

        def transform(self, X):
            raise NotImplementedError

    fitted(make_pipeline(Spy(), LIGHT), data, y=Y, **options)
    return seen[0]


def test_a_pandas_frame_arrives_with_its_types_zones_and_gaps():
    hours = pd.date_range("2020-03-28", periods=120, freq="h", unit="ns")
    frame = pd.DataFrame(
        {
            "level": pd.Categorical(TABLE["t"].to_numpy(), np.arange(20)[::-1], ordered=True),
            "whole": pd.array(TABLE["t"], "Int32"),
            "single": X[:, 0].astype(np.float32),
            "flag": pd.array(X[:, 0] > 0, "boolean"),
            "text": TABLE["f"].to_list(),
            "oslo": hours.tz_localize("UTC").tz_convert("Europe/Oslo"),
            "fixed": hours.tz_localize(datetime.timezone(datetime.timedelta(minutes=330))),
            "wait": pd.to_timedelta(TABLE["t"].to_numpy(), "h"),
            "month": pd.period_range("2020-01", periods=120, freq="M"),
        }
    )
    pd.testing.assert_frame_equal(received(frame), frame)
    frame = frame.mask(np.eye(120, frame.shape[1], dtype=bool))
    pd.testing.assert_frame_equal(received(frame), frame)


def test_a_polars_frame_arrives_with_its_types_zones_and_gaps():
    hours = pl.col("t") * 3_600_000_000
    frame = GAPS.select(
        "f",
        pl.col("x").cast(pl.Float32),
        pl.col("h").cast(pl.Enum(["v", "unused", "u"])),
        whole=pl.col("x").cast(pl.Int8),
        flag=pl.col("x") > 0,
        day=pl.col("x").cast(pl.Int32).cast(pl.Date),
        tokyo=hours.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone("Asia/Tokyo"),
        wait=hours.cast(pl.Duration("us")),
    )
    assert_frame_equal(received(frame), frame)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_a_matrix_keeps_its_type(dtype):
    matrix = (X * 3).astype(dtype)
    np.testing.assert_array_equal(received(matrix), matrix, strict=True)


def test_numbered_columns_keep_their_numbers():
    assert received(pd.DataFrame(X, columns=[7, 3])).columns.tolist() == [7, 3]


def test_a_fraction_in_a_new_row_is_not_cut_to_the_training_columns_type():
    for data in (TABLE.select("t"), TABLE.select("t").to_pandas(), TABLE.select("t").to_numpy()):
        model = fitted(Ridge(), data, y=TABLE["t"].to_numpy() * 1.0 + Y / 1e6)
        new = np.array([[2.5]]) if isinstance(data, np.ndarray) else {"t": [2.5]}
        assert model.predict(new) == pytest.approx(2.5, abs=0.05)


def test_a_plain_estimator_with_a_formula_or_factors_still_gets_a_matrix():
    class Plain:
        def fit(self, X, y):
            self.seen = X
            return self

        def predict(self, X):
            return np.zeros(len(X))

    assert fitted(of.Estimator(Plain(), "y ~ x + z")).estimator.seen.shape == (120, 2)
    seen = fitted(Plain(), TABLE.select("x", "f"), y=Y).estimator.seen
    assert (type(seen), seen.shape) == (np.ndarray, (120, 4))


@pytest.mark.parametrize("name", NATIVE)
def test_text_in_any_table_is_taken_as_categories(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = TABLE.select("x", "f").to_pandas().astype({"f": "category"})
    told = {"catboost": {"cat_features": ("f",), "allow_writing_files": False}}
    told["glum"] = {"drop_first": True}
    careful = clone(NATIVE[name]).set_params(**told.get(name, {}))
    theirs = cross_val_predict(careful, frame, Y, cv=SPLITTER)
    for data in (TABLE, TABLE.to_pandas()):
        model = of.Estimator(make_pipeline(NATIVE[name]), "y ~ x + f")
        assert_allclose(predicted(model, data, folds=SPLITTER), theirs, rtol=1e-5, atol=1e-6)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas], ids=["pl", "pd"])
def test_new_rows_keep_the_training_categories(name, convert):
    data = changed(GAPS, "f", [0], "rare").with_columns(day=pl.col("t").cast(pl.Date))
    model = of.Estimator(NATIVE[name], "y ~ ns(x, 2) + I(z < 2) + f + factor(event) + day")
    result = run({"m": model}, convert(data), missing="keep")
    assert "'rare'" in note(result, "unseen_level")
    final = pickle.loads(pickle.dumps(result.refit()))
    last = (data["f"] == "c").fill_null(False).to_numpy()
    assert_allclose(final.predict(data.filter(last)), final.predict(data)[last], rtol=1e-6)
    with pytest.warns(UserWarning, match="'f'"):
        assert np.isfinite(final.predict(changed(data, "f", [2], "new"))).all()


def test_catboost_may_list_its_categories_inside_a_search():
    def search(columns):
        booster = CatBoostRegressor(4, cat_features=columns, verbose=0, random_seed=0)
        return of.Estimator(GridSearchCV(booster, {"depth": [1, 2]}, cv=2), "y ~ x + t")

    assert_allclose(predicted(search(["t"]), weight="w"), predicted(search(("t",)), weight="w"))


def test_what_one_member_cannot_take_is_encoded_for_all():
    vote = VotingRegressor([("trees", LIGHT), ("line", Ridge())])
    assert fitted(of.Estimator(vote, "y ~ x + f")).estimator.n_features_in_ == 4
    assert fitted(of.Estimator(LIGHT, "y ~ x:f")).estimator.n_features_in_ == 3
    few_bins = HistGradientBoostingRegressor(max_iter=2, max_bins=2)
    assert fitted(of.Estimator(few_bins, "y ~ f")).estimator.n_features_in_ == 3


@pytest.mark.slow
def test_polars_text_never_reaches_lightgbm_which_would_end_the_process():
    code = """
import lightgbm, polars as pl, outfold as of
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
data = pl.DataFrame({"c": list("abcd") * 50, "d": range(200), "y": [0, 9, 0, 9] * 50})
data = data.with_columns(pl.col("d").cast(pl.Date))
booster = lightgbm.LGBMRegressor(verbose=-1, min_data_per_group=1)
pick = make_column_transformer(("passthrough", ["c", "d"])).set_output(transform="polars")
search = GridSearchCV(make_pipeline(pick, booster), {"lgbmregressor__num_leaves": [2]}, cv=2)
models = [of.Estimator(model, "y ~ c + d", encode="raw") for model in (booster, search)]
result = of.cross_validate(models, data, folds=2)
assert (result.table["cv"] < 0.01).all()
assert result.refit().predict(data[1:2]) > 8
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


IMPUTED = make_pipeline(KNNImputer(), Ridge())
BY_COLUMN = make_column_transformer(
    (SimpleImputer(), ["x"]),
    (OneHotEncoder(handle_unknown="ignore"), ["f"]),
    remainder="passthrough",
)
BY_TYPE = make_column_transformer(
    (SimpleImputer(), make_column_selector(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
)


@pytest.mark.parametrize(
    ("estimator", "columns"),
    [
        (make_pipeline(StandardScaler(), SimpleImputer(add_indicator=True), Ridge()), "x z"),
        (GridSearchCV(IMPUTED, {"knnimputer": [KNNImputer(), SimpleImputer()]}, cv=2), "x z"),
        (make_pipeline(BY_COLUMN, Ridge()), "x z f"),
        (make_pipeline(BY_TYPE, Ridge()), "x z f"),
    ],
    ids=["imputer", "search", "by column", "by type"],
)
def test_gaps_reach_a_pipeline_that_fills_them(estimator, columns):
    assert_same_as_by_hand(estimator, GAPS.select(columns.split()).to_pandas())


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), Ridge()),
        make_pipeline(
            make_column_transformer((SimpleImputer(), ["z"]), remainder="passthrough"), Ridge()
        ),
        GridSearchCV(Pipeline([("a", SimpleImputer()), ("b", Ridge())]), {"a": ["passthrough"]}),
        VotingRegressor([("a", IMPUTED), ("b", Ridge())]),
    ],
    ids=["scaler", "another column", "grid", "one member"],
)
def test_rows_with_gaps_are_dropped_if_any_would_reach_a_model_that_fails_on_them(estimator):
    assert plan(of.Estimator(estimator, "y ~ x + z"), GAPS).dropped.total == 30


def test_keep_is_the_default_only_when_every_model_handles_gaps():
    handlers = ["boost(y ~ x)", "tune(tree(y ~ log(x + 9), max_depth={1, 2}))", "lightgbm(y ~ x)"]
    assert len(plan(handlers, GAPS).data) == 120
    assert len(plan(handlers, GAPS, missing="drop").data) == 90
    assert len(plan([*handlers, "y ~ x"], GAPS).data) == 90
    assert len(plan("lightgbm(y ~ z, start=y ~ x)", GAPS).data) == 90


def test_keep_gives_gaps_to_those_that_handle_them_and_fills_them_for_the_others():
    models = {"own": of.Estimator(IMPUTED, "y ~ x + z"), "line": "y ~ x + f"}
    kept = run(models, GAPS, missing="keep").predictions
    filled = run(models, GAPS, missing="fill").predictions
    assert_allclose(kept["line"], filled["line"])
    assert_allclose(kept["own"], predicted(models["own"], GAPS))
    assert not np.allclose(kept["own"], filled["own"])


@pytest.mark.parametrize("term", ["x", "exp(x)"])
def test_boost_learns_where_gaps_belong(term):
    gaps = GAPS.select("x", "z").to_numpy()
    ours = fitted(f"boost(y ~ {term} + z, max_iter=4)", GAPS).predict(GAPS)
    assert_allclose(ours, BOOSTERS["hist"].fit(gaps, Y).predict(gaps))


def test_a_saved_run_refits_on_the_rows_that_it_kept(tmp_path):
    GAPS.write_parquet(path := tmp_path / "gaps.parquet")
    result = run({"m": "boost(y ~ x + f)"}, path, out=tmp_path / "run")
    assert_allclose(of.load(tmp_path / "run").refit().predict(GAPS), result.refit().predict(GAPS))


WORDS = np.random.default_rng(0).choice(["aa", "bb", "cc", "dd", "ee"], (120, 5))
TEXTS = [" ".join(row) for row in WORDS]


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series])
def test_texts_reach_a_vectorizer_and_a_function(wrap):
    pipeline, texts = make_pipeline(TfidfVectorizer(), Ridge()), wrap(["", *TEXTS[1:]])
    assert_same_as_by_hand(pipeline, texts)
    theirs = clone(pipeline).fit(TEXTS, Y).predict(TEXTS[:3])
    for model in (pipeline, lambda X, y: clone(pipeline).fit(X, y)):
        assert_allclose(fitted(model, wrap(TEXTS), y=Y).predict(wrap(TEXTS[:3])), theirs)


def test_a_column_of_texts_may_be_named_in_a_formula():
    pipeline = make_pipeline(TfidfVectorizer(), Ridge())
    ours = predicted(of.Estimator(pipeline, "y ~ text"), TABLE.with_columns(text=pl.Series(TEXTS)))
    assert_allclose(ours, predicted(pipeline, TEXTS, Y))


def test_records_reach_a_dict_vectorizer():
    rows = GAPS.select("x", "f").to_dicts()
    records = [{key: value for key, value in row.items() if value is not None} for row in rows]
    assert_same_as_by_hand(make_pipeline(DictVectorizer(), Ridge()), records)


@pytest.mark.parametrize("wrap", [sparse.csr_matrix, sparse.coo_array])
def test_a_sparse_matrix_stays_sparse_and_belongs_to_the_result(wrap):
    matrix = wrap(np.maximum(X, 0))
    assert_same_as_by_hand(Ridge(), matrix)
    result = run({"m": Ridge(), "mean": "y ~ 1"}, matrix, Y)
    expected = Ridge().fit(matrix, Y).coef_
    matrix.data[:] = 0
    assert_allclose(result.refit("m").estimator.coef_, expected)
    assert {line["code"] for line in result.notes} <= {"few_splits", "no_aic", "no_tests"}


def test_a_model_of_a_sparse_matrix_predicts_new_sparse_rows():
    matrix, new = sparse.csr_array(X), sparse.csr_array(-X[:5])
    tuned = fitted(of.Tune(of.Estimator(Ridge(), alpha={1, 1e6})), matrix, y=Y)
    assert_allclose(tuned.predict(new), Ridge().fit(matrix, Y).predict(new))
    rates = fitted(Ridge(), matrix, y=Y, family="gaussian", exposure=TABLE["e"])
    assert_allclose(rates.predict(new, exposure=2), 2 * rates.estimator.predict(new))
    for wrong, words in ((X, "in that form"), (new[:, :1], "same columns")):
        with pytest.raises(of.OutfoldError, match=words):
            tuned.predict(wrong)


def test_an_array_of_images_reaches_the_step_that_flattens_it():
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    assert_same_as_by_hand(make_pipeline(flatten, Ridge()), np.stack([X, X**2], axis=2))


@pytest.mark.parametrize(
    ("model", "words"),
    [("lasso(y ~ .)", "only an estimator or a function"), (BayesianRidge(), "toarray")],
)
def test_a_sparse_matrix_is_refused_for_models_that_cannot_take_it(model, words):
    with pytest.raises(of.OutfoldError, match=words):
        plan(model, sparse.csr_array(X), Y)


def test_a_kernel_is_cut_to_the_training_columns_in_inner_folds_and_for_new_rows():
    kernel, y = X @ X.T, np.where(np.arange(120) == 7, np.nan, Y)
    precomputed, linear = (
        of.Tune(of.Estimator(KernelRidge(kernel=name), alpha={1, 30}), folds=2)
        for name in ("precomputed", "linear")
    )
    ours, theirs = run({"m": precomputed}, kernel, y), run({"m": linear}, X, y)
    assert_allclose(ours.predictions["m"], theirs.predictions["m"])
    assert_allclose(ours.refit().predict(kernel[:3]), theirs.refit().predict(X[:3]))


@pytest.mark.slow
def test_workers_get_sparse_matrices_and_routed_weights():
    search = GridSearchCV(make_pipeline(Ridge()), {"ridge__alpha": [1, 99]}, cv=2)
    arguments = (search, sparse.csr_array(X), Y)
    roles = {"weight": TABLE["w"], "group": TABLE["g"]}
    assert_allclose(predicted(*arguments, **roles, jobs=2), predicted(*arguments, **roles))
