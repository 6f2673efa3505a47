"""The settings that ``lightgbm()`` takes: their spellings, their ranges and their units.

Model text is data, so the settings with which LightGBM reads files or joins a network are left out.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from outfold.base.errors import ModelError, suggest
from outfold.options.checks import one_of, real_number, whole_number, yes_or_no

LARGEST_INTEGER = 2**31 - 1  # LightGBM's integers have 32 bits.
_OBJECTIVES = ("l1", "huber", "fair", "quantile", "mape")
# The power of the response's unit in an objective's gradient and curvature, where it is not 0.
_DERIVATIVE_POWERS = {
    "regression": (1, 0),
    "huber": (1, 0),
    "fair": (1, 0),
    "mape": (-1, 0),
    "poisson": (1, 1),
}


def _count(least: int, most: int = LARGEST_INTEGER) -> Callable[[Any, str], Any]:
    return partial(whole_number, least=least, most=most)


def _depth(value: Any, name: str) -> int:
    return -1 if value is None else whole_number(value, name, -1, LARGEST_INTEGER)


_SHARE = partial(real_number, least=1e-6, most=1)
_AMOUNT = partial(real_number, least=0)
_POSITIVE = partial(real_number, least=1e-12)

# Each line has a check, LightGBM's own name, and other spellings of that name.
_SETTINGS: list[tuple[Callable[[Any, str], Any], str]] = [
    (_count(1), "num_iterations n_estimators num_boost_round num_trees max_iter"),
    (_count(1), "early_stopping_round early_stopping_rounds n_iter_no_change"),
    (yes_or_no, "early_stopping"),
    (partial(real_number, least=1e-6, most=0.5), "validation_fraction"),
    (_POSITIVE, "learning_rate eta"),
    (_count(2, 131_072), "num_leaves max_leaf_nodes max_leaves"),
    (_depth, "max_depth"),
    (_count(0), "min_data_in_leaf min_child_samples min_samples_leaf"),
    (_AMOUNT, "min_sum_hessian_in_leaf min_child_weight"),
    (_AMOUNT, "min_gain_to_split min_split_gain"),
    (_AMOUNT, "lambda_l1 reg_alpha"),
    (_AMOUNT, "lambda_l2 reg_lambda l2_regularization"),
    (_AMOUNT, "max_delta_step"),
    (_AMOUNT, "path_smooth"),
    (_SHARE, "bagging_fraction subsample"),
    (_count(0), "bagging_freq subsample_freq"),
    (_SHARE, "feature_fraction colsample_bytree"),
    (_SHARE, "feature_fraction_bynode colsample_bynode"),
    (yes_or_no, "extra_trees"),
    (_count(2), "max_bin max_bins"),
    (_count(1), "min_data_in_bin"),
    (_count(1), "bin_construct_sample_cnt subsample_for_bin"),
    (_count(1), "min_data_per_group"),
    (_count(1), "max_cat_threshold"),
    (_count(1), "max_cat_to_onehot"),
    (_AMOUNT, "cat_l2"),
    (_AMOUNT, "cat_smooth"),
    (partial(one_of, words=("basic", "intermediate", "advanced")), "monotone_constraints_method"),
    (_AMOUNT, "monotone_penalty"),
    (_POSITIVE, "poisson_max_delta_step"),
    (partial(one_of, words=_OBJECTIVES), "objective"),
    (_POSITIVE, "alpha"),
    (_count(0), "seed random_state"),
]
_BY_SPELLING = {
    spelling: (check, spellings.split()[0])
    for check, spellings in _SETTINGS
    for spelling in spellings.split()
}


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked settings, by LightGBM's own names."""
    settings, spelt = dict[str, Any](), dict[str, str]()
    for spelling, value in options.items():
        if spelling not in _BY_SPELLING:
            raise ModelError(
                f"lightgbm() has no option {spelling!r}. {suggest(spelling, _BY_SPELLING)} "
                "For LightGBM's other settings, pass its estimator in Python."
            )
        check, name = _BY_SPELLING[spelling]
        if name in spelt:
            raise ModelError(
                f"lightgbm() has both {spelt[name]} and {spelling}, which are one setting under "
                "two names. Remove either."
            )
        settings[name], spelt[name] = check(value, spelling), spelling
    return settings


def option_units(settings: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """Return the unit of each setting that has one, as powers of the weight's and the response's.

    They follow from the units of the objective's gradient and curvature.
    """
    objective = settings["objective"]
    if objective == "tweedie":
        gradient = curvature = 2 - settings["tweedie_variance_power"]
    else:
        gradient, curvature = _DERIVATIVE_POWERS.get(objective, (0, 0))
    return {
        "lambda_l1": (1, gradient),
        "lambda_l2": (1, curvature),
        "cat_l2": (1, curvature),
        "min_sum_hessian_in_leaf": (1, curvature),
        "min_gain_to_split": (1, 2 * gradient - curvature),
        "max_delta_step": (0, gradient - curvature),
        "alpha": (0, 1 if objective == "huber" else 0),
    }
