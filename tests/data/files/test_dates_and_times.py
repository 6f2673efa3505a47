"""A date or a time of day means the same from every source, and when it is typed."""

from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import outfold as of
from outfold.base.errors import DataError
from outfold.data.columns import to_column

DAY = date(2021, 7, 2)
DAYS = (DAY - date(1960, 1, 1)).days
SPSS_SECONDS = (DAY - date(1582, 10, 14)).days * 86_400


def count(data, where):
    return of.cross_validate("y ~ 1", data, where=where, folds=2).to_dict()["rows"]


def with_response(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=np.random.default_rng(0).normal(size=len(frame)))


@pytest.fixture
def formatted(load, tmp_path):
    def read(kind, display, number):
        write = getattr(pytest.importorskip("pyreadstat"), f"write_{kind}")
        frame = pd.DataFrame({"T": [float(number), None], "Y": [1.0, 2.0]})
        write(frame, str(tmp_path / "saved"), variable_format={"T": display})
        return load((tmp_path / "saved").read_bytes())

    return read


@pytest.mark.parametrize(
    ("kind", "display", "number", "meant"),
    [
        ("dta", "%tdMon_DD,_CCYY", DAYS, DAY),
        ("dta", "%-dN/D/Y", -1, date(1959, 12, 31)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", DAYS * 864e5 + 6e4, datetime(2021, 7, 2, 0, 1)),
        ("dta", "%tcHh:MM_AM", 342e5, time(9, 30)),
        ("dta", "%tw", 61 * 52 + 26, DAY),
        ("dta", "%tm", -1, date(1959, 12, 1)),
        ("dta", "%tq", 61 * 4 + 2, date(2021, 7, 1)),
        ("dta", "%th", 61 * 2 + 1, date(2021, 7, 1)),
        ("dta", "%ty", 2021, 2021),
        ("xport", "MONYY7.", DAYS, DAY),
        ("xport", "DTDATE9.", DAYS * 86_400, datetime(2021, 7, 2)),
        ("xport", "HHMM5.", 34_200, time(9, 30)),
        ("xport", "DOLLAR9.2", 12.5, 12.5),
        ("sav", "MOYR8", SPSS_SECONDS, DAY),
        ("sav", "DTIME12", 36 * 3600, timedelta(hours=36)),
        ("sav", "MONTH3", 7, 7),
    ],
)
def test_a_display_format_says_what_a_number_counts(formatted, kind, display, number, meant):
    assert formatted(kind, display, number).frame["T"].to_list() == [meant, None]


def test_a_number_beyond_the_calendar_stops_only_its_column(formatted):
    assert list(formatted("dta", "%td", 1.9e12).faults) == ["T"]


def test_an_older_stata_header_may_hold_anything_in_its_unused_byte(load, tmp_path):
    pytest.importorskip("pyreadstat")
    pd.DataFrame({"x": [1.5]}).to_stata(tmp_path / "old", write_index=False, version=114)
    content = (tmp_path / "old").read_bytes()
    assert load(content[:3] + b"\x7f" + content[4:]).frame["x"].to_list() == [1.5]


def test_times_of_day_are_the_same_numbers_from_every_source(tmp_path):
    clock = [time(hour, 15) for hour in range(24)]
    frame = pl.DataFrame({"clock": clock, "y": np.sin(np.arange(24))})
    frame.write_csv(tmp_path / "t.csv", time_format="%I:%M %p")
    frame.write_excel(tmp_path / "t.xlsx")
    frame.write_parquet(tmp_path / "t.parquet")
    options = {"where": "clock >= '06:15'", "folds": 3}
    shares = frame.with_columns(clock=(np.arange(24) + 0.25) / 24)
    wanted = of.cross_validate("y ~ clock", shares, where="clock > 0.25", folds=3).refit()
    sources = [pd.DataFrame(frame.to_dict(as_series=False)), *tmp_path.iterdir()]
    for source, new in zip(sources, reversed(sources), strict=True):
        model = of.cross_validate("y ~ clock", source, **options).refit()
        with pytest.warns(UserWarning, match="outside"):
            assert model.predict(new) == pytest.approx(wanted.predict(shares))


def test_hours_past_a_day_are_a_duration(load):
    assert to_column(load("x,y\n36:00,1\n6:00,2\n").frame["x"]).tolist() == [1.5, 0.25]


@pytest.mark.parametrize("cells", [["1:20", "1:40"], ["09:00", "12:00", "evening"]])
def test_ratios_and_named_slots_stay_levels(load, cells):
    assert load("x,y\n" + "".join(f"{cell},1\n" for cell in cells)).frame["x"].to_list() == cells


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("year >= '2021-06-01'", "'year' holds plain numbers"),
        ("day >= 2021", "'day' holds dates"),
        ("2021-06-01 <= day", "'day' holds dates"),
        ("day > '2021'", "'day' holds dates"),
        ("day in [20210601]", "'day' holds dates"),
        ("day > year", "one holds dates"),
        ("day - day > '2021-06-01'", "plain numbers"),
        ("clock > 9", "'clock' holds times of day"),
        ("digits >= '2021-06-01'", "not all dates"),
    ],
)
def test_dates_are_never_set_against_plain_numbers(where, message):
    days = pd.date_range("2021-01-01", periods=20, freq="MS")
    data = with_response(day=days, year=days.year, clock=days.time, digits=days.strftime("%Y%m%d"))
    with pytest.raises(DataError, match=message):
        count(data, where)


@pytest.mark.parametrize("term", ["cut(year, ['2021-06-01'])", "cut(day, [2021])"])
def test_formulas_and_segments_refuse_such_breaks_too(term):
    days = pd.date_range("2020-01-01", periods=30, freq="MS")
    data = with_response(day=days, year=days.year)
    for model, by in ((f"y ~ {term}", ()), ("y ~ 1", term)):
        with pytest.raises(DataError, match="cannot be compared"):
            of.cross_validate(model, data, by=by)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Denver"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_typed_date_is_on_its_columns_clock(zone, as_text):
    hours = pd.date_range("2023-12-31", periods=48, freq="h", tz=zone)
    data = with_response(t=hours.astype(str) if as_text else hours)
    assert count(data, "t >= '2024-01-01'") == 24
    assert count(data, "t >= '2024-01-01T00:00Z'") == (hours >= "2024-01-01T00:00Z").sum()


def test_segments_are_named_by_their_columns_clock():
    days = pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo").repeat(10)
    data = with_response(day=days, clock=[time(9), time(12, 30)] * 10)
    segments = str(of.cross_validate("y ~ 1", data, by=["day", "clock"]).to_dict()["segments"])
    assert "'2024-01-02'" in segments
    assert "'12:30:00'" in segments


def test_a_saved_model_keeps_its_clock_for_new_rows(tmp_path):
    hours = pd.date_range("2023-12-31", periods=48, freq="h", tz="Asia/Tokyo")
    data = pd.DataFrame({"t": hours, "y": 10.0 * (np.arange(48) > 24) + np.arange(48) % 2 / 10})
    result = of.cross_validate("y ~ cut(t, ['2024-01-01'])", data, out=tmp_path / "run")
    assert "(2024-01-01, inf]" in str(result.refit().coefficients["term"].to_list())
    model = of.load(tmp_path / "run").refit()
    utc = hours.tz_convert("UTC")
    for times in (hours, utc, hours.tz_localize(None), utc.strftime("%Y-%m-%dT%H:%M:%SZ")):
        assert model.predict(pd.DataFrame({"t": times})) == pytest.approx(data.y, abs=0.1)
