"""Run with ``python -m benchmarks.leaks``. Set OUTFOLD_DATA to include the real tables.

A leak's cost comes from two plain cross-validations, not from the audit. The detectors were
developed on seeds below 300; the manual reports the default seeds.
"""

import argparse
from collections import Counter
from itertools import product

import numpy as np

import outfold as of
from benchmarks.leaks.plants import PLANTS
from benchmarks.leaks.tables import DECOYS, draw, sources
from outfold.auditing.notes import leak_notes
from outfold.display.text import aligned
from outfold.engine.run import Engine
from outfold.study.plan import plan_study
from outfold.study.spec import StudySpec

MATERIAL = 0.05


def planned(case):
    arguments = case.arguments()
    return plan_study(StudySpec(arguments.pop("models"), arguments.pop("data"), keywords=arguments))


def held_out_losses(study):
    run = Engine().hold_out(study.learners, study.rows, study.folds, study.setting, "predictions")
    return study.setting.loss.losses(run.observed.values, run.outcomes[0].forecast)


def understatement(leaky, honest):
    """Return the share by which the leak lowers the error, on the rows that both studies score."""
    study = planned(honest)
    rows = study.folds.entry_rows
    weight = study.data.weight[rows]
    with np.errstate(all="ignore"):
        return 1 - weight @ held_out_losses(planned(leaky))[rows] / (
            weight @ held_out_losses(study)
        )


def verdicts(case):
    """Return the codes that the audit finds, and those that compare gives as notes."""
    found = {finding["code"] for finding in of.audit(**case.arguments()).findings}
    return found, {note["code"] for note in leak_notes(planned(case))}


def planted(seeds, verbose):
    """Return counts by kind of leak: planted, material, and of those found and noted."""
    counts = {plant.__name__: Counter() for plant in PLANTS}
    for seed, (i, source), (j, plant), strength in product(
        seeds, enumerate(sources()), enumerate(PLANTS), range(3)
    ):
        rng, code = np.random.default_rng([seed, i, j, strength]), plant.__name__
        leaky, honest = plant(draw(source, rng), strength, rng)
        counts[code]["planted"] += 1
        if (cost := understatement(leaky, honest)) >= MATERIAL:
            found, noted = verdicts(leaky)
            counts[code].update(material=1, found=code in found, noted=code in noted)
            if verbose and code not in found:
                print(f"missed {code} {[seed, i, j, strength]}: {leaky.source}, {cost:.0%} {found}")
    return counts


def clean(seeds, verbose):
    """Return counts by kind of clean table: audited, and of those accused and noted."""
    counts = {name: Counter() for name in DECOYS}
    for seed, (i, source), (j, name) in product(seeds, enumerate(sources()), enumerate(DECOYS)):
        rng = np.random.default_rng([seed, i, j, 99])
        found, noted = verdicts(DECOYS[name](draw(source, rng), rng))
        counts[name].update(tables=1, found=bool(found), noted=bool(noted))
        if verbose and found | noted:
            print(f"accused {name} {[seed, i, j]}: {source}, {found} {noted}")
    return counts


def show(heading, counts, keys):
    counts["all"] = sum(counts.values(), Counter())
    rows = [
        [name, *(str(count[key]) for key in keys)]
        + [
            f"{count[key]} ({count[key] / max(count[keys[-1]], 1):.1%})"
            for key in ("found", "noted")
        ]
        for name, count in counts.items()
    ]
    print(
        "\n".join(aligned([heading, *keys, "audit", "notes of compare"], rows)),
        end="\n\n",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[301, 302])
    parser.add_argument("--only", choices=["planted", "clean"])
    parser.add_argument("--verbose", action="store_true", help="list each miss and false alarm")
    options = parser.parse_args()
    if options.only != "clean":
        show("leak", planted(options.seeds, options.verbose), ["planted", "material"])
    if options.only != "planted":
        show("clean table", clean(options.seeds, options.verbose), ["tables"])


if __name__ == "__main__":
    main()
