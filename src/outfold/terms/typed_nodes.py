"""Parts of an expression whose meaning depends on a column's type. Each prints as it was typed."""

from dataclasses import dataclass

from outfold.data.value_labels import ValueLabels
from outfold.terms.nodes import Branch, Number


@dataclass(frozen=True)
class Moment(Number):
    """A typed date, as days since 1970 in UTC; or a typed time of day, as a share of the day."""


@dataclass(frozen=True)
class Codes(Branch):
    """The numbers behind the value ``labels`` of one column, which is its only part."""

    labels: ValueLabels

    def __str__(self) -> str:
        return str(self.parts[0])

    @property
    def label(self) -> str:
        return self.parts[0].label


@dataclass(frozen=True)
class Multiplier(Branch):
    """The ``z`` of ``s(x, by=z)`` when it is a number, which multiplies the curve."""

    def __str__(self) -> str:
        return str(self.parts[0])
