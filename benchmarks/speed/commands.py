"""The command on the French file, each run in a fresh process, beside a script that uses glum."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import tables
from .rows import Row, faster
from .timing import Stopwatch, race

TERMS = [*tables.FRENCH_NUMBERS, "log(Density)", *tables.FRENCH_FACTORS]
STUDY = ["--family", "poisson", "--exposure", "Exposure", "--folds", "column(fold)"]
MODEL = ["-m", f"ClaimNb ~ {' + '.join(TERMS)}"]
PRICES = ["--predictions", "prices.parquet", "--overwrite"]


def run_in(folder: Path | str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)


def run_afresh(*arguments: str | Path) -> None:
    """Run in an empty folder, so that no saved work is taken up again."""
    with tempfile.TemporaryDirectory() as folder:
        run_in(folder, *arguments)


def warmed(watches: list[Stopwatch], runs: int) -> None:
    for watch in watches:
        watch.call()  # This call pays for compiling the kernels, which are then kept on disk.
        watch.warm()
    race(watches, runs)


def compare_command(runs: int, only_outfold: bool) -> Iterator[Row]:
    file = tables.public_file("fremtpl2.parquet")
    compare = partial(run_afresh, "-m", "outfold", "compare", file, *MODEL, *STUDY)
    lines = [
        ("printed", Stopwatch(compare), 6),
        ("`--out`", Stopwatch(partial(compare, "--out", "run")), 4),
        ("`--report`", Stopwatch(partial(compare, "--report", "report.html")), 3),
    ]
    warmed([watch for _, watch, _ in lines], runs)
    script = Stopwatch(partial(run_afresh, Path(__file__).with_name("glum_script.py"), file))
    if not only_outfold:
        script.warm()
        race([script], runs)
    for output, watch, times in lines:
        title = f"The command on the French file, {output}"
        if only_outfold:
            yield Row(title, str(watch))
        else:
            ratio = watch.median / script.median
            yield Row(title, str(watch), "a glum script", str(script), ratio, faster(times))


def later_commands(runs: int, only_outfold: bool) -> Iterator[Row]:
    """Time the commands that follow a saved run, and the audit."""
    file = tables.public_file("fremtpl2.parquet")
    commands = {
        "predict": ["predict", "run", file, *PRICES],
        "tariff": ["tariff", "run", "--out", "rates.xlsx", "--overwrite"],
        "predict rates.xlsx": ["predict", "rates.xlsx", file, *PRICES],
        'compare -m "tariff(FILE)"': ["compare", file, "-m", "tariff('rates.xlsx')", *STUDY],
        "validate": ["validate", "first_half", file, "--where", "fold > 5"],
        "audit": ["audit", file, *MODEL, *STUDY],
    }
    with tempfile.TemporaryDirectory() as folder:
        outfold = partial(run_in, folder, "-m", "outfold")
        outfold("compare", file, *MODEL, *STUDY, "--out", "run")
        outfold("compare", file, *MODEL, *STUDY, "--where", "fold <= 5", "--out", "first_half")
        for name, arguments in commands.items():
            watch = Stopwatch(partial(outfold, *arguments))
            warmed([watch], runs)
            yield Row(f"`outfold {name}` on the French file", str(watch))
