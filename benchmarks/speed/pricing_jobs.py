"""The models that people compare in pricing: learned terms, smooths and products."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from . import peers, tables
from .linear_jobs import NEWTON, glum_matrix, rates
from .rows import faster, within
from .timing import Job, Rival, study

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


def beside_glum(title: str, model: str, times: float, scale: float = 1) -> Job:
    """Return a job whose yardstick is glum's plain GLM, which learns no terms."""
    table = policies(scale, "postcode")

    def rivals() -> Iterator[Rival]:
        from glum import GeneralizedLinearRegressor

        x = glum_matrix(table[NUMBERS], table[FACTORS].cast(pl.String), drop_first=True)
        plain = GeneralizedLinearRegressor(family="poisson", alpha=0)
        data = rates(table, "nclaims", "expo")
        glum = peers.fold_loop(plain, x, pool="openmp", loss=peers.poisson_deviance, **data)
        tolerance = 10 * NEWTON if model == formula() else None
        yield Rival("glum's plain GLM", glum, tolerance, faster(times))

    return Job(title, table, study(model, table, **COUNTS), rivals, width=60)


def beside_plain(
    title: str, model: str, times: float | None = None, scale: float = 1, **options: Any
) -> Job:
    """Return a job whose yardstick is outfold's own plain GLM."""
    table, target = policies(scale, "postcode"), None if times is None else within(times)
    plain = Rival("the plain GLM", {"": study(formula(), table, **COUNTS)}, None, target)
    return Job(title, table, study(model, table, **COUNTS | options), lambda: iter([plain]))


def threshold(scale: float = 1) -> Job:
    table = policies(scale).with_columns(pl.col("nclaims") > 0)
    plain = Rival("the plain GLM", {"": study(formula(), table, loss="mcc")})
    run = study(f"threshold({formula()})", table, loss="mcc")
    return Job("`threshold`, for the Matthews correlation", table, run, lambda: iter([plain]))


def tuned_lasso(scale: float = 1) -> Job:
    table = policies(scale).with_columns(pl.col("bm").cast(pl.String))

    def rivals() -> Iterator[Rival]:
        x = glum_matrix(table[NUMBERS[:3]], table[[*FACTORS, "bm"]], drop_first=False).toarray()
        settings = ["sparse, 1 thread", "sparse, parallel folds"]
        glmnet = peers.in_r("nested", settings, x=x, **rates(table, "nclaims", "expo"))
        yield Rival("`cv.glmnet` in each fold", glmnet, OTHER_CHOICES, faster(15))

    run = study(f"lasso({formula()})", table, **COUNTS)
    return Job("A Poisson lasso tuned in each fold", table, run, rivals, width=38)


def more_levels(scale: float = 1) -> Job:
    few, many = (tables.counts(200_000 * scale, levels) for levels in (500, 5_000))
    small = {"": study("y ~ x + g", few, family="poisson")}
    rival = Rival("500 levels", small, None, within(3))
    run = study("y ~ x + g", many, family="poisson")
    return Job("Poisson GLM, 5,000 levels, 200,000 rows", many, run, lambda: iter([rival]))


def smooths(title: str, ours: str | None, theirs: str, times: float, scale: float = 1) -> Job:
    table = policies(scale, *PLACES)

    def rivals() -> Iterator[Rival]:
        terms = f"{formula('s({})')}{theirs} + offset(log(expo))"
        bam = peers.bam(terms, table.with_columns(pl.format("p{}", "postcode").alias("postcode")))
        yield Rival("`mgcv::bam`", bam, OTHER_CHOICES, faster(times))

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
    columns = {f"x{j}": values for j, values in enumerate(x)}
    table = pl.DataFrame({"y": y, "fold": 1 + rng.permutation(rows) % tables.FOLDS, **columns})
    run = study("y ~ s(x0) + s(x1) + s(x2) + s(x3)", table, family="poisson")
    return Job("Four smooths of continuous columns, 1,000,000 rows", table, run, width=1_500)


def random_levels(scale: float = 1) -> Job:
    table = tables.counts(100_000 * scale, round(10_000 * scale))
    run = study("y ~ x + random(g)", table, family="poisson")
    return Job("A random term of 10,000 levels, 100,000 rows", table, run)


def two_random_terms(scale: float = 1) -> Job:
    table = tables.counts(50_000 * scale, 1_000)
    table = table.with_columns(h=pl.col("g").shuffle(seed=0))
    run = study("y ~ x + random(g) + random(h)", table, family="poisson")
    return Job("Two random terms of 1,000 levels, 50,000 rows", table, run, width=2_000)


def many_terms(scale: float = 1) -> Job:
    rng, rows = np.random.default_rng(0), round(3_000 * scale)
    x, levels = rng.uniform(size=(20, rows)), rng.integers(12, size=(10, rows))
    log_odds = np.sin(5 * x[:8]).sum(axis=0) / 3 + rng.normal(0, 0.3, 12)[levels[:4]].sum(axis=0)
    numbers = {f"x{j}": values for j, values in enumerate(x)}
    factors = {f"g{j}": codes for j, codes in enumerate(levels)}
    y, fold = rng.binomial(1, 1 / (1 + np.exp(-log_odds))), rng.permutation(rows) % tables.FOLDS
    table = pl.DataFrame({"y": y, "fold": 1 + fold, **numbers, **factors})
    terms = [*map("s({})".format, numbers), *map("random({})".format, factors)]
    run = study(f"y ~ {' + '.join(terms)}", table, family="binomial")
    return Job("Twenty smooths and ten random terms, 3,000 rows", table, run, width=310)


def product(scale: float = 1) -> Job:
    table, size = policies(scale, "amount"), "amount ~ coverage + bm"
    count = study(formula(), table, **COUNTS)
    claims = study(size, table, family="gamma", exposure="nclaims", where="nclaims > 0")
    parts = Rival("its two parts", {"": lambda: (count(), claims())}, None, within(1.3))
    run = study(f"product({formula()}, {size})", table, family="tweedie", exposure="expo")
    return Job("Frequency times severity", table, run, lambda: iter([parts]))
