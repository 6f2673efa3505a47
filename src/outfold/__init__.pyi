# The public names, each listed once. Type checkers read this file, and so does public_names.py.

from outfold.api.audit import Audit as Audit
from outfold.api.audit import audit as audit
from outfold.api.jackknife import jackknife as jackknife
from outfold.api.learning_curve import learning_curve as learning_curve
from outfold.api.result import Result as Result
from outfold.api.saved import load as load
from outfold.api.validate import cross_validate as cross_validate
from outfold.effects.rating import RatingTable as RatingTable
from outfold.errors import OutfoldError as OutfoldError
from outfold.folds.bootstrap import Bootstrap as Bootstrap
from outfold.folds.rolling import Rolling as Rolling
from outfold.folds.shuffled import FoldColumn as FoldColumn
from outfold.folds.shuffled import Holdout as Holdout
from outfold.folds.shuffled import KFold as KFold
from outfold.folds.shuffled import LeaveOneOut as LeaveOneOut
from outfold.study.final import FittedModel as FittedModel
from outfold.study.model import Sweep as Sweep

# The models, in the order in which messages offer them.
# isort: off
from outfold.study.models.linear import GLM as GLM
from outfold.study.models.linear import ElasticNet as ElasticNet
from outfold.study.models.linear import Lasso as Lasso
from outfold.study.models.linear import Ridge as Ridge
from outfold.study.models.builtin import Tree as Tree
from outfold.study.models.builtin import Forest as Forest
from outfold.study.models.builtin import KNN as KNN
from outfold.study.models.boosters import Boost as Boost
from outfold.study.models.boosters import LightGBM as LightGBM
from outfold.study.models.given import Given as Given
from outfold.study.models.external import Estimator as Estimator
from outfold.study.models.external import Function as Function
from outfold.study.models.selection import Screen as Screen
from outfold.study.models.selection import Stepwise as Stepwise
from outfold.study.models.selection import BestSubset as BestSubset
from outfold.study.models.tuning import Choose as Choose
from outfold.study.models.tuning import Tune as Tune
from outfold.study.models.cap import Cap as Cap
from outfold.study.models.product import Product as Product

__version__: str
