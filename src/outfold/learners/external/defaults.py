"""Filling in open settings, so that fits repeat exactly and keep to their threads."""

import inspect
import os
from collections.abc import Iterator
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any

from outfold.base.threads import thread_count
from outfold.learners.external.input_tags import needs_full_rank
from outfold.learners.external.parts import (
    held_values,
    is_a,
    is_frozen,
    library_of,
    parts_of,
)

_SEEDS = 2**31  # LightGBM takes a signed 32-bit number.


def fill_defaults(estimator: Any, seed: int, *, has_classes: bool) -> None:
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
