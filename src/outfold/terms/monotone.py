"""Keeping the promise of ``monotone=``, which another term of the same column would break."""

from collections.abc import Sequence

from outfold.errors import ModelError
from outfold.terms.functions import basis_of, options_of
from outfold.terms.nodes import Call, Node, columns_in
from outfold.terms.typed_nodes import Multiplier


def with_monotone_kept(terms: Sequence[tuple[Node, ...]]) -> list[tuple[Node, ...]]:
    """Return the terms without any line that a monotone curve includes, and refuse other rivals.

    In ``x + s(x, monotone=increasing)`` the line would be free to fall.
    """
    kept = list(terms)
    for term in terms:
        for curve in (part for part in term if isinstance(part, Call) and _direction(part)):
            argument = curve.parts[0]
            # With a number as ``by``, what is monotone is the coefficient of that number.
            multipliers = [part for part in curve.parts if isinstance(part, Multiplier)]
            columns = {name for part in (argument, *multipliers) for name in columns_in(part)}
            if curve.function == "s" and len(term) == 1 and not multipliers:
                kept = [other for other in kept if other != (argument,)]
            for other in kept:
                if other != term and _can_turn(other, curve, columns):
                    rival = ":".join(map(str, other))
                    raise ModelError(
                        f"{rival} could undo the direction that {curve} asks for. Remove that "
                        "term, or remove monotone."
                    )
    return kept


def _direction(variable: Node) -> str | None:
    """Return what a variable's ``monotone`` is set to, if it is on."""
    if not (isinstance(variable, Call) and basis_of(variable)):
        return None
    word = str(options_of(variable).get("monotone", False)).lower()
    return None if word == "false" else word


def _can_turn(term: tuple[Node, ...], curve: Node, columns: set[str]) -> bool:
    """Return whether a term reads all the ``columns``, other than as the curve itself does."""
    free = (
        variable
        for variable in term
        if not (isinstance(variable, Call) and variable.function == "offset")
        and (_direction(variable), variable.children[:1]) != (_direction(curve), curve.children[:1])
    )
    return bool(columns) and columns <= {name for part in free for name in columns_in(part)}
