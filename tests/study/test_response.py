"""What a response means does not depend on how it is coded, named or left blank."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import outfold as of
from outfold.data.frames import load_table
from outfold.report.reproduce import reproduction
from outfold.storage.refitting import refit_recorded
from outfold.storage.run_folder import read_run, upgraded_run
from tests.command_line import outfold

NEW = {"x": [-3.0, 0.0, 3.0]}


@pytest.fixture
def patients():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x, "y": (rng.logistic(size=200) < 2 * x - 1) * 1})


@pytest.fixture
def policies():
    """Simulated policies, whose cost is blank where there is no claim."""
    rng = np.random.default_rng(0)
    claims = rng.poisson(0.2, 400)
    cost = np.where(claims > 0, claims * rng.gamma(2, 500, 400), np.nan)
    return pd.DataFrame({"x": rng.normal(size=400), "claims": claims, "cost": cost})


def risks(data, model="y ~ x", **options):
    return of.cross_validate(model, data, folds=3, **options).refit().predict(NEW)


def declared(codes, ordered):
    return pd.Categorical.from_codes(codes, ["Survived", "Died"], ordered=ordered)


@pytest.mark.parametrize(
    ("recode", "options"),
    [
        (lambda y: y, {}),
        (lambda y: y * 1.0, {}),
        (lambda y: y + 1, {"family": "binomial"}),
        (lambda y: y + 1, {"model": "glm(y ~ x, family=binomial)"}),
        (lambda y: 2 * y - 1, {"family": "binomial"}),
        (lambda y: 2 - y, {"event": 1}),
        (lambda y: declared(y, ordered=True), {}),
        (lambda y: declared(y, ordered=False), {}),
        (lambda y: pd.Categorical(np.where(y, "Yes", "no")), {}),  # Sorted, and not declared.
    ],
)
def test_every_coding_of_an_event_gives_the_same_risks(patients, recode, options):
    expected = risks(patients.astype({"y": bool}))
    assert_allclose(risks(patients.assign(y=recode(patients["y"])), **options), expected)


def test_least_squares_on_0_and_1_is_there_for_those_who_ask(patients):
    regressor = of.Estimator(LinearRegression(), "y ~ x")
    line = LinearRegression().fit(patients[["x"]], patients["y"]).predict(pd.DataFrame(NEW))
    assert_allclose(risks(patients, family="gaussian"), line)
    assert_allclose(risks(patients, "glm(y ~ x, family=gaussian)"), line)
    assert of.cross_validate(regressor, patients, folds=3).summary["family"] == "gaussian"


def test_a_regressor_leaves_its_rival_logistic_and_is_still_ranked(patients):
    models = {"line": of.Estimator(LinearRegression(), "y ~ x"), "glm": "y ~ x"}
    result = of.cross_validate(models, patients, folds=3)
    assert_allclose(result.refit("glm").predict(NEW), risks(patients))
    assert [model["status"] for model in result.summary["models"]] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("values", "family"), [((1, 2), None), ((0.25, 0.5), "binomial"), ((0, 1), "poisson")]
)
def test_two_values_stay_numbers_unless_they_are_codes(patients, values, family):
    data = patients.assign(y=np.take(values, patients["y"]))
    assert_allclose(risks(data, "y ~ 1", family=family), data["y"].mean())


def test_as_a_scikit_learn_regressor_a_model_predicts_chances(patients):
    model = of.GLM("~ x").fit(patients[["x"]], patients["y"])
    assert_allclose(model.predict(pd.DataFrame(NEW)), risks(patients))


def refit_as_old(result, data, folder):
    """Refit a run whose record lacks what was added with today's defaults."""
    result.save(folder)
    run = read_run(folder)
    del run["study"]["event"]
    run["study"]["options"] = {"folds": 3, "seed": 0}
    run = upgraded_run(run)
    return refit_recorded(run, run["result"]["models"][0], load_table(data)).predict(NEW)


def test_an_old_run_keeps_its_family_its_event_and_its_rows(patients, policies, tmp_path):
    labelled = patients.assign(y=declared(patients["y"], ordered=True))
    for name, (model, data, old_default) in {
        "family": ("y ~ x", patients, {"family": "gaussian"}),
        "event": ("y ~ x", labelled, {"event": "Survived"}),
        "rows": ("cost ~ x", policies, {"where": "cost > 0"}),
    }.items():
        result = of.cross_validate(model, data, folds=3, **old_default)
        assert_allclose(refit_as_old(result, data, tmp_path / name), result.refit().predict(NEW))


def test_the_command_names_a_response_and_repeats_it(patients, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    patients.to_csv("d.csv", index=False)
    (tmp_path / "study.toml").write_text('data = "d.csv"\nresponse = "y"\nmodels = "~ x"')
    assert "--response" in outfold("compare d.csv -m '~ x'", capsys).err
    ran = outfold("compare d.csv -m '~ x' --response y --out run", capsys)
    assert "log loss of y" in ran.out
    command = reproduction(of.load("run").record).replace("\\\n", "").removeprefix("outfold ")
    assert outfold(command, capsys).out == outfold("compare study.toml", capsys).out == ran.out


def test_an_audit_keeps_the_response_in_its_corrected_command(patients, tmp_path):
    patients.assign(copy=3 * patients["y"]).to_csv(tmp_path / "d.csv", index=False)
    audit = of.audit("~ x + copy", tmp_path / "d.csv", "y", folds=3)
    assert "--response y" in audit.summary["corrected"]["command"]


@pytest.mark.parametrize("rivals", [{}, {"direct": "cost ~ 1"}])
def test_a_blank_cost_without_a_claim_is_zero_under_a_product(policies, rivals):
    models = {"product": "product(claims ~ 1, cost ~ 1)", **rivals}
    result = of.cross_validate(models, policies, family="tweedie", folds=3)
    for name in models:
        assert_allclose(result.refit(name).predict(NEW), policies["cost"].fillna(0).mean())


def test_mostly_blank_amounts_are_refused_with_a_remedy_that_works(policies, tmp_path, capsys):
    policies.rename(columns={"cost": "paid out"}).to_csv(tmp_path / "d.csv", index=False)
    line = f"compare {shlex.quote(str(tmp_path / 'd.csv'))} -m '`paid out` ~ 1' --where 'x > 0'"
    refused = outfold(line, capsys)
    assert refused.code == 2
    remedy = re.search(r"--where '.*'", refused.err)[0]
    rows = ((policies["x"] > 0) & (policies["claims"] > 0)).sum()
    assert outfold(f"{line} {remedy}", capsys).out.startswith(f"{rows} rows")


def test_blanks_that_cannot_be_zeros_are_only_dropped(policies):
    paid = int((policies["claims"] > 0).sum())
    severity = of.cross_validate("cost ~ 1", policies, family="gamma", exposure="claims", folds=3)
    assert severity.summary["rows"] == paid
    policies.loc[policies["cost"].isna().idxmax(), "cost"] = 0
    assert of.cross_validate("cost ~ 1", policies, folds=3).summary["rows"] == paid + 1
