"""The error by training size."""

import io
import json

import numpy as np
import pytest

import outfold as of
from outfold.study.running import thinned_folds


@pytest.mark.parametrize("options", [{"repeats": 2}, {"group": "group"}, {"time": "period"}])
def test_the_curve_ends_at_the_cross_validated_error(rows, compare, options):
    own = compare({"m": "y ~ x + area"}, rows, **options)[1]["m"]
    # No row is dropped at a share this close to 1, but the folds are rebuilt.
    curve = of.learning_curve({"m": "y ~ x + area"}, rows, sizes=[0.9999, 1], **options)
    for point in curve.to_dict()["points"]:
        assert (point["cv"], point["upper"]) == pytest.approx((own["cv"], own["upper"]), rel=1e-3)


def test_smaller_sizes_keep_whole_groups_of_the_training_rows(rows):
    study = of.cross_validate("y ~ x", rows, group="group").scored.study
    small, large, group = thinned_folds(study, 1 / 3), thinned_folds(study, 0.5), rows["group"]
    for split in range(10):
        kept = small.train(split)
        assert set(kept) < set(large.train(split)) < set(study.folds.train(split))
        assert group[kept].n_unique() == 18
        assert group.is_in(group[kept].to_list()).sum() == len(kept)
        assert np.array_equal(small.held_out(split), study.folds.held_out(split))


def test_shortcuts_give_the_curve_of_refitting(rows):
    options = {"family": "poisson", "exposure": "years", "sizes": [0.3, 0.6], "folds": 3}
    fast, slow = (
        of.learning_curve("claims ~ x + area", rows, method=method, **options).table
        for method in ("auto", "refit")
    )
    np.testing.assert_allclose(fast["cv", "train"], slow["cv", "train"], rtol=1e-6)


def test_the_bias_of_k_folds_matches_theory():
    def expected(size):
        return (1 + 1 / size) * (size - 2) / (size - 22)

    found = []
    for seed in range(6):
        x = np.random.default_rng(seed).normal(size=(400, 21))
        curve = of.learning_curve("~ .", x[:, 1:], x[:, 0], sizes=[0.4, 0.7, 1], repeats=2)
        found.append(curve.bias["bias"])
    assert curve.bias["folds"].to_list() == [2, 5, 10, 400]
    theory = [expected(400 - 400 / k) - expected(400) for k in (2, 5, 10, 400)]
    assert np.mean(found, axis=0) == pytest.approx(theory, rel=0.35)


def test_a_size_that_fails_is_null_and_the_rest_is_drawn(rows):
    curve = of.learning_curve({r"_$\bad{$": "knn(y ~ x, k=40)"}, rows, sizes=[0.05, 0.5, 1])
    assert curve.table["cv"].is_null().to_list() == [True, False, False]
    assert "no error at a share of 0.05" in repr(curve)
    json.dumps(curve.to_dict(), allow_nan=False)
    figure = curve.plot()
    figure.savefig(io.BytesIO(), format="svg")
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), curve.table["cv"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": [50, 100]}, "shares"),
        ({"sizes": 0.5}, "shares"),
        ({"folds": "loo"}, "folds=10"),
        ({"interval": "nested"}, "no nested"),
        ({"out": "run"}, "does not take out"),
    ],
)
def test_bad_calls_are_refused(rows, options, words):
    with pytest.raises(of.OutfoldError, match=words):
        of.learning_curve("y ~ x", rows, **options)
