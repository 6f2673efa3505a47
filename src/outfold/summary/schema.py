"""The shape of a result: what ``--json`` prints. Every value is one that strict JSON can hold."""

from math import isfinite
from typing import Any, NotRequired, TypedDict

import numpy as np

from outfold.base.arrays import Vector
from outfold.base.errors import Note


class FoldsSummary(TypedDict):
    """``count`` is the number of folds in each repeat, and ``names`` any site or period of each.

    ``kind`` is the scheme's word, such as ``rolling``, and null for a Python splitter.
    """

    scheme: str
    kind: str | None
    count: int
    repeats: int
    seed: int | None
    names: list[str] | None


class CoefficientSummary(TypedDict):
    """One column of a linear model, on the link scale.

    ``term`` names the column (``area[B]``), ``variable`` its term in the formula (``area``), and
    ``level`` its level, if it has one. A ``reference`` level, or an aliased column, is held at
    zero. Under a log, logit or cloglog link, ``relativity`` is the exponential of the estimate.
    ``fold_estimates`` show stability only: their spread is no error bar. Only an intercept has
    ``is_intercept``, and only a term such as ``band(age, 4)`` has a ``short_name``, here ``age``.
    """

    term: str
    variable: str
    level: str | None
    reference: bool
    estimate: float | None
    fold_estimates: list[float | None]
    jackknife_se: float | None
    se: float | None
    lower: float | None
    upper: float | None
    relativity: float | None
    relativity_lower: float | None
    relativity_upper: float | None
    is_intercept: NotRequired[bool]
    short_name: NotRequired[str]


class MetricSummary(TypedDict):
    """One model's value of a metric, and its difference from the baseline's, on the usual scale.

    ``optimism_corrected`` is there only under the bootstrap.
    """

    name: str
    value: float | None
    lower: float | None
    upper: float | None
    diff: float | None
    diff_lower: float | None
    diff_upper: float | None
    verdict: str | None
    optimism_corrected: NotRequired[float | None]


class MetricInfo(TypedDict):
    """A metric in words. ``better`` is ``lower``, ``higher``, or such as ``nearer to 1``."""

    name: str
    title: str
    better: str


class SegmentSummary(TypedDict):
    """One model's results on the held-out rows of one ``segment`` of ``by``.

    ``actual`` and ``expected`` are weighted means, and null for more than two classes. ``events``
    is there if the result has it. ``limits`` has each metric's lower and upper limit. Runs that an
    older version saved have no limits.
    """

    by: str
    segment: str
    model: str
    rows: int
    weight: float
    cv: float | None
    actual: float | None
    expected: float | None
    metrics: dict[str, float | None]
    events: NotRequired[int]
    cv_lower: NotRequired[float | None]
    cv_upper: NotRequired[float | None]
    limits: NotRequired[dict[str, list[float | None]]]


class PenaltyPoint(TypedDict):
    """One penalty's error in the inner folds of the fit to all rows."""

    model: str
    penalty: float
    cv: float | None
    fold_se: float | None
    best: bool
    one_se: bool


class BootstrapSummary(TypedDict):
    """Estimates that blend the leave-one-out bootstrap error with the training error."""

    point_632: float | None
    point_632_plus: float | None
    optimism_corrected: float | None


class ModelSummary(TypedDict, total=False):
    """One candidate. ``status`` is ``ok``, ``infinite`` or ``failed``.

    ``parent`` names the model that it was swept from, or else is its own name. ``kind`` is the word
    of its outermost model, such as ``glm`` or ``tune``. ``is_fixed`` is there only if it learns
    nothing from the rows, and ``in_sample`` only if it was fitted to them before the study.

    ``verdict`` words the difference: ``best`` or ``baseline`` for the model that it is measured
    from, else ``better``, ``worse``, ``cannot tell``, ``same`` or ``in sample``. ``reasons`` says
    why a value is null, under ``cv``, ``interval``, ``diff``, ``cv_adjusted``, ``aic``, a metric's
    name, or a coefficient's ``se`` or ``jackknife``.
    """

    name: str
    parent: str
    model: str
    kind: str | None
    status: str
    method: str
    declined: list[str]
    refitted_folds: int
    approximation: dict[str, float] | None
    cv: float | None
    cv_fold_mean: float | None
    fold_losses: list[float | None]
    fold_se: float | None
    train: float | None
    cv_adjusted: float | None
    se: float | None
    lower: float | None
    upper: float | None
    diff: float | None
    diff_se: float | None
    diff_lower: float | None
    diff_upper: float | None
    verdict: str | None
    in_best_set: bool | None
    aic: float | None
    bic: float | None
    parameters: float | None
    actual_over_expected: float | None
    auc: float | None
    auc_lower: float | None
    auc_upper: float | None
    gini: float | None
    gini_lower: float | None
    gini_upper: float | None
    metrics: list[MetricSummary]
    bootstrap: BootstrapSummary | None
    coefficients: list[CoefficientSummary]
    reasons: dict[str, str]
    choices: list[dict[str, Any]]
    final_choice: dict[str, Any]
    final_rows: int
    is_fixed: bool
    in_sample: bool
    choice_counts: dict[str, dict[str, int]]


class SweepSummary(TypedDict):
    """A sequence of candidates: simplest first, unless it is not ``by_complexity``."""

    name: str
    parameter: str | None
    by_complexity: NotRequired[bool]
    models: list[str]
    values: list[str]
    best: str | None
    one_se: str | None


class IntervalSummary(TypedDict):
    """How the intervals were made. ``units`` counts the independent rows, groups or blocks.

    ``title`` and ``paired_title`` name in words the methods for one error and for a difference.
    ``estimand`` is a sentence on what the CV error estimates.
    """

    method: str
    title: str
    paired_title: str
    level: float
    unit: str
    units: int
    estimand: str


class WinnerSummary(TypedDict):
    """The best model's error, corrected for its having been picked from ``candidates``."""

    name: str
    candidates: int
    cv: float
    cv_corrected: float
    optimism: float


class NestedTest(TypedDict):
    """A likelihood-ratio test. ``test`` is ``chi-square``, or ``F`` with ``residual_df``."""

    name: str
    small: str
    big: str
    test: str
    statistic: float
    df: int
    residual_df: int | None
    p_value: float


class SuspectedLeak(TypedDict):
    """Why the verdict gives no advice. To settle it, run ``command`` with ``options`` added."""

    code: str
    columns: list[str]
    command: str
    options: dict[str, str]


class Period(TypedDict):
    """The first and the last time that folds in time order score."""

    first: str
    last: str


class ImpossibleRows(TypedDict):
    """The held-out ``rows`` that made the loss of some ``models`` infinite, and a ``few`` of them.

    ``best_elsewhere`` is the best model on all the other rows. ``few_labels`` gives any pandas
    index of the few, in words.
    """

    models: list[str]
    rows: int
    few: list[int]
    few_labels: NotRequired[str]
    best_elsewhere: str | None


class Rebased(TypedDict):
    """A ``given`` model once it is scaled to each training set's total, as ``text`` would do.

    ``beaten_by`` lists the models that are still shown to be better than it, best first.
    """

    model: str
    text: str
    cv: float
    beaten_by: list[str]


class StandardModelsSummary(TypedDict):
    """What a study with no model compared: ``models`` has their texts, from the simplest.

    They need the ``options``. ``left_out`` gives a column's reason: ``id``, ``text``, ``constant``,
    ``empty``, ``many_levels`` or ``unreadable``.
    """

    models: dict[str, str]
    options: dict[str, str]
    left_out: dict[str, str]


class PredictorShift(TypedDict):
    """The share of rows in each of a predictor's ``bands``, in a ``model``'s training and now.

    ``psi`` is the population stability index. ``shift`` is ``none``, ``moderate`` or ``large``.
    """

    model: str
    predictor: str
    psi: float
    shift: str
    bands: list[str]
    then: list[float]
    now: list[float]


class Figure(TypedDict):
    """An error with its interval."""

    value: float | None
    lower: float | None
    upper: float | None


class Validation(TypedDict):
    """A check of an earlier run's ``model``. ``advice`` is ``keep``, ``recalibrate`` or ``refit``.

    ``promised`` is null if that run did not measure this loss on held-out rows.
    ``promised_metrics`` has what it found of the other metrics, by name.
    """

    model: str
    promised: Figure | None
    found: Figure
    advice: str | None
    promised_metrics: NotRequired[dict[str, Figure]]


class ImportanceLine(TypedDict):
    """How much worse the best model is without a ``predictor``, whichever way the loss runs."""

    predictor: str
    diff: float | None
    diff_lower: float | None
    diff_upper: float | None
    verdict: str | None


class FollowUpSummary(TypedDict):
    """A time to an event: its ``events`` by the horizon ``at``, and rows ``censored`` before it."""

    response: str
    at: float
    events: int
    censored: int
    longest: NotRequired[float]


class Summary(TypedDict, total=False):
    """A whole result. ``models`` is ordered best first.

    ``quantile`` is the one that the loss is least at, and null if that is the mean.
    ``baseline`` names the model that differences are measured from. ``verdict`` is the closing
    sentence. Both are null, as ``interval`` is, when inference is switched off. ``rows_scored``
    counts the rows that some fold holds out, and ``by`` names the segments that were asked for.
    They, the count of ``events``, and the keys after ``tests`` but for ``notes``, appear where they
    apply. Older runs also lack the keys about metrics, the bootstrap and the folds' names.
    """

    rows: int
    rows_scored: int
    events: int
    rows_dropped: int
    roles: dict[str, str]
    family: str
    loss: str
    loss_title: str
    higher_is_better: bool
    quantile: float | None
    folds: FoldsSummary
    best: str | None
    one_se: str | None
    baseline: str | None
    verdict: str | None
    interval: IntervalSummary | None
    winner: WinnerSummary | None
    models: list[ModelSummary]
    sweeps: list[SweepSummary]
    tests: list[NestedTest]
    follow_up: FollowUpSummary
    scored_period: Period
    metric_info: list[MetricInfo]
    threshold: float
    importance: list[ImportanceLine]
    by: list[str]
    segments: list[SegmentSummary]
    penalty_curves: list[PenaltyPoint]
    impossible_rows: ImpossibleRows
    rebased: Rebased
    shift: list[PredictorShift]
    validation: Validation
    suspected_leak: SuspectedLeak
    standard_models: StandardModelsSummary
    notes: list[Note]


class CurvePoint(TypedDict):
    """One model trained on a ``share`` of each fold's training rows: on average, ``rows``."""

    model: str
    share: float
    rows: int
    cv: float | None
    lower: float | None
    upper: float | None
    train: float | None


class FoldBias(TypedDict):
    """The error at the training size of so many ``folds``, and its excess over that of all rows."""

    model: str
    folds: int
    rows: int
    error: float | None
    bias: float | None


class CurveSummary(TypedDict):
    """A learning curve."""

    rows: int
    loss_title: str
    higher_is_better: bool
    level: float
    points: list[CurvePoint]
    bias: list[FoldBias]
    notes: list[Note]


def finite(value: float | None) -> float | None:
    """Return a plain float, or None for a value that JSON cannot hold."""
    return float(value) if value is not None and isfinite(value) else None


def finite_list(values: Vector) -> list[float | None]:
    """Return ``finite`` of each value."""
    known = np.isfinite(values)
    if values.ndim == 1 and not known.any():
        return [None] * len(values)
    listed: list[float | None] = (values if known.all() else np.where(known, values, None)).tolist()  # type: ignore[call-overload]
    return listed
