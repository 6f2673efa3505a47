"""Spelling: two ways of writing one study give one answer."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from laws.catalogue import USERS_MODELS
from laws.studies import assert_same, for_every_case, held_out, summary_of

import outfold as of

pytestmark = pytest.mark.slow

WITH_EXPOSURE = {"response": ["poisson", "tweedie", "binomial"]}
# These read the response as a total: to cap it, lag it, split it into claims or quote it.
ON_TOTALS = ("cap", "lag", "product", "given")
OUTCOMES = [(0, 1), (False, True), (1, 2)]
FLAGS = {
    "boolean": lambda flag: flag == 1,
    "words": lambda flag: flag.replace_strict({0: "no", 1: "yes"}),
}


@for_every_case(only=WITH_EXPOSURE, but=(*ON_TOTALS, "knn"))
def test_a_rate_with_a_weight_is_a_count_with_an_exposure(case):
    if case.model == "stepwise":
        # AIC needs the counts, which a rate no longer gives once its weight holds another weight.
        case = replace(case, weights="unweighted")
    weight = pl.col("volume") * (pl.col("w") if case.weights == "weighted" else 1)
    rates = case.data.with_columns(y=pl.col("y") / pl.col("volume"), w=weight)
    result = case.run(rates, exposure=None, weight="w")
    assert_same(held_out(result) * case.data["volume"].to_numpy(), held_out(case.result))
    assert summary_of(result)["cv"] == pytest.approx(summary_of(case.result)["cv"], rel=1e-3)


@for_every_case(but=USERS_MODELS, in_turn={"spelling": FLAGS})
def test_a_predictor_is_the_same_flag_however_it_is_written(case, spelling):
    data = case.data.with_columns(flag=FLAGS[spelling](pl.col("flag")))
    assert_same(held_out(case.run(data)), held_out(case.result))


@for_every_case(only={"response": ["two_classes"]}, but=("lag",), in_turn={"labels": OUTCOMES})
def test_an_outcome_is_the_same_flag_however_it_is_written(case, labels):
    data = case.data.with_columns(pl.col("y").replace_strict(["no", "yes"], list(labels)))
    family = {"family": "binomial"} if labels == (1, 2) else {}
    assert_same(held_out(case.run(data, **family)), held_out(case.result))


@for_every_case()
def test_the_order_of_terms_does_not_matter(case):
    terms = [term for text in case.terms for term in text.split(" + ")]
    reordered = held_out(case.run(terms=terms[::-1]))
    if case.model in ("tree", "forest", "Estimator") and case.draws_at_random:
        return  # The seed picks columns by their position.
    assert_same(reordered, held_out(case.result))


@for_every_case()
def test_the_order_of_rows_does_not_matter(case):
    order = np.random.default_rng(case.seed).permutation(case.data.height)
    shuffled = case.run(case.data[order])
    rows = order[np.sort(shuffled.predictions["row"].to_numpy())]
    assert sorted(rows) == sorted(case.result.predictions["row"])
    if not case.draws_at_random:
        assert_same(held_out(shuffled)[np.argsort(rows)], held_out(case.result))


@for_every_case()
def test_the_order_of_models_does_not_matter(case):
    models = {"m": case.model_for(case.data), "z": "y ~ z", "x": "y ~ x", "east": "y ~ z + east"}
    forward, backward = (
        of.cross_validate(dict(order), case.data, "y", **case.options)
        for order in (models.items(), reversed(models.items()))
    )
    for name in models:
        first, second = summary_of(forward, name), summary_of(backward, name)
        keys = ("cv", "lower", "upper", "diff_lower", "diff_upper", "verdict")
        assert [first[key] for key in keys] == pytest.approx([second[key] for key in keys]), name


@for_every_case(
    only={"term": ["number"], "response": ["gaussian", "two_classes", "tweedie"]},
    # The first has no predictor, and the others are written to keep two.
    but=("given", "screen", "best_subset"),
)
def test_an_importance_is_the_model_written_without_its_predictor(case):
    result = case.run(terms=["x", "flag"], importance=True)
    added = result.importance.filter(predictor="x")["diff"].item()
    without = summary_of(case.run(terms=["flag"]))["cv"]
    assert summary_of(result)["cv"] + added == pytest.approx(without, rel=1e-5)
