"""A quick, seeded part of the coverage study in benchmarks/coverage."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

pytestmark = pytest.mark.slow


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"benchmarks.coverage.{name}")


@pytest.mark.parametrize(
    ("name", "replicates"),
    [("small", 150), ("groups", 100), ("paired", 100), ("slope", 100), ("intercept", 30)],
)
def test_intervals_miss_no_more_often_than_their_limit(study, name, replicates):
    for interval, (miss, _) in study("rows").measure(name, replicates).items():
        limit = study("rows").ROWS[name].limits[interval][1] / 100
        assert miss <= 100 * stats.binom.ppf(0.99, replicates, limit) / replicates


def test_the_study_catches_an_interval_that_ignores_groups(study, monkeypatch):
    linear = study("worlds").Linear
    draw = linear.draw
    monkeypatch.setattr(linear, "draw", lambda world, rng: (draw(world, rng)[0], {}))
    assert study("rows").measure("groups", 100)["error"][0] > 20


def test_the_exact_risks_are_those_of_a_large_sample(study):
    rng, world = np.random.default_rng(0), study("worlds").Claims(400_000)
    (data, roles), guess = world.draw(rng), world.truth + 0.2
    y = data.pop("y")
    mean = roles["exposure"] * np.exp(guess[0] + guess[1:] @ np.array(list(data.values())))
    deviance = 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, mean))
    assert world.risk(guess) == pytest.approx(deviance.sum() / roles["exposure"].sum(), rel=0.015)
    x = rng.random((200_000, 11))
    errors = (x[:, :10].sum(axis=1) > 5) - (0.5 * x[:, 0] + 0.2 * x[:, 10])
    risk = study("estimands").risk({"(Intercept)": 0, "x0": 0.5, "x10": 0.2})
    assert risk == pytest.approx(np.mean(errors**2), rel=0.01)


def test_two_folds_overstate_the_textbook_examples_error_most(study):
    found = np.array([study("estimands").one_training_set(seed, [20])[0] for seed in range(4)])
    conditional, two, *_, leave_one_out = found.mean(axis=0)
    assert two - conditional > abs(leave_one_out - conditional)
