"""Simultaneous verdicts, and intervals in time order, are the same on partitions as in memory."""

import numpy as np
import polars as pl
import pytest

import outfold as of

pytest.importorskip("distributed")

from outfold.cluster import planning

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    """Simulate five predictors that matter alike, over four years."""
    values, row = np.random.default_rng(0).normal(size=(6, 4000)), pl.int_range(4000)
    data = pl.DataFrame({f"x{j}": values[j] for j in range(5)} | {"y": values.sum(axis=0)})
    return data.with_columns(
        hour=pl.datetime(2020, 1, 1) + pl.duration(hours=8 * row),
        year=2020 + row // 1000,
        policy=row % 300,
        fold=row % 3,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"folds": "column(fold)", "metrics": ["mae"]},
        {"folds": "column(fold)", "group": "policy", "baseline": "y ~ x2"},
        {"time": "year", "group": "policy"},
        {"time": "hour", "folds": "rolling(every=year, min_train=1, horizon=2, step=1)"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_partitions_give_the_intervals_of_memory(
    client, table, tmp_path, monkeypatch, assert_same, options
):
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 500)
    for number, part in enumerate(table.iter_slices(1_100)):
        part.write_parquet(tmp_path / f"part.{number}.parquet")
    models = [f"y ~ x{j}" for j in range(5)]
    whole = of.cross_validate(models, table, **options).brief["models"]
    parts = of.cross_validate(models, tmp_path, dask=client, **options).brief["models"]
    for key in ("lower", "upper", "diff_lower", "diff_upper", "verdict", "metrics"):
        assert_same([model[key] for model in parts], [model[key] for model in whole], 1e-6)
