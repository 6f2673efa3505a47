"""``tree``, ``forest`` and ``knn``: scikit-learn's estimators, set up for the family."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from outfold.base.arrays import Matrix
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.inputs import Inputs, MatrixInputs
from outfold.learners.external.learner import FitInputs, Trained
from outfold.learners.trees.family_learner import FamilyLearner, as_trained, configure
from outfold.learners.trees.units import ColumnUnits, ResponseKind, ResponseUnits
from outfold.options.checks import yes_or_no

Kind: TypeAlias = Literal["tree", "forest", "knn"]

# Any of these takes the place of the default size of a leaf.
_SIZE_OPTIONS = {
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "ccp_alpha",
}

_SEEDS = 2**31 - 1  # The largest signed 32-bit number.
_FEW_EVENTS_QUANTILE = 0.1  # Not the least, which one tiny claim or weight would set.
# What each criterion allows of the response, and the power of its unit in the impurity.
_CRITERIA: dict[str, tuple[ResponseKind, int]] = {
    "squared_error": ("real", 2),
    "friedman_mse": ("real", 2),
    "absolute_error": ("real", 1),
    "poisson": ("positive", 1),
}


@dataclass(frozen=True, eq=False)
class BuiltinLearner(FamilyLearner):
    """A tree, a random forest or nearest neighbours."""

    kind: Kind

    @property
    def title(self) -> str:
        return f"{self.kind}()"

    @property
    def fits_on_threads(self) -> bool:
        return self.kind != "knn" and self.options.get("n_jobs") in (None, 1)

    def unweighted_part(self) -> str | None:
        return self.title if self.kind == "knn" else None

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        self._estimator(len(data), setting.seed, classifies=self.classifies)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return MatrixInputs.learn(self.formula, train, keeps_gaps=self.keeps_gaps, flags_once=True)

    def _estimator(self, rows: int, seed: int, *, classifies: bool) -> Any:
        from sklearn import ensemble, neighbors, tree

        role = "Classifier" if classifies else "Regressor"
        options = dict(self.options)
        if self.kind == "knn":
            yes_or_no(options.pop("scale", True), "scale")
            return configure(getattr(neighbors, f"KNeighbors{role}")(), self.title, options)
        criterion = "squared_error" if self.family.power == 0 else "poisson"
        defaults: dict[str, Any] = {"criterion": "log_loss" if classifies else criterion}
        if not _SIZE_OPTIONS.intersection(options):
            defaults["min_samples_leaf"] = min(20 if self.kind == "tree" else 5, max(rows // 10, 1))
        if options.get("random_state") is None:
            options["random_state"] = seed
        if self.kind == "tree":
            estimator = getattr(tree, f"DecisionTree{role}")()
        else:
            estimator = getattr(ensemble, f"RandomForest{role}")(n_jobs=1)
        return configure(estimator, self.title, defaults | options)

    def train(self, training: FitInputs, inputs: Inputs) -> Trained:
        from sklearn.pipeline import make_pipeline

        # Neighbours take no weights, so they cannot have a share as two rows. They average it.
        classifies = self.classifies and not (self.kind == "knn" and training.has_shares)
        estimator = self._estimator(len(training), training.setting.seed, classifies=classifies)
        estimator.set_params(**self.column_options(inputs))
        scalers = self._scalers(training.X)
        for scaler in scalers:
            training = replace(training, X=scaler.fit_transform(training.X))
        if self.kind == "knn":
            estimator.fit(training.X, training.y.astype(np.intp) if classifies else training.y)
        else:
            never_zero = self.family.power != 0
            grow(estimator, training, classifies=classifies, never_zero=never_zero)
        whole = make_pipeline(*scalers, estimator) if scalers else estimator
        return as_trained(whole, training, classifies=classifies)

    def _scalers(self, X: Matrix) -> list[Any]:
        """Return the steps that put the columns in the units that the estimator needs."""
        from sklearn.preprocessing import FunctionTransformer, StandardScaler

        units, scalers = ColumnUnits.of(X), list[Any]()
        standardises = self.kind == "knn" and self.options.get("scale", True)
        if not units.suit_single_precision():
            if self.kind == "knn" and not standardises:  # One scale keeps the same neighbours.
                units = replace(units, scales=np.full_like(units.scales, units.scales.max()))
            scalers.append(FunctionTransformer(units))
        if standardises:
            scalers.append(StandardScaler())
        return [scaler.set_output(transform="default") for scaler in scalers]


def grow(estimator: Any, training: FitInputs, *, classifies: bool, never_zero: bool) -> None:
    """Fit a tree or a forest in place, so that it predicts in the response's own unit.

    With ``never_zero``, no leaf predicts zero.
    """
    kind, impurity_power = _CRITERIA.get(estimator.criterion, ("unitless", 0))
    units, settings = ResponseUnits.of(training, kind), estimator.get_params()
    powers = dict.fromkeys(("ccp_alpha", "min_impurity_decrease"), (0, impurity_power))
    estimator.set_params(**units.convert(settings, powers))
    standard = units.standardise(training)
    fitting = standard.as_class_rows() if classifies else standard
    if isinstance(leaf := estimator.min_samples_leaf, Integral):  # A share may be two rows now.
        estimator.set_params(min_samples_leaf=int(leaf) * len(fitting) // len(standard))
    y = fitting.y.astype(np.intp) if classifies else fitting.y
    if settings.get("bootstrap") and fitting.weight is not None:
        sources = standard.class_row_sources() if classifies else np.arange(len(standard))
        _grow_weighted_forest(estimator, fitting.X, y, fitting.weight, sources)
    else:
        estimator.fit(fitting.X, y, sample_weight=fitting.weight)
    estimator.set_params(**settings)

    row_weight = 1.0 if standard.weight is None else float(standard.weight.mean())
    few_events = _few_events(training, classifies=classifies) / units.weight
    for tree in getattr(estimator, "estimators_", [estimator]):
        nodes = tree.tree_
        nodes.value[:] = units.restore(nodes.value)
        if never_zero:
            _soften_empty_leaves(nodes, row_weight, few_events)
        nodes.impurity[:] *= units.scale**impurity_power


def _grow_weighted_forest(forest: Any, X: Any, y: Any, weight: Any, sources: Any) -> None:
    """Fit each tree to rows that are drawn with equal chances, and that keep their weights.

    scikit-learn draws rows by weight and then drops the weights, so that 7 events in 1,000 trials
    would become a couple of coin tosses. Rows with the same ``sources`` are drawn together.
    """
    from sklearn.base import clone
    from sklearn.utils import check_random_state
    from sklearn.utils.parallel import Parallel, delayed

    rows, size = int(sources.max()) + 1, forest.max_samples
    draws = size if isinstance(size, Integral) else max(int((size or 1) * rows), 1)
    seeds = check_random_state(forest.random_state).randint(_SEEDS, size=forest.n_estimators)
    X, jobs = np.asarray(X, dtype=np.float32), forest.n_jobs
    forest.set_params(n_estimators=1, bootstrap=False, max_samples=None, oob_score=False, n_jobs=1)

    def grow_one(single: Any, seed: int) -> Any:
        drawn = np.bincount(np.random.default_rng(seed).integers(rows, size=draws), minlength=rows)
        single.set_params(random_state=seed).fit(X, y, sample_weight=weight * drawn[sources])
        return single.estimators_[0]

    # The first tree is grown in the forest itself, which thereby learns its classes and columns.
    singles = [forest, *(clone(forest) for _ in seeds[1:])]
    tasks = map(delayed(grow_one), singles, seeds.tolist())
    forest.estimators_ = Parallel(jobs, require="sharedmem")(tasks)


def _few_events(training: FitInputs, *, classifies: bool) -> float:
    """Return the weighted events of a row that has few; infinity if a row is one trial."""
    if classifies and not training.has_shares:
        return np.inf
    sizes = np.minimum(training.y, 1 - training.y) if classifies else training.y
    events = sizes if training.weight is None else sizes * training.weight
    return (
        float(np.quantile(events[events > 0], _FEW_EVENTS_QUANTILE))
        if (events > 0).any()
        else np.inf
    )


def _soften_empty_leaves(nodes: Any, row_weight: float, few_events: float) -> None:
    """Add an average row to each leaf that predicts zero, where one event would cost infinity.

    Where rows hold many events, only so much of that row is added as holds ``few_events``.
    """
    values = nodes.value[:, 0, :]
    overall = values[0].copy()
    is_lacking = values <= 1e-12 * overall
    empty = is_lacking.any(axis=1)
    lacking_rate = (is_lacking[empty] @ overall)[:, None]
    with np.errstate(divide="ignore"):  # A tree's sample may have no event at all.
        added = np.minimum(row_weight, few_events / lacking_rate)
    leaf_weight = nodes.weighted_n_node_samples[empty, None]
    values[empty] = (values[empty] * leaf_weight + overall * added) / (leaf_weight + added)
