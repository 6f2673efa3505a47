"""Partitioned data gives the answer of a run in memory, or says why it cannot."""

import os
import signal
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import outfold as of
from outfold.data.simulated import motor_portfolio

pytest.importorskip("distributed")

from outfold.cluster import first_pass, planning, source

pytestmark = pytest.mark.slow

COUNTS = {"family": "poisson", "exposure": "years"}
BY_COLUMN = {"folds": "column(fold)"}
BASE = "claims ~ area + age"


@pytest.fixture(scope="module")
def table():
    """Sorted by area, so that no partition has every level and groups are spread over them."""
    rng = np.random.default_rng(1)
    rows = motor_portfolio(2_000).sort("area", "year", maintain_order=True)
    return rows.with_columns(
        fold=pl.col("policy") % 3 + 1,
        inner=pl.col("policy") // 3 % 2,
        test=pl.col("policy") % 4 == 0,
        day=date(2020, 1, 1) + pl.duration(days=pl.Series(rng.integers(0, 240, rows.height))),
        spend=pl.col("power") * rng.lognormal(2, 0.4, rows.height),
        claimed=pl.when(pl.col("claims") > 0).then(pl.lit("yes")).otherwise(pl.lit("no")),
        holder="H" + pl.col("policy").cast(pl.String),
        tariff=0.15 * pl.col("years") * (1 + pl.col("bonus") / 10),
        rare=pl.when(pl.col("policy") % 300 == 3).then(pl.lit("odd")).otherwise("fuel"),
        gappy=pl.when(pl.col("area") != "city").then("bonus"),
    )


def write(table, folder, count=3):
    folder.mkdir()
    for at, part in enumerate(table.iter_slices(-(-table.height // count))):
        part.write_parquet(folder / f"part.{at}.parquet")
    return folder


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    return write(table, tmp_path_factory.mktemp("data") / "motor")


@pytest.fixture
def compare(client, folder):
    return lambda models, data=folder, **options: of.cross_validate(
        models, data, **{"dask": client, **options}
    )


def comparable(result):
    """The result without what only describes the route to it."""
    summary = result.to_dict()
    for model in summary["models"]:
        del model["method"], model["declined"], model["refitted_folds"]
        # On partitions these come from the folds, since no pass can sort a group's rows together.
        for key in ("auc_lower", "auc_upper", "gini_lower", "gini_upper"):
            del model[key]
        for coefficient in model["coefficients"] if "group" in summary["roles"] else ():
            for key in ("se", "lower", "upper", "relativity_lower", "relativity_upper"):
                del coefficient[key]
        model["reasons"].pop("se", None)
    kept = ("where", "event", "unseen_level", "not_estimable", "dominated_loss", "zero_exposure")
    summary["notes"] = [note for note in summary["notes"] if note["code"] in kept]
    return summary


CASES = {
    "poisson": (
        {"base": BASE, "more": "base + poly(power, 2) + fuel:bonus", "tariff": "given(tariff)"},
        COUNTS | BY_COLUMN,
    ),
    "groups": ([BASE, "claims ~ fuel"], COUNTS | BY_COLUMN | {"group": "holder"}),
    "least squares": (
        ["spend ~ scale(power) + area * fuel", "log(spend) ~ log(power)", "spend ~ 0 + power"],
        BY_COLUMN | {"weight": "years", "loss": "rmse"},
    ),
    "unseen and aliased": (
        [
            "spend ~ rare + power + I(2 * power + 1)",
            "spend ~ power + I(power + (rare == 'odd'))",
            "ridge(spend ~ rare + power, penalty=0.1)",
        ],
        BY_COLUMN,
    ),
    "nets": (
        ["lasso(claims ~ postcode + age, penalty={0.02, 0.005})"],
        COUNTS | BY_COLUMN,
    ),
    "learned terms": (
        ["claims ~ band(age, 3) + ns(power, 2) + credibility(postcode)", "claims ~ band(area, 2)"],
        COUNTS | BY_COLUMN,
    ),
    "credibility in groups": (
        ["glm(spend ~ power + credibility(postcode), family=gamma)"],
        BY_COLUMN | {"group": "holder"},
    ),
    "smooths": (["claims ~ s(age) + random(postcode)"], COUNTS | BY_COLUMN),
    "metrics": (
        ["claimed ~ age + area", "claimed ~ bonus"],
        BY_COLUMN | {"metrics": ["brier", "deviance_explained", "f1"], "event": "no"},
    ),
    "log score": (
        ["glm(claims ~ age, family=negative_binomial)", "claims ~ age"],
        COUNTS | BY_COLUMN | {"loss": "log_score"},
    ),
    "tuned": (
        ["lasso(spend ~ power + area, folds=column(inner), rule=one_se)"],
        {"folds": "holdout(column=test)"},
    ),
    "nets beside other terms": (
        [
            "lasso(spend ~ s(age) + random(area) + power + fuel, folds=column(inner))",
            "ridge(spend ~ age + power + area, free=[area], folds=column(inner))",
        ],
        {"folds": "holdout(column=test)"},
    ),
    "classes": (["claimed ~ age + area", "claimed ~ bonus"], {"folds": "holdout(column=test)"}),
    "rolling": (
        [f"{BASE} + offset(log(power))", "claims ~ age"],
        COUNTS | {"time": "year", "group": "policy"},
    ),
    "overlapping months": (
        ["spend ~ power", "tune(spend ~ poly(power, {1, 2}), folds=2)"],
        {"time": "day", "folds": "rolling(every=month, min_train=5, horizon=2, step=1)"},
    ),
    "dropped rows": (
        ["spend ~ gappy", "glm(spend ~ power, family=gamma, link=identity)"],
        BY_COLUMN | {"where": "fuel == 'diesel' & area != 'town'"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fixed_folds_give_the_answer_of_a_run_in_memory(
    case, table, compare, assert_same, tmp_path
):
    models, options = CASES[case]
    wanted = of.cross_validate(models, table, **options)
    found = compare(models, **options, predictions=tmp_path / "predicted")
    assert {model["status"] for model in found.summary["models"]} == {"ok"}
    assert_same(comparable(found), comparable(wanted), rel=1e-5)
    written, order = pl.read_parquet(tmp_path / "predicted"), ("fold", "row")
    assert_frame_equal(written.sort(order), wanted.predictions.sort(order), rel_tol=1e-6)
    new = table.drop_nulls().head(50)
    np.testing.assert_allclose(found.refit().predict(new), wanted.refit().predict(new), rtol=1e-6)


def test_a_small_sample_changes_nothing(table, compare, assert_same, monkeypatch):
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 30)
    monkeypatch.setattr(source, "MOST_ROWS", 900)
    models = ["spend ~ poly(power, 3) + rare:area", "spend ~ postcode"]
    for options in (BY_COLUMN, {"time": "day", "folds": "rolling(min_train=200, horizon=20)"}):
        wanted = of.cross_validate(models, table, **options)
        assert_same(comparable(compare(models, **options)), comparable(wanted), rel=1e-6)


def test_exhibits_equal_those_in_memory(table, compare, tmp_path):
    models, options = [BASE, "claims ~ bonus + fuel"], COUNTS | BY_COLUMN
    wanted = of.cross_validate(models, table, **options).exhibits
    compare(models, **options, out=tmp_path / "run")
    found = of.load(tmp_path / "run").exhibits
    assert found.keys() == wanted.keys() >= {"lift", "calibration"}
    for name, exhibit in wanted.items():
        same = pl.exclude("gini_lower", "gini_upper")
        assert_frame_equal(found[name].table.select(same), exhibit.table.select(same), abs_tol=1e-6)


def test_hashed_folds_keep_groups_whole_whatever_the_partitions(
    table, compare, tmp_path, assert_same
):
    options = {"group": "holder", "folds": 4, "repeats": 2, "seed": 5}
    first = compare("spend ~ power", **options, predictions=tmp_path / "predicted")
    second = compare("spend ~ power", write(table, tmp_path / "more", 12), **options)
    assert_same(comparable(second), comparable(first))
    assert compare("spend ~ power", **options | {"seed": 6}).table["cv"][0] != first.table["cv"][0]
    predicted = pl.read_parquet(tmp_path / "predicted")
    folds = predicted.pivot("repeat", index="row", values="fold").sort("row")
    assert 0.7 < (folds["1"] != folds["2"]).mean() < 0.8
    assert folds["1"].value_counts()["count"].min() > 0.21 * table.height
    # In memory, a fold column that split a group would be refused.
    alike = [
        of.cross_validate(
            "spend ~ power", table.with_columns(fold=folds[r]), group="holder", **BY_COLUMN
        ).table["cv"][0]
        for r in "12"
    ]
    assert first.table["cv"][0] == pytest.approx(np.mean(alike), rel=1e-10)


def test_a_narrow_condition_still_has_rows_to_plan_on(table, compare, monkeypatch):
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 250)
    monkeypatch.setattr(first_pass, "sample_draws", lambda rows: np.ones(len(rows)))
    found = compare("spend ~ power", where="policy < 30", folds=3)
    assert found.summary["rows"] == (table["policy"] < 30).sum()


def test_a_hashed_holdout_takes_its_share_and_replaces_older_predictions(table, compare, tmp_path):
    compare("spend ~ power", folds=2, predictions=tmp_path / "predicted")
    compare("spend ~ power", folds="holdout(0.2)", predictions=tmp_path / "predicted")
    assert 0.17 < pl.read_parquet(tmp_path / "predicted").height / table.height < 0.23


def test_a_dask_frame_and_nested_folders_read_as_the_table(table, compare, tmp_path, assert_same):
    import dask.dataframe

    model = "spend ~ power + area"
    wanted = comparable(of.cross_validate(model, table, **BY_COLUMN))
    frame = dask.dataframe.from_pandas(table.drop("day").to_pandas(), npartitions=3)
    assert_same(comparable(compare(model, frame, **BY_COLUMN)), wanted)
    for (area,), part in table.group_by("area"):
        (tmp_path / f"area={area}").mkdir()
        part.drop("area").write_parquet(tmp_path / f"area={area}" / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_same(comparable(compare(model, tmp_path, **BY_COLUMN)), wanted)


def test_a_worker_killed_mid_pass_changes_nothing(client, compare, tmp_path, assert_same):
    token, parent = tmp_path / "killed", os.getpid()

    def loss(observed, predicted):
        if os.getpid() != parent and not token.exists():
            token.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.abs(observed - predicted)

    client.wait_for_workers(2, timeout=60)
    first = compare("spend ~ power", loss=loss)
    assert token.exists()
    assert first.to_dict() == compare("spend ~ power", loss=loss).to_dict()


def test_saved_passes_resume_and_a_change_is_noticed(table, compare, tmp_path):
    data, out = write(table, tmp_path / "data"), tmp_path / "run"
    options = {"family": "gamma", "out": out, "overwrite": True}

    def passes_saved():
        return {path: path.stat().st_mtime_ns for path in out.rglob("*.npz")}

    first, saved = compare("spend ~ power", data, **options), passes_saved()
    assert len(saved) > 3
    compare("spend ~ power", data, **options)
    assert passes_saved() == saved
    second = compare(["spend ~ power", "spend ~ area"], data, **options)
    assert passes_saved().items() > saved.items()
    assert second.table["cv"][0] == first.table["cv"][0]
    last = data / "part.2.parquet"
    pl.read_parquet(last).with_columns(pl.col("power").reverse()).write_parquet(last)
    assert compare("spend ~ power", data, **options).table["cv"][0] > first.table["cv"][0]


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("spend ~ year + I(year^2) + I(year^3)", {}, "nearly collinear"),
        ("area ~ age", {}, "one class against the rest"),
        ("spend ~ power + I(power + age / 1e5)", {}, "nearly collinear"),
    ],
)
def test_a_fit_that_sums_cannot_give_fails_with_its_reason(compare, model, options, reason):
    with pytest.raises(of.OutfoldError, match=reason):
        compare(model, **options, **BY_COLUMN)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("boost(spend ~ age)", {}, "only GLMs.*in memory on a sample"),
        ("stepwise(spend ~ age)", {}, "only GLMs"),
        ("choose(spend ~ age, tree(spend ~ age))", {}, "only GLMs"),
        ("log(spend) ~ age", {"loss": "mae"}, "quantile of all rows"),
        (BASE, {"metrics": ["auc"]}, "no sum over rows"),
        (BASE, {"folds": "loo"}, "Use --folds 10"),
        (BASE, {"folds": "bootstrap(3)"}, "Use --folds 10"),
        (BASE, {"folds": "kfold(5, stratify=area)"}, "Leave out stratify"),
        (BASE, {"time": "year", "group": "policy", "folds": 3}, "use --folds rolling"),
        (BASE, {"time": "holder"}, "must hold dates or numbers"),
        (BASE, {"missing": "fill"}, "Fill the gaps beforehand"),
        (BASE, {"method": "refit"}, "Leave it out"),
        (BASE, {"interval": "nested"}, "Leave out --interval"),
        (BASE, {"weight": np.ones(3)}, "Put them in a column"),
        (BASE, {"dask": None}, "Add --dask local"),
        (BASE, {"predictions": "held_out.csv"}, "Name a folder"),
        ("claims ~ aeg", {}, "Did you mean 'age'"),
    ],
)
def test_what_cannot_run_is_refused_before_any_pass(compare, monkeypatch, model, options, message):
    monkeypatch.setattr(planning, "on_parts", lambda *_: pytest.fail("The rows were read."))
    with pytest.raises(of.OutfoldError, match=message):
        compare(model, **options)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda part: part.drop("age"), {}, r"different columns.*part.2.parquet.*'age'"),
        (lambda part: part.cast({"age": pl.String}), {}, "'age' holds Int64 in.*String in"),
        (lambda part: part.with_columns(years=-1.0), COUNTS, r"negative in .*from 0: 2\d\d\d"),
        (lambda part: part.with_columns(claims=-1), COUNTS, r"part.2.*poisson.*from 0: 2\d\d\d"),
        (lambda part: part.with_columns(policy=None), {"group": "policy"}, "'policy' is missing"),
        (lambda part: part, {"where": "area == 'twon'"}, "Did you mean 'town'"),
        (lambda part: part, {"where": "age > 900"}, "No rows are left"),
        (
            lambda part: part.with_columns(fold=pl.col("fold") % 3 + 1),
            BY_COLUMN | {"group": "policy"},
            r"splits \d+ groups",
        ),
    ],
)
def test_a_fault_in_one_partition_is_named(
    table, compare, tmp_path, monkeypatch, spoil, options, message
):
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 1)
    last = write(table, tmp_path / "data") / "part.2.parquet"
    spoil(pl.read_parquet(last)).write_parquet(last)
    with pytest.raises(of.OutfoldError, match=message):
        compare(BASE, last.parent, **options)


def test_a_damaged_file_or_an_empty_folder_is_named(compare, tmp_path):
    with pytest.raises(of.OutfoldError, match=r"holds no \.parquet files"):
        compare(BASE, tmp_path)
    (tmp_path / "half.parquet").write_bytes(b"PAR1")
    with pytest.raises(of.OutfoldError, match=r"Cannot read .*half\.parquet"):
        compare(BASE, tmp_path)


def test_a_frame_whose_rows_move_between_passes_is_refused(table, compare):
    import dask.dataframe

    frame = dask.dataframe.from_pandas(table["spend", "power"].to_pandas(), npartitions=2)
    with pytest.raises(of.OutfoldError, match="changed during the run"):
        compare("spend ~ power", frame.map_partitions(lambda part: part.sample(frac=1)))


def test_outputs_never_replace_other_files_or_join_the_data(compare, folder, tmp_path):
    with pytest.raises(of.OutfoldError, match="would be read as data"):
        compare(BASE, out=folder / "run")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(of.OutfoldError, match=r"did not write \('notes.txt'\)"):
        compare(BASE, predictions=tmp_path)
