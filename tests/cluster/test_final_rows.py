"""On partitions, a final model has the rows that it has in memory."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import outfold as of

ROW = np.arange(600)
X, NOISE = np.random.default_rng(0).normal(size=(2, 600))
PANEL = pl.DataFrame(
    {"year": ROW // 60, "shop": ROW % 60, "x": X, "y": X * (ROW // 60) + NOISE, "late": ROW >= 420}
).with_columns(gappy=pl.when(pl.Series(NOISE > 0)).then("x"))


@pytest.mark.parametrize("folds", ["rolling(window=2)", "holdout(column=late)"])
def test_a_final_model_keeps_its_window_and_the_rows_that_a_rival_lacks(folds, client, tmp_path):
    for part, rows in enumerate(PANEL.iter_slices(200)):
        rows.write_parquet(tmp_path / f"{part}.parquet")
    options = {"time": "year", "group": "shop", "folds": folds}
    models = {"m": "y ~ x", "rival": "y ~ gappy"}
    final = of.cross_validate(models, tmp_path, dask=client, **options).refit("m")
    in_memory = of.cross_validate("y ~ x", PANEL, **options).refit()
    assert final.rows == in_memory.rows
    assert_allclose(final.coefficients["estimate"], in_memory.coefficients["estimate"])
