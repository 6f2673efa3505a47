"""A simulated motor portfolio, for the demo and the manual."""

import numpy as np
import polars as pl

_AREAS = ("city", "rural", "suburb", "town")
_POSTCODES = 300


def motor_portfolio(policies: int = 30_000, seed: int = 0) -> pl.DataFrame:
    """Return up to three years of each policy, with claim counts and costs.

    Risk falls steeply with the driver's age and rises again late, differs by postcode, and has a
    part of its own for each policy. Fuel has no effect.
    """
    rng = np.random.default_rng(seed)
    policy = np.repeat(np.arange(policies), rng.integers(1, 4, policies))
    since = np.arange(len(policy)) - np.searchsorted(policy, policy)
    postcode = rng.integers(0, _POSTCODES, policies)[policy]
    area = postcode % len(_AREAS)
    age = (18 + 68 * rng.beta(1.7, 2.4, policies)).astype(int)[policy] + since
    power = np.round(rng.lognormal(4.3, 0.3, policies)).astype(int)[policy]
    bonus = np.minimum(rng.poisson(3, policies), 12)[policy]
    years = np.where(rng.random(len(policy)) < 0.7, 1, rng.uniform(0.05, 1, len(policy)).round(2))
    risk = (
        np.array([0.25, -0.25, 0.0, 0.1])[area]
        + 1.2 * np.exp((18 - age) / 7)
        + 0.03 * np.maximum(age - 65, 0)
        + 0.004 * (power - 75)
        + 0.07 * bonus
        + rng.normal(0, 0.25, _POSTCODES)[postcode]
    )
    claims = rng.poisson(0.09 * years * np.exp(risk) * rng.gamma(4, 0.25, policies)[policy])
    return pl.DataFrame(
        {
            "policy": policy + 1,
            "year": 2022 + rng.integers(0, 3, policies)[policy] + since,
            "years": years,
            "age": age,
            "power": power,
            "bonus": bonus,
            "fuel": rng.choice(["diesel", "petrol"], policies)[policy],
            "area": np.array(_AREAS)[area],
            "postcode": np.char.add("P", (postcode + 100).astype(str)),
            "claims": claims,
            "cost": rng.gamma(1.5 * claims, 900 + 4 * power).round(2),
        }
    )
