"""Racing: inner folds are fitted in turn, and a candidate that is clearly behind stops early."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from outfold.base.arrays import Integers, Mask, Matrix, Vector
from outfold.engine.held_out import HeldOut
from outfold.engine.learner import Learner, Setting
from outfold.engine.rows import Rows
from outfold.engine.run import Engine
from outfold.folds.folds import Folds
from outfold.metrics.loss import Score

# The chance of dropping an equal candidate at one look. It is small, since there are many looks,
# and since the rows' spread leaves out the noise of the fits themselves.
_FALSE_DROP = 0.001


def race(
    learners: Sequence[Learner], train: Rows, folds: Folds, setting: Setting
) -> list[Score] | None:
    """Return each candidate's score, which is infinite if it was dropped.

    Returns None if a candidate fails or none has a finite loss: all folds must then be fitted.
    """
    setting, running = replace(setting, metrics=()), list(range(len(learners)))
    sums: dict[int, Matrix] = {}
    losses: dict[int, list[Vector]] = {position: [] for position in running}
    units: list[Integers] = []
    # The last comes first, since under time it has the most to learn from.
    for split in reversed(range(folds.count)):
        held_out = Engine().hold_out(
            learners, train, folds, setting, "predictions", only=running, splits=[split]
        )
        if len(held_out.complete) < len(running):
            return None
        held_out.pass_on_warnings()
        rows, group = folds.held_out(split), train.sample.group
        units.append(rows if group is None else group[rows])
        for position in running:
            fold_sums, row_losses = _judge(held_out, position, split)
            sums.setdefault(position, np.zeros((folds.count, len(fold_sums))))[split] = fold_sums
            losses[position].append(row_losses)
        so_far = np.array([np.concatenate(losses[position]) for position in running])
        is_behind = clearly_behind(so_far, np.concatenate(units))
        running = np.array(running)[~is_behind].tolist()
        if len(running) == 1:
            break
    scores = [Score.infinite(folds)] * len(learners)
    for position in running:
        if np.isfinite((score := Score.of(setting.loss, sums[position], folds)).mean):
            scores[position] = score
    return scores if any(np.isfinite(score.mean) for score in scores) else None


def _judge(held_out: HeldOut, position: int, split: int) -> tuple[Vector, Vector]:
    """Return a candidate's sums in one split, and each held-out row's weighted loss."""
    entries, everywhere = held_out.folds.entries(split)[1], held_out.observed
    observed, loss = everywhere.take(entries), held_out.setting.loss
    forecast = held_out.outcomes[position].forecast.take(entries)
    sums = loss.sums(observed, forecast)[0]
    with np.errstate(all="ignore"):  # A fold may have no score, and its losses are then NaN.
        return sums, loss.weighted_losses(observed, forecast, sums)


def clearly_behind(losses: Matrix, units: Integers) -> Mask:
    """Return the candidates whose ``losses`` by row exceed the leader's, by a paired t test.

    The rows of one of the ``units`` count once. Rows that no candidate has a loss for are left out.
    """
    is_scored = ~np.isnan(losses).all(axis=0)
    distinct, codes = np.unique(units[is_scored], return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(len(losses), dtype=bool)
    by_unit = np.array([np.bincount(codes, of_rows[is_scored]) for of_rows in losses])
    count, totals = by_unit.shape[1], np.nan_to_num(by_unit.sum(axis=1), nan=np.inf, posinf=np.inf)
    with np.errstate(invalid="ignore"):  # An infinite loss gives NaN, which drops nothing.
        excess = by_unit - by_unit[totals.argmin()]
        error = excess.std(axis=1, ddof=1) / np.sqrt(count)
        return np.asarray(excess.mean(axis=1) > special.stdtrit(count - 1, 1 - _FALSE_DROP) * error)
