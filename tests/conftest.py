import os
from pathlib import Path

import matplotlib
import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

import outfold as of
from outfold.data.simulated import motor_portfolio

matplotlib.use("agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    if not (folder := os.environ.get("OUTFOLD_DATA")) or not Path(folder).is_dir():
        pytest.skip("Set OUTFOLD_DATA to the folder of public data sets.")
    return Path(folder)


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    """Run in an empty folder, and close any figures afterwards."""
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def motor():
    return motor_portfolio(2_000)


@pytest.fixture(scope="session")
def frequency(motor):
    models = ["base: claims ~ area + age + bonus", "banded: base - age + band(age, 3)"]
    return of.cross_validate(
        models, motor, family="poisson", exposure="years", group="policy", folds=4
    )


@pytest.fixture(scope="session")
def patients():
    """Simulated: 600 patients at three sites. Nothing depends on the ward, which has gaps."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 600))
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "died": (rng.logistic(size=600) < x + z - 1).astype(int),
            "site": rng.choice(["Graz", "Lyon", "Oslo"], 600),
            "ward": pl.Series(rng.choice(["A", "B", ""], 600)).replace("", None),
            "age": pl.Series(np.where(rng.random(600) < 0.1, np.nan, rng.integers(20, 90, 600))),
            "fold": np.arange(600) % 3,
        }
    )


@pytest.fixture(scope="session")
def clinical(patients):
    models = {"both": "died ~ x + z", "one": "died ~ x"}
    options = {
        "family": "binomial",
        "loss": "auc",
        "metrics": ["brier", "calibration_slope"],
        "by": "ward",
    }
    return of.cross_validate(models, patients, folds="column(fold)", **options)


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
