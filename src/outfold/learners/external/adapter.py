"""Carrying weights, groups and times to every part of an estimator.

Each part is wrapped in an ``Adapter`` for the length of the fit. scikit-learn's metadata routing
takes the weights and the rows' positions from a part to its children, through any inner split, and
each adapter turns them into what its own part accepts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from outfold.base.arrays import Integers, Mask
from outfold.base.errors import FitError
from outfold.base.private_names import Proxy, fit_requests
from outfold.data.dataset import Dataset
from outfold.engine.learner import Setting
from outfold.learners.external import boosters
from outfold.learners.external.inner_splits import (
    ListedSplits,
    follow_roles,
    stopping_slice,
    usual_share,
    weighted_scoring,
)
from outfold.learners.external.learner import FitInputs, take_rows
from outfold.learners.external.parts import (
    STACKS,
    WEIGHT,
    children_of,
    cross_fits,
    held_values,
    is_a,
    is_classifier,
    is_familiar,
    is_frozen,
    is_search,
    library_of,
    names_parameter,
    replace_children,
    routes_to_children,
    splits_rows,
    tags_of,
    unfitted_copy,
    wants_weights,
)

_POSITIONS = "outfold_positions"
_PREDICTING = ("predict", "predict_proba", "predict_log_proba", "decision_function")


@dataclass(frozen=True, eq=False)
class FitArguments:
    """The training rows that ``positions`` count in, and the setting of their fit."""

    rows: Dataset
    setting: Setting

    @property
    def has_roles(self) -> bool:
        """Whether inner splits have groups or times to follow."""
        return self.rows.group is not None or self.rows.time is not None


class Adapter(Proxy):
    """Stands in for ``wrapped``, and answers as it does to everything but ``fit`` and ``score``.

    With ``keeps_splits``, the part's own ``cv`` is left alone. After a fit, ``rounds`` are those at
    which a booster stopped, and ``levels`` those by which LightGBM's columns of text were coded.
    """

    def __init__(
        self, wrapped: Any, training_set: FitArguments, *, keeps_splits: bool = False
    ) -> None:
        self.wrapped, self.training_set = wrapped, training_set
        self.keeps_splits = keeps_splits
        self.rounds: int | None = None
        self.levels: dict[str, list[str]] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "wrapped":
            raise AttributeError(name)
        attribute = getattr(self.wrapped, name)
        if name == "fit_transform":
            return self._fit_transform
        if name in _PREDICTING and self.levels is not None:
            return self._on_codes(attribute)
        return attribute

    def __repr__(self) -> str:
        return repr(self.wrapped)

    def __reduce__(self) -> tuple[Any, ...]:
        return Adapter, (self.wrapped, self.training_set), vars(self)

    def __sklearn_clone__(self) -> "Adapter":
        return Adapter(
            unfitted_copy(self.wrapped), self.training_set, keeps_splits=self.keeps_splits
        )

    def __sklearn_tags__(self) -> Any:
        return self.wrapped.__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(self.wrapped)
        except NotFittedError:
            return False
        return True

    def set_params(self, **params: Any) -> "Adapter":
        """Change the wrapped estimator's settings."""
        self.wrapped.set_params(**params)
        return self

    def get_metadata_routing(self) -> Any:
        """Ask for the weights and the rows' positions."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=self.__class__.__name__)
        request.fit.add_request(param=WEIGHT, alias=True)
        request.fit.add_request(param=_POSITIONS, alias=True)
        request.score.add_request(param=WEIGHT, alias=True)
        return request

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **routed: Any) -> "Adapter":
        """Fit the wrapped estimator."""
        self._call("fit", X, y, sample_weight, routed.get(_POSITIONS))
        return self

    def _fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **routed: Any
    ) -> Any:
        return self._call("fit_transform", X, y, sample_weight, routed.get(_POSITIONS))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Return the wrapped estimator's score, weighted."""
        from sklearn import config_context, metrics

        part = self.wrapped
        if library_of(part) == "catboost":  # Its own score takes no weights.
            metric = metrics.accuracy_score if is_classifier(part) else metrics.r2_score
            return metric(y, np.ravel(part.predict(X)), sample_weight=sample_weight)
        if self.levels is not None:
            X = boosters.with_codes(X, self.levels)
        takes_weights = is_search(part) or names_parameter(part, "score", WEIGHT)
        if sample_weight is None or not takes_weights:
            with config_context(enable_metadata_routing=False):
                return part.score(X, y)
        with config_context(enable_metadata_routing=is_search(part)):
            return part.score(X, y, sample_weight=sample_weight)

    def _on_codes(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def on_codes(X: Any, *arguments: Any, **keywords: Any) -> Any:
            return method(boosters.with_codes(X, self.levels or {}), *arguments, **keywords)

        return on_codes

    def _call(self, method: str, X: Any, y: Any, weight: Any, positions: Integers | None) -> Any:
        """Call a method that fits, with any ``cv`` made to follow the groups or the time."""
        part, rows = self.wrapped, None
        if positions is not None:
            rows = self.training_set.rows.take(np.asarray(positions))
        if rows is None or self.keeps_splits or not splits_rows(part):
            return self._call_with_metadata(method, X, y, weight, positions, rows)
        given = part.cv
        part.cv = self._inner_splits(X, y, rows)
        try:
            return self._call_with_metadata(method, X, y, weight, positions, rows)
        finally:
            part.cv = given

    def _inner_splits(self, X: Any, y: Any, rows: Dataset) -> Any:
        part = self.wrapped
        if rows.time is not None and cross_fits(part):
            return part.cv  # No order in time holds out every row; the checks have dealt with it.
        if isinstance(part.cv, float):
            watched = self._watched(y, rows, part.cv)
            return ListedSplits([(np.flatnonzero(~watched), np.flatnonzero(watched))])
        setting, stratified = self.training_set.setting, rows.kind.is_stratified
        return ListedSplits(follow_roles(part.cv, X, y, rows, setting, stratified=stratified))

    def _call_with_metadata(
        self,
        method: str,
        X: Any,
        y: Any,
        weight: Any,
        positions: Integers | None,
        rows: Dataset | None,
    ) -> Any:
        from sklearn import config_context

        part, routes = self.wrapped, routes_to_children(self.wrapped)
        if routes:
            keywords = _for_router(part, weight, positions, rows)
        else:
            keywords = _for_leaf(part, weight, rows)
            X, keywords = self._with_categories(X, keywords)
            boosters.drop_idle_patience(part)
        with config_context(enable_metadata_routing=routes and bool(keywords)):
            if (share := self._stopping_share(y, rows)) is not None:
                self._stop_early(X, y, keywords, self._watched(y, rows, share))
                if rows is None or rows.time is None:
                    return self.wrapped
                # The rows that it stopped on are the latest, which matter most to a forecast.
                self.wrapped = boosters.with_fixed_rounds(part)
            return getattr(self.wrapped, method)(X, y, **keywords)

    def _with_categories(self, X: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the arguments of ``fit``, with a booster's categories declared."""
        part = self.wrapped
        if library_of(part) == "catboost":
            boosters.declare_categories(part, X)
        if library_of(part) == "lightgbm":
            boosters.make_constraints_safe(part, X)
            if levels := boosters.polars_levels(X):
                self.levels = levels
                keywords["categorical_feature"] = [X.columns.index(name) for name in levels]
            X = boosters.with_codes(X, levels)
        return X, keywords

    def _stopping_share(self, y: Any, rows: Dataset | None) -> float | None:
        """Return the share of the rows that the part must be given to stop on, if any."""
        part = self.wrapped
        if rows is not None and boosters.accepts_stopping_rows(part, rows):
            part.early_stopping = True
            share = float(part.validation_fraction)
            return share if share < 1 else share / len(rows)
        return usual_share(len(y)) if boosters.needs_stopping_rows(part) else None

    def _stop_early(self, X: Any, y: Any, keywords: dict[str, Any], watched: Mask) -> None:
        """Fit the part to the other rows, until it gains no more on the ``watched``."""
        fitted_rows, watched_rows = np.flatnonzero(~watched), np.flatnonzero(watched)
        y, watched_weight = np.asarray(y), None
        if (weight := keywords.get(WEIGHT)) is not None:
            watched_weight = weight[watched_rows]
        keywords = {
            name: value[fitted_rows] if isinstance(value, np.ndarray) else value
            for name, value in keywords.items()
        }
        part, fitted_y, watched_X = self.wrapped, y[fitted_rows], take_rows(X, watched_rows)
        keywords |= boosters.stopping_arguments(
            part, watched_X, y[watched_rows], watched_weight, fitted_y
        )
        part.fit(take_rows(X, fitted_rows), fitted_y, **keywords)
        self.rounds = boosters.rounds_kept(part)

    def _watched(self, y: Any, rows: Dataset | None, share: float) -> Mask:
        """Return the rows to set aside, on which the part is judged while it is fitted."""
        as_classes, y = is_classifier(self.wrapped), np.asarray(y)
        numbers = (np.unique(y, return_inverse=True)[1] if as_classes else y).astype(np.float64)
        group, time = (None, None) if rows is None else (rows.group, rows.time)
        seed = self.training_set.setting.seed
        watched = stopping_slice(numbers, group, time, share, seed, as_classes=as_classes)
        if watched is None:
            raise FitError(
                f"{self.__class__.__name__} needs some of its training rows set aside, and they "
                "hold too few rows or groups. Turn off early stopping, or use more data."
            )
        return watched


def _for_router(
    part: Any, weight: Any, positions: Integers | None, rows: Dataset | None
) -> dict[str, Any]:
    """Return the metadata that the estimators inside a part ask for."""
    offered = {WEIGHT: weight, _POSITIONS: positions, "groups": rows.group if rows else None}
    offered = {name: value for name, value in offered.items() if value is not None}
    if not offered:
        return {}
    wanted = part.get_metadata_routing().consumes("fit", list(offered))
    return {name: value for name, value in offered.items() if name in wanted}


def _for_leaf(part: Any, weight: Any, rows: Dataset | None) -> dict[str, Any]:
    """Return the metadata for a part that passes none on."""
    keywords: dict[str, Any] = {}
    if weight is not None and wants_weights(part):
        keywords[WEIGHT] = np.asarray(weight)
    if rows is not None and not is_frozen(part):
        offered = {"groups": rows.group, "group": rows.group, "time": rows.time}
        requests = fit_requests(part)
        wanted = {name for name in offered if requests.get(name) is True}
        if names_parameter(part, "fit", "groups"):
            wanted.add("groups")
        keywords |= {name: offered[name] for name in wanted if offered[name] is not None}
    return keywords


def fit_adapted(estimator: Any, training: FitInputs, y: Any) -> tuple[Any, int | None]:
    """Fit an estimator in place. Return it, with its booster's rounds if that stopped early."""
    weight, training_set = training.weight, FitArguments(training.rows, training.setting)
    has_metadata = weight is not None or training_set.has_roles
    _adapt_children(estimator, training_set, has_metadata, weighted=weight is not None)
    adapter = Adapter(estimator, training_set)
    routed = {_POSITIONS: np.arange(len(y))} if training_set.has_roles else {}
    adapter.fit(training.X, y, weight, **routed)
    rounds = _final_rounds(adapter)
    return _unwrapped(adapter), rounds


def _adapt_children(
    part: Any, training_set: FitArguments, has_metadata: bool, *, weighted: bool
) -> bool:
    """Wrap the children that metadata reaches, and all boosters. Return whether any were."""
    # The user's own wrapper may do anything with its children, so it keeps them as they are.
    if not children_of(part) or not (is_familiar(part) or routes_to_children(part)):
        return False
    is_routed, adapted = has_metadata and routes_to_children(part), []

    def adapt(child: Any) -> Any:
        if type(child) is Adapter:
            return child
        holds_adapters = _adapt_children(child, training_set, is_routed, weighted=weighted)
        if not (is_routed or holds_adapters or boosters.is_booster(child)):
            return child
        adapted.append(child)
        return Adapter(child, training_set)

    replace_children(part, adapt)
    if is_routed and is_a(part, *STACKS) and part.final_estimator is None:
        # A stack hands its final estimator all metadata, asked for or not.
        part.final_estimator = Adapter(
            _usual_final_estimator(part), training_set, keeps_splits=True
        )
    if is_routed and weighted and "scoring" in vars(part):
        if is_a(part, "RFECV") and part.scoring is None:  # It makes its own, unweighted.
            part.scoring = "accuracy" if is_classifier(part.estimator) else "r2"
        part.scoring = weighted_scoring(part.scoring)
    return bool(adapted)


def _usual_final_estimator(stack: Any) -> Any:
    from sklearn.linear_model import LogisticRegression, RidgeCV

    return LogisticRegression() if tags_of(stack).estimator_type == "classifier" else RidgeCV()


def _final_rounds(part: Any) -> int | None:
    """Return the rounds of the booster that makes the predictions, if it stopped early."""
    if type(part) is Adapter and part.rounds is not None:
        return part.rounds
    if is_a(part, "Pipeline"):
        return _final_rounds(part.steps[-1][1])
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if (inner := getattr(part, name, None)) is not None:
            return _final_rounds(inner)
    return None


def _unwrapped(part: Any) -> Any:
    """Return the part without its adapters, but for those that must go on coding polars text."""
    if type(part) is not Adapter or part.levels is not None:
        return part
    settings = [value for name, value in vars(part.wrapped).items() if not name.endswith("_")]
    if any(type(value) is Adapter for value in held_values(settings)):
        replace_children(part.wrapped, _unwrapped)
    return part.wrapped
