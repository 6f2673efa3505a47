"""Each kind of leak is found, and its innocent twin is not."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import outfold as of


def test_a_clean_table_has_no_findings(plain, found):
    assert found("y ~ .", plain) == {}


@pytest.mark.parametrize("name", ["customer", "k"])
@pytest.mark.parametrize("kind", [pl.Int64, pl.Float64, pl.String])
def test_an_id_is_found_whatever_its_name_or_type(panel, found, name, kind):
    frame = panel.with_columns(pl.col("customer").cast(kind)).rename({"customer": name})
    assert found("y ~ a + b", frame) == {"repeated_groups": [name]}


def test_ids_too_long_for_a_float_stay_apart(panel, found):
    frame = panel.with_columns(pl.col("customer") + 2**62)
    assert found("y ~ a", frame) == {"repeated_groups": ["customer"]}


def test_groups_that_the_folds_keep_whole_are_no_leak(panel, found):
    frame = panel.with_columns(part=pl.col("customer") % 4, time=pl.col("customer") // 3)
    assert found("y ~ a", panel, group="customer") == {}
    assert found("y ~ a", frame.drop("time"), folds="column(part)") == {}
    assert "repeated_groups" not in found("y ~ a", frame.drop("part"), time="time", folds=5)


def test_a_factor_with_a_strong_effect_is_not_an_id(plain, rng, found):
    level = rng.integers(0, 40, 600)
    frame = plain.with_columns(k=level, y=plain["y"] + 2 * rng.normal(size=40)[level])
    assert found("y ~ a + b", frame) == found("y ~ a + factor(k)", frame) == {}


@pytest.mark.parametrize("numbered", [False, True])
def test_copies_are_found_even_with_new_row_numbers(plain, numbered):
    frame = pl.concat([plain, plain.head(100)])
    audit = of.audit("knn(y ~ a + b, k=1)", frame.with_row_index() if numbered else frame)
    (finding,) = audit.findings
    assert (finding["code"], finding["definite"]) == ("duplicate_rows", True)
    assert finding["costs"][0]["leaky_cv"] < 0.85 * finding["costs"][0]["honest_cv"]


def test_coarse_cells_repeat_innocently(rng, found):
    cells = rng.integers(0, 4, (5, 3000))
    frame = pl.DataFrame(dict(zip("abcde", cells, strict=True)))
    frame = frame.with_columns(y=rng.poisson(np.exp(cells[0] / 2 - 1)))
    assert frame.is_duplicated().mean() > 0.5
    assert found("y ~ .", frame, family="poisson") == {}


@pytest.mark.parametrize("spelling", ["date", "year", "text"])
def test_drift_is_found_and_an_idle_time_is_not(plain, rng, found, spelling):
    day = rng.integers(0, 2000, 600)
    dates = pl.Series([date(2018, 1, 1) + timedelta(int(own)) for own in day])
    times = {"date": dates, "year": dates.dt.year(), "text": dates.dt.strftime("%Y-%m")}
    frame = plain.with_columns(period=times[spelling])
    assert found("y ~ a + b", frame) == {}
    drifting = frame.with_columns(y=plain["y"] + day / 600)
    assert found("y ~ a + b", drifting) == {"time_order": ["period"]}
    assert found("y ~ a + b", drifting, time=day) == {}
    assert found("y ~ a + b", drifting, time=day, folds="holdout(0.3)") == {}


def test_a_birth_date_does_not_date_the_rows(plain, rng, found):
    born = rng.integers(1940, 2000, 600)
    assert found("y ~ a", plain.with_columns(birth_year=born, y=plain["y"] + born / 20)) == {}


@pytest.mark.parametrize(
    "proxy",
    [
        pl.col("y").log().round(2),
        (pl.col("y") - 11) ** 2,
        (pl.col("y").rank() // 151).cast(pl.String),
        pl.col("y") > 11,
        pl.col("y") + pl.col("noise") / 3,
        pl.col("y") / pl.col("size"),
    ],
    ids=["log", "square", "bands", "flag", "noisy copy", "ratio"],
)
def test_a_transform_of_the_response_is_a_proxy(plain, rng, found, proxy):
    frame = plain.with_columns(noise=rng.normal(size=600), size=rng.lognormal(0, 0.05, 600))
    assert found("y ~ . - noise", frame.with_columns(z=proxy)) == {"response_proxy": ["z"]}


@pytest.mark.parametrize("effect", [3, 30])
def test_a_strong_honest_predictor_is_not_a_proxy(plain, rng, found, effect):
    for z in (rng.normal(size=600), rng.integers(0, 2, 600)):
        assert found("y ~ .", plain.with_columns(z=z, y=plain["y"] + effect * z)) == {}


def test_a_cost_is_an_outcome_but_cover_is_not(plain, rng, found):
    cover = rng.integers(0, 2, 600)
    claims = rng.poisson(0.8 * cover)
    cost = np.where(claims > 0, rng.gamma(2, 500, 600), np.nan)
    frame = plain.with_columns(y=claims, cover=cover, cost=cost)
    assert found("ridge(y ~ a + cover, penalty=0.1)", frame, family="poisson") == {}
    leaky = found("tree(y ~ a + cost)", frame, family="poisson", missing="fill")
    assert leaky == {"response_proxy": ["cost"]}


@pytest.mark.parametrize("keeps_source", [True, False])
@pytest.mark.parametrize("prior", [0, 10])
def test_level_means_are_found_unless_from_other_rows(plain, rng, found, prior, keeps_source):
    level = rng.integers(0, 50, 600)
    effect = rng.normal(size=50)[level]
    frame = plain.with_columns(zone=level, y=plain["y"] + effect, outside=effect)
    smoothed = (pl.col("y").sum() + prior * frame["y"].mean()) / (pl.len() + prior)
    frame = frame.with_columns(z=smoothed.over("zone")).drop([] if keeps_source else "zone")
    assert found("y ~ a + outside", frame) == {}
    assert found("y ~ a + z", frame) == {"response_encoded": ["z"]}


def test_a_leave_one_out_mean_is_found(plain, rng, found):
    others = (pl.col("y").sum() - pl.col("y")) / (pl.len() - 1)
    frame = plain.with_columns(zone=rng.integers(0, 30, 600)).with_columns(z=others.over("zone"))
    assert found("y ~ a + z", frame) == {"response_encoded": ["z"]}


def test_a_balanced_experiment_is_not_an_encoding(rng, found):
    dose, block = np.repeat(np.linspace(0.1, 2, 30), 10), np.tile(np.arange(10), 30)
    frame = pl.DataFrame({"dose": dose, "y": dose + block / 2 + rng.normal(0, 0.5, 300)})
    assert found("y ~ dose", frame) == {}


def test_leaks_are_found_among_several_classes(panel, found):
    frame = panel.with_columns(y=pl.format("c{}", pl.col("y").rank() // 201))
    frame = frame.with_columns(z=pl.col("y").str.to_uppercase())
    expected = {"response_proxy": ["z"], "repeated_groups": ["customer"]}
    assert found("tree(y ~ a + z)", frame, loss="brier") == expected


@pytest.mark.parametrize(
    ("name", "model", "options", "expected"),
    [
        ("prostate.csv", "lpsa ~ . - test - fold", {}, {}),
        ("noise.csv", "y ~ x1 + x2", {}, {}),
        ("autoclaims.csv", "PAID ~ . - fold", {"family": "gamma"}, {}),
        ("auto.csv", "mpg ~ poly(horsepower, 2)", {}, {"time_order": ["year"]}),
        (
            "lgpif.csv",
            "Freq ~ LnCoverage",
            {"family": "poisson"},
            {"repeated_groups": ["PolicyNum"]},
        ),
        ("datacar.parquet", "clm ~ area + veh_value + agecat", {"family": "binomial"}, {}),
    ],
)
def test_public_data_is_clean_except_where_it_leaks(
    public_data, found, name, model, options, expected
):
    assert found(model, public_data / name, **options) == expected


def test_noise_shows_which_of_two_skewed_columns_came_first(rng, found):
    skewed = rng.gamma(1, 1, 1000)
    blurred = skewed + rng.normal(0, 0.4, 1000)
    assert found("y ~ z", {"y": skewed, "z": blurred}) == {"response_proxy": ["z"]}
    assert found("y ~ z", {"y": blurred, "z": skewed}) == {}


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
@pytest.mark.parametrize("rows", [80, 2000])
def test_a_flag_that_all_but_settles_the_response_is_no_leak(rng, found, family, rows):
    flag = np.arange(rows) % 2
    y = {
        "binomial": np.where(np.arange(rows) % 80 == 1, 0, flag),
        "poisson": rng.poisson(np.where(flag, 10, 0.005)),
        "gamma": rng.gamma(5, np.where(flag, 40, 1)),
    }[family]
    frame = pl.DataFrame({"a": rng.normal(size=rows), "flag": flag, "y": y})
    assert found("y ~ a + flag", frame, family=family) == {}
    notes = of.cross_validate("y ~ a + flag", frame, family=family).to_dict()["notes"]
    assert "response_proxy" not in {note["code"] for note in notes}


@pytest.mark.parametrize(("name", "definite"), [("flag", False), ("has_claims", True)])
def test_a_flag_made_from_the_response_is_definite_only_by_its_name(plain, rng, name, definite):
    claims = rng.poisson(0.5, 600)
    frame = plain.with_columns(pl.Series(name, claims > 0), claims=claims)
    (finding,) = of.audit(f"claims ~ a + {name}", frame, family="poisson").findings
    assert (finding["code"], finding["definite"]) == ("response_proxy", definite)


@pytest.mark.parametrize(
    "spelling", ["%b %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%-m/%Y", "%YM%-m", "%Y%m", "%Y%m%d"]
)
def test_periods_are_put_in_calendar_order_however_written(plain, rng, spelling):
    month = rng.integers(0, 30, 600)
    dates = pl.Series([date(2018 + own // 12, own % 12 + 1, 15) for own in month.tolist()])
    written = dates.dt.strftime(spelling)
    written = written.cast(pl.Int64) if written[0].isdigit() else written
    frame = plain.with_columns(c=written, y=plain["y"] + month / 10)
    (finding,) = of.audit("y ~ a + b", frame).findings
    expected = of.cross_validate("y ~ a + b", frame, time=month).to_dict()["models"][0]["cv"]
    assert finding["code"] == "time_order"
    assert finding["costs"][0]["honest_cv"] == pytest.approx(expected)
    assert finding["fixes"][0]["keywords"]["time"] == "c"


@pytest.mark.parametrize("labels", [(0, 1), (1, 0), ("open", "shut")])
def test_a_copy_of_a_two_class_response_is_definite_under_any_name(plain, labels):
    event = (plain["y"] > 10).cast(pl.Int8)
    frame = plain.with_columns(y=event, flag=pl.Series(labels).gather(event))
    (finding,) = of.audit("y ~ a + flag", frame, family="binomial").findings
    assert (finding["columns"], finding["definite"]) == (["flag"], True)


def test_a_customers_steady_class_is_not_a_copied_record(panel, rng, found):
    own = rng.normal(size=120)[panel["customer"].to_numpy()]
    frame = panel.drop("year").with_columns(y=4 * own + rng.normal(size=600) > 0)
    assert found("y ~ a", frame, family="binomial") == {"repeated_groups": ["customer"]}


@pytest.mark.parametrize("rows", [80, 1000])
def test_a_strong_cause_of_a_skewed_response_is_never_a_definite_leak(rng, rows):
    level = np.arange(rows) % 3
    for cause, y in (
        (level, rng.gamma(8, 10.0**level)),
        (level, rng.poisson(np.array([0.01, 10, 60])[level])),
        (np.sign(level) * rng.gamma(2, 100, rows), rng.poisson(9 * np.sign(level))),
    ):
        assert not of.audit("y ~ cause", {"cause": cause, "y": y}).to_dict()["definite"]


DESIGNS = {
    "evenly spaced": lambda rng, rows: np.arange(1.0, rows + 1),
    "whole numbers": lambda rng, rows: rng.integers(1, 10 * rows, rows) * 1.0,
    "any numbers": lambda rng, rows: rng.uniform(0, rows, rows),
    "replicates": lambda rng, rows: np.arange(rows) // 3 + 1.0,
    "ten doses": lambda rng, rows: np.arange(rows) % 10 + 1.0,
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("rows", [30, 60, 300])
def test_a_precise_straight_line_is_no_leak_but_an_exact_one_is(rng, found, design, rows):
    x = DESIGNS[design](rng, rows)
    for noise in (0.03, 1, 2, 5):
        assert found("y ~ x", {"x": x, "y": 20 + 10 * x + noise * rng.normal(size=rows)}) == {}
    y = 20 + 10 * x + rng.normal(size=rows)
    assert of.audit("y ~ z", {"z": y / 7 + 1, "y": y}).definite


@pytest.mark.parametrize(
    "compute",
    [
        np.log,
        np.round,
        lambda y: (1.37 * y).round(1),
        lambda y: np.log(y).astype(np.float32),
        lambda y: np.argsort(np.argsort(y)),
        lambda y: np.maximum(y - 15, 0),
        lambda y: y // 4,
    ],
    ids=["log", "rounded", "rescaled", "single precision", "rank", "excess", "bands"],
)
def test_a_column_computed_from_the_response_is_definite_however_rounded(rng, compute):
    y = rng.gamma(4, 3, 300)
    assert of.audit("y ~ z", {"z": compute(y), "y": y}).definite


def mostly_zero(rng, rows, share):
    return np.where(rng.random(rows) < share, 1 + rng.gamma(2, 5, rows), 0).round(2)


@pytest.mark.parametrize("share", [0.01, 0.02, 0.2])
def test_a_measurement_that_is_mostly_zero_is_never_a_definite_leak(rng, found, share):
    x = mostly_zero(rng, 2000, share)
    assert found("y ~ x", {"x": x, "y": 10 + 200 * x + rng.normal(size=2000)}) == {}
    for y in (
        x * rng.lognormal(0, 0.5, 2000),
        ((x > 0) | (rng.random(2000) < 0.3)) * rng.gamma(2, 9, 2000),
        np.where((x > 0) | (rng.random(2000) < 0.01), "ill", "well"),
        np.where(x > 0, "a", rng.choice(["b", "c"], 2000)),
    ):
        assert not of.audit("tree(y ~ x, max_depth=1)", {"x": x, "y": y}, folds=2).definite


def test_what_only_an_event_can_switch_on_is_definite(rng):
    claims = rng.poisson(0.4, 2000)
    cost = claims * rng.gamma(2, 500, 2000)
    data = {"n": claims, "x": cost, "event": claims > 0, "paid": cost * rng.random(2000)}
    for model in ("n ~ x", "x ~ n", "event ~ x", "x ~ paid"):
        assert of.audit(f"tree({model}, max_depth=1)", data, folds=2).definite
