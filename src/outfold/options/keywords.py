"""The options as keywords, for type checkers. ``tests/keywords.py`` writes this: do not edit it."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict


class ReadingKeywords(TypedDict, total=False):
    """The options of ``ReadOptions``, as they may be passed."""

    sheet: str | int | None
    """The sheet to read from a workbook."""
    encoding: str | None
    """A text file's encoding, such as cp1252 (default: UTF-8)."""
    separator: str | None
    """What separates cells, such as ';' or tab."""
    decimal: str | None
    """The decimal mark."""
    date_format: str | None
    """How dates are written, such as %d/%m/%Y."""
    header_row: int | None
    """The line that holds the column names, from 1."""
    totals: str | None
    """What to do with a row that looks like totals."""
    text: str | Sequence[str] | None
    """Read this column as text. Repeat for several."""
    missing_value: str | float | Sequence[str | float] | None
    """Also read this as a missing value, such as -999. Repeat for several."""


class StudyKeywords(ReadingKeywords, total=False):
    """The options of ``Options``, as they may be passed."""

    response: str | None
    """The column to predict, if no formula names it. Given no model, a comparison tries the mean, a
    linear model, a gam and a booster."""
    family: str | None
    """gaussian (default), binomial (default for labels, or 0 and 1), poisson, gamma,
    inverse_gaussian, tweedie(p) or negative_binomial."""
    exposure: Any
    """The time or volume at risk, of which the response is a total."""
    weight: Any
    """Each row's weight, used in every fit and score."""
    group: Any
    """Keep rows with the same value in one fold, as for a policy or a patient. Intervals then count
    groups, not rows."""
    time: Any
    """Dates or periods. By default, each fold is then predicted from earlier rows."""
    where: str | Sequence[str] | None
    """Keep only these rows, as in 'claims > 0'. Repeat for several."""
    missing: str | None
    """What to do with rows that lack a predictor (default: keep them if every model can use them,
    else drop)."""
    event: Any
    """Which of two classes is the event (default: the higher code, or the later label)."""
    independent: bool | None
    """Treat rows as independent, though some seem to form groups."""
    folds: Any
    """10 (default), kfold(10, stratify=COLUMN), loo, holdout(0.3), holdout(column=NAME),
    rolling(min_train=, horizon=, ...), column(NAME) or bootstrap(200)."""
    repeats: int | None
    """Repeat k-fold with new shuffles."""
    seed: int | None
    """Seeds the folds and the models (default: 0)."""
    loss: Any
    """The measure that ranks and tunes the models: the family's deviance (default), another
    family's name, mse, rmse, mae, mape, pinball(q), log_loss, log_score, brier, error, accuracy,
    balanced_accuracy, f1, sensitivity, specificity, precision, mcc, auc, gini, average_precision,
    concordance, r2 or deviance_explained."""
    metrics: Any
    """Also report this metric, such as auc, brier or r2. Repeat for several."""
    by: Any
    """Also show the results in each segment of this column or term. Repeat for several."""
    importance: bool | None
    """Also refit the best model without each predictor, to see what it adds."""
    baseline: str | None
    """Compare with this model instead of the best."""
    at: float | None
    """For surv(time, event), predict the risk by this time (default: near the median)."""
    threshold: float | None
    """Predict the event when its probability is at least this (default: 0.5)."""
    ordered: bool | None
    """The models are listed from the simplest to the most complex."""
    level: float | None
    """The confidence level of every interval (default: 0.95)."""
    interval: str | None
    """hall (default), blocks (default under time order), plain_hall, wald, corrected_t, fold_t,
    nested, nested_hall or none."""
    paired: str | None
    """Test differences by Nadeau and Bengio's corrected t, instead of the default."""
    jobs: int | None
    """Refit in this many processes; -1 for one per core."""
    method: str | None
    """auto (default), refit (no shortcuts), or approximate (leave-one-out on large data)."""
    dask: Any
    """Run on a Dask cluster. The data may then be a folder of Parquet files."""
    progress: bool | None
    """Whether to show a bar."""
    report: str | PathLike[str] | None
    """Write a report (.html or .xlsx)."""
    out: str | PathLike[str] | None
    """Save the run, to resume it, report on it or predict from it."""
    predictions: str | PathLike[str] | None
    """Write the out-of-fold predictions (.csv or .parquet)."""
    overwrite: bool | None
    """Replace a run of other data, or an output that you have edited."""
