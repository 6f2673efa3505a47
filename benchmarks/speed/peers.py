"""The peers' side of each job: ready-made columns in, cross-validated loss out."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.special import xlogy
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import PredefinedSplit
from threadpoolctl import ThreadpoolController

from .tables import Unavailable
from .timing import Call, SelfTimed

Array = NDArray[Any]
R_PACKAGE_MISSING = 3


def thread_settings(call: Call, pool: str = "blas") -> dict[str, Call]:
    """Give the second thread to one pool only: two spinning pools slow each other badly."""
    pools = ThreadpoolController()  # Finding the libraries is slow, so it is not timed.
    serial = {"blas": 1, "openmp": 1}
    return {
        "1 thread": pools.wrap(limits=serial)(call),
        "2 threads": pools.wrap(limits={**serial, pool: 2})(call),
    }


def fold_settings(run: Callable[[int], Any], pool: str = "blas") -> dict[str, Call]:
    """Return the settings of a peer whose argument is the number of folds to fit at once."""
    parallel = thread_settings(partial(run, 2))["1 thread"]
    return {**thread_settings(partial(run, 1), pool), "parallel folds": parallel}


def squared_error(y: Array, predicted: Array) -> Array:
    return (y - predicted) ** 2


def poisson_deviance(y: Array, predicted: Array) -> Array:
    return 2 * (xlogy(y, y / predicted) - y + predicted)


def log_loss(y: Array, probabilities: Array) -> Array:
    return -np.log(probabilities[np.arange(len(y)), y])


def held_out_total(
    model: Any, x: Any, y: Array, weights: Array | None, held_out: Array, loss: Callable[..., Array]
) -> Array:
    """Fit one fold and sum its weighted losses, by penalty if the model is a glum path."""
    train, test = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    fitted = clone(model).fit(x[train], y[train], None if weights is None else weights[train])
    if getattr(model, "alpha_search", False):
        predicted = fitted.predict(x[test], alpha_index=list(range(len(model.alpha)))).T
    elif is_classifier(model):
        predicted = fitted.predict_proba(x[test])
    else:
        predicted = fitted.predict(x[test])
    losses = loss(y[test], predicted)
    return losses.sum(axis=-1) if weights is None else losses @ weights[test]


def fold_loop(
    model: Any,
    x: Any,
    y: Array,
    fold: Array,
    weights: Array | None = None,
    loss: Callable[..., Array] = squared_error,
    workers: str = "processes",
    pool: str = "blas",
) -> dict[str, Call]:
    """Return a plain loop over the folds, by setting. Unlike outfold, it never fits all rows."""

    def run(jobs: int) -> Array:
        totals = Parallel(jobs, prefer=workers)(
            delayed(held_out_total)(model, x, y, weights, fold == label, loss)
            for label in np.unique(fold)
        )
        return sum(totals) / (len(y) if weights is None else weights.sum())

    # Start the workers and their imports, so that the parallel setting is warm too.
    Parallel(2, prefer=workers)(delayed(clone)(model) for _ in range(20))
    return fold_settings(run, pool)


def ridge_cv(x: Array, y: Array) -> dict[str, Call]:
    # RidgeCV refuses a penalty of 0; beside X'X of a million rows, this one is round-off.
    return thread_settings(lambda: -RidgeCV(alphas=[1e-6]).fit(x, y).best_score_)


def lasso_cv(x: Array, y: Array, fold: Array, penalties: Array) -> dict[str, Call]:
    def run(jobs: int) -> Array:
        model = LassoCV(alphas=penalties, cv=PredefinedSplit(fold), n_jobs=jobs)
        return model.fit(x, y).mse_path_.mean(axis=1)  # The folds are of equal size.

    return fold_settings(run)


def bare_loop(model: Any, x: Array, y: Array, fold: Array) -> float:
    """Make outfold's fits and predictions: each fold and all rows, each predicting every row."""
    clone(model).fit(x, y).predict(x)
    predicted = np.empty_like(y)
    for label in np.unique(fold):
        held_out = fold == label
        predicted[held_out] = clone(model).fit(x[~held_out], y[~held_out]).predict(x)[held_out]
    return squared_error(y, predicted).mean()


def plain_loop(
    model: Any, x: Array, y: Array, fold: Array, weights: Array, loss: Callable[..., Array]
) -> Array:
    """Fit the folds one after another, with the threads that the library takes by default."""
    totals = (
        held_out_total(model, x, y, weights, fold == label, loss) for label in np.unique(fold)
    )
    return sum(totals) / weights.sum()


def run_r(script: str, write_inputs: Callable[[Path], None], *arguments: str) -> SelfTimed:
    """Run a script on the files that ``write_inputs`` puts in a directory."""
    if not shutil.which("Rscript"):
        raise Unavailable("R is not installed")
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        command = ["Rscript", Path(__file__).with_name(script), directory, *arguments]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode == R_PACKAGE_MISSING:
        raise Unavailable("R lacks glmnet, doParallel or mgcv (Debian: r-cran-*)")
    done.check_returncode()
    seconds, *answer = map(float, done.stdout.split())
    return SelfTimed(seconds, answer)


def in_r(task: str, settings: list[str], **arrays: Array) -> dict[str, Call]:
    """Return a task of ``peers.R``, by setting."""

    def write(directory: Path) -> None:
        for name, array in arrays.items():
            np.ascontiguousarray(array, dtype=float).tofile(directory / name)

    return {setting: partial(run_r, "peers.R", write, task, setting) for setting in settings}


def bam(formula: str, table: pl.DataFrame) -> dict[str, Call]:
    """Return mgcv's quickest way to fit each fold of the Belgian policies, by setting."""

    def write(directory: Path) -> None:
        table.write_csv(directory / "rows.csv")

    counts = {"1 thread": "1", "2 threads": "2"}
    return {name: partial(run_r, "bam.R", write, formula, count) for name, count in counts.items()}
