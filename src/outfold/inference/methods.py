"""The values of ``--interval``, and which of them a fold design takes."""

import re
from dataclasses import dataclass

from outfold.base.errors import OutfoldError, shorten, suggest
from outfold.folds.design import FoldDesign

_TITLES = {
    "hall": "Hall's skew-corrected t, widened for variation between fits",
    "plain_hall": "Hall",
    "wald": "Wald",
    "corrected_t": "corrected t",
    "fold_t": "t on the folds",
    "nested": "nested cross-validation",
    "nested_hall": "nested cross-validation with Hall's shape",
    "blocks": "t on blocks of time",
}


_NESTED_REPEATS = {"nested": 25, "nested_hall": 5}
"""The repeats by default. Each costs k (k + 1) / 2 fits of every model."""


_MOST_NESTED_REPEATS = 1_000
"""Bounds the work: with ten folds, 55,000 fits of every model."""


@dataclass(frozen=True)
class IntervalMethod:
    """A way to make the interval for one model's error. Only nested ones have ``repeats``."""

    name: str
    repeats: int = 0

    @property
    def title(self) -> str:
        """The method in words."""
        return _TITLES[self.name]


def choose_method(text: str | None, design: FoldDesign) -> IntervalMethod | None:
    """Return the named method, or the design's default; None if inference is switched off.

    >>> from outfold.folds.design import IN_TIME_ORDER, K_FOLDS
    >>> choose_method("nested(5)", K_FOLDS), choose_method(None, IN_TIME_ORDER).name
    (IntervalMethod(name='nested', repeats=5), 'blocks')
    """
    suited = design.intervals
    if text is None:
        return IntervalMethod(suited[0])
    typed = str(text).strip().lower().replace("-", "_")
    nested = re.fullmatch(r"(nested\w*)\(\s*(?:repeats\s*=\s*)?(\d{1,9})\s*\)", typed)
    name = nested[1] if nested else typed
    if name == "none":
        return None
    if name not in _TITLES:
        raise OutfoldError(
            f"There is no interval {shorten(str(text))!r}. {suggest(name, [*_TITLES, 'none'])}"
        )
    if name not in suited:
        raise OutfoldError(
            f"--interval {name} does not cover {design.title}. Leave it out, or choose from "
            f"{', '.join(suited)} and none."
        )
    repeats = int(nested[2]) if nested else _NESTED_REPEATS.get(name, 0)
    if nested and not 1 <= repeats <= _MOST_NESTED_REPEATS:
        raise OutfoldError(
            f"--interval {name} takes from 1 to {_MOST_NESTED_REPEATS:,} repeats, not {repeats:,}."
        )
    return IntervalMethod(name, repeats)
