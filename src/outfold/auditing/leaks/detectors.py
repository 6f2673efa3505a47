"""All the detectors, in the order in which one leak can mask another."""

from dataclasses import replace

import numpy as np

from outfold.auditing.leaks.drift import time_order
from outfold.auditing.leaks.encodings import response_encodings
from outfold.auditing.leaks.indirect_proxies import indirect_proxies
from outfold.auditing.leaks.proxies import response_proxies
from outfold.auditing.leaks.recent_responses import recent_responses
from outfold.auditing.leaks.repeated_records import duplicate_rows, repeated_groups
from outfold.auditing.leaks.sample import LeakSign, Search

FEWEST_ROWS = 20


def find_signs(search: Search) -> list[LeakSign]:
    """Return the signs of leaks: in columns first, then in the folds."""
    if len(search.data) < FEWEST_ROWS or not search.names:
        return []
    with np.errstate(all="ignore"):  # Unused columns may hold any number; NaN passes no test.
        signs = recent_responses(search)
        lagged = _columns(signs)
        signs += [sign for sign in response_proxies(search) if sign.columns[0] not in lagged]
        signs += response_encodings(search, _columns(signs))
        if search.budget.thorough:
            signs += indirect_proxies(search, _columns(signs))
        leaky = _columns(signs)
        repeats = _groups_before_copies(duplicate_rows(search), repeated_groups(search, leaky))
        return signs + repeats + time_order(search, leaky)


def _groups_before_copies(copies: list[LeakSign], groups: list[LeakSign]) -> list[LeakSign]:
    """An entity's rows may be equal without being copies, if its response is coarse and steady."""
    if copies and groups:
        (copy,), (group,) = copies, groups
        if copy.strength == "clear" and group.columns[0] in copy.columns:
            return [replace(group, strength="clear")]
    return copies + groups


def _columns(signs: list[LeakSign]) -> set[str]:
    return {name for sign in signs if sign.strength != "undecided" for name in sign.columns}
