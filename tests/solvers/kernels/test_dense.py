"""The kernels for dense columns agree with plain matrix products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from outfold.solvers.kernels.dense import half_gram, quadratic_forms
from outfold.solvers.kernels.products import ColumnReader

SHAPES = [(0, 9), (1, 1), (3, 7), (4, 512), (9, 1_100)]


@pytest.mark.parametrize(("count", "size"), SHAPES)
def test_products_of_part_of_a_block_are_those_of_blas(count, size):
    rng = np.random.default_rng(0)
    columns, weight = rng.normal(size=(count, size + 5))[:, 3:-2], rng.normal(size=size)
    half = half_gram(columns, weight)
    gram = columns * weight @ columns.T
    assert_allclose(half + half.T, gram, atol=1e-11)
    assert_allclose(quadratic_forms(columns, gram), np.diag(columns.T @ gram @ columns), atol=1e-9)


@pytest.mark.parametrize(("count", "size"), SHAPES)
def test_each_row_takes_the_slopes_of_its_cell(count, size):
    rng = np.random.default_rng(0)
    columns, shift = rng.normal(size=(count, size)), rng.normal(size=count)
    slopes, cells, eta = rng.normal(size=(count, 3)), rng.integers(3, size=size), np.ones(size)
    slopes[1::3] = 0
    ColumnReader(list(columns), shift).add_times(0, slopes, cells, eta)
    assert_allclose(eta, 1 + ((columns - shift[:, None]) * slopes[:, cells]).sum(axis=0))
