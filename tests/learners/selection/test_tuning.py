"""Sweeps, and nested cross-validation whose inner folds inherit the study's."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneOut, PredefinedSplit, cross_val_predict
from small_study import TABLE, fitted, note, plan, predicted, run, scored, simulate

import outfold as of

ROWS = TABLE.with_row_index("row_id")


def inner_splits(data=ROWS, response="y", inner=None, **options):
    """Return the training and held-out rows of the inner folds, for the fit to all rows."""
    seen = []

    def spy(X, y):
        def predict(new):
            seen.append((data[X["row_id"]], data[new["row_id"]]))
            return np.full(len(new), y.mean())

        return predict

    spied = of.Function(spy, f"{response} ~ row_id")
    constant = of.Function(lambda X, y: lambda new: np.full(len(new), 0.99), f"{response} ~ 1")
    fitted(of.Choose(spied, constant, folds=inner), data, **options)
    return seen


@pytest.mark.parametrize("folds", [10, "loo", "holdout", "column(fold)"])
@pytest.mark.parametrize(("inner", "count"), [(None, 5), (3, 3), ("kfold(2, repeats=2)", 4)])
def test_inner_folds_keep_groups_whole(folds, inner, count):
    pairs = inner_splits(inner=inner, group="g", folds=folds)
    assert len(pairs) == count
    assert all(set(train["g"]).isdisjoint(held["g"]) for train, held in pairs)


@pytest.mark.parametrize(("folds", "gap"), [(None, 0), ("holdout", 0), ("rolling(gap=2)", 2)])
@pytest.mark.parametrize("inner", [None, 3])
def test_inner_folds_train_on_the_past_with_the_same_gap(folds, gap, inner):
    pairs = inner_splits(inner=inner, time="t", folds=folds)
    assert [held["t"].min() - train["t"].max() for train, held in pairs] == [gap + 1] * (inner or 5)


@pytest.mark.parametrize(
    ("response", "folds"), [("rare", 10), ("rare", "loo"), ("y", "kfold(3, stratify=rare)")]
)
def test_inner_folds_are_stratified_like_the_outer(response, folds):
    data = ROWS.with_columns(rare=pl.col("row_id") < 10)
    assert [held["rare"].sum() for _, held in inner_splits(data, response, folds=folds)] == [2] * 5


def test_tuning_equals_a_nested_grid_search():
    data, alphas = simulate(30), [0.1, 3, 10, 100]
    search = GridSearchCV(
        Ridge(), {"alpha": alphas}, cv=LeaveOneOut(), scoring="neg_mean_squared_error"
    )
    X, outer = data.select("x", "z").to_numpy(), PredefinedSplit(np.arange(30) % 2)
    theirs = cross_val_predict(search, X, data["amount"].to_numpy(), cv=outer)
    model = of.Tune(of.Estimator(Ridge(), "amount ~ x + z", alpha=of.Sweep(alphas)), "loo")
    assert_allclose(predicted(model, data, folds=outer), theirs)


def test_choose_picks_among_earlier_models_by_name():
    result = run(["flat: y ~ 1", "line: y ~ x", "m: choose(flat, line)"])
    assert_allclose(result.predictions["m"], result.predictions["line"])
    assert result.refit("m").choices == {"model": "line"}


def test_nested_choices_are_all_reported():
    choices = fitted("choose(y ~ 1, choose(y ~ z, tune(y ~ poly(x, {1, 9}))))").choices
    assert (choices["inner model"], choices["degree"]) == ("tune(y ~ poly(x, {1, 9}))", 1)


def test_a_candidate_that_fails_in_an_inner_fold_is_reported_and_not_chosen():
    result = run({"m": "tune(knn(y ~ x, k={5, 70}))"})
    assert "'k=70' failed in an inner fold" in note(result, "fit_warning")
    assert result.to_dict()["models"][0]["choices"] == [{"k": 5}] * 3


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("tune(knn(y ~ x, k={70, 75}))", {}, "Every candidate failed in an inner fold"),
        ("tune(y ~ poly(x, {1, 2}), folds=100)", {}, "inner folds cannot be made"),
        ("lasso(y ~ x)", {"time": "t", "folds": "rolling(min_train=1, horizon=6)"}, "Start later"),
    ],
)
def test_tuning_that_cannot_be_done_unranks_its_model(model, options, words):
    assert words in note(run(["y ~ 1", model], **options), "fit_failed")


def test_the_one_se_choice_is_the_simplest_near_the_minimum():
    data = TABLE.with_columns(y=pl.col("y") + pl.col("x") ** 2 + 0.2 * pl.col("x") ** 3)
    result = run("deg: y ~ poly(x, {1..6})", data, folds=10)
    by_name = {model["name"]: model for model in result.to_dict()["models"]}
    lines, best = [by_name[f"deg[{d}]"] for d in range(1, 7)], by_name[result.best]
    limit = best["cv"] + np.std(best["fold_losses"], ddof=1) / 10**0.5
    assert result.one_se == next(line["name"] for line in lines if line["cv"] <= limit)
    assert result.one_se != result.best
    assert (np.diff([line["train"] for line in lines]) < 0).all()
    assert not note(result, "sweep_edge")


def test_a_minimum_at_the_edge_of_an_ordered_list_is_noted():
    models = ["y ~ 1", "y ~ f", "y ~ f + x"]
    assert "most complex" in note(run(models, ordered=True), "sweep_edge")
    assert run(models).one_se is None
    assert run(models, ordered=True, folds="holdout").one_se is None


def tried(model, **options):
    return list(plan(model, **options).learners[0].labels)


def test_trials_are_a_seeded_sample_of_a_grid_of_any_size():
    model = (
        "tune(tree(y ~ poly(x, {1..9}), max_depth={1..999}, min_samples_leaf={1..999}), trials=7)"
    )
    assert len({tuple(trial.values()) for trial in tried(model)}) == 7
    assert tried(model) == tried(model) != tried(model, seed=1)
    assert all(len({trial[name] for trial in tried(model)}) > 2 for name in tried(model)[0])


def test_the_winner_of_the_trials_is_the_model_with_those_settings():
    model = fitted("tune(tree(y ~ x, max_depth={1..9}, min_samples_leaf={1..30}), trials=4)")
    assert_allclose(model.predict(TABLE), fitted(of.Tree("y ~ x", **model.choices)).predict(TABLE))


def test_more_trials_than_cells_try_the_whole_grid():
    assert tried("tune(y ~ poly(x, {1..3}), trials=9)") == tried("tune(y ~ poly(x, {1..3}))")


def test_trials_may_draw_from_distributions_simplest_first():
    ridge = of.Estimator(Ridge(), "y ~ x", alpha=stats.loguniform(0.01, 100))
    alphas = [trial["alpha"] for trial in tried(of.Tune(ridge, trials=20))]
    assert alphas == sorted(set(alphas), reverse=True)
    assert (len(alphas), alphas[0] > 10, alphas[-1] < 0.1) == (20, True, True)
    tree = of.Tree("y ~ x", max_depth=stats.randint(1, 3), min_samples_leaf={5, 9})
    assert len(tried(of.Tune(tree, trials=40))) == 4
    assert scored(of.Tune(tree, trials=2))["status"] == "ok"
    with pytest.raises(of.OutfoldError, match=r"loguniform\(0.01, 100\).*trials="):
        plan(of.Tune(ridge))


def test_each_folds_penalty_is_counted():
    assert scored("tune(lasso(y ~ x, penalty={0.01, 5}))")["choice_counts"]["penalty"] == {
        "0.01": 3
    }


def test_penalties_from_each_folds_own_grid_are_counted_in_ranges():
    model = scored("lasso(y ~ x + z + h)", folds=6)
    for name, count in model["choice_counts"]["penalty"].items():
        low, high = map(float, name.split(" to "))
        assert count == sum(low <= fold["penalty"] < high for fold in model["choices"])


def test_the_one_se_rule_refuses_inner_resamples():
    with pytest.raises(of.OutfoldError, match="not resamples"):
        of.cross_validate(
            "tune(y ~ poly(x, {1..2}), rule=one_se, folds=bootstrap(20))",
            {"x": np.arange(40.0), "y": np.sin(np.arange(40.0))},
        )


def test_training_error_plays_no_part_in_the_choice():
    def with_errors(train, held_out):
        def fit(X, y):
            return lambda new: np.sqrt(np.where(np.isin(new, X)[:, 0], train, held_out))

        return fit

    pairs = zip([520, 410, 350, 320, 305], [530, 430, 395, 415, 470], strict=True)
    models = {f"size {size}": with_errors(*pair) for size, pair in enumerate(pairs, 1)}
    result = of.cross_validate(models, np.arange(20.0), np.zeros(20), ordered=True)
    assert result.best == result.one_se == "size 3"
    assert result.table.sort("name")["train"].to_list() == pytest.approx([520, 410, 350, 320, 305])
