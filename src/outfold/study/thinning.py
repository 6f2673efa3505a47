"""The fits behind a learning curve: a study's splits, each training on a share of its rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from outfold.base.arrays import Vector
from outfold.engine.held_out import HeldOut
from outfold.engine.run import Engine
from outfold.folds.design import OVERLAPPING_SPLITS
from outfold.folds.folds import Folds, Partition
from outfold.inference.entries import unit_codes
from outfold.study.study import Study

_TRAIN, _HELD_OUT, _UNUSED = 0, 1, 2  # The label of a row in one split.


def thinned_folds(study: Study, share: float) -> Folds:
    """Return the study's splits, each training on a random share of its rows or whole groups.

    Within a split, a smaller share's rows are among those of every larger one.
    """
    folds, partitions = study.folds, []
    window = np.array([[_TRAIN, _HELD_OUT, _HELD_OUT, _UNUSED]])
    for split in range(folds.count):
        train = folds.train(split)
        codes = unit_codes(folds, study.data, train)
        count = len(train) if codes is None else int(codes.max()) + 1
        order = np.random.default_rng([study.options.seed, split, 1]).permutation(count)
        kept = order < max(round(share * count), 1)
        labels = np.full(len(study.data), _UNUSED, dtype=np.int8)
        labels[train[kept if codes is None else kept[codes]]] = _TRAIN
        labels[folds.held_out(split)] = _HELD_OUT
        partitions.append(Partition(labels, 1, window))
    return Folds(tuple(partitions), OVERLAPPING_SPLITS, f"{share:g} of {folds.scheme}")


def run_thinned(study: Study, engine: Engine, share: float) -> tuple[float, HeldOut]:
    """Return the mean number of training rows, and the outcomes as entries of the study's folds."""
    folds = study.folds
    thinned = folds if share == 1 else thinned_folds(study, share)
    held_out = engine.hold_out(study.learners, study.rows, thinned, study.setting)
    if thinned is not folds:
        entries = np.arange(folds.entry_count)
        by_split = [entries[folds.entries(split)[1]] for split in range(folds.count)]
        order = np.argsort(np.concatenate(by_split))
        for outcome in held_out.outcomes.values():
            outcome.forecast = outcome.forecast.take(order)
    size = float(np.mean([len(thinned.train(split)) for split in range(folds.count)]))
    return size, replace(held_out, folds=folds)


def error_per_inverse_size(rows: Sequence[float], losses: Vector) -> float | None:
    """Return b in ``loss = a + b / rows``, fitted to the larger sizes; None without two of them.

    That is how a parametric model's expected loss falls, once it has many rows per parameter.
    """
    sizes = np.asarray(rows)
    used = np.isfinite(losses) & (sizes >= 0.3 * sizes.max())
    used[:-2] &= np.abs(losses[:-2]) <= 2 * abs(losses[-1])  # Wild fits are off that curve.
    if len(np.unique(sizes[used])) < 2:
        return None
    inverse = 1 / sizes[used] - np.mean(1 / sizes[used])
    return float(inverse @ losses[used] / (inverse @ inverse))
