"""Array helpers equal the NumPy expressions that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from outfold.base.arrays import edges_below

EDGES = {
    "none": [],
    "one": [0.5],
    "even": np.arange(-50, 50) / 10,
    "tied": [1.0, 1.0],
    "several in a cell": [-3, 1, 1, 1 + 1e-12, 1 + 2e-12, 4],
    "crowded": np.geomspace(1e-9, 1e9, 200),
    "open": [-np.inf, 0, 1, np.inf],
    "too wide to subtract": [-1.7e308, 0, 1.7e308],
    "too narrow to divide by": [0, 5e-324],
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_below_equals_a_binary_search(name):
    edges = np.array(EDGES[name], dtype=float)
    beside = [np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)]
    extremes = [np.nan, np.inf, -np.inf, -0.0, 1e308, -1e308]
    values = np.concatenate([*beside, extremes, 3 * np.random.default_rng(0).normal(size=70_000)])
    assert_array_equal(edges_below(edges, values), np.searchsorted(edges, values))
