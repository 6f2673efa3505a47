"""Every shortcut equals refitting, cannot see held-out rows, and ignores what should not matter."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from shortcut_cases import CASES, MOVING_CASES, SCHEMES, Case, predictions, simulate

import outfold as of
from outfold.base import threads
from outfold.base.arrays import totals_by
from outfold.learners.linear import merged_rows
from outfold.solvers.matrices import design, layout
from outfold.terms.formula import Formula

seeds = st.integers(0, 10_000)
every_case = pytest.mark.parametrize("case", CASES + MOVING_CASES, ids=str)
FIXED = {"folds": "column(fold)", "weight": "w", "interval": "none"}


def assert_alike(first, second):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), [second[key] for key in first]
    if isinstance(first, list):
        for one, other in zip(first, second, strict=True):
            assert_alike(one, other)
    elif isinstance(first, float):
        assert first == pytest.approx(second, rel=1e-4, abs=1e-4)
    else:
        assert first == second


def assert_same_fit_losses(fast, slow):
    """Each fold's fit has the same loss on its training rows, and on all rows."""
    loss, known = fast.scored.study.setting.loss, 1 + fast.scored.study.folds.exhaustive
    for quick, plain in zip(fast.scored.outcomes, slow.scored.outcomes, strict=True):
        assert_allclose(quick.fit_losses(loss)[:known], plain.fit_losses(loss)[:known], rtol=1e-5)
    assert {n["code"] for n in fast.notes} == {n["code"] for n in slow.notes}


def assert_equals_refitting(case, data, options):
    fast = case.run(data, interval="none", **options)
    slow = case.run(data, interval="none", method="refit", **options)
    wanted = case.loo_method if options["folds"] == "loo" and case.loo_method else case.method
    by_name = {model["name"]: model for model in slow.to_dict()["models"]}
    for model in fast.to_dict()["models"]:
        assert model["method"] == wanted  # Otherwise refitting is compared with itself.
        assert by_name[model["name"]]["method"] == "refit"
        assert model["train"] == pytest.approx(by_name[model["name"]]["train"], rel=1e-6)
        assert_alike(model["choices"], by_name[model["name"]]["choices"])
    assert_allclose(predictions(fast), predictions(slow), atol=case.tolerance, rtol=0)
    return fast, slow


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_shortcut_predicts_what_refitting_predicts(case, scheme):
    size = 70 if scheme == "rows_out" else 150
    assert_same_fit_losses(*assert_equals_refitting(case, simulate(1, size), SCHEMES[scheme]))


@pytest.mark.slow
@pytest.mark.parametrize("case", MOVING_CASES, ids=str)
@pytest.mark.parametrize("scheme", ["repeats", "grouped", "holdout", "rolling"])
def test_folds_with_their_own_columns_predict_what_refitting_predicts(case, scheme):
    assert_same_fit_losses(*assert_equals_refitting(case, simulate(1, 300), SCHEMES[scheme]))


@pytest.mark.parametrize(
    "model", ["real ~ ns(x, 4) + s(z)", "real ~ s(x, by=h)", "real ~ band(x, 3) + ns(z, 2):h"]
)
def test_columns_with_very_many_values_are_not_rounded(model):
    assert_equals_refitting(Case(model, "gram"), simulate(1, 4_000), {"folds": 3})


@pytest.mark.slow
@settings(max_examples=60)
@given(
    seeds, st.sampled_from(CASES + MOVING_CASES), st.sampled_from(["kfold", "grouped", "rolling"])
)
def test_shortcut_equals_refitting_on_any_table(seed, case, scheme):
    assert_equals_refitting(case, simulate(seed, 200), SCHEMES[scheme])


@pytest.mark.slow
@every_case
def test_compiled_kernels_on_many_blocks_equal_plain_algebra(case, monkeypatch):
    data = simulate(2, 700)
    runs = [SCHEMES["grouped"], *([SCHEMES["groups_out"]] if case.loo_method else [])]
    runs += [{"folds": "loo"}] if case.loo_method else []
    plain = [case.run(data, interval="none", **options) for options in runs]
    monkeypatch.setattr(design, "COMPILED_FROM", 0)
    monkeypatch.setattr(design, "BLOCK_CELLS", 1)
    for options, expected in zip(runs, plain, strict=True):
        compiled = case.run(data, interval="none", **options)
        assert compiled.to_dict()["models"][0]["method"] != "refit"
        assert_allclose(predictions(compiled), predictions(expected), atol=case.tolerance / 10)


@pytest.mark.parametrize("model", ["x + z", "x + z + g + h", "ns(x, 3) + g:z"])
def test_compiled_kernels_give_coefficients_the_same_errors(model, monkeypatch):
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(size=700) for name in "xz"}
    factors = {name: rng.choice(list("abc"), 700) for name in "gh"}
    data = pl.DataFrame({"y": rng.poisson(2, 700), **numbers, **factors})

    def errors():
        summary = of.cross_validate(f"y ~ {model}", data, family="poisson", folds=3).summary
        return [line["se"] or 0 for line in summary["models"][0]["coefficients"]]

    plain = errors()
    for module in (design, layout):
        monkeypatch.setattr(module, "COMPILED_FROM", 0)
    monkeypatch.setattr(design, "BLOCK_CELLS", 1)
    assert any(plain)
    assert_allclose(errors(), plain, rtol=1e-7)


def with_other_responses(data, response, held_out):
    other = 1 - pl.col(response) if response == "event" else 3 * pl.col(response).reverse() + 1
    return data.with_columns(
        pl.when(pl.Series(held_out)).then(other).otherwise(response).alias(response)
    )


@every_case
@settings(max_examples=2)
@given(seed=seeds)
def test_held_out_responses_cannot_move_their_predictions(case, seed):
    data = simulate(seed)
    held_out = data["fold"].to_numpy() == seed % 5
    before = predictions(case.run(data, **FIXED))
    after = predictions(case.run(with_other_responses(data, case.response, held_out), **FIXED))
    assert_allclose(after[held_out], before[held_out], atol=case.tolerance, rtol=0)
    assert not np.allclose(after[~held_out], before[~held_out], atol=1e-3)


def test_a_warm_start_that_stops_early_is_caught_as_a_leak(monkeypatch):
    from outfold.solvers import newton

    monkeypatch.setattr(newton, "TOLERANCE", 1.0)
    case, data = Case("count ~ x + g", "newton", "poisson"), simulate(3)
    held_out = data["fold"].to_numpy() == 0
    before = predictions(case.run(data, **FIXED))
    after = predictions(case.run(with_other_responses(data, "count", held_out), **FIXED))
    assert not np.allclose(after[held_out], before[held_out], atol=1e-4, rtol=0)


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("value", [4.0, 1e9])
def test_one_held_out_row_cannot_move_the_others(case, value):
    data = simulate(4)
    held_out = data["fold"].to_numpy() == data["fold"][10]
    changed = data.with_columns(data["x"].scatter(10, value), data["g"].scatter(10, "new"))
    before, after = (predictions(case.run(d, **FIXED)) for d in (simulate(4), changed))
    held_out[10] = False
    assert_allclose(after[held_out], before[held_out], atol=case.tolerance, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [c for c in CASES + MOVING_CASES if "folds=" not in c.model], ids=str
)
@settings(max_examples=2)
@given(seed=seeds)
def test_row_order_level_names_units_and_weight_scale_change_nothing(case, seed):
    data = simulate(seed)
    order = np.random.default_rng(seed).permutation(len(data))
    renamed = {"a": "z", "b": "m", "u": "y", "p": "zz", "a_once": "r", "z_once": "b"}
    changed = data[order].with_columns(
        pl.col("g", "h", "rare").replace(renamed),
        pl.col("x", "sum") * 1e7,
        pl.col("z") * 1e-5,
        pl.col("w") * 1000,
    )
    before, after = (predictions(case.run(d, **FIXED)) for d in (data, changed))
    assert_allclose(after, before[order], atol=case.tolerance, rtol=0)


def with_ties(data, seed):
    """Add ``age``, whose quantiles seldom move and whose extremes are single rows, and gaps."""
    rng, size = np.random.default_rng(seed), len(data)
    age = rng.choice([1.0, 2, 3, 5, 6, 8], size, p=[0.1, 0.1, 0.45, 0.2, 0.05, 0.1])
    age[np.argsort(data["t"].to_numpy())[-2:]] = 0, 9
    gappy = pl.Series(np.where(rng.random(size) < 0.1, np.nan, rng.permutation(age)))
    return data.with_columns(age=age, gappy=gappy)


TIED_CASES = [
    Case("real ~ ns(age, 2) * h + x", "gram"),
    Case("real ~ bs(age, knots=[2.5], degree=2) + gappy", "gram"),
    Case("lasso(real ~ ns(age, 2) + gappy, penalty={0.1, 0.01})", "gram"),
    Case("count ~ ns(age, 2) + ns(log1p(gappy), 2) + g", "newton", "poisson", "years"),
    Case("ridge(event ~ ns(age, 2) + x, penalty=0.01)", "newton", "binomial"),
]


@pytest.mark.parametrize("case", TIED_CASES, ids=str)
@pytest.mark.parametrize("scheme", ["many", "groups_out"])
def test_each_fold_has_its_own_knots_and_medians(case, scheme):
    data = with_ties(simulate(1, 100), 1)
    options = SCHEMES[scheme] | {"missing": "fill"}
    assert_same_fit_losses(*assert_equals_refitting(case, data, options))


def test_sharing_knots_that_moved_is_caught(monkeypatch):
    monkeypatch.setattr(Formula, "changing_variables", lambda *_, **__: ())
    with pytest.raises(AssertionError):
        assert_equals_refitting(Case("real ~ ns(x, 4)", "gram"), simulate(1), SCHEMES["kfold"])


@pytest.mark.parametrize("gap", [1e-4, 1e-6, 3e-7, 1e-7, 3e-8, 1e-9])
@pytest.mark.parametrize("model", ["real ~ x + near", "glm(count ~ x + near, family=poisson)"])
def test_a_column_at_the_edge_of_aliasing_is_treated_as_refitting_treats_it(model, gap):
    data = simulate(1).with_columns(near=pl.col("x") + gap * pl.col("o") * 5)
    fast, slow = (of.cross_validate(model, data, method=method) for method in ("auto", "refit"))
    assert_allclose(predictions(fast), predictions(slow), atol=1e-6)


@pytest.mark.parametrize("model", ["real ~ x + g", "ridge(real ~ x + g, penalty=0.1)"])
@pytest.mark.parametrize("folds", [5, "loo"])
def test_a_response_far_from_zero_keeps_its_training_error(model, folds):
    near = simulate(1, 60)
    far = near.with_columns(pl.col("real") + 1e9)
    expected, found = (of.cross_validate(model, data, folds=folds).table for data in (near, far))
    assert_allclose(found["train", "cv"].to_numpy(), expected["train", "cv"].to_numpy(), rtol=1e-6)


@pytest.mark.parametrize("order", [1, -1], ids=["falling", "rising"])
def test_a_long_sparse_path_equals_refitting(order):
    noise = np.random.default_rng(0).normal(size=(30, 150))
    data = simulate(10).hstack([pl.Series(f"n{j}", own) for j, own in enumerate(noise)])
    terms = " + ".join(["x", "z", *data.columns[-30:]])
    penalties = ", ".join(f"{own:.4f}" for own in np.geomspace(0.6, 0.01, 30)[::order])
    case = Case(f"lasso(real ~ {terms}, penalty={{{penalties}}})", "gram")
    assert_equals_refitting(case, data, SCHEMES["repeats"])


def test_ridge_keeps_the_leverage_shortcut_only_where_it_is_exact():
    case = Case("ridge(real ~ x + z + sum, penalty={2, 0.1}, standardize=false)", "gram")
    assert_equals_refitting(case, simulate(5, 60), {"folds": "loo", "weight": "w"})
    exact = Case(case.model, "gram", loo_method="leverage")
    assert_equals_refitting(exact, simulate(5, 60), {"folds": "loo"})


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("real ~ x + I(x + z / 1e5)", {}, "nearly collinear"),
        ("real ~ credibility(g)", {"folds": "bootstrap(3)"}, "copies must count as one"),
        ("screen(real ~ x + z, keep=1)", {}, "chooses afresh in each fold"),
    ],
)
def test_a_declined_shortcut_says_why(model, options, reason):
    summary = of.cross_validate(model, simulate(6), **options).to_dict()["models"][0]
    assert summary["method"] == "refit"
    assert reason in summary["declined"][0]


@pytest.mark.parametrize("options", [{}, {"group": "id"}], ids=["rows", "groups"])
def test_approximate_leave_one_out_is_labelled_and_within_its_measured_error(options):
    data = simulate(7, 600).with_columns(pl.col("id") + 30 * (pl.int_range(600) % 7))
    case = Case("count ~ x + z + rare", "newton", "poisson", "years")
    options = {"folds": "loo", "interval": "none", **options}
    rough, exact = case.run(data, method="approximate", **options), case.run(data, **options)
    model = rough.to_dict()["models"][0]
    assert (model["method"], exact.to_dict()["models"][0]["method"]) == ("approximate", "newton")
    assert "approximate" in {note["code"] for note in rough.notes}
    errors = np.abs(predictions(rough) / predictions(exact) - 1)
    assert 0 < errors.max() <= 2 * model["approximation"]["largest_relative_error"] < 1e-2
    assert errors[:2].max() < 1e-6  # The levels seen once are doubted, and refitted.


@pytest.mark.parametrize("model", ["count ~ x + many", "count ~ ns(x, 2) + h + random(many)"])
def test_a_factor_with_very_many_levels_equals_refitting(model):
    data = simulate(8, 3_000).with_columns(many=(pl.int_range(3_000) % 160).cast(pl.String))
    assert_equals_refitting(Case(model, "newton", "poisson"), data, {"folds": 3})


@pytest.mark.parametrize("model", ["real ~ x * g", "glm(count ~ x + g + h, family=poisson)"])
def test_the_number_of_threads_changes_only_rounding(model, monkeypatch):
    data, runs = simulate(9, 200_000), []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        runs.append(predictions(of.cross_validate(model, data, interval="none")))
    assert_allclose(*runs, rtol=0, atol=1e-9)


@pytest.mark.parametrize("scale", [0, 0.6, 1, 5])
def test_a_sample_that_misleads_the_start_leaves_the_answer_alone(scale):
    # With so many rows, the first Hessians come from every tenth.
    rng, sampled = np.random.default_rng(4), np.arange(200_000) % 10 == 0
    x = rng.uniform(-1, 1, len(sampled)) * np.where(sampled, scale, 1)
    data = {"x": x, "f": rng.choice(list("abcdefghijkl"), len(x)), "y": rng.poisson(np.exp(x))}
    fast, slow = (
        of.cross_validate("y ~ x + f", data, family="poisson", folds=3, method=method)
        for method in ("auto", "refit")
    )
    model = fast.brief["models"][0]
    assert (model["method"], model["declined"]) == ("newton", [])
    assert_allclose(predictions(fast), predictions(slow), rtol=1e-7)


@pytest.mark.parametrize(
    "case",
    [
        Case("count ~ g + h", "newton", "poisson", "years"),
        Case("event ~ g * h", "newton", "binomial"),
        Case("spread ~ g + h", "newton", "negative_binomial"),
        Case("cost ~ h + credibility(g)", "newton", "tweedie(1.4)", "years"),
        Case("amount ~ h + random(g)", "newton", "gamma"),
        Case("lasso(count ~ g + h, penalty={0.1, 0.01})", "newton", "poisson", "years"),
    ],
    ids=str,
)
def test_merging_rows_at_the_same_levels_changes_no_fit(case, monkeypatch):
    data, merges = simulate(5, 600), []
    slow = case.run(data, folds=3, weight="w", method="refit")
    monkeypatch.setattr(merged_rows, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(
        merged_rows, "totals_by", lambda *parts: merges.append(1) or totals_by(*parts)
    )
    fast = case.run(data, folds=3, weight="w")
    assert merges
    assert_allclose(predictions(fast), predictions(slow), atol=case.tolerance, rtol=0)
    assert_same_fit_losses(fast, slow)


def test_a_pilot_is_as_wide_as_its_own_training_rows_allow():
    case = Case("count ~ band(x, 2) + ns(z, 2):h", "newton", "poisson")
    fast, slow = (case.run(simulate(3, 30), folds=2, method=one) for one in ("auto", "refit"))
    assert fast.brief["models"][0]["choices"] == slow.brief["models"][0]["choices"]
