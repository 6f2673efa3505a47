"""Columns held as tables by distinct value are the columns themselves."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from outfold.data.columns import Factor
from outfold.data.dataset import Features
from outfold.terms.compact import compact_blocks
from outfold.terms.encoder import Encoder
from outfold.terms.evaluate import UndefinedError
from outfold.terms.formula import build_formula
from outfold.terms.syntax import parse


def features(seed, rows=4_000):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 60, rows).astype(float)
    columns = {
        "age": np.where(rng.random(rows) < 0.1, np.nan, age),
        "size": rng.integers(1, 9, rows) / 2,
        "x": rng.normal(size=rows),
        "kind": Factor(rng.integers(0, 3, rows), ("a", "b", "c")),
    }
    return Features(columns, np.arange(rows), incomplete=frozenset({"age"}))


def encoder_of(terms):
    formula = build_formula(parse(terms), "y", None, str, (), pl.DataFrame())
    return Encoder.learn(formula, features(0))[0]


def test_tables_give_the_columns_of_the_rows_themselves():
    encoder, rows = encoder_of("kind + s(age, size) + ns(x, 3) + ns(log(size), 2):age"), features(1)
    ((_, compact),) = compact_blocks(encoder, rows)
    assert len(compact.tables) == 2  # The values of x do not repeat.
    columns = encoder.encode(rows).design.expand().T
    coefficients = np.random.default_rng(2).normal(size=columns.shape[1])
    assert_allclose(compact.times(coefficients), columns @ coefficients, atol=1e-9)
    design, column_map = compact.laid_out()
    assert_allclose(design.expand().T @ column_map.matrix, columns, atol=1e-9)


def test_an_undefined_value_is_reported_at_its_own_row():
    rows = features(1)
    rows.columns["size"][3_210] = 1e100
    with pytest.raises(UndefinedError) as raised:
        list(compact_blocks(encoder_of("poly(size, 4)"), rows))
    assert raised.value.rows.tolist() == [3_210]
