"""``band()`` and ``credibility()``."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_study import TABLE, changed, fitted, note, run, scored

import outfold as of

POISSON = {"family": "poisson", "exposure": "e"}


def portfolio(rows=3000, seed=0):
    """Return counts whose rate steps down at ages 25 and 60, and up in regions d, e and f."""
    rng = np.random.default_rng(seed)
    age, region, e = rng.integers(18, 80, rows), rng.integers(0, 6, rows), rng.uniform(0.2, 1, rows)
    rate = np.select([age <= 25, age <= 60], [3, 1.5], 0.6) * np.where(region > 2, 2, 1)
    columns = {"age": age, "region": np.array(list("abcdef"))[region], "e": e}
    return pl.DataFrame({**columns, "noise": rng.normal(size=rows), "n": rng.poisson(e * rate)})


PORTFOLIO = portfolio()


def bands(term, data=PORTFOLIO, rest="1", **options):
    return fitted(f"n ~ {rest} + {term}", data, **POISSON | options).choices[term]


def test_bands_find_the_steps_and_their_number():
    assert bands("band(age)") == {"bands": 3, "cuts": [25, 60]}


def test_bands_of_dates_are_named_by_dates_that_cut_accepts():
    data = PORTFOLIO.with_columns(day=pl.col("age").cast(pl.Date))
    assert bands("band(day)", data)["cuts"] == ["1970-01-26", "1970-03-02"]
    learned, fixed = (
        fitted(f"n ~ {term}", data, **POISSON)
        for term in ("band(day)", "cut(day, ['1970-01-26', '1970-03-02'])")
    )
    assert_allclose(learned.predict(data), fixed.predict(data))
    for model in (learned, fixed):
        assert model.coefficients["term"][-1].endswith("[(1970-03-02, inf]]")


def test_levels_merge_by_their_relativities():
    assert bands("band(region)", rest="age")["levels"] == [list("abc"), list("def")]


def test_bands_are_the_best_partition():
    x, y, w = (TABLE[name].to_numpy() for name in ("t", "y", "w"))

    def error(cuts):
        band = np.searchsorted(cuts, x)
        return w @ (y - (np.bincount(band, w * y) / np.bincount(band, w))[band]) ** 2

    [found] = fitted("y ~ band(t, 4, min_share=0)", weight="w").choices.values()
    assert found["cuts"] == list(min(combinations(range(11), 3), key=error))


def test_bands_follow_what_the_other_terms_leave():
    data = PORTFOLIO.with_columns(proxy=pl.col("age") + pl.col("noise"))
    assert bands("band(proxy)", data)["bands"] > 1
    assert bands("band(proxy)", data, "cut(age, [25, 60]) + region")["bands"] == 1


def test_noise_nearly_always_gets_one_band():
    tables = [portfolio(600, seed).with_columns(pl.col("region").shuffle(0)) for seed in range(10)]
    counts = [
        bands(term, data)["bands"] for data in tables for term in ("band(noise)", "band(region)")
    ]
    assert counts.count(1) >= 18


def test_each_band_holds_the_least_share_of_exposure():
    found = bands("band(age, 4, min_share=0.2)")
    shares = np.bincount(np.searchsorted(found["cuts"], PORTFOLIO["age"]), PORTFOLIO["e"])
    assert found["bands"] == 4
    assert shares.min() >= 0.2 * shares.sum()


@pytest.mark.parametrize(
    ("model", "sign"),
    [
        ("n ~ region + band(age, 8, monotone=true)", -1),
        ("n ~ region + band(age, 8, monotone=decreasing)", -1),
        ("glm(n ~ band(age, 8, monotone=decreasing), link=inverse)", -1),
        ("n ~ region + band(noise, 8, monotone=increasing)", 1),
    ],
)
def test_monotone_relativities_never_turn(model, sign):
    grid = {"age": np.arange(18, 80), "noise": np.linspace(-3, 3, 62), "region": ["a"] * 62}
    steps = sign * np.diff(fitted(model, PORTFOLIO, **POISSON).predict(grid, 1))
    assert steps.min() >= 0
    assert "noise" in model or steps.max() > 0.5


def test_no_band_is_left_without_a_claim():
    rare = PORTFOLIO.with_columns(n=(pl.int_range(3000) % 200 == 0).cast(int))
    assert fitted("n ~ band(noise, 10)", rare, **POISSON).predict(rare).min() > 0


@pytest.mark.parametrize("term", ["band(f, 2)", "band(x, 3)", "credibility(f)"])
def test_the_unit_of_the_response_changes_no_learned_term(term):
    tiny = TABLE.with_columns(pl.col("y") * 1e-14)
    expected = fitted(f"y ~ {term}").predict(TABLE)
    assert_allclose(fitted(f"y ~ {term}", tiny).predict(TABLE) * 1e14, expected)


def test_recurring_cuts_are_counted():
    counts = scored("n ~ band(age)", PORTFOLIO, **POISSON)["choice_counts"]
    assert counts["band(age) bands"] == {"3": 3}
    assert counts["band(age) cuts"]["25"] == 3
    assert sum(counts["band(age) cuts"].values()) == 6


def test_an_unseen_level_of_a_banded_factor_is_named():
    result = run("y ~ band(factor(t), 2)", changed(TABLE, "t", [0], 99))
    assert "t = 99" in note(result, "unseen_level")


def test_credibility_is_buhlmann_straub():
    y, w = TABLE["y"].to_numpy(), TABLE["w"].to_numpy() / TABLE["w"].mean()
    level = TABLE["f"].rank("dense").to_numpy().astype(int) - 1
    weights, overall = np.bincount(level, w), np.average(y, weights=w)
    means = np.bincount(level, w * y) / weights
    within = w @ (y - means[level]) ** 2 / (120 - 3)
    between = (weights @ (means - overall) ** 2 - 2 * within) / (120 - weights @ weights / 120)
    shrunk = weights / (weights + within / between) * (means - overall)
    model = fitted("y ~ credibility(f)", weight="w")
    assert model.choices["credibility(f)"]["k"] == pytest.approx(within / between)
    with_unseen = model.predict({"f": ["a", "b", "c", "new"]})
    assert_allclose(with_unseen[:3] - with_unseen[3], shrunk)
    assert model.coefficients["term"].to_list() == ["(Intercept)"]


def test_under_a_log_link_credibility_shrinks_actual_over_expected():
    rate = PORTFOLIO["n"].sum() / PORTFOLIO["e"].sum()
    actual, exposure = PORTFOLIO.filter(region="a").select("n", "e").sum().row(0)
    model = fitted("n ~ credibility(region, k=500)", PORTFOLIO, **POISSON)
    own, unseen = model.predict({"region": ["a", "new"]}, 1)
    assert own / unseen == pytest.approx((actual + 500) / (rate * exposure + 500))


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_risky_level_of_a_rare_event_is_not_overshot(link):
    level = np.arange(6000) % 30
    y = np.arange(6000) // 30 < np.where(level == 0, 60, 2)
    data = pl.DataFrame({"y": y, "level": level})
    risky, usual = fitted(f"glm(y ~ credibility(level), link={link})", data).predict(data[:2])
    assert 0.25 < risky <= 0.3
    assert usual == pytest.approx(0.01, abs=0.002)


def test_levels_that_are_alike_get_no_adjustment():
    data = pl.DataFrame({"y": np.arange(120) // 4 % 5, "f": np.arange(120) % 4})
    model = fitted("y ~ credibility(f)", data)
    assert model.choices == {"credibility(f)": {"k": None}}
    assert_allclose(model.predict(data), 2)


@pytest.mark.parametrize(("rows", "options"), [([0], {}), ([0, 1, 2], {"group": "g"})])
def test_a_flexible_model_never_sees_a_rows_own_response(rows, options):
    def training_values(data):
        seen = []
        model = of.Function(lambda X, y: seen.append(X) or len, "y ~ band(x, 3) + credibility(f)")
        fitted(model, data, **options)
        return seen[0]["credibility(f)"].to_numpy()

    base = TABLE.with_columns(y=pl.col("y") + 3 * (pl.col("f") == "a"))
    before, after = training_values(base), training_values(changed(base, "y", rows, 9.0))
    assert_allclose(after[rows], before[rows])
    assert not np.allclose(after, before)


def test_postcode_credibility_gains_what_it_should_on_the_belgian_data(public_data):
    base = "base: nclaims ~ coverage + sex + fuel + use + fleet + bm + power + agec + ageph"
    models, path = [base, "base + credibility(postcode)"], public_data / "bemtpl97.parquet"
    errors = run(models, path, family="poisson", exposure="expo", folds="column(fold)").table["cv"]
    assert errors[1] - errors[0] == pytest.approx(0.0027, abs=0.0003)


def test_a_monotone_band_takes_a_second_cut_that_gains():
    """The best free pair of cuts is not monotone, which must not hide the best monotone pair."""
    x = np.repeat(np.arange(5), 400)
    noise = np.random.default_rng(0).normal(0, 0.2, 2_000)
    data = pl.DataFrame({"x": x, "y": np.array([0, 1, 1, 6, 2])[x] + noise})
    assert fitted("y ~ band(x, monotone=increasing)", data).choices["band(x, monotone=increasing)"][
        "cuts"
    ] == [0, 2]


def test_credibility_on_claim_sizes_sees_nothing_in_shuffled_levels_and_keeps_the_balance():
    spreads = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = pl.DataFrame(
            {"f": rng.integers(0, 300, 6_000).astype(str), "y": rng.lognormal(0, 1.8, 6_000)}
        )
        prices = fitted("y ~ credibility(f)", data, family="gamma").predict(data)
        assert prices.mean() == pytest.approx(data["y"].mean(), rel=1e-3)
        spreads.append(prices.max() / np.median(prices))
    assert np.sort(spreads)[-2] < 1.05
