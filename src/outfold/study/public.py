"""The public constructors: each model, as a scikit-learn estimator that can be fitted by itself.

Fitting plans a study, and planning reads models, so this is kept apart from the models themselves.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from outfold.errors import ModelError, suggest
from outfold.study import constructors, pricing, wrappers
from outfold.study.assembly import fit_model
from outfold.study.final import FittedModel
from outfold.study.model import Model


class Fittable(Model):
    """scikit-learn's estimator protocol."""

    fitted_: FittedModel

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = cls.__doc__ or cls.__bases__[0].__doc__

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        if str(self.family()).lower() == "binomial":
            return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def get_metadata_routing(self) -> Any:
        """Ask for weights and roles, when metadata routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for name in ("sample_weight", "exposure", "group", "time"):
            request.fit.add_request(param=name, alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, with the ``formula`` or the wrapped ``model`` and its own."""
        params = dict(zip(self.part_names, self.parts, strict=False))
        for part_name, part in list(params.items()):
            if deep and isinstance(part, Fittable):
                params |= {f"{part_name}__{name}": one for name, one in part.get_params().items()}
        return params | self.settings

    def set_params(self, /, **params: Any) -> Self:
        """Change settings in place, as scikit-learn's searches do."""
        parts = list(self.parts)
        for at, part_name in enumerate(self.part_names[: len(parts)]):
            parts[at] = params.pop(part_name, parts[at])
            nested = [name for name in params if name.startswith(f"{part_name}__")]
            if nested and isinstance(parts[at], Fittable):
                inner = {name.removeprefix(f"{part_name}__"): params.pop(name) for name in nested}
                parts[at] = parts[at].replace().set_params(**inner)
        self.parts = tuple(part for part in parts if part is not None)
        if isinstance(self, constructors.LightGBM) and "start" in params:
            start = params.pop("start")
            self.parts = self.parts[:1] if start is None else (self.parts[0], start)
        for name in () if self.open_ended else params.keys() - self.settings.keys():
            raise ModelError(
                f"{self.word}() has no option {name!r}. {suggest(name, self.get_params())}"
            )
        self.settings = {**self.settings, **params}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        """Fit to all rows. ``options`` are those of ``cross_validate``, such as ``exposure``."""
        # Another library's classifier settles the family itself, and keeps the labels as they are.
        family = None if self.classifies() and options.get("exposure") is None else self.family()
        options = {"family": family, "weight": sample_weight, **options}
        fitted = fit_model(self, X, y, options)
        says_classes = self.family() or options["family"] or options.get("event") is not None
        if not says_classes and fitted.classes.dtype.kind in "iuf":
            # scikit-learn was told that this is a regressor, so of 0 and 1 it predicts the mean.
            fitted = replace(fitted, classes=fitted.classes[:0])
        self.fitted_ = fitted
        return self

    def _fitted(self) -> FittedModel:
        if not hasattr(self, "fitted_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"{self!r} has not been fitted. Call fit first.")
        return self.fitted_

    def _predictions(self, X: Any) -> Any:
        # Nearly every fold of a search has a row beyond the training range, so that goes unsaid.
        fitted = self._fitted()
        inputs = {name: replace(column, bounds=None) for name, column in fitted.inputs.items()}
        return replace(fitted, inputs=inputs).predict(X)

    @property
    def classes_(self) -> Any:
        """The fitted classifier's labels, sorted as scikit-learn's metrics assume."""
        return np.sort(self._fitted().classes)

    def predict(self, X: Any) -> Any:
        """Return predictions or, if the response was a class, the likeliest label."""
        if len(self.classes_):
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self._predictions(X)

    def predict_proba(self, X: Any) -> Any:
        """Return a column of probabilities for each of ``classes_``."""
        chances = self._predictions(X)
        if chances.ndim == 1:
            chances = np.column_stack([1 - chances, chances])
        return chances[:, np.argsort(self.fitted_.classes)] if len(self.classes_) else chances

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy for classes and R squared otherwise, as scikit-learn does."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if len(self.classes_) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


class GLM(constructors.GLM, Fittable): ...


class ElasticNet(constructors.ElasticNet, Fittable): ...


class Lasso(constructors.Lasso, Fittable): ...


class Ridge(constructors.Ridge, Fittable): ...


class Tree(constructors.Tree, Fittable): ...


class Forest(constructors.Forest, Fittable): ...


class KNN(constructors.KNN, Fittable): ...


class Boost(constructors.Boost, Fittable): ...


class LightGBM(constructors.LightGBM, Fittable): ...


class Given(constructors.Given, Fittable): ...


class Estimator(constructors.Estimator, Fittable): ...


class Function(constructors.Function, Fittable): ...


class Screen(wrappers.Screen, Fittable): ...


class Stepwise(wrappers.Stepwise, Fittable): ...


class BestSubset(wrappers.BestSubset, Fittable): ...


class Choose(wrappers.Choose, Fittable): ...


class Tune(wrappers.Tune, Fittable): ...


class Cap(pricing.Cap, Fittable): ...


class Product(pricing.Product, Fittable): ...
