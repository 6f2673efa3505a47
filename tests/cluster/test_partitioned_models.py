"""A partitioned study's final models are those of a run in memory, and outlive its cluster."""

import shutil
import warnings

import numpy as np
import polars as pl
import pytest
from command_line import outfold
from polars.testing import assert_frame_equal

import outfold as of

pytest.importorskip("distributed")

from outfold.cluster import planning

pytestmark = pytest.mark.slow

MODELS = {
    "m": "product(claims ~ area * fuel + s(age) + credibility(postcode), "
    "cap(cost ~ cut(power, [70]), at=3000))",
    "line": "cost ~ size + factor(bonus)",
}
OPTIONS = {"family": "tweedie", "exposure": "years", "folds": "column(fold)"}


@pytest.fixture(scope="module")
def runs(motor, client, tmp_path_factory):
    data = motor.sort("area", "age").with_columns(
        fold=pl.col("policy") % 3,
        size=np.random.default_rng(0).normal(size=motor.height),
        bonus=pl.col("bonus").clip(upper_bound=6),
    )
    (folder := (root := tmp_path_factory.mktemp("partitioned")) / "data").mkdir()
    for at, part in enumerate(data.iter_slices(data.height // 3 + 1)):
        part.write_parquet(folder / f"{at}.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "SAMPLE_ROWS", 200)  # So that the sample lacks the extreme rows.
        of.cross_validate(MODELS, folder, dask=client, out=root / "run", **OPTIONS)
    shutil.rmtree(folder)
    return data, of.cross_validate(MODELS, data, **OPTIONS), root / "run"


def test_effects_and_rating_tables_are_those_of_a_run_in_memory(runs):
    _, in_memory, run = runs
    found, wanted = of.load(run).refit("m"), in_memory.refit("m")
    assert_frame_equal(found.effects, wanted.effects, rel_tol=1e-4)
    for term, table in wanted.rating_table().tables.items():
        assert_frame_equal(found.rating_table().tables[term], table, rel_tol=1e-4)
    assert set(of.load(run).exhibit("effects").table["model"]) == set(MODELS)


def test_predict_needs_no_partition_and_knows_the_range_of_all_rows(runs, tmp_path, capsys):
    data, in_memory, run = runs
    data.write_parquet(new := tmp_path / "new.parquet")
    ran = outfold(f"predict {run} {new} -m line --predictions {tmp_path / 'p.parquet'}", capsys)
    assert (ran.code, "outside" in ran.err) == (0, False)
    found = pl.read_parquet(tmp_path / "p.parquet")["prediction"]
    np.testing.assert_allclose(found, in_memory.refit("line").predict(data), rtol=1e-6)
    said = []
    for result in (in_memory, of.load(run)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result.refit("line").predict({"size": [99], "bonus": [2.5]}, exposure=1)
        said.append([str(one.message) for one in caught])
    assert said[0] == said[1]
    assert len(said[0]) == 2
