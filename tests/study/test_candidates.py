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


def test_a_given_lag_forecasts_the_earlier_value():
    data = TABLE.with_row_index("period")
    result = of.cross_validate({"last": "given(lag(y))"}, data, "y", time="period")
    rows = result.predictions["row"].to_numpy()
    assert result.predictions["last"].to_list() == data["y"].gather(rows - 1).to_list()
    following = data.tail(1).select(period=data["period"].max() + 1)
    assert result.refit("last").predict(following).tolist() == [data["y"][-1]]
