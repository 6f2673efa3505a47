"""The left side ``surv(time, event)`` of a formula."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from outfold.base.errors import ModelError, shorten
from outfold.terms.functions import check_expression
from outfold.terms.nodes import Call, Name, Node, columns_in, named_arguments


@dataclass(frozen=True)
class Survival:
    """A time to an event: the column of each row's ``time``, and its ``event`` or a condition."""

    time: str
    event: Node

    def __str__(self) -> str:
        return str(Call.of("surv", Name(self.time), self.event))

    @classmethod
    def of(cls, left: Node) -> Self | None:
        """Return what a left side says, or None if it is no time to an event."""
        if not (isinstance(left, Call) and left.function in ("surv", "Surv")):
            return None
        shown = shorten(str(left))
        if len(left.parts) != 2:
            raise ModelError(
                f"{shown} must name a time and an event, as in surv(days, died). Late entry and "
                "interval censoring are not supported."
            )
        arguments = named_arguments(left, ("time", "event"))
        time, event = arguments["time"], arguments["event"]
        if not isinstance(time, Name):
            raise ModelError(f"The time in {shown} must be a column. Compute it as one first.")
        if not columns_in(event):
            raise ModelError(
                f"The event in {shown} must be a column, or a condition such as status == 2."
            )
        return cls(time.name, event)

    def resolved(self, column_of: Callable[[str], str]) -> Self:
        """Return it under the columns' own names."""
        return type(self)(column_of(self.time), check_expression(self.event, column_of))

    @property
    def event_columns(self) -> list[str]:
        """The columns that tell the event. The first stands as the study's response."""
        return list(dict.fromkeys(columns_in(self.event)))

    @property
    def columns(self) -> list[str]:
        """Every column that it reads, none of which may be a predictor."""
        return [self.time, *self.event_columns]
