"""Each way of making a smooth fit's Hessian gives what plain columns do."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from outfold import cross_validate
from outfold.solvers.matrices import design, layout
from outfold.solvers.matrices.cholesky import BorderedGram, as_matrix, factorise
from outfold.solvers.matrices.inverse import Inverse
from outfold.solvers.passes import compiled_hessians, glm_rows
from outfold.terms import grid


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["", "+ random(g)"])
def test_rows_in_slivers_between_the_folds_knots_count_as_any_others(extra, monkeypatch):
    rng = np.random.default_rng(0)
    x, z, g = rng.random(3_000), rng.random(3_000), rng.integers(0, 160, 3_000)
    y = rng.poisson(np.exp(np.sin(5 * x) + z * z + rng.normal(0, 0.3, 160)[g]))
    data = pl.DataFrame({"y": y, "x": x, "z": z, "g": g})

    def predictions(method):
        model = f"y ~ s(x) + s(z) {extra}"
        result = cross_validate({"m": model}, data, family="poisson", folds=4, method=method)
        return result.predictions["m"]

    plain = predictions("refit")
    for module in (design, layout):
        monkeypatch.setattr(module, "COMPILED_FROM", 0)
    monkeypatch.setattr(compiled_hessians, "_SMALL_TABLE", 25_000)
    monkeypatch.setattr(grid, "_MOST_KEPT_ROWS", 0)
    monkeypatch.setattr(glm_rows, "_COMPUTED_ROWS", 700)
    mapped, own_columns = [], glm_rows.own_columns

    def record(packed, columns):
        mapped.append(packed.dense.shape[1])
        return own_columns(packed, columns)

    monkeypatch.setattr(glm_rows, "own_columns", record)
    assert_allclose(predictions("auto"), plain, rtol=1e-6)
    assert 0 < min(mapped) < 1_000  # Only the rows in slivers were mapped.


def test_a_bordered_inverse_has_the_traces_of_the_whole_one():
    rng = np.random.default_rng(1)
    border = rng.random((7, 4))
    gram = BorderedGram(border.T @ border + np.eye(4), border, 1 + rng.random(7), slice(2, 9))
    diagonals, whole = rng.random((3, 11)), np.linalg.inv(as_matrix(gram))
    diagonals[0, gram.long] = 0
    for factored in (gram, as_matrix(gram)):
        inverse = Inverse(factorise(factored, np.zeros(11)))
        assert_allclose(inverse.paired_traces(diagonals), diagonals @ whole**2 @ diagonals.T)
        assert_allclose(inverse.entries.diagonal(), whole.diagonal())
        assert inverse.trace_with(gram) == pytest.approx(11)
