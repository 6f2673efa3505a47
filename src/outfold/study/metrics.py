"""The metrics that a study reports, and what to know about them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from outfold.arrays import Vector
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import ModelError
from outfold.folds.assign import Units
from outfold.folds.folds import Folds
from outfold.options.study import Options
from outfold.rows import Rows
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.stats.metric import Metric
from outfold.stats.ranking import MOST_RANKED_FOLDS, Concordance, Ranking
from outfold.stats.scorer import Scorer
from outfold.stats.units import Entries, Reader
from outfold.study.spelling import read_loss

_REPORTED_UNASKED = ("auc", "gini", "actual_over_expected")
_FEW_GROUPS_A_FOLD = 20
"""With more, under 5% of a fold's pairs of rows are from one group."""
_MOST_PLAIN_FOLDS = 20
"""Folds that are only samples of the rows are seldom more."""
_ROWS_OF_A_SITE = 100
"""Groups that average this many rows have an AUC of their own that is worth knowing."""


def default_ranking(family: Family, data: Dataset) -> Metric | None:
    """Return the AUC or the Gini, which is reported unasked; None if neither applies."""
    if family.power == 0 or len(data.classes) > 2:
        return None
    return Concordance("auc") if family.name == "binomial" else Concordance("gini", of_events=False)


def settle_metrics(
    setting: Setting, options: Options, family: Family, rows: Rows, folds: Callable[[], Folds]
) -> Setting:
    """Return the setting with its loss and metrics fitted to the study, or refuse one."""

    def mean_response() -> float:
        total, weight = Reader(rows, folds()).reduce((), _response_and_weight)
        return float(total / weight)

    asked = [
        replace(metric, follows_event=options.event is not None)
        if isinstance(metric, Scorer)
        else metric
        for metric in (setting.loss, *map(read_loss, options.metrics))
    ]
    loss, *metrics = _named_apart(
        [metric.for_study(family, rows.sample, mean_response) for metric in asked]
    )
    if not loss.ranks:
        raise ModelError(
            f"{loss} is best at 1, so it cannot rank models. Report it with --metric {loss}."
        )
    # A common scale takes a fit for each fold, which is what an approximation is asked to avoid.
    is_ranked = any(isinstance(metric, Ranking) for metric in asked) or (
        default_ranking(family, rows.sample) is not None and setting.method != "approximate"
    )
    return replace(
        setting,
        loss=loss,
        metrics=tuple({str(metric): metric for metric in metrics}.values()),
        ranks_across_folds=is_ranked and _are_too_narrow(folds, rows, options),
    )


def _named_apart(metrics: Sequence[Metric]) -> list[Metric]:
    """Return the metrics, with a number after the name of any of the user's that is taken.

    Sums are kept by name, so two different metrics must never share one.
    """
    taken = {*_REPORTED_UNASKED, *(str(metric) for metric in metrics if not metric.is_users)}
    named: list[Metric] = []
    for metric in metrics:
        if (first := metrics.index(metric)) < len(named):
            named.append(named[first])
            continue
        name, number = str(metric), 1
        while metric.is_users and name in taken:
            number += 1
            name = f"{metric}_{number}"
        taken.add(name)
        named.append(metric if number == 1 else metric.renamed(name))
    return named


def _are_too_narrow(realise: Callable[[], Folds], rows: Rows, options: Options) -> bool:
    """Return whether a ranking within folds would mostly set a few groups against themselves.

    The user's own splits are scored as they are, and so are large groups that are a fold each.
    """
    data, is_plain = rows.sample, isinstance(options.folds, int | None)
    if not rows.in_memory or (data.group is None and is_plain):
        return False
    folds = realise()
    if not folds.exhaustive or folds.count > MOST_RANKED_FOLDS:
        return False
    count = folds.count // folds.repeats
    are_small = count < len(data) < _ROWS_OF_A_SITE * count
    if data.group is None:  # A column of very many folds names groups, such as patients.
        return are_small and folds.names is not None and count > _MOST_PLAIN_FOLDS
    if (groups := Units.of(data).count) == count:
        return are_small
    return folds.seed is not None and groups <= _FEW_GROUPS_A_FOLD * count


def _response_and_weight(entries: Entries) -> Vector:
    observed = entries.observed
    return np.array([observed.totals(observed.values).sum(), observed.part_weights.sum()])


def row_loss(metric: Metric, family: Family, data: Dataset) -> Loss:
    """Return the loss that judges single rows: the study's if it can, else the deviance."""
    if isinstance(metric, Loss) and not (metric.needs_density or metric.higher_is_better):
        return metric
    return Loss("log_loss") if data.classes else Loss.of_family(family)
