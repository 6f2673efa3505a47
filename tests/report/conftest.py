import matplotlib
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
