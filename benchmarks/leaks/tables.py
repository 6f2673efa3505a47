"""Honest studies, simulated and real, with features that might be mistaken for leaks."""

import os
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl


@dataclass(frozen=True)
class Case:
    """A table whose response is ``y``, with the model and the options to study it by."""

    source: str
    frame: pl.DataFrame
    terms: tuple[str, ...]
    options: dict = field(default_factory=dict)
    model: str = "glm({})"

    def arguments(self):
        formula = f"y ~ {' + '.join(self.terms)}"
        return {"models": {"m": self.model.format(formula)}, "data": self.frame, **self.options}

    def adding(self, terms=(), **columns):
        frame = self.frame.with_columns(pl.Series(name, values) for name, values in columns.items())
        return replace(self, frame=frame, terms=(*self.terms, *terms))

    def with_options(self, **options):
        return replace(self, options=self.options | options)

    @property
    def numbers(self):
        """The response, with classes as their positions."""
        y = self.frame["y"]
        return (y if y.dtype.is_numeric() else y.rank("dense") - 1).to_numpy().astype(float)


SIMULATED = ("gaussian", "poisson", "binomial", "gamma", "classes")
# Each file's response, predictors, other columns to keep, and options.
REAL = {
    "autoclaims.csv": ("PAID", "STATE CLASS GENDER AGE", "", {"family": "gamma"}),
    "prostate.csv": ("lpsa", "lcavol lweight age lbph svi lcp gleason pgg45", "", {}),
    "auto.csv": ("mpg", "weight horsepower acceleration origin", "displacement cylinders", {}),
    "lgpif.csv": ("lny", "LnCoverage lnDeduct Fire5 TypeCity TypeCounty", "PolicyNum Premium", {}),
    "datacar.parquet": (
        "numclaims",
        "veh_value veh_age gender area agecat",
        "exposure veh_body",
        {"family": "poisson", "exposure": "exposure"},
    ),
    "bemtpl97.parquet": (
        "nclaims",
        "ageph bm power agec coverage fuel long lat",
        "expo id postcode sex",
        {"family": "poisson", "exposure": "expo"},
    ),
    "fremtpl2.parquet": (
        "ClaimNb",
        "DrivAge VehAge BonusMalus VehPower VehGas Area",
        "Exposure IDpol Density Region",
        {"family": "poisson", "exposure": "Exposure"},
    ),
}


def sources():
    """Return the kinds of table: the real ones too, if OUTFOLD_DATA names their folder."""
    return (*SIMULATED, *(REAL if os.environ.get("OUTFOLD_DATA") else ()))


def draw(source, rng):
    """Return an honest study of a few hundred or thousand rows."""
    case = _real(source, rng) if source in REAL else _simulated(source, rng)
    flexible = source == "classes" or rng.random() < 0.6
    return (
        replace(case, model="boost({}, max_iter=12, learning_rate=0.3, max_bins=32)")
        if flexible
        else case
    )


@cache
def _file(name):
    path = Path(os.environ["OUTFOLD_DATA"], name)
    return (
        pl.read_parquet(path)
        if name.endswith("parquet")
        else pl.read_csv(path, infer_schema_length=None)
    )


def _real(name, rng):
    response, terms, others, options = REAL[name]
    frame = _file(name)
    if name == "lgpif.csv":  # One year, so that no policy repeats.
        frame = frame.filter(pl.col("Year") == rng.integers(2006, 2011))
    rows = rng.permutation(frame.height)[: rng.choice([1_500, 4_000])]
    frame = frame[rows].select(*terms.split(), *others.split(), y=response)
    return Case(name, frame, tuple(terms.split()), options | {"folds": 5})


def _simulated(kind, rng):
    rows, width = rng.choice([300, 1_000, 3_000]), rng.choice([3, 6, 12])
    shared = rng.choice([0, 0.5, 1]) * rng.normal(size=(rows, 1))
    x = rng.normal(size=(rows, width)) + shared
    x[:, 1] = np.round(3 * x[:, 1])
    kinds = rng.integers(0, 5, rows)
    signal = x / x.std(axis=0) @ rng.normal(size=width) + rng.normal(size=5)[kinds]
    signal += rng.choice([0, 1]) * np.abs(x[:, 0])
    signal = rng.choice([0.3, 0.7, 1.2]) * (signal - signal.mean()) / signal.std()
    columns = {f"x{j}": x[:, j] for j in range(width)} | {"kind": np.array(list("abcde"))[kinds]}
    terms, options = tuple(columns), {"folds": 5}
    if kind == "gaussian":
        y = 10 + signal + rng.standard_t(6, rows) * 0.7
    elif kind == "poisson":
        columns["years"] = rng.uniform(0.2, 1, rows).round(2)
        y = rng.poisson(rng.choice([0.3, 2]) * columns["years"] * np.exp(0.7 * signal))
        options |= {"family": "poisson", "exposure": "years"}
    elif kind == "gamma":
        y = rng.gamma(2, 500 * np.exp(0.7 * signal)).round(2)
        options |= {"family": "gamma"}
    elif kind == "binomial":
        y = (2 * signal + rng.logistic(size=rows) > rng.choice([0, 1.5])).astype(int)
        options |= {"family": "binomial"}
    else:
        y = np.array(["low", "mid", "top"])[
            np.digitize(2 * signal + rng.logistic(size=rows), [-1, 1])
        ]
    return Case(f"simulated {kind}", pl.DataFrame(columns | {"y": y}), terms, options)


def dates(order):
    """Return a date in a span of four years for each share from 0 to 1."""
    return [date(2019, 1, 1) + timedelta(int(1460 * share)) for share in order]


def _redrawn(case, effect, rng):
    """Return the study with a fresh response, on which ``effect`` truly acts."""
    family, rows = case.options.get("family"), len(effect)
    if family == "poisson":
        y = rng.poisson(
            case.frame[case.options["exposure"]].to_numpy() * np.exp(effect.clip(-4, 4))
        )
    elif family == "gamma":
        y = case.numbers * np.exp(effect / 2)
    elif family == "binomial" or case.frame["y"].dtype == pl.String:
        y = np.where(2 * effect + rng.logistic(size=rows) > 0, "yes", "no")
    else:
        y = case.numbers + effect * case.numbers.std()
    return case.adding(y=y)


def _strong_predictor(case, rng):
    x = (
        rng.normal(size=case.frame.height)
        + case.frame[case.terms[-1]].rank().to_numpy() / case.frame.height
    )
    return _redrawn(case, rng.choice([2, 4, 10]) * x, rng).adding(["driver"], driver=x)


def _strong_flag(case, rng):
    flag = (rng.random(case.frame.height) < 0.3).astype(int)
    return _redrawn(case, rng.choice([2, 10]) * (flag - 0.5), rng).adding(["flag"], flag=flag)


def _last_years_means(case, rng):
    levels = int(rng.choice([12, 40, 100]))
    sector, effects = rng.integers(0, levels, case.frame.height), rng.normal(0, 0.6, levels)
    earlier = (effects + rng.normal(0, rng.choice([0, 0.2]), levels))[sector]
    case = _redrawn(case, effects[sector], rng)
    return case.adding(["earlier"], earlier=earlier, sector=[f"S{number}" for number in sector])


def _idle_date(case, rng):
    rows = case.frame.height
    return case.adding(date=dates(rng.random(rows)), row_id=rng.permutation(rows))


def _idle_year(case, rng):
    return case.adding(["year"], year=rng.integers(2015, 2023, case.frame.height))


def _coarse_cells(case, rng):
    """Band every predictor into a few levels, and keep nothing else, as in a rating table."""
    terms = case.terms[: rng.choice([2, 4, 6])]
    bands = [(pl.col(n).rank("min") * 4 // (case.frame.height + 1)).alias(n) for n in terms]
    options = {k: v for k, v in case.options.items() if k != "exposure"}
    return replace(case, frame=case.frame.select(*bands, "y"), terms=terms, options=options)


DECOYS = {
    "as it is": lambda case, rng: case,
    "very strong predictor": _strong_predictor,
    "very strong flag": _strong_flag,
    "level means from other data": _last_years_means,
    "date without drift, row id": _idle_date,
    "year without drift": _idle_year,
    "coarse cells": _coarse_cells,
}
