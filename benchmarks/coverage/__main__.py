"""Print how often the intervals miss: ``python -m benchmarks.coverage [FAMILY ...]``.

Each setting's figures go to standard error as they come, and the table to standard output. Public
data is read from the folder OUTFOLD_DATA.
"""

import argparse
import os
import sys
import time

import numpy as np

from .measure import measure
from .settings import FAMILIES

KINDS = ("error", "difference", "corrected_t", "coefficient")


def cell(measures, kind):
    """Return the mean miss (and the worst), the mean width and, for a difference, the power."""
    if not measures:
        return ""
    miss, width, power, _ = np.array(measures).T
    worst = f" ({miss.max():.1f})" if len(miss) > 1 else ""
    decided = f"; {power.mean():.0f}" if kind in ("difference", "corrected_t") else ""
    return f"{miss.mean():.1f}{worst}; {width.mean():.2f}{decided}"


def table_line(family, settings, replicates, seed):
    """Measure a family's settings, and return its line of the table."""
    by_kind = {kind: [] for kind in KINDS}
    for name, setting in settings.items():
        found = measure(f"{family}: {name}", setting, replicates, seed)
        for (kind, subject), one in found.items():
            by_kind[kind].append(one)
            figures = f"{cell([one], kind)} in {one.samples} samples"
            print(f"{family}: {name}: {kind} of {subject}: {figures}", file=sys.stderr)
    return " | ".join([family, *(cell(measures, kind) for kind, measures in by_kind.items())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of: {'; '.join(FAMILIES)}")
    parser.add_argument("--replicates", type=int, help="samples of each setting")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [name for name in options.families if name not in FAMILIES]:
        parser.error(f"no such family: {'; '.join(unknown)}")
    if not os.environ.get("OUTFOLD_DATA"):
        parser.error("set OUTFOLD_DATA to the folder of public data sets")
    print("| Family | Error | Difference | `corrected_t` | Coefficients |\n|---|---|---|---|---|")
    for family in options.families or FAMILIES:
        line = table_line(family, FAMILIES[family], options.replicates, options.seed)
        print(f"| {line} |", flush=True)
    print(f"{time.process_time() / 60:.0f} minutes of processor time", file=sys.stderr)


if __name__ == "__main__":
    main()
