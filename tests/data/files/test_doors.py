"""A value means the same in a text file, a workbook, Parquet, a folder and any kind of frame."""

import datetime as dt
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import outfold as of
from outfold.data.columns import to_factor

ROWS = 48
CYCLE = np.arange(ROWS)
NOISE = np.random.default_rng(0).normal(size=ROWS)
GRADES = ["low", "mid", "high", "top"]
FIXED = {"folds": "column(fold)", "interval": "none"}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, write):
    write(name)
    return name


def as_workbook(frame):
    """A spreadsheet holds no zones, long ids or single precision, so people store their text."""
    cells = frame.copy()
    for name, column in frame.items():
        if column.dtype == np.float32:
            cells[name] = column.astype(str).astype(float)
        elif hasattr(column.dtype, "tz") or (column.dtype == np.int64 and column.max() > 2**53):
            cells[name] = column.astype(str)
    return saved("t.xlsx", lambda name: cells.to_excel(name, index=False))


def as_polars(frame):
    """polars has no offsets, so its users hold those times as text; and it orders by Enum."""
    columns = {}
    for name, column in frame.items():
        if hasattr(column.dtype, "tz"):
            column = column.astype(str)
        columns[name] = pl.from_pandas(column)
        if getattr(column.dtype, "ordered", False):
            columns[name] = columns[name].cast(pl.Enum(list(column.dtype.categories)))
    return pl.DataFrame(columns)


def as_folder(frame, name="parts"):
    Path(name).mkdir()
    frame[::2].to_parquet(f"{name}/a.parquet")
    frame[1::2].to_parquet(f"{name}/part-1", compression="gzip")
    return name


def as_dask(frame):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame.reset_index(drop=True), npartitions=3)


UNTYPED = {
    "csv": lambda frame: saved("t.csv", lambda name: frame.to_csv(name, index=False)),
    "workbook": as_workbook,
}
TYPED = {
    "pandas": lambda frame: frame,
    "parquet": lambda frame: saved("t.parquet", frame.to_parquet),
    "arrow": pa.Table.from_pandas,
    "polars": as_polars,
    "pandas on arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow columns": lambda frame: {name: pa.array(column) for name, column in frame.items()},
    "dict": lambda frame: {name: column.array for name, column in frame.items()},
}
IN_MEMORY = UNTYPED | TYPED


def table(**columns):
    """Return a frame whose index, if it were read, would give the response away."""
    frame = pd.DataFrame({"y": NOISE.round(6), "fold": CYCLE // 2 % 3, **columns})
    return frame.set_axis(np.argsort(np.argsort(NOISE)) * 2)


def outcome(model, data, **options):
    result = of.cross_validate(model, data, **options).to_dict()
    return result["rows"], pytest.approx(result["models"][0]["cv"], rel=1e-7)


@st.composite
def studies(draw):
    """Return a table in awkward types, and a study of it; and that study on plain floats."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    level, cents = rng.permutation(CYCLE % 4), rng.permutation(ROWS) * 7 + 1
    gap = rng.permutation(ROWS) < 2
    offset = draw(st.sampled_from(["+10:00", "-03:00", "+05:30", "-03:30", "+00:00"]))
    first_year = draw(st.sampled_from([2001, 2008, 2017]))
    first_id = draw(st.sampled_from([2**53, 2**60, 10**18]))
    clock = pd.Timestamp("2024-01-01") + pd.to_timedelta(level * 744 + CYCLE % 3, "h")
    clock = clock.where(level < 2, clock - pd.Timedelta(days=2)).where(level < 3, "2024-04-01")
    awkward = table(
        single=(cents / 100).astype(np.float32),
        money=[Decimal(int(amount)) / 100 for amount in cents**2 % 997],
        patchy=np.where(
            gap, draw(st.sampled_from(["n/a", "NA", "?"])), (cents % 13 + 0.5).astype(str)
        ),
        code=first_id + level,
        area=np.where(np.roll(gap, 1), "", np.array(["city", "town"])[cents % 2]),
        season=[f"{first_year + step}/{(first_year + step + 1) % 100:02d}" for step in level],
        moment=clock.tz_localize(offset),
    )
    plain = table(
        single=cents / 100,
        money=cents**2 % 997 / 100,
        patchy=np.where(gap, np.nan, cents % 13 + 0.5),
        code=level * 1.0,
        area=np.where(np.roll(gap, 1), np.nan, cents % 2),
        season=np.array(list("abcd"))[level],
        moment=clock,
    )
    cut_off = draw(st.sampled_from(sorted(cents)[30:])) / 100
    by_month = {"time": "moment", "folds": "rolling(every=month)", "interval": "none"}
    model, options = draw(
        st.sampled_from(
            [
                ("y ~ . - code - moment", FIXED),
                ("y ~ money + factor(code) + area", FIXED | {"where": f"single <= {cut_off}"}),
                (f"y ~ cut(single, [{cut_off - 1:.2f}]) + patchy", by_month),
            ]
        )
    )
    return awkward, model, options, outcome(model, plain.reset_index(drop=True), **options)


@settings(max_examples=10)
@given(studies())
def test_one_table_gives_one_answer_through_every_door(study):
    frame, model, options, expected = study
    for door, send in IN_MEMORY.items():
        assert outcome(model, send(frame), **options) == expected, door


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    local = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**local, set_as_default=False) as client:
        yield client


@pytest.mark.slow
@settings(max_examples=6)
@given(study=studies())
def test_partitions_give_that_answer_too(cluster, tmp_path_factory, study):
    frame, model, options, expected = study
    folder = as_folder(frame, tmp_path_factory.mktemp("folder") / "parts")
    assert outcome(model, folder, dask=cluster, **options) == expected
    floats = frame.assign(money=frame["money"].astype(float))  # Dask makes objects text.
    assert outcome(model, as_dask(floats), dask=cluster, **options) == expected


def graded(categories=GRADES, ordered=True):
    values = np.array(["high", "mid", "low"])[CYCLE % 3]
    return table(grade=pd.Categorical(values, categories, ordered))


def terms(data, **options):
    coefficients = of.cross_validate("y ~ grade", data, **FIXED, **options).refit().coefficients
    return np.asarray(coefficients["term"]).tolist()[1:]


@pytest.mark.parametrize("door", TYPED)
def test_ordered_categories_keep_their_order(door):
    data = TYPED[door](graded())
    assert terms(data) == ["grade[mid]", "grade[high]"]
    for where, count in {"grade >= 'mid'": 32, "'high' > grade": 32, "grade < 'top'": 48}.items():
        assert outcome("y ~ 1", data, where=where)[0] == count
    with pytest.raises(of.OutfoldError, match="Did you mean 'high'"):
        outcome("y ~ 1", data, where="grade < 'hihg'")


@pytest.mark.parametrize("door", ["pandas", "parquet", "arrow"])
def test_unordered_categories_declare_only_the_first_level(door):
    data = TYPED[door](graded(["mid", "low", "high"], ordered=False))
    assert terms(data) == ["grade[low]", "grade[high]"]
    assert outcome("y ~ 1", data, where="grade >= 'low'")[0] == 32


@pytest.mark.parametrize("door", ["pandas", "parquet", "arrow"])
def test_numbered_categories_are_levels_and_periods_are_dates(door):
    numbered = table(grade=pd.Categorical(np.array([10, 2, 1])[CYCLE % 3], ordered=True))
    assert terms(TYPED[door](numbered)) == ["grade[2]", "grade[10]"]
    assert outcome("y ~ 1", TYPED[door](numbered), where="grade >= 2")[0] == 32
    quarters = table(quarter=pd.period_range("2020Q1", periods=ROWS, freq="Q"))
    assert outcome("y ~ 1", TYPED[door](quarters), where="quarter < '2023-01-01'")[0] == 12


def test_new_rows_of_plain_text_follow_the_declared_order():
    model = of.cross_validate("y ~ I(grade >= 'mid')", graded(), **FIXED).refit()
    low, mid, high = model.predict({"grade": ["low", "mid", "high"]})
    assert low != mid == high
    with pytest.warns(UserWarning, match="undefined"):
        assert np.isnan(model.predict({"grade": ["other"]})).all()


def test_an_order_that_cannot_be_read_is_not_guessed(monkeypatch):
    path = TYPED["parquet"](graded())
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert outcome("y ~ grade", path, **FIXED) == outcome("y ~ grade", graded(), **FIXED)
    with pytest.raises(of.OutfoldError, match="Install pyarrow"):
        outcome("y ~ 1", path, where="grade >= 'mid'")


@pytest.mark.parametrize("order", [["no", "yes"], ["yes", "no"]])
def test_a_declared_order_does_not_change_the_folds(order):
    text = table(lapsed=np.where(NOISE > 0, "yes", "no"), x=CYCLE, site=np.array(GRADES)[CYCLE % 4])
    declared = text.assign(
        lapsed=pd.Categorical(text["lapsed"], order, True),
        site=pd.Categorical(text["site"], GRADES),
    )
    first, second = (
        of.cross_validate({"m": "lapsed ~ x"}, data, group="site", folds=2, event="yes").predictions
        for data in (text, declared)
    )
    assert first.equals(second)


@pytest.mark.slow
def test_partitions_keep_an_order_and_refuse_a_blank_group(cluster):
    for data in (as_folder(graded()), as_dask(graded())):
        assert terms(data, dask=cluster) == ["grade[mid]", "grade[high]"]
        assert outcome("y ~ 1", data, where="grade >= 'mid'", dask=cluster, **FIXED)[0] == 32
    blank = as_folder(table(site=np.where(CYCLE, CYCLE.astype(str), " ")), "blank")
    with pytest.raises(of.OutfoldError, match="'site' is missing"):
        outcome("y ~ 1", blank, group="site", dask=cluster)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [[0.5, 1.0, 2.25, -4.0], [dt.date(2024, month, 1) for month in (1, 2, 3, 12)]], ids=str
)
def test_folder_keys_are_numbers_and_dates(cluster, keys):
    frame = table(key=np.array(keys)[CYCLE % 4]).reset_index(drop=True)
    frame.to_parquet("parts", partition_cols=["key"], index=False)
    assert outcome("y ~ key", "parts", dask=cluster, **FIXED) == outcome("y ~ key", frame, **FIXED)
    frame.to_csv("parts/late.csv")
    with pytest.raises(of.OutfoldError, match=r"'late\.csv', whose rows would be left out"):
        outcome("y ~ key", "parts", dask=cluster)


@pytest.mark.parametrize("door", IN_MEMORY)
def test_a_blank_group_is_missing(door):
    data = IN_MEMORY[door](
        table(site=np.where(CYCLE < 2, " ", np.char.add("s", CYCLE.astype(str))))
    )
    with pytest.raises(of.OutfoldError, match="'site' is missing in 2 rows"):
        outcome("y ~ 1", data, group="site")


@pytest.mark.parametrize("door", IN_MEMORY)
def test_a_word_among_numbers_is_refused_until_it_is_named(door):
    data = IN_MEMORY[door](table(x=np.where(CYCLE == 5, "tbc", (CYCLE + 0.5).astype(str))))
    with pytest.raises(of.OutfoldError, match=r"'tbc'.*--missing-value"):
        outcome("y ~ x", data)
    expected = outcome("y ~ x", table(x=np.where(CYCLE == 5, np.nan, CYCLE)), **FIXED)
    assert outcome("y ~ x", data, missing_value="TBC", **FIXED) == expected


@pytest.mark.parametrize("door", IN_MEMORY)
def test_a_missing_value_may_be_a_number_a_date_or_a_level(door):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(CYCLE**2, "D")
    frame = table(
        x=np.where(CYCLE == 0, -999.0, CYCLE + 0.5),
        day=days.where(CYCLE != 1, pd.Timestamp("2199-12-31")),
        area=np.where(CYCLE == 2, "unknown", np.array(["city", "town"])[CYCLE % 2]),
    )
    words, model = [-999, "2199-12-31", "Unknown"], "y ~ x + day + area"
    found = outcome(model, IN_MEMORY[door](frame), missing_value=words, **FIXED)
    assert found == outcome(model, frame[3:], **FIXED)


def test_text_of_digits_stays_a_factor_unless_a_marker_kept_it_from_being_numbers():
    digits = (CYCLE % 3 * 5 % 7).astype(str)
    as_levels = outcome("y ~ factor(x)", table(x=digits.astype(int)), **FIXED)
    assert outcome("y ~ x", table(x=digits), **FIXED) == as_levels
    patchy = table(x=np.where(CYCLE % 3 == 1, "NA", digits))
    assert outcome("y ~ x", patchy, **FIXED)[0] == 32
    assert outcome("y ~ x", patchy, text="x", **FIXED) == as_levels
    assert outcome("y ~ x", patchy.astype({"x": "category"}), **FIXED) == as_levels


@pytest.mark.parametrize(
    "values", [[1, 2, 5], [dt.date(2024, 1, day) for day in (1, 2, 5)]], ids=str
)
def test_text_among_python_values_is_missing_or_refused(values):
    def with_first(cell):
        return table(x=[cell, *(values * 16)[1:]])

    expected = outcome("y ~ x", with_first(None), **FIXED)
    for marker in ("n/a", ""):
        assert outcome("y ~ x", with_first(marker), **FIXED) == expected
    with pytest.raises(of.OutfoldError, match="'-' in row 0"):
        outcome("y ~ x", with_first("-"))
    assert outcome("y ~ x", with_first("-"), missing_value="-", **FIXED) == expected


def test_decimals_of_any_size_are_numbers():
    values = [Decimal(int(row)) ** 12 / 3 for row in CYCLE]
    expected = outcome("y ~ x", table(x=list(map(float, values))), **FIXED)
    assert outcome("y ~ x", table(x=values), **FIXED) == expected


@pytest.mark.parametrize("door", IN_MEMORY)
def test_long_whole_numbers_compare_exactly_and_can_be_times(door):
    data = IN_MEMORY[door](table(tick=2**60 + CYCLE // 12 * 10**9 + CYCLE % 2))
    assert outcome("y ~ 1", data, where=f"tick == {2**60 + 1}", folds=2)[0] == 6
    assert outcome("y ~ 1", data, where=f"tick > {2**60}")[0] == 42
    assert len(of.cross_validate("y ~ 1", data, time="tick").predictions) == 24


def test_long_numbers_that_floats_keep_apart_stay_numbers():
    nanoseconds = 1_700_000_000 * 10**9 + CYCLE * 10**15
    assert outcome("y ~ x", table(x=nanoseconds), **FIXED) == outcome(
        "y ~ x", table(x=CYCLE), **FIXED
    )


@given(st.lists(st.floats(width=32), min_size=1))
@example([3.87e-43, 0.0, 1e-30, 3e38])
def test_single_precision_is_read_as_it_prints(values):
    single = np.array(values, dtype=np.float32)
    single = single[np.abs(single) < np.inf]
    model = of.GLM("y ~ 0 + offset(x) + z").fit({"y": [1.0, 2], "x": [1.0, 2], "z": [1.0, 3]})
    predicted = model.fitted_.predict({"x": single, "z": np.ones(len(single))})
    assert_array_equal(predicted, single.astype(str).astype(np.float64))


@pytest.mark.parametrize("kind", [np.float16, "Float32", "float32[pyarrow]"])
def test_every_narrow_float_meets_a_typed_cut_off(kind):
    data = table(x=np.array([0.1, 0.2, 0.3])[CYCLE % 3]).astype({"x": kind})
    assert [outcome("y ~ 1", data, where=where)[0] for where in ("x <= 0.2", "x == 0.3")] == [
        32,
        16,
    ]


@pytest.mark.parametrize("door", ["csv", "pandas", "parquet", "polars"])
def test_summer_time_keeps_its_midnight(door):
    firsts = pd.date_range("2024-01-01", periods=12, freq="MS", tz="Europe/Paris")
    data = IN_MEMORY[door](table(moment=firsts.repeat(4)))
    result = of.cross_validate(
        "y ~ 1", data, time="moment", folds="rolling(every=month, min_train=1)"
    )
    assert_array_equal(
        np.unique(np.asarray(result.predictions["fold"]), return_counts=True)[1], [4] * 11
    )


@pytest.mark.parametrize("door", ["csv", "pandas"])
@pytest.mark.parametrize(
    ("labels", "where", "count"),
    [
        (["31/01/2024", "01/02/2024", "15/12/2023"], "t >= '2024-01-01'", 32),
        (["Mar 2021", "Jan 2022", "Dec 2020"], "t > '2021-01-01'", 32),
        (["Q4 2023", "Q1 2024", "Q2 2024"], "t >= 'Q1 2024'", 32),
        (["2008/09", "2009/10", "2010/11"], "t >= '2009-01-01'", 32),
        (["2011-11", "2011-12", "2012-01"], "t >= '2011-12'", 32),
    ],
)
def test_times_in_text_compare_as_times(door, labels, where, count):
    data = IN_MEMORY[door](table(t=np.array(labels)[CYCLE % 3]))
    assert outcome("y ~ 1", data, where=where)[0] == count


@pytest.mark.parametrize("door", ["csv", "pandas", "parquet"])
def test_doubtful_dates_need_their_format(door):
    data = IN_MEMORY[door](table(t=np.array(["01/03/2024", "02/01/2024"])[CYCLE % 3 // 2]))
    for options in ({"time": "t"}, {"where": "t > '2024-02-15'"}):
        with pytest.raises(of.OutfoldError, match="--date-format '%d/%m/%Y'"):
            outcome("y ~ 1", data, **options)
    assert outcome("y ~ 1", data, where="t > '2024-02-15'", date_format="%d/%m/%Y")[0] == 32


def test_durations_in_a_workbook_are_days():
    import openpyxl

    spans = pd.to_timedelta(CYCLE * 500.25, "h")
    book = openpyxl.Workbook()
    book.active.append(["y", "fold", "span", "day"])
    for y, fold, span in table(span=spans).itertuples(index=False):
        book.active.append([y, fold, span.to_pytimedelta(), dt.date(2024, 1, 1 + fold)])
    book.save("t.xlsx")
    options = {"where": "span < 900 & day < '2024-01-03'", "folds": "loo"}
    frame = table(span=spans, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(CYCLE // 2 % 3, "D"))
    first, second = (of.cross_validate("y ~ span", data, **options) for data in ("t.xlsx", frame))
    assert_allclose(first.refit().coefficients["estimate"], second.refit().coefficients["estimate"])


@pytest.mark.parametrize("door", ["parquet", "arrow", "csv"])
def test_a_stored_index_serves_by_name_and_is_no_predictor(door):
    frame = table(x=CYCLE).rename_axis(None if door == "csv" else "rank")
    frame = frame.set_axis(frame.index + 5)
    data = saved("t.csv", frame.to_csv) if door == "csv" else TYPED[door](frame)
    assert outcome("y ~ .", data, **FIXED) == outcome("y ~ x", frame, **FIXED)
    assert outcome("y ~ .", data, where=f"{frame.index.name or 'column_A'} < 53")[0] == 24


@pytest.mark.slow
def test_a_stored_index_is_no_predictor_in_a_folder(cluster):
    frame = table(x=CYCLE).rename_axis("rank")
    found = outcome("y ~ .", as_folder(frame), dask=cluster, **FIXED)
    assert found == outcome("y ~ x", frame, **FIXED)


def test_a_frames_run_refits_from_its_parquet_file():
    frame = table(x=CYCLE).rename_axis("rank")
    expected = of.cross_validate("y ~ .", frame, out="run", **FIXED).refit().coefficients
    found = of.load("run").refit(data=TYPED["parquet"](frame)).coefficients
    assert_allclose(found["estimate"], expected["estimate"])


def test_a_long_text_column_keeps_its_rare_levels_and_gaps():
    words = np.random.default_rng(0).zipf(1.5, 70_000).astype(str).tolist()
    words[0] = words[12_345] = None
    factor = to_factor(pl.Series(words))
    assert factor.levels == tuple(sorted(set(words) - {None}))
    assert [None if code < 0 else factor.levels[code] for code in factor.codes] == words
