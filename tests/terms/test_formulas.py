"""Formulas, model text and sweeps mean what they say."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from small_study import TABLE, fitted, plan, predicted

import outfold as of
from outfold.study.study import sequences
from outfold.terms.syntax import parse


def formula(*models, data=TABLE):
    return str(plan(list(models), data).learners[-1].formulas[0])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("y~x*f", "y ~ x + f + x:f"),
        ("y ~ (x + z + f)^2 - x:z", "y ~ x + z + f + x:f + z:f"),
        ("y ~ f:x + x:f + x", "y ~ x + f:x"),
        ("y ~ f/x", "y ~ f + f:x"),
        ("y ~ x - 1", "y ~ 0 + x"),
        ("y ~ 0 + x + 1", "y ~ x"),
        ("Y ~ C(T) + I(x**2)", "y ~ factor(t) + I(x^2)"),
        ("y ~ offset(z) + cut(x, c(-Inf, 0))", "y ~ cut(x, [-Inf, 0]) + offset(z)"),
    ],
)
def test_terms_expand_as_in_r(typed, meant):
    assert formula(typed) == meant


def test_an_earlier_name_stands_for_its_formula():
    assert formula("base: y ~ x + z", "base - x + band(x)") == "y ~ z + band(x)"
    assert formula("base: tree(y ~ x + z)", "lasso(base:f)") == "y ~ x:f + z:f"
    assert formula("x: y ~ z", "y ~ x") == "y ~ x"


def test_integer_powers_neither_overflow_nor_mean_xor():
    data = TABLE.with_columns(big=pl.col("t") * 10**6, fourth=pl.col("t") ** 4)
    assert_allclose(predicted("y ~ I(big^4)", data), predicted("y ~ fourth", data))


def test_a_date_is_a_number_of_days():
    data = TABLE.with_columns(day=(pl.col("t") + 19_000).cast(pl.Date))
    slopes = [fitted(f"y ~ {name}", data).coefficients["estimate"][1] for name in ("day", "t")]
    assert slopes[0] == pytest.approx(slopes[1])


def test_knots_come_from_the_training_rows():
    train, held = TABLE.filter(pl.col("fold") != 0), TABLE["fold"].to_numpy() == 0
    expected = fitted("y ~ ns(x, 5)", train).predict(TABLE)[held]
    assert_allclose(predicted("y ~ ns(x, 5)", folds="column(fold)")[held], expected)


@pytest.mark.parametrize(
    ("text", "constructor"),
    [
        ("glm(amount ~ x, family=gamma, link=inverse)", of.GLM("amount ~ x", "gamma", "inverse")),
        ("ridge(y ~ x + f, penalty=0.5)", of.Ridge("y ~ x + f", 0.5)),
        ("knn(y ~ x, k=3)", of.KNN("y ~ x", k=3)),
        ("tune(screen(y ~ x + z, keep={1, 2}))", of.Tune(of.Screen("y ~ x + z", {1, 2}))),
    ],
)
def test_text_is_a_spelling_of_the_constructor(text, constructor):
    assert repr(constructor) == text
    assert_allclose(predicted(text), predicted(constructor))


@pytest.mark.parametrize(
    ("model", "simplest_first"),
    [
        ("y ~ poly(x, {3..1})", ["1", "2", "3"]),
        ("lasso(y ~ x, penalty={1e-2, 1, 0.10})", ["1", "0.10", "1e-2"]),
        ("glm(count ~ x, family=tweedie({1.2, 1.5}))", ["1.2", "1.5"]),
        ("knn(y ~ x, k={1, 9})", ["9", "1"]),
        ("y ~ {z, x, x + z}", ["z", "x", "x + z"]),
        (of.Tree("y ~ x", max_depth={None, 4, 2}), ["2", "4", "none"]),
        (of.Tree("y ~ x", max_features={"sqrt", 1}), ["1", "sqrt"]),
        (of.Ridge("y ~ x", of.Sweep(2.0**power for power in range(2))), ["2.0", "1.0"]),
        (of.Ridge("y ~ x", of.Sweep(np.array([1, 10]))), ["10", "1"]),
    ],
    ids=str,
)
def test_a_sweep_is_named_as_typed_and_ordered_by_complexity(model, simplest_first):
    study = plan({"m": model})
    names = [study.candidates[place].name for place in sequences(study)["m"]]
    assert names == [f"m[{value}]" for value in simplest_first]


def test_two_sweeps_make_a_grid_without_an_order():
    study = plan("m: y ~ poly(x, {1, 2}) + poly(z, {1..3})")
    assert (len(study.candidates), sequences(study)) == (6, {})


ATOMS = st.sampled_from(
    ["x", "f", "t", "`z`", ".", "0", "1", "2.5", "'a'", "true", "[1, a]", "{1, 2}"]
)
OPERATORS = st.sampled_from(["+", "-", "*", ":", "/", "^", "==", "<", "&", "|", "in", ","])
FUNCTIONS = st.sampled_from(
    ["", "I", "log", "poly", "ns", "cut", "factor", "pmin", "band", "offset"]
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, OPERATORS, inner)
        | st.builds("{}({})".format, FUNCTIONS, inner)
        | st.builds("{}{}".format, st.sampled_from("-!"), inner)
    ),
    max_leaves=5,
)


NUMBERS = st.recursive(
    st.sampled_from(["x", "`z`", "t"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner | st.just("2.5"))
        | st.builds("{}({})".format, st.sampled_from(["abs", "-"]), inner)
        | st.builds("pmin({}, 1)".format, inner)
    ),
    max_leaves=3,
)
VARIABLES = st.sampled_from(["x", "f", "`z`", "factor(t)", "poly(x, 2)", "ns(z, 3)"]) | st.builds(
    str.format, st.sampled_from(["I({})", "I({} > 0)", "cut({}, [0, 1])", "scale({})"]), NUMBERS
)
VALID = st.recursive(
    VARIABLES,
    lambda inner: st.builds("({}) {} ({})".format, inner, st.sampled_from("+*:"), inner),
    max_leaves=3,
)


def assert_fits_and_prints_as_it_reads(right):
    tree = parse(f"y ~ {right}")
    assert parse(str(tree)) == tree
    data = TABLE.select("x", "z", "f", "t", "y")
    assert np.isfinite(fitted(f"m: y ~ {right}", data).predict(data)).all()


@settings(max_examples=100)
@given(VALID)
def test_a_valid_formula_is_fitted_and_prints_as_it_reads(right):
    assert_fits_and_prints_as_it_reads(right)


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_any_other_text_is_fitted_too_or_refused_with_a_sentence(right):
    try:
        assert_fits_and_prints_as_it_reads(right)
    except of.OutfoldError as error:
        refusal = str(error)
    else:
        return
    assert refusal.rstrip().endswith((".", "?", "^"))


def test_without_an_intercept_a_condition_fits_its_false_rows_too():
    without, usual = (fitted(f"y ~ {start} + I(x > 0) * w").predict(TABLE) for start in "01")
    assert_allclose(without, usual)
