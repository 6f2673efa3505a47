"""The hand loop: another library's object gives what a plain loop gives, or is refused.

``tests/learners/external/test_hand_loop.py`` holds every estimator to this.
Here are the splitters and scorers.
"""

import inspect
from contextlib import suppress

import numpy as np
import pytest
from laws.studies import simulated, summary_of
from sklearn import model_selection
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.svm import LinearSVC

import outfold as of

pytestmark = pytest.mark.slow

FOLDS = model_selection.KFold(3, shuffle=True, random_state=0)
COLUMNS = ["x", "z", "east"]
ARGUMENTS = {"n_splits": 3, "n_repeats": 2, "n_groups": 1, "p": 1, "random_state": 0}


def splitters(size):
    for name, kind in vars(model_selection).items():
        if not hasattr(kind, "get_n_splits") or inspect.isabstract(kind) or "Base" in name:
            continue
        parameters = inspect.signature(kind).parameters
        arguments = ARGUMENTS | {"test_fold": np.arange(size) % 3, "shuffle": True}
        yield kind(**{name: arguments[name] for name in parameters if name in arguments})


ROWS = simulated("two_classes", 0).head(64)


@pytest.mark.parametrize(
    "splitter", [*splitters(ROWS.height)], ids=lambda splitter: type(splitter).__name__
)
def test_a_splitter_holds_out_the_rows_that_it_does_in_a_loop(splitter):
    X, y = ROWS[COLUMNS].to_numpy(), ROWS["y"].to_numpy()
    groups = ROWS["unit"].to_numpy() if "Group" in type(splitter).__name__ else None
    losses = []
    for train, held_out in splitter.split(X, y, groups):
        risk = LogisticRegression().fit(X[train], y[train]).predict_proba(X[held_out])[:, 1]
        losses += list((risk - (y[held_out] == "yes")) ** 2)
    result = of.cross_validate(
        {"m": LogisticRegression()}, X, y, folds=splitter, group=groups, loss="brier"
    )
    assert summary_of(result)["cv"] == pytest.approx(np.mean(losses))


ESTIMATORS = {
    "probabilities": (LogisticRegression(), "two_classes"),
    "scores": (LinearSVC(), "two_classes"),
    "classes": (LogisticRegression(), "three_classes"),
    "scores_of_classes": (LinearSVC(), "three_classes"),
    "numbers": (Ridge(alpha=300), "gamma"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_scorer_gives_what_it_does_in_a_loop(kind):
    estimator, response = ESTIMATORS[kind]
    data = simulated(response, 0)
    X, y = data[COLUMNS].to_numpy(), data["y"].to_numpy()
    if response != "gamma":
        y = np.unique(y, return_inverse=True)[1]
    folds = [(clone(estimator).fit(X[train], y[train]), rows) for train, rows in FOLDS.split(X)]
    expected = {}
    for name in get_scorer_names():
        # A scorer that raises is for another kind of model.
        with suppress(ValueError, AttributeError, TypeError):
            scores = [get_scorer(name)(fit, X[rows], y[rows]) for fit, rows in folds]
            expected[name] = np.mean(scores)
    options = {"loss": "mse" if response == "gamma" else "error", "interval": "none"}
    values = {}
    for name in expected:
        result = of.cross_validate(
            {"m": estimator}, X, y, folds=FOLDS, metrics=[get_scorer(name)], **options
        )
        values[name] = summary_of(result)["metrics"][0]["value"]
    assert len(expected) > 15
    assert values == pytest.approx(expected, rel=1e-6)
