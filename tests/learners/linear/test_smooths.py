"""Smooth, monotone, spatial and random terms."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
import shortcut_cases
from numpy.testing import assert_allclose
from small_study import TABLE, fitted, note, run, scored, simulate

import outfold as of
from outfold.solvers.fitting.reml import Reml

pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range")
BENT = simulate(400, seed=1).with_columns(
    pl.col("y") + 2 * pl.col("x").sin(),
    pl.col("count") + (2 * pl.col("x").abs()).cast(int),
    pl.col("amount") * (1 + pl.col("x") ** 2),
    cost=pl.col("count") * pl.col("amount") * (1 + pl.col("x") ** 2),
    event=(pl.col("x").abs() + pl.col("y") / 4 > 1).cast(int),
)
TERMS = 's(x, bs = "cr") + s(f, bs = "re")'
AS_IN_MGCV = {
    "y": ({"weight": "w"}, ", weights = w / mean(w)"),
    "count": ({"family": "poisson", "exposure": "e"}, " + offset(log(e)), family = quasipoisson"),
    "amount": ({"family": "gamma"}, ", family = Gamma(log)"),
    "cost": ({"family": "tweedie(1.4)"}, ", family = Tweedie(1.4, link = log)"),
    "event": ({"family": "binomial"}, ", family = binomial"),
}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed.")
def test_fits_and_degrees_of_freedom_are_those_of_mgcv_at_the_same_dispersion(
    tmp_path, monkeypatch
):
    dispersions, models, set_dispersion = {"y": 0}, {}, Reml.set_dispersion  # At 0, mgcv finds it.

    def record(reml, dispersion):
        dispersions[y] = dispersion
        set_dispersion(reml, dispersion)

    monkeypatch.setattr(Reml, "set_dispersion", record)
    for y, (options, _) in AS_IN_MGCV.items():
        models[y] = fitted(f"{y} ~ s(x) + random(f)", BENT, **options)
    BENT.write_csv(tmp_path / "rows.csv")
    lines = ["library(mgcv)", 'd <- read.csv("rows.csv", stringsAsFactors = TRUE)'] + [
        f'm <- gam({y} ~ {TERMS}{rest}, data = d, method = "REML", scale = {dispersions[y]}); '
        'cat(sum(m$edf), fitted(m), "\\n")'
        for y, (_, rest) in AS_IN_MGCV.items()
    ]
    (tmp_path / "fit.R").write_text("\n".join(lines))
    done = subprocess.run(
        ["Rscript", "fit.R"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    for model, line in zip(models.values(), done.stdout.splitlines(), strict=True):
        edf, *expected = map(float, line.split())
        assert_allclose(model.predict(BENT), expected, atol=1e-3 * np.std(expected))
        assert 1 + sum(one["edf"] for one in model.choices.values()) == pytest.approx(edf, abs=0.01)


def test_a_line_stays_a_line_and_a_factor_without_an_effect_vanishes():
    rng = np.random.default_rng(0)
    x, noise = np.tile(rng.uniform(size=200), 2), rng.normal(size=200)
    level = np.tile(rng.choice(list("abcdef"), 200), 2)
    data = pl.DataFrame({"x": x, "f": level, "y": x + np.append(noise, -noise)})
    choices = fitted("y ~ s(x) + random(f)", data).choices
    assert (choices["s(x)"]["edf"], choices["random(f)"]["edf"]) == pytest.approx((1, 0), abs=1e-3)


@pytest.mark.parametrize(("word", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_a_monotone_curve_never_turns_even_beyond_the_data(word, sign):
    data = BENT.with_columns(y=sign * (pl.col("x") + (3 * pl.col("x")).sin()) + pl.col("z") / 5)
    grid = {"x": np.linspace(-8, 8, 2_001)}
    assert (sign * np.diff(fitted("y ~ s(x)", data).predict(grid))).min() < -1e-4
    assert (sign * np.diff(fitted(f"y ~ s(x, monotone={word})", data).predict(grid))).min() > -1e-10


def test_a_surface_finds_an_interaction_in_any_units():
    data = BENT.with_columns(y=(2 * pl.col("x")).sin() * (pl.col("z") - 2) * 3 + pl.col("w"))
    surface = scored("y ~ s(x, z)", data)["cv"]
    assert surface < scored("y ~ s(x) + s(z)", data)["cv"] / 3
    assert scored("y ~ s(x, z)", data.with_columns(pl.col("z") * 1e4))["cv"] == pytest.approx(
        surface, rel=1e-4
    )


def test_an_unseen_level_of_a_random_term_gets_zero():
    model = fitted("y ~ random(f)")
    with pytest.warns(UserWarning, match="new level"):
        assert model.predict({"f": ["other"]}) == pytest.approx(model.coefficients["estimate"][0])


def test_aic_counts_effective_degrees_of_freedom():
    found = scored("y ~ s(x)", BENT)
    assert found["parameters"] == pytest.approx(found["final_choice"]["s(x)"]["edf"] + 2)


def test_k_shrinks_to_the_distinct_values():
    data = BENT.with_columns(pl.col("x").clip(-1, 1).round())
    assert fitted("y ~ s(x, k=30)", data).choices["s(x, k=30)"]["edf"] <= 2 + 1e-9


@pytest.mark.parametrize(
    "model",
    [
        "tune(y ~ s(x, k={3, 8}))",
        "stepwise(y ~ s(x) + z)",
        "screen(y ~ s(x) + z, keep=1)",
        "choose(y ~ x, y ~ s(x))",
    ],
)
def test_a_curve_is_found_inside_every_wrapper(model):
    data = BENT.with_columns(pl.col("y") + 2 * pl.col("x") ** 2)
    assert scored(model, data)["cv"] < scored("y ~ x", data)["cv"] / 2


def test_a_sweep_of_k_starts_from_the_smallest():
    assert run({"m": "y ~ s(x, k={8, 3})"}).summary["sweeps"][0]["values"] == ["3", "8"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("y ~ s(f)", "'f' holds text"),
        ("y ~ s(x, k=5000)", "200"),
        ("y ~ s(I(0 * x))", "only one value"),
        ("y ~ s(x, z, monotone=increasing)", "surface"),
        ("tree(y ~ random(f))", "credibility"),
    ],
)
def test_a_term_that_cannot_be_fitted_is_refused_before_any_fit(model, words):
    with pytest.raises(of.OutfoldError, match=words) as refusal:
        run(model, TABLE)
    assert "fold" not in str(refusal.value)


def test_smoothness_that_does_not_converge_is_reported(monkeypatch):
    monkeypatch.setattr("outfold.solvers.fitting.smoothing._MOST_ROUNDS", 1)
    result = run(["count ~ s(x)", "count ~ x"], BENT, family="poisson")
    assert "did not converge" in note(result, "fit_failed")
    assert result.best == "count ~ x"


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
def test_smoothness_settles_on_few_heavy_tailed_rows(family):
    rng = np.random.default_rng(3)
    data = {"x": np.round(rng.lognormal(1.8, 0.6, 200)), "y": rng.lognormal(0, 1.5, 200)}
    fast, slow = (
        of.cross_validate("y ~ s(x)", data, family=family, interval="none", method=method).brief
        for method in ("auto", "refit")
    )
    assert fast["models"][0]["cv"] == pytest.approx(slow["models"][0]["cv"], rel=1e-5)


@pytest.mark.parametrize(
    ("seed", "model", "family"),
    [
        (2, "event ~ s(x)", "binomial"),
        (3, "event ~ s(x)", "binomial"),
        (4, "count ~ s(x)", "poisson"),
    ],
)
def test_one_wild_value_does_not_stop_the_smoothness_from_settling(seed, model, family):
    data = shortcut_cases.simulate(seed)
    data = data.with_columns(data["x"].scatter(10, 999))
    result = of.cross_validate(model, data, family=family, folds="column(fold)")
    assert result.to_dict()["models"][0]["status"] in ("ok", "infinite")
