"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered so that they vectorise. Infinities and NaNs keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    # No reference counting: it costs more than the arithmetic wherever a tuple of arrays is
    # passed or a row is sliced. The price is that a kernel cannot allocate.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    return cast(Function, njit(cache=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only other kernels call. It is cached as part of them."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A routine for the innermost loops, where passing its arguments would outweigh its work."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def spliced(function: Function) -> Function:
    """A routine with one caller. Compiled as part of it, its callees are optimised once less."""
    return cast(Function, njit(inline="always", no_cpython_wrapper=True, **_OPTIONS)(function))
