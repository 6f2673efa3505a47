"""The kind of a response says what follows from it, and a subset of rows keeps it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from outfold.data.dataset import Roles
from outfold.data.prepare import prepare_rows
from outfold.data.table import Table


def rows_of(response, **roles):
    frame = pl.DataFrame({"y": response, "size": [1.0, 1.0, 2.0, 4.0]})
    as_classes = isinstance(response[0], str)
    return prepare_rows(Table(frame), Roles("y", **roles), (), as_classes=as_classes)[0]


@pytest.mark.parametrize(
    ("response", "mean", "event", "headings"),
    [
        ([8.0, 0.0, 4.0, 2.0], 3.0, None, ["m"]),
        (["no", "yes", "no", "yes"], 5 / 8, "yes", ["m"]),
        (["c", "a", "b", "a"], [5 / 8, 2 / 8, 1 / 8], None, ["m:a", "m:b", "m:c"]),
    ],
)
def test_each_kind_predicts_the_mean_of_its_outcomes(response, mean, event, headings):
    data = rows_of(response, weight="size")
    assert_allclose(data.target.mean(), mean)
    assert data.target.mean().shape == data.kind.prediction_shape
    outcomes = data.kind.outcomes(data.response)
    assert_allclose(np.average(outcomes, axis=1, weights=data.weight), mean)
    predicted = np.full((len(data), *data.kind.prediction_shape), mean)
    assert list(data.kind.prediction_columns("m", predicted)) == headings
    assert data.kind.event == event


def test_a_subset_keeps_classes_that_it_does_not_hold():
    assert rows_of(["c", "a", "b", "a"]).take(np.array([1, 3])).kind.prediction_shape == (3,)


def test_a_subset_keeps_its_totals_and_exposure():
    subset = rows_of([8, 0, 3, 2], exposure="size").take(np.array([2, 3]))
    assert subset.response.tolist() == [1.5, 0.5]
    assert subset.totals.tolist() == [3, 2]
    assert subset.features.exposure.tolist() == [2, 4]
