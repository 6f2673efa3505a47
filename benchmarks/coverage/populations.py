"""Tables that stand for a whole population, so that any fit's true error can be computed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

MOST_ROWS = 20_000


def columns(x, **others):
    return {f"x{j}": column for j, column in enumerate(x.T)} | others


@dataclass(frozen=True)
class Rows:
    """Samples are ``size`` rows, drawn with replacement."""

    make: Callable[[], pl.DataFrame]
    size: int

    @cached_property
    def table(self):
        return self.make()

    def draw(self, rng):
        """Return a sample, and the rows on which its fits are judged."""
        return self.table[rng.integers(0, len(self.table), self.size)], self.table


class Groups(Rows):
    """Samples are ``size`` whole groups. One that is drawn twice counts as two."""

    @cached_property
    def members(self):
        by_group = self.table.with_row_index().group_by("group", maintain_order=True).agg("index")
        return [rows.to_numpy() for rows in by_group["index"]]

    def draw(self, rng):
        drawn = [self.members[at] for at in rng.integers(0, len(self.members), self.size)]
        group = np.repeat(np.arange(self.size), [len(rows) for rows in drawn])
        return self.table[np.concatenate(drawn)].with_columns(group=group), self.table


class Stretches(Rows):
    """Samples are ``size`` consecutive times, judged on half as many that follow."""

    def draw(self, rng):
        start = int(rng.integers(0, len(self.table) - self.size * 3 // 2 + 1))
        sample = self.table.slice(start, self.size).with_columns(time=np.arange(self.size))
        return sample, self.table.slice(start + self.size, self.size // 2)


@dataclass(frozen=True)
class Autoregressive(Rows):
    """Simulated rows in time order, whose ``noise`` has this lag-one ``correlation``."""

    correlation: float

    def draw(self, rng):
        sample, judged = super().draw(rng)
        shocks = sample["noise"].to_numpy() * np.sqrt(1 - self.correlation**2)
        shocks[0] = sample["noise"][0]
        noise = lfilter([1], [1, -self.correlation], shocks)
        y = sample["y"] - sample["noise"] + pl.Series(noise)
        return sample.with_columns(y=y, time=np.arange(self.size)), judged


def censored(rate):
    """Simulate times to an event, censored at this rate. ``y`` is the true outcome by time 1."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((MOST_ROWS, 5))
    event = rng.exponential(2 * np.exp(-x @ [0.6, 0.4, 0.3, 0.2, 0.15]))
    lost = rng.exponential(1 / rate, MOST_ROWS)
    return pl.DataFrame(
        columns(x, y=1.0 * (event <= 1), t=np.minimum(event, lost), d=event <= lost)
    )


def linear(slopes, tails=None):
    """Simulate normal predictors, and noise of variance 1: normal, or Student's with ``tails``."""
    rng, size = np.random.default_rng(0), MOST_ROWS * (5 if tails else 1)
    x = rng.normal(size=(size, len(slopes)))
    noise = rng.standard_t(tails, size) * np.sqrt(1 - 2 / tails) if tails else rng.normal(size=size)
    return pl.DataFrame(columns(x, y=x @ slopes + noise, noise=noise))


def clustered(slopes, spread):
    """Simulate groups of lognormal size that share half the variance of every column."""
    rng = np.random.default_rng(0)
    sizes = np.ceil(10 * rng.lognormal(-(spread**2) / 2, spread, MOST_ROWS // 5)).astype(int)
    group = np.repeat(np.arange(len(sizes)), sizes)
    shared = rng.normal(size=(len(sizes), len(slopes) + 1))[group]
    values = (shared + rng.normal(size=shared.shape)) / np.sqrt(2)
    x, noise = values[:, :-1], values[:, -1]
    return pl.DataFrame(columns(x, y=x @ slopes + noise, group=group))


@cache
def real(name):
    """Return a public table, thinned to ``MOST_ROWS``."""
    path = Path(os.environ["OUTFOLD_DATA"], name)
    is_text = path.suffix == ".csv"
    table = pl.read_csv(path, infer_schema_length=None) if is_text else pl.read_parquet(path)
    return table.sample(MOST_ROWS, seed=0) if len(table) > MOST_ROWS else table


def belgian(response):
    """Return Belgian motor policies, with the ``response`` as y."""
    return real("bemtpl97.parquet").with_columns(y=response, group="postcode")


def french():
    return real("fremtpl2.parquet").with_columns(y="ClaimNb")


def car_values():
    table = real("datacar.parquet")
    body = pl.col("veh_body")
    common = pl.when(body.is_in(["SEDAN", "HBACK", "STNWG"])).then(body).otherwise(pl.lit("OTHER"))
    return table.with_columns(y="veh_value", veh_body=common)


def fuel_economy():
    return real("auto.csv").with_columns(y="mpg")


def claim_sizes():
    return real("autoclaims.csv").with_columns(y="PAID")


def property_policies():
    return real("lgpif.csv").with_columns(y=(pl.col("Freq") > 0).cast(int), group="PolicyNum")


def series(name):
    """Return a series that ships with statsmodels as y, beside its last three values."""
    from statsmodels import datasets

    table = getattr(datasets, name).load_pandas().data
    if name == "co2":
        values = np.diff(table["co2"].interpolate())
    else:
        values = table.drop(columns="YEAR").to_numpy().ravel()
    lags = {f"lag{lag}": pl.col("y").shift(lag) for lag in (1, 2, 3)}
    return pl.DataFrame({"y": values}).with_columns(**lags).drop_nulls()
