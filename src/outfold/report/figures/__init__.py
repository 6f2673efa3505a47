"""Exhibits as people see them: a table, how to read it, and its drawing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from outfold.data.frames import FrameKind
from outfold.errors import OutfoldError, shorten, suggest
from outfold.report.exhibits.plan import featured_models
from outfold.report.figures import calibration, comparison, folds, inside, predictors
from outfold.report.figures.exhibit import Exhibit, View
from outfold.study.schema import Summary

__all__ = ["FROM_SUMMARY", "Exhibit", "find_exhibit", "make_exhibits"]

_PREDICTED = "20 held-out rows, and a model whose predictions vary"
# In the report's order: how each exhibit is made, and what it needs.
_EXHIBITS: dict[str, tuple[Callable[[View], Exhibit | None], str]] = {
    "comparison": (comparison.comparison, "a model"),
    "complexity": (comparison.complexity, "a sweep, as in poly(x, {1..5}), or ordered=True"),
    "folds": (folds.folds, "at most 2,000 folds, of more than one row"),
    "fold_loss": (folds.fold_loss, "from 2 to 2,000 folds, of more than one row"),
    "calibration": (calibration.calibration, _PREDICTED),
    "lift": (calibration.lift, f"a number or two classes to predict, {_PREDICTED}"),
    "double_lift": (calibration.double_lift, "two models that differ, and 20 held-out rows"),
    "lorenz": (calibration.lorenz, "a model with predictors and a Gini"),
    "confusion": (calibration.confusion, "from 3 to 20 classes"),
    "by_predictor": (predictors.by_predictor, "a number or two classes to predict, and 20 rows"),
    "by_exposure": (predictors.by_exposure, "an exposure that varies"),
    "relativities": (inside.relativities, "a model with coefficients"),
    "choices": (inside.choices, "a model that selects, bands or tunes"),
    "worst_rows": (inside.worst_rows, "a model with some loss"),
}
FROM_SUMMARY = ("comparison", "complexity", "relativities")


def _make(name: str, view: View, kind: FrameKind) -> Exhibit | None:
    made = _EXHIBITS[name][0](view)
    return made and replace(made, name=name, kind=kind)


def make_exhibits(
    summary: Summary, tables: Mapping[str, pl.DataFrame], kind: FrameKind
) -> dict[str, Exhibit]:
    """Return the exhibits that suit the study, in the report's order."""
    view = View(summary, tables, featured_models(summary))
    return {name: made for name in _EXHIBITS if (made := _make(name, view, kind))}


def find_exhibit(
    name: str,
    summary: Summary,
    tables: Mapping[str, pl.DataFrame],
    models: Sequence[str] | None,
    kind: FrameKind,
) -> Exhibit:
    """Return one exhibit, or say what it needs that the study lacks."""
    if name not in _EXHIBITS:
        raise OutfoldError(
            f"There is no exhibit {shorten(str(name))!r}. {suggest(str(name), _EXHIBITS)}"
        )
    view = View(summary, tables, models or featured_models(summary), asked=models is not None)
    if (made := _make(name, view, kind)) is None:
        raise OutfoldError(
            f"The exhibit {name!r} needs {_EXHIBITS[name][1]}. See result.exhibits for those that "
            "suit this study."
        )
    return made
