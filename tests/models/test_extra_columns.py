"""The columns that a study holds for its models are read from them, however deeply they nest."""

from small_study import TABLE, plan

import outfold as of


def test_inner_folds_bring_their_column_from_inside_a_wrapper():
    study = plan({"m": "screen(lasso(y ~ x + z, folds=column(f)), keep=1)"})
    assert study.extra_columns.markers == {"f"}
    assert not study.extra_columns.outcomes


def test_each_lag_of_a_tuned_sweep_is_made():
    data = TABLE.with_row_index("period")
    study = plan({"m": of.Tune("y ~ lag(x, {1, 2})")}, data, time="period")
    assert list(study.extra_columns.lags) == ["lag(x, 1)", "lag(x, 2)"]
