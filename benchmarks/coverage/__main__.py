"""Print the coverage table: ``python -m benchmarks.coverage [ROW ...]``."""

import argparse

import numpy as np

from .rows import ROWS, measure

SCREENING_RUNS = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--replicates", type=int, default=2000)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no such row: {', '.join(unknown)}")
    print("| Row | Setting | Interval | Miss, % | Of fold models | Limit | Result |")
    print("|---|---|---|---:|---:|---|---|")
    for name in options.rows or ROWS:
        row, replicates = ROWS[name], options.replicates
        replicates = min(replicates, SCREENING_RUNS) if name == "screening" else replicates
        for at, (interval, (miss, of_folds)) in enumerate(measure(name, replicates).items()):
            low, high = row.limits[interval]
            cells = (
                *(("", "") if at else (f"`{name}`", row.title)),
                interval,
                f"{miss:.1f}",
                "" if np.isnan(of_folds) else f"{of_folds:.1f}",
                f"{low:g} to {high:g}" if low else f"{high:g}",
                "passes" if low <= miss <= high else "**fails**",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
