"""The decorators that compile kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, liberties: set[str]) -> Function:
    # No kernel is called from C, so that entry need not be compiled.
    compiler = numba.njit(
        nogil=True, fastmath=liberties, error_model="numpy", no_cfunc_wrapper=True
    )
    compiled = compiler(function)
    # If Numba lacks a private name, or no folder is writable, each process compiles afresh.
    with suppress(ImportError, AttributeError, TypeError, RuntimeError):
        from outfold.solvers.kernels.disk_cache import keep_on_disk

        keep_on_disk(compiled)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk where possible.

    Sums may be reordered, so that they can use the vector units. NaN and infinity are kept.
    """
    return _compile(function, {"reassoc", "contract"})


def ordered_kernel(function: Function) -> Function:
    """Like ``kernel``, for arithmetic that depends on the order in which it is rounded."""
    return _compile(function, {"contract"})
