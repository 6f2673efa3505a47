import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

import outfold as of
from outfold.data.simulated import motor_portfolio

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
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
