"""``outfold demo``."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from outfold.cli.compare import show
from outfold.cli.study_options import Detail, Overwrite
from outfold.options.command import spell_command
from outfold.report.command_text import wrap_command

_MODELS = (
    "base: claims ~ area + fuel + power + age + bonus",
    "smooth: base - age + s(age)",
    "banded: base - age + band(age)",
    "postcode: smooth + random(postcode)",
    "boost: boost(base, max_depth=3)",
)
_OPTIONS = {"family": "poisson", "exposure": "years", "group": "policy"}


def demo(
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the simulated data, as CSV.")
    ] = None,
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a report (.html or .xlsx).")
    ] = None,
    overwrite: Overwrite = False,
    detail: Detail = False,
) -> None:
    """Compare five models on a simulated motor portfolio."""
    from outfold.api.outputs import check_outputs
    from outfold.api.validate import cross_validate
    from outfold.data.simulated import motor_portfolio
    from outfold.options.study import Options
    from outfold.report.atomic import replacing
    from outfold.report.output_file import OutputFile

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
    options: dict[str, Any] = {**_OPTIONS, "report": report, "overwrite": overwrite}
    show(cross_validate(list(_MODELS), save or portfolio, **options), detail=detail)
    name = str(save or "motor.csv")
    print("\nThe same comparison, as you would run it on a file:\n")
    if save is None:
        print(f"  outfold demo --save {name}")
    print(wrap_command(spell_command(name, _OPTIONS, _MODELS), "  "))
    if report is None:
        print("\nFor the report, run: outfold demo --report review.html")
    else:
        print(f"\nThe report is in {report}")
