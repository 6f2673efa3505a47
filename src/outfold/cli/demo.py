"""``outfold demo``."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from outfold.cli.compare import show
from outfold.errors import OutfoldError

_MODELS = (
    "base: claims ~ area + fuel + power + age + bonus",
    "spline: base - age + ns(age, 5)",
    "banded: base - age + band(age)",
    "postcode: spline + credibility(postcode)",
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
) -> None:
    """Compare five models on a simulated motor portfolio."""
    from outfold.api.validate import cross_validate
    from outfold.data.simulated import motor_portfolio

    portfolio = motor_portfolio()
    if save is not None:
        try:
            with save.open("xb") as file:
                portfolio.write_csv(file)
        except OSError as error:
            raise OutfoldError(
                f"Cannot write {save}: {error.strerror}. Choose a new file."
            ) from None
    print(
        f"Simulated: {portfolio.height:,} years of motor policies, and their claims.\n",
        file=sys.stderr,
    )
    show(cross_validate(list(_MODELS), save or portfolio, report=report, **_OPTIONS))  # type: ignore[arg-type]
    name = shlex.quote(str(save or "motor.csv"))
    options = " ".join(f"--{option} {value}" for option, value in _OPTIONS.items())
    lines = [
        f"outfold compare {name} {options}",
        *(f"  -m {shlex.quote(model)}" for model in _MODELS),
    ]
    steps = [] if save else [f"outfold demo --save {name}"]
    print("\nThe same comparison, as you would run it on a file:\n")
    print("\n".join(f"  {step}" for step in (*steps, " \\\n  ".join(lines))))
    if report is None:
        print("\nFor the report, run: outfold demo --report review.html")
