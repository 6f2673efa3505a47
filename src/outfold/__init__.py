"""Cross-validation that is right by default: which model predicts best, and how sure you can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from outfold.errors import OutfoldError

if TYPE_CHECKING:
    from outfold.api.result import Result as Result
    from outfold.api.validate import cross_validate as cross_validate
    from outfold.folds.rolling import Rolling as Rolling
    from outfold.folds.shuffled import FoldColumn as FoldColumn
    from outfold.folds.shuffled import Holdout as Holdout
    from outfold.folds.shuffled import KFold as KFold
    from outfold.folds.shuffled import LeaveOneOut as LeaveOneOut
    from outfold.study.constructors import GLM as GLM
    from outfold.study.constructors import KNN as KNN
    from outfold.study.constructors import Boost as Boost
    from outfold.study.constructors import ElasticNet as ElasticNet
    from outfold.study.constructors import Estimator as Estimator
    from outfold.study.constructors import Forest as Forest
    from outfold.study.constructors import Function as Function
    from outfold.study.constructors import Given as Given
    from outfold.study.constructors import Lasso as Lasso
    from outfold.study.constructors import Ridge as Ridge
    from outfold.study.constructors import Tree as Tree
    from outfold.study.final import FittedModel as FittedModel
    from outfold.study.model import Sweep as Sweep
    from outfold.study.wrappers import BestSubset as BestSubset
    from outfold.study.wrappers import Choose as Choose
    from outfold.study.wrappers import Screen as Screen
    from outfold.study.wrappers import Stepwise as Stepwise
    from outfold.study.wrappers import Tune as Tune

# Names load on first use, so that `outfold --help` imports no numerical library.
_HOMES = {
    "api.audit": "Audit audit",
    "api.learning_curve": "learning_curve",
    "api.jackknife": "jackknife",
    "api.result": "Result",
    "api.saved": "load",
    "api.validate": "cross_validate",
    "folds.rolling": "Rolling",
    "folds.shuffled": "FoldColumn Holdout KFold LeaveOneOut",
    "study.constructors": (
        "GLM KNN Boost ElasticNet Estimator Forest Function Given Lasso Ridge Tree"
    ),
    "study.final": "FittedModel",
    "study.model": "Sweep",
    "study.wrappers": "BestSubset Choose Screen Stepwise Tune",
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
