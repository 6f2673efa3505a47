"""The metrics that a study reports, and what to know about them."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real

import numpy as np

from outfold.arrays import Vector
from outfold.data.columns import number_label
from outfold.data.dataset import Dataset
from outfold.engine.setting import Setting
from outfold.errors import DataError, ModelError, shorten, suggest
from outfold.folds.folds import Folds
from outfold.options.study import Options
from outfold.rows import Rows
from outfold.solvers.families import Family
from outfold.stats.loss import Loss
from outfold.stats.metric import Metric
from outfold.stats.ranking import Concordance
from outfold.stats.units import Entries, Reader
from outfold.study.spelling import read_loss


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

    loss, *metrics = (
        one.for_study(family, rows.sample, mean_response)
        for one in (setting.loss, *map(read_loss, options.metrics))
    )
    if not loss.ranks:
        raise ModelError(
            f"{loss} is best at 1, so it cannot rank models. Report it with --metric {loss}."
        )
    by_name = {str(metric): metric for metric in metrics}
    if len(set(metrics)) > len(by_name):
        raise ModelError(
            "Two of the metrics have the same name. Give each function a name of its own."
        )
    return replace(setting, loss=loss, metrics=tuple(by_name.values()))


def _response_and_weight(entries: Entries) -> Vector:
    observed = entries.observed
    return np.array([observed.totals(observed.values).sum(), observed.part_weights.sum()])


def with_event(data: Dataset, event: object) -> Dataset:
    """Return the rows with the named label as the event, which is the later of two classes."""
    if event is None:
        return data
    name = data.roles.response
    label = number_label(float(event)) if isinstance(event, Real) else str(event)
    if len(data.classes) != 2:
        raise DataError(
            f"--event picks one of two labels, and the response {name!r} does not hold two. "
            "Remove it."
        )
    spellings = [label, {"true": "1", "false": "0"}.get(label.lower(), label)]
    matches = [one for one in data.classes if one in spellings] or [
        one for one in data.classes if one.casefold() == label.strip().casefold()
    ]
    if len(matches) != 1:
        raise DataError(
            f"The response {name!r} has no label {shorten(label)!r}. {suggest(label, data.classes)}"
        )
    if matches[0] == data.classes[1]:
        return data
    return data.with_target(
        replace(data.target, values=1 - data.response, classes=data.classes[::-1]), data.roles
    )


def why_undefined(metric: Metric) -> str:
    """Return why a metric may have no value."""
    if metric.needs_density:
        return "the model has no distribution that can give these outcomes"
    if metric.within_folds:
        return "it compares rows within a fold, and no fold holds enough of them"
    return "the predictions or the outcomes do not vary"


def row_loss(metric: Metric, family: Family, data: Dataset) -> Loss:
    """Return the loss that judges single rows: the study's if it can, else the deviance."""
    if isinstance(metric, Loss) and not (metric.needs_density or metric.higher_is_better):
        return metric
    return Loss("log_loss") if data.classes else Loss.of_family(family)
