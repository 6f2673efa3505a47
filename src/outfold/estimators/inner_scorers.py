"""Making the scorers inside an estimator, such as a search's, ask for the weights."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_WEIGHT = "sample_weight"


def scorer_takes_weights(scorer: Any) -> bool:
    """Return whether a scorer, or the name of one, can be given weights."""
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scorer)
    if hasattr(scorer, "set_score_request"):
        return _WEIGHT in scorer.get_metadata_routing().score.requests
    return _WEIGHT in inspect.signature(scorer).parameters


def weighted_scoring(scoring: Any) -> Any:
    """Return a ``scoring`` setting whose scorers ask for the weights, where they can take them."""
    from sklearn import config_context
    from sklearn.metrics import get_scorer

    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: weighted_scoring(scorer) for name, scorer in scoring.items()}
    if scoring is None or not scorer_takes_weights(scoring):
        return scoring
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        return _WeightedScorer(scorer)
    requests = scorer.get_metadata_routing().score.requests
    asked = {name: alias for name, alias in requests.items() if alias is not None}
    with config_context(enable_metadata_routing=True):
        return scorer.set_score_request(**asked | {_WEIGHT: asked.get(_WEIGHT) is not False})


@dataclass(frozen=True)
class _WeightedScorer:
    """A plain function ``(estimator, X, y, sample_weight)``, which routing would pass by."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param=_WEIGHT, alias=True)
        return request
