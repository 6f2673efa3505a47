# The public names, each listed once. Type checkers read this file, and so does public_names.py.

from outfold.api.audit import Audit as Audit
from outfold.api.audit import audit as audit
from outfold.api.cross_validate import cross_validate as cross_validate
from outfold.api.jackknife import jackknife as jackknife
from outfold.api.learning_curve import learning_curve as learning_curve
from outfold.api.result import Result as Result
from outfold.api.saved_runs import load as load
from outfold.api.validate import validate as validate
from outfold.base.errors import OutfoldError as OutfoldError
from outfold.final.fitted_model import FittedModel as FittedModel
from outfold.final.rating_table import RatingTable as RatingTable
from outfold.folds.bootstrap import Bootstrap as Bootstrap
from outfold.folds.rolling import Rolling as Rolling
from outfold.folds.shuffled import FoldColumn as FoldColumn
from outfold.folds.shuffled import Holdout as Holdout
from outfold.folds.shuffled import KFold as KFold
from outfold.folds.shuffled import LeaveOneOut as LeaveOneOut
from outfold.models.model import Sweep as Sweep

# The models, in the order in which messages offer them.
# isort: off
from outfold.models.linear import GLM as GLM
from outfold.models.linear import ElasticNet as ElasticNet
from outfold.models.linear import Lasso as Lasso
from outfold.models.linear import Ridge as Ridge
from outfold.models.gam import GAM as GAM
from outfold.models.trees import Tree as Tree
from outfold.models.trees import Forest as Forest
from outfold.models.trees import KNN as KNN
from outfold.models.trees import Boost as Boost
from outfold.models.trees import LightGBM as LightGBM
from outfold.models.given import Given as Given
from outfold.models.fixed import Saved as Saved
from outfold.models.fixed import Tariff as Tariff
from outfold.models.external import Estimator as Estimator
from outfold.models.external import Function as Function
from outfold.models.selection import Screen as Screen
from outfold.models.selection import Stepwise as Stepwise
from outfold.models.selection import BestSubset as BestSubset
from outfold.models.selection import Choose as Choose
from outfold.models.selection import Tune as Tune
from outfold.models.cap import Cap as Cap
from outfold.models.product import Product as Product
from outfold.models.calibrate import Calibrate as Calibrate
from outfold.models.stack import Stack as Stack
from outfold.models.threshold import Threshold as Threshold

__version__: str
