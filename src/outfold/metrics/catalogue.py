"""The metrics by name."""

from outfold.base.errors import ModelError, suggest
from outfold.metrics.calibration import CalibrationIntercept, CalibrationSlope
from outfold.metrics.concordance import HarrellsC
from outfold.metrics.loss import LOSSES, Loss
from outfold.metrics.metric import Metric
from outfold.metrics.ranking import AveragePrecision, Concordance
from outfold.metrics.ratios import Accuracy, ActualOverExpected, Explained, OfConfusion
from outfold.solvers.families import Family

METRICS: dict[str, Metric] = {
    str(metric): metric
    for metric in (
        Concordance("auc"),
        Concordance("gini"),
        HarrellsC(),
        AveragePrecision(),
        Accuracy(),
        OfConfusion("balanced_accuracy"),
        *map(OfConfusion, ("f1", "sensitivity", "specificity", "precision", "mcc")),
        Explained(Family(), name="r2"),
        Explained(),
        ActualOverExpected(),
        CalibrationIntercept(),
        CalibrationSlope(),
    )
}
_SYNONYMS = {
    "recall": "sensitivity",
    "roc_auc": "auc",
    "c_index": "concordance",
    "ae": "actual_over_expected",
    "brier_score": "brier",
}


def metric_named(name: str, parameter: float | None = None) -> Metric:
    """Return the loss or other metric with the given name."""
    name = _SYNONYMS.get(name, name)
    if name in LOSSES:
        return Loss.named(name, parameter)
    if name == "net_benefit":
        raise ModelError("net_benefit is a curve, not a metric. Remove it, and see --report.")
    if name not in METRICS:
        raise ModelError(
            f"There is no loss or metric {name!r}. {suggest(name, [*LOSSES, *METRICS])}"
        )
    if parameter is not None:
        raise ModelError(f"The metric {name} takes no parameter. Write just {name}.")
    return METRICS[name]
