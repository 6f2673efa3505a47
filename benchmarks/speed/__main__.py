"""Time outfold beside its peers, and print a Markdown table.

outfold is timed to its whole answer: all that --json prints.
Times are medians of warm runs. Each peer gets ready-made columns and the same folds; its settings
are tried, its answer is checked against outfold's, and its quickest setting is timed. Trials
go to standard error. Jobs on motor claims read public data from OUTFOLD_DATA; the rest is
simulated. The exit status is 1 if a job fails or a peer disagrees, not if a target is missed.
"""

import argparse
import platform
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import psutil

from .catalogue import HEADLINES, JOBS
from .costs import COSTS
from .rows import HEADER, Row
from .tables import Unavailable
from .timing import compare, note

PACKAGES = ["outfold", "numpy", "scipy", "numba", "polars", "scikit-learn", "glum", "lightgbm"]
R_VERSIONS = """cat(paste("R", getRversion()))
for (name in c("glmnet", "mgcv", "survival")) {
  if (nzchar(system.file(package = name))) cat(",", name, format(packageVersion(name)))
}"""


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    cpu = next(models, platform.processor())
    memory = psutil.virtual_memory().total / 2**30
    busy = psutil.cpu_percent(interval=0.5)
    return (
        f"{cpu}, {psutil.cpu_count()} cores ({busy:.0f}% busy at the start), {memory:.0f} GB, "
        f"{platform.system()} {platform.machine()}"
    )


def versions() -> str:
    packages = [f"Python {platform.python_version()}"]
    installed = {package.name: package.version for package in distributions()}
    packages += [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    if shutil.which("Rscript"):
        packages.append(subprocess.check_output(["Rscript", "-e", R_VERSIONS], text=True))
    return ", ".join(packages)


def measure(name: str, runs: int, only_outfold: bool) -> Iterator[Row]:
    if name in COSTS:
        return COSTS[name](runs, only_outfold)
    return compare(name, JOBS[name](), runs, only_outfold)


def parse_arguments() -> argparse.Namespace:
    names = [*JOBS, *COSTS]
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(names))
    parser.add_argument("--all", action="store_true", help="not only the headline jobs")
    parser.add_argument("--runs", type=int, default=5, help="default 5; slow calls get fewer")
    parser.add_argument("--only-outfold", action="store_true", help="skip the jobs' rivals")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(names):
        parser.error(f"no job named {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    arguments.jobs = arguments.jobs or (names if arguments.all else list(HEADLINES))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    print(f"{hardware()}. {versions()}.\n\n{HEADER}", flush=True)
    status = 0
    for name in arguments.jobs:
        try:
            for row in measure(name, arguments.runs, arguments.only_outfold):
                print(row, flush=True)
        except Unavailable as reason:
            note(f"{name} skipped: {reason}")
        except Exception:  # One failure must not cost the other jobs' minutes.
            traceback.print_exc()
            print(Row(name, "**failed**"), flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
