"""The options of a study: one name each, for the command, the study file and Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any, TypeAlias

from outfold.errors import OutfoldError, suggest
from outfold.options.checks import one_of, real_number, texts, whole_number, yes_or_no
from outfold.options.declare import declarations, flag_of, option
from outfold.options.reading import ReadOptions

FilePath: TypeAlias = str | PathLike[str]

_ELSEWHERE = {"cv": "folds", "groups": "group", "sample_weight": "weight", "weights": "weight"}
_ELSEWHERE |= {"scoring": "loss", "n_jobs": "jobs", "random_state": "seed"}


def _jobs(value: Any, flag: str) -> int:
    if value == -1:
        import joblib

        return int(joblib.cpu_count())
    return whole_number(value, flag, 1, 512)


def _column_name(value: Any, flag: str) -> str:
    if not isinstance(value, str):
        raise OutfoldError("response takes a column's name as text. Give anything else as y.")
    return value


def _all_conditions(value: Any, flag: str) -> str | None:
    """Return one condition that is met where all of those given are."""
    conditions = [*map(str, value if isinstance(value, list | tuple) else [value])]
    if len(conditions) == 1:
        return conditions[0]
    return " & ".join(f"({condition})" for condition in conditions) or None


def _switch(text: str, **rest: Any) -> Any:
    return option(False, bool, None, text, check=yes_or_no, **rest)


@dataclass(frozen=True, eq=False)
class Options:
    """The keywords of ``cross_validate``, checked as far as they can be without the data.

    In Python, a role may be a column's values as well as its name. ``response`` is another name
    for the argument ``y``, under which a saved run records it.
    """

    response: str | None = option(
        None,
        str,
        "COLUMN",
        "The column to predict, where no formula names it.",
        check=_column_name,
        recorded=False,
    )
    family: str | None = option(
        None,
        str,
        "NAME",
        "gaussian (default), binomial (default for labels, or 0 and 1), poisson, gamma, "
        "inverse_gaussian, tweedie(p) or negative_binomial.",
    )
    exposure: Any = option(None, str, "COLUMN", "The response is a total over this much exposure.")
    weight: Any = option(None, str, "COLUMN", "Prior weights, used in every fit and score.")
    group: Any = option(
        None, str, "COLUMN", "Never split these groups; they are the unit of every error bar."
    )
    time: Any = option(
        None, str, "COLUMN", "Dates, periods or numbers. Makes the default folds rolling."
    )
    independent: bool = _switch("State that rows are independent, though some seem to form groups.")
    where: str | None = option(
        None,
        list[str],
        "CONDITION",
        "Keep only these rows, as in 'claims > 0'. Repeat for several.",
        check=_all_conditions,
        accepts=str | Sequence[str],
    )
    missing: str | None = option(
        None,
        str,
        "drop|fill|keep",
        "What to do with rows that lack a predictor (default: keep if every model handles gaps, "
        "else drop).",
        check=partial(one_of, words=("drop", "fill", "keep")),
    )
    folds: Any = option(
        None,
        str,
        "SCHEME",
        "10 (default), kfold(10, stratify=COLUMN), loo, holdout(0.3), holdout(column=NAME), "
        "rolling(min_train=, horizon=, ...), column(NAME) or bootstrap(200).",
    )
    repeats: int | None = option(None, int, "N", "Repeat k-fold with new shuffles.")
    seed: int = option(
        0,
        int,
        "N",
        "Seeds the folds and the models (default: 0).",
        check=partial(whole_number, least=0, most=2**32 - 1),
    )
    loss: Any = option(
        None,
        str,
        "NAME",
        "What ranks and tunes: the family's deviance (default), another family's name, mse, "
        "rmse, mae, mape, pinball(q), log_loss, log_score, brier, error, accuracy, "
        "balanced_accuracy, f1, auc, gini, average_precision, r2 or deviance_explained.",
    )
    metrics: tuple[Any, ...] = option(
        (),
        list[str],
        "NAME",
        "Also report this metric, such as auc, brier or r2. Repeat for several.",
        check=texts,
        flag="--metric",
        accepts=Any,
    )
    event: Any = option(
        None, str, "LABEL", "Which of two labels or codes is the event (default: the later)."
    )
    by: tuple[Any, ...] = option(
        (),
        list[str],
        "EXPR",
        "Also show the results in each segment of this column or term. Repeat for several.",
        check=texts,
        accepts=Any,
    )
    paired: str | None = option(
        None,
        str,
        "corrected_t",
        "Test differences by Nadeau and Bengio's corrected t, instead of the default.",
        check=partial(one_of, words=("corrected_t",)),
    )
    ordered: bool = _switch("Treat the models as one sequence, from the simplest.")
    baseline: str | None = option(
        None, str, "MODEL", "Compare with this model instead of the best."
    )
    interval: str | None = option(
        None,
        str,
        "METHOD",
        "hall (default), blocks (default under time order), plain_hall, wald, corrected_t, fold_t, "
        "nested, nested_hall or none.",
    )
    level: float = option(
        0.95,
        float,
        "SHARE",
        "The level of every interval (default: 0.95).",
        check=partial(real_number, least=0.5, most=0.9999),
    )
    method: str = option(
        "auto",
        str,
        "NAME",
        "auto (default), refit (no shortcuts), or approximate (leave-one-out on large data).",
        check=partial(one_of, words=("auto", "refit", "approximate")),
    )
    jobs: int = option(
        1,
        int,
        "N",
        "Refit in this many processes; -1 for one per core.",
        check=_jobs,
        recorded=False,
    )
    dask: Any = option(None, str, "local|ADDRESS", "Run on a Dask cluster.", recorded=False)
    progress: bool | None = option(None, None, None, "Whether to show a bar.", recorded=False)
    predictions: FilePath | None = option(
        None, str, "FILE", "Write the out-of-fold predictions (.csv or .parquet).", recorded=False
    )
    report: FilePath | None = option(
        None, str, "FILE", "Write a report (.html or .xlsx).", recorded=False
    )
    out: FilePath | None = option(
        None,
        str,
        "DIR",
        "Save the run, to resume it, report on it or predict from it.",
        recorded=False,
    )
    overwrite: bool = _switch(
        "Replace a run of other data, or an output that you have edited.", recorded=False
    )
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """Return the options, refusing a name that is not one. None means the default."""
        for name in keywords.keys() - DECLARED.keys():
            raise OutfoldError(
                f"There is no option {name!r}. {suggest(_ELSEWHERE.get(name, name), DECLARED)}"
            )
        given = {
            name: _checked(name, value) for name, value in keywords.items() if value is not None
        }
        reading = {name: given.pop(name) for name in declarations(ReadOptions) if name in given}
        return cls(**given, reading=ReadOptions(**reading))


DECLARED = declarations(Options, ReadOptions)


def _checked(name: str, value: Any) -> Any:
    declared = DECLARED[name]
    return value if declared.check is None else declared.check(value, flag_of(name, declared))
