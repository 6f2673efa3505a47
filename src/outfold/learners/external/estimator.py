"""The user's own estimator or function, given what a careful hand-written loop would give it."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from outfold.base.errors import FitError, ModelError
from outfold.base.threads import thread_count
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external import refusals
from outfold.learners.external.adapter import fit_adapted
from outfold.learners.external.boosters import guard_users_code
from outfold.learners.external.column_settings import (
    ColumnPlacer,
    has_column_settings,
    place_column_settings,
)
from outfold.learners.external.input_choice import InputChooser, needs_full_rank
from outfold.learners.external.inputs import Inputs, is_sparse
from outfold.learners.external.learner import (
    Cautions,
    Classifier,
    ExternalLearner,
    FitInputs,
    Trained,
)
from outfold.learners.external.parts import (
    exact_copy,
    held_values,
    is_a,
    is_classifier,
    is_familiar,
    is_frozen,
    library_of,
    parts_of,
    will_offer,
)
from outfold.metrics.checks import require_in_range, require_one_number
from outfold.solvers.families import Family

_SEEDS = 2**31  # LightGBM takes a signed 32-bit number.
# Their predict is the likeliest label, and asking for it would double the cost of predicting.
_PICK_THE_LIKELIEST = (
    "RandomForestClassifier",
    "ExtraTreesClassifier",
    "HistGradientBoostingClassifier",
    "KNeighborsClassifier",
    "LGBMClassifier",
    "XGBClassifier",
)

_ROLE_OF_PARAMETER = {
    **dict.fromkeys(("w", "weight", "weights", "sample_weight"), "weight"),
    **dict.fromkeys(("group", "groups"), "group"),
    "time": "time",
}


@dataclass(frozen=True, eq=False)
class EstimatorLearner(ExternalLearner):
    """A copy of ``estimator`` is fitted in each fold.

    ``labels`` has the response's own value for each class. With ``keeps_a_fit``, a part of the
    estimator was fitted beforehand.
    """

    estimator: Any
    input_chooser: InputChooser
    labels: Mapping[str, Any]
    keeps_a_fit: bool = False

    @property
    def title(self) -> str:
        return type(_last_step(self.estimator)).__name__

    def unweighted_part(self) -> str | None:
        return refusals.find_unweighted_model(self.estimator)

    def cautions(self, data: Dataset) -> Cautions:
        return refusals.find_cautions(self.estimator, data)

    def check(self, data: Dataset, setting: Setting) -> None:
        refusals.require_valid_settings(self.estimator)
        refusals.require_suited_response(self.estimator, self.title, data)
        super().check(data, setting)
        self._require_suited_loss(data, setting)
        refusals.require_sound_splits(self.estimator, data)
        columns = self.input_chooser.check(self.formula, data, keeps_gaps=self.keeps_gaps)
        if self.input_chooser.stored is None:
            refusals.require_suited_columns(self.estimator, columns, data)
        elif is_sparse(self.input_chooser.stored.matrix):
            refusals.require_sparse_support(self.estimator)
        if has_column_settings(self.estimator):
            self._place_column_settings(
                exact_copy(self.estimator), self.learn_inputs(data, setting)
            )

    def _place_column_settings(self, estimator: Any, inputs: Inputs) -> None:
        if (layout := inputs.layout) is not None:
            place_column_settings(estimator, ColumnPlacer(self.title, self.written_terms, layout))

    @property
    def can_lose_terms(self) -> bool:
        parts = parts_of(self.estimator)
        picks_columns = any(
            is_a(part, "ColumnTransformer", "FunctionTransformer") for part in parts
        )
        return all(map(is_familiar, parts)) and not (picks_columns or self.keeps_a_fit)

    @property
    def lacks_chances(self) -> bool:
        return is_classifier(self.estimator) and not will_offer(self.estimator, "predict_proba")

    def _require_suited_loss(self, data: Dataset, setting: Setting) -> None:
        if not is_classifier(self.estimator):
            require_one_number(self.title, data, "Use a classifier.")
            return
        if not data.classes:
            require_in_range(Family("binomial"), data)
        if not self.lacks_chances:
            return
        has_scores = will_offer(self.estimator, "decision_function")
        if setting.loss.needs_chances or (setting.loss.needs_ordering and not has_scores):
            remedy = "Use loss='error'"
            if has_scores:
                remedy = "Use loss='auc' or loss='error', or wrap it in outfold.Calibrate"
            raise ModelError(
                f"{self.title} gives no probabilities, which the {setting.loss.title} needs. "
                f"{remedy}."
            )

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return self.input_chooser.learn(self.formula, train, keeps_gaps=self.keeps_gaps)

    def train(self, training: FitInputs, inputs: Inputs) -> Trained:
        estimator = exact_copy(self.estimator)
        parts, classifies = parts_of(estimator), is_classifier(estimator)
        _fill_defaults(estimator, training.setting.seed, has_classes=classifies)
        self._place_column_settings(estimator, inputs)
        has_users_class = not all(map(is_familiar, parts))
        if has_users_class or any(is_a(part, "FunctionTransformer") for part in parts):
            guard_users_code(training.X)
        # The user's own code may read the rows as a series.
        if has_users_class and not self.input_chooser.needs.pairwise:
            training = training.in_time_order()
        if not classifies:
            fitted, rounds = fit_adapted(estimator, training, training.y)
            return Trained(fitted, partial(_predict, fitted), rounds=rounds)

        training = training.as_class_rows()
        codes = training.y.astype(np.intp)
        labels = self._labels(training.rows.classes)
        if "xgboost" in map(library_of, parts) or not _are_labels(labels):
            labels = _as_ranks(labels, codes)
        rounds = None
        if codes.min() < codes.max():
            estimator, rounds = fit_adapted(estimator, training, labels[codes])
        last = _last_step(estimator)
        is_known = is_familiar(last) and is_a(last, *_PICK_THE_LIKELIEST)
        classifier = Classifier.of(estimator, labels, training.y, picks_likeliest=is_known)
        return replace(classifier.as_trained(training.setting), rounds=rounds)

    def _labels(self, classes: tuple[str, ...]) -> Any:
        """Return the response's own value for each class."""
        labels = [self.labels.get(name, name) for name in classes] or [0, 1]
        return np.array(labels, dtype=object if isinstance(labels[0], str) else None)


def _predict(estimator: Any, X: Any) -> Any:
    return estimator.predict(X)


def _last_step(estimator: Any) -> Any:
    while is_a(estimator, "Pipeline"):
        estimator = estimator.steps[-1][1]
    return estimator


def _are_labels(labels: Any) -> bool:
    """Return whether scikit-learn would take the values for labels."""
    if labels.dtype.kind == "O":
        return all(isinstance(label, str) for label in labels)
    return labels.dtype.kind != "f" or bool((labels == labels.round()).all())


def _as_ranks(labels: Any, codes: Any) -> Any:
    """Return 0, 1, 2 and so on for the labels in training, in order; then for the others."""
    is_absent = np.bincount(codes, minlength=len(labels)) == 0
    order = np.argsort(labels, kind="stable")
    order = order[np.argsort(is_absent[order], kind="stable")]
    return np.argsort(order)


def _fill_defaults(estimator: Any, seed: int, *, has_classes: bool) -> None:
    """Give each unseeded part and splitter a seed of its own, and keep boosters in bounds."""
    seeds = ((seed + number) % _SEEDS for number in count())
    for part in parts_of(estimator):
        if is_frozen(part) or not hasattr(part, "__dict__"):
            continue
        if library_of(part) == "catboost":
            _fill_catboost(part, seeds)
            continue
        _fill_seeds(part, seeds, has_classes)
        # LightGBM would take every core, whatever share this process was given.
        if library_of(part) == "lightgbm" and part.n_jobs is None and _threads_are_capped():
            part.n_jobs = thread_count()
        if needs_full_rank(part) and part.fit_intercept:
            part.drop_first = True


def _threads_are_capped() -> bool:
    return os.environ.get("OMP_NUM_THREADS", "").isdigit()


def _fill_seeds(part: Any, seeds: Iterator[int], has_classes: bool) -> None:
    settings = vars(part)
    has_other_seed = "seed" in settings or "seed" in (settings.get("kwargs") or ())
    if settings.get("random_state", 0) is None and not has_other_seed:
        part.random_state = next(seeds)
    if is_a(part, "TargetEncoder") and _shuffles_unseeded(part):
        from sklearn.model_selection import KFold, StratifiedKFold

        part.cv = (StratifiedKFold if has_classes else KFold)(part.cv, shuffle=True)
    for value in held_values(settings):
        is_splitter = hasattr(value, "get_n_splits") and getattr(value, "shuffle", True)
        if is_splitter and getattr(value, "random_state", 0) is None:
            value.random_state = next(seeds)
    if _takes_unset_seed(settings.get("score_func")):  # As mutual_info_regression does.
        part.score_func = partial(part.score_func, random_state=next(seeds))


def _shuffles_unseeded(encoder: Any) -> bool:
    """From scikit-learn 1.9, a TargetEncoder is seeded only through a splitter."""
    is_unseeded = isinstance(encoder.cv, Integral) and not isinstance(
        getattr(encoder, "random_state", None), Integral
    )
    return is_unseeded and bool(getattr(encoder, "shuffle", True))


def _takes_unset_seed(function: Any) -> bool:
    if not callable(function):
        return False
    parameter = inspect.signature(function).parameters.get("random_state")
    return parameter is not None and parameter.default is None


def _fill_catboost(part: Any, seeds: Iterator[int]) -> None:
    if part.is_fitted():  # A fitted one refuses new settings.
        return
    given, filled = part.get_params(), dict[str, Any]()
    if not given.keys() & {"random_seed", "random_state"}:
        filled["random_seed"] = next(seeds)
    if not given.keys() & {"allow_writing_files", "train_dir", "save_snapshot"}:
        filled["allow_writing_files"] = False
    if "thread_count" not in given and _threads_are_capped():
        filled["thread_count"] = thread_count()
    part.set_params(**filled)


def role_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameter after ``X`` and ``y`` that takes each role, where one does."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[2:]
    except (TypeError, ValueError):
        return {}
    by_role = dict[str, inspect.Parameter]()
    for parameter in parameters:
        if parameter.name in _ROLE_OF_PARAMETER:
            by_role.setdefault(_ROLE_OF_PARAMETER[parameter.name], parameter)
    return by_role


@dataclass(frozen=True, eq=False)
class FunctionLearner(ExternalLearner):
    """``function(X, y)`` returns a function of new ``X``. It may also take weight, group and time.

    ``role_values`` has the input's own values, for every row, of the roles that it takes.
    """

    function: Callable[..., Any]
    input_chooser: InputChooser
    role_values: Mapping[str, Any]

    @property
    def can_lose_terms(self) -> bool:
        return False

    @property
    def title(self) -> str:
        return f"The function {getattr(self.function, '__name__', '')}"

    def unweighted_part(self) -> str | None:
        return None if "weight" in role_parameters(self.function) else self.title

    def check(self, data: Dataset, setting: Setting) -> None:
        names = [parameter.name for parameter in role_parameters(self.function).values()]
        try:
            inspect.signature(self.function).bind(0, 0, **dict.fromkeys(names))
        except (TypeError, ValueError):
            raise ModelError(
                f"{self.title} has other arguments. Write it as fit(X, y), with any of weight, "
                "group and time after those."
            ) from None
        super().check(data, setting)
        self.input_chooser.check(self.formula, data, keeps_gaps=self.keeps_gaps)

    def learn_inputs(self, train: Dataset, setting: Setting) -> Inputs:
        return self.input_chooser.learn(self.formula, train, keeps_gaps=self.keeps_gaps)

    def train(self, training: FitInputs, inputs: Inputs) -> Trained:
        training = training.in_time_order()
        classes, codes = training.rows.classes, training.y.copy()
        guard_users_code(training.X)
        fitted = self.function(training.X, training.y, **self._roles(training))
        if classes and hasattr(fitted, "classes_"):
            classifier = Classifier.of(fitted, np.arange(len(classes)), codes)
            return replace(classifier.as_trained(training.setting), in_time_order=True)
        for name in ("predict_proba", "predict", "__call__"):
            if hasattr(fitted, name):
                return Trained(fitted, getattr(fitted, name), in_time_order=True)
        raise FitError(
            f"{self.title} returned {type(fitted).__name__}. It must return a function of new X, "
            "or an object with predict."
        )

    def _roles(self, training: FitInputs) -> dict[str, Any]:
        rows = training.rows
        weight = np.ones(len(training)) if training.weight is None else training.weight
        values = {"weight": weight, "group": rows.group, "time": rows.time}
        for role, by_input_row in self.role_values.items():
            values[role] = by_input_row[rows.features.rows]
        return {
            parameter.name: values[role]
            for role, parameter in role_parameters(self.function).items()
            if values[role] is not None or parameter.default is parameter.empty
        }
