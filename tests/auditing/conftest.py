import numpy as np
import polars as pl
import pytest

import outfold as of


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def plain(rng):
    """A clean table: y depends on a, b and kind."""
    a, b, kind = rng.normal(size=600), rng.normal(size=600), rng.integers(0, 4, 600)
    y = 10 + a + b + kind / 2 + rng.normal(size=600)
    return pl.DataFrame({"a": a, "b": b, "kind": np.array(list("pqrs"))[kind], "y": y})


@pytest.fixture
def panel(rng):
    """Five years of 120 customers, each with an effect of their own."""
    customer = np.repeat(np.arange(120), 5)
    a, b, own = (rng.normal(size=120)[customer] for _ in range(3))
    columns = {"customer": customer, "year": 2019 + np.tile(np.arange(5), 120), "a": a, "b": b}
    return pl.DataFrame(columns | {"y": a + 2 * own + rng.normal(size=600)})


@pytest.fixture
def found():
    """Return an audit's findings as {code: columns}."""

    def audit(models, data, **options):
        return {own["code"]: own["columns"] for own in of.audit(models, data, **options).findings}

    return audit
