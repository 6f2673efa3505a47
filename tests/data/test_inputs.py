"""Every kind of table gives the same answer, and roles stay with their rows."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, changed, fitted, note, plan, predicted, run, splits

import outfold as of
from outfold.data.columns import to_factor

PANDAS = TABLE.to_pandas()
STEP = TABLE["t"].to_numpy()
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(STEP, "D")


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (PANDAS, pd.DataFrame),
        (PANDAS.set_axis([7] * 120), pd.DataFrame),
        (PANDAS.set_index(["g", "t"]), pd.DataFrame),
        (TABLE.to_arrow(), pa.Table),
        (TABLE.lazy(), pl.DataFrame),
        (TABLE.to_dict(as_series=False), pl.DataFrame),
        (TABLE.to_dicts(), pl.DataFrame),
        (PANDAS.to_records(), pl.DataFrame),
    ],
    ids=["pandas", "tied index", "multi-index", "arrow", "lazy", "dict", "dicts", "records"],
)
def test_any_table_gives_the_same_predictions_in_its_own_kind(data, kind):
    result = run({"m": "y ~ x + f"}, data, weight="w")
    assert isinstance(result.predictions, kind)
    assert isinstance(result.table, kind)
    assert_allclose(np.asarray(result.predictions["m"]), predicted("y ~ x + f", weight="w"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_gives_the_same_predictions_even_if_named_like_a_pattern(tmp_path, suffix):
    getattr(TABLE, f"write_{suffix}")(path := tmp_path / f"data[1].{suffix}")
    assert_allclose(predicted("y ~ x + f", path), predicted("y ~ x + f"))


def test_a_matrix_keeps_numbers_beside_text():
    for X in (TABLE.select("x", "f").to_numpy(), TABLE.select("x", "f").rows()):
        assert_allclose(predicted("~ .", X, TABLE["y"].to_list()), predicted("y ~ x + f"))


def test_masked_cells_are_missing():
    X = np.ma.masked_less(TABLE.select("x").to_numpy(), -1)
    assert plan("~ .", X, TABLE["y"]).dropped.missing == X.mask.sum()


NUMBERS = {
    **{name: pd.array(STEP, name) for name in ("Int64", "Float32", "int64[pyarrow]")},
    **{name: STEP.astype(name) for name in ("f2", "u8", ">f8", "longdouble", "object")},
    "sparse": pd.arrays.SparseArray(STEP),
    "decimal": [Decimal(int(step)) / 4 for step in STEP],
    "datetime": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "date": DAYS.date,
    "period": DAYS.to_period("D"),
    "duration": pd.to_timedelta(STEP, "h"),
    "time": [dt.time(step) for step in STEP],
}
LEVELS = {
    **{name: pd.array(STEP.astype(str), name) for name in ("string", "string[pyarrow]", "object")},
    "category": pd.Categorical(STEP),
    "ordered": pd.Categorical(STEP / 2, ordered=True),
    "cut": pd.cut(STEP, np.arange(-1, 12)),
    "uuid": [uuid.UUID(int=int(step)) for step in STEP],
    "mixed": [step if step % 2 else f"#{step}" for step in STEP.tolist()],
}


@pytest.mark.parametrize("name", [*NUMBERS, *(f"levels {name}" for name in LEVELS)])
def test_every_pandas_type_is_a_number_or_a_factor_and_can_group(name):
    values = NUMBERS[name] if name in NUMBERS else LEVELS[name.removeprefix("levels ")]
    data = PANDAS.assign(q=values)
    expected = fitted("y ~ t" if name in NUMBERS else "y ~ factor(t)").predict(TABLE)
    assert_allclose(fitted("y ~ q", data).predict(data), expected, atol=1e-8)
    assert len(splits(data, group="q", folds="loo")) == 12


@pytest.mark.parametrize("kind", ["Int64", "Float64", "boolean", "string", "category", "object"])
def test_pandas_missing_values_are_missing(kind):
    column = PANDAS["event"].astype(kind).mask(PANDAS.index < 2)
    assert plan("y ~ q", PANDAS.assign(q=column)).dropped.missing == 2


def test_an_unusable_column_stops_only_a_study_that_uses_it():
    data = PANDAS.assign(q=[[1]] * 120)
    assert len(plan("y ~ x", data).data) == 120
    for model, options in (("y ~ q", {}), ("y ~ x", {"group": "q"})):
        with pytest.raises(of.OutfoldError, match="'q' holds"):
            plan(model, data, **options)


@pytest.mark.parametrize("data", [PANDAS[["x", "x"]], pa.table([[1], [2]], names=["x", "x"])])
def test_repeated_column_names_are_refused(data):
    with pytest.raises(of.OutfoldError, match="Several columns are named 'x'"):
        plan("y ~ x", data)


@pytest.mark.parametrize("X", [PANDAS[["x"]], PANDAS[["x"]].to_numpy()], ids=["frame", "matrix"])
def test_a_series_in_another_order_is_refused(X):
    with pytest.raises(of.OutfoldError, match="different index"):
        plan("~ .", X, PANDAS["y"], weight=PANDAS["w"][::-1])


def test_a_column_passed_as_a_role_is_not_also_a_predictor():
    data = PANDAS[["x", "y", "w", "f"]]
    study = plan(of.Tree(), data, data["y"], weight=data["w"], group=data["f"])
    assert study.learners[0].formulas[0].columns == ("x",)


def test_a_predictor_that_shares_the_responses_name_stays_a_predictor():
    study = plan(of.Tree(), PANDAS[["x", "y"]], PANDAS["amount"].to_numpy())
    assert study.learners[0].formulas[0].columns == ("x", "y")


@pytest.mark.parametrize("name", ["class", "log", "a b", "x-e", "GNP.deflator", "^a.*$", "*", "in"])
def test_odd_column_names_mean_only_themselves(name):
    def renamed(column):
        return TABLE.select("x", "f", "y", "amount").rename({column: name})

    expected, typed = predicted("y ~ x + f"), f"`{name}`"
    assert_allclose(predicted(f"y ~ {typed} + f", renamed("x")), expected)
    assert_allclose(predicted(f"y ~ x + {typed}", renamed("f").to_pandas()), expected)
    assert_allclose(predicted(f"{typed} ~ . - amount", renamed("y"), TABLE["y"]), expected)
    assert len(splits(renamed("f"), folds=f"column({typed})")) == 3
    assert len(splits(renamed("f"), folds="loo", group=name)) == 3


def test_the_dot_leaves_out_the_response_the_roles_and_the_folds():
    data = TABLE.select("x", "f", "g", "t", "w", "e", "fold", "count")
    roles = {"weight": "w", "exposure": "e", "group": "g", "time": "t"}
    study = plan("count ~ .", data, family="poisson", folds="column(fold)", **roles)
    assert study.learners[0].formulas[0].columns == ("x", "f")


def test_rows_of_zero_weight_or_exposure_are_dropped_and_counted():
    data = changed(changed(changed(TABLE, "w", [0, 1], 0.0), "e", [2], 0.0), "count", [2], 0)
    result = run("count ~ x", data, family="poisson", weight="w", exposure="e")
    assert result.to_dict()["rows_dropped"] == 3
    assert "2 rows" in note(result, "zero_weight")
    assert "1 row" in note(result, "zero_exposure")


def test_filling_uses_the_training_median_a_flag_and_a_level():
    data = changed(changed(TABLE, "x", range(0, 120, 7), None), "f", range(0, 120, 5), None)
    train, z = (data["fold"] != 0).to_numpy(), data["z"].to_numpy()
    x = data["x"].fill_null(data["x"].filter(train).median()).to_numpy()
    levels = np.equal.outer(data["f"].fill_null("none").to_numpy(), ["a", "b", "c", "none"])
    X = np.c_[x, z, x * z, data["x"].is_null(), levels]
    # One more row draws the flag towards zero, and one the gaps' level towards the others' mean.
    shares = levels[train, :3].sum(axis=0) / levels[train, :3].sum()
    prior = [[0, 0, 0, 1, 0, 0, 0, 0], [0, 0, 0, 0, *-shares, 1]]
    beta = np.linalg.lstsq(np.r_[X[train], prior], np.r_[data["y"].filter(train), 0, 0])[0]
    filled = predicted("y ~ x * z + f", data, missing="fill", folds="column(fold)")
    assert_allclose(filled[~train], X[~train] @ beta)


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        ("x > 0 & f != 'b'", (pl.col("x") > 0) & (pl.col("f") != "b")),
        ("f in ['a', c] or 0 > x", (pl.col("f") != "b") | (pl.col("x") < 0)),
        ("!(x > 0)", pl.col("x") <= 0),
        ("x > 0 | z > 2", (pl.col("x") > 0) | (pl.col("z") > 2)),
        ("day >= '2020-01-07'", pl.col("t") >= 6),
        ("code == 01", pl.col("event") == 1),
        ("h == other", pl.col("h") == "u"),
    ],
)
def test_where_keeps_the_rows_known_to_meet_it(where, condition):
    extra = {"day": pl.Series(DAYS), "code": "0" + pl.col("event").cast(str), "other": pl.lit("u")}
    data = changed(TABLE, "x", range(9), None).with_columns(**extra)
    expected = data.with_row_index().filter(condition)["index"].to_list()
    assert plan("y ~ z", data, where=where).data.features.rows.tolist() == expected


def test_a_text_response_takes_the_later_value_as_the_event():
    data = TABLE.with_columns(answer=pl.col("event").replace_strict({0: "no", 1: "Yes"}))
    result = run({"m": "answer ~ x"}, data)
    assert_allclose(result.predictions["m"], predicted("event ~ x", family="binomial"))
    assert "is 'Yes'" in note(result, "event")


@pytest.mark.parametrize("count", [3, 126, 127, 128, 40_000])
def test_long_text_keeps_every_level_however_narrow_its_codes(count):
    labels = pl.Series([None, *(f"level {own}" for own in range(count))])
    text = labels.gather(np.random.default_rng(0).permutation(150_000) % len(labels))
    factor = to_factor(text)
    assert len(factor.levels) == count
    assert factor.with_missing_level().labels() == text.fill_null("(missing)").to_list()
