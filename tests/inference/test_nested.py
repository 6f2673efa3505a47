"""The nested interval, against the published algorithm and against refitting."""

import numpy as np
import pytest

from outfold.folds.folds import Partition
from outfold.inference.nested_cv import NestedSums, PairsOut


def test_sums_follow_the_published_steps():
    rng, count, size = np.random.default_rng(3), 4, 30
    sums, gaps, inner, outer = NestedSums(count, size), [], [], []
    for _ in range(3):
        labels = rng.permutation(size) % count
        losses = rng.exponential(size=(count, size)) + 0.6 * (labels == 0)
        sums.add(losses, np.ones(size), labels)
        for k in range(count):
            own, rest = losses[k, labels == k], losses[k, labels != k]
            gaps.append((rest.mean() - own.mean()) ** 2 - own.var(ddof=1) / len(own))
            inner, outer = [*inner, *rest], [*outer, *own]
    se, naive = np.sqrt(np.mean(gaps) * 3 / 4), np.std(inner) / np.sqrt(size)
    assert naive < se < 2 * naive  # Otherwise only the clamp is checked.
    centre = np.mean(inner) - 1.5 * (np.mean(inner) - np.mean(outer))
    assert sums.centre_and_se() == pytest.approx((centre, se))


def test_no_prediction_comes_from_a_fit_that_saw_either_fold():
    labels = np.arange(20) % 5
    pairs = PairsOut.of(Partition(labels, 5))
    table = pairs.arrange(pairs.folds.entry_splits.astype(float)).astype(int)
    for k, row in np.ndindex(table.shape):
        assert set(labels[pairs.train(table[k, row])]) == set(range(5)) - {k, labels[row]}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ x + area + offset(z)", {"weight": "years", "group": "group"}),
        ("y ~ poly(x, 2)", {}),
        ("y ~ x + factor(group)", {}),
        ("claims ~ x + area", {"family": "poisson", "exposure": "years"}),
    ],
)
def test_shortcuts_give_the_interval_of_refitting(rows, compare, model, options):
    fast, slow = (
        compare({"m": model}, rows, folds=4, interval="nested(2)", method=method, **options)[1]["m"]
        for method in ("auto", "refit")
    )
    assert fast["lower"] < fast["upper"]
    assert (fast["lower"], fast["upper"]) == pytest.approx((slow["lower"], slow["upper"]), rel=1e-6)


def test_halls_shape_leans_the_nested_interval_upwards(rows, compare):
    plain, shaped = (
        compare({"m": "y ~ x"}, rows, interval=name)[1]["m"]
        for name in ("nested(5)", "nested_hall")
    )
    assert shaped["se"] == plain["se"]
    assert shaped["lower"] > plain["lower"]
    assert shaped["upper"] > plain["upper"]
