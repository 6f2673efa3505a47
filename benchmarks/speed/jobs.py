"""Jobs A to H. ``JOBS["A"]().outfold()`` runs one; ``JOBS["A"](10)`` has ten times the rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.tree import DecisionTreeRegressor

from . import peers, tables
from .peers import Array
from .rows import Bound, faster, within
from .timing import Call, Job, Rival

# The largest relative gap allowed between a rival's cross-validated loss and outfold's.
ROUND_OFF = 1e-9
# Iterative peers keep their default stopping rules. On job E, glum and glmnet are 1e-5 apart.
NEWTON = 1e-7
COORDINATE_DESCENT = 5e-5


def cross_validate(*arguments: Any, **options: Any) -> Any:
    import outfold

    return outfold.cross_validate(*arguments, **options)


def study(model: str, table: pl.DataFrame, folds: str = "column(fold)", **options: Any) -> Call:
    return partial(cross_validate, {"m": model}, table, folds=folds, **options)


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

    def losses(result: Any) -> list[float]:
        cv = {model["name"]: model["cv"] for model in result.to_dict()["models"]}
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
        yield Rival("glum", glum, NEWTON, faster(20), faster(30))
        newton = loop(PoissonRegressor(alpha=0, solver="newton-cholesky"), x.toarray())
        yield Rival("`PoissonRegressor`", newton, NEWTON, faster(8), faster(20))
        yield Rival(
            'outfold, `interval="none"`', {"": partial(run, interval="none")}, None, within(1.15)
        )
        yield Rival("outfold, with every coefficient's interval", {"": lambda: run().summary})

    return Job("Poisson GLM, French motor claims", table, run, rivals, width=43)


def spline_glm(scale: float = 1) -> Job:
    table = tables.french(scale)
    curves = "ns(VehAge, 4) + ns(DrivAge, 5) + ns(BonusMalus, 3)"
    model = f"ClaimNb ~ VehPower + {curves} + log(Density) + {' + '.join(tables.FRENCH_FACTORS)}"
    job = Job(
        "Job A with splines", table, study(model, table, family="poisson", exposure="Exposure")
    )
    refit = {"": lambda: job.answer(job.outfold(method="refit"))}
    return replace(job, rivals=lambda: iter([Rival('outfold, `method="refit"`', refit, NEWTON)]))


def least_squares(scale: float = 1) -> Job:
    table = tables.linear(1_000_000 * scale, 50)

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        model = Ridge(alpha=0, solver="cholesky", copy_X=False)  # Each fold is a copy already.
        loop = peers.fold_loop(model, x, y, fold, workers="threads")
        yield Rival("`Ridge` by Cholesky", loop, ROUND_OFF, faster(8))
        whole = {"": lambda: study("y ~ .", table)().summary}
        yield Rival("outfold, with every coefficient's interval", whole)
        yield Rival("one X'X", peers.thread_settings(lambda: x.T @ x), aim=within(2))

    return Job("Least squares, 1,000,000 x 50", table, study("y ~ .", table), rivals, width=51)


def leave_one_out(scale: float = 1) -> Job:
    table = tables.linear(1_000_000 * scale, 50)
    unfolded = table.drop("fold")

    def rivals() -> Iterator[Rival]:
        x, y, _ = arrays(table)
        yield Rival("`RidgeCV`", peers.ridge_cv(x, y), ROUND_OFF, faster(2.5), faster(4))

    run = study("y ~ .", unfolded, folds="loo")
    return Job("Leave-one-out, 1,000,000 x 50", unfolded, run, rivals, width=51)


def lasso(scale: float = 1) -> Job:
    table = tables.linear(100_000 * scale, 200, correlation=0.5)
    # From just above where the first column enters, down by LassoCV's default factor of 1,000.
    model, penalties, losses = lasso_path("y ~ .", np.geomspace(0.85, 0.00085, 100))

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        targets = faster(25), faster(40)
        # LassoCV cannot standardise inside a fold, so it gets columns standardised on all rows.
        # That moves each column's penalty by about 7e-4 of itself, and the loss by under 1e-5.
        lasso_cv = peers.lasso_cv(standardised(x), y, fold, penalties)
        yield Rival("`LassoCV`", lasso_cv, COORDINATE_DESCENT, *targets)
        settings = ["1 thread", "parallel folds"]
        glmnet = peers.in_r("gaussian", settings, x=x, y=y, fold=fold, penalties=penalties)
        yield Rival("`cv.glmnet`", glmnet, COORDINATE_DESCENT, *targets)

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
        yield Rival("`cv.glmnet`", glmnet, COORDINATE_DESCENT, faster(3), faster(10))
        path = GeneralizedLinearRegressor(
            family="poisson",
            l1_ratio=1,
            alpha=list(penalties),
            alpha_search=True,
            scale_predictors=True,
        )
        glum = peers.fold_loop(path, x, pool="openmp", loss=peers.poisson_deviance, **data)
        yield Rival("glum", glum, COORDINATE_DESCENT, faster(6))

    run = study(model, table, family="poisson", exposure="expo")
    title = "Poisson lasso, 50 penalties, Belgian motor claims"
    return Job(title, table, run, rivals, losses, width=118, candidates=50)


def stepwise(scale: float = 1) -> Job:
    table = tables.linear(100_000 * scale, 50)

    def chosen_in_first_fold(result: Any) -> list[float]:
        terms = result.to_dict()["models"][0]["choices"][0]["terms"]
        return [float(column in terms) for column in table.drop("y", "fold").columns]

    def rivals() -> Iterator[Rival]:
        x, y, fold = arrays(table)
        step = peers.in_r("step", ["one fold x 10"], x=x, y=y, fold=fold)
        yield Rival("R's `step`", step, 0, faster(100))
        yield Rival("outfold, `y ~ .`", {"": study("y ~ .", table)}, aim=within(2))

    run = study("stepwise(y ~ ., by=bic, direction=forward)", table)
    title = "Forward stepwise by BIC, 100,000 x 50"
    return Job(title, table, run, rivals, chosen_in_first_fold, width=51)


def estimator(scale: float = 1) -> Job:
    table = tables.linear(20_000 * scale, 20)
    x, y, fold = arrays(table)
    tree = DecisionTreeRegressor(max_depth=6, random_state=0)

    def rivals() -> Iterator[Rival]:
        loop = {"": partial(peers.bare_loop, tree, x, y, fold)}
        yield Rival("a bare loop", loop, ROUND_OFF, within(1.05))

    run = partial(cross_validate, tree, x, y, folds=PredefinedSplit(fold), jobs=1)
    return Job("A regression tree, 20,000 x 20", table, run, rivals)


def estimator_on_two_workers(scale: float = 1) -> Job:
    job = estimator(scale)
    serial = {"": lambda: job.answer(job.outfold())}
    rival = Rival("outfold, `jobs=1`", serial, ROUND_OFF, faster(1.6))
    run = partial(job.outfold, jobs=2)
    return replace(job, title="The same, `jobs=2`", outfold=run, rivals=lambda: iter([rival]))


def small_study(scale: float = 1) -> Job:
    table = tables.linear(100 * scale, 20)
    reach, aim = Bound(0.020, "seconds"), Bound(0.005, "seconds")
    return Job("Least squares, 100 x 20", table, study("y ~ .", table), reach=reach, aim=aim)


def many_levels(scale: float = 1) -> Job:
    levels = round(2_000 * scale)
    table = tables.counts(1_000_000 * scale, levels)
    run = study("y ~ x + g", table, family="poisson")
    return Job("Poisson GLM, 2,000 levels, 1,000,000 rows", table, run, width=levels + 1)


JOBS: dict[str, Callable[..., Job]] = {
    "A": poisson_glm,
    "B": least_squares,
    "C": leave_one_out,
    "D": lasso,
    "E": poisson_lasso,
    "F": stepwise,
    "G": estimator,
    "G2": estimator_on_two_workers,
    "H": small_study,
    "splines": spline_glm,
    "levels": many_levels,
}
