"""Cross-validation that is right by default: which model predicts best, and how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from outfold.errors import OutfoldError

if TYPE_CHECKING:
    from outfold.api.result import Result as Result
    from outfold.api.validate import cross_validate as cross_validate
    from outfold.effects.rating import RatingTable as RatingTable
    from outfold.folds.bootstrap import Bootstrap as Bootstrap
    from outfold.folds.rolling import Rolling as Rolling
    from outfold.folds.shuffled import FoldColumn as FoldColumn
    from outfold.folds.shuffled import Holdout as Holdout
    from outfold.folds.shuffled import KFold as KFold
    from outfold.folds.shuffled import LeaveOneOut as LeaveOneOut
    from outfold.study.final import FittedModel as FittedModel
    from outfold.study.model import Sweep as Sweep
    from outfold.study.public import *  # noqa: F403

# Names load on first use, so that `outfold --help` imports no numerical library.
_HOMES = {
    "api.audit": "Audit audit",
    "api.learning_curve": "learning_curve",
    "api.jackknife": "jackknife",
    "api.result": "Result",
    "api.saved": "load",
    "api.validate": "cross_validate",
    "effects.rating": "RatingTable",
    "folds.bootstrap": "Bootstrap",
    "folds.rolling": "Rolling",
    "folds.shuffled": "FoldColumn Holdout KFold LeaveOneOut",
    "study.final": "FittedModel",
    "study.model": "Sweep",
    "study.public": (
        "GLM ElasticNet Lasso Ridge Tree Forest KNN Boost LightGBM Given Estimator Function "
        "Screen Stepwise BestSubset Choose Tune Cap Product"
    ),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = ["OutfoldError"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("outfold")
    if name not in _MODULES:
        raise AttributeError(f"module 'outfold' has no attribute {name!r}")
    return getattr(import_module(f"outfold.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
