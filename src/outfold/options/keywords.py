"""The options as keywords, for type checkers. ``tests/keywords.py`` writes this: do not edit it."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, TypedDict


class ReadingKeywords(TypedDict, total=False):
    """The options of ``ReadOptions``, as they may be passed."""

    sheet: str | int | None
    """The workbook's sheet."""
    encoding: str | None
    """A text file's encoding, such as cp1252 (default: UTF-8)."""
    separator: str | None
    """What separates cells, if the file leaves it unclear."""
    decimal: str | None
    """The decimal mark, if the file leaves it unclear."""
    date_format: str | None
    """How dates are written, such as %d/%m/%Y."""
    header_row: int | None
    """The line that holds the column names, from 1."""
    totals: str | None
    """What to do with a row that looks like totals."""
    text: str | Sequence[str] | None
    """Read this column as text. Repeat for several."""
    missing_value: str | float | Sequence[str | float] | None
    """One more spelling of a missing cell. Repeat for several."""


class StudyKeywords(ReadingKeywords, total=False):
    """The options of ``Options``, as they may be passed."""

    response: str | None
    """The column to predict, where no formula names it. With no model, four are compared."""
    family: str | None
    """gaussian (default), binomial (default for labels, or 0 and 1), poisson, gamma,
    inverse_gaussian, tweedie(p) or negative_binomial."""
    exposure: Any
    """The response is a total over this much exposure."""
    weight: Any
    """Prior weights, used in every fit and score."""
    group: Any
    """Never split these groups; they are the unit of every error bar."""
    time: Any
    """Dates, periods or numbers. Makes the default folds rolling."""
    independent: bool | None
    """State that rows are independent, though some seem to form groups."""
    where: str | Sequence[str] | None
    """Keep only these rows, as in 'claims > 0'. Repeat for several."""
    missing: str | None
    """What to do with rows that lack a predictor (default: keep if every model handles gaps, else
    drop)."""
    folds: Any
    """10 (default), kfold(10, stratify=COLUMN), loo, holdout(0.3), holdout(column=NAME),
    rolling(min_train=, horizon=, ...), column(NAME) or bootstrap(200)."""
    repeats: int | None
    """Repeat k-fold with new shuffles."""
    seed: int | None
    """Seeds the folds and the models (default: 0)."""
    loss: Any
    """What ranks and tunes: the family's deviance (default), another family's name, mse, rmse, mae,
    mape, pinball(q), log_loss, log_score, brier, error, accuracy, balanced_accuracy, f1,
    sensitivity, specificity, precision, mcc, auc, gini, average_precision, r2 or
    deviance_explained."""
    metrics: Any
    """Also report this metric, such as auc, brier or r2. Repeat for several."""
    event: Any
    """Which of two labels or codes is the event (default: the later)."""
    threshold: float | None
    """The probability from which class metrics call the event (default: 0.5)."""
    by: Any
    """Also show the results in each segment of this column or term. Repeat for several."""
    importance: bool | None
    """Also refit the best model without each predictor, to see what it adds."""
    paired: str | None
    """Test differences by Nadeau and Bengio's corrected t, instead of the default."""
    ordered: bool | None
    """Treat the models as one sequence, from the simplest."""
    baseline: str | None
    """Compare with this model instead of the best."""
    interval: str | None
    """hall (default), blocks (default under time order), plain_hall, wald, corrected_t, fold_t,
    nested, nested_hall or none."""
    level: float | None
    """The level of every interval (default: 0.95)."""
    method: str | None
    """auto (default), refit (no shortcuts), or approximate (leave-one-out on large data)."""
    jobs: int | None
    """Refit in this many processes; -1 for one per core."""
    dask: Any
    """Run on a Dask cluster."""
    progress: bool | None
    """Whether to show a bar."""
    predictions: str | PathLike[str] | None
    """Write the out-of-fold predictions (.csv or .parquet)."""
    report: str | PathLike[str] | None
    """Write a report (.html or .xlsx)."""
    out: str | PathLike[str] | None
    """Save the run, to resume it, report on it or predict from it."""
    overwrite: bool | None
    """Replace a run of other data, or an output that you have edited."""
