"""The settings that boost and lightgbm share. Each function removes those that it reads."""

from dataclasses import replace
from typing import Any

from outfold.data.names import Names
from outfold.errors import ModelError, list_some, shorten
from outfold.estimators.boosting import USUAL_ROUNDS, Stopping
from outfold.options.checks import real_number, texts, whole_number, yes_or_no
from outfold.terms.formula import Formula
from outfold.terms.nodes import Name, Node, columns_in


def read_rounds(
    options: dict[str, Any], rounds_name: str, patience_name: str
) -> tuple[int | None, Stopping | None]:
    """Return the number of rounds, if it is fixed or capped, and how to stop early, if at all."""
    rounds = options.pop(rounds_name, None)
    if rounds is not None:
        rounds = whole_number(rounds, rounds_name, 1)
    asked = options.pop("early_stopping", None)
    patience = options.pop(patience_name, None)
    share = options.pop("validation_fraction", None)
    if asked is None:
        # In LightGBM, a patience is how early stopping is asked for.
        stops = rounds is None or (patience is not None and patience_name.startswith("early"))
    else:
        stops = asked == "auto" or yes_or_no(asked, "early_stopping")
    if not stops:
        return rounds or USUAL_ROUNDS, None
    stopping = Stopping()
    if patience is not None:
        stopping = replace(stopping, patience=whole_number(patience, patience_name, 1))
    if share is not None:
        stopping = replace(stopping, share=real_number(share, "validation_fraction", 1e-6))
    return rounds, stopping


def read_directions(options: dict[str, Any], formula: Formula, names: Names) -> dict[str, int]:
    """Return 1 for each term that is named as increasing, and -1 for each named as decreasing."""
    directions, monotone = dict[str, int](), list[Node]()
    for option, sign in (("increasing", 1), ("decreasing", -1)):
        listed = options.pop(option)
        for text in () if listed is None else texts(listed, option):
            variable = _find_term(str(text), option, formula, names)
            if directions.setdefault(variable.label, sign) != sign:
                raise ModelError(
                    f"{variable.label!r} is named as both increasing and decreasing. Remove one."
                )
            monotone.append(variable)
    for variable in monotone:
        _require_no_other_term(variable, formula, directions)
    return directions


def _find_term(text: str, option: str, formula: Formula, names: Names) -> Node:
    single = {term[0].label: term[0] for term in formula.terms if len(term) == 1}
    if (variable := single.get(names.find(text) or text)) is None:
        raise ModelError(
            f"{option} names {shorten(text)!r}, which is not a term of the formula. "
            f"Name one of {list_some(single, 12)}."
        )
    return variable


def _require_no_other_term(variable: Node, formula: Formula, directions: dict[str, int]) -> None:
    """Refuse a monotone column that also enters a free term, through which it could turn back."""
    if not isinstance(variable, Name):
        return
    for term, label in zip(formula.terms, formula.labels, strict=True):
        reads_it = any(variable.name in columns_in(other) for other in term)
        if reads_it and label not in directions:
            raise ModelError(
                f"{variable.name!r} cannot be kept monotone while it is also in {label}. "
                "Remove that term: the trees find curves and interactions themselves."
            )
