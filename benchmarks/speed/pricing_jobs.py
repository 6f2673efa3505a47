"""The models that people compare in pricing: learned terms, smooths, boosters and products."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from . import peers, tables
from .jobs import glum_matrix, rates, study
from .rows import Bound, faster, within
from .timing import Job, Rival

FACTORS = ["coverage", "sex", "fuel", "use", "fleet"]
NUMBERS = ["ageph", "power", "agec", "bm"]
PLACES = ["long", "lat", "postcode"]
COUNTS = {"family": "poisson", "exposure": "expo"}
# The peer's bases, grid of penalties or inner folds are its own, so its error differs a little.
OTHER_CHOICES = 5e-4


def policies(scale: float, *extra: str) -> pl.DataFrame:
    table = tables.public("bemtpl97.parquet", scale)
    return table.select("nclaims", "expo", "fold", *FACTORS, *NUMBERS, *extra)


def formula(term: str = "{}", *extra: str) -> str:
    """Return the base model, with each number inside ``term``."""
    return f"nclaims ~ {' + '.join([*FACTORS, *map(term.format, NUMBERS), *extra])}"


def beside_plain(
    title: str, model: str, reach: float | None, aim: float | None, scale: float = 1, **options: Any
) -> Job:
    table = policies(scale, "postcode")
    bounds = (None if limit is None else within(limit) for limit in (reach, aim))
    plain = Rival("the plain GLM", {"": study(formula(), table, **COUNTS)}, None, *bounds)
    run = study(model, table, **COUNTS | options)
    return Job(title, table, run, lambda: iter([plain]), width=60)


def tuned_lasso(scale: float = 1) -> Job:
    table = policies(scale).with_columns(pl.col("bm").cast(pl.String))

    def rivals() -> Iterator[Rival]:
        x = glum_matrix(table[NUMBERS[:3]], table[[*FACTORS, "bm"]], drop_first=False).toarray()
        settings = ["sparse, 1 thread", "sparse, parallel folds"]
        glmnet = peers.in_r("nested", settings, x=x, **rates(table, "nclaims", "expo"))
        yield Rival("`cv.glmnet` in each fold", glmnet, OTHER_CHOICES, faster(10), faster(25))

    run = study(f"lasso({formula()})", table, **COUNTS)
    return Job("A Poisson lasso tuned in each fold", table, run, rivals, width=38)


def many_levels(scale: float = 1) -> Job:
    few, many = (tables.counts(200_000 * scale, levels) for levels in (500, 5_000))
    small = {"": study("y ~ x + g", few, family="poisson")}
    rival = Rival("500 levels", small, None, within(12), within(3))
    run = study("y ~ x + g", many, family="poisson")
    return Job("Poisson GLM, 5,000 levels, 200,000 rows", many, run, lambda: iter([rival]))


def smooths(title: str, ours: str | None, theirs: str, reach: Bound, scale: float = 1) -> Job:
    table = policies(scale, *PLACES)

    def rivals() -> Iterator[Rival]:
        terms = f"{formula('s({})')}{theirs} + offset(log(expo))"
        bam = peers.bam(terms, table.with_columns(pl.format("p{}", "postcode").alias("postcode")))
        yield Rival("`mgcv::bam`", bam, OTHER_CHOICES, reach, faster(25))

    run = study(formula("s({})", *filter(None, [ours])), table, **COUNTS)
    return Job(title, table, run, rivals, width=950 if ours else 350)


def french_smooths(scale: float = 1) -> Job:
    table = tables.french(scale)
    terms = [*(f"s({name})" for name in tables.FRENCH_NUMBERS), "s(log(Density))"]
    model = f"ClaimNb ~ {' + '.join(terms + tables.FRENCH_FACTORS)}"
    run = study(model, table, family="poisson", exposure="Exposure")
    return Job("Five smooths, French motor claims", table, run, width=700)


def continuous_smooths(scale: float = 1) -> Job:
    rng, rows = np.random.default_rng(0), round(1_000_000 * scale)
    x = rng.uniform(size=(4, rows))
    y = rng.poisson(np.exp(np.sin(5 * x[0]) / 2 + (x[1] - 0.5) ** 2 + x[2] / 2 - 1))
    columns = {f"x{at}": values for at, values in enumerate(x)}
    table = pl.DataFrame({"y": y, "fold": 1 + rng.permutation(rows) % tables.FOLDS, **columns})
    run = study("y ~ s(x0) + s(x1) + s(x2) + s(x3)", table, family="poisson")
    return Job("Four smooths of continuous columns, 1,000,000 rows", table, run, width=1_500)


def random_levels(scale: float = 1) -> Job:
    table = tables.counts(100_000 * scale, round(10_000 * scale))
    run = study("y ~ x + random(g)", table, family="poisson")
    return Job("A random term of 10,000 levels, 100,000 rows", table, run)


def booster(word: str, reach: Bound, aim: Bound, scale: float = 1) -> Job:
    table = policies(scale, "long", "lat")

    def rivals() -> Iterator[Rival]:
        codes = pl.col(FACTORS).rank("dense") - 1
        x = table.select(codes, *NUMBERS, "long", "lat").to_numpy().astype(np.float64)
        if word == "lightgbm":
            from lightgbm import LGBMRegressor

            model = LGBMRegressor(objective="poisson", num_leaves=8, verbosity=-1)
        else:
            from sklearn.ensemble import HistGradientBoostingRegressor

            model = HistGradientBoostingRegressor(
                loss="poisson", max_leaf_nodes=8, early_stopping=False
            )
        data = rates(table, "nclaims", "expo")
        loop = partial(peers.plain_loop, model, x, loss=peers.poisson_deviance, **data)
        yield Rival("a hand loop on every core", {"": loop}, OTHER_CHOICES, reach, aim)

    size = (
        "n_estimators=100, num_leaves=8" if word == "lightgbm" else "max_iter=100, max_leaf_nodes=8"
    )
    run = study(f"{word}({formula('{}', 'long', 'lat')}, {size})", table, **COUNTS)
    return Job(f"`{word}`, 100 trees of 8 leaves", table, run, rivals)


def product(scale: float = 1) -> Job:
    table, size = policies(scale, "amount"), "amount ~ coverage + bm"
    count = study(formula(), table, **COUNTS)
    claims = study(size, table, family="gamma", exposure="nclaims", where="nclaims > 0")
    parts = Rival("its two parts", {"": lambda: (count(), claims())}, None, within(1.3))
    run = study(f"product({formula()}, {size})", table, family="tweedie", exposure="expo")
    return Job("Frequency times severity", table, run, lambda: iter([parts]))


JOBS: dict[str, Callable[..., Job]] = {
    "ns": partial(beside_plain, "Four `ns` terms", formula("ns({}, 4)"), 5, 2),
    "band": partial(beside_plain, "Four `band` terms", formula("band({})"), 10, 4),
    "credibility": partial(
        beside_plain, "`credibility(postcode)`", formula("{}", "credibility(postcode)"), 4, 2
    ),
    "stepwise": partial(beside_plain, "Stepwise Poisson", f"stepwise({formula()})", 12, 5),
    "theta": partial(
        beside_plain,
        "Negative binomial, theta fitted",
        formula(),
        None,
        None,
        family="negative_binomial",
    ),
    "bootstrap": partial(
        beside_plain, "200 resamples", formula(), 25, None, folds="bootstrap(200)"
    ),
    "tuned": tuned_lasso,
    "5000": many_levels,
    "smooths": partial(smooths, "Four smooths", None, "", faster(8)),
    "map": partial(
        smooths,
        "Four smooths and a map",
        "s(long, lat, k=100)",
        " + s(long, lat, k=100)",
        faster(5),
    ),
    "random": partial(
        smooths,
        "Four smooths and a random postcode",
        "random(postcode)",
        ' + s(postcode, bs="re")',
        faster(15),
    ),
    "french": french_smooths,
    "continuous": continuous_smooths,
    "random_levels": random_levels,
    "lightgbm": partial(booster, "lightgbm", faster(1.1), faster(1.5)),
    "boost": partial(booster, "boost", faster(0.6), faster(1)),
    "product": product,
}
