"""Catching the warnings of one thread's work, while other threads keep theirs."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from outfold.errors import shorten

_caught = ContextVar[list[str] | None]("caught", default=None)
_lock = threading.Lock()
_users = 0
_saved_hook: Any = None
_saved_filters: list[Any] = []
_IGNORED = (DeprecationWarning, PendingDeprecationWarning, ResourceWarning)
_OF_A_RACE = "`sklearn.utils.parallel.delayed` should be used"  # Said when threads share filters.


class _WhileCatching(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _caught.get() is not None


class _Caught(Warning, metaclass=_WhileCatching):
    """A category that every warning belongs to, but only in a thread that is catching."""


def _show(message: Any, category: type[Warning], *rest: Any, **keywords: Any) -> None:
    if (caught := _caught.get()) is None:
        _saved_hook(message, category, *rest, **keywords)
    elif not issubclass(category, _IGNORED) and _OF_A_RACE not in str(message):
        caught.append(shorten(" ".join(str(message).split()), 300))


@contextmanager
def filters_restored() -> Iterator[None]:
    """Put the process's warning filters back once the last thread has left.

    Other libraries save and restore them without a lock, which threads would leave in disarray.
    """
    global _users, _saved_hook, _saved_filters
    with _lock:
        if not _users:
            _saved_filters = list(warnings.filters)
        if warnings.showwarning is not _show:
            _saved_hook, warnings.showwarning = warnings.showwarning, _show
        warnings.simplefilter("always", _Caught)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                warnings.showwarning, warnings.filters = _saved_hook, _saved_filters


@contextmanager
def caught_warnings() -> Iterator[list[str]]:
    """Yield the list to which this thread's warnings go, whatever the filters say."""
    caught: list[str] = []
    token = _caught.set(caught)
    try:
        with filters_restored():
            yield caught
    finally:
        _caught.reset(token)
