"""``outfold tariff``: a saved run's model as a rating table."""

from collections.abc import Sequence
from typing import Annotated

import typer

from outfold.cli.saved import Folder, ModelName, RunData
from outfold.cli.study_options import Overwrite
from outfold.errors import OutfoldError, shorten

TARIFF_EXAMPLES = """\b
Examples:
  outfold tariff run
  outfold tariff run --model gam --base age=40 --base area=town --out rates.xlsx

Under a log link, a risk's rate is the base rate times its line in each table. The workbook has a
sheet that prices one risk with live formulas.
"""

Base = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="A base level (default: the heaviest). Repeatable."),
]
Out = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Write .xlsx, .csv or .json, instead of a summary."),
]


def tariff(
    folder: Folder,
    model: ModelName = None,
    base: Base = None,
    out: Out = None,
    data: RunData = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a saved run's model as a base rate and a table for each term."""
    from outfold.api.saved import load
    from outfold.api.tariff import PRICES_MOVED, facts_of, model_to_tabulate
    from outfold.data.files import user_path
    from outfold.effects.display import Block, as_text
    from outfold.errors import counted
    from outfold.report.tariff_file import TariffFile
    from outfold.report.text import paragraph

    result = load(folder)
    target = None
    if out is not None:
        run_file = user_path(folder) / "run.json"
        target = TariffFile(user_path(out), [data, result.backing.data_file, run_file], overwrite)
        target.check()
    fitted = model_to_tabulate(result, model, data)
    rating = fitted.rating_table(_read_pairs(base or (), list(fitted.inputs)))
    facts, blocks = facts_of(result, fitted), list(rating.blocks(tables=target is None))
    if PRICES_MOVED in facts:
        blocks.append(Block(PRICES_MOVED, facts[PRICES_MOVED]))
    closing = "For every line, add: --out rates.xlsx"
    if target is not None:
        target.write(rating, facts)
        closing = paragraph(f"Wrote {counted(len(rating.frames), 'table')} to {out}.")
    print(as_text(blocks), closing, sep="\n\n")


def _read_pairs(pairs: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """Return the value of each column. Both may hold an equals sign."""
    levels: dict[str, str] = {}
    for pair in pairs:
        named = max(
            (name for name in columns if pair.startswith(f"{name}=")), key=len, default=None
        )
        name, sign, value = (
            pair.partition("=") if named is None else (named, "=", pair[len(named) + 1 :])
        )
        if not (name and sign):
            raise OutfoldError(
                f"--base {shorten(pair)!r} lacks a column or a value. Write it as in --base age=40."
            )
        if name in levels:
            raise OutfoldError(f"--base gives {shorten(name)!r} twice. Remove one.")
        levels[name] = value
    return levels
