"""The time of compare's leak notes, and of a full audit: ``python -m benchmarks.leaks.timing``."""

import os
import time
from pathlib import Path

import numpy as np
import polars as pl

import outfold as of
from outfold.auditing.notes import leak_notes
from outfold.display.text import aligned

FRENCH = (
    "ClaimNb ~ Area + VehPower + VehAge + DrivAge + BonusMalus + VehBrand + VehGas + log(Density)"
    " + Region"
)
PROPERTY = (
    "Freq ~ LnCoverage + lnDeduct + NoClaimCredit + Fire5 + TypeCity + TypeCounty + TypeSchool"
)


def studies():
    """Yield each study's name, model, data and options."""
    rng = np.random.default_rng(0)
    for rows, columns in ((100, 20), (10_000, 20), (100_000, 200), (1_000_000, 50)):
        x = rng.normal(size=(columns, rows))
        frame = pl.DataFrame({f"x{j}": column for j, column in enumerate(x)})
        frame = frame.with_columns(y=x[:5].sum(axis=0) + rng.normal(size=rows))
        yield f"simulated {rows:,} x {columns}", "y ~ .", frame, {}
    if folder := os.environ.get("OUTFOLD_DATA"):
        frame = pl.read_csv(Path(folder, "lgpif.csv"), infer_schema_length=None)
        yield "lgpif", PROPERTY, frame, {"family": "poisson"}
        frame = pl.read_parquet(Path(folder, "fremtpl2.parquet"))
        yield "fremtpl2", FRENCH, frame, {"family": "poisson", "exposure": "Exposure"}


def fastest(repeats, function, *arguments, **keywords):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(*arguments, **keywords)
        times.append(time.perf_counter() - started)
    return min(times)


def main():
    lines = []
    for name, model, frame, options in studies():
        repeats = 3 if frame.height > 50_000 else 30
        study = of.cross_validate(model, frame, **options).scored.study
        whole = fastest(repeats, of.cross_validate, model, frame, **options)
        notes = fastest(30, leak_notes, study)
        audit = fastest(1, of.audit, model, frame, **options)
        times = (f"{1000 * seconds:,.1f}" for seconds in (whole, notes))
        lines.append([name, *times, f"{notes / whole:.0%}", f"{audit:.2f}"])
    print("\n".join(aligned(["table", "compare, ms", "its notes, ms", "share", "audit, s"], lines)))


if __name__ == "__main__":
    main()
