"""Simulated tables, and the models that each shortcut must get right on them."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

import outfold as of


def simulate(seed, size=150):
    rng = np.random.default_rng(seed)
    x, z, years = rng.normal(size=size), rng.uniform(1, 3, size), rng.uniform(0.3, 1, size)
    g, h = rng.integers(0, 4, size), rng.integers(0, 3, size)
    rare = rng.choice(["p", "q"], size).astype("U8")
    rare[:2] = "a_once", "z_once"
    signal = 0.3 * x + 0.2 * z + 0.15 * g - 0.1 * h
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "sum": x + 2 * z,
            "g": np.array(list("abcd"))[g],
            "h": np.array(list("uvw"))[h],
            "rare": rare,
            "o": rng.normal(0, 0.2, size),
            "w": rng.uniform(0.2, 3, size),
            "years": years,
            "id": rng.integers(0, 30, size),
            "t": rng.integers(0, 8, size),
            "fold": rng.permutation(size) % 5,
            "real": signal + rng.normal(size=size),
            "count": rng.poisson(4 * years * np.exp(signal)) + (np.arange(size) < 2),
            "amount": rng.gamma(6, (3 + signal) / 6),
            "cost": rng.gamma(2.0 * rng.poisson(np.exp(signal)), 1.0),
            "event": (rng.random(size) < 1 / (1 + np.exp(0.5 - signal))).astype(int),
            "spread": rng.poisson(rng.gamma(2, 2 * years * np.exp(signal))),
        }
    )


@dataclass(frozen=True)
class Case:
    model: str
    method: str
    family: str = "gaussian"
    exposure: str | None = None
    loo_method: str | None = None

    def __str__(self):
        return f"{self.family}:{self.model}"

    @property
    def response(self):
        return next(
            y for y in ("real", "count", "amount", "cost", "event", "spread") if y in self.model
        )

    @property
    def tolerance(self):
        if re.search(r"\b(s|random)\(", self.model):
            return 1e-4  # REML's criterion is flat at its optimum.
        return 1e-8 if self.method == "gram" else 1e-6

    def run(self, data, **options):
        model = {"m": self.model}
        return of.cross_validate(model, data, family=self.family, exposure=self.exposure, **options)


def least_squares(model):
    return Case(model, "gram", loo_method="leverage")


CASES = [
    least_squares("real ~ x + z + g + offset(o)"),
    least_squares("real ~ poly(x, 3) * h + scale(z)"),
    least_squares("real ~ x + z + sum + rare"),
    least_squares("real ~ g * h + x:g"),
    least_squares("real ~ 0 + g + x"),
    Case("log(amount) ~ x + g", "gram"),
    Case("lasso(real ~ x + z + g + rare, penalty={0.2, 0.05, 0.002})", "gram"),
    Case("elastic_net(real ~ x + z + sum + g:h, penalty={0.1, 0.01})", "gram"),
    Case("ridge(real ~ x + sum + z + rare + offset(o), penalty={1, 0.01})", "gram"),
    Case("stepwise(real ~ x * g + z + h, direction=both)", "gram"),
    Case("best_subset(real ~ x + z + o + g + h, size={1, 3})", "gram"),
    Case("count ~ x + z + sum + rare", "newton", "poisson", "years"),
    Case("count ~ x * g + offset(o)", "newton", "poisson"),
    Case("glm(count ~ x + h, link=sqrt)", "newton", "poisson", "years"),
    Case("count ~ x + g", "newton", "negative_binomial(3)", "years"),
    Case("cost ~ x + g", "newton", "tweedie(1.4)", "years"),
    Case("amount ~ poly(x, 2) + rare", "newton", "gamma"),
    Case("glm(amount ~ x + h, link=inverse)", "newton", "gamma"),
    Case("glm(amount ~ x + h, link=identity)", "newton", "gamma"),
    Case("amount ~ x + h", "newton", "inverse_gaussian"),
    Case("glm(amount ~ x + h, link=log)", "newton"),
    Case("event ~ x + z + h", "newton", "binomial"),
    Case("glm(event ~ x + h + offset(o), link=probit)", "newton", "binomial"),
    Case("glm(event ~ x + h, link=cloglog)", "newton", "binomial"),
    Case("lasso(count ~ x + g + rare, penalty={0.5, 0.1, 0.01})", "newton", "poisson", "years"),
    Case("elastic_net(event ~ x + z + g, penalty={0.05, 0.005})", "newton", "binomial"),
    Case("ridge(amount ~ x + z + sum + h, penalty=0.05)", "newton", "gamma"),
    Case("lasso(real ~ x + z + sum + g + rare, penalty={0.2, 0.01}, free=[z, rare])", "gram"),
    Case("ridge(count ~ x + z + g * h, penalty=0.1, free=[x, h])", "newton", "poisson", "years"),
    Case("sqrt(amount) ~ x + g", "gram"),
    Case("spread ~ x + g", "newton", "negative_binomial", "years"),
]

# Their columns, offsets or choices differ from fold to fold.
MOVING_CASES = [
    Case("real ~ ns(x, 3) * h + bs(z, 4)", "gram"),
    Case("real ~ 0 + poly(x, 2)", "gram"),
    Case("lasso(real ~ poly(x, 2) + ns(z, 2) + g, penalty={0.1, 0.01})", "gram"),
    Case("count ~ ns(x, 3) + bs(z, 4) + g", "newton", "poisson", "years"),
    Case("ridge(event ~ ns(x, 2) + z, penalty=0.01)", "newton", "binomial"),
    Case("real ~ band(x, 3) + band(g, 2) + z", "gram"),
    Case("count ~ band(x, 4, monotone=true) + band(z, 2) + h", "newton", "poisson", "years"),
    Case("count ~ x + credibility(g)", "newton", "poisson", "years"),
    Case("amount ~ band(x, 2) + credibility(g)", "newton", "gamma"),
    Case("lasso(real ~ x + z + g, folds=3)", "gram"),
    Case("lasso(count ~ x + z + g, folds=2, rule=one_se)", "newton", "poisson", "years"),
    Case("tune(count ~ ns(x, {1, 3}) + g, folds=2)", "newton", "poisson"),
    Case("stepwise(count ~ x + z + o + h)", "newton", "poisson", "years"),
    Case("real ~ s(x) + s(z, k=5) + h", "gram"),
    Case("real ~ s(x, z, k=16) + random(g)", "gram"),
    Case("count ~ s(x, monotone=increasing) + s(z, k=4, by=h)", "newton", "poisson", "years"),
    Case("amount ~ s(x) + random(g)", "newton", "gamma"),
    Case("cost ~ s(x, k=5) + random(h)", "newton", "tweedie(1.4)", "years"),
    Case("spread ~ s(x, k=5) + h", "newton", "negative_binomial"),
    Case("event ~ s(x, k=5) + random(h)", "newton", "binomial"),
    Case("lasso(real ~ s(x, k=5) + random(rare) + z + g, penalty={0.1, 0.01})", "gram"),
    Case("lasso(real ~ s(x, k=5) + z + g + h, free=[h], folds=2)", "gram"),
    Case(
        "elastic_net(count ~ s(x) + random(g) + z + h, penalty=0.05)", "newton", "poisson", "years"
    ),
]

SCHEMES = {
    "kfold": {"folds": 5},
    "repeats": {"folds": "kfold(3, repeats=2)", "weight": "w"},
    "many": {"folds": 40},
    "grouped": {"folds": 4, "group": "id", "weight": "w"},
    "groups_out": {"folds": "loo", "group": "id", "weight": "w"},
    "rows_out": {"folds": "loo", "weight": "w"},
    "bootstrap": {"folds": "bootstrap(4)", "weight": "w"},
    "holdout": {"folds": "holdout(0.3)"},
    "rolling": {"folds": "rolling(min_train=4, horizon=2, step=1, gap=1, window=5)", "time": "t"},
}


def predictions(result):
    """Return a column for each candidate, in the order in which they were listed."""
    return result.predictions.drop(
        "row", "repeat", "fold", "horizon", "observed", strict=False
    ).to_numpy()
