"""What a fit selected, banded, tuned or estimated: as it is stored, and as it is read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

Choices: TypeAlias = Mapping[str, Any]
"""A fit's choices as JSON holds them: a value by name, or a dict of values by a term's label."""

TERMS = "terms"
PAIRS = "pairs"
EDF = "edf"
THETA = "theta"
EXCESS_LOADING = "excess loading"
REBASED_BY = "rebased by"
CALIBRATION_INTERCEPT = "calibration intercept"
CALIBRATION_SLOPE = "calibration slope"
WEIGHTS = "weights"
THRESHOLD = "threshold"

PRODUCT_PARTS = ("count", "size")
_PART = re.compile(rf"({'|'.join(PRODUCT_PARTS)}|model \d+): ")
"""Of a product or a stack. Results list a part's choices under keys that start with its name."""
_AFTER_PART = ": "


@dataclass(frozen=True)
class Choice:
    """The ``value`` that a fit gave to the thing called ``name``.

    It is made for the whole model, or for one ``term``. Any ``part`` is of a product or a stack.
    """

    name: str
    value: Any
    term: str | None = None
    part: str | None = None

    @property
    def label(self) -> str:
        """What tables and ``choice_counts`` call it."""
        subject = self.name if self.term is None else f"{self.term} {self.name}"
        return subject if self.part is None else self.part + _AFTER_PART + subject

    @property
    def is_selection(self) -> bool:
        """Whether the value lists the terms that were kept."""
        return self.term is None and self.name == TERMS

    @property
    def is_pair_selection(self) -> bool:
        """Whether the value lists the interactions that were kept, and is no limit on them."""
        return self.term is None and self.name == PAIRS and isinstance(self.value, list)

    @property
    def is_edf(self) -> bool:
        """Whether the value is a term's effective degrees of freedom."""
        return self.term is not None and self.name == EDF

    @property
    def is_rebasing(self) -> bool:
        """Whether the value is the factor by which given predictions were scaled."""
        return self.term is None and self.name == REBASED_BY

    @property
    def is_estimate(self) -> bool:
        """Whether the value was estimated, not picked from options, so never recurs exactly."""
        is_figure = self.term is None and self.name in (THETA, EXCESS_LOADING, REBASED_BY)
        return is_figure or self.is_edf or self.is_inner_rule

    @property
    def is_inner_rule(self) -> bool:
        """Whether ``calibrate``, ``stack`` or ``threshold`` learned the value."""
        names = (CALIBRATION_INTERCEPT, CALIBRATION_SLOPE, WEIGHTS, THRESHOLD)
        # A tuned setting may have one of these names, as in weights=distance.
        return self.term is None and self.name in names and isinstance(self.value, list | float)

    @property
    def is_band_count(self) -> bool:
        """Whether the value is the number of a term's bands."""
        return self.term is not None and self.name == "bands"

    @property
    def is_band_cuts(self) -> bool:
        """Whether the value lists the cuts between a number's bands."""
        return self.term is not None and self.name == "cuts"

    @property
    def is_band_levels(self) -> bool:
        """Whether the value lists the levels in each of a factor's bands."""
        return self.term is not None and self.name == "levels"

    @property
    def is_credibility_constant(self) -> bool:
        """Whether the value is a credibility term's ``k``, or None if no level is adjusted."""
        return self.term is not None and self.name == "k"


def of_part(part: str, choices: Choices) -> Choices:
    """Return the choices of one part of a model, under keys that name the part."""
    return {part + _AFTER_PART + key: value for key, value in choices.items()}


def each_choice(choices: Choices) -> Iterator[Choice]:
    """Yield the stored choices one by one.

    >>> stored = of_part("count", {"theta": 1.5, "band(x)": {"cuts": [2.0]}})
    >>> [(choice.label, choice.is_estimate) for choice in each_choice(stored)]
    [('count: theta', True), ('count: band(x) cuts', False)]
    >>> [(choice.part, choice.term) for choice in each_choice({"s(`Q1: age`)": {"edf": 2.5}})]
    [(None, 's(`Q1: age`)')]
    """
    for key, value in choices.items():
        prefix = _PART.match(key)
        part, subject = (prefix[1], key[prefix.end() :]) if prefix else (None, key)
        if isinstance(value, dict):
            for name, of_term in value.items():
                yield Choice(str(name), of_term, subject, part)
        else:
            yield Choice(subject, value, None, part)
