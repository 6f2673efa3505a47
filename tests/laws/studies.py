"""Seeded studies of simulated rows, which together hold every feature, or every pair of features.

Set ``OUTFOLD_SEEDS`` to a number for a longer run: each seed has other data and combinations.
"""

import itertools
import os
import random
import re
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property

import numpy as np
import polars as pl
import pytest
from laws import catalogue
from numpy.testing import assert_allclose
from scipy.special import expit

import outfold as of
from outfold.study.plan import plan_study
from outfold.study.spec import StudySpec

IS_LONG_RUN = "OUTFOLD_SEEDS" in os.environ
SEEDS = range(int(os.environ.get("OUTFOLD_SEEDS", 1)))

UNITS, PERIODS, SITES = 45, 8, 12
PREDICTORS = ["x", "z", "east", "north", "kind", "site", "grade", "flag", "quote"]
_DRAWS = 400  # Combinations drawn for each gap in the cover, of which the best are tried.
_TRIES = 12
_USUAL_PAIRED_CASES = 100


@cache
def simulated(response, seed):
    """Return a panel whose ``y`` suits the response, and depends on most of its columns."""
    rng, size = np.random.default_rng(seed), UNITS * PERIODS
    unit, site, kind = np.arange(size) // PERIODS, *rng.integers([[SITES], [3]], size=(2, size))
    x, (z, east, north) = rng.uniform(1, 3, size), rng.uniform(-1, 1, (3, size))
    flag, years, trials = (
        rng.random(size) < 0.3,
        rng.uniform(0.3, 1.5, size),
        rng.integers(2, 9, size),
    )
    signal = 0.6 * (x - 2) + 0.4 * (x - 2) ** 2 + 0.4 * z + 0.3 * kind + 0.4 * east * north
    signal += 0.4 * flag + rng.normal(0, 0.3, SITES)[site] - 0.4
    mean, chance = np.exp(signal), expit(signal)
    claims, latent = rng.poisson(mean * years), signal + rng.logistic(size=size)
    responses = {
        "gaussian": (signal + rng.normal(0, 0.7, size), 0.5 * z),
        "poisson": (claims, years * np.exp(0.3 * z)),
        "tweedie": (rng.gamma(2 * claims, 50 * np.exp(0.3 * z)), 100 * years * np.exp(0.3 * z)),
        "negative_binomial": (rng.poisson(rng.gamma(2, mean * years)), 2 * years * np.exp(z)),
        "binomial": (rng.binomial(trials, chance), trials * expit(0.5 * z)),
        "two_classes": (np.where(latent > 0, "yes", "no"), expit(0.5 * z)),
        "three_classes": (np.array(["low", "mid", "top"])[np.digitize(latent, [-0.5, 0.7])], z),
    }
    y, quote = responses.get(response, (rng.gamma(6, mean / 6), np.exp(0.3 * z)))
    return pl.DataFrame(
        {
            **{"y": y, "claims": claims, "quote": quote, "x": x, "z": z},
            **{"east": east, "north": north, "flag": flag.astype(int), "grade": kind + 1},
            "kind": np.array(["a", "b", "c"])[kind],
            "site": [f"s{code}" for code in site],
            "volume": trials if response == "binomial" else years,
            "w": rng.uniform(0.5, 2, size),
            **{"unit": unit, "block": unit % 5, "fold": unit % 3},
            "period": np.arange(size) % PERIODS,
        }
    ).with_columns(pl.col(pl.Float64).round_sig_figs(8))  # So that every kind of file holds them.


@dataclass(frozen=True)
class Case:
    """A combination of features, by their names in the catalogue."""

    model: str = "glm"
    term: str = "number"
    response: str = "gaussian"
    scheme: str = "column"
    metric: str = "default"
    weights: str = "unweighted"
    gaps: str = "complete"
    seed: int = 0

    def __str__(self):
        values = ((getattr(self, field.name), field.default) for field in fields(self))
        changed = [value for value, default in values if value != default]
        return "-".join(map(str, changed)) or "simplest"

    def fitting(self):
        """Return the case with the response or folds that its model or term must have."""
        case = replace(self, response="tweedie") if self.model == "product" else self
        needs_time = case.term == "lag" and "time" not in catalogue.SCHEMES[case.scheme]
        return replace(case, scheme="rolling") if needs_time else case

    @property
    def has_exposure(self):
        return self.response in ("poisson", "tweedie", "negative_binomial", "binomial")

    @cached_property
    def data(self):
        data, rng = simulated(self.response, self.seed), np.random.default_rng([self.seed, 1])
        if self.gaps == "complete":
            return data
        return data.with_columns(
            pl.when(pl.Series(rng.random(data.height) > 0.05)).then(pl.col(name))
            for name in ("x", "z", "east", "kind", "site")
        )

    @property
    def terms(self):
        return ["z", "flag", catalogue.TERMS[self.term]]

    def model_for(self, data, terms=None):
        """Return the model, with any cap at the ninth decile of the data's response."""
        cap = data["y"].quantile(0.9) if data["y"].dtype.is_numeric() else 1
        return catalogue.model_of(self.model, " + ".join(terms or self.terms), self.response, cap)

    @property
    def options(self):
        options = {"seed": self.seed, **catalogue.SCHEMES[self.scheme]}
        if self.response not in catalogue.CLASS_RESPONSES:
            options["family"] = self.response
        if self.has_exposure:
            options["exposure"] = "volume"
        if self.metric != "default":
            options["metrics"] = [catalogue.METRIC_TEXTS[self.metric]]
        if self.weights == "weighted":
            options["weight"] = "w"
        if self.gaps != "complete":
            options["missing"] = self.gaps
        return options

    def run(self, data=None, *, terms=None, rivals=None, source=None, **options):
        """Return the study of the model, named ``m``. What is passed replaces the case's own."""
        data = self.data if data is None else data
        models = {**(rivals or {}), "m": self.model_for(data, terms)}
        return of.cross_validate(
            models, data if source is None else source, "y", **self.options | options
        )

    @cached_property
    def result(self):
        return self.run()

    @cached_property
    def draws_at_random(self):
        """Whether the seed moves its fits, in which case the order of rows or columns may too."""
        has_inner_folds = "folds=" in str(self.model_for(self.data))
        return has_inner_folds or any(
            not np.allclose(held_out(self.run(seed=seed)), held_out(self.result), rtol=1e-9)
            for seed in (101, 102, 103)
        )

    @property
    def new_rows(self):
        """Rows to predict, without a response. A forecast's are of the next period."""
        rows = simulated(self.response, self.seed).filter(pl.col("period") == 3)
        return rows.with_columns(period=pl.lit(PERIODS)).drop("y", "claims")

    def is_accepted(self):
        """Return whether outfold plans the study. Any error but a refusal is left to the test."""
        try:
            plan_study(StudySpec({"m": self.model_for(self.data)}, self.data, "y", self.options))
        except of.OutfoldError:
            return False
        except Exception:
            return True
        return True


SURVIVAL = "surv(days, y)"


@dataclass(frozen=True)
class SurvivalCase(Case):
    """A case whose ``y`` is the event at the end of so many ``days``, of which many are tied."""

    response: str = "two_classes"

    @cached_property
    def data(self):
        data, rng = super().data, np.random.default_rng([self.seed, 2])
        hazard = np.exp((data["y"] == "yes").to_numpy() + 0.5 * simulated("gamma", self.seed)["z"])
        event, lost = rng.exponential(40 / hazard.to_numpy()), rng.exponential(50, data.height)
        return data.with_columns(days=np.minimum(event, lost).round(), y=1 * (event <= lost))

    @staticmethod
    def of_time(model):
        return re.sub(r"\by ~", f"{SURVIVAL} ~", model) if isinstance(model, str) else model

    def model_for(self, data, terms=None):
        model = super().model_for(data, terms)
        if isinstance(model, str):
            return self.of_time(model)
        return type(model)(
            model.estimator if self.model == "Estimator" else model.function,
            self.of_time(model.formula),
        )

    @property
    def options(self):
        return super().options | {"at": 20}

    def run(self, data=None, *, terms=None, rivals=None, source=None, **options):
        data = self.data if data is None else data
        models = {name: self.of_time(rival) for name, rival in (rivals or {}).items()}
        models["m"], source = self.model_for(data, terms), data if source is None else source
        return of.cross_validate(models, source, SURVIVAL, **self.options | options)

    def is_accepted(self):
        try:
            plan_study(
                StudySpec({"m": self.model_for(self.data)}, self.data, SURVIVAL, self.options)
            )
        except of.OutfoldError:
            return False
        return True


def covering(features, strength, seed, **fixed):
    """Yield cases until they hold every accepted feature (strength 1) or pair of features (2)."""
    rng = random.Random(seed)
    values = [(name, value) for name in features for value in features[name]]
    wanted = [
        part for part in itertools.combinations(values, strength) if len(dict(part)) == strength
    ]
    rng.shuffle(wanted)
    uncovered, refused = set(wanted), set()

    def parts_of(case):
        return set(
            itertools.combinations([(name, getattr(case, name)) for name in features], strength)
        )

    for part in wanted:
        if part not in uncovered:
            continue
        drawn = ({name: rng.choice(features[name]) for name in features} for _ in range(_DRAWS))
        cases = [Case(**choice | dict(part) | fixed, seed=seed).fitting() for choice in drawn]
        parts = {case: parts_of(case) for case in cases}
        possible = [case for case in parts if part in parts[case] and not parts[case] & refused]
        best = sorted(possible, key=lambda case: -len(parts[case] & uncovered))
        # What is left uncovered is often what is refused, so others are tried after the best.
        tries = best[:_TRIES] + possible[:_TRIES]
        if (case := next(filter(Case.is_accepted, tries), None)) is None:
            refused.add(part)
        else:
            uncovered -= parts[case]
            yield case


FITS = {
    "model": catalogue.MODELS,
    "term": list(catalogue.TERMS),
    "response": catalogue.RESPONSES,
    "weights": ["unweighted", "weighted"],
}
ALL_FEATURES = FITS | {
    "scheme": list(catalogue.SCHEMES),
    "metric": ["default", *catalogue.METRIC_TEXTS],
    "gaps": ["complete", "drop", "fill", "keep"],
}


@cache
def paired_cases():
    """Return the cover of every pair of features, or outside the long run its first cases."""
    most = None if IS_LONG_RUN else _USUAL_PAIRED_CASES
    covers = (covering(ALL_FEATURES, 2, seed) for seed in SEEDS)
    return [case for cover in covers for case in itertools.islice(cover, most)]


@cache
def _cases(models, terms, responses):
    features = FITS | {"model": models, "term": terms, "response": responses}
    return [case for seed in SEEDS for case in covering(features, 1, seed)]


def for_every_case(*, only=None, but=(), in_turn=None):
    """Run a test on cases that hold every model, term and response to which its law applies.

    ``only`` maps a feature to the values to keep, and ``but`` lists values of any feature to leave.
    ``in_turn`` maps a second argument of the test to its values, of which each case takes the next.
    In the long run, each case takes them all.
    """
    features = FITS | (only or {})
    kept = [
        tuple(value for value in features[name] if value not in but)
        for name in ("model", "term", "response")
    ]
    cases = [case for case in _cases(*kept) if case.response in kept[2]]
    if in_turn is None:
        return pytest.mark.parametrize("case", cases, ids=str)
    ((argument, values),) = in_turn.items()
    usual = zip(cases, itertools.cycle(values))
    turns = itertools.product(cases, values) if IS_LONG_RUN else usual
    return pytest.mark.parametrize(("case", argument), list(turns), ids=str)


def summary_of(result, name="m"):
    return next(model for model in result.brief["models"] if model["name"] == name)


def held_out(result):
    """Return the held-out predictions of ``m`` by row. Several classes each get a column."""
    assert summary_of(result)["status"] != "failed", str(result)
    table = pl.DataFrame(result.predictions).sort("row", "repeat", "fold")
    return table.select(pl.col("^m(\\W.*|_.*)?$")).to_numpy().squeeze()


def assert_same(actual, expected, tolerance=1e-4):
    """Assert that they agree, to a share of the spread of what is expected."""
    expected = np.asarray(expected, dtype=float)
    spread = np.nanstd(expected) + 1e-9 * np.nanmax(np.abs(expected))
    assert_allclose(np.asarray(actual, dtype=float), expected, rtol=0, atol=10 * tolerance * spread)
