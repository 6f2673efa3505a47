"""Each fold scheme holds out what it promises."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import model_selection
from small_study import TABLE, changed, note, plan, run, simulate, splits

import outfold as of
from outfold.models.spelling import read_scheme

GROUP, TIME = TABLE["g"].to_numpy(), TABLE["t"].to_numpy()


def periods(folds, **options):
    pairs = splits(time="t", folds=folds, **options)
    return [(np.unique(TIME[a]).tolist(), np.unique(TIME[b]).tolist()) for a, b in pairs]


@given(
    k=st.integers(2, 40),
    stratify=st.sampled_from(["false", "y", "f", "[f, w]"]),
    group=st.sampled_from([None, "g"]),
    seed=st.integers(0, 99),
)
def test_k_folds_hold_out_each_row_once_and_keep_groups_whole(k, stratify, group, seed):
    pairs = splits(folds=f"kfold({k}, stratify={stratify})", group=group, seed=seed)
    assert len(pairs) == k
    assert sorted(np.concatenate([held for _, held in pairs])) == list(range(120))
    for train, held in pairs:
        assert len(held)
        assert sorted([*train, *held]) == list(range(120))
        assert not (group and set(GROUP[train]) & set(GROUP[held]))


def test_the_seed_fixes_the_folds_and_repeats_differ():
    first = [held.tolist() for _, held in splits(folds=3, repeats=2)]
    assert first == [held.tolist() for _, held in splits(folds="kfold(3, repeats=2)")]
    assert first[:3] != first[3:]
    assert first[:3] != [held.tolist() for _, held in splits(folds=3, seed=1)]


def test_classes_are_stratified_by_default():
    rare = TABLE.with_columns(event=pl.int_range(120) < 10)
    assert [rare["event"][held].sum() for _, held in splits(rare, "event ~ 1")] == [1] * 10


@pytest.mark.parametrize("group", [None, "g"])
def test_exposure_can_be_balanced(group):
    data = simulate(1200).with_columns(pl.col("e") ** 6)

    def spread(folds):
        pairs = splits(data, "count ~ 1", family="poisson", exposure="e", group=group, folds=folds)
        return np.std([data["e"][held].sum() for _, held in pairs])

    assert spread("kfold(10, stratify=exposure)") < spread(10) / 4


def test_a_column_named_like_a_role_can_be_balanced():
    data = TABLE.with_columns(weight=pl.int_range(120) < 10)
    pairs = splits(data, folds="kfold(10, stratify=weight)")
    assert [data["weight"][held].sum() for _, held in pairs] == [1] * 10


def test_leave_one_out_leaves_a_row_or_a_group():
    assert [held.tolist() for _, held in splits(folds="loo")] == [[row] for row in range(120)]
    assert [set(GROUP[held]) for _, held in splits(folds="loo", group="g")] == [
        {group} for group in range(40)
    ]


def test_a_holdout_takes_its_share_its_column_or_the_latest_times():
    [(train, held)] = splits(folds="holdout(0.25)", group="g")
    assert len(held) == 30
    assert not set(GROUP[train]) & set(GROUP[held])
    assert_array_equal(splits(folds="holdout(column=event)")[0][1], np.flatnonzero(TABLE["event"]))
    assert periods("holdout(0.25)") == [(list(range(9)), [9, 10, 11])]


def test_a_fold_column_names_the_folds():
    result = run("y ~ x", folds="column(f)")
    assert result.predictions["fold"].to_list() == TABLE["f"].to_list()


@pytest.mark.parametrize(
    ("folds", "expected"),
    [
        (None, [(range(start), [start]) for start in range(6, 12)]),
        ("rolling(min_train=10)", [(range(10), [10]), (range(11), [11])]),
        ("rolling(min_train=7, horizon=3)", [(range(7), [7, 8, 9]), (range(10), [10, 11])]),
        ("rolling(min_train=8, gap=2, window=3)", [([5, 6, 7], [10]), ([6, 7, 8], [11])]),
        ("rolling(min_train=10, horizon=2, step=1)", [(range(10), [10, 11]), (range(11), [11])]),
    ],
)
def test_rolling_origins_count_in_sorted_distinct_times(folds, expected):
    assert periods(folds) == [(list(train), held) for train, held in expected]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/Lima"])
def test_calendar_periods_follow_the_local_clock(zone):
    days = pl.datetime_range(dt.date(2024, 1, 1), dt.date(2024, 4, 29), time_zone=zone, eager=True)
    data = TABLE.with_columns(day=days.shuffle(0))
    folds = plan("y ~ 1", data, time="day", folds="rolling(every=month, min_train=1)").folds
    assert folds.names == ("2024-02", "2024-03", "2024-04")
    assert [len(folds.held_out(split)) for split in range(3)] == [29, 31, 29]


@pytest.mark.parametrize(
    ("labels", "starts"),
    [
        ("Q4 2023|q1 2024|Q2-2024", "2024-01-01|2024-04-01"),
        ("FY2023 Q4|2024Q1|2024-Q2", "2024-01-01|2024-04-01"),
        ("4Q2023|1Q2024|2Q2024", "2024-01-01|2024-04-01"),
        ("H2 2023|H1 2024|H2 2024", "2024-01-01|2024-07-01"),
        ("2024-W9|2024-W10|2025-W01", "2024-03-04|2024-12-30"),
        ("2010/11|2011/12|2012/13", "2011-01-01|2012-01-01"),
        ("2010/11|2010/12|2011/1", "2010-12-01|2011-01-01"),
        ("Nov 2023|January 2024|apr 2024", "2024-01-01|2024-04-01"),
        ("13/01/2024|01/02/2024|02/02/2024", "2024-02-01|2024-02-02"),
        ("01/13/2024|02/01/2024|02/02/2024", "2024-02-01|2024-02-02"),
        ("2024-01-02 01:00+03:00|2024-01-01 23:00|2024-01-03", "2024-01-01T23:00:00|2024-01-03"),
    ],
)
def test_a_time_written_as_text_is_put_in_calendar_order(labels, starts):
    data = TABLE.with_columns(when=pl.Series(labels.split("|")).gather(TIME % 3))
    folds = plan("y ~ x", data, time="when", folds="rolling(min_train=1)").folds
    assert folds.names == tuple(starts.split("|"))
    assert_array_equal(folds.held_out(0), np.flatnonzero(TIME % 3 == 1))
    assert_array_equal(folds.train(0), np.flatnonzero(TIME % 3 == 0))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("01/02/2020|02/01/2020", "day or month"),
        ("2024Q1|2024Q5", r"rest \('2024Q5'\)"),
        ("2024Q1|soon", r"rest \('soon'\)"),
    ],
)
def test_a_time_in_doubtful_text_is_refused(labels, message):
    data = TABLE.with_columns(when=pl.Series(labels.split("|")).gather(TIME % 2))
    with pytest.raises(of.OutfoldError, match=message):
        run("y ~ x", data, time="when")


def test_new_groups_scores_only_groups_absent_from_training():
    for train, held in splits(time="t", group="g", folds="rolling(min_train=2, new_groups=true)"):
        assert len(held)
        assert not set(GROUP[train]) & set(GROUP[held])


@pytest.mark.parametrize("folds", [3, "holdout(column=event)", model_selection.ShuffleSplit(2)])
def test_folds_that_train_on_the_future_say_so(folds):
    assert "rolling" in note(run("y ~ x", time="t", folds=folds), "time_ignored")


def test_shuffled_folds_keep_equal_times_together():
    assert all(not set(train) & set(held) for train, held in periods(4))


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3, shuffle=True, random_state=1),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1),
        model_selection.ShuffleSplit(3, random_state=1),
        model_selection.TimeSeriesSplit(3),
        model_selection.PredefinedSplit(np.arange(120) % 3 - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_a_scikit_learn_splitter_gives_its_own_splits(splitter):
    theirs = splitter.split(TABLE, TABLE["event"])
    for ours, own in zip(splits(model="event ~ 1", folds=splitter), theirs, strict=True):
        assert [rows.tolist() for rows in ours] == [sorted(rows) for rows in own]


def test_time_series_split_is_shown_distinct_times():
    assert periods(model_selection.TimeSeriesSplit(2)) == [
        ([0, 1, 2, 3], [4, 5, 6, 7]),
        (list(range(8)), [8, 9, 10, 11]),
    ]


def test_a_splitter_must_keep_groups_whole():
    assert len(splits(folds=model_selection.GroupKFold(4), group="g")) == 4
    with pytest.raises(of.OutfoldError, match="groups of 'g' between folds"):
        splits(folds=model_selection.RepeatedKFold(), group="g")


def test_listed_splits_count_rows_of_the_input():
    result = run(
        "y ~ x", changed(TABLE, "x", [0, 100], None), folds=[(range(100), range(100, 103))]
    )
    assert result.predictions["row"].to_list() == [101, 102]


@pytest.mark.parametrize(
    "scheme",
    [
        of.KFold(5, 2, ["f", "a b"], seed=3),
        of.Holdout(1 / 3, stratify="f", seed=1),
        of.Holdout(column="is test"),
        of.FoldColumn("my fold"),
        of.Rolling(min_train=3, gap=1, every="month", new_groups=True),
        of.LeaveOneOut(),
    ],
    ids=str,
)
def test_a_scheme_is_read_back_from_its_text(scheme):
    assert read_scheme(str(scheme)) == scheme
