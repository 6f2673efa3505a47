"""A predictor that holds responses which the forecaster would not have yet."""

import numpy as np
import polars as pl
import pytest

import outfold as of

AHEAD = {"time": "t", "folds": "rolling(min_train=50, horizon=6)"}
Y, T = pl.col("y"), pl.col("t")
SERIES = {
    "random walk": lambda noise, t: 200 + noise.cumsum(),
    "smooth": lambda noise, t: 5_000 + noise.cumsum().cumsum(),
    "running total": lambda noise, t: np.abs(noise).cumsum(),
    "seasonal": lambda noise, t: 100 + 30 * np.sin(t * 2 * np.pi / 7) + noise / 20,
    "spike": lambda noise, t: 50 + noise + 1e4 * (t == 40),
}
LEAKY = {"last": Y.shift(1), "logged": Y.shift(5).log(), "mean": Y.shift(1).rolling_mean(3)}
HONEST = {
    "known": Y.shift(6),
    "older": Y.shift(14),
    "known_mean": Y.shift(6).rolling_mean(4),
    "wave": (T * 2 * np.pi / 7).sin(),
    "after_spike": (T == 41).cast(pl.Float64),
}


def stores(kind, count):
    rng, t = np.random.default_rng(0), np.arange(100)
    frames = (
        pl.DataFrame({"store": f"s{at}", "t": t, "y": SERIES[kind](rng.normal(size=100), t)})
        for at in range(count)
    )
    lagged = pl.concat(frame.with_columns(**LEAKY, **HONEST) for frame in frames)
    return lagged.sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("kind", SERIES)
@pytest.mark.parametrize(("count", "group"), [(1, None), (4, "store"), (4, None)])
def test_recent_responses_are_found_and_honest_lags_are_not(kind, count, group):
    model = "y ~ " + " + ".join([*LEAKY, *HONEST])
    result = of.cross_validate(model, stores(kind, count), group=group, **AHEAD)
    leaks = ("recent_response", "response_proxy", "response_encoded")
    named = [note["message"].split("'")[1] for note in result.notes if note["code"] in leaks]
    assert named == list(LEAKY)
    assert result.to_dict()["suspected_leak"]["code"] == "recent_response"


def test_the_audit_measures_the_cost_and_offers_studies_that_are_clean():
    data = stores("random walk", 4)
    audit = of.audit({"m": "y ~ last + lag(known, 1)"}, data, group="store", **AHEAD)
    (finding,) = audit.findings
    assert (finding["columns"], finding["definite"]) == (["last"], True)
    assert finding["costs"][0]["honest_cv"] > 3 * finding["costs"][0]["leaky_cv"]
    assert "lag(y, 6)" in finding["fixes"][0]["models"]["m"]
    assert "horizon=1" in finding["fixes"][1]["keywords"]["folds"]
    for fix in finding["fixes"]:
        assert of.audit(**audit.arguments(fix["purpose"])).findings == []


def test_a_lag_of_a_lagged_column_counts_both():
    data = stores("random walk", 1)
    assert of.audit("y ~ lag(last, 4)", data, **AHEAD).findings[0]["columns"] == ["last"]
    assert of.audit("y ~ lag(last, 5)", data, **AHEAD).findings == []


def test_last_month_is_not_known_for_a_whole_year_ahead():
    months = pl.date(2010 + T // 12, T % 12 + 1, 1)
    data = stores("random walk", 1).with_columns(month=months)
    audit = of.audit("y ~ last", data, time="month", folds="rolling(every=year)")
    assert [finding["code"] for finding in audit.findings] == ["recent_response"]
