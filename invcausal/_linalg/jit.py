"""How kernels are compiled.

Kernels are serial, release the GIL and allocate nothing. The tuples of arrays that they work in
are made by the plain functions beside them.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# numba compiles a routine anew for each constant that it is given, unless wrapped in this.
plain = cast(Callable[[int], int], np.int64)

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered so that they vectorise. Infinities and NaNs keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    # No reference counting: it costs more than the arithmetic wherever a tuple of arrays is
    # passed or a row is sliced. The price is that a kernel cannot allocate.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}

# numba renews a cached kernel when its own file changes, but not when a routine or a constant in
# another does. It names the cache after the function, so the name carries a checksum of them all:
# the files that use this one, and the moments' constants.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_MARKS = (b"invcausal._linalg.jit", b"RANK_TOLERANCE =")
_CHECKSUM = zlib.crc32(b"".join(text for text in _SOURCES if any(m in text for m in _MARKS)))


def _jit(function: Any, **options: Any) -> Any:
    return njit(**options | _OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = _jit(function)
    with suppress(RuntimeError):  # numba's word that no folder is writable
        compiled.enable_caching()
    return compiled


def routine(function: Function) -> Function:
    """Compile a function that only other kernels call. It is cached as part of them."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """A routine for the innermost loops, where passing its arguments would outweigh its work."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def spliced(function: Function) -> Function:
    """A routine with one caller. Compiled as part of it, its callees are optimised once less."""
    return _jit(function, no_cpython_wrapper=True, inline="always")
