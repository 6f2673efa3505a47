"""The commands: compare, audit, demo, report, predict, validate and tariff."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from outfold.cli.help import SectionedHelp
from outfold.cli.study_options import (
    AsJson,
    Data,
    Detail,
    Models,
    Overwrite,
    read_spec,
    takes_reading_options,
    takes_study_options,
    takes_validation_options,
)
from outfold.display.text import wrap_command
from outfold.options.declaration import Section
from outfold.study.spec import StudySpec, as_command

if TYPE_CHECKING:
    from outfold.api.result import Result

DEFINITE_LEAK = 3  # The exit status of an audit that finds one.

_DEMO_MODELS = (
    "base: claims ~ area + fuel + power + age + bonus",
    "smooth: base - age + s(age)",
    "banded: base - age + band(age)",
    "postcode: smooth + random(postcode)",
    "boost: boost(base, max_depth=3)",
)
_DEMO_OPTIONS = {"family": "poisson", "exposure": "years", "group": "policy"}


def _option(section: Section, metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=section)


ModelName = Annotated[
    str | None,
    _option(
        Section.MODELS,
        "NAME",
        "The model (default: the best, unless a leak is suspected).",
        "--model",
        "-m",
    ),
]
RunData = Annotated[
    str | None,
    _option(Section.MODELS, "FILE", "The data that the run was fitted to, if it has moved."),
]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder that --out has written.")]
Base = Annotated[
    list[str] | None,
    _option(
        Section.MODELS,
        "COLUMN=VALUE",
        "A base level (default: the one with most exposure). Repeat for several.",
    ),
]
Bands = Annotated[
    list[str] | None,
    _option(
        Section.MODELS,
        "COLUMN=COUNT",
        "Cut a curve into this many bands, or a map into zones. Repeat for several.",
    ),
]
Step = Annotated[
    float | None, _option(Section.MODELS, "STEP", "Round each line to this, as in 0.01.", "--round")
]
Out = Annotated[
    str | None, _option(Section.OUTPUT, "FILE", "Write .xlsx, .csv or .json, instead of a summary.")
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with 'outfold demo'. For examples, see 'outfold compare --help'.",
)


@takes_study_options
def compare(
    data: Data,
    models: Models = None,
    *,
    as_json: AsJson = False,
    detail: Detail = False,
    **options: Any,
) -> None:
    """Rank models by their error on held-out rows."""
    from outfold.api.cross_validate import run_comparison

    _run_and_show(lambda: run_comparison(read_spec(data, models, options)), as_json, detail)


@takes_validation_options
def validate(
    folder: Folder,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new rows, with their outcomes.")],
    model: ModelName = None,
    data: RunData = None,
    *,
    as_json: AsJson = False,
    detail: Detail = False,
    **options: Any,
) -> None:
    """Check a saved run's model on new rows: keep, recalibrate or refit?"""
    from outfold import Saved, validate

    _run_and_show(lambda: validate(Saved(folder, model, data), new, **options), as_json, detail)


def _run_and_show(run: Callable[[], "Result"], as_json: bool, detail: bool) -> None:
    from outfold.api.outputs import OutputError

    try:
        result = run()
    except OutputError as error:
        if error.result is not None:
            with suppress(BrokenPipeError):  # The failure must still be told.
                show(error.result, as_json=as_json, detail=detail)
        raise
    show(result, as_json=as_json, detail=detail)


def show(result: "Result", *, as_json: bool = False, detail: bool = False) -> None:
    """Print the result to standard output, and its notes to standard error."""
    from outfold.report.reproduce import settling_command
    from outfold.report.terminal import render, render_notes

    summary = result.summary if as_json or detail else result.brief
    if as_json:
        print(json.dumps(summary, indent=1, allow_nan=False), flush=True)
    else:
        text = render(summary, detail=detail)
        # Checked first, since making the record hashes the data.
        if "suspected_leak" in summary and (
            command := settling_command(summary, result.record, "  ")
        ):
            text += f"\n\n{command}"
        print(text, flush=True)
    if notes := render_notes(summary, detail=detail):
        print(f"\n{notes}", file=sys.stderr)


@takes_study_options
def audit(data: Data, models: Models = None, *, as_json: AsJson = False, **options: Any) -> None:
    """Find leaks in a study, and measure what each one costs."""
    from outfold.api.audit import audit_study
    from outfold.report.audit import render_audit, render_audit_notes

    summary = audit_study(read_spec(data, models, options)).summary
    text = json.dumps(summary, indent=1, allow_nan=False) if as_json else render_audit(summary)
    print(text, flush=True)
    if notes := render_audit_notes(summary):
        print(f"\n{notes}", file=sys.stderr)
    if summary["definite"]:
        raise typer.Exit(DEFINITE_LEAK)


def demo(
    save: Annotated[
        Path | None, _option(Section.OUTPUT, "FILE", "Also write the simulated data, as CSV.")
    ] = None,
    report: Annotated[
        str | None, _option(Section.OUTPUT, "FILE", "Also write a report (.html or .xlsx).")
    ] = None,
    overwrite: Overwrite = False,
    detail: Detail = False,
) -> None:
    """Compare five models on a simulated motor portfolio."""
    from outfold.api.cross_validate import run_comparison
    from outfold.api.outputs import check_outputs
    from outfold.data.simulated import motor_portfolio
    from outfold.options.study import Options
    from outfold.storage.exports import OutputFile, replacing

    portfolio = motor_portfolio()
    check_outputs(Options(report=report, overwrite=overwrite), save)
    if save is not None:
        content = portfolio.write_csv().encode()
        already_there = os.path.isfile(save) and save.read_bytes() == content  # noqa: PTH113
        OutputFile(save, overwrite=overwrite or already_there).check()
        with replacing(save) as file:
            file.write(content)
    rows = f"{portfolio.height:,} years of motor policies"
    print(f"Simulated: {rows}, and their claims.\n", file=sys.stderr)
    spec = StudySpec(list(_DEMO_MODELS), save or portfolio, keywords=_DEMO_OPTIONS)
    show(run_comparison(spec.with_options(report=report, overwrite=overwrite)), detail=detail)
    name = str(save or "motor.csv")
    print("\nThe same comparison, as you would run it on a file:\n")
    if save is None:
        print(f"  outfold demo --save {name}")
    print(wrap_command(as_command(replace(spec, data=name)), "  "))
    if report is None:
        print("\nFor the report, run: outfold demo --report review.html")
    else:
        print(f"\nThe report is in {report}")


def report(
    folder: Folder,
    report: Annotated[
        str | None, _option(Section.OUTPUT, "FILE", "Write a report (.html or .xlsx).")
    ] = None,
    predictions: Annotated[
        str | None,
        _option(Section.OUTPUT, "FILE", "Write the out-of-fold predictions (.csv or .parquet)."),
    ] = None,
    as_json: AsJson = False,
    detail: Detail = False,
    overwrite: Overwrite = False,
) -> None:
    """Show a saved run, or write its report, with no refit."""
    from outfold.api.outputs import check_outputs, write_outputs
    from outfold.api.saved_runs import load
    from outfold.options.study import Options

    result = load(folder)
    options = Options(report=report, predictions=predictions, overwrite=overwrite)
    check_outputs(options, result.backing.data_file)
    if predictions is not None:
        _ = result.predictions  # Says why, if the run has none.
    write_outputs(result, options)
    show(result, as_json=as_json, detail=detail)
    if not (report or predictions or as_json):
        print("\nFor the page, add: --report review.html", file=sys.stderr)


@takes_reading_options
def predict(
    folder: Annotated[
        str, typer.Argument(metavar="DIR|FILE", help="A saved run, or a tariff's workbook or CSV.")
    ],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The file of rows to score.")],
    model: ModelName = None,
    data: RunData = None,
    exposure: Annotated[
        str | None,
        _option(Section.ROLES, "COLUMN|NUMBER", "The new rows' exposure; 1 gives rates."),
    ] = None,
    at: Annotated[
        float | None,
        _option(
            Section.MODELS, "T", "For Cox's model, the risk by this time (default: the run's)."
        ),
    ] = None,
    predictions: Annotated[
        str | None,
        _option(Section.OUTPUT, "FILE", "Write .csv or .parquet here, instead of printing CSV."),
    ] = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Score a new file with a saved run's model, or price it from a rating table."""
    from outfold.api.pricing import predict_file

    notes = predict_file(
        folder,
        new,
        model=model,
        data=data,
        exposure=exposure,
        at=at,
        reading=reading,
        out=predictions,
        overwrite=overwrite,
    )
    print(notes, file=sys.stderr)


def tariff(
    folder: Folder,
    model: ModelName = None,
    base: Base = None,
    bands: Bands = None,
    step: Step = None,
    out: Out = None,
    data: RunData = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a saved run's model as a base rate and a table for each term."""
    from outfold.api.pricing import export_tariff

    print(
        export_tariff(
            folder,
            model=model,
            data=data,
            base=base or (),
            bands=bands or (),
            step=step,
            out=out,
            overwrite=overwrite,
        )
    )


for command in (demo, compare, audit, report, predict, validate, tariff):
    app.command(cls=SectionedHelp)(command)


def _print_version(asked: bool) -> None:
    if asked:
        import outfold

        print(f"outfold {outfold.__version__}")
        raise typer.Exit


@app.callback()
def _outfold(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find which model will predict new data best, and how sure you can be."""
