"""Nothing from noise: chance makes no effect, no certainty, no verdict and no leak."""

import numpy as np
import polars as pl
import pytest
from laws.catalogue import RESPONSES, SCHEMES, SHRUNKEN_TERMS, TERMS, USERS_MODELS
from laws.studies import SEEDS, SITES, Case, for_every_case, summary_of

import outfold as of

pytestmark = pytest.mark.slow


def with_long_tail(case, rng):
    """Return the rows with a response that varies more than its family says, as real ones do."""
    if case.response not in ("poisson", "tweedie", "gamma"):
        return case.data
    factor = rng.lognormal(0, 0.8, case.data.height)
    y = case.data["y"].to_numpy() * factor
    return case.data.with_columns(y=rng.poisson(3 * y) if case.response == "poisson" else y)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("response", [name for name in RESPONSES if name != "three_classes"])
@pytest.mark.parametrize("term", SHRUNKEN_TERMS)
def test_a_shuffled_column_gets_next_to_no_effect(term, response, seed):
    """It costs far less than it does unshrunken, which is the control."""
    case, rng = Case(term=term, response=response, seed=seed), np.random.default_rng(seed)
    rivals = {"without": "y ~ z + flag", "unshrunken": "y ~ z + flag + site"}
    costs = []
    for _ in range(3):
        data = with_long_tail(case, rng).with_columns(
            x=rng.uniform(1, 3, case.data.height),
            site=rng.integers(2 * SITES, size=case.data.height).astype(str),
        )
        result = case.run(data, rivals=rivals, loss="brier" if response == "two_classes" else None)
        errors = [summary_of(result, name)["cv"] or np.inf for name in ("m", "unshrunken")]
        costs.append(np.array(errors) / summary_of(result, "without")["cv"] - 1)
    shrunken, unshrunken = np.median(costs, axis=0)
    assert unshrunken > 0.04, "the control"
    assert shrunken < 0.03, TERMS[term]


RISKS = {"response": ["two_classes", "three_classes", "poisson", "tweedie"]}


@pytest.mark.parametrize("column", ["z", "kind"])
@for_every_case(only=RISKS, but=(*USERS_MODELS, "given", "knn", "forest", "tree", "lag"))
def test_one_gap_does_not_make_a_prediction_certain(case, column):
    row = case.data["y"].arg_min()
    gap = pl.when(pl.int_range(pl.len()) != row).then(pl.col(column))
    terms = [*case.terms, "kind"] if column == "kind" and case.term != "factor" else None
    model = case.run(case.data.with_columns(gap), terms=terms, missing="fill").refit("m")
    risks = case.new_rows.with_columns(z=0.0, kind=pl.lit("b"))
    known = model.predict(risks)
    unknown = model.predict(risks.with_columns(pl.lit(None, risks[column].dtype).alias(column)))
    if case.response == "two_classes":
        known, unknown = np.c_[known, 1 - known], np.c_[unknown, 1 - unknown]
    assert np.median(unknown / known, axis=0).min() > 0.25


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "bootstrap"])
def test_equal_models_are_seldom_told_apart(scheme, seed):
    """At the promised 5%, more than 3 false verdicts in 12 studies has a chance of 0.2%."""
    case, rng, names = Case(scheme=scheme), np.random.default_rng(seed), [*"abcdefghijkl"]
    false_verdicts = 0
    for _ in range(12):
        columns = rng.normal(size=(len(names), case.data.height))
        data = case.data.with_columns(
            **dict(zip(names, columns, strict=True)),
            y=columns.sum(0) + rng.normal(size=case.data.height),
        )
        result = of.cross_validate({name: f"y ~ {name}" for name in names}, data, **case.options)
        false_verdicts += any(model["verdict"] == "worse" for model in result.brief["models"])
    assert false_verdicts <= 3


@for_every_case(only={"model": ["glm", "tree", "Estimator"]})
def test_honest_data_has_no_definite_leak(case):
    audit = of.audit({"m": case.model_for(case.data)}, case.data, "y", **case.options)
    assert not [finding for finding in audit.to_dict()["findings"] if finding["definite"]]


def test_a_copy_of_the_response_is_a_definite_leak():
    """The control for the test above."""
    case = Case()
    audit = of.audit("y ~ x + z", case.data.with_columns(x=2 * pl.col("y")), **case.options)
    assert any(finding["definite"] for finding in audit.to_dict()["findings"])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scheme", ["kfold", "groups", "rolling"])
def test_noise_is_seldom_important(scheme, seed):
    """As above, at most 3 of 12 studies may err. The real predictor is the control."""
    case, rng, names = Case(scheme=scheme), np.random.default_rng(seed), [*"abcde"]
    false_verdicts = 0
    for _ in range(12):
        real, error, *noise = rng.normal(size=(len(names) + 2, case.data.height))
        data = case.data.with_columns(
            **dict(zip(names, noise, strict=True)), x=real, y=2 * real + error
        )
        result = of.cross_validate(
            f"y ~ x + {' + '.join(names)}", data, importance=True, **case.options
        )
        important = result.importance.filter(pl.col("diff_lower") > 0)["predictor"].to_list()
        assert "x" in important
        false_verdicts += len(important) > 1
    assert false_verdicts <= 3
