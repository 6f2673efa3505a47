"""gam() finds what was planted in simulated rows, and nothing else."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from rating_engine import by_hand
from scipy.special import expit, softmax

import outfold as of
from outfold.learners.gam.blocks import cross_products

ROWS = 3_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def rows(rng):
    """Return predictors, none of which has an effect yet."""
    return pl.DataFrame(
        {
            "x": rng.uniform(-2, 2, ROWS),
            "z": rng.normal(size=ROWS),
            "years": rng.integers(0, 20, ROWS),
            "kind": rng.choice(list("pqr"), ROWS),
            "idle": rng.normal(size=ROWS),
        }
    )


def fit(text, data, **options):
    return of.cross_validate({"m": text}, data, folds="holdout(0.1)", **options).refit("m")


def misfit(model, data, truth):
    return np.mean(np.square(model.predict(data) - np.asarray(truth)))


def test_it_finds_a_curve_a_jump_and_a_pair_and_ranks_them(rows, rng):
    x, z, years, kind = (rows[name].to_numpy() for name in ("x", "z", "years", "kind"))
    truth = 2 * np.sin(2 * x) + 1.5 * (years == 7) + z * ((kind == "q") - 1 / 3)
    data = rows.with_columns(y=truth + rng.normal(0, 0.5, ROWS))
    model = (result := of.cross_validate("gam(y ~ .)", data, folds=2)).refit()
    assert result.exhibit("effects").panels[0].title == "How much each term moves predictions"
    assert model.choices == {"terms": ["x", "years"], "pairs": ["z:kind"]}
    assert misfit(model, rows, truth) < 0.01
    assert model.effects["term"].unique(maintain_order=True).to_list() == ["x", "z:kind", "years"]


def test_a_pair_is_shown_without_its_main_effects(rows, rng):
    y = 3 * rows["x"] + 2 * rows["z"] + rows["x"] * rows["z"] + rng.normal(0, 0.5, ROWS)
    effects = fit("gam(y ~ x + z)", rows.with_columns(y=y)).effects
    main, pair = (effects.filter(term=term) for term in ("x", "x:z"))
    assert np.polyfit(main["value"], main["effect"], 1)[0] == pytest.approx(3, abs=0.1)
    x, z = pair["value"].to_numpy(), pair["second_value"].to_numpy()
    slopes = np.linalg.lstsq(np.c_[x * z, x, z, np.ones(len(x))], pair["effect"].to_numpy())[0]
    assert_allclose(slopes[:3], [1, 0, 0], atol=0.1)


def test_pairs_are_limited(rows, rng):
    y = pl.col("x") * (pl.col("z") + pl.col("idle") / 2) + rng.normal(size=ROWS)
    found = [fit(f"gam(y ~ ., pairs={most})", rows.with_columns(y=y)) for most in (0, 1, 2)]
    assert [model.choices["pairs"] for model in found] == [[], ["x:z"], ["x:z", "x:idle"]]


def test_a_line_costs_about_what_least_squares_does(rows, rng):
    data = rows.head(300).with_columns(y=5 * pl.col("z") + rng.normal(size=300))
    result = of.cross_validate({"gam": "gam(y ~ .)", "line": "y ~ z"}, data, folds=3)
    errors = {model["name"]: model["cv"] for model in result.to_dict()["models"]}
    assert errors["gam"] < 1.05 * errors["line"]


def test_a_line_that_rests_on_one_far_row_is_found():
    x = np.append(np.arange(39.0) ** 2, 2_700)
    model = of.GAM().fit(pl.DataFrame({"x": x}), x + 30 * np.cos(x))
    assert_allclose(model.predict(pl.DataFrame({"x": [500.0, 1_400]})), [500, 1_400], rtol=0.1)


def test_a_line_goes_on_through_a_long_tail(rng):
    x = np.append(rng.lognormal(size=990), np.linspace(40, 130, 10))
    model = of.GAM().fit(pl.DataFrame({"x": x}), x + rng.normal(size=1_000))
    assert_allclose(model.predict(pl.DataFrame({"x": x})), x, rtol=0.03, atol=0.5)


def test_a_line_in_a_very_skewed_column_reaches_a_lone_far_value_and_beyond(rng):
    x = np.append(rng.lognormal(0, 1.5, 299), 300)
    model = fit("gam(y ~ x)", pl.DataFrame({"x": x, "y": x + rng.normal(size=300)}))
    along = np.array([3.0, 20, 300, 900])
    with pytest.warns(UserWarning, match="outside its training range"):
        assert_allclose(model.predict(pl.DataFrame({"x": along})), along, rtol=0.02, atol=0.2)


def test_no_curve_bends_to_reach_one_outlier(rng):
    x, z = np.append(rng.lognormal(size=499), 60), rng.normal(size=500)
    y = z + np.append(rng.normal(size=499), 25)
    assert of.GAM().fit(pl.DataFrame({"x": x, "z": z}), y).fitted_.choices["terms"] == ["z"]


def test_nearly_all_of_hundreds_of_idle_columns_are_dropped(rng):
    data = pl.DataFrame(rng.normal(size=(400, 200)))
    y = pl.col("column_7") - pl.col("column_99") / 2 + rng.normal(size=400)
    choices = fit("gam(y ~ .)", data.with_columns(y=y)).choices
    assert choices["terms"][:2] == ["column_7", "column_99"]
    assert len(choices["terms"]) + len(choices["pairs"]) < 5


def test_wild_values_upset_no_curve_and_make_no_term(rows, rng):
    truth = rows["z"].to_numpy()
    y = truth + rng.normal(0, 0.5, ROWS)
    y[5] += 30
    data = rows.with_columns(y=y, z=rows["z"].clone().scatter([0, 1], [1e12, -1e6]))
    model = fit("gam(y ~ .)", data)
    assert model.choices == {"terms": ["z"], "pairs": []}
    assert misfit(model, rows, truth) < 0.01
    assert abs(model.predict(data.head(1))[0]) < 10


def test_a_heap_jumps_alone_and_the_rating_table_holds_it(rows, rng):
    spent = np.where(rng.random(ROWS) < 0.3, 0, rng.normal(size=ROWS))
    rate = np.exp(0.3 * spent + (spent == 0) + (rows["x"] * (rows["kind"] == "p")).to_numpy() / 2)
    data = rows.with_columns(spent=spent, y=rng.poisson(rate))
    model = fit("gam(y ~ spent + x + kind)", data, family="poisson")
    risks = pl.DataFrame({"spent": [-1e-3, 0, 1e-3], "x": 0.0, "kind": "q"})
    assert_allclose(model.predict(risks), np.exp([0, 1, 0]), rtol=0.15)
    rating, risks = model.rating_table(), pl.concat([risks, data[risks.columns].head(50)])
    assert rating.largest_error < 0.02
    assert_allclose(by_hand(rating, risks), model.predict(risks), rtol=rating.largest_error)


def test_gaps_dates_and_many_levels_have_effects_and_a_new_level_has_none(rows, rng):
    shop, day, is_gap = rng.integers(150, size=ROWS), rng.integers(700, size=ROWS), rows["idle"] > 1
    by_shop = rng.normal(size=150)
    truth = np.where(is_gap, 2, rows["x"]) + by_shop[shop] + np.sin(day / 100)
    data = rows.with_columns(
        x=pl.when(~is_gap).then("x"),
        shop=pl.format("s{}", pl.Series(shop)),
        day=date(2020, 1, 1) + pl.duration(days=pl.Series(day)),
        y=truth + rng.normal(0, 0.5, ROWS),
    )
    model = fit("gam(y ~ x + shop + day)", data)
    assert model.rows == ROWS
    assert misfit(model, data, truth) < 0.03
    with pytest.warns(UserWarning, match="shop"):
        in_a_new_shop = model.predict(data.with_columns(shop=pl.lit("new")))
    assert in_a_new_shop.mean() == pytest.approx(truth.mean(), abs=0.1)


@pytest.mark.parametrize("text", ["gam(y ~ .)", "stack(gam(y ~ .), y ~ years)"])
def test_a_dropped_column_plays_no_part_and_a_new_gap_is_average(text, rows, rng):
    rows = rows.head(500)
    y = 2 * pl.col("x") + (pl.col("kind") == "p") + rng.normal(0, 0.1, 500)
    model = fit(text, rows.with_columns(y=y))
    for idle in (None, 99.0):  # A warning would fail the test.
        changed = rows.with_columns(idle=pl.lit(idle, pl.Float64))
        assert_allclose(model.predict(changed), model.predict(rows))
    for name in ("x", "kind"):
        with pytest.warns(UserWarning, match=f"'{name}' had no gap in training"):
            predicted = model.predict(rows.with_columns(pl.when(False).then(name).alias(name)))
        assert predicted.mean() == pytest.approx(model.predict(rows).mean(), abs=0.01)


@pytest.mark.parametrize("family", ["binomial", "gamma", "tweedie", "negative_binomial"])
def test_each_family_recovers_the_mean(family, rows, rng):
    signal, years = np.sin(2 * rows["x"].to_numpy()), rng.uniform(0.5, 2, ROWS)
    mean = expit(signal) if family == "binomial" else np.exp(signal)
    y = {
        "binomial": lambda: rng.binomial(1, mean),
        "gamma": lambda: rng.gamma(2 * years, mean / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(mean * years), 1),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2 * years, mean / 2)),
    }[family]()
    exposure = {} if family == "binomial" else {"exposure": "span"}
    data = rows.with_columns(y=y, span=years)
    model = fit("gam(y ~ x + z + kind)", data, family=family, **exposure)
    predicted = model.predict(data.with_columns(span=1.0))
    assert model.choices["terms"][0] == "x"
    assert np.abs(predicted / mean - 1).mean() < 0.07


def test_several_classes_each_get_their_curves_beside_a_written_term(rows, rng):
    x, z = rows["x"].to_numpy(), rows["z"].to_numpy()
    chances = softmax([0 * x, 2 * np.sin(2 * x), z**3 / 4], axis=0).T
    y = np.array(list("abc"))[rng.multinomial(1, chances).argmax(axis=1)]
    model = fit("gam(y ~ x + idle + I(z^3))", rows.with_columns(y=y))
    assert model.choices["terms"] == ["I(z^3)", "x"]
    assert np.abs(model.predict(rows) - chances).mean() < 0.02


def test_a_perfect_predictor_is_kept(rows):
    model = fit("gam(y ~ .)", rows.with_columns(y=pl.col("kind") == "p"))
    assert model.choices == {"terms": ["kind"], "pairs": []}
    assert misfit(model, rows, rows["kind"] == "p") < 1e-3


def test_repeated_rows_of_a_group_make_no_effect(rows, rng):
    units = rows.head(200).with_row_index("unit").with_columns(y=pl.col("z") + rng.normal(size=200))
    data, text = pl.concat([units] * 15), "gam(y ~ x + z + years + kind + idle)"
    assert fit(text, data, group="unit").choices == {"terms": ["z"], "pairs": []}
    assert fit(text, data).choices["pairs"], "the control"


def test_a_few_groups_do_not_hide_an_effect(rows, rng):
    data = rows.with_columns(y=pl.col("z") + rng.normal(size=ROWS), site=pl.col("years") % 4)
    assert fit("gam(y ~ z + idle)", data, group="site").choices["terms"] == ["z"]


def test_a_monotone_curve_never_turns_back(rows, rng):
    y = pl.col("x") + (4 * pl.col("x")).sin() + pl.col("x") * pl.col("z") - pl.col("years") / 9
    data = rows.with_columns(y=y + rng.normal(0, 0.3, ROWS))
    along = pl.DataFrame({"x": np.linspace(-1.9, 1.9, 500), "z": -2.0, "years": 3})
    text = "gam(y ~ x + z + years{})"
    rising = fit(text.format(", increasing=[x], decreasing=years"), data).predict(along)
    assert np.diff(rising).min() > -1e-12
    assert np.ptp(rising) > 2
    assert np.diff(fit(text.format(""), data).predict(along)).min() < 0, "the control"


def test_written_terms_stay_and_are_allowed_for(rows, rng):
    data = rows.with_columns(near=pl.col("z") + 0.5 * pl.col("idle"))
    data = data.with_columns(y=pl.col("z") * (1 + pl.col("x")) + rng.normal(size=ROWS))
    model = fit("gam(y ~ near + s(x, z, k=16) + I(years^2))", data)
    assert model.choices["terms"] == ["s(x, z, k=16)", "I(years^2)"]
    written = fit("y ~ s(x, z, k=16) + I(years^2)", data)
    assert_allclose(model.predict(data), written.predict(data), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gam(y ~ x, pairs=-1)", "pairs must be a whole number"),
        ("gam(y ~ x, increasing=[z])", "Name one of 'x'"),
        ("gam(y ~ x, increasing=[x], decreasing=[x])", "both increasing and decreasing"),
        ("gam(y ~ x + x:z, increasing=[x])", "also in x:z"),
        ("gam(y ~ kind, increasing=[kind])", "holds text"),
        ("gam(kind ~ x, increasing=[x])", "no effect has one direction"),
        ("gam(y ~ 0 + x)", "always has an intercept"),
    ],
)
def test_bad_settings_are_refused(text, message, rows):
    with pytest.raises(of.OutfoldError, match=message):
        fit(text, rows.with_columns(y="idle"))


@pytest.mark.parametrize(("rows", "width"), [(50, 1), (20_000, 12)], ids=["by rows", "by tables"])
def test_cross_products_are_those_of_the_dense_design(rows, width, rng):
    codes, weight = rng.integers(20, size=(3, rows)).astype(np.uint8), rng.normal(size=rows)
    bases = rng.normal(size=(3, 20, width))
    dense = np.hstack([basis[of_term] for of_term, basis in zip(codes, bases, strict=True)])
    assert_allclose(cross_products(codes, bases, weight), dense.T * weight @ dense, atol=1e-8)
