"""The decorators for compiled kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, liberties: set[str]) -> Function:
    options: dict[str, Any] = {"nogil": True, "fastmath": liberties, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk where possible.

    Sums may be reordered, so that they can use the vector units. NaN and infinity are kept.
    """
    return _compile(function, {"reassoc", "contract"})


def ordered_kernel(function: Function) -> Function:
    """Like ``kernel``, for arithmetic that depends on the order in which it is rounded."""
    return _compile(function, {"contract"})
