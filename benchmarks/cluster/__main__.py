"""A 10-fold Poisson GLM on simulated partitions, with two workers capped at 2 GB each.

    python -m benchmarks.cluster [MILLIONS ...] [--group]

Each size runs in a new process, on files in a temporary folder (about 8 MB a million rows).
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import outfold as of
from outfold.cluster.rows import PartitionedRows
from outfold.engine.dask_workers import local_cluster

FILE_ROWS = 1_000_000
MODEL = "claims ~ area + region + factor(bonus) + fuel + poly(age, 3) + log(power)"
POWER_EFFECT = 0.3


def write_file(folder: Path, number: int) -> None:
    """Write a million simulated policy years. A policy's years lie in different files."""
    rng, size = np.random.default_rng(number), FILE_ROWS
    area, region, bonus, fuel = (rng.integers(0, levels, size) for levels in (4, 22, 13, 2))
    age, power = rng.integers(18, 86, size), np.round(rng.lognormal(4.3, 0.3, size))
    years = np.where(rng.random(size) < 0.7, 1, rng.uniform(0.05, 1, size).round(2))
    risk = 0.1 * area + 0.2 * np.sin(region) + 0.07 * bonus + ((age - 55) / 45) ** 2
    rate = 0.04 * np.exp(risk + POWER_EFFECT * np.log(power / 75))
    columns = {
        "policy": number // 3 * size + rng.permutation(size),
        "years": years,
        "area": pl.Series(["city", "rural", "suburb", "town"]).gather(area),
        "region": pl.Series([f"R{code:02d}" for code in range(22)]).gather(region),
        "fuel": pl.Series(["diesel", "petrol"]).gather(fuel),
        "bonus": bonus,
        "age": age,
        "power": power,
        "claims": rng.poisson(rate * years),
    }
    pl.DataFrame(columns).write_parquet(folder / f"part.{number}.parquet")


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    if (status := Path("/proc/self/status")).exists():  # Linux's rusage includes the parent's.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(folder: Path, group: str | None) -> dict[str, float]:
    """Return the figures of one whole study: fits, intervals, Gini and exhibits."""
    counted, each = Counter[str](), PartitionedRows._each

    def counting(self: PartitionedRows, *arguments: object) -> object:
        counted["passes"] += 1
        return each(self, *arguments)

    PartitionedRows._each = counting
    options = {"family": "poisson", "exposure": "years", "group": group}
    with local_cluster(2, memory_limit="2GB") as client:
        with tempfile.TemporaryDirectory() as small:  # Imports and compiling are not timed.
            pl.read_parquet(folder / "part.0.parquet").write_parquet(Path(small, "0.parquet"))
            of.cross_validate(MODEL, small, dask=client, **options)
        counted.clear()
        before, started = client.run(time.process_time), time.perf_counter()
        result = of.cross_validate(MODEL, folder, dask=client, **options)
        seconds, after = time.perf_counter() - started, client.run(time.process_time)
        assert after.keys() == before.keys(), "A worker was restarted."
        workers = max(client.run(peak_megabytes).values())
    model = result.summary["models"][0]
    power = next(found for found in model["coefficients"] if found["term"] == "log(power)")
    assert abs(power["estimate"] - POWER_EFFECT) < 5 * power["jackknife_se"]
    return {
        "rows": result.summary["rows"],
        "columns": model["parameters"],
        "passes": counted["passes"] + 1,  # The survey is one more.
        "seconds": seconds,
        "processor": sum(after.values()) - sum(before.values()),
        "worker": workers,
        "client": peak_megabytes(),
    }


def main() -> None:
    """Print a line of figures for each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[5, 15, 50])
    parser.add_argument("--group", action="store_const", const="policy")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        print(json.dumps(measure(asked.measure, asked.group)))
        return
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start\n")
    print(
        "| Rows | Columns | Passes | Seconds | Per million | Workers' CPU seconds per million "
        "| Worker's peak, MB | Client's peak, MB |\n" + "|--:" * 8 + "|"
    )
    with tempfile.TemporaryDirectory(prefix="outfold-") as name:
        written = 0
        for millions in sorted(asked.millions):
            for number in range(written, written := millions):
                write_file(Path(name), number)
            command = [sys.executable, "-m", "benchmarks.cluster", "--measure", name]
            command += ["--group"] * bool(asked.group)
            found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            print(
                f"| {found['rows']:,} | {found['columns']:.0f} | {found['passes']} "
                f"| {found['seconds']:.0f} | {found['seconds'] / millions:.2f} "
                f"| {found['processor'] / millions:.2f} "
                f"| {found['worker']:.0f} | {found['client']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
