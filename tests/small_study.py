"""A small simulated table, and short ways to run a study on it."""

import json

import numpy as np
import polars as pl

import outfold as of
from outfold.study.plan import plan_study
from outfold.study.spec import StudySpec


def simulate(rows=120, seed=0):
    """Return predictors x, z, f, h; roles g, t, w, e, fold; and a response of each kind."""
    rng = np.random.default_rng(seed)
    x, z, f = rng.normal(size=rows), rng.uniform(1, 3, rows), rng.choice(list("abc"), rows)
    signal, e = 0.6 * x + 0.4 * (f == "b"), rng.uniform(0.3, 1, rows)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "f": f,
            "h": rng.choice(["u", "v"], rows),
            "g": np.arange(rows) // 3,
            "t": rng.permutation(rows) % 12,
            "w": rng.uniform(0.5, 2, rows),
            "e": e,
            "fold": np.arange(rows) // 3 % 3,
            "y": 2 * signal + rng.normal(size=rows),
            "count": rng.poisson(2 * e * np.exp(signal)),
            "amount": rng.gamma(5, np.exp(signal / 2) / 5),
            "event": (signal + rng.normal(size=rows) > 0).astype(int),
            "kind": np.array(["r", "s", "t"])[np.digitize(x + rng.normal(size=rows), [-0.5, 0.5])],
        }
    )


TABLE = simulate()


def run(models, data=TABLE, y=None, **options):
    """Return the result, on three folds unless others are asked for."""
    usual = {} if "time" in options else {"folds": 3}
    result = of.cross_validate(models, data, y, **usual | options)
    json.dumps(result.to_dict(), allow_nan=False)
    return result


def scored(model, data=TABLE, y=None, **options):
    """Return one model's line of the result."""
    return run({"m": model}, data, y, **options).to_dict()["models"][0]


def predicted(model, data=TABLE, y=None, **options):
    """Return one model's out-of-fold predictions."""
    return np.asarray(run({"m": model}, data, y, **options).predictions["m"])


def fitted(model, data=TABLE, **options):
    """Return one model fitted to all rows, without cross-validating it."""
    from outfold.final.fitting import refit

    return refit(plan(model, data, **options), 0)


def plan(models, data=TABLE, y=None, **options):
    """Return the checked study, before any fit."""
    return plan_study(StudySpec(models, data, y, options))


def splits(data=TABLE, model="y ~ 1", **options):
    """Return the training and held-out rows of each split."""
    folds = plan(model, data, **options).folds
    return [(folds.train(split), folds.held_out(split)) for split in range(folds.count)]


def note(result, code):
    """Return the messages of the notes with the code, joined."""
    return " ".join(own["message"] for own in result.notes if own["code"] == code)


def changed(data, column, rows, value):
    """Return the table with a new value in some rows of one column."""
    return data.with_columns(data[column].clone().scatter(rows, value))
