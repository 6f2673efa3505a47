"""The list of commands."""

from typing import Annotated

import typer

from outfold.cli.audit import AUDIT_EXAMPLES, audit
from outfold.cli.compare import COMPARE_EXAMPLES, compare
from outfold.cli.demo import demo
from outfold.cli.saved import PREDICT_EXAMPLES, REPORT_EXAMPLES, predict, report
from outfold.cli.tariff import TARIFF_EXAMPLES, tariff

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with 'outfold demo'. For examples, see 'outfold compare --help'.",
)
app.command()(demo)
app.command(epilog=COMPARE_EXAMPLES)(compare)
app.command(epilog=AUDIT_EXAMPLES)(audit)
app.command(epilog=REPORT_EXAMPLES)(report)
app.command(epilog=PREDICT_EXAMPLES)(predict)
app.command(epilog=TARIFF_EXAMPLES)(tariff)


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
