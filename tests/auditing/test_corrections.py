"""Costs equal plain cross-validation, and corrected commands run and are clean."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import outfold as of
from outfold.auditing import variants

KNN = "m: knn(y ~ a + b, k=3)"


def cv(models, data, **options):
    return of.cross_validate(models, data, **options).summary["models"][0]["cv"]


def shell(command):
    function = f'outfold() {{ "{sys.executable}" -m outfold "$@"; }}; '
    return subprocess.run(["bash", "-c", function + command], capture_output=True, text=True)


def test_group_costs_are_those_of_plain_comparisons(panel):
    (finding,) = of.audit(KNN, panel).findings
    (cost,) = finding["costs"]
    assert cost["leaky_cv"] == pytest.approx(cv(KNN, panel))
    assert cost["honest_cv"] == pytest.approx(cv(KNN, panel, group="customer"))
    assert cost["honest_cv"] > 2 * cost["leaky_cv"]
    assert not finding["definite"]
    new, renewals = (fix["keywords"] for fix in finding["fixes"])
    assert (new, renewals) == ({"group": "customer"}, {"group": "customer", "time": "year"})


def test_random_and_rolling_errors_are_on_the_same_rows(plain, rng):
    year = rng.integers(2010, 2020, 600)
    frame = plain.with_columns(year=year, y=plain["y"] + (year - 2015) ** 2 / 10)
    audit = of.audit("m: y ~ .", frame)
    (cost,) = audit.findings[0]["costs"]
    later = of.cross_validate("m: y ~ .", frame).predictions.filter(pl.Series(year >= 2015))
    assert cost["rows"] == later.height
    assert cost["leaky_cv"] == pytest.approx(((later["m"] - later["observed"]) ** 2).mean())
    assert cost["honest_cv"] == pytest.approx(cv("y ~ . + year", frame, time="year"))


@pytest.mark.parametrize(
    "options",
    [
        {"folds": "loo"},
        {"folds": "holdout(0.4)"},
        {"folds": "column(year)"},
        {"folds": 3, "repeats": 2, "loss": "rmse"},
        {"folds": KFold(3, shuffle=True), "loss": "pinball(0.8)"},
        {"time": "year"},
        {"time": "year", "folds": 3},
        {"weight": np.arange(1.0, 601), "loss": lambda y, p: (y - p) ** 4},
    ],
    ids=lambda options: " ".join(options),
)
def test_every_scheme_gets_a_correction_that_keeps_groups_apart(panel, options):
    frame = panel.with_columns(pl.col("year") + pl.col("customer") % 6)
    audit = of.audit("y ~ a", frame, **options)
    assert [finding["code"] for finding in audit.findings] == ["repeated_groups"]
    assert audit.findings[0]["costs"][0]["honest_cv"] > 0
    folds, customer = of.cross_validate(**audit.arguments()).scored.study.folds, frame["customer"]
    assert not set(customer[folds.train(0)]) & set(customer[folds.held_out(0)])
    json.dumps(audit.to_dict(), allow_nan=False)


def test_the_study_for_renewals_gives_advice_even_without_a_time(panel):
    audit = of.audit([KNN, "y ~ a"], panel.drop("year"))
    assert of.cross_validate(**audit.arguments("For renewals")).verdict.startswith("Use 'm'")


def test_an_id_with_gaps_is_still_measured(panel):
    frame = panel.with_columns(pl.col("customer").replace(3, None))
    audit = of.audit(KNN, frame)
    assert audit.findings[0]["costs"][0]["honest_cv"] == pytest.approx(cv(**audit.arguments()))


@pytest.mark.parametrize(
    ("model", "corrected"),
    [
        ("y ~ a + log(z) + b", "y ~ a + b"),
        ("y ~ z", "y ~ 1"),
        ("y ~ .", "y ~ . - z"),
        ("y ~ z * a + kind:z - 1", "y ~ a - 1"),
        ("y ~ (a + b + z)^2", "y ~ (a + b)^2"),
        ("y ~ a * (b + z) + offset(log(z))", "y ~ a * b"),
        ("y ~ a * kind:z", "y ~ a"),
        ("y ~ a:b + a:Z", "y ~ a:b"),
        ("choose(y ~ a + z, given(z), y ~ poly(b, {1, 2}))", "choose(y ~ a, y ~ poly(b, {1, 2}))"),
    ],
)
def test_a_proxy_leaves_every_term_that_reads_it(plain, model, corrected):
    frame = plain.with_columns(z=pl.col("y") ** 2)
    audit = of.audit(model, frame)
    assert audit.findings[0]["costs"][0]["honest_cv"] == pytest.approx(cv(corrected, frame))
    assert cv(**audit.arguments()) == pytest.approx(cv(corrected, frame))


def test_one_proxy_does_not_hide_anothers_cost(plain):
    frame = plain.with_columns(u=2 * pl.col("y"), v=3 * pl.col("y"))
    costs = [finding["costs"][0] for finding in of.audit("y ~ .", frame).findings]
    assert [own["leaky_cv"] < 1e-9 < 0.5 < own["honest_cv"] for own in costs] == [True, True]


def test_an_encoding_is_replaced_by_credibility(plain, rng):
    frame = plain.with_columns(zone=rng.integers(0, 99, 600))
    audit = of.audit("m: y ~ a + z", frame.with_columns(z=pl.col("y").mean().over("zone")))
    assert audit.summary["corrected"]["models"] == {"m": "y ~ a + credibility(zone)"}


def test_an_estimator_on_arrays_gets_corrected_arguments(plain):
    X, y = plain.select("a", "b", z=pl.col("y").exp()).to_numpy(), plain["y"].to_numpy()
    audit = of.audit(LinearRegression(), X, y)
    assert audit.summary["corrected"]["command"] is None
    python = audit.findings[0]["fixes"][0]["python"]
    assert python in repr(audit)
    assert eval(python, {"outfold": of, "audit": audit}).best == "LinearRegression"
    assert cv(**audit.arguments()) == pytest.approx(cv(LinearRegression(), X[:, :2], y=y))


@pytest.mark.slow
def test_the_printed_command_runs_and_nothing_is_written(plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = plain.with_columns((2 * pl.col("y")).alias("it's $(z)\x1b"))
    pl.concat([frame, frame.head(200)]).write_parquet("my data.parquet")
    done = shell("outfold audit 'my data.parquet' -m 'm: y ~ .' -m 'm + a:b' --predictions p.csv")
    assert done.returncode == 3
    assert "\x1b" not in done.stdout
    assert "--predictions had no effect" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["my data.parquet"]
    command = done.stdout.split("With the copies in one fold:\n")[1].split("\n\n")[0]
    assert shell(command).returncode == 0
    assert (tmp_path / "p.csv").exists()
    again = shell(command.replace("outfold compare", "outfold audit") + " --json")
    assert (again.returncode, json.loads(again.stdout)["findings"]) == (0, [])


@pytest.mark.slow
def test_a_leak_that_depends_on_purpose_exits_0_and_bad_input_2(panel, tmp_path):
    panel.write_csv(path := tmp_path / "panel.csv")
    done = shell(f"outfold audit {path} -m 'y ~ a'")
    assert (done.returncode, "For renewals:" in done.stdout) == (0, True)
    done = shell(f"outfold audit {path} -m 'y ~ nothing'")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_a_sample_keeps_groups_whole_and_is_declared(rng, monkeypatch):
    monkeypatch.setattr(variants, "MOST_ROWS", 1_500)
    customer = rng.permutation(np.arange(12_000) // 4)
    a, b, own = rng.normal(size=(3, 3_000))[:, customer]
    frame = pl.DataFrame(
        {"customer": customer, "a": a, "b": b, "y": own + rng.normal(0, 0.3, 12_000)}
    )
    audit = of.audit(KNN, frame)
    (cost,) = audit.findings[0]["costs"]
    assert cost["rows"] < 2_000
    assert cost["honest_cv"] > 3 * cost["leaky_cv"]
    assert "sampled" in {note["code"] for note in audit.summary["notes"]}


def test_a_baseline_follows_its_corrected_model(plain):
    frame = plain.with_columns(z=2 * pl.col("y"))
    audit = of.audit(["y ~ a + z", "y ~ b"], frame, baseline="y ~ a + z")
    python = audit.summary["corrected"]["python"]
    assert python == "outfold.cross_validate(['y ~ a', 'y ~ b'], data, baseline='y ~ a')"


def test_rows_that_only_a_proxy_kept_out_stay_out(plain):
    frame = plain.with_columns(y=(pl.col("y") - 10).clip(0))
    frame = frame.with_columns(z=pl.when(pl.col("y") > 0).then(2 * pl.col("y")))
    audit = of.audit("y ~ a + z", frame, family="gamma")
    assert audit.summary["corrected"]["keywords"] == {"where": "y > 0"}


def test_every_fix_runs_whatever_interval_was_asked_for(panel):
    audit = of.audit("y ~ a", panel, interval="corrected_t")
    for fix in audit.findings[0]["fixes"]:
        assert cv(**audit.arguments(fix["purpose"])) > 0
    assert "time" in audit.arguments("For renewals")
