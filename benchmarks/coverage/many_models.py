"""How often equal models are told apart: ``python -m benchmarks.coverage.many_models [NAME ...]``.

Each simulated model has one predictor, and the response depends on all the predictors alike, so no
model is better than another. A study is false if any model is called worse than the best or, with a
baseline, better or worse than that. Further studies give one predictor a lead, to measure power.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy.signal import lfilter

import outfold as of

from .populations import columns


def independent(rng, width, rows=1000):
    """Simulate normal columns. Like each design below, return them with any roles' columns."""
    return rng.normal(size=(rows, width)), {}


def heavy_tailed(rng, width):
    return rng.standard_t(4, size=(1000, width)) / np.sqrt(2), {}


def alike(rng, width):
    """Simulate predictors with a correlation of 0.9, like the models of a sweep."""
    values = rng.normal(size=(1000, width))
    values[:, :-1] = np.sqrt(0.1) * values[:, :-1] + np.sqrt(0.9) * rng.normal(size=(1000, 1))
    return values, {}


def grouped(rng, width, groups):
    """Simulate about 1,000 rows in unequal groups, which share half the variance of each column."""
    sizes = np.ceil(1000 / groups * rng.lognormal(-0.125, 0.5, groups)).astype(int)
    group = np.repeat(np.arange(groups), sizes)
    shared = rng.normal(size=(groups, width))[group]
    return (shared + rng.normal(size=shared.shape)) / np.sqrt(2), {"group": group}


def series(rng, width):
    """Simulate 2,000 times, with a lag-one correlation of 0.7 in each column."""
    shocks = rng.normal(size=(2000, width)) * np.sqrt(1 - 0.7**2)
    return lfilter([1], [1, -0.7], shocks, axis=0), {"time": np.arange(2000)}


def periods(rng, width, count, rows, shared=0.0):
    """Simulate periods of so many rows, which have a ``shared`` part of each column's variance."""
    time = np.repeat(np.arange(count), rows)
    common, values = rng.normal(size=(count, width))[time], rng.normal(size=(len(time), width))
    return np.sqrt(shared) * common + np.sqrt(1 - shared) * values, {"time": time}


def panel(rng, width):
    """Simulate 500 policies over four years. Each keeps half the variance of every column."""
    values, roles = periods(rng, width, 4, 500)
    policy = np.tile(np.arange(500), 4)
    return (values + rng.normal(size=(500, width))[policy]) / np.sqrt(2), roles | {"group": policy}


@dataclass(frozen=True)
class Equals:
    """So many ``models`` on a simulated ``design``, under options of ``cross_validate``.

    To measure power, one predictor's slope is made ``lead`` times the others'.
    """

    design: Callable = independent
    models: int = 20
    options: dict = field(default_factory=dict)
    lead: float = 2

    def run(self, rng, lead=1.0):
        """Return each model's figures by name, with any ``lead`` given to ``m1``."""
        values, roles = self.design(rng, self.models + 1)
        x, noise = values[:, :-1], values[:, -1]
        y = x.sum(axis=1) + (lead - 1) * x[:, 1] + noise
        if self.options.get("family") == "binomial":
            y = (y > 0).astype(int)
        result = of.cross_validate(
            {f"m{j}": f"y ~ x{j}" for j in range(self.models)},
            columns(x, y=y, **roles),
            baseline="m0",
            seed=int(rng.integers(2**31)),
            **{role: role for role in roles} | self.options,
        )
        return {model["name"]: model for model in result.brief["models"]}


class Rates(NamedTuple):
    """Percentages of studies with a false verdict from the best, and from the baseline."""

    from_best: float
    from_baseline: float


def false_rates(name, setting, studies, seed=0):
    """Return how often some verdict is false. The best set is judged apart from the baseline."""
    false = []
    for rng in generators(name, studies, seed):
        models = setting.run(rng).values()
        is_left_out = any(not model["in_best_set"] for model in models)
        is_decided = any(model["verdict"] in ("better", "worse") for model in models)
        false.append((is_left_out, is_decided))
    return Rates(*(100 * np.mean(false, axis=0)))


def power(name, setting, studies, seed=0):
    """Return the percentage of studies in which the model with a lead beats the baseline."""
    runs = (setting.run(rng, setting.lead) for rng in generators(name, studies, seed))
    return 100 * np.mean([models["m1"]["verdict"] == "better" for models in runs])


def generators(name, studies, seed):
    return (np.random.default_rng([crc32(name.encode()), seed, study]) for study in range(studies))


SETTINGS = {
    "3 models": Equals(models=3),
    "5 models": Equals(models=5),
    "20 models": Equals(),
    "50 similar models": Equals(alike, 50, lead=10),
    "Heavy tails": Equals(heavy_tailed),
    "3 repeats": Equals(options={"repeats": 3}),
    "Holdout": Equals(options={"folds": "holdout(0.3)"}),
    "Bootstrap": Equals(models=10, options={"folds": "bootstrap(30)"}),
    "AUC": Equals(models=10, options={"family": "binomial", "loss": "auc"}),
    "100 groups": Equals(partial(grouped, groups=100)),
    "8 groups": Equals(partial(grouped, groups=8), options={"folds": "loo"}),
    "One series": Equals(series),
    "2 years scored": Equals(partial(periods, count=4, rows=500)),
    "2 years scored, groups": Equals(panel),
    "24 months scored": Equals(partial(periods, count=48, rows=40)),
    "200 days scored, shared shocks": Equals(partial(periods, count=400, rows=10, shared=0.5)),
    # Here the models are equal in the long run, but truly differ in the periods that are scored.
    "24 months scored, shared shocks": Equals(partial(periods, count=48, rows=40, shared=0.5)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {'; '.join(SETTINGS)}")
    parser.add_argument("--studies", type=int, default=500, help="a fifth as many measure power")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SETTINGS]:
        parser.error(f"no such setting: {'; '.join(unknown)}")
    print("| Setting | False, from the best | False, from a baseline | Power |\n|---|---|---|---|")
    for name in options.names or SETTINGS:
        rates = false_rates(name, SETTINGS[name], options.studies, options.seed)
        found = power(name, SETTINGS[name], max(options.studies // 5, 1), options.seed)
        print(f"| {name} | {rates[0]:.1f} | {rates[1]:.1f} | {found:.0f} |", flush=True)


if __name__ == "__main__":
    main()
