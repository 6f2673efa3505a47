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
from outfold.base.threads import one_blas_thread

FEWEST_ROWS = 20  # In fewer, a pattern cannot be told from chance.


@one_blas_thread()
def find_signs(search: Search) -> list[LeakSign]:
    """Return the signs of leaks: in columns first, then in the folds."""
    if len(search.data) < FEWEST_ROWS or not search.names:
        return []
    with np.errstate(all="ignore"):  # Unused columns may hold any number; NaN passes no test.
        signs = recent_responses(search)
        lagged = _leaky_columns(signs)
        signs += [sign for sign in response_proxies(search) if sign.columns[0] not in lagged]
        signs += response_encodings(search, _leaky_columns(signs))
        signs += indirect_proxies(search, _leaky_columns(signs))
        leaky = _leaky_columns(signs)
        repeats = _groups_before_copies(duplicate_rows(search), repeated_groups(search, leaky))
        return signs + repeats + time_order(search, leaky)


def _groups_before_copies(copies: list[LeakSign], groups: list[LeakSign]) -> list[LeakSign]:
    """Return both kinds of sign, or only the group's where it explains the copies.

    An entity's rows may be equal without being copies, if its response is coarse and steady.
    """
    if copies and groups:
        (copy,), (group,) = copies, groups
        if copy.strength == "clear" and group.columns[0] in copy.columns:
            return [replace(group, strength="clear")]
    return copies + groups


def _leaky_columns(signs: list[LeakSign]) -> set[str]:
    return {name for sign in signs if sign.strength != "undecided" for name in sign.columns}
