"""``--by``, and the error by horizon."""

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

import outfold as of

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

FIXED = {"folds": "column(fold)"}


def segments(result, model="m"):
    return result.exhibit("segments").table.filter(pl.col("model") == model)


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    return pl.DataFrame({"t": np.arange(90), "y": np.arange(90) ** 2 / 50 + rng.normal(size=90)})


def test_a_segment_has_the_results_of_its_own_rows(patients):
    asked = ["auc", "r2", "calibration_slope"]
    result = of.cross_validate(
        {"m": "died ~ x"}, patients, family="binomial", metrics=asked, by="site", **FIXED
    )
    rows = patients.with_columns(p=result.predictions["m"]).filter(site="Lyon")
    by_fold = rows.partition_by("fold")
    found = segments(result).filter(segment="Lyon").drop("^.*_(lower|upper)$").row(0, named=True)
    alone = of.cross_validate("given(p)", rows, "died", family="binomial", metrics=asked[2:])
    assert found == {
        "by": "site",
        "segment": "Lyon",
        "model": "m",
        "rows": rows.height,
        "events": rows["died"].sum(),
        "weight": rows.height,
        "cv": pytest.approx(2 * metrics.log_loss(rows["died"], rows["p"])),
        "actual": pytest.approx(rows["died"].mean()),
        "expected": pytest.approx(rows["p"].mean()),
        "auc": pytest.approx(
            np.average(
                [metrics.roc_auc_score(part["died"], part["p"]) for part in by_fold],
                weights=[part.height for part in by_fold],
            )
        ),
        "r2": pytest.approx(metrics.r2_score(rows["died"], rows["p"])),
        "calibration_slope": pytest.approx(alone.metrics["value"][0]),
    }


@pytest.mark.parametrize(
    ("by", "labels"),
    [
        ("WARD", ["A", "B", "(missing)"]),
        ("cut(age, [30, 100])", ["(-inf, 30]", "(30, 100]", "(missing)"]),
        ("age > 50", ["false", "true", "(missing)"]),
        ("died:(x > 0)", ["0:false", "0:true", "1:false", "1:true"]),
    ],
)
def test_a_gap_is_a_segment_and_changes_no_error(patients, by, labels):
    plain, divided = (of.cross_validate({"m": "died ~ x"}, patients, by=one) for one in (None, by))
    assert divided.table.equals(plain.table)
    assert segments(divided)["segment"].to_list() == labels
    assert segments(divided)["rows"].sum() == patients.height


@pytest.mark.parametrize("options", [{"repeats": 2}, {"folds": "bootstrap(30)"}])
def test_a_row_counts_once_however_often_it_is_scored(motor, options):
    counts = {"family": "poisson", "exposure": "years"}
    result = of.cross_validate({"m": "claims ~ age"}, motor, by="area", **counts, **options)
    table = segments(result)
    assert table["weight"].sum() == pytest.approx(motor["years"].sum())
    assert np.average(table["cv"], weights=table["weight"]) == pytest.approx(result.table["cv"][0])
    for exhibit in (table, result.exhibit("lift").table):
        assert exhibit["rows"].sum() == pytest.approx(motor.height, abs=3)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("wrad", "Did you mean 'ward'"),
        ("x", r"600 segments of 600 rows.*cut\(x"),
        ("band(x)", "learned from rows"),
        ("cut(site, [1])", "holds text"),
        ("site == 'Olso'", "Did you mean 'Oslo'"),
        ("horizon", "rolling"),
        ("1 + 1", "reads no column"),
        (np.zeros(600), "give its name"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_by_is_refused_before_any_fit(patients, by, message):
    def fit(X, y):
        pytest.fail("It was fitted.")

    with pytest.raises(of.OutfoldError, match=message):
        of.cross_validate(of.Function(fit, "died ~ x"), patients, by=by)


def test_a_horizon_over_one_gets_its_errors_unasked(series):
    options = {"time": "t", "folds": "rolling(min_train=60, horizon=4, step=1)"}
    result = of.cross_validate({"m": "y ~ t"}, series, **options)
    squares = (pl.col("observed") - pl.col("m")) ** 2
    by_hand = result.predictions.group_by("horizon").agg(cv=squares.mean()).sort("horizon")
    assert segments(result)["segment"].to_list() == ["1", "2", "3", "4"]
    assert segments(result)["cv"].to_list() == pytest.approx(by_hand["cv"].to_list())
    assert "By horizon, the error of m goes from" in repr(result)


def test_a_model_may_be_named_horizon(series):
    result = of.cross_validate("horizon: y ~ t", series, time="t", folds="rolling(horizon=2)")
    assert result.predictions.columns[3:] == ["horizon_", "observed", "horizon"]


@pytest.mark.parametrize("options", [{"folds": "holdout(0.3)"}, {"folds": 3}, {"time": "t"}])
def test_predictions_of_any_folds_count_in_the_same_type(series, options):
    predictions = of.cross_validate("y ~ t", series, **options).predictions
    assert predictions["repeat"].dtype == predictions["row"].dtype == pl.Int64


@pytest.mark.parametrize("folds", ["rolling(horizon=1)", TimeSeriesSplit(3)], ids=["one", "other"])
def test_other_folds_in_time_order_have_no_horizons(series, folds):
    result = of.cross_validate("y ~ t", series, time="t", folds=folds)
    assert "segments" not in result.exhibits
    assert result.predictions.height == result.brief["rows_scored"]


def test_a_study_file_and_the_command_take_segments_and_metrics(patients, tmp_path, capsys):
    patients.write_csv("patients.csv")
    study = 'data = "patients.csv"\nmodel = "died ~ x"\nfamily = "binomial"\nevent = 0\n'
    (tmp_path / "study.toml").write_text(study + 'metric = "brier"\nby = ["ward"]\n')
    first = outfold("compare study.toml --out run", capsys).out
    assert "By ward:" in first
    assert "Other metrics:" in first
    assert outfold("report run", capsys).out == first
    flags = "--family binomial --event 0 --metric brier --by ward"
    assert outfold(f"compare patients.csv -m 'died ~ x' {flags}", capsys).out == first


def test_a_table_of_segments_says_that_it_leaves_models_out(series):
    models = [f"y ~ poly(t, {degree})" for degree in range(1, 6)]
    result = of.cross_validate(models, series, by="t > 40", folds=3)
    assert ", for 4 of the 5 models:" in repr(result)
