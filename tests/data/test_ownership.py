"""A result owns its rows, and the response is never among its predictors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from small_study import TABLE, note, run, scored

import outfold as of
from outfold.data import frames

PANDAS = TABLE.select("x", "z", "amount").to_pandas()
WRAPPERS = {
    "dict": lambda columns: columns,
    "pandas": lambda columns: pd.DataFrame(columns, copy=False),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
}


def arrays(*names):
    return {name: TABLE[name].to_numpy().copy() for name in names}


def everything(result, folder):
    """Return what a result works out only when it is asked."""
    result.save(folder)
    saved = of.load(folder)
    return (
        np.asarray(result.refit().coefficients["estimate"]).tolist(),
        saved.predictions.rows(),
        saved.exhibit("by_predictor").table.rows(),
        saved.record["data"]["sha256"],
    )


@pytest.mark.parametrize("kind", WRAPPERS)
def test_editing_the_data_afterwards_changes_nothing(kind, tmp_path):
    columns = arrays("x", "t", "y", "w")
    edited, untouched = (
        run("y ~ x + t", WRAPPERS[kind](given), weight="w") for given in (columns, arrays(*columns))
    )
    for values in columns.values():
        values[:60] = 7
    assert everything(edited, tmp_path / "edited") == everything(untouched, tmp_path / "untouched")


@pytest.mark.parametrize("order", ["C", "F"])
def test_editing_a_matrix_or_role_values_afterwards_changes_nothing(order, tmp_path):
    def study():
        X, values = TABLE.select("x", "z").to_numpy().copy(order), arrays("y", "w", "g")
        y = pl.Series(values["y"])
        return run("~ .", X, y, weight=values["w"], group=values["g"]), [X, *values.values()]

    (edited, given), (untouched, _) = study(), study()
    for values in given:
        values[:60] = 7
    assert everything(edited, tmp_path / "edited") == everything(untouched, tmp_path / "untouched")


@pytest.fixture
def _all_tables_are_large(monkeypatch):
    monkeypatch.setattr(frames, "_MOST_BYTES_COPIED", 0)
    monkeypatch.setattr(frames, "_MOST_POLARS_BYTES_COPIED", 0)


EDITS = {
    "one value": lambda values: values.put(5_000, np.nextafter(values[5_000], 9)),
    "a swap": lambda values: values.put([10, 11], values[[11, 10]]),
    "a sort": np.ndarray.sort,
    "the signs": lambda values: np.negative(values, out=values),
}


@pytest.mark.usefixtures("_all_tables_are_large")
@pytest.mark.parametrize(("kind", "edit"), list(zip(WRAPPERS, [*EDITS, "a swap"], strict=True)))
def test_an_edit_to_a_large_array_is_refused_on_later_use(kind, edit, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 20_000))
    result = run("y ~ x", WRAPPERS[kind]({"x": x, "y": y}))
    result.refit()
    EDITS[edit](x)
    uses = [result.refit, lambda: result.save(tmp_path), lambda: result.exhibit("by_predictor")]
    for use in uses:
        with pytest.raises(of.OutfoldError, match="changed since the study ran, in 'x'"):
            use()


@pytest.mark.usefixtures("_all_tables_are_large")
def test_a_large_frame_may_be_edited_by_its_own_methods():
    polars, pandas = TABLE.select("x", "y"), TABLE.select("x", "y").to_pandas().copy()
    results = [run("y ~ x", polars), run("y ~ x", pandas)]
    polars[0, "y"] = pandas.loc[0, "y"] = 99.0
    polars.drop_in_place("x")
    expected = run("y ~ x").refit().coefficients["estimate"]
    for result in results:
        assert_array_equal(result.refit().coefficients["estimate"], expected)


def predictors(*arguments, **options):
    return run(*arguments, **options).record["predictors"]


@pytest.mark.parametrize(
    "y",
    [
        PANDAS["amount"].to_numpy(),
        PANDAS["amount"].to_numpy(np.float32),
        PANDAS["amount"].tolist(),
        PANDAS["amount"].rename("target"),
        PANDAS[["amount"]],
        pa.array(PANDAS["amount"]),
        np.log(PANDAS["amount"]),
        PANDAS["amount"].clip(upper=1.2),
        PANDAS["amount"] > 1,
        pd.cut(PANDAS["amount"], [0, 1, 99], labels=["small", "large"]),
        -TABLE["amount"].sqrt(),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("model", ["~ .", "target ~ .", "~ . - amount", "target ~ . - amount"])
def test_the_column_that_y_came_from_is_no_predictor(model, y):
    assert predictors(model, PANDAS, y) == ["x", "z"]


def test_labels_and_matrices_lose_their_response_too():
    frame = TABLE.select("x", "kind").to_pandas()
    assert predictors("tree(~ .)", frame, frame["kind"].astype("category").array) == ["x"]
    assert predictors("~ .", frame, frame["kind"] == "s") == ["x"]
    matrix = PANDAS.to_numpy()
    result = run("~ .", matrix, matrix[:, 2])
    assert result.record["predictors"] == ["x0", "x1"]
    assert "'x2'" in note(result, "file")
    assert_allclose(result.refit().predict(matrix), run("amount ~ x + z").refit().predict(TABLE))


def test_a_column_may_be_named_by_a_whole_number():
    numbered = PANDAS.set_axis([0, 1, 2], axis=1)
    for y in (2, np.int64(2), numbered[2], np.log(numbered[2])):
        assert predictors("~ .", numbered, y) == ["0", "1"]
    for weight in (1, numbered[1]):
        assert predictors("~ .", numbered, 2, weight=weight) == ["0"]


def test_a_name_that_may_be_an_accident_keeps_its_column_with_a_note():
    y = 2 * PANDAS["x"] + TABLE["y"].to_numpy()
    result = run("~ .", PANDAS, y)
    assert "x" in result.record["predictors"]
    assert "has the same name as the column 'x'" in note(result, "file")
    assert scored("~ x", PANDAS, y)["cv"] == scored("~ x", PANDAS, y.to_numpy())["cv"]


def test_the_source_of_y_is_refused_as_a_named_predictor_and_kept_for_options():
    logged = np.log(PANDAS["amount"])
    with pytest.raises(of.OutfoldError, match="'amount', which is also a predictor"):
        run("~ x + amount", PANDAS, logged)
    with pytest.raises(of.OutfoldError, match="'amount', which an option reads"):
        run("~ .", PANDAS, logged, where="amount > 1")
    result = run("~ x", PANDAS, logged, where="amount > 1")
    assert result.to_dict()["rows"] == (PANDAS["amount"] > 1).sum()
