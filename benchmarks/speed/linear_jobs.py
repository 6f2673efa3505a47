"""Linear models, their penalties and their selection, beside the peers of each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression, Ridge

from . import peers, tables
from .peers import Array
from .rows import Bound, faster
from .timing import Job, Rival, study

# The largest relative gap allowed between a rival's cross-validated loss and outfold's.
ROUND_OFF = 1e-9
# Iterative peers keep their default stopping rules. On a lasso, glum and glmnet are 1e-5 apart.
NEWTON = 1e-7
COORDINATE_DESCENT = 5e-5


def arrays(table: pl.DataFrame) -> tuple[Array, Array, Array]:
    """Return a simulated table's predictors, response and folds."""
    x = table.drop("y", "fold").to_numpy(order="c")
    return x, table["y"].to_numpy(writable=True), table["fold"].to_numpy()


def rates(table: pl.DataFrame, claims: str, exposure: str) -> dict[str, Any]:
    return {
        "y": (table[claims] / table[exposure]).to_numpy(writable=True),
        "weights": table[exposure].to_numpy(writable=True),
        "fold": table["fold"].to_numpy(),
    }


def standardised(x: Array) -> Array:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def glum_matrix(numbers: pl.DataFrame, factors: pl.DataFrame, drop_first: bool) -> Any:
    """Return glum's own matrix type, which keeps each factor as codes."""
    import tabmat

    codes = [tabmat.CategoricalMatrix(f.to_numpy(), drop_first=drop_first) for f in factors]
    return tabmat.SplitMatrix([tabmat.DenseMatrix(standardised(numbers.to_numpy())), *codes])


def lasso_path(formula: str, penalties: Array) -> tuple[str, Array, Callable[[Any], list[float]]]:
    """Return the model's text, the penalties as rounded in it, and a reader of their losses."""
    typed = [np.format_float_positional(p, 6, fractional=False, trim="-") for p in penalties]

    def losses(summary: dict[str, Any]) -> list[float]:
        cv = {model["name"]: model["cv"] for model in summary["models"]}
        return [cv[f"m[{penalty}]"] for penalty in typed]

    return f"lasso({formula}, penalty={{{', '.join(typed)}}})", np.array(typed, float), losses


def poisson_glm(scale: float = 1) -> Job:
    table = tables.french(scale)
    terms = [*tables.FRENCH_NUMBERS, "log(Density)", *tables.FRENCH_FACTORS]
    run = study(f"ClaimNb ~ {' + '.join(terms)}", table, family="poisson", exposure="Exposure")

    def rivals() -> Iterator[Rival]:
        from glum import GeneralizedLinearRegressor

        numbers = table.select(*tables.FRENCH_NUMBERS, pl.col("Density").log())
        x = glum_matrix(numbers, table[tables.FRENCH_FACTORS], drop_first=True)
        data = rates(table, "ClaimNb", "Exposure")
        loop = partial(peers.fold_loop, loss=peers.poisson_deviance, **data)
        glum = loop(GeneralizedLinearRegressor(family="poisson", alpha=0), x, pool="openmp")
        yield Rival("glum", glum, NEWTON, faster(20))

    return Job("Poisson GLM, French motor claims", table, run, rivals, width=43)


def least_squares(scale: float = 1) -> Job:
    table = tables.linear(1_000_000 * scale, 50)

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        model = Ridge(alpha=0, solver="cholesky", copy_X=False)  # Each fold is a copy already.
        loop = peers.fold_loop(model, x, y, fold, workers="threads")
        yield Rival("`Ridge` by Cholesky", loop, ROUND_OFF, faster(15))

    return Job("Least squares, 1,000,000 x 50", table, study("y ~ .", table), rivals, width=51)


def leave_one_out(scale: float = 1) -> Job:
    table = tables.linear(1_000_000 * scale, 50)
    unfolded = table.drop("fold")

    def rivals() -> Iterator[Rival]:
        x, y, _ = arrays(table)
        yield Rival("`RidgeCV`", peers.ridge_cv(x, y), ROUND_OFF, faster(2))

    run = study("y ~ .", unfolded, folds="loo")
    return Job("Leave-one-out, 1,000,000 x 50", unfolded, run, rivals, width=51)


def lasso(scale: float = 1) -> Job:
    table = tables.linear(100_000 * scale, 200, correlation=0.5)
    # From just above where the first column enters, down by LassoCV's default factor of 1,000.
    model, penalties, losses = lasso_path("y ~ .", np.geomspace(0.85, 0.00085, 100))

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        # LassoCV cannot standardise inside a fold, so it gets columns standardised on all rows.
        # That moves each column's penalty by about 7e-4 of itself, and the loss by under 1e-5.
        lasso_cv = peers.lasso_cv(standardised(x), y, fold, penalties)
        yield Rival("`LassoCV`", lasso_cv, COORDINATE_DESCENT, faster(20))

    title = "Lasso, 100 penalties, 100,000 x 200"
    return Job(title, table, study(model, table), rivals, losses, width=201, candidates=100)


def poisson_lasso(scale: float = 1) -> Job:
    table = tables.belgian(scale)
    formula = f"nclaims ~ {' + '.join(tables.BELGIAN_NUMBERS + tables.BELGIAN_FACTORS)}"
    model, penalties, losses = lasso_path(formula, np.geomspace(0.033, 0.000033, 50))

    def rivals() -> Iterator[Rival]:
        from glum import GeneralizedLinearRegressor

        numbers = table[tables.BELGIAN_NUMBERS]
        x = glum_matrix(numbers, table[tables.BELGIAN_FACTORS], drop_first=False)
        data = rates(table, "nclaims", "expo")
        settings = ["sparse, 1 thread", "sparse, parallel folds"]
        glmnet = peers.in_r("poisson", settings, x=x.toarray(), penalties=penalties, **data)
        yield Rival("`cv.glmnet`", glmnet, COORDINATE_DESCENT, faster(3))
        path = GeneralizedLinearRegressor(
            family="poisson",
            l1_ratio=1,
            alpha=list(penalties),
            alpha_search=True,
            scale_predictors=True,
        )
        glum = peers.fold_loop(path, x, pool="openmp", loss=peers.poisson_deviance, **data)
        yield Rival("glum", glum, COORDINATE_DESCENT, faster(20))

    run = study(model, table, family="poisson", exposure="expo")
    title = "Poisson lasso, 50 penalties, Belgian motor claims"
    return Job(title, table, run, rivals, losses, width=118, candidates=50)


def stepwise(scale: float = 1) -> Job:
    table = tables.linear(100_000 * scale, 50)

    def chosen_in_first_fold(summary: dict[str, Any]) -> list[float]:
        terms = summary["models"][0]["choices"][0]["terms"]
        return [float(column in terms) for column in table.drop("y", "fold").columns]

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        step = peers.in_r("step", ["one fold x 10"], x=x, y=y, fold=fold)
        yield Rival("R's `step`", step, 0, faster(100))

    run = study("stepwise(y ~ ., by=bic, direction=forward)", table)
    title = "Forward stepwise by BIC, 100,000 x 50"
    return Job(title, table, run, rivals, chosen_in_first_fold, width=51)


def small_study(scale: float = 1) -> Job:
    table = tables.linear(100 * scale, 20)
    run = study("y ~ .", table)
    return Job("Least squares, 100 x 20", table, run, target=Bound(0.020, "seconds"))


def multinomial(scale: float = 1) -> Job:
    table = tables.classes(20_000 * scale, columns=10, count=20)

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        loop = peers.fold_loop(LogisticRegression(C=np.inf), x, y, fold, loss=peers.log_loss)
        yield Rival("`LogisticRegression`", loop, COORDINATE_DESCENT, faster(2))

    labelled = table.with_columns(y=pl.format("class {}", "y"))
    run = study("y ~ .", labelled, loss="log_loss")
    return Job("Multinomial, 20 classes, 20,000 x 10", labelled, run, rivals, width=11 * 19)


def cox(scale: float = 1) -> Job:
    table, rng = tables.linear(100_000 * scale, 20), np.random.default_rng(1)
    x, y, fold = arrays(table)
    event, lost = rng.exponential(np.exp(-y / 2)), rng.exponential(1.5, len(y))
    table = table.with_columns(y=np.minimum(event, lost), event=event <= lost)

    def first_slope_by_fold(summary: dict[str, Any]) -> list[float]:
        return list(summary["models"][0]["coefficients"][0]["fold_estimates"])

    def rivals() -> Iterator[Rival]:
        columns = {name: table[name].to_numpy() for name in ("y", "event")}
        coxph = peers.in_r("coxph", ["1 thread"], x=x, fold=fold, **columns)
        yield Rival("R's `coxph`", coxph, NEWTON, faster(20))

    run = study("surv(y, event) ~ .", table, at=1)
    return Job("Cox's model, 100,000 x 20", table, run, rivals, first_slope_by_fold, width=21)


def many_levels(scale: float = 1) -> Job:
    levels = round(2_000 * scale)
    table = tables.counts(1_000_000 * scale, levels)
    run = study("y ~ x + g", table, family="poisson")
    return Job("Poisson GLM, 2,000 levels, 1,000,000 rows", table, run, width=levels + 1)
