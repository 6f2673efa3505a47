"""Bands, zones and round figures, with what they cost; and a product's two sets of tables."""

import pickle
from functools import cache
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from rating_engine import by_hand
from sklearn.metrics import mean_poisson_deviance
from small_study import run, simulate

import outfold as of
from outfold.final.rating_bands import best_groups

DATA = simulate(600).with_columns(
    gappy=pl.when(pl.col("g") % 7 > 0).then("z"), cost=pl.col("count") * pl.col("amount")
)
PRODUCT = "product(count ~ f + ns(t, 2) + credibility(g), cap(cost ~ h + t, at=4))"


@cache
def final(text):
    family = "tweedie" if "product" in text else "poisson"
    return run({"m": text}, DATA, family=family, exposure="e", missing="fill").refit("m")


def test_the_groups_are_the_best_of_all():
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=9), rng.exponential(size=9)

    def cost(starts):
        runs = zip(np.split(values, starts), np.split(weight, starts), strict=True)
        return sum(w @ (v - np.average(v, weights=w)) ** 2 for v, w in runs)

    assert tuple(best_groups(values, weight, 4)) == min(combinations(range(1, 9), 3), key=cost)


@pytest.mark.parametrize(
    ("terms", "choices"),
    [
        ("f + ns(t, 3)", {"bands": {"t": 4}}),
        ("x * h + I(x^2) + cut(x, [0.3])", {"bands": {"X": 4}, "round": 0.05}),
        ("gappy + f", {"bands": {"gappy": 3}}),
        ("s(x, z, k=9) + f", {"bands": {"s(x,z,k=9)": 4}, "round": 0.01}),
        ("f * h", {"round": 0.1}),
    ],
)
def test_what_the_choices_cost_is_stated(terms, choices):
    model = final(f"count ~ {terms}")
    rating = model.rating_table(**choices)
    tariff, rates = by_hand(rating, DATA), model.predict(DATA, exposure=1)
    assert 0 < np.abs(tariff / rates - 1).max() <= rating.largest_error * (1 + 1e-9)
    assert rating.balance == pytest.approx(DATA["count"].sum() / (tariff @ DATA["e"].to_numpy()))
    observed = DATA["count"] / DATA["e"]
    losses = [
        mean_poisson_deviance(observed, mu, sample_weight=DATA["e"]) for mu in (rates, tariff)
    ]
    assert rating.added_error == pytest.approx(losses[1] - losses[0])
    assert by_hand(rating, pl.DataFrame([rating.base_levels])) == pytest.approx(rating.base)

    without_rows = pickle.loads(pickle.dumps(model)).rating_table(**choices)
    assert (without_rows.base, without_rows.added_error) == (rating.base, None)
    assert without_rows.balance == pytest.approx(rating.balance, rel=0.003)


def test_a_column_has_the_same_bands_in_every_table():
    rating = final("count ~ x * h + I(x^2) + cut(x, [0.3])").rating_table(bands={"x": 4})
    ends = [set(table["x_up_to"]) for table in rating.tables.values() if "x_up_to" in table]
    assert [len(ends), len(ends[0])] == [4, 4]
    assert all(own == ends[0] for own in ends)


def test_a_band_has_its_rows_mean_relativity_and_an_interval():
    model = final("count ~ ns(t, 3)")
    rating = model.rating_table(bands={"t": 4})
    assert rating.balance == pytest.approx(1)
    table = rating.tables["ns(t, 3)"]
    widths = (table["upper"] - table["lower"]).to_numpy()
    assert ((widths > 0) == (table["relativity"] != 1).to_numpy()).all()
    each_value = model.rating_table(bands={"t": 200}).tables["ns(t, 3)"]
    assert_allclose(each_value[:, -4:], model.rating_table().tables["ns(t, 3)"][:, -4:])


@pytest.mark.parametrize("key", ["x", "x,z", ("z", "x")], ids=str)
def test_a_surface_gets_zones_from_the_lowest(key):
    table = final("count ~ s(x, z, k=9) + f").rating_table(bands={key: 4}).tables["s(x, z, k=9)"]
    zones = table.select("zone", "relativity").unique().sort("relativity")
    assert zones["zone"].to_list() == [1, 2, 3, 4]


def test_lines_are_round_and_never_rounded_to_nothing():
    rating = final("count ~ f + offset(-t)").rating_table({"t": 0}, round=0.05)
    lines = [*rating.unseen.values(), *(v for t in rating.tables.values() for v in t["relativity"])]
    assert set(lines) <= {round(0.05 * steps, 2) for steps in range(1, 200)}
    assert min(lines) == 0.05


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"bands": 8}, "as in bands="),
        ({"bands": {"tt": 3}}, "Did you mean 't'"),
        ({"bands": {"f": 2}}, r"fit band\(\)"),
        ({"bands": {"t": 0}}, "from 1 to 200"),
        ({"bands": {"t": 3, "ns(t, 3)": 4}}, "twice"),
        ({"round": 0}, "step"),
    ],
)
def test_a_choice_that_cannot_be_is_refused(choices, message):
    with pytest.raises(of.OutfoldError, match=message):
        final("count ~ f + ns(t, 3)").rating_table(**choices)


def test_a_product_has_the_tables_of_its_counts_and_of_its_sizes():
    rating = final(PRODUCT).rating_table()
    counts = final("count ~ f + ns(t, 2) + credibility(g)").predict(DATA, exposure=1)
    assert_allclose(by_hand(rating.frequency, DATA), counts)
    assert list(rating.severity.tables) == ["h", "t"]
    for whole in (rating, final(PRODUCT).rating_table(bands={"t": 3})):
        parts = by_hand(whole.frequency, DATA) * by_hand(whole.severity, DATA)
        assert_allclose(parts, by_hand(whole, DATA))
    assert final("count ~ f + ns(t, 3)").rating_table().frequency is None


def test_an_aliased_level_of_a_product_gets_its_note():
    data = DATA.with_columns(twin=pl.col("h"))
    result = run({"m": "product(count ~ h + twin, cost ~ f)"}, data, family="tweedie", exposure="e")
    (note,) = (note for note in result.summary["notes"] if note["code"] == "aliased")
    assert note["message"].startswith("'count: twin")


@pytest.mark.parametrize("steps", ["cut(age, [33])", "cut(age, [33]):town", "sqrt(age)"])
def test_every_table_of_a_column_has_the_true_weight_in_each_band(steps):
    rng = np.random.default_rng(0)
    age, town = rng.uniform(18, 80, 2000), rng.choice(["a", "b"], 2000)
    rows = pl.DataFrame({"age": age, "town": town, "n": rng.poisson(1 + (age - 50) ** 2 / 300)})
    model = of.cross_validate(
        f"n ~ poly(age, 2) + {steps}", rows, family="poisson", folds=2
    ).refit()
    for table in model.rating_table(bands={"age": 5}).tables.values():
        bands = table.group_by("age_up_to").agg(pl.col("weight").sum())
        bands = bands.sort("age_up_to", nulls_last=True)
        counts = np.bincount(np.searchsorted(bands["age_up_to"][:-1], age))
        assert bands["weight"].to_list() == pytest.approx(counts.tolist())
