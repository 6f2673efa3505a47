"""A rating table multiplies out to the model that it came from."""

import pickle
from datetime import date, time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from rating_engine import by_hand
from small_study import changed, run, simulate

import outfold as of

rng = np.random.default_rng(1)
DATA = simulate(600).with_columns(
    grade=pl.Series(rng.choice(["low", "mid", "high"], 600), dtype=pl.Enum(["low", "mid", "high"])),
    day=date(2024, 1, 1) + pl.duration(days=pl.col("g") % 10 * 30),
    flag=pl.Series(rng.random(600) < 0.3),
    code=pl.Series(rng.integers(0, 260, 600), dtype=pl.Int32),
    k=pl.Series(rng.integers(0, 7, 600)),
    gappy=pl.when(pl.col("g") % 7 > 0).then("t"),
    patchy=pl.when(pl.col("g") % 5 > 0).then("z"),
    blank=pl.when(pl.col("g") % 6 > 0).then("f"),
    cost=pl.col("count") * pl.col("amount"),
)
COUNTS = {"family": "poisson", "exposure": "e"}
COSTS = {"family": "tweedie", "exposure": "e"}


def final(model, data=DATA, **options):
    return run({"m": model}, data, **options).refit("m")


def priced(model, rating, rows):
    """Return the rates of some rows by hand, and by the model."""
    return by_hand(rating, rows), model.predict(rows, exposure=1)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("count ~ 1", COUNTS),
        ("count ~ 0 + f + t + I(t^2) + log(k + 1) + offset(log(g + 1)) + offset(0.5)", COUNTS),
        ("count ~ f * h * grade + t * h", COUNTS),
        ("count ~ ns(t, 3) + poly(k, 2) + day + flag", COUNTS),
        ("count ~ s(t, by=h) + random(code)", COUNTS),
        ("count ~ s(x, z, k=9)", COUNTS),
        ("count ~ cut(x, [-9, -0.5, 1]) * h + cut(log(z), [0.5]) + I(w >= 1) + I(k == 3)", COUNTS),
        ("count ~ band(x, 3) + band(f, 2) * h + credibility(code) + factor(k)", COUNTS),
        ("count ~ gappy + band(patchy, 2) * blank", COUNTS | {"missing": "fill"}),
        ("lasso(count ~ t + k + f * h, penalty=0.02)", COUNTS),
        ("stepwise(count ~ t + k + f + h)", COUNTS),
        ("product(count ~ f + ns(t, 2) + credibility(k), cap(cost ~ f + t, at=4))", COSTS),
        ("cap(product(count ~ f, log10(cost) ~ h), at=4)", COSTS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_tables_multiply_out_to_the_model(model, options):
    model = final(model, **options)
    rating = model.rating_table()
    assert_allclose(*priced(model, rating, DATA[::7]), rtol=1e-9)
    assert (rating.largest_error == 0) == ("s(x, z" not in model.text)
    if model.inputs.keys() == rating.base_levels.keys() and model.inputs:
        at_base = {name: [value] for name, value in rating.base_levels.items()}
        assert rating.base == pytest.approx(model.predict(at_base, exposure=1)[0], rel=1e-9)


@pytest.mark.parametrize(
    ("model", "inverse"),
    [
        ("y ~ t * f", lambda total: total),
        ("cap(amount ~ t + f, at=2)", lambda total: total),
        ("glm(event ~ t + f, family=binomial)", lambda total: 1 / (1 + np.exp(-total))),
        ("log1p(amount) ~ t + f", np.expm1),
    ],
    ids=["identity", "capped", "logit", "log1p"],
)
def test_other_links_give_effects_that_add(model, inverse):
    model = final(model)
    rating = model.rating_table()
    assert rating.tables["f"].columns == ["f", "effect", "lower", "upper", "weight"]
    assert_allclose(inverse(by_hand(rating, DATA[:50, ["t", "f"]])), model.predict(DATA[:50]))


@pytest.mark.parametrize("terms", ["x", "log(z) + s(x)", "h:pmin(x, 1)", "patchy"])
def test_the_stated_error_of_banding_holds_and_is_not_loose(terms):
    model = final(f"count ~ {terms}", missing="fill", **COUNTS)
    rating = model.rating_table()
    hand, exact = priced(model, rating, DATA)
    assert rating.largest_error / 4 < np.abs(hand / exact - 1).max() <= rating.largest_error < 0.03
    assert "largest error" in rating.notes[0]
    assert all(table.height <= 402 for table in rating.tables.values())


def test_a_surface_of_very_many_pairs_is_banded():
    data = simulate(10_500)
    model = final("count ~ x:z", data, folds=2, **COUNTS)
    rating = model.rating_table()
    assert rating.tables["x:z"].columns[:4] == ["x_above", "x_up_to", "z_above", "z_up_to"]
    hand, exact = priced(model, rating, data[:20])
    assert 0 < np.abs(hand / exact - 1).max() <= rating.largest_error


def test_bands_price_values_that_no_training_row_held():
    model = final("count ~ cut(t, [2.5, 8]) + band(x, 3)", **COUNTS)
    rating, new = model.rating_table(), pl.DataFrame({"t": [2.5, 2.6, 8, 50], "x": [-9.0, 0, 1, 9]})
    bands = rating.tables["cut(t, [2.5, 8])"]
    assert bands["t_above", "t_up_to"].rows() == [(None, 2.5), (2.5, 8), (8, None)]
    inside = DATA.filter(pl.col("t").is_between(3, 8)).group_by("t").agg(pl.sum("e"))
    assert rating.base_levels["t"] == inside.sort("e")["t"][-1]
    with pytest.warns(UserWarning, match="outside"):
        assert_allclose(*priced(model, rating, new), rtol=1e-9)


def test_the_base_is_the_heaviest_unless_chosen_and_changes_no_price():
    model = final("count ~ f * t + day + flag", **COUNTS)
    usual = model.rating_table()
    assert usual.base_levels["f"] == DATA.group_by("f").agg(pl.sum("e")).sort("e")["f"][-1]
    chosen = model.rating_table({"F": "C", "t": "4", "day": "2024-01-31", "flag": "true"})
    assert chosen.base_levels == {"f": "c", "t": 4, "day": date(2024, 1, 31), "flag": True}
    assert_allclose(priced(model, chosen, DATA[:40])[0], priced(model, usual, DATA[:40])[0])
    crossed = chosen.tables["f:t"]
    on_base = crossed.filter((pl.col("f") == "c") | (pl.col("t") == 4))
    assert_allclose(on_base["relativity"], 1)
    assert on_base.height == 14 < crossed.filter(pl.col("relativity") != 1).height


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ({"ff": "a"}, "Did you mean 'f'"),
        ({"f": "d"}, "no training row held"),
        ({"t": float("inf")}, "finite value"),
        ({"t": "old"}, "must be a plain number"),
        ({"t": None}, "held 0 to 11"),
        ({"k": 2.5}, "nearest are 2, 3"),
        ({"day": "31/01/2024"}, "must be a date"),
        ({"f": "a", "F": "b"}, "twice"),
        (["f"], "a value for each column"),
    ],
)
def test_a_base_that_cannot_be_is_refused(base, words):
    with pytest.raises(of.OutfoldError, match=words):
        final("count ~ f + t + factor(k) + day", **COUNTS).rating_table(base)


HOLED = DATA.filter(pl.col("t") != 5).with_columns(
    half=pl.col("k") / 2 + 0.25,
    deductible=pl.col("k") % 3 * 2_000,
    small=pl.col("k").cast(pl.Int8),
    clock=pl.time(pl.col("k") + 8),
)
NEW_RISKS = pl.DataFrame(
    {
        "t": [5, 5, 0, 11],
        "k": [0, 6, 3, 1],
        "half": [0.25, 0.3, 1.999, 3.25],
        "deductible": [0, 1, 2_345, 4_000],
        "day": [date(2024, 1, day) for day in (1, 2, 17, 31)],
        "clock": [time(8), time(9, 30), time(13, 59), time(14)],
        "x": [-1.0, 0.0, 0.5, 1.0],
        "z": [2.0, 1.0, 1.5, 2.5],
        "h": HOLED["h"][:4],
    }
)


@pytest.mark.parametrize(
    ("terms", "is_exact"),
    [
        ("s(t) + day", True),
        ("t * k * h", True),
        ("random(h:cut(t, [3, 6])) + credibility(h:k)", True),
        ("s(t, by=k) + random(h/k)", True),
        ("clock", False),
        ("band(t, 3) + band(half, 2) + I(half > 2)", True),
        ("half * h + log1p(deductible)", False),
        ("t * half", False),
        ("s(x, z, k=9)", False),
    ],
)
def test_every_risk_in_the_training_range_has_a_line(terms, is_exact):
    model = final(f"count ~ {terms}", HOLED, **COUNTS)
    rating = model.rating_table()
    assert (rating.largest_error == 0) == is_exact
    assert_allclose(*priced(model, rating, NEW_RISKS), rtol=rating.largest_error + 1e-9)
    assert_allclose(*priced(model, rating, HOLED[:20]), rtol=1e-9)
    for table in rating.tables.values():
        assert table["weight"].sum() == pytest.approx(HOLED["e"].sum())


def test_learned_bands_are_shown_as_bands():
    (bands,) = final("count ~ band(t, 3)", HOLED, **COUNTS).rating_table().tables.values()
    assert (bands.columns[:2], bands.height) == (["t_above", "t_up_to"], 3)


@pytest.mark.filterwarnings("ignore:.*outside its training range")
@pytest.mark.parametrize(
    "base",
    [
        {"t": 14},
        {"t": -2_000},
        {"t": 3.5},
        {"small": 130},
        {"half": 4.0},
        {"half": 0.3},
        {"x": 6.0},
        {"x": -6.0},
        {"day": date(2025, 1, 1)},
    ],
    ids=str,
)
def test_any_base_is_shown_as_given_and_priced_as_the_model_prices_it(base):
    (name,) = base
    model = final(f"count ~ {name} + h", HOLED, **COUNTS)
    rating, usual = model.rating_table(base), model.rating_table()
    assert rating.base_levels[name] == base[name]
    at_base = pl.DataFrame([rating.base_levels])
    assert_allclose(priced(model, rating, at_base), rating.base, rtol=1e-9)
    assert_allclose(*priced(model, rating, HOLED[:40]), rtol=rating.largest_error + 1e-9)
    assert rating.largest_error <= 1.01 * usual.largest_error
    assert ("beyond the training rows" in repr(rating)) == (base[name] not in (3.5, 0.3))


def test_a_base_level_is_read_as_predict_reads_it():
    data = DATA.with_columns(zone="00" + pl.col("k").cast(pl.String))
    rating = final("count ~ zone + f", data, **COUNTS).rating_table({"zone": 3, "f": " B."})
    assert rating.base_levels == {"zone": "003", "f": "b"}


@pytest.mark.parametrize(
    "model", ["cost ~ x + f", "cost ~ 1", "product(count ~ x, cost ~ z)", "cost ~ 0 + z"]
)
def test_the_balance_is_actual_over_expected_on_the_training_rows(model):
    model = final(model, weight="w", **COSTS)
    rating, weight = model.rating_table(), DATA["w"].to_numpy()
    balance = weight @ DATA["cost"].to_numpy() / (weight @ model.predict(DATA))
    assert rating.balance == pytest.approx(balance)
    assert f"{balance:.4f}" in repr(rating)


def test_a_response_that_totals_nothing_has_no_balance():
    centred = DATA.with_columns(pl.col("y") - pl.mean("y"))
    assert final("y ~ t", centred).rating_table().balance is None


@pytest.mark.parametrize("term", ["cut(gappy, [3])", "band(gappy, 2)", "patchy"])
def test_the_line_for_a_gap_has_no_band(term):
    model = final(f"count ~ {term}", missing="fill", **COUNTS)
    (name,), (table,) = model.inputs, model.rating_table().tables.values()
    assert table.filter(f"{name}_missing")[:, :2].rows() == [(None, None)]


def test_keys_are_named_and_typed_as_in_the_data_and_in_their_natural_order():
    data = DATA.with_columns(weight="k", zone="Z" + pl.col("t").cast(pl.String))
    model = final("count ~ grade + day + flag + random(code) + weight + zone:h", data, **COUNTS)
    tables = model.rating_table().tables
    for table in tables.values():
        assert table.columns[-4:] == ["relativity", "lower", "upper", "weight_"]
        assert all(table[name].dtype == data[name].dtype for name in table.columns[:-4])
        assert table["weight_"].sum() == pytest.approx(data["e"].sum())
    assert tables["grade"]["grade"].to_list() == ["low", "mid", "high"]
    assert tables["zone:h"]["zone"][::2].to_list() == [f"Z{number}" for number in range(12)]
    assert tables["random(code)"].height == data["code"].n_unique() > 200


def test_pandas_gets_pandas_with_its_numbered_categories():
    data = DATA["count", "k"].to_pandas().astype({"k": "category"})
    table = final("count ~ k", data, family="poisson").rating_table({"k": 2}).tables["k"]
    assert isinstance(table, pd.DataFrame)
    assert table.set_index("k").loc[2, "relativity"] == 1


def test_intervals_are_those_of_the_coefficients_from_any_base():
    result = run({"m": "count ~ f + t"}, DATA, group="g", level=0.9, **COUNTS)
    listed = {one["term"]: one for one in result.to_dict()["models"][0]["coefficients"]}
    rating = result.refit().rating_table({"f": "a", "t": 0})
    for term, line in (("f[c]", rating.tables["f"][2]), ("t", rating.tables["t"][1])):
        expected = [listed[term][f"relativity{end}"] for end in ("", "_lower", "_upper")]
        assert line["relativity", "lower", "upper"].row(0) == pytest.approx(expected)
    assert rating.intervals["f"] == "90% interval"
    back = result.refit().rating_table({"f": "c"}).tables["f"][0]
    assert 1 / back["upper"].item() == pytest.approx(listed["f[c]"]["relativity_lower"])


def test_a_product_has_the_uncertainty_of_its_counts_and_its_capped_sizes():
    def line(model, data, **options):
        found = final(model, data, **options).rating_table({"f": "a"}).tables["f"][1]
        return np.log(found["relativity"].item()), np.log(found["upper"] / found["lower"]).item()

    capped = pl.col("cost").clip(upper_bound=3 * pl.col("count"))
    paid = DATA.filter(pl.col("count") > 0).with_columns(capped)
    count, size = (
        line("count ~ f", DATA, **COUNTS),
        line("cost ~ f", paid, family="gamma", exposure="count"),
    )
    both = line("product(count ~ f, cap(cost ~ f, at=3))", DATA, **COSTS)
    assert both == pytest.approx((count[0] + size[0], np.hypot(count[1], size[1])), rel=1e-6)


def test_a_learned_term_has_the_range_of_the_folds_and_the_others_keep_their_intervals():
    rating = final("count ~ f + band(x, 3) + offset(log(g + 1))", **COUNTS).rating_table()
    assert list(rating.intervals.values()) == ["95% interval", "range of the folds", None]
    bands = rating.tables["band(x, 3)"]
    assert (bands["lower"] <= bands["relativity"]).all()
    assert (bands["lower"] < bands["upper"]).sum() == 2
    assert "not a confidence interval" in repr(rating).replace("\n ", "")


@pytest.mark.parametrize(
    ("term", "new"),
    [("f", "new"), ("band(f, 2)", "new"), ("credibility(f)", "new"), ("random(k)", 99)],
)
def test_what_an_unseen_level_gets_is_stated(term, new):
    model = final(f"count ~ {term}", **COUNTS)
    rating = model.rating_table()
    with pytest.warns(UserWarning, match="new level"):
        (rate,) = model.predict({name: [new] for name in model.inputs}, exposure=1)
    assert rating.base * rating.unseen[term] == pytest.approx(rate)
    assert "An unseen level gets" in repr(rating)


def test_a_level_with_no_claims_gets_zero_and_is_never_the_base():
    data = changed(DATA, "count", DATA["f"].ne("a").arg_true(), 0).with_columns(
        f=pl.when(pl.col("f") == "a").then("h").otherwise(pl.lit("none"))
    )
    model = final("count ~ f + t", data, **COUNTS)
    rating = model.rating_table()
    assert rating.tables["f"].filter(f="none")["relativity", "lower"].row(0) == (0, None)
    assert_allclose(*priced(model, rating, data[:30]), rtol=1e-9)
    with pytest.raises(of.OutfoldError, match="no finite effect at the base"):
        model.rating_table({"f": "none"})


@pytest.mark.parametrize(
    ("model", "options", "why"),
    [
        ("boost(count ~ x, max_iter=2)", COUNTS, "not a sum of terms"),
        ("given(z, rate=true)", COUNTS | {"y": "count"}, "made elsewhere"),
        ("kind ~ x", {}, "several classes"),
        ("product(count ~ f, glm(cost ~ f, family=gaussian))", COSTS, "size has no log link"),
        ("product(tree(count ~ f), cost ~ f)", COSTS, "count is not a sum of terms"),
    ],
)
def test_a_model_with_no_table_is_refused_with_the_reason(model, options, why):
    with pytest.raises(of.OutfoldError, match=f"no rating table: .*{why}"):
        final(model, **options).rating_table()


def test_a_pickled_model_keeps_its_tables_and_no_rows():
    model = final("count ~ f + band(t, 2)", pl.concat([DATA] * 20), **COUNTS)
    content = pickle.dumps(model)
    assert len(content) < 30_000
    for term, table in pickle.loads(content).rating_table().tables.items():
        assert_frame_equal(table, model.rating_table().tables[term])


def test_a_model_and_its_table_can_be_read_as_text_and_in_a_notebook():
    data = DATA.with_columns(pl.col("f").replace({"a": "<script>", "b": "\x1b[31m"}))
    model = final("count ~ f + ns(t, 3)", data, **COUNTS)
    for shown in (model, model.rating_table({"f": "c"})):
        text, html = repr(shown), shown._repr_html_()
        assert "ns(t, 3)" in text
        assert "ns(t, 3)[" not in text + html
        assert "\x1b" not in text + html
        assert "<script>" not in html
        assert "<table>" in html


def test_a_printed_table_names_the_level_of_a_gap():
    rows = {"y": [1.0, 2, 3, 4, 6, 5] * 5, "f": ["a", "b", None] * 10}
    model = of.cross_validate("y ~ f", rows, folds=2, missing="fill").refit()
    assert "\n  (missing)" in str(model.rating_table())
