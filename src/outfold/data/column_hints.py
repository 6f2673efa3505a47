"""What a column's name says about it. Names nominate columns; the values decide."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

Hint: TypeAlias = Literal["entity", "id", "factor", "time", "attribute", "fold", "none"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ENTITIES = _words(
    "policy pol policyholder insured customer cust client patient subject participant person "
    "individual member user account household employee student borrower applicant loan contract "
    "claimant driver firm company store shop device machine animal player respondent entity"
)
_IDS = _words("id uid uuid guid pid rowid identifier key vin ssn mrn")
_NUMBERINGS = _IDS | _words("no nr num number code ref name")
_FACTORS = _words(
    "postcode postal post zip zipcode region state county district city town area zone territory "
    "country province municipality commune brand make type class category band occupation industry"
)
_MAY_BE_SIZES = _words("area band class")
_ROW_NUMBERS = _words("row rowname rownames index idx order obs observation record serial unnamed")
_TIMES = _words(
    "date datetime timestamp time year yr quarter qtr month yearmonth yyyymm week day period wave"
)
# A birthday orders people, and a duration or a day of the week orders nothing.
_ORIGINS = _words("birth birthdate birthday born dob built build construction manufacture founded")
_SPANS = _words(
    "age of per since to in at on duration term tenure spent wait waiting response reaction "
    "survival lead full part"
)
_OUTCOMES = _words(
    "outcome result target final after post settled settlement paid incurred reserve recovered"
)
_FORESIGHT = _words(
    "prior previous prev last lag lagged past before pre baseline initial expected predicted pred "
    "forecast true"
)
_NO_EVENT = _words(
    "censor censored cens cnsr alive living live lived survived survivor surviving survival free "
    "active ongoing working running no not non none"
)
_LONGEST_NAME = 200  # Bounds the characters that are searched for words.
_SHORT_NAME = 2  # A response such as y is a part of too many other names.
_WORD = re.compile(r"[A-Z]{2,}(?=[A-Z][a-z]{2})|[A-Z]{2,}|[A-Z]?[a-z]+|[A-Z]")


def _split(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[:_LONGEST_NAME])]


def mentions(name: str, *words: str) -> bool:
    """Return whether any of the words occurs in a column's name, even inside a longer one.

    >>> mentions("futime", "time", "day")
    True
    """
    return any(word in name.lower() for word in words)


def names_an_outcome(name: str, response: str) -> bool:
    """Return whether a column is named after an outcome or the response, and not an earlier one.

    >>> [names_an_outcome(n, "cost") for n in ("log_cost", "reserve", "cost_last_year", "size")]
    [True, True, False, False]
    """
    words, response_words = set(_split(name)), set(_split(response))
    repeats_it = len(response) > _SHORT_NAME and response_words < words
    return (repeats_it or not _OUTCOMES.isdisjoint(words)) and _FORESIGHT.isdisjoint(words)


def says_no_event(text: str) -> bool:
    """Return whether a label, or a flag's name, says that follow-up ended without the event.

    >>> [says_no_event(text) for text in ("Survived", "no relapse", "CNSR", "died", "uncensored")]
    [True, True, True, False, False]
    """
    return not _NO_EVENT.isdisjoint(_split(text))


def names_row_numbers(name: str) -> bool:
    """Return whether a column is named as the numbers of a table's rows are.

    >>> [names_row_numbers(name) for name in ("Unnamed: 0", "row_no", "price_index")]
    [True, True, False]
    """
    words = set(_split(name)) - _NUMBERINGS - {"names"}
    return bool(words) and words <= _ROW_NUMBERS


def names_a_code(name: str) -> bool:
    """Return whether a column is named as a factor, so that its numbers would be only labels.

    >>> [names_a_code(name) for name in ("state", "StoreID", "area", "county_income")]
    [True, True, False, False]
    """
    words = _split(name)
    if words[-1:] in (["id"], ["code"]):
        return True
    return len(words) == 1 and words[0] in _FACTORS - _MAY_BE_SIZES


@lru_cache(maxsize=4096)
def hint_of(name: str) -> Hint:
    """Return what the name suggests.

    >>> [hint_of(n) for n in ("PolicyNum", "IDpol", "policy_year", "region_id", "birth_date")]
    ['entity', 'entity', 'time', 'factor', 'attribute']
    """
    words = _split(name)
    if len(words) == 1 and words[0].endswith("id") and words[0][:-2] in _ENTITIES:
        return "entity"
    if {"fold", "folds", "split"}.intersection(words):
        return "fold"
    if _ORIGINS.intersection(words):
        return "attribute"
    if _TIMES.intersection(words):
        return "attribute" if _SPANS.intersection(words) and "date" not in words else "time"
    if _FACTORS.intersection(words):
        return "factor"
    if _ENTITIES.intersection(words) and (_ENTITIES | _NUMBERINGS).issuperset(words):
        return "entity"
    return "id" if _IDS.intersection(words) else "none"
