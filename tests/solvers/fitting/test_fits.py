"""The solvers against plain algebra, their optimality conditions, and hand-worked limits."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from shortcut_cases import predictions, simulate

import outfold as of
from outfold.solvers.families import Family
from outfold.solvers.fitting.elastic_net import fit_path, penalty_grid
from outfold.solvers.fitting.glm import fit_glm
from outfold.solvers.matrices.design import Design
from outfold.solvers.objective import Link, Objective
from outfold.solvers.penalty import Mix, Net
from outfold.solvers.problem import Problem

seeds = st.integers(0, 10_000)
PAIRS = [
    *((Family("binomial"), link) for link in ("logit", "probit", "cloglog", "identity")),
    *(
        (family, link)
        for family in (
            *map(Family, ("gaussian", "poisson", "gamma", "inverse_gaussian")),
            Family("tweedie", 1.3),
            Family("negative_binomial", 2.0),
        )
        for link in ("identity", "log", "inverse", "sqrt")
    ),
]


def problem_of(columns, y, family="gaussian", weight=None):
    objective = Objective(Family(family), Link(Family(family).default_link))
    weight = np.ones(len(y)) if weight is None else weight
    return Problem(Design.of_columns(columns, intercept=True), y, weight, None, objective)


@pytest.mark.parametrize(("family", "link"), PAIRS, ids=str)
def test_score_and_curvature_are_the_derivatives_of_the_deviance(family, link):
    objective, y, step = Objective(family, Link(link)), np.array([0.1, 0.5, 0.9]), 1e-4
    eta = objective.link.predictor(np.array([0.3, 0.6, 0.7]))
    below, at, above = (
        family.deviance(y, objective.link.mean(eta + h)) / 2 for h in (-step, 0, step)
    )
    terms, score = objective.terms(y, eta)
    assert_allclose(terms + objective.constant(y), at, atol=1e-12)
    assert_allclose(score, (below - above) / (2 * step), rtol=1e-5)
    assert_allclose(objective.curvature(y, eta), (above - 2 * at + below) / step**2, atol=1e-4)


def test_nearly_collinear_powers_are_fitted_as_accurately_as_by_qr():
    rng = np.random.default_rng(0)
    x = rng.uniform(40, 60, 300)
    y, powers = np.sin(x / 3) + rng.normal(0, 0.1, 300), x ** np.arange(1, 6)[:, None]
    basis = np.polynomial.legendre.legvander((x - 50) / 10, 5)
    solution = fit_glm(problem := problem_of(powers, y))
    assert solution.rank == 6
    assert_allclose(problem.mean(solution), basis @ np.linalg.lstsq(basis, y)[0], atol=1e-7)
    counts = rng.poisson(np.exp(y)).astype(float)
    raw, orthogonal = (problem_of(c, counts, "poisson") for c in (powers, basis.T[1:]))
    assert_allclose(raw.mean(fit_glm(raw)), orthogonal.mean(fit_glm(orthogonal)), rtol=1e-6)


@given(
    seeds,
    st.sampled_from(["gaussian", "poisson", "binomial"]),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.sampled_from([8, 50, 400]),
)
def test_elastic_net_meets_its_optimality_conditions(seed, family, l1_ratio, width):
    rng = np.random.default_rng(seed)
    columns = (rng.normal(size=(width, 40)) + rng.normal(size=40)) * rng.lognormal(0, 2, (width, 1))
    columns[1] = 3 * columns[0]
    signal, weight = columns[2] / columns[2].std(), rng.uniform(0.5, 2, 40)
    y = {"gaussian": signal + rng.normal(size=40), "poisson": rng.poisson(np.exp(signal)) * 1.0}
    y = y.get(family, (signal + rng.normal(size=40) > 0) * 1.0)
    problem, weight = problem_of(columns, y, family, weight), weight / weight.sum()
    net = Net.on_all(problem.design.width, Mix(l1_ratio))
    penalties = penalty_grid(problem, net)[::7]
    scales = np.sqrt(np.square(columns - (columns @ weight)[:, None]) @ weight)
    for penalty, beta in zip(penalties, fit_path(problem, net, penalties), strict=True):
        residual = weight * (y - problem.objective.link.mean(beta[0] + beta[1:] @ columns))
        slope = columns @ residual / scales - penalty * (1 - l1_ratio) * beta[1:] * scales
        active = beta[1:] != 0
        assert abs(residual.sum()) < 1e-7
        assert_allclose(slope[active], penalty * l1_ratio * np.sign(beta[1:][active]), atol=1e-6)
        assert (np.abs(slope[~active]) <= penalty * l1_ratio + 1e-6).all()


@given(seeds)
def test_best_subset_finds_what_trying_every_subset_finds(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 7)) + rng.normal(size=(30, 1))
    y, size = x @ rng.normal(size=7) + 2 * rng.normal(size=30), seed % 5 + 1

    def error(subset):
        return np.linalg.lstsq(np.column_stack([np.ones(30), x[:, subset]]), y)[1][0]

    fitted = of.BestSubset("y ~ .", size=size).fit(x, y).fitted_
    assert fitted.choices["terms"] == [
        f"x{j}" for j in min(combinations(range(7), size), key=error)
    ]


def test_complete_separation_predicts_the_limit_on_the_side_of_the_widest_margin():
    x = [1.0, 2, 3, 7, 8, 9, 4.9, 5.1]
    data = pl.DataFrame({"x": x, "y": [0, 0, 0, 1, 1, 1, 0, 1], "test": [False] * 6 + [True] * 2})
    for link in ("logit", "probit", "cloglog"):
        model = f"glm(y ~ x, link={link})"
        result = of.cross_validate(model, data, family="binomial", folds="holdout(column=test)")
        assert predictions(result)[:, 0].tolist() == [0, 1]
        assert "separation" in {note["code"] for note in result.notes}


@pytest.mark.parametrize("term", ["flag", "factor(flag)", "I(flag * z)"])
def test_rows_without_claims_are_a_limit_and_leave_the_rest_of_the_fit_alone(term):
    data = simulate(0).with_columns(flag=(pl.col("g") == "a").cast(int))
    data = data.with_columns(pl.col("count") * (1 - pl.col("flag")))
    options, flagged = {"family": "poisson", "folds": "column(fold)"}, data["flag"].to_numpy() > 0
    predicted = predictions(of.cross_validate(f"count ~ x + {term}", data, **options))
    rest = predictions(of.cross_validate("count ~ x", data, where="flag == 0", **options))
    assert (predicted[flagged] == 0).all()
    assert_allclose(predicted[~flagged], rest, rtol=1e-7)


def test_a_fold_that_holds_a_levels_only_claim_is_refitted_to_the_limit():
    data = simulate(0).with_columns(
        pl.col("count") * ((pl.col("g") != "a") | (pl.col("fold") == 2))
    )
    options = {"family": "poisson", "folds": "column(fold)"}
    fast = of.cross_validate("count ~ x + g", data, **options)
    slow = of.cross_validate("count ~ x + g", data, method="refit", **options)
    model = fast.to_dict()["models"][0]
    assert (model["method"], model["refitted_folds"], model["status"]) == ("newton", 1, "infinite")
    assert_allclose(predictions(fast), predictions(slow), atol=1e-7)


def test_long_text_columns_get_the_same_levels_as_short_ones():
    from outfold.data.columns import to_factor

    rng = np.random.default_rng(0)
    labels = [None if n == 1 else f"level {n}" for n in rng.zipf(1.3, 60_000)]
    factor = to_factor(pl.Series(labels))
    assert factor.levels == tuple(sorted(set(labels) - {None}))
    assert factor.labels() == [label or "(missing)" for label in labels]
