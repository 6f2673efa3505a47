"""Every model, term, family, metric and fold scheme, read from the product's own catalogues.

A new entry there is tested without being listed here. The tables below are only for the entries
that need an argument, and ``test_catalogue.py`` fails if one that needs it has none.
"""

import numpy as np
from sklearn.linear_model import GammaRegressor, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import outfold as of
from outfold.folds.catalogue import SCHEMES as KNOWN_SCHEMES
from outfold.metrics.catalogue import METRICS
from outfold.metrics.loss import LOSSES
from outfold.models.fixed import FixedModel
from outfold.models.model import Model
from outfold.solvers.families import FAMILIES
from outfold.terms.functions import BASES, OPTIONS, VARIADIC

_TERMS_WITH_ARGUMENTS = {
    "I": "I(x^2)",
    "factor": "factor(grade)",
    "cut": "cut(x, [1.7, 2.3])",
    "pmin": "pmin(x, 2.5)",
    "pmax": "pmax(x, 1.5)",
    "poly": "poly(x, 2)",
    "ns": "ns(x, 3)",
    "bs": "bs(x, 4)",
    "s": "s(x, k=5)",
}


def _term(function):
    column = "site" if function in BASES and BASES[function].takes_levels else "x"
    return _TERMS_WITH_ARGUMENTS.get(function, f"{function}({column})")


TERMS = {function: _term(function) for function in (*OPTIONS, *VARIADIC)} | {
    "number": "x",
    "text": "kind",
    "interaction": "x * kind",
    "offset": "offset(x / 10)",
    "lag": "lag(y, 1)",
    "merged_levels": "band(site)",
    "monotone": "x + s(x, k=5, monotone=increasing)",
    "by_level": "s(x, k=4, by=kind)",
    "by_number": "s(x, k=4, by=east)",
    "surface": "s(east, north, k=9)",
    "nested": "random(kind / site)",
    "crossed": "credibility(kind:site)",
}
SHRUNKEN_TERMS = [name for name, basis in BASES.items() if basis.penalised or basis.from_response]

CLASS_RESPONSES = ("two_classes", "three_classes")
RESPONSES = (*FAMILIES, *CLASS_RESPONSES)
"""Each family, of which the binomial is successes out of trials, and labels with no family."""

METRIC_TEXTS = {name: name for name in (*LOSSES, *METRICS)} | {
    "pinball": "pinball(0.8)",
    "negative_binomial": "negative_binomial(2)",
}

_SCHEMES_WITH_ARGUMENTS = {
    "kfold": {"folds": "kfold(3)"},
    "column": {"folds": "column(fold)"},
    "loo": {"folds": "loo", "group": "block"},
    "holdout": {"folds": "holdout(0.3)"},
    "bootstrap": {"folds": "bootstrap(4)"},
    "rolling": {"folds": "rolling(min_train=5)", "time": "period", "group": "unit"},
}
SCHEMES = {name: _SCHEMES_WITH_ARGUMENTS.get(name, {"folds": name}) for name in KNOWN_SCHEMES} | {
    "repeats": {"folds": 2, "repeats": 2},
    "groups": {"folds": 3, "group": "unit"},
    "window": {"folds": "rolling(min_train=6, window=5)", "time": "period", "group": "unit"},
}


def _estimator(response):
    if response in CLASS_RESPONSES:
        return LogisticRegression(tol=1e-10, max_iter=1000)
    if response in ("gamma", "inverse_gaussian"):
        return GammaRegressor(alpha=0.01, solver="newton-cholesky", tol=1e-10)
    return Ridge() if response == "gaussian" else DecisionTreeRegressor(min_samples_leaf=40)


def fit_the_mean(X, y, sample_weight=None):
    mean = np.average(y, weights=sample_weight)
    return lambda new: np.full(len(new), mean)


def fit_equal_chances(X, y, sample_weight=None):
    count = len(np.unique(y))
    return lambda new: np.full((len(new), count), 1 / count)


def _function(response):
    return fit_equal_chances if response == "three_classes" else fit_the_mean


_MODELS_WITH_ARGUMENTS = {
    "forest": "forest(y ~ {terms}, n_estimators=3)",
    "boost": "boost(y ~ {terms}, max_iter=6)",
    "lightgbm": "lightgbm(y ~ {terms}, n_estimators=6)",
    "knn": "knn(y ~ {terms}, k=60)",
    "given": "given(quote)",
    "screen": "screen(y ~ {terms}, keep=2)",
    "best_subset": "best_subset(y ~ {terms}, size=2)",
    "tune": "tune(y ~ {terms} + poly(north, {{1, 2}}), folds=2)",
    "choose": "choose(y ~ {terms}, y ~ z, folds=2)",
    "calibrate": "calibrate(y ~ {terms}, folds=2)",
    "stack": "stack(y ~ {terms}, y ~ z, folds=2)",
    "threshold": "threshold(y ~ {terms}, folds=2)",
    "cap": "cap(y ~ {terms}, at={cap!r})",
    "product": "product(claims ~ {terms}, y ~ z)",
    "lasso": "lasso(y ~ {terms}, folds=2)",
    "ridge": "ridge(y ~ {terms}, folds=2)",
    "elastic_net": "elastic_net(y ~ {terms}, folds=2)",
}
_PYTHON_MODELS = {
    "Estimator": lambda terms, response: of.Estimator(_estimator(response), f"y ~ {terms}"),
    "Function": lambda terms, response: of.Function(_function(response), f"y ~ {terms}"),
}
_PUBLIC = [getattr(of, name) for name in of.__all__]
_KINDS = [kind for kind in _PUBLIC if isinstance(kind, type) and issubclass(kind, Model)]
MODELS = [kind.word for kind in _KINDS if not issubclass(kind, FixedModel)]
"""Those that are fitted. ``test_fixed_models.py`` makes a finished model of each."""
USERS_MODELS = tuple(_PYTHON_MODELS)
"""They run the user's own code, which need not keep the laws and which a run cannot store."""


def model_of(word, terms, response, cap):
    """Return the model as text, or as an object if it has no text."""
    if word in _PYTHON_MODELS:
        return _PYTHON_MODELS[word](terms, response)
    return _MODELS_WITH_ARGUMENTS.get(word, word + "(y ~ {terms})").format(terms=terms, cap=cap)
