"""No model is recommended while a leak could explain its lead."""

import html
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import outfold

import outfold as of

MODELS = {"line": "y ~ a", "near": "knn(y ~ a + b, k=3)"}
WITHHELD = "Choose no model yet."


@pytest.mark.parametrize("options", [{}, {"baseline": "line"}, {"folds": "holdout(0.3)"}])
def test_a_lead_that_rests_on_repeated_groups_is_not_advice(panel, options):
    doubted = of.cross_validate(MODELS, panel, **options)
    assert doubted.verdict.startswith(WITHHELD)
    assert "--group customer" in doubted.verdict
    trusted = of.cross_validate(MODELS, panel, **options, independent=True)
    assert trusted.verdict.startswith(("Use 'near'", "Switch from 'line' to 'near'"))
    assert (trusted.notes, trusted.best) == (doubted.notes, doubted.best)
    assert "suspected_leak" not in trusted.to_dict()


@pytest.mark.slow
def test_the_command_that_is_given_settles_it(panel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    panel.rename({"customer": "customer no"}).write_csv("my panel.csv")
    models = " ".join(f"-m '{name}: {text}'" for name, text in MODELS.items())
    printed = outfold(f"compare 'my panel.csv' {models} --report r.html", capsys).out
    command = printed.partition("\n  outfold ")[2].replace("\\\n", "")
    assert command.split("-m")[0].split() == (
        html.unescape(Path("r.html").read_text(encoding="utf-8"))
        .partition('"settle">outfold ')[2]
        .replace("\\\n", "")
        .split("-m")[0]
        .split()
    )
    settled = json.loads(outfold(f"{command} --json", capsys).out)
    assert (settled["best"], settled["roles"]["group"]) == ("line", "customer no")
    assert WITHHELD not in settled["verdict"]


def test_an_audit_is_named_where_grouping_alone_would_not_run(panel):
    with_gaps = panel.with_columns(pl.col("customer").replace(3, None))
    for data, options in ((with_gaps, {}), (panel, {"folds": "column(year)"})):
        result = of.cross_validate(MODELS, data, **options)
        assert "run outfold audit" in result.verdict
        assert result.to_dict()["suspected_leak"]["command"] == "audit"


def test_a_forecast_may_meet_known_groups(panel):
    assert of.cross_validate(MODELS, panel, time="year").verdict.startswith("Use 'near'")


def test_copies_withhold_the_advice(plain):
    models = {"line": "y ~ a + b", "near": "knn(y ~ a + b, k=1)"}
    verdict = of.cross_validate(models, pl.concat([plain] * 2)).verdict
    assert verdict.startswith(f"{WITHHELD} 'near'")
    assert "copies of a row" in verdict


def test_a_leaky_column_matters_only_if_a_leading_model_reads_it(plain):
    data = plain.with_columns(z=(pl.col("y") - pl.col("y").mean()) ** 2)
    leading = of.cross_validate(["y ~ a + b + z", "y ~ 1"], data, independent=True)
    assert leading.verdict.startswith(WITHHELD)
    assert "--independent" not in leading.verdict
    trailing = of.cross_validate(["y ~ a + b", "y ~ z"], data)
    assert "response_proxy" in {note["code"] for note in trailing.notes}
    assert trailing.verdict.startswith("Use 'y ~ a + b'")


def test_drift_matters_only_if_the_best_model_can_gain_by_it(plain, rng):
    year = rng.integers(2010, 2020, 600)
    data = plain.with_columns(year=year, y=plain["y"] + np.sin(year) * 2)
    assert of.cross_validate(["y ~ a + factor(year)", "y ~ a"], data).verdict.startswith(WITHHELD)
    blind = of.cross_validate(["y ~ a + b", "y ~ 1"], data)
    assert "time_order" in {note["code"] for note in blind.notes}
    assert blind.verdict.startswith("Use")


def test_a_lone_model_s_error_is_qualified(panel):
    verdict = of.cross_validate("y ~ a", panel).verdict
    assert verdict.startswith("Expect")
    assert "a leak may make that too low" in verdict
