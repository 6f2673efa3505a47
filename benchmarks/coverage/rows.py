"""The rows of the study. Each measures, through the public API, how often intervals miss."""

from collections import defaultdict
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

import outfold as of

from .worlds import Claims, Events, Linear, columns


def formula(predictors):
    return "y ~ " + " + ".join(f"x{j}" for j in range(predictors))


def risks(world, model):
    """Return the risk of the fit to all rows, and the mean risk of the fold models."""
    table = np.array([[c["estimate"], *c["fold_estimates"]] for c in model["coefficients"]])
    own = world.risk(np.pad(table.T, ((0, 0), (0, len(world.truth) - len(table)))))
    return np.array([own[0], own[1:].mean() if len(own) > 1 else np.nan])


def misses(lower, upper, truth):
    return np.where(np.isnan(truth), np.nan, (truth < lower) | (truth > upper))


@dataclass(frozen=True)
class Row:
    """``limits`` gives, for each interval that is measured, the range of misses that passes.

    An interval is ``error``, ``difference`` (from the model without the last predictor), or the
    name of a coefficient.
    """

    title: str
    world: object
    limits: dict
    options: dict = field(default_factory=dict)

    def replicate(self, rng):
        world, (data, roles) = self.world, self.world.draw(rng)
        models, options = {"big": formula(world.predictors)}, roles | self.options
        if "difference" in self.limits:
            models["small"], options["baseline"] = formula(world.predictors - 1), "small"
        result = of.cross_validate(models, data, seed=int(rng.integers(2**31)), **options)
        found = {model["name"]: model for model in result.summary["models"]}
        big = found["big"]
        for interval in self.limits:
            if interval == "error":
                yield interval, misses(big["lower"], big["upper"], risks(world, big))
            elif interval == "difference":
                truth = risks(world, big) - risks(world, found["small"])
                yield interval, misses(big["diff_lower"], big["diff_upper"], truth)
            else:
                at, own = next(
                    c for c in enumerate(big["coefficients"]) if c[1]["term"] == interval
                )
                truth = np.array([world.truth[at], np.nan])
                yield interval, misses(own["lower"], own["upper"], truth)


@dataclass(frozen=True)
class Screening:
    """Section 7.10.2 of The Elements of Statistical Learning. It measures the CV error itself."""

    title: str = "Screen 100 of 5,000 noise columns, then 1-NN; 50 rows"
    limits: dict = field(default_factory=lambda: {"mean CV error": (45, 55)})

    def replicate(self, rng):
        data = columns(rng.normal(size=(50, 5000)), y=np.arange(50) % 2)
        model = "screen(knn(y ~ ., k=1), keep=100)"
        result = of.cross_validate(model, data, family="binomial", loss="error", folds=5)
        yield "mean CV error", np.array([result.summary["models"][0]["cv"], np.nan])


def measure(name, replicates):
    """Return each interval's percentage of misses: of the fit to all rows, and of fold models."""
    found = defaultdict(list)
    for replicate in range(replicates):
        rng = np.random.default_rng([crc32(name.encode()), replicate])
        for interval, missed in ROWS[name].replicate(rng):
            found[interval].append(missed)
    return {interval: 100 * np.mean(own, axis=0) for interval, own in found.items()}


SMALL, LARGE, NEAR_TIE = Linear(100, 20), Linear(1000, 20), Linear(200, 6, signal=1)
ERROR, BOTH = {"error": (0, 7)}, {"error": (0, 7), "difference": (0, 7)}

ROWS = {
    "large": Row("1,000 rows, 20 predictors", LARGE, {"error": (3, 7)}),
    "small": Row("100 rows, 20 predictors", SMALL, ERROR),
    "tails": Row("Student noise with 3 df, 200 rows", Linear(200, 5, tails=3), {"error": (0, 18)}),
    "groups": Row("50 groups of 10 rows", Linear(500, 5, groups=50), {"error": (0, 8.5)}),
    "nested-small": Row("`nested`, 100 rows", SMALL, ERROR, {"interval": "nested"}),
    "nested-large": Row("`nested`, 1,000 rows", LARGE, ERROR, {"interval": "nested"}),
    "paired": Row("Near tie, 200 rows", NEAR_TIE, BOTH),
    "leave-one-out": Row("Near tie, leave-one-out", NEAR_TIE, BOTH, {"folds": "loo"}),
    "intercept": Row("Logistic, 1,000 rows", Events(1000), {"(Intercept)": (0, 7)}),
    "slope": Row("200 rows, 5 predictors", Linear(200, 5), {"x0": (3.3, 6.6)}),
    "screening": Screening(),
    "exposure": Row("Poisson with exposure, 2,000 rows", Claims(2000), BOTH | {"x0": (0, 7)}),
    "unequal-groups": Row(
        "50 groups of lognormal size, 500 rows",
        Linear(500, 6, signal=4, groups=50, unequal=True),
        {"error": (0, 8.5), "difference": (0, 7), "x0": (0, 7)},
    ),
    "repeats": Row("Near tie, 5 repeats", NEAR_TIE, BOTH, {"repeats": 5}),
    "holdout": Row("Near tie, 30% held out", NEAR_TIE, BOTH, {"folds": "holdout(0.3)"}),
    "rolling": Row("Rolling origin, 500 times", Linear(500, 6, signal=1, serial=0.7), BOTH),
    "nested-hall": Row("`nested_hall`, 100 rows", SMALL, ERROR, {"interval": "nested_hall"}),
    "corrected-t": Row("`corrected_t`, 100 rows", SMALL, ERROR, {"interval": "corrected_t"}),
    "wald": Row("`wald`, 100 rows", SMALL, ERROR, {"interval": "wald"}),
    "fold-t": Row("`fold_t`, 100 rows", SMALL, ERROR, {"interval": "fold_t"}),
}
