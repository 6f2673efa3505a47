"""Why there is no fit, or no figure. Code tells these apart by type, and only shows their words."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Declined:
    """A fast route cannot make this fit exactly, though refitting may.

    The ``reason`` is a clause that can follow "since".
    """

    reason: str


@dataclass(frozen=True)
class Failed:
    """An attempt at this fit went wrong. The ``reason`` is whole sentences, with any remedy."""

    reason: str


NoFit: TypeAlias = Declined | Failed


@dataclass(frozen=True)
class Unavailable:
    """Stands in for a figure that cannot be had, such as an interval or a covariance.

    The ``reason`` is a clause with no capital or full stop, to follow "There is no interval: ".
    """

    reason: str
