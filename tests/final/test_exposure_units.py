"""New rows whose exposure is in other units are not priced without a word."""

import warnings

import numpy as np
import polars as pl
import pytest
from command_line import outfold

import outfold as of

RNG = np.random.default_rng(0)
YEARS = np.minimum(RNG.integers(1, 700, 300), 365) / 365
POLICIES = pl.DataFrame({"term": YEARS, "claims": RNG.poisson(0.3 * YEARS)})
OPTIONS = {"family": "poisson", "exposure": "term", "folds": 2}


def scaled(factor):
    return POLICIES.with_columns(pl.col("term") * factor)


@pytest.mark.parametrize(("trained", "new"), [(1, 365), (1, 12), (365, 1), (12, 1)])
def test_exposure_in_other_units_gives_a_warning(trained, new):
    model = of.cross_validate("claims ~ 1", scaled(trained), **OPTIONS).refit()
    with pytest.warns(UserWarning, match="'term'.*same units"):
        model.predict(scaled(new))


def test_one_row_or_one_number_is_enough():
    model = of.cross_validate("claims ~ 1", POLICIES, **OPTIONS).refit()
    with pytest.warns(UserWarning, match="1 row"):
        model.predict({"term": [1, 0.5, 365]})
    with pytest.warns(UserWarning, match="same units"):
        model.predict(POLICIES.head(1), exposure=365)


def test_one_year_is_not_taken_for_one_day():
    model = of.cross_validate("claims ~ 1", scaled(365), **OPTIONS).refit()
    with pytest.warns(UserWarning, match="median of 1,"):
        model.predict({"term": [1]})


def test_rates_short_terms_and_leap_years_give_none():
    model = of.cross_validate("claims ~ 1", scaled(365), **OPTIONS).refit()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict(scaled(365))
        model.predict(POLICIES, exposure=1)
        model.predict({"term": [0, 1, 366]})


def test_the_command_says_so_from_a_saved_run(tmp_path, capsys):
    of.cross_validate("claims ~ 1", scaled(12), out=tmp_path / "run", **OPTIONS)
    POLICIES.write_csv(tmp_path / "new.csv")
    assert "median" in outfold(f"predict {tmp_path}/run {tmp_path}/new.csv", capsys).err
