"""The arguments that ``compare`` and ``audit`` share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from outfold.errors import OutfoldError, shorten

# Each option's type, placeholder and help. Unset options are None, so that defaults live once.
_Option = tuple[Any, str | None, str]
_STUDY: dict[str, _Option] = {
    "family": (
        str,
        "NAME",
        "gaussian (default), binomial, poisson, gamma, inverse_gaussian, tweedie(p) or "
        "negative_binomial.",
    ),
    "exposure": (str, "COLUMN", "The response is a total over this much exposure."),
    "weight": (str, "COLUMN", "Prior weights, used in every fit and score."),
    "group": (str, "COLUMN", "Never split these groups; they are the unit of every error bar."),
    "time": (str, "COLUMN", "Dates, periods or numbers. Makes the default folds rolling."),
    "where": (str, "CONDITION", "Keep only these rows, as in 'claims > 0'."),
    "missing": (str, "drop|fill", "What to do with rows that lack a predictor (default: drop)."),
    "folds": (
        str,
        "SCHEME",
        "10 (default), kfold(10, stratify=COLUMN), loo, holdout(0.3), holdout(column=NAME), "
        "rolling(min_train=, horizon=, ...) or column(NAME).",
    ),
    "repeats": (int, "N", "Repeat k-fold with new shuffles."),
    "seed": (int, "N", "Seeds the folds and the models (default: 0)."),
    "loss": (
        str,
        "NAME",
        "The family's deviance (default), mse, rmse, mae, pinball(q), log_loss, brier, error, "
        "or another family's name.",
    ),
    "ordered": (bool, None, "Treat the models as one sequence, from the simplest."),
    "baseline": (str, "MODEL", "Compare with this model instead of the best."),
    "interval": (
        str,
        "METHOD",
        "hall (default), blocks (default under time order), wald, corrected_t, fold_t, nested, "
        "nested_hall or none.",
    ),
    "level": (float, "SHARE", "The level of every interval (default: 0.95)."),
    "method": (
        str,
        "NAME",
        "auto (default), refit (no shortcuts), or approximate (leave-one-out on large data).",
    ),
    "jobs": (int, "N", "Refit in this many processes; -1 for one per core."),
    "dask": (str, "local|ADDRESS", "Run on a Dask cluster."),
    "predictions": (str, "FILE", "Write the out-of-fold predictions (.csv or .parquet)."),
    "report": (str, "FILE", "Write a report (.html or .xlsx)."),
    "out": (str, "DIR", "Save the run, to resume it, report on it or predict from it."),
}
_READING: dict[str, _Option] = {
    "sheet": (str, "NAME", "The workbook's sheet."),
    "encoding": (str, "NAME", "A text file's encoding, such as cp1252 (default: UTF-8)."),
    "separator": (str, "CHARACTER", "What separates cells, if the file leaves it unclear."),
    "decimal": (str, ".|,", "The decimal mark, if the file leaves it unclear."),
    "date_format": (str, "FORMAT", "How dates are written, such as %d/%m/%Y."),
    "header_row": (int, "N", "The line that holds the column names, from 1."),
    "totals": (str, "drop|keep", "What to do with a row that looks like totals."),
    "text": (list[str], "COLUMN", "Read this column as text. Repeat for several."),
}
_OPTIONS = _STUDY | _READING


def takes_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare the study's options on a command that collects them in ``**options``."""
    return _declare(command, _OPTIONS)


def takes_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare only the options for reading a file."""
    return _declare(command, _READING)


def _flag(name: str) -> str:
    flag = name.replace("_", "-")
    # The negative form lets the command line override a study file.
    return f"--{flag}/--no-{flag}" if _OPTIONS[name][0] is bool else f"--{flag}"


def _declare(command: Callable[..., None], names: Collection[str]) -> Callable[..., None]:
    signature = inspect.signature(command)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, typer.Option(_flag(name), metavar=metavar, help=text)
            ],
        )
        for name, (kind, metavar, text) in _OPTIONS.items()
        if name in names
    ]
    command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in own + shared}
    return command


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or xlsx file, a study.toml or, with --dask, a folder of Parquet.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", "-m", metavar="'NAME: MODEL'", help="A model. Repeat for each one."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]
Detail = Annotated[
    bool, typer.Option("--detail", help="Also print AIC and BIC, tests and coefficients.")
]


def study_arguments(
    data: str, models: list[str] | None, options: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the models, the data and the keywords that the command line asks for."""
    given = {name: value for name, value in options.items() if value is not None}
    for model in models or ():
        if model != (legible := model.encode(errors="replace").decode()):
            raise OutfoldError(
                f"The model {shorten(legible)!r} is not in the terminal's encoding. Set the "
                "terminal to UTF-8, or put the model in a study file."
            )
    if not data.lower().endswith(".toml"):
        return models or [], data, given
    from outfold.cli.study_file import read_study_file

    study = read_study_file(Path(data), {name: own[0] for name, own in _OPTIONS.items()})
    return models or study.models, study.data, study.options | given
