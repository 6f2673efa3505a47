"""Same footing: all models are scored on the same rows, and a metric uses them all or is null."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import METRIC_TEXTS, SCHEMES
from laws.studies import SEEDS, Case, covering, for_every_case, summary_of
from sklearn.metrics import make_scorer

import outfold as of

pytestmark = pytest.mark.slow


@for_every_case(but=("three_classes",))
def test_every_model_is_scored_on_every_row(case):
    data = case.data.with_columns(lab=pl.when(pl.col("z") > -0.8).then(pl.col("north")))
    loss = "brier" if case.response == "two_classes" else "mse"
    result = case.run(data, rivals={"lab": "y ~ lab"}, loss=loss)
    table = result.predictions
    rows = data[table["row"]]
    volume = rows["volume"].to_numpy() if case.has_exposure else 1
    weight = (
        np.ones(table.height) * volume * (rows["w"].to_numpy() if "weight" in case.options else 1)
    )
    observed = (rows["y"] == "yes" if loss == "brier" else rows["y"]).to_numpy()
    for name in ("m", "lab"):
        by_hand = np.average(((observed - table[name].to_numpy()) / volume) ** 2, weights=weight)
        assert summary_of(result, name)["cv"] == pytest.approx(by_hand)


QUOTED = {"metric": list(METRIC_TEXTS), "response": ["two_classes", "poisson", "gaussian", "gamma"]}
QUOTED_CASES = [
    case
    for seed in SEEDS
    for case in covering(QUOTED, 2, seed, model="given")
    # Predictions made elsewhere have no distribution, and 0 is always 100% off. Precision is by
    # its definition of the rows that are called events.
    if case.metric not in ("log_score", "mape", "precision")
]


@pytest.mark.parametrize("case", QUOTED_CASES, ids=str)
def test_a_metric_does_not_leave_out_the_rows_with_extreme_predictions(case):
    """A third of the rows get the prediction 0, first those of low outcomes and then of high."""
    values = []
    for descending in (False, True):
        is_extreme = pl.col("y").rank("ordinal", descending=descending) <= case.data.height // 3
        # Their outcomes change, and their predictions do not, so a metric without them stays put.
        outcomes = case.data.filter(is_extreme)["y"]
        added = case.data.head(len(outcomes)).with_columns(y=outcomes, quote=0.0)
        loss = "brier" if case.response == "two_classes" else "mse"
        result = case.run(pl.concat([case.data, added]), loss=loss)
        values.append(summary_of(result)["metrics"][0]["value"])
    assert None in values or values[0] != pytest.approx(values[1], rel=1e-9)


def error_unless_far_off(observed, predicted):
    if np.abs(predicted).max() > 100:
        raise ValueError("A prediction is out of range.")
    return np.mean((observed - predicted) ** 2)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_model_whose_scorer_raises_in_one_fold_has_no_score(scheme):
    case = Case(scheme=scheme)
    row = case.result.predictions["row"][-1]
    quote = pl.when(pl.int_range(pl.len()) == row).then(1e3).otherwise(pl.col("y"))
    scorer = make_scorer(error_unless_far_off, greater_is_better=False)
    models = {"m": "y ~ x", "skips": "given(quote)"}
    data = case.data.with_columns(quote=quote)
    result = of.cross_validate(models, data, loss=scorer, **case.options)
    assert (result.best, summary_of(result, "skips")["cv"]) == ("m", None)
