"""The arguments that ``compare`` and ``audit`` share."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from outfold.base.errors import OutfoldError, shorten
from outfold.options.declaration import Section, declarations, flag_of
from outfold.options.reading import ReadOptions
from outfold.options.study import DECLARED
from outfold.study.spec import SET_BY_VALIDATE, StudySpec

_OPTIONS = {name: declared for name, declared in DECLARED.items() if declared.kind is not None}


def takes_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare the study's options on a command that collects them in ``**options``."""
    return _declare(command, _OPTIONS)


def takes_validation_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare those that ``validate`` does not set itself."""
    return _declare(command, _OPTIONS.keys() - set(SET_BY_VALIDATE))


def takes_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare only the options for reading a file."""
    return _declare(command, declarations(ReadOptions))


def _flag(name: str) -> str:
    flag = flag_of(name, _OPTIONS[name])
    # The negative form lets the command line override a study file.
    return f"{flag}/--no-{flag[2:]}" if _OPTIONS[name].kind is bool else flag


def _declare(command: Callable[..., None], names: Collection[str]) -> Callable[..., None]:
    signature = inspect.signature(command)
    declared_here = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                declared.kind | None,
                typer.Option(
                    _flag(name),
                    metavar=declared.placeholder,
                    help=declared.help,
                    rich_help_panel=declared.section,
                ),
            ],
        )
        for name, declared in _OPTIONS.items()
        if name in names
    ]
    # The command's own keyword-only options come last in their section of the help.
    parameters = sorted(shared + declared_here, key=lambda parameter: parameter.kind)
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS file, or a study in a .toml file.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        "-m",
        metavar="'NAME: MODEL'",
        help="A model, as listed below. The name is optional. Repeat for each model.",
        rich_help_panel=Section.MODELS,
    ),
]
AsJson = Annotated[
    bool,
    typer.Option("--json", help="Print the whole result as JSON.", rich_help_panel=Section.OUTPUT),
]
Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace a file that you have edited.", rich_help_panel=Section.OUTPUT
    ),
]
Detail = Annotated[
    bool,
    typer.Option(
        "--detail",
        help="Also print AIC and BIC, tests, coefficients, and each fold's choices.",
        rich_help_panel=Section.OUTPUT,
    ),
]


def read_spec(data: str, models: list[str] | None, options: dict[str, Any]) -> StudySpec:
    """Return the study that the command line asks for. What it gives overrides a study file."""
    given = {name: value for name, value in options.items() if value is not None}
    for model in models or ():
        if model != (legible := model.encode(errors="replace").decode()):
            raise OutfoldError(
                f"The model {shorten(legible)!r} is not in the terminal's encoding. Set the "
                "terminal to UTF-8, or put the model in a study file."
            )
    if not data.lower().endswith(".toml"):
        return StudySpec(models or [], data, keywords=given)
    from outfold.cli.study_file import read_study_file

    kinds = {name: declared.kind for name, declared in _OPTIONS.items()}
    spec = read_study_file(Path(data), kinds)
    return replace(spec, models=models or spec.models).with_options(**given)
