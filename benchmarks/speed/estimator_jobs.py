"""Trees, boosters and other libraries' objects, beside a hand loop or their own largest fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import PredefinedSplit
from sklearn.tree import DecisionTreeRegressor

from . import peers, tables
from .linear_jobs import ROUND_OFF, arrays, rates
from .pricing_jobs import COUNTS, FACTORS, NUMBERS, OTHER_CHOICES, formula, policies
from .rows import faster, within
from .timing import Job, Rival, study, whole_answer


def sweep(title: str, model: str, values: str, largest: int, times: float, scale: float = 1) -> Job:
    """Return a sweep of ``model``, whose braces take the values, beside its largest fit alone."""
    table = tables.linear(20_000 * scale, 10)
    alone = Rival("its largest fit", {"": study(model.format(largest), table)}, None, within(times))
    return Job(title, table, study(model.format(values), table), lambda: iter([alone]))


def booster(word: str, scale: float = 1) -> Job:
    table = policies(scale, "long", "lat")

    def rivals() -> Iterator[Rival]:
        codes = pl.col(FACTORS).rank("dense") - 1
        x = table.select(codes, *NUMBERS, "long", "lat").to_numpy().astype(np.float64)
        if word == "lightgbm":
            from lightgbm import LGBMRegressor

            model = LGBMRegressor(objective="poisson", num_leaves=8, verbosity=-1)
        else:
            model = HistGradientBoostingRegressor(
                loss="poisson", max_leaf_nodes=8, early_stopping=False
            )
        data = rates(table, "nclaims", "expo")
        loop = partial(peers.plain_loop, model, x, loss=peers.poisson_deviance, **data)
        yield Rival("a hand loop on every core", {"": loop}, OTHER_CHOICES, faster(1))

    size = (
        "n_estimators=100, num_leaves=8" if word == "lightgbm" else "max_iter=100, max_leaf_nodes=8"
    )
    run = study(f"{word}({formula('{}', 'long', 'lat')}, {size})", table, **COUNTS)
    return Job(f"`{word}`, 100 trees of 8 leaves", table, run, rivals)


def estimator(scale: float = 1) -> Job:
    table = tables.linear(20_000 * scale, 20)
    x, y, fold = arrays(table)
    tree = DecisionTreeRegressor(max_depth=6, random_state=0)
    loop = {"": partial(peers.bare_loop, tree, x, y, fold)}
    bare = Rival("a bare loop", loop, ROUND_OFF, within(1.05))
    run = partial(whole_answer, tree, x, y, folds=PredefinedSplit(fold), jobs=1)
    return Job("A regression tree, 20,000 x 20", table, run, lambda: iter([bare]))


def tree_with_many_levels(scale: float = 1) -> Job:
    table = tables.counts(50_000 * scale, 2_000)
    run = study("tree(y ~ x + g)", table, family="poisson")
    return Job("A tree, 2,000 levels, 50,000 rows", table, run)


def scorer(scale: float = 1) -> Job:
    table = tables.linear(200_000 * scale, 20)
    named = Rival("the metric `mae`", {"": study("y ~ .", table, metrics=["mae"])})
    run = study("y ~ .", table, metrics=[get_scorer("neg_mean_absolute_error")])
    return Job("A scikit-learn scorer, 200,000 x 20", table, run, lambda: iter([named]))
