"""Independence: a prediction, a metric and a final model ignore what stands beside them."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import METRIC_TEXTS, RESPONSES
from laws.studies import SEEDS, Case, assert_same, for_every_case, held_out, summary_of

pytestmark = pytest.mark.slow


@for_every_case()
def test_a_prediction_does_not_depend_on_the_other_new_rows(case):
    model, rows = case.result.refit("m"), case.new_rows
    together = model.predict(rows)
    chosen = np.random.default_rng(case.seed).permutation(rows.height)[:7]
    assert_same(model.predict(rows[chosen]), together[chosen], 1e-9)
    assert np.allclose(model.predict(rows[chosen[:1]]), together[chosen[:1]], rtol=1e-9)


@for_every_case()
def test_a_model_does_not_depend_on_its_rivals(case):
    beside = case.run(rivals={"wide": "y ~ x + z + site", "tree": "tree(y ~ x + north)"})
    if case.term != "lag":  # There the rivals keep the rows that have no earlier period.
        assert_same(held_out(beside), held_out(case.result), 1e-6)
    expected = case.result.refit("m").predict(case.new_rows)
    assert_same(beside.refit("m").predict(case.new_rows), expected, 1e-6)


@for_every_case()
def test_a_final_model_keeps_the_rows_that_a_rival_lacks(case):
    data = case.data.with_columns(lab=pl.when(pl.col("z") > -0.4).then(pl.col("north")))
    beside = case.run(data, rivals={"lab": "y ~ lab"})
    assert beside.brief["rows"] < case.result.brief["rows"]
    expected = case.result.refit("m").predict(case.new_rows)
    assert_same(beside.refit("m").predict(case.new_rows), expected, 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("response", RESPONSES)
def test_a_metric_does_not_depend_on_the_other_metrics_or_the_loss(response, seed):
    cases = [Case(response=response, metric=name, seed=seed) for name in METRIC_TEXTS]
    cases = [case for case in cases if case.is_accepted()]
    texts = [METRIC_TEXTS[case.metric] for case in cases]
    other_loss = "brier" if "brier" in texts else "mae"
    together = summary_of(cases[0].run(metrics=texts, loss=other_loss))["metrics"]
    by_name = {metric["name"]: metric for metric in together}
    for case in cases:
        (alone,) = summary_of(case.result)["metrics"]
        for key in ("value", "lower", "upper"):
            assert by_name[alone["name"]][key] == pytest.approx(alone[key]), alone["name"]
