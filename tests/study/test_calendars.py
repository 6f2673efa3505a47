"""Lags count periods of the calendar that the times keep, not rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import outfold as of

COUNT = 60
MONTHS = pd.date_range("2015-01-01", periods=COUNT, freq="MS")
WEEKS = pd.date_range("2020-06-01", periods=COUNT, freq="W-MON")
WORKING_DAYS = pd.bdate_range("2021-03-01", periods=COUNT)


def dates(start, step, zone=None):
    return pd.date_range(start, periods=COUNT, freq=step, tz=zone)


CALENDARS = {
    "counter": np.arange(COUNT),
    "census": 1700 + 5 * np.arange(COUNT),
    "rounded years": np.round(2000 + np.arange(COUNT) / 12, 2),
    "yyyymm": MONTHS.strftime("%Y%m").astype(int),
    "yyyyww": WEEKS.strftime("%G%V").astype(int),
    "yyyymmdd": WORKING_DAYS.strftime("%Y%m%d").astype(int),
    "yyyy.q": 2000 + np.arange(COUNT) // 4 + (np.arange(COUNT) % 4 + 1) / 10,
    "half years as numbers": 19901 + np.arange(COUNT) // 2 * 10 + np.arange(COUNT) % 2,
    "accounting periods": 201501 + np.arange(COUNT) // 13 * 100 + np.arange(COUNT) % 13,
    "days": dates("2021-03-01", "D"),
    "local days": dates("2021-03-01", "D", "Europe/Berlin"),
    "working days": WORKING_DAYS,
    "three days a week": dates("2021-03-01", pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri")),
    "weeks": WEEKS,
    "four weeks": dates("2020-01-06", "4W-MON"),
    "ten days": dates("2020-01-06", "10D"),
    "months": MONTHS,
    "month ends": dates("2015-01-01", pd.offsets.MonthEnd()),
    "last working days": dates("2015-01-01", pd.offsets.BMonthEnd()),
    "quarters as text": [f"{2000 + k // 4}Q{k % 4 + 1}" for k in range(COUNT)],
    "half years": dates("1990-01-01", "6MS"),
    "years": dates("1960-01-01", "YS"),
    "hours in spring": dates("2021-03-27", "60min", "Europe/London"),
    "hours in autumn": dates("2021-10-29", "60min", "Europe/London"),
    "local shifts": dates("2021-03-20", "480min").tz_localize("Europe/Berlin"),
    "opening hours": dates("2021-03-01 09:00", pd.offsets.BusinessHour(end="13:00")),
    "seconds": dates("2021-03-01", "5s"),
    "late readings": dates("2021-03-01", "60min") + pd.to_timedelta(np.arange(COUNT) % 7, "s"),
}


def copying(k):
    """Return the model that predicts the response of k periods earlier."""
    return {"m": f"y ~ offset(lag(y, {k})) - 1"}


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize("times", CALENDARS.values(), ids=CALENDARS)
def test_absent_periods_shift_no_lag_in_the_folds_or_in_new_rows(times):
    rows = pd.DataFrame({"t": times, "y": np.arange(float(COUNT))})
    past, future = rows[:-4].drop([9, 10, 41]), rows[-4:][["t"]]
    result = of.cross_validate(copying(4), past, time="t")
    assert_allclose(result.predictions["observed"] - result.predictions["m"], 4)
    assert result.summary["rows_dropped"] == 4 + 3
    assert_allclose(result.refit().predict(future[::-3]), [COUNT - 5, COUNT - 8])


def test_a_saved_model_keeps_its_calendar(tmp_path):
    past = pd.DataFrame({"t": WORKING_DAYS, "y": np.arange(float(COUNT))})
    of.cross_validate(copying(2), past, time="t", out=tmp_path / "run")
    monday = {"t": [str((WORKING_DAYS[-1] + pd.offsets.BDay()).date())]}
    assert of.load(tmp_path / "run").refit().predict(monday) == COUNT - 2


@pytest.mark.filterwarnings("ignore:.*outside its training range")
def test_policies_that_renew_on_their_own_dates_lag_by_a_year():
    policy, year = np.divmod(np.arange(180), 6)
    renewal = pd.to_datetime(
        {"year": 2010 + year, "month": 1 + policy % 12, "day": 1 + policy % 28}
    )
    rows = pd.DataFrame({"policy": policy, "t": renewal, "y": 100.0 * policy + year})
    is_past = rows["t"] < "2015-07-01"
    result = of.cross_validate(copying(1), rows[is_past], time="t", group="policy")
    assert_allclose(result.predictions["observed"] - result.predictions["m"], 1)
    future = rows[~is_past]
    assert_allclose(result.refit().predict(future[["policy", "t"]]), future["y"] - 1)


@pytest.mark.parametrize(("times", "stray"), [(MONTHS, "2018-06-15"), (WORKING_DAYS, "2021-05-01")])
def test_a_stray_date_takes_no_period(times, stray):
    rows = pd.DataFrame({"t": times, "y": np.arange(float(COUNT))})
    rows.loc[COUNT] = [pd.Timestamp(stray), 1000.0]
    predictions = of.cross_validate(copying(3), rows, time="t").predictions
    assert_allclose(predictions["observed"] - predictions["m"], 3)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
def test_irregular_times_are_counted_and_new_rows_do_not_move_each_other():
    times = np.random.default_rng(0).exponential(size=COUNT).cumsum()
    result = of.cross_validate(copying(1), {"t": times, "y": np.arange(60.0)}, time="t")
    assert any("irregular" in note["message"] for note in result.notes)
    assert_allclose(result.predictions["observed"] - result.predictions["m"], 1)
    assert_allclose(result.refit().predict({"t": times[-1] + np.array([1, 2])}), COUNT - 1)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
def test_rows_that_wait_for_their_response_do_not_push_out_the_history():
    y = np.where(np.arange(COUNT) < 50, np.arange(COUNT), np.nan)
    model = of.cross_validate(copying(2), {"t": MONTHS, "y": y}, time="t").refit()
    assert_allclose(model.predict({"t": MONTHS[50:52]}), [48, 49])


@pytest.mark.parametrize(
    ("lag", "asked", "scheme"),
    [
        (1, None, "rolling(horizon=1)"),
        (3, "rolling(gap=1, window=20)", "rolling(horizon=2, gap=1, window=20)"),
        (12, None, "rolling"),
    ],
)
def test_folds_with_no_stated_horizon_look_no_further_than_the_lag(lag, asked, scheme):
    rows = {"t": MONTHS, "y": np.random.default_rng(0).normal(size=COUNT).cumsum()}
    result = of.cross_validate(f"y ~ lag(y, {lag})", rows, time="t", folds=asked)
    assert result.summary["folds"]["scheme"] == scheme


def test_a_few_origins_span_the_time_and_fall_on_every_weekday():
    days = np.arange(1400)
    splits = of.Rolling(horizon=1, origins=100).split(days)
    scored = np.concatenate([held_out for _, held_out in splits])
    assert (scored // 7).tolist() == [*range(100, 200)]
    assert len(set(scored % 7)) == 7
