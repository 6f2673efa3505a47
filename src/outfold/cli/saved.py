"""``outfold report`` and ``outfold predict``: the commands that start from a saved run."""

import sys
from typing import Annotated, Any

import typer

from outfold.cli.compare import show
from outfold.cli.study_options import AsJson, Detail, Overwrite, takes_reading_options

REPORT_EXAMPLES = """\b
Examples:
  outfold report run
  outfold report run --report review.html
  outfold report run --report tables.xlsx --predictions held_out.csv
"""
PREDICT_EXAMPLES = """\b
Examples:
  outfold predict run renewals.csv > scored.csv
  outfold predict run quotes.xlsx --model banded --exposure 1 --predictions scored.parquet

The output has every row and column of NEW as written, between a row number and the prediction.
Numbers and dates in NEW are read as they were in training, unless an option says otherwise.
"""

Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder that --out has written.")]


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text)


ModelName = Annotated[
    str | None,
    _option("NAME", "The model (default: the best, unless a leak is suspected).", "--model", "-m"),
]
RunData = Annotated[
    str | None, _option("FILE", "The run's own data, if it has moved and a refit needs it.")
]


def report(
    folder: Folder,
    report: Annotated[str | None, _option("FILE", "Write a report (.html or .xlsx).")] = None,
    predictions: Annotated[
        str | None, _option("FILE", "Write the out-of-fold predictions (.csv or .parquet).")
    ] = None,
    as_json: AsJson = False,
    detail: Detail = False,
    overwrite: Overwrite = False,
) -> None:
    """Show a saved run, or write its report, with no refit."""
    from outfold.api.outputs import check_outputs, write_outputs
    from outfold.api.saved import load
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
    folder: Folder,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The file of rows to score.")],
    model: ModelName = None,
    data: RunData = None,
    exposure: Annotated[
        str | None, _option("COLUMN|NUMBER", "The new rows' exposure; 1 gives rates.")
    ] = None,
    predictions: Annotated[
        str | None, _option("FILE", "Write .csv or .parquet here, instead of printing CSV.")
    ] = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Score a new file with a saved run's model."""
    from outfold.api.saved import SavedRun, load
    from outfold.api.scoring import score_rows
    from outfold.data.files import user_path
    from outfold.data.new_rows import NewRows
    from outfold.errors import counted
    from outfold.options.reading import ReadOptions
    from outfold.report.frame_files import FrameFile, print_csv
    from outfold.report.text import paragraph

    result = load(folder)
    target = None
    if predictions is not None:
        target = FrameFile(user_path(predictions), [new, data, result.backing.data_file], overwrite)
        target.check()
    rows = NewRows.load(new, ReadOptions(**reading))
    fitted = result.refit(model, data=data)
    scored, notes = score_rows(fitted, rows, exposure)
    if target is None:
        print_csv(scored)
    else:
        target.write(scored)
    is_saved = isinstance(result.backing, SavedRun) and result.backing.holds(fitted.name)
    done = (
        f"Scored {counted(scored.height, 'row')} with {fitted.name}, "
        f"{'as it was fitted' if is_saved else 'refitted'} on {counted(fitted.rows, 'row')}."
    )
    lines = [paragraph(done), *(paragraph(f"- {note}", "  ") for note in notes)]
    print("\n".join(lines), file=sys.stderr)
