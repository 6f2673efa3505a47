"""One fit of each tool to a table's training rows, and its error on the held-out ones."""

import time
from typing import NamedTuple

import numpy as np
from sklearn.metrics import log_loss, mean_tweedie_deviance

import outfold as of
from benchmarks.gam.tables import Table

EBM_BAGS = 2  # Its default of 14 would take seven times as long.


class Score(NamedTuple):
    """The error for each held-out row, and the processor time of one fit."""

    error: float
    seconds: float


def ebm(table: Table, train, held_out):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    options = {"outer_bags": EBM_BAGS, "n_jobs": 1, "random_state": 0}
    y, X = train[table.response], train[table.predictors]
    if table.family == "binomial":
        model = ExplainableBoostingClassifier(**options).fit(X, y)
        return model.predict_proba(held_out[table.predictors])
    objective = "poisson_deviance" if table.family == "poisson" else "rmse"
    exposure = train[table.exposure] if table.exposure else np.ones(len(train))
    model = ExplainableBoostingRegressor(objective=objective, **options)
    rates = model.fit(X, y / exposure, exposure).predict(held_out[table.predictors])
    return rates * held_out[table.exposure] if table.exposure else rates


def gam(table: Table, train, held_out):
    options = {"family": table.family, "exposure": table.exposure, "progress": False}
    split = train.index.to_numpy(), held_out.index.to_numpy()
    model = f"gam({table.response} ~ .)"
    result = of.cross_validate(
        {"gam": model}, table.rows.drop(columns="fold"), folds=[split], **options
    )
    return result.predictions.sort_values("row").filter(like="gam").squeeze(axis=1).to_numpy()


def score(tool, table: Table, folds) -> Score:
    """Return the mean deviance or log loss of the rows in these folds."""
    total, count, started = 0.0, 0, time.process_time()
    for fold in folds:
        is_held_out = table.rows.fold == fold
        held_out = table.rows[is_held_out]
        predicted, y = tool(table, table.rows[~is_held_out], held_out), held_out[table.response]
        if table.family == "binomial":
            error = log_loss(y, predicted)
        else:
            error = mean_tweedie_deviance(y, predicted, power=int(table.family == "poisson"))
        total, count = total + error * len(y), count + len(y)
    return Score(total / count, (time.process_time() - started) / len(folds))
