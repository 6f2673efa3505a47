"""Bad input names its fault before any fit; odd input gets an answer."""

import re

import numpy as np
import polars as pl
import pytest
from small_study import TABLE, changed, note, plan, run, scored

import outfold as of
from outfold.cli import main

IDS = TABLE.with_columns(id=pl.int_range(120).cast(str))
WIDE = pl.DataFrame(np.eye(201)).rename({"column_0": "y"})


def assert_refused(words, *arguments, **options):
    with pytest.raises(of.OutfoldError, match=".*".join(map(re.escape, words.split(" ... ")))):
        plan(*arguments, **options).folds  # noqa: B018


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("", "empty"),
        ("y ~", "ends too soon"),
        ("y ~ x ~ z", "one ~"),
        ("~ x", "names the response"),
        ("y ~ amont", "no column 'amont' ... Did you mean 'amount'"),
        ("y ~ x + y", "also a predictor"),
        ("exp(y) ~ x", "its log"),
        ("log(y) ~ x", "above zero ... values ... --where 'y > 0'"),
        ("log(h) ~ x", "holds the classes"),
        ("y ~ log(x)", "log(x) is infinite or undefined ... pmax"),
        ("y ~ log10(z)", "log(z, 10)"),
        ("y ~ log(f)", "'f' holds text ('a', 'b', 'c')"),
        ("y ~ x^2", "Write I(x^2)"),
        ("y ~ 2 * x", "use I(2 * x)"),
        ("y ~ x + (1 | g)", "random(g)"),
        ("y ~ z + x > 0", "Put the condition in I()"),
        ("y ~ I(f == 'q')", "never holds 'q'"),
        ("y ~ I(f == 1)", "never holds '1'"),
        ("y ~ I(f > 1)", "holds text"),
        ("y ~ factor(t) - t", "Cannot remove t ... 'factor(t)'"),
        ("y ~ . - log(z)", "Cannot remove log(z)"),
        ("y ~ cut(x, [a])", "must be a number, not 'a'"),
        ("y ~ poly(event, 2)", "only 2 distinct values"),
        ("y ~ poly(x, 2, raw=maybe)", "true or false"),
        ("y ~ ns(x, df=3, knots=[0])", "both df and knots"),
        ("y ~ x:offset(z)", "cannot interact"),
        ("y ~ log(band(x))", "a term of its own"),
        ("y ~ band(f, monotone=true)", "no order"),
        ("y ~ __import__('os').getcwd()", "not evaluated"),
        ("y ~ exec('1')", "no function 'exec'"),
        ("glm(y ~ x, link=logit)", "does not suit"),
        ("glm(y ~ x, family=poison)", "Did you mean 'poisson'"),
        ("lasso(y ~ x, penalty=[1, 2])", "To try several"),
        ("lasso(y ~ 0 + x)", "free intercept"),
        ("tree(y ~ x, depth=2)", "Did you mean 'max_depth'"),
        ("tree(y ~ x, self=2)", "no option 'self'"),
        ("tree(y ~ x + offset(z))", "cannot honour offset(z)"),
        ("knn(y ~ x, scale=no)", "true or false"),
        ("stepwise(tree(y ~ x))", "by=cv"),
        ("screen(choose(y ~ x, y ~ z), keep=1)", "tune(screen(...))"),
        ("y ~ poly(x, {1, 1})", "twice"),
        ("y ~ poly(x, {1, {2, 3}})", "braces inside braces"),
        (["y ~ x", "count ~ x"], "same column ... 'y', 'count'"),
        (["a: y ~ x", "a: y ~ z"], "cannot be named 'a'"),
        (["y ~ x", "given(y)"], "the response itself"),
        ([], "no model"),
        (3, "not an estimator"),
        (of.Function(lambda X: X, "y ~ x"), "fit(X, y)"),
    ],
    ids=str,
)
def test_a_bad_model_is_named_with_its_remedy(model, words):
    assert_refused(words, model)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "poisson"}, "'y' must be zero or more ... values ... another family"),
        ({"family": "binomial"}, "from 0 to 1 ... --exposure"),
        ({"weight": "x"}, "'x' is negative ... values ... --where"),
        ({"weight": "f"}, "'f' holds text"),
        ({"weight": "y"}, "is the response"),
        ({"weight": np.zeros(120)}, "every weight or exposure is zero"),
        ({"weight": np.ones(3)}, "3 values ... 120 rows"),
        ({"weight": np.full(120, np.nan)}, "missing in 120 rows"),
        ({"exposure": "e"}, "needs --family"),
        ({"exposure": "e", "weight": "e", "family": "poisson"}, "two roles"),
        ({"time": "f"}, "dates or numbers"),
        ({"group": "h"}, "10 folds ... 'h' has only 2 groups ... --folds 2"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 121}, "only 120 rows"),
        ({"folds": "fold"}, "column(fold)"),
        ({"folds": "holdout(30)"}, "between 0 and 1"),
        ({"folds": "holdout(0.3, seed=-1)"}, "seed must be"),
        ({"folds": "holdout(column=f)"}, "true or false ... 'a'"),
        ({"folds": "column(f)", "group": "g"}, "splits ... groups of 'g'"),
        ({"folds": "kfold(3, stratify=exposure)", "weight": "w"}, "needs --exposure"),
        ({"folds": "rolling"}, "--time"),
        ({"folds": "rolling(min_train=12)", "time": "t"}, "nothing to score ... 12 distinct"),
        ({"folds": "rolling(every=month)", "time": "t"}, "needs dates"),
        ({"folds": "rolling(new_groups=maybe)", "time": "t"}, "true or false"),
        ({"folds": np.arange(120) % 3}, "column(NAME)"),
        ({"folds": [([0, 1], [2, 500])]}, "do not match the data's 120 rows"),
        ({"folds": [([0, 1], [1, 2])]}, "trains on held-out rows"),
        ({"folds": "loo", "repeats": 2}, "cannot apply to loo"),
        ({"loss": "pinball"}, "pinball(0.9)"),
        ({"loss": "auc"}, "auc is for classes"),
        ({"loss": lambda y, p: np.mean(y - p)}, "one loss per row"),
        ({"loss": lambda y: y}, "(observed, predicted)"),
        ({"where": "x"}, "not a condition"),
        ({"where": "x > 99"}, "No row meets"),
        ({"where": "f = 'a'"}, "Write =="),
        ({"where": "f == a"}, "put levels in quotes"),
        ({"where": "0 < x < 1"}, "with &"),
        ({"cv": 3}, "Did you mean 'folds'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_is_named_with_its_remedy(options, words):
    assert_refused(words, "y ~ x", **options)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (TABLE.head(0), "no rows"),
        (TABLE.head(1), "only 1 row"),
        (pl.DataFrame(), "no columns"),
        (changed(TABLE, "x", [7], np.inf), "'x' is infinite ... 7; values inf"),
        (TABLE.with_columns(x=None), "missing in 'x' ... --missing fill"),
        (TABLE.with_columns(y=pl.lit("a")), "1 label"),
        (TABLE.with_columns(x=pl.Series([[1]] * 120)), "'x' holds List"),
        ([[1, 2], [3]], "different lengths"),
        ({"x": [1, 2], "y": [1]}, "different lengths"),
        (None, "Cannot read data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_named_with_its_remedy(data, words):
    assert_refused(words, "y ~ x", data)


def test_exposure_is_checked_against_the_response_and_the_formula():
    poisson = {"family": "poisson", "exposure": "e"}
    zero = changed(changed(TABLE, "e", [0], 0.0), "count", [0], 2)
    assert_refused("'e' is zero where ... values 2", "count ~ x", zero, **poisson)
    assert_refused("twice", "count ~ x + offset(log(e))", **poisson)
    assert_refused("cannot take weights", "knn(count ~ x)", **poisson)
    shares = TABLE.with_columns(pl.col("e") + 1)
    assert_refused("must count trials", "event ~ x", shares, family="binomial", exposure="e")


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        ("y ~ .", IDS, "'id', which looks like an id ... '. - id'"),
        ("y ~ . + credibility(id)", IDS, "looks like an id"),
        ("screen(boost(y ~ .), keep=1)", IDS, "looks like an id"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, TABLE, "nested more than 60"),
        ("y ~ poly(x, {" + "(" * 3000 + "1" + ")" * 3000 + "..2})", TABLE, "whole numbers"),
        ("y ~ " + "x + " * 60_000 + "x", TABLE, "limit is 200,000"),
        ("y ~ " + "*".join(f"I(x + {i})" for i in range(40)), TABLE, "20,000 terms"),
        ("y ~ ns(x, 200):ns(z, 200):ns(w, 200)", TABLE, "limit"),
        ("y ~ poly(x, {1..1000000})", TABLE, "1,000,000 candidates ... coarser grid"),
        ("tune(tree(y ~ x, max_depth={1..999}, max_leaf_nodes={2..999}))", TABLE, "limit is 2,000"),
        ("tune(" * 7 + "y ~ x" + ")" * 7, TABLE, "6 wrappers deep"),
        ("best_subset(y ~ .)", WIDE, "200 terms ... stepwise() or lasso()"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_input_past_a_limit_is_refused_before_any_fit(model, data, words):
    assert_refused(words, model, data)


@pytest.mark.parametrize(
    ("content", "words"), [("", "empty"), ("y,x\n1,inf\n2,3\n3,4\n", "'x' is infinite")]
)
def test_the_command_exits_2_with_one_message(tmp_path, monkeypatch, capsys, content, words):
    (path := tmp_path / "data.csv").write_text(content)
    monkeypatch.setattr("sys.argv", ["outfold", "compare", str(path), "-m", "y ~ x"])
    with pytest.raises(SystemExit) as stop:
        main()
    said = capsys.readouterr()
    assert (stop.value.code, said.out) == (2, "")
    assert words in said.err
    assert "Traceback" not in said.err


EVERY_KIND = [
    "y ~ x + f",
    "lasso(y ~ x + f)",
    "boost(y ~ x + f, max_iter=2)",
    "stepwise(y ~ x + f)",
    "best_subset(y ~ x + f)",
    "screen(y ~ band(x) + f, keep=1)",
    "y ~ band(x, 3, monotone=true) + band(f)",
    "tree(y ~ x + credibility(f))",
]


@pytest.mark.parametrize(
    "columns",
    [{"x": 1.0, "f": pl.lit("a")}, {"x": None, "f": pl.lit(None, pl.String)}],
    ids=["constant", "all missing"],
)
def test_predictors_that_say_nothing_give_the_error_of_the_mean(columns):
    result = run(EVERY_KIND, TABLE.with_columns(**columns), missing="fill")
    assert result.table["cv"].to_list() == pytest.approx([scored("y ~ 1")["cv"]] * len(EVERY_KIND))
    assert not note(result, "fit_warning")


def test_a_constant_response_is_predicted_exactly():
    result = run(EVERY_KIND, TABLE.with_columns(y=2.0))
    assert result.table["cv"].to_list() == pytest.approx([0] * len(EVERY_KIND))
    assert not note(result, "fit_warning")


def test_three_rows_are_enough_for_every_kind_of_model():
    assert set(run(EVERY_KIND, TABLE.head(3)).table["status"]) == {"ok"}
