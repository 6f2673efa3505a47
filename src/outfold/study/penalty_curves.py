"""The inner errors by which a tuned penalty was chosen on all rows."""

import numpy as np

from outfold.engine.fitted import Fitted, Wrapped
from outfold.selection.inner import Chosen, PenaltyCurve
from outfold.stats.metric import Metric
from outfold.stats.scores import lowest
from outfold.study.schema import PenaltyPoint, finite
from outfold.study.scored import Scored

_MOST_CURVES = 20


def penalty_curves(scored: Scored, order: list[int]) -> list[PenaltyPoint]:
    """Return the curves of the first few candidates that tune a penalty by the study's loss."""
    curves = {index: _curve_in(scored.whole_fit(index)) for index in order}
    known = [(index, curve) for index, curve in curves.items() if curve is not None]
    return [
        point
        for index, curve in known[:_MOST_CURVES]
        for point in _points(scored.study.candidates[index].name, curve, scored.study.setting.loss)
    ]


def _curve_in(fit: Fitted | None) -> PenaltyCurve | None:
    while isinstance(fit, Wrapped):
        if isinstance(fit, Chosen) and fit.curve is not None:
            return fit.curve
        fit = fit.fitted
    return None


def _points(model: str, curve: PenaltyCurve, loss: Metric) -> list[PenaltyPoint]:
    means, ses = curve.means, curve.fold_ses
    if not np.isfinite(means).any():
        return []
    best = lowest(means)
    within = np.flatnonzero(means <= means[best] + np.maximum(ses[best], 1e-11 * abs(means[best])))
    with np.errstate(all="ignore"):
        cv, reach = loss.finish(means), np.abs(loss.finish(means + ses) - loss.finish(means))
    return [
        PenaltyPoint(
            model=model,
            penalty=penalty,
            cv=finite(cv[at]),
            fold_se=finite(reach[at]),
            best=at == best,
            one_se=at in within[:1],
        )
        for at, penalty in enumerate(curve.penalties.tolist())
    ]
