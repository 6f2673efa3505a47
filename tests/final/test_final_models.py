"""A final model is the model that was scored, and does not depend on its rivals."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

import outfold as of
from outfold.learners.linear.glm import GlmLearner

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")


def simulated_rows() -> pl.DataFrame:
    """Return twelve years in which the slope of x turns, and lab is known only where y is high."""
    rng, year = np.random.default_rng(0), np.repeat(np.arange(2000, 2012), 20)
    x, lab = rng.normal(size=(2, len(year)))
    y = np.where(year < 2006, -3, 1) * x + lab
    columns = {"year": year, "x": x, "lab": np.where(lab > 0, lab, np.nan), "y": y}
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        day=pl.date("year", 1 + pl.int_range(len(year)) % 12, 1)
    )


ROWS = simulated_rows()
NEW = ROWS.drop_nulls().tail(8)


def final_predictions(result, tmp_path):
    """Return the predictions of the final model, in memory and from a saved run."""
    result.save(tmp_path / "run")
    saved = of.load(tmp_path / "run").refit("m", data=ROWS)
    return [result.refit("m").predict(NEW), saved.predict(NEW)]


@pytest.mark.parametrize(
    ("model", "rival", "options"),
    [
        ("y ~ x", "y ~ lab", {}),
        ("lasso(y ~ x + year, folds=3)", "y ~ lab", {"where": "year > 2001"}),
        ("tree(y ~ x + lab)", "y ~ lab", {}),
        ("tree(y ~ x)", of.Estimator(Ridge(), "y ~ lab"), {}),
        ("y ~ x + lab", "given(lab)", {"missing": "fill"}),
    ],
)
def test_a_final_model_is_the_same_with_any_rival(model, rival, options, tmp_path):
    alone = of.cross_validate({"m": model}, ROWS, folds=3, **options)
    together = of.cross_validate({"m": model, "rival": rival}, ROWS, folds=3, **options)
    assert together.summary["rows"] < alone.summary["rows"]
    assert len(together.table) == 2
    for predicted in final_predictions(together, tmp_path):
        assert_allclose(predicted, alone.refit().predict(NEW), rtol=1e-6)


@pytest.mark.parametrize("model", ["y ~ x", "tree(y ~ x)"])
@pytest.mark.parametrize(
    "options",
    [
        {"time": "year", "folds": "rolling(window=3, gap=1)"},
        {"time": "day", "folds": "rolling(window=3, every=year)"},
    ],
)
def test_a_sliding_window_ships_its_latest_window(model, options, tmp_path):
    result = of.cross_validate({"m": model, "rival": "y ~ lab"}, ROWS, **options)
    by_hand = of.cross_validate(model, ROWS.filter(pl.col("year") > 2008), folds=2).refit()
    for predicted in final_predictions(result, tmp_path):
        assert_allclose(predicted, by_hand.predict(NEW), rtol=1e-6)


def test_the_window_of_a_time_series_split_ships_too(tmp_path):
    folds = TimeSeriesSplit(3, max_train_size=2)
    result = of.cross_validate({"m": "tree(y ~ x)"}, ROWS, time="year", folds=folds)
    assert result.refit().rows == 40
    with pytest.raises(of.OutfoldError, match="Python"):
        final_predictions(result, tmp_path)


def test_coefficients_and_effects_are_those_of_the_final_model():
    result = of.cross_validate({"m": "y ~ x"}, ROWS, time="year", folds="rolling(window=3)")
    (model,), final = result.summary["models"], result.refit()
    listed = [term["estimate"] for term in model["coefficients"]]
    assert_allclose(listed, final.coefficients["estimate"])
    assert model["final_rows"] == final.rows == final.effects["weight"].sum() == 60
    assert any(note["code"] == "final_rows" for note in result.notes)


def test_a_final_model_of_the_studys_rows_needs_no_more_fits(monkeypatch, tmp_path):
    data = ROWS.with_columns(twice=2 * pl.col("lab"))
    result = of.cross_validate({"m": "y ~ lab", "rival": "y ~ x + twice"}, data, folds=3)
    monkeypatch.setattr(GlmLearner, "fit", None)
    result.save(tmp_path / "run")
    assert result.refit("m").rows == result.summary["rows"]


def test_rows_that_a_final_model_cannot_take_do_not_stop_a_save(tmp_path):
    data = ROWS.with_columns(size=pl.col("lab").fill_null(0))
    result = of.cross_validate({"m": "y ~ log(size)", "rival": "y ~ lab"}, data, folds=3)
    result.save(tmp_path / "run")
    with pytest.raises(of.OutfoldError, match=r"log\(size\)"):
        result.refit("m")


def test_a_response_that_only_the_final_model_meets_is_refused_from_a_saved_run_too(tmp_path):
    data = ROWS.with_columns(y=pl.col("lab").fill_null(-1))
    models = {"m": "tree(y ~ x)", "rival": "y ~ log(lab)"}
    result = of.cross_validate(models, data, family="gamma", folds=3, out=tmp_path / "run")
    assert any("no final model" in note["message"] for note in result.notes)
    with pytest.raises(of.OutfoldError, match="gamma"):
        of.load(tmp_path / "run").refit("m", data=data)
