import numpy as np
import polars as pl
import pytest

import outfold as of


@pytest.fixture
def rows():
    """240 rows in 60 groups of unequal size, over 12 periods, with a fold for each group."""
    rng = np.random.default_rng(1)
    group = np.append(np.arange(60), rng.integers(0, 60, 180))
    x, z, noise = rng.normal(size=(3, 240))
    years = rng.uniform(0.2, 1, 240)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "area": rng.choice(list("abcd"), 240),
            "y": 1 + 2 * x + noise + rng.normal(size=60)[group],
            "claims": rng.poisson(2 * years * np.exp(0.5 * x)),
            "event": (rng.logistic(size=240) < x - 0.5).astype(int),
            "years": years,
            "group": group,
            "period": rng.permutation(240) % 12,
            "fold": group % 6,
        }
    )


@pytest.fixture
def compare():
    """Return a function that gives a study's result, and its models by name."""

    def run(models, data, **options):
        result = of.cross_validate(models, data, **options)
        return result, {model["name"]: model for model in result.to_dict()["models"]}

    return run
