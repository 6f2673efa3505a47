import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.model_selection import TimeSeriesSplit

import outfold as of
from outfold.report.exhibits.bins import Edges
from outfold.report.exhibits.catalogue import plan_exhibits, whole_piece
from outfold.report.exhibits.tabulating import HeldOutRows

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

COUNTS = {"family": "poisson", "exposure": "years"}


def of_model(result, exhibit, model):
    return result.exhibit(exhibit).table.filter(pl.col("model") == model)


def test_actual_and_expected_by_level_are_those_of_the_predictions(frequency, motor):
    by_hand = (
        motor.hstack(frequency.predictions.select("base"))
        .group_by("area")
        .agg(pl.col("claims", "base").sum() / pl.col("years").sum(), pl.col("years").sum())
        .sort("area")
    )
    table = of_model(frequency, "by_predictor", "base").filter(predictor="area")
    assert table["range"].to_list() == by_hand["area"].to_list()
    assert_allclose(table["actual", "expected", "weight"], by_hand["claims", "base", "years"])


@pytest.mark.parametrize("exhibit", ["calibration", "lift", "double_lift", "by_exposure"])
def test_bins_hold_every_row_once(frequency, motor, exhibit):
    table = of_model(frequency, exhibit, "base")
    assert table["rows"].sum() == motor.height
    assert_allclose((table["actual"] * table["weight"]).sum(), motor["claims"].sum())
    assert_allclose(
        (table["expected"] * table["weight"]).sum(), frequency.predictions["base"].sum()
    )


def test_lift_bins_hold_equal_exposure_rather_than_equal_rows(motor):
    uneven = motor.with_columns(years=pl.col("years") * pl.col("age") ** 2 / 2_000)
    result = of.cross_validate("m: claims ~ age + power", uneven, **COUNTS)
    table = result.exhibit("lift").table
    assert_allclose(table["weight"], uneven["years"].sum() / 10, rtol=0.03)
    assert table["rows"].max() > 3 * table["rows"].min()


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60), st.integers(2, 10))
def test_edges_never_split_values_that_differ_only_by_rounding(values, count):
    exact = np.array(values) / 7 + 1
    rounded = exact * (1 + 2e-16 * (np.arange(len(exact)) % 3))
    edges = Edges.even(rounded, np.ones(len(exact)), count).edges
    assert (np.searchsorted(edges, rounded) == np.searchsorted(edges, exact)).all()
    assert len(edges) < count


def test_a_tariff_keeps_its_ties_together_across_folds(motor):
    priced = motor.with_columns(tariff=pl.col("years") * 0.1 * (1 + pl.col("bonus") // 3))
    result = of.cross_validate(["claims ~ age", "t: given(tariff)"], priced, **COUNTS)
    sizes = priced.group_by(pl.col("bonus") // 3).len().sort("bonus")["len"]
    assert of_model(result, "lift", "t")["rows"].to_list() == sizes.to_list()


def test_the_lift_of_random_folds_does_not_show_a_sound_model_as_reversed():
    rng = np.random.default_rng(0)
    data = pl.DataFrame({"x": rng.choice(["a", "b"], 4_000), "y": rng.normal(size=4_000)})
    data = data.with_columns(y=pl.col("y") + 5 * (pl.col("x") == "b"))
    result = of.cross_validate("m: y ~ x", data)
    table = result.exhibit("lift").table.filter(pl.col("rows") > 300)
    # The control sorts all folds together, which splits each level by its fold's luck.
    control = result.predictions.filter(pl.col("m") < 2).group_by("m").agg(pl.mean("observed"))
    assert np.corrcoef(control["m"], control["observed"])[0, 1] < -0.9
    assert table.height <= 4
    assert_allclose(table["actual"], table["expected"], atol=0.06)


@pytest.mark.parametrize(
    "options", [{"group": "site", "folds": "loo"}, {"folds": "column(site)"}, {"time": "site"}]
)
@pytest.mark.parametrize("exhibit", ["calibration", "lift"])
def test_errors_between_sites_or_periods_are_not_ranked_away(options, exhibit):
    rng = np.random.default_rng(0)
    site, x = np.repeat(np.arange(6), 500), rng.normal(size=3_000)
    size, effect = rng.normal(size=(2, 6))[:, site]
    data = {"site": site, "x": x, "size": size, "y": x / 3 + effect + rng.normal(size=3_000)}
    result = of.cross_validate("m: y ~ x + size", data, **options)
    lowest = result.exhibit(exhibit).table.row(0, named=True)
    by_hand = result.predictions.sort("m").head(lowest["rows"])
    assert lowest["actual"] == pytest.approx(by_hand["observed"].mean())
    assert lowest["expected"] == pytest.approx(by_hand["m"].mean())


@pytest.mark.parametrize(("end", "sign"), [(0, 1), (-1, -1)])
def test_a_thin_tail_of_a_predictor_has_a_band_of_its_own(end, sign):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60_000)
    claims = rng.poisson(np.where(sign * x < -2.4, 0.6, 0.3))
    result = of.cross_validate("claims ~ x", {"x": x, "claims": claims}, family="poisson")
    table = result.exhibit("by_predictor").table
    assert table["actual_over_expected"][end] > 1.4
    assert table["lower"][end] > table["expected"][end]
    assert table["rows"].sum() == 60_000


def test_a_tail_is_not_cut_too_thin_for_an_interval(frequency):
    table = of_model(frequency, "by_predictor", "base").filter(predictor="age")
    assert table["lower"][[0, -1]].null_count() == 0


def test_the_lorenz_curve_encloses_the_gini_that_is_reported(frequency):
    for model in frequency.summary["models"]:
        curve = of_model(frequency, "lorenz", model["name"])
        area = np.trapezoid(curve["share_of_response"], curve["share_of_weight"])
        assert 1 - 2 * area == pytest.approx(model["gini"], abs=2e-3)


def test_copies_of_a_group_do_not_narrow_a_bin_s_interval(motor):
    once = motor.unique("policy", keep="first", maintain_order=True)

    def width(data, **options):
        result = of.cross_validate("power ~ fuel", data, **options)
        table = result.exhibit("by_predictor").table
        return (table["upper"] - table["lower"]).to_numpy()

    by_fuel = once.group_by("fuel").agg(pl.col("power").std() / pl.len().sqrt()).sort("fuel")
    copies = pl.concat([once] * 4)
    assert_allclose(width(once), 2 * 1.96 * by_fuel["power"], rtol=0.01)
    assert_allclose(width(copies, group="policy"), width(once), rtol=0.01)
    assert_allclose(width(once, repeats=4), width(once), rtol=0.01)
    assert_allclose(width(copies), width(once) / 2, rtol=0.01)


@pytest.mark.parametrize("options", [{"repeats": 2}, {"time": "year"}, {"folds": "holdout(0.4)"}])
def test_sums_of_separate_pieces_give_the_same_tables(motor, options):
    models = ["a: claims ~ area + age", "b: claims ~ bonus + power"]
    result = of.cross_validate(models, motor, group="policy", **COUNTS, **options)
    whole, outline = whole_piece(result.scored)
    plan = plan_exhibits(whole, result.summary, outline)

    def piece(rows):
        kept = np.isin(whole.rows, rows)
        predicted = {name: own[kept] for name, own in whole.predicted.items()}
        at = np.searchsorted(rows, whole.rows[kept])
        return HeldOutRows(whole.data.take(rows), at, whole.splits[kept], predicted)

    # The last piece is empty, as a partition can be.
    parts = [np.flatnonzero(whole.data.group % 3 == part) for part in range(4)]
    first, *others = (plan.sum(piece(rows)) for rows in parts)
    apart = plan.finish(sum(others, first))
    together = plan.finish(plan.sum(whole))
    assert list(apart) == list(together)
    assert len(together) == 8
    for name, table in together.items():
        assert_frame_equal(apart[name], table)


def test_the_worst_row_is_named_by_its_place_in_the_input(motor):
    data = motor.with_columns(
        power=motor["power"].scatter(700, 5_000), age=motor["age"].scatter(3, None)
    )
    worst = of.cross_validate("power ~ age", data, group="policy").exhibit("worst_rows").table
    assert worst.row(0, named=True) | {"predicted": 0, "share_of_loss": 0} == {
        "model": "power ~ age",
        "row": 700,
        "group": str(data["policy"][700]),
        "share_of_loss": 0,
        "observed": 5_000,
        "predicted": 0,
        "predictors": f"age {data['age'][700]}",
    }
    assert worst["share_of_loss"][0] > 0.9


def test_rolling_folds_show_what_was_trained_on(motor):
    result = of.cross_validate(
        "power ~ age", motor, time="year", folds="rolling(min_train=2, gap=1)"
    )
    table = result.exhibit("folds").table
    assert table["fold"].to_list() == ["2025", "2026"]
    assert table["train_rows"].to_list() == [(motor["year"] < y).sum() for y in (2024, 2025)]
    assert table["held_out_rows"].to_list() == [(motor["year"] == y).sum() for y in (2025, 2026)]
    assert (table["held_out_from"] > table["train_to"]).all()


def test_a_factor_with_thousands_of_levels_pools_the_small_ones(motor):
    data = motor.with_columns(pl.col("policy").cast(pl.String))
    table = of.cross_validate("power ~ credibility(policy)", data, folds=3).exhibit("by_predictor")
    assert table.table.height == 16
    assert table.table["range"][-1] == "(all others)"
    assert table.table["rows"].sum() == data.height


def test_hundreds_of_predictors_are_all_in_the_table_and_few_are_drawn():
    data = np.random.default_rng(0).normal(size=(120, 201))
    exhibit = of.cross_validate("screen(x0 ~ ., keep=200)", data, folds=2).exhibit("by_predictor")
    assert exhibit.table["predictor"].n_unique() == 200
    assert len(exhibit.panels) == 16


def test_the_complexity_curve_marks_the_minimum_and_the_one_se_choice(motor):
    result = of.cross_validate("d: claims ~ poly(age, {1..6})", motor, **COUNTS)
    table = result.exhibit("complexity").table
    assert table.filter("minimum")["model"].to_list() == [result.best]
    assert table.filter("one_se")["model"].to_list() == [result.one_se]
    drawn = [line.get_ydata().tolist() for line in result.plot().axes[0].lines]
    assert table["cv"].to_list() in drawn
    assert table["train"].to_list() in drawn


def test_an_exhibit_can_be_made_for_named_models(motor):
    models = {f"m{number}": f"power ~ poly(age, {number})" for number in range(1, 7)}
    result = of.cross_validate(models, motor)
    worst = result.table["name"].to_list()[-2:]
    table = result.exhibit("double_lift", worst).table
    assert table["sorted_by"].unique().to_list() == [" - ".join(worst)]


def test_an_exhibit_that_does_not_suit_says_what_it_needs(frequency):
    with pytest.raises(of.OutfoldError, match="needs a sweep"):
        frequency.plot("complexity")
    with pytest.raises(of.OutfoldError, match="Did you mean 'lorenz'"):
        frequency.plot("lorentz")


def test_tables_come_back_as_the_kind_of_frame_that_went_in(motor):
    pandas = pytest.importorskip("pandas")
    result = of.cross_validate("power ~ age", pandas.DataFrame(motor.to_dict(as_series=False)))
    assert all(isinstance(own.table, pandas.DataFrame) for own in result.exhibits.values())


def test_nothing_is_computed_until_it_is_asked_for(motor):
    assert {"_tables", "exhibits", "record"}.isdisjoint(
        vars(of.cross_validate("power ~ age", motor))
    )


def fails(X, y):
    raise ValueError("No.")


USUAL = "comparison folds fold_loss calibration lift by_predictor effects relativities worst_rows"
DESIGNS = {
    "classes": (
        "tree(area ~ age, max_depth=2)",
        {"folds": 3},
        "comparison folds fold_loss calibration roc precision_recall confusion effects worst_rows",
    ),
    "leave one out": (
        ["power ~ age", "power ~ 1"],
        {"folds": "loo"},
        "comparison calibration lift double_lift by_predictor effects relativities worst_rows",
    ),
    "holdout": (
        "cost ~ age",
        {"family": "tweedie", "exposure": "years", "folds": "holdout(0.5)"},
        USUAL.replace("fold_loss", "lorenz by_exposure"),
    ),
    "another library's folds": ("power ~ age", {"folds": TimeSeriesSplit(3)}, USUAL),
    "two labels": (
        "fuel ~ age",
        {"interval": "none"},
        USUAL.replace("relativities", "lorenz roc precision_recall confusion net_benefit"),
    ),
    "a failed model": (["power ~ age", fails], {"folds": 2}, USUAL),
    "only an infinite loss": (
        "claims ~ postcode",
        {"family": "poisson", "folds": 2},
        f"{USUAL} lorenz",
    ),
    "a handful of rows": (
        "power ~ age",
        {"where": "policy < 6", "folds": 2},
        "comparison folds fold_loss effects relativities worst_rows",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_gets_the_exhibits_that_suit_it(motor, design):
    models, options, expected = DESIGNS[design]
    exhibits = of.cross_validate(models, motor.head(1_200), **options).exhibits
    assert set(exhibits) == set(expected.split())
    for exhibit in exhibits.values():
        assert exhibit.table.height > 0
        assert len(exhibit.plot().axes) == max(len(exhibit.panels), 1)
