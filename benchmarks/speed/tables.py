"""The jobs' tables. Each has a ``fold`` column, 1 to 10, and only columns that its job uses."""

import os
from pathlib import Path

import numpy as np
import polars as pl

FOLDS = 10
FRENCH_NUMBERS = ["VehPower", "VehAge", "DrivAge", "BonusMalus"]
FRENCH_FACTORS = ["Area", "VehBrand", "VehGas", "Region"]
BELGIAN_NUMBERS = ["ageph", "power", "agec"]
BELGIAN_FACTORS = ["coverage", "sex", "fuel", "use", "fleet", "bm", "district"]


class Unavailable(Exception):
    """A data set or a peer is not on this machine."""


def public_file(name: str) -> Path:
    path = Path(os.environ.get("OUTFOLD_DATA", "")) / name
    if not path.is_file():
        raise Unavailable(f"set OUTFOLD_DATA to a directory that holds {name}")
    return path.resolve()


def public(name: str, scale: float) -> pl.DataFrame:
    """Read a public data set, thinned or repeated to ``scale`` times its rows."""
    table = pl.read_parquet(public_file(name))
    if scale < 1:
        return table.sample(fraction=scale, seed=0)
    return pl.concat([table] * round(scale), rechunk=True)


def french(scale: float = 1) -> pl.DataFrame:
    table = public("fremtpl2.parquet", scale)
    return table.select("ClaimNb", "Exposure", "fold", "Density", *FRENCH_NUMBERS, *FRENCH_FACTORS)


def belgian(scale: float = 1) -> pl.DataFrame:
    table = public("bemtpl97.parquet", scale).with_columns(district=pl.col("postcode") // 100)
    factors = pl.col(BELGIAN_FACTORS).cast(pl.String)
    return table.select("nclaims", "expo", "fold", *BELGIAN_NUMBERS, factors)


def linear(rows: float, columns: int, correlation: float = 0) -> pl.DataFrame:
    """Simulate equally correlated normal predictors, of which the first ten drive ``y``."""
    rows, rng = round(rows), np.random.default_rng(0)
    shared = np.sqrt(correlation) * rng.standard_normal(rows)
    spread = np.sqrt(1 - correlation)
    x = {f"x{j}": rng.normal(shared, spread) for j in range(columns)}
    y = rng.normal(sum((-1) ** j / (1 + j) * x[f"x{j}"] for j in range(10)))
    return pl.DataFrame({"y": y, "fold": 1 + rng.permutation(rows) % FOLDS, **x})


def classes(rows: float, columns: int, count: int) -> pl.DataFrame:
    """Simulate ``count`` classes, coded from 0, whose log odds are linear in normal predictors."""
    table, rng = linear(rows, columns), np.random.default_rng(1)
    log_odds = table.drop("y", "fold").to_numpy() @ rng.normal(0, 0.3, (columns, count))
    return table.with_columns(y=(log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1))


def counts(rows: float, levels: int) -> pl.DataFrame:
    """Simulate Poisson counts that depend on a number ``x`` and a factor ``g``."""
    rows, rng = round(rows), np.random.default_rng(0)
    x, level = rng.standard_normal(rows), rng.integers(levels, size=rows)
    y = rng.poisson(np.exp(0.2 * x + rng.normal(0, 0.3, levels)[level]))
    table = pl.DataFrame({"y": y, "x": x, "g": level, "fold": 1 + rng.permutation(rows) % FOLDS})
    return table.with_columns(g=pl.format("g{}", "g"))
