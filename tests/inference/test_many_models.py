"""Among many models, chance alone seldom decides any verdict, and a real lead is still found."""

import numpy as np
import pytest
from scipy import stats

import outfold as of
from outfold.inference import differences
from outfold.inference.differences import simultaneous_level
from outfold.inference.sums import SKETCH_SIZE, LossUnits


def guesses(seed, count=12, size=200):
    """Return equally good predictions of zero, with the models that give them."""
    values = np.random.default_rng(seed).normal(size=(count, size))
    data = {f"p{j}": column for j, column in enumerate(values)} | {"y": np.zeros(size)}
    return {f"m{j}": f"given(p{j})" for j in range(count)}, data


def figures(models, data, **options):
    result = of.cross_validate(models, data, "y", folds=4, **options)
    return {model["name"]: model for model in result.brief["models"]}


def critical_value(sketches, *, all_pairs):
    level = simultaneous_level(
        dict(enumerate(sketches)), lambda *_: False, 0.95, all_pairs=all_pairs
    )
    return stats.norm.ppf((1 + level) / 2)


def independent_rivals(count):
    models = np.eye(count + 1, SKETCH_SIZE)
    return models[1:] - models[0]


def test_equal_models_are_seldom_told_apart(monkeypatch):
    def false_studies():
        """Count them for the best set, the loss from a baseline, and a further metric."""
        false = np.zeros(3)
        for seed in range(20):
            models = figures(*guesses(seed), baseline="m0", metrics=["mae"]).values()
            false += [
                not all(model["in_best_set"] for model in models),
                any(model["verdict"] in ("better", "worse") for model in models),
                any(model["metrics"][0]["verdict"] in ("better", "worse") for model in models),
            ]
        return false

    assert false_studies().max() <= 3
    monkeypatch.setattr(differences, "simultaneous_level", lambda _, __, level, **___: level)
    assert false_studies().min() > 3


@pytest.mark.parametrize("count", [3, 10, 60])
def test_independent_models_get_tukeys_critical_value(count):
    tukey = stats.studentized_range.ppf(0.95, count, np.inf) / np.sqrt(2)
    critical = critical_value(independent_rivals(count - 1), all_pairs=True)
    assert critical == pytest.approx(tukey, abs=0.08)


def test_a_baseline_gets_dunnetts_critical_value():
    correlation = (1 + np.eye(5)) / 2
    limits = np.full(5, critical_value(independent_rivals(5), all_pairs=False))
    inside = stats.multivariate_normal(cov=correlation, seed=0).cdf(limits, lower_limit=-limits)
    assert inside == pytest.approx(0.95, abs=0.012)


def test_a_sweep_along_one_line_costs_no_power():
    sweep = np.outer(np.linspace(0.1, 1, 100), np.random.default_rng(0).normal(size=SKETCH_SIZE))
    assert critical_value(sweep, all_pairs=True) == pytest.approx(1.96, abs=0.1)


def test_thousands_of_models_are_allowed_for_though_few_are_drawn():
    models = np.random.default_rng(0).normal(size=(2000, SKETCH_SIZE))
    ranges = np.ptp(np.random.default_rng(1).normal(size=(1000, 2000)), axis=1)
    tukey = np.quantile(ranges, 0.95) / np.sqrt(2)
    assert tukey - 0.1 < critical_value(models[1:] - models[0], all_pairs=True) < tukey + 0.4


def test_without_sketches_the_rule_is_bonferronis():
    assert critical_value([None] * 4, all_pairs=False) == pytest.approx(stats.norm.isf(0.025 / 4))


@pytest.mark.parametrize("order", [np.array, np.sort], ids=["shuffled", "sorted"])
def test_sketches_keep_a_correlation_and_add(order):
    rng = np.random.default_rng(0)
    shared, rows = order(rng.normal(size=5000)), np.arange(5000)
    losses = 7 + shared + rng.normal(size=(2, 5000))
    first, second = (LossUnits(None, rows, None).sketch(values, 7) for values in losses)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.5, abs=0.15)
    parts = (LossUnits(None, part, None).sketch(losses[0, part], 7) for part in np.split(rows, 4))
    assert sum(parts) == pytest.approx(first)


@pytest.mark.parametrize("baseline", [None, "m3"])
def test_the_order_of_the_models_changes_no_interval(baseline):
    models, data = guesses(0)
    forwards = figures(models, data, baseline=baseline)
    backwards = figures(dict(reversed(models.items())), data, baseline=baseline)
    for name in models:
        assert backwards[name]["diff_upper"] == pytest.approx(forwards[name]["diff_upper"])


def test_only_rivals_that_are_still_in_doubt_widen_an_interval():
    models, data = guesses(0)
    pair = {name: models[name] for name in ("m0", "m1")}
    alone = figures(pair, data, baseline="m0")["m1"]["diff_upper"]
    assert figures(models, data, baseline="m0")["m1"]["diff_upper"] > alone
    poor = data | {f"p{j}": 3 * data[f"p{j}"] for j in range(2, 12)}
    assert figures(models, poor, baseline="m0")["m1"]["diff_upper"] == pytest.approx(alone)


def test_a_winner_that_beats_every_rival_keeps_the_intervals_of_a_pair():
    models, data = guesses(0)
    data["p0"] = 0.75 * data["p0"]
    among_all = figures(models, data)
    assert [model["verdict"] for model in among_all.values()].count("worse") == 11
    pair = figures({name: models[name] for name in ("m0", "m5")}, data)
    assert among_all["m5"]["diff_lower"] == pytest.approx(pair["m5"]["diff_lower"])


def test_the_intervals_agree_with_the_verdicts():
    models, data = guesses(1)
    data |= {f"p{j}": (1 + j / 20) * data[f"p{j}"] for j in range(12)}
    _, *rivals = figures(models, data).values()
    assert {model["verdict"] for model in rivals} == {"worse", "cannot tell"}
    for model in rivals:
        assert (model["diff_lower"] > 0) == (model["verdict"] == "worse") != model["in_best_set"]


@pytest.mark.parametrize("changed", [1, 2])
@pytest.mark.parametrize("count", [2, 12])
def test_models_that_differ_on_few_rows_get_about_the_exact_binomial_limit(count, changed):
    y = np.arange(400) % 2
    data = {f"p{j}": 0.1 + 0.8 * y for j in range(count)} | {"y": y}
    for j in range(1, count):
        rows = slice(changed * j, changed * (j + 1))
        data[f"p{j}"][rows] = 1 - data[f"p{j}"][rows]
    models = {f"m{j}": f"given(p{j})" for j in range(count)}
    rival = figures(models, data, family="binomial", loss="error", baseline="m0")["m1"]
    exact = stats.binomtest(changed, 400).proportion_ci(1 - 0.05 / (count - 1)).high
    assert rival["diff_upper"] == pytest.approx(exact, rel=0.15)
    assert rival["verdict"] == "cannot tell"
