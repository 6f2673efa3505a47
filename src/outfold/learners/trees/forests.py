"""``tree`` and ``forest``: scikit-learn's estimators, set up for the family."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.base.private_names import prune
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external.inputs import MatrixInputs
from outfold.learners.external.learner import FitInputs, Trained
from outfold.learners.trees.family_learner import FamilyLearner, as_trained, configure
from outfold.learners.trees.units import LARGEST_SINGLE, ColumnUnits, ResponseKind, ResponseUnits

# Any of these takes the place of the default size of a leaf.
_SIZE_OPTIONS = {
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "ccp_alpha",
}

_LEAF_ROWS = {"tree": 20, "forest": 5}  # A forest averages its leaves' noise away.
# With z zeros to each claim, a row's squared coefficient of variation grows by (1 + c) z, where c
# is that of a claim's size. This takes c to be 2, and so keeps a leaf's mean about as precise.
_ROWS_PER_ZERO = 3
_MOST_DENSE_DUMMIES = 100  # So a dense X has at most so many more columns than the data.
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
class TreeLearner(FamilyLearner):
    """A tree or a random forest."""

    kind: Literal["tree", "forest"]

    @property
    def title(self) -> str:
        return f"{self.kind}()"

    @property
    def fits_on_threads(self) -> bool:
        return self.options.get("n_jobs") in (None, 1)

    @property
    def nested_option(self) -> str | None:
        # Depths do not nest: each draws other random numbers, by which tied splits are settled.
        option = "ccp_alpha" if self.kind == "tree" else "n_estimators"
        return option if option in self.options else None

    def check(self, data: Dataset, setting: Setting) -> None:
        super().check(data, setting)
        self._estimator(1, setting.seed)

    def learn_inputs(self, train: Dataset, setting: Setting) -> MatrixInputs:
        inputs = MatrixInputs.learn(
            self.formula, train, keeps_gaps=self.keeps_gaps, flags_once=True
        )
        if (dummies := sum(map(len, inputs.heaviest))) <= _MOST_DENSE_DUMMIES:
            return inputs
        return MatrixInputs.learn(
            self.formula, train, most_codes=dummies, keeps_gaps=self.keeps_gaps, flags_once=True
        )

    def _leaf_rows(self, training: FitInputs) -> int:
        """Return the default size of a leaf. It grows where most counts or amounts are zero."""
        rows = min(_LEAF_ROWS[self.kind], max(len(training) // 10, 1))
        if self.classifies or self.family.power == 0:
            return rows
        claims = int(np.count_nonzero(training.y))
        zeros_per_claim = (len(training) - claims) / max(claims, 1)
        wanted = round(rows * (1 + _ROWS_PER_ZERO * zeros_per_claim))
        return min(wanted, max(len(training) // 4, rows))

    def _estimator(self, leaf_rows: int, seed: int) -> Any:
        from sklearn import ensemble, tree

        role = "Classifier" if self.classifies else "Regressor"
        options = dict(self.options)
        criterion = "squared_error" if self.family.power == 0 else "poisson"
        defaults: dict[str, Any] = {"criterion": "log_loss" if self.classifies else criterion}
        if not _SIZE_OPTIONS.intersection(options):
            defaults["min_samples_leaf"] = leaf_rows
        if options.get("random_state") is None:
            options["random_state"] = seed
        if self.kind == "tree":
            estimator = getattr(tree, f"DecisionTree{role}")()
        else:
            estimator = getattr(ensemble, f"RandomForest{role}")(n_jobs=1)
        return configure(estimator, self.title, defaults | options)

    def train(self, training: FitInputs, inputs: MatrixInputs) -> Trained:
        return self.train_nested([self], training, inputs)[0]

    def train_nested(
        self, candidates: Sequence[Self], training: FitInputs, inputs: MatrixInputs
    ) -> list[Trained]:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        estimator = self._estimator(self._leaf_rows(training), training.setting.seed)
        column_options, steps = self.column_options(inputs), list[Any]()
        if not (units := ColumnUnits.of(training.X, inputs.code_columns)).suit_single_precision():
            steps.append(units)
            training = replace(training, X=units(training.X))
        if inputs.code_columns:
            steps.append(dummies := SparseDummies.of(training, inputs))
            training = replace(training, X=dummies(training.X))
            column_options = {
                name: np.repeat(values, dummies.widths) for name, values in column_options.items()
            }
        estimator.set_params(**column_options)
        steps = [FunctionTransformer(step).set_output(transform="default") for step in steps]
        fits = self._grow(estimator, candidates, training)
        wholes = [make_pipeline(*steps, fit) if steps else fit for fit in fits]
        return [as_trained(whole, training, classifies=self.classifies) for whole in wholes]

    def _grow(self, estimator: Any, candidates: Sequence[Self], training: FitInputs) -> list[Any]:
        """Return each candidate's tree or forest, which predicts in the response's own unit."""
        kind, impurity_power = _CRITERIA.get(estimator.criterion, ("unitless", 0))
        units, settings = ResponseUnits.of(training, kind), estimator.get_params()
        powers = dict.fromkeys(("ccp_alpha", "min_impurity_decrease"), (0, impurity_power))
        estimator.set_params(**units.convert(settings, powers))
        standard = units.standardise(training)
        row_weight = 1.0 if standard.weight is None else float(standard.weight.mean())
        few_events = _few_events(training, classifies=self.classifies) / units.weight

        def restore(tree: Any) -> None:
            nodes = tree.tree_
            nodes.value[:] = units.restore(nodes.value)
            if self.family.power != 0:
                _soften_empty_leaves(nodes, row_weight, few_events)
            nodes.impurity[:] *= units.scale**impurity_power

        def fit(unfitted: Any) -> Any:
            return _fit_trees(unfitted, standard, classifies=self.classifies)

        option = "ccp_alpha" if self.kind == "tree" else "n_estimators"
        values = [candidate.options.get(option, settings[option]) for candidate in candidates]
        if self.kind == "forest":
            trees = fit(estimator.set_params(n_estimators=max(values))).estimators_
            fits = [copy.copy(estimator) for _ in values]
            for forest, size in zip(fits, values, strict=True):
                forest.estimators_ = trees[:size]
        else:
            alphas = [units.convert({option: value}, powers).get(option, 0) for value in values]
            fit(estimator.set_params(ccp_alpha=alphas[0] if len(alphas) == 1 else 0))
            trees = fits = [estimator]
            if len(alphas) > 1:
                trees = fits = [prune(estimator, alpha, fit) for alpha in alphas]
        for tree in trees:
            restore(tree)
        return [
            fitted.set_params(**settings | {option: value})
            for fitted, value in zip(fits, values, strict=True)
        ]


def _fit_trees(estimator: Any, training: FitInputs, *, classifies: bool) -> Any:
    """Fit a tree or a forest in place, and return it."""
    fitting = training.as_class_rows() if classifies else training
    if isinstance(leaf := estimator.min_samples_leaf, Integral):  # A share may be two rows now.
        estimator.set_params(min_samples_leaf=int(leaf) * len(fitting) // len(training))
    y = fitting.y.astype(np.intp) if classifies else fitting.y
    if getattr(estimator, "bootstrap", False) and fitting.weight is not None:
        sources = training.class_row_sources() if classifies else np.arange(len(training))
        _grow_weighted_forest(estimator, fitting.X, y, fitting.weight, sources)
    else:
        estimator.fit(fitting.X, y, sample_weight=fitting.weight)
    return estimator.set_params(min_samples_leaf=leaf)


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
    X, jobs = X.astype(np.float32), forest.n_jobs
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


@dataclass(frozen=True, eq=False)
class SparseDummies:
    """Turns each column of a matrix into so many ``widths``: a dummy for each code, or numbers.

    The result is sparse, so that a tree's memory does not grow with a factor's levels.

    A sparse matrix cannot hold gaps. So a number with gaps in training becomes two, with its gaps
    below and above all values, and a split may send them either way. Other gaps take the ``fills``.
    """

    is_coded: Mask
    widths: Integers
    fills: Vector

    @classmethod
    def of(cls, training: FitInputs, inputs: MatrixInputs) -> "SparseDummies":
        """Return the dummies of the training rows, whose factors ``inputs`` has coded."""
        X = training.X
        is_coded = np.isin(range(X.shape[1]), inputs.code_columns)
        widths, fills = 1 + np.isnan(X).any(axis=0), np.median(X, axis=0)
        for column in inputs.code_columns:
            widths[column] = np.nanmax(X[:, column], initial=0) + 1
            # An unseen level has each dummy's mean, which a tree reads as 1 only above a half.
            is_majority = np.average(X[:, column] == 0, weights=training.weight) > 0.5
            fills[column] = 0 if is_majority else np.nan
        return cls(is_coded, widths, fills)

    def __call__(self, X: Matrix) -> Any:
        blocks = []
        for column, is_coded, width, fill in zip(
            X.T, self.is_coded, self.widths, self.fills, strict=True
        ):
            gaps = np.isnan(column)
            if is_coded:
                codes = np.where(gaps, fill, column)
                rows = np.flatnonzero(codes < width).astype(np.int32)
                cells = np.ones(len(rows)), (rows, codes[rows].astype(np.int32))
                blocks.append(sparse.csc_array(cells, shape=(len(X), width)))
            else:
                fills = [fill] if width == 1 else [-LARGEST_SINGLE, LARGEST_SINGLE]
                blocks.append(sparse.csc_array(np.where(gaps[:, None], fills, column[:, None])))
        return sparse.hstack(blocks, format="csc", dtype=np.float32)
