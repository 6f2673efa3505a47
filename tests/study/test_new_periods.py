"""A forecast has its true lags or no prediction, and the folds count periods as the lags do."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

import outfold as of

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")

SHOP, TIME = np.divmod(np.arange(60), 20)
PANEL = pd.DataFrame({"shop": SHOP + 1, "t": TIME, "y": 100.0 * (SHOP + 1) + TIME})
SERIES = pd.DataFrame({"t": np.arange(60), "y": np.arange(60.0), "x": np.sin(np.arange(60))})
WITH_HOLES = SERIES.drop([35, 42, 43, 50])
BY_SHOP = {"time": "t", "group": "shop", "folds": "rolling(origins=2)"}


def copying(periods):
    """Return the model whose prediction is the lag itself."""
    return {"m": f"y ~ offset(lag(y, {periods})) - 1"}


@pytest.mark.filterwarnings("ignore:Levels of 'shop' were spelt")
@pytest.mark.parametrize(
    ("names", "spelt"),
    [
        (["001", "002", "007"], 7),
        (["East", "West", "North"], "NORTH"),
        ([1, 2, 7], "007"),
        ([2**60, 2**60 + 1, 2**60 + 2], 2**60 + 2),
    ],
)
def test_a_group_keeps_its_lags_however_it_is_spelt(names, spelt):
    rows = PANEL.assign(shop=np.array(names)[SHOP])
    model = of.cross_validate(copying(1), rows, **BY_SHOP).refit()
    assert model.predict({"shop": [spelt], "t": [20]}) == 319


def test_a_saved_model_reads_the_codes_of_labelled_groups_and_lags(tmp_path):
    rows = PANEL.assign(mood=1 + TIME % 2, y=10.0 * (TIME % 2))
    labels = {"shop": {1: "East", 2: "West", 3: "North"}, "mood": {1: "low", 2: "high"}}
    rows.to_stata(tmp_path / "rows.dta", write_index=False, value_labels=labels)
    of.cross_validate("y ~ lag(mood, 1)", tmp_path / "rows.dta", out=tmp_path / "run", **BY_SHOP)
    model = of.load(tmp_path / "run").refit()
    new = {"shop": [3, 3, 3], "t": [20, 21, 22], "mood": [1, 2, 1]}
    assert_allclose(model.predict(new), [0, 10, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("model", "missing"), [("tree(y ~ lag(y, 1))", None), ("y ~ lag(y, 1)", "fill")]
)
def test_only_a_true_gap_in_a_lag_is_filled(model, missing):
    fitted = of.cross_validate(
        model, WITH_HOLES, time="t", folds="rolling(origins=2)", missing=missing
    ).refit()
    assert np.isfinite(fitted.predict(WITH_HOLES)).all()
    next_period, too_far, forgotten, after_a_hole = 60, 61, 20, 36
    with pytest.warns(UserWarning, match=r"lack 'lag\(y, 1\)' have no prediction: 2 rows"):
        forecasts = fitted.predict({"t": [next_period, too_far, forgotten, after_a_hole]})
    assert np.isnan(forecasts).tolist() == [False, True, True, False]


def test_a_model_forecasts_from_the_end_of_the_selected_rows():
    model = of.cross_validate(copying(1), SERIES, time="t", where="t < 40").refit()
    with pytest.warns(UserWarning, match="no prediction"):
        assert_allclose(model.predict({"t": [40, 41]}), [39, np.nan])


@pytest.mark.parametrize("is_regular", [True, False])
def test_a_series_that_ends_early_forecasts_its_own_next_period(is_regular):
    times = np.arange(20) if is_regular else np.random.default_rng(0).exponential(size=20).cumsum()
    rows = PANEL.assign(t=times[TIME])[(SHOP != 1) | (TIME < 12)]
    model = of.cross_validate(copying(2), rows, **BY_SHOP).refit()
    assert_allclose(model.predict({"shop": [2, 2], "t": times[12:14]}), [210, 211])


def test_scenarios_for_one_period_clash_only_if_a_later_row_needs_them():
    rows = SERIES.assign(y=2 * SERIES["x"] + SERIES["x"].shift())
    model = of.cross_validate("y ~ x + lag(x, 1)", rows, time="t").refit()
    assert_allclose(model.predict({"t": [60, 60], "x": [0, 1]}), np.sin(59) + np.array([0, 2]))
    with pytest.raises(of.OutfoldError, match="each scenario"):
        model.predict({"t": [60, 60, 61], "x": [0, 1, 0]})


def test_no_fold_holds_out_the_response_that_it_uses_as_a_lag():
    result = of.cross_validate(copying(3), WITH_HOLES, time="t", folds="rolling(horizon=3)")
    for _, fold in result.predictions.groupby("fold"):
        assert not set(fold["m"]) & set(fold["observed"])
        assert (fold["observed"] - fold["horizon"]).nunique() == 1


def test_a_splitter_whose_rows_span_more_periods_than_the_lag_is_refused():
    folds = TimeSeriesSplit(6, test_size=3)
    of.cross_validate(copying(3), SERIES, time="t", folds=folds)
    with pytest.raises(of.OutfoldError, match="would not be known"):
        of.cross_validate(copying(3), WITH_HOLES, time="t", folds=folds)


def test_the_final_window_counts_the_periods_of_the_lags():
    result = of.cross_validate(copying(1), WITH_HOLES, time="t", folds="rolling(window=12)")
    assert result.refit().rows == 10


@pytest.mark.parametrize(("periods", "is_noted"), [(1, True), (3, False)])
def test_a_predictors_lag_that_is_shorter_than_the_horizon_is_noted(periods, is_noted):
    model = f"y ~ lag(x, {periods})"
    result = of.cross_validate(model, SERIES, time="t", folds="rolling(horizon=3)")
    assert any(note["code"] == "short_lag" for note in result.notes) == is_noted


@pytest.mark.parametrize(
    ("model", "folds", "fault"),
    [
        ("y ~ lag(y, 1)", "rolling(horizon=1, gap=1)", "a shorter gap,"),
        ("y ~ lag(y, 2)", "rolling(horizon=2, gap=1)", "a shorter horizon,"),
        ("y ~ t", "rolling(new_groups=true)", "no 'shop' first appears"),
    ],
)
def test_refused_folds_name_the_fault_and_folds_that_work(model, folds, fault):
    rows = PANEL[(SHOP != 2) | (TIME > 3)]
    with pytest.raises(of.OutfoldError, match=fault) as refusal:
        of.cross_validate(model, rows, **BY_SHOP | {"folds": folds})
    remedy = re.findall(r"--folds '(.*?)'", str(refusal.value))[0]
    of.cross_validate(model, rows, **BY_SHOP | {"folds": remedy})


def test_a_period_that_is_too_long_for_a_lag_is_blamed_on_every():
    rows = SERIES.assign(t=pd.date_range("2020-01-01", periods=60, freq="MS"))
    with pytest.raises(of.OutfoldError, match="Leave every=year out"):
        of.cross_validate(copying(12), rows, time="t", folds="rolling(every=year)")
