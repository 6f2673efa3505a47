"""What runs that were saved by earlier versions lack, filled in as they are read.

Those runs held some facts only inside names and labels, so this is the one place that reads such
text back. Their stored models are upgraded in ``stored_models/upgrade.py``.
"""

import re
from collections.abc import Mapping
from copy import deepcopy

import polars as pl

from outfold.folds.catalogue import SCHEMES
from outfold.storage.run_folder import RunManifest
from outfold.summary.schema import CoefficientSummary

_CALL = re.compile(r"(\w+)\(.*\)", re.DOTALL)
_PINBALL = re.compile(r"pinball\((.+)\)")
_FACTOR = re.compile(r"(count: |size: )?(?:factor\(([^:]*)|(?:band|cut)\(([^,:()]*)(?:,[^:]*)?)\)")

_ADDED_COLUMNS = {
    "by_predictor": {"tick": pl.col("range"), "axis": pl.lit("")},
    "by_exposure": {"tick": pl.col("range"), "axis": pl.lit("")},
    "folds": {"start": pl.col("fold").str.split(" to ").list.first()},
    "effects": {"is_dependence": pl.col("term").str.ends_with(", partial dependence")},
}


def upgraded_run(run: RunManifest) -> RunManifest:
    """Return the run with every key that today's code reads."""
    if "quantile" in run["result"] and "event" in run["study"]:
        return run
    run = deepcopy(run)
    record, summary = run["study"], run["result"]
    if "event" not in record and summary.get("family") == "gaussian":
        # Today's default might be another family.
        record["options"] = {"family": "gaussian", **record["options"]}
    pinball = _PINBALL.fullmatch(summary["loss"])
    summary["quantile"] = float(pinball[1]) if pinball else {"mae": 0.5}.get(summary["loss"])
    word = summary["folds"]["scheme"].partition("(")[0]
    summary["folds"]["kind"] = word if word in SCHEMES else None
    for model in summary["models"]:
        name, call = model["name"], _CALL.fullmatch(model["model"])
        parents = [key for key in record["models"] if name == key or name.startswith(f"{key}[")]
        model["parent"] = max(parents, key=len, default=name)
        model["kind"] = call[1] if call else None
        for coefficient in model["coefficients"]:
            _upgrade_coefficient(coefficient)
    return run


def _upgrade_coefficient(coefficient: CoefficientSummary) -> None:
    if coefficient["variable"].endswith("(Intercept)"):
        coefficient["is_intercept"] = True
    elif factor := _FACTOR.fullmatch(coefficient["variable"]):
        coefficient["short_name"] = "".join(factor.groups(""))


def upgraded_tables(tables: Mapping[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Return the exhibits' tables with every column that today's code draws from."""
    upgraded = {}
    for name, table in tables.items():
        added = _ADDED_COLUMNS.get(name, {}).items()
        upgraded[name] = table.with_columns(
            values.alias(column) for column, values in added if column not in table.columns
        )
    return upgraded
