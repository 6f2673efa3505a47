"""A predictor's importance is what the model written without it gives on the same folds."""

import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from small_study import TABLE, note, run, scored

import outfold as of

COSTS = TABLE.with_columns(cost=pl.col("count") * pl.col("amount"))


def importances(model, data=TABLE, **options):
    frame = run({"m": model}, data, importance=True, **options).importance
    return {line.pop("predictor"): line for line in frame.to_dicts()}


@pytest.mark.parametrize(
    ("model", "without_x", "options"),
    [
        ("y ~ ns(x, 2) + z + x:f", "y ~ z + f", {"weight": "w", "group": "g"}),
        ("y ~ s(x, z, k=9)", "y ~ s(z)", {}),
        ("y ~ s(z, k=4, by=x)", "y ~ s(z, k=4)", {}),
        ("y ~ I(x + z)", "y ~ z", {}),
        ("kind ~ x + z", "kind ~ z", {}),
        ("y ~ x + z", "y ~ z", {"folds": "loo", "loss": "rmse"}),
        ("y ~ x + z", "y ~ z", {"time": "t"}),
        ("lasso(y ~ x + z + f, free=[x], folds=2)", "lasso(y ~ z + f, folds=2)", {}),
        ("stack(y ~ band(x), tree(y ~ z), folds=2)", "stack(y ~ 1, tree(y ~ z), folds=2)", {}),
        (
            "product(count ~ x + f, cost ~ x)",
            "product(count ~ f, cost ~ 1)",
            {"family": "tweedie", "exposure": "e"},
        ),
    ],
)
def test_it_is_the_difference_from_the_model_written_without_it(model, without_x, options):
    line = importances(model, COSTS, **options)["x"]
    pair = run({"m": model, "less": without_x}, COSTS, baseline="m", **options).to_dict()
    less = next(model for model in pair["models"] if model["name"] == "less")
    assert line["diff"] == pytest.approx(less["diff"], rel=1e-5)
    # It is judged among other predictors, so its interval is at least as wide.
    assert line["diff_upper"] >= less["diff_upper"] - 1e-5 * abs(less["diff_upper"])


def by_position(X, y):
    line = np.polyfit(X[:, 1].to_numpy(), y, 1) if X[:, 1].n_unique() > 1 else [y.mean()]
    return lambda new: np.polyval(line, new[:, 1].to_numpy())


@pytest.mark.parametrize(
    "model",
    [
        of.Function(by_position, "y ~ z + x"),
        of.Estimator(
            make_pipeline(make_column_transformer(("passthrough", ["x"])), LinearRegression()),
            "y ~ z + x",
        ),
    ],
    ids=["function", "pipeline"],
)
def test_a_model_that_picks_its_own_columns_gets_a_constant(model):
    lines = importances(model)
    assert lines["x"]["diff"] == pytest.approx(scored("y ~ 1")["cv"] - scored("y ~ x")["cv"])
    assert lines["z"]["verdict"] == "same"


def test_a_model_that_fails_on_fewer_columns_gets_a_constant():
    model = of.Estimator(make_pipeline(PCA(2), LinearRegression()), "y ~ x + z")
    result = run(model, importance=True)
    wanted = scored("y ~ z")["cv"] - scored("y ~ x + z")["cv"]
    assert result.importance["diff"][0] == pytest.approx(wanted)
    assert "cannot be fitted without 'x', 'z'" in note(result, "importance")


def test_gaps_keep_the_rows_and_leave_with_their_predictor():
    gappy = TABLE.with_columns(x=pl.when(pl.col("y") < 2).then("x"))
    for missing, rows in (("fill", gappy), ("drop", gappy.drop_nulls())):
        options = {"missing": missing, "folds": "column(fold)"}
        lines = importances("y ~ x + z", gappy, **options)
        without, full = (scored(model, rows, **options)["cv"] for model in ("y ~ z", "y ~ x + z"))
        assert lines.keys() == {"x", "z"}
        assert lines["x"]["diff"] == pytest.approx(without - full)


def test_more_is_more_important_under_a_score_too():
    lines = importances("event ~ z + x", loss="auc")
    assert list(lines) == ["x", "z"]
    assert 0 < lines["x"]["diff_lower"] < lines["x"]["diff"] < lines["x"]["diff_upper"]


def test_it_is_of_the_best_model_and_is_printed_reported_and_saved(tmp_path):
    models, page = {"weak": "y ~ z", "strong": "y ~ x + h + offset(z / 9)"}, tmp_path / "page.html"
    result = run(models, importance=True, baseline="weak", out=tmp_path / "run", report=page)
    assert result.importance.columns == ["predictor", "diff", "diff_lower", "diff_upper", "verdict"]
    assert result.importance.select("predictor", "verdict").row(0) == ("x", "worse")
    assert result.importance["predictor"].to_list() == ["x", "h"]
    assert "from refitting strong without each predictor" in str(result)
    assert "What each predictor adds" in page.read_text()
    assert of.load(tmp_path / "run").importance.equals(result.importance)


def test_without_intervals_there_are_still_differences():
    line = importances("y ~ x", interval="none")["x"]
    assert line["diff"] > 0
    assert line["diff_lower"] is line["verdict"] is None


def test_it_must_be_asked_for_and_needs_a_predictor():
    with pytest.raises(of.OutfoldError, match="importance=True"):
        _ = run("y ~ x").importance
    with pytest.raises(of.OutfoldError, match="no model has a named one"):
        run("y ~ 1", importance=True)


def test_noise_is_seldom_called_important():
    def has_important_noise(seed):
        X = np.random.default_rng(seed).normal(size=(150, 9))
        return "worse" in run("y ~ .", X[:, 1:], X[:, 0], importance=True).importance["verdict"]

    assert sum(map(has_important_noise, range(10))) <= 1
