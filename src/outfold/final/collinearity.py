"""Predictors whose effects cannot be read one at a time, since others nearly repeat them."""

import numpy as np

from outfold.base.errors import list_some
from outfold.engine.additive import Additive
from outfold.final.effect_inputs import MOST_PROFILES_SHOWN, largest_profiles
from outfold.final.tallies import GridTallies

_MOST_EXPLAINED = 0.98  # A variance inflation of 50, which makes an interval seven times as wide.
_SAMPLE_ROWS = 2_000  # Far more than the columns compared, so that chance explains little.
_RIDGE = 1e-12  # Lets the correlations of exact copies be inverted.


def collinear_columns(model: Additive, tallies: GridTallies) -> list[str]:
    """Return the columns whose own effect is, over the rows, nearly a blend of the others'."""
    rows = tallies.sample.take(slice(None, None, len(tallies.sample) // _SAMPLE_ROWS + 1))
    effects = {}
    for columns in largest_profiles(model, tallies, MOST_PROFILES_SHOWN):
        if len(columns) == 1:
            effect = np.zeros(len(rows))
            for summand in model.shown_on(columns):
                effect += summand.values(summand.at(rows))
            if np.isfinite(effect).all() and np.ptp(effect) > 0:
                effects[columns[0]] = effect
    if len(effects) < 2:
        return []
    correlations = np.corrcoef(list(effects.values())) + _RIDGE * np.eye(len(effects))
    explained = 1 - 1 / np.linalg.inv(correlations).diagonal()
    return [name for name, share in zip(effects, explained, strict=True) if share > _MOST_EXPLAINED]


def describe_collinear(model_name: str, columns: list[str]) -> str:
    """Return a note for the reader of a model's effects."""
    return (
        f"Some predictors of {model_name!r} are nearly collinear, so the data can hardly tell "
        f"their effects apart: {list_some(columns)}. Those effects can be huge and cancel each "
        "other, so do not read them one at a time. The CV error is still valid. To get effects "
        "that you can read, drop some of these predictors."
    )
