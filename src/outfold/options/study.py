"""The options of a study, each declared once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any, TypeAlias

from outfold.base.errors import OutfoldError, suggest
from outfold.options.checks import one_of, real_number, texts, whole_number, yes_or_no
from outfold.options.declaration import Section, declarations, flag_of, option
from outfold.options.reading import ReadOptions

FilePath: TypeAlias = str | PathLike[str]

# Other libraries' names for our options, so that an error can suggest the right one.
_SYNONYMS = {
    "cv": "folds",
    "groups": "group",
    "sample_weight": "weight",
    "weights": "weight",
    "scoring": "loss",
    "n_jobs": "jobs",
    "random_state": "seed",
}


def _jobs(value: Any, flag: str) -> int:
    if value == -1:
        import joblib

        return int(joblib.cpu_count())
    return whole_number(value, flag, 1, 512)


def _positive(value: Any, flag: str) -> float:
    if not (number := real_number(value, flag, 0)):
        raise OutfoldError(f"{flag} must be above 0. Give a later time.")
    return number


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


def _switch(section: Section, text: str, **rest: Any) -> Any:
    return option(section, False, bool, None, text, check=yes_or_no, **rest)


@dataclass(frozen=True, eq=False)
class Options:
    """The keywords of ``cross_validate``, checked as far as they can be without the data.

    In Python, a role may be a column's values as well as its name. ``response`` is another name
    for the argument ``y``, under which a saved run records it.
    """

    response: str | None = option(
        Section.MODELS,
        None,
        str,
        "COLUMN",
        "The column to predict, if no formula names it. Given no model, a comparison tries "
        "the mean, a linear model, a gam and a booster.",
        check=_column_name,
        recorded=False,
    )
    family: str | None = option(
        Section.MODELS,
        None,
        str,
        "NAME",
        "gaussian (default), binomial (default for labels, or 0 and 1), poisson, gamma, "
        "inverse_gaussian, tweedie(p) or negative_binomial.",
    )
    exposure: Any = option(
        Section.ROLES,
        None,
        str,
        "COLUMN",
        "The time or volume at risk, of which the response is a total.",
    )
    weight: Any = option(
        Section.ROLES, None, str, "COLUMN", "Each row's weight, used in every fit and score."
    )
    group: Any = option(
        Section.ROLES,
        None,
        str,
        "COLUMN",
        "Keep rows with the same value in one fold, as for a policy or a patient. Intervals "
        "then count groups, not rows.",
    )
    time: Any = option(
        Section.ROLES,
        None,
        str,
        "COLUMN",
        "Dates or periods. By default, each fold is then predicted from earlier rows.",
    )
    where: str | None = option(
        Section.ROLES,
        None,
        list[str],
        "CONDITION",
        "Keep only these rows, as in 'claims > 0'. Repeat for several.",
        check=_all_conditions,
        accepts=str | Sequence[str],
    )
    missing: str | None = option(
        Section.ROLES,
        None,
        str,
        "drop|fill|keep",
        "What to do with rows that lack a predictor (default: keep them if every model can use "
        "them, else drop).",
        check=partial(one_of, words=("drop", "fill", "keep")),
    )
    event: Any = option(
        Section.ROLES,
        None,
        str,
        "LABEL",
        "Which of two classes is the event (default: the higher code, or the later label).",
    )
    independent: bool = _switch(
        Section.ROLES, "Treat rows as independent, though some seem to form groups."
    )
    folds: Any = option(
        Section.FOLDS,
        None,
        str,
        "SCHEME",
        "10 (default), kfold(10, stratify=COLUMN), loo, holdout(0.3), holdout(column=NAME), "
        "rolling(min_train=, horizon=, ...), column(NAME) or bootstrap(200).",
    )
    repeats: int | None = option(Section.FOLDS, None, int, "N", "Repeat k-fold with new shuffles.")
    seed: int = option(
        Section.FOLDS,
        0,
        int,
        "N",
        "Seeds the folds and the models (default: 0).",
        check=partial(whole_number, least=0, most=2**32 - 1),
    )
    loss: Any = option(
        Section.SCORING,
        None,
        str,
        "NAME",
        "The measure that ranks and tunes the models: the family's deviance (default), "
        "another family's name, mse, rmse, mae, mape, pinball(q), log_loss, log_score, brier, "
        "error, accuracy, balanced_accuracy, f1, sensitivity, specificity, precision, mcc, auc, "
        "gini, average_precision, concordance, r2 or deviance_explained.",
    )
    metrics: tuple[Any, ...] = option(
        Section.SCORING,
        (),
        list[str],
        "NAME",
        "Also report this metric, such as auc, brier or r2. Repeat for several.",
        check=texts,
        flag="--metric",
        accepts=Any,
    )
    by: tuple[Any, ...] = option(
        Section.SCORING,
        (),
        list[str],
        "EXPR",
        "Also show the results in each segment of this column or term. Repeat for several.",
        check=texts,
        accepts=Any,
    )
    importance: bool = _switch(
        Section.SCORING, "Also refit the best model without each predictor, to see what it adds."
    )
    baseline: str | None = option(
        Section.SCORING, None, str, "MODEL", "Compare with this model instead of the best."
    )
    at: float | None = option(
        Section.SCORING,
        None,
        float,
        "T",
        "For surv(time, event), predict the risk by this time (default: near the median).",
        check=_positive,
    )
    threshold: float | None = option(
        Section.SCORING,
        None,
        float,
        "P",
        "Predict the event when its probability is at least this (default: 0.5).",
        check=partial(real_number, least=0, most=1),
    )
    ordered: bool = _switch(
        Section.SCORING, "The models are listed from the simplest to the most complex."
    )
    level: float = option(
        Section.SCORING,
        0.95,
        float,
        "SHARE",
        "The confidence level of every interval (default: 0.95).",
        check=partial(real_number, least=0.5, most=0.9999),
    )
    interval: str | None = option(
        Section.SCORING,
        None,
        str,
        "METHOD",
        "hall (default), blocks (default under time order), plain_hall, wald, corrected_t, fold_t, "
        "nested, nested_hall or none.",
    )
    paired: str | None = option(
        Section.SCORING,
        None,
        str,
        "corrected_t",
        "Test differences by Nadeau and Bengio's corrected t, instead of the default.",
        check=partial(one_of, words=("corrected_t",)),
    )
    jobs: int = option(
        Section.RUNNING,
        1,
        int,
        "N",
        "Refit in this many processes; -1 for one per core.",
        check=_jobs,
        recorded=False,
    )
    method: str = option(
        Section.RUNNING,
        "auto",
        str,
        "NAME",
        "auto (default), refit (no shortcuts), or approximate (leave-one-out on large data).",
        check=partial(one_of, words=("auto", "refit", "approximate")),
    )
    dask: Any = option(
        Section.RUNNING,
        None,
        str,
        "local|ADDRESS",
        "Run on a Dask cluster. The data may then be a folder of Parquet files.",
        recorded=False,
    )
    progress: bool | None = option(
        Section.OUTPUT, None, None, None, "Whether to show a bar.", recorded=False
    )
    report: FilePath | None = option(
        Section.OUTPUT, None, str, "FILE", "Write a report (.html or .xlsx).", recorded=False
    )
    out: FilePath | None = option(
        Section.OUTPUT,
        None,
        str,
        "DIR",
        "Save the run, to resume it, report on it or predict from it.",
        recorded=False,
    )
    predictions: FilePath | None = option(
        Section.OUTPUT,
        None,
        str,
        "FILE",
        "Write the out-of-fold predictions (.csv or .parquet).",
        recorded=False,
    )
    overwrite: bool = _switch(
        Section.OUTPUT,
        "Replace a run of other data, or an output that you have edited.",
        recorded=False,
    )
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """Return the options, refusing a name that is not one. None means the default."""
        if unknown := [name for name in keywords if name not in DECLARED]:
            name = unknown[0]
            raise OutfoldError(
                f"There is no option {name!r}. {suggest(_SYNONYMS.get(name, name), DECLARED)}"
            )
        given = {
            name: _checked(name, value) for name, value in keywords.items() if value is not None
        }
        reading = {name: given.pop(name) for name in declarations(ReadOptions) if name in given}
        return cls(**given, reading=ReadOptions(**reading))

    def refuse(self, names: Sequence[str], caller: str) -> None:
        """Refuse those options of ``cross_validate`` that mean nothing to another function."""
        for name in names:
            value = getattr(self, name)
            is_unset = value is None or value is False or (isinstance(value, tuple) and not value)
            if not is_unset:
                raise OutfoldError(f"{caller} does not take {name}=. Remove it.")


DECLARED = declarations(Options, ReadOptions)


def _checked(name: str, value: Any) -> Any:
    declared = DECLARED[name]
    return value if declared.check is None else declared.check(value, flag_of(name, declared))


def option_words(options: Mapping[str, Any]) -> list[str]:
    """Return the flags and their values, without the options that only Python has."""
    words = []
    for name, given in options.items():
        if DECLARED[name].kind is None:
            continue
        flag = flag_of(name, DECLARED[name])
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value is not False:
                words += [flag, str(value)]
    return words
