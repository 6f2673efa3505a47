"""Segments, the classifiers' exhibits and the verdict on a premium are the same on partitions."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import outfold as of

pytest.importorskip("distributed")

from outfold.cluster import planning

pytestmark = pytest.mark.slow

COUNTS = {"family": "poisson", "exposure": "years"}


@pytest.fixture(scope="module")
def table(motor):
    """Sorted by area, so that no partition has every segment."""
    return motor.sort("area", maintain_order=True).with_columns(
        fold=pl.col("policy") % 3,
        claimed=pl.when(pl.col("claims") > 0).then(pl.lit("yes")).otherwise(pl.lit("no")),
        premium=0.3 * (1 + pl.col("bonus") / 10),
        free=pl.when(pl.col("policy") % 100 == 0).then(0.0).otherwise(0.15),
        gappy=pl.when(pl.col("area") != "city").then("age"),
    )


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("motor")
    for at, part in enumerate(table.iter_slices(1_100)):
        part.write_parquet(folder / f"part.{at}.parquet")
    return folder


CASES = {
    "premium": (
        {"tariff": "given(premium, rate=true)", "new": "claims ~ bonus"},
        COUNTS | {"baseline": "tariff", "group": "policy", "metrics": ["deviance_explained"]},
        ["dislocation"],
    ),
    "classes": (
        ["claimed ~ age + bonus"],
        {"event": "no", "loss": "accuracy", "metrics": ["brier"]},
        ["roc", "precision_recall", "net_benefit", "calibration"],
    ),
    "horizon": (["power ~ age"], {"time": "year", "folds": "rolling(min_train=2, horizon=2)"}, []),
    "infinite": (["claims ~ 1", "given(free, rate=true)"], COUNTS, []),
}


@pytest.mark.parametrize("case", CASES)
def test_partitions_show_what_memory_shows(client, table, folder, assert_same, case):
    models, options, exhibits = CASES[case]
    options = {"folds": "column(fold)", "by": ["area", "cut(gappy, [30, 50])"], **options}
    whole = of.cross_validate(models, table, independent=True, **options)
    parts = of.cross_validate(models, folder, dask=client, **options)
    assert parts.verdict == whole.verdict
    for key in ("segments", "rebased", "scored_period", "impossible_rows"):
        assert_same(parts.to_dict().get(key), whole.to_dict().get(key), 1e-6)
    for name in exhibits:
        assert_frame_equal(parts.exhibit(name).table, whole.exhibit(name).table)


def test_a_slope_from_a_sample_and_one_step_is_that_of_all_rows(client, table, folder, monkeypatch):
    monkeypatch.setattr(planning, "SAMPLE_ROWS", 2_000)
    options = {"folds": "column(fold)", **COUNTS}
    whole = of.cross_validate("claims ~ age + bonus", table, **options)
    parts = of.cross_validate("claims ~ age + bonus", folder, dask=client, **options)
    slopes = [result.exhibit("calibration").table["slope"][0] for result in (whole, parts)]
    assert slopes[1] == pytest.approx(slopes[0], abs=0.02)


def test_too_many_segments_are_refused(client, folder):
    with pytest.raises(of.OutfoldError, match="more than 1,000 segments"):
        of.cross_validate("power ~ age", folder, dask=client, by="policy")
