"""The interval methods by name, and the designs that each covers."""

import re
from dataclasses import dataclass

from outfold.errors import OutfoldError, shorten, suggest

# The designs: "kfold", "loo", "holdout", "splits" (random and overlapping) and "ordered" (in time).
_INDEPENDENT = ("kfold", "loo", "holdout", "bootstrap")
_METHODS = {
    "hall": ("inflated Hall", _INDEPENDENT),
    "plain_hall": ("Hall", _INDEPENDENT),
    "wald": ("Wald", _INDEPENDENT),
    "corrected_t": ("corrected t", ("kfold", "splits")),
    "fold_t": ("t on the folds", ("kfold",)),
    "nested": ("nested cross-validation", ("kfold", "loo")),
    "nested_hall": ("nested cross-validation with Hall's shape", ("kfold", "loo")),
    "blocks": ("t on blocks of time", ("ordered",)),
}
_DESIGNS = {
    "kfold": "k folds",
    "loo": "leave-one-out",
    "holdout": "a single holdout",
    "splits": "overlapping splits",
    "bootstrap": "the bootstrap",
    "ordered": "folds in time order",
}
_NESTED_REPEATS = {"nested": 25, "nested_hall": 5}
_MOST_NESTED_REPEATS = 1_000


@dataclass(frozen=True)
class Method:
    """A way to make the interval for one model's error. Only nested ones have ``repeats``."""

    name: str
    repeats: int = 0

    @property
    def title(self) -> str:
        """The method in words."""
        return _METHODS[self.name][0]


def choose_method(text: str | None, design: str) -> Method | None:
    """Return the named method, or the design's default; None if inference is switched off.

    >>> choose_method("nested(5)", "kfold"), choose_method(None, "ordered").name
    (Method(name='nested', repeats=5), 'blocks')
    """
    suited = [name for name, (_, designs) in _METHODS.items() if design in designs]
    if text is None:
        return Method(suited[0])
    typed = str(text).strip().lower().replace("-", "_")
    nested = re.fullmatch(r"(nested\w*)\(\s*(?:repeats\s*=\s*)?(\d{1,9})\s*\)", typed)
    name = nested[1] if nested else typed
    if name == "none":
        return None
    if name not in _METHODS:
        raise OutfoldError(
            f"There is no interval {shorten(str(text))!r}. {suggest(name, [*_METHODS, 'none'])}"
        )
    if name not in suited:
        raise OutfoldError(
            f"--interval {name} does not cover {_DESIGNS[design]}. Leave it out, or choose from "
            f"{', '.join(suited)} and none."
        )
    repeats = int(nested[2]) if nested else _NESTED_REPEATS.get(name, 0)
    if nested and not 1 <= repeats <= _MOST_NESTED_REPEATS:
        raise OutfoldError(
            f"--interval {name} takes from 1 to {_MOST_NESTED_REPEATS:,} repeats, not {repeats:,}."
        )
    return Method(name, repeats)
