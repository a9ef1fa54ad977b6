"""How kernels are compiled.

Kernels are serial, release the GIL and allocate nothing. The tuples of arrays that they work in
are made by the plain functions beside them. With NUMBA_DISABLE_JIT=1 they run as plain Python.

Some options here, and the class of the cache, are not in numba's manual. That is why setup.cfg
names an upper version of numba.
"""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.sigutils import normalize_signature
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# numba compiles a routine anew for each constant that it is given, unless wrapped in this.
plain = cast(Callable[[int], int], np.int64)

_PLAIN_PYTHON = config.DISABLE_JIT  # type: ignore[attr-defined]

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered so that they vectorise. Infinities and NaNs keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
    # No reference counting: it costs more than the arithmetic wherever a tuple of arrays is
    # passed or a row is sliced. The price is that a kernel cannot allocate.
    "_nrt": False,
    # Wrappers that nothing calls, this one and a routine's for Python, only slow compilation.
    "no_cfunc_wrapper": True,
}

# numba renews a cached kernel when its own file changes, but not when a routine or a constant in
# another does. It names the cache after the function, so the name carries a checksum of them all:
# the files that use this one, and the moments' constants.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_MARKS = (b"invcausal._linalg.jit", b"RANK_TOLERANCE =")
_CHECKSUM = zlib.crc32(b"".join(text for text in _SOURCES if any(m in text for m in _MARKS)))


class _Cache(FunctionCache):
    """numba's cache of one kernel. A damaged file counts as a miss, and a miss is announced."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        # Before 0.68 the stamp is the source's time, which installing resets.
        self._cache_file._source_stamp = _CHECKSUM

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Unpickling a damaged file can raise anything.
        try:
            found = super().load_overload(sig, target_context)
            # The index is written before the data, so an entry may hold another signature's code.
            if found is not None and found.signature.args == normalize_signature(sig)[0]:
                return found
        except Exception:
            with suppress(OSError):
                self.flush()  # or saving would stumble on the same index
        _announce()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(sig, data)


class _NoCache(NullCache):
    """For when no folder is writable."""

    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce()


@cache  # once in a process
def _announce() -> None:
    logging.getLogger("invcausal").warning(
        "invcausal is compiling code for this machine. That can take a minute, and is done once."
    )


def _jit(function: Any, **options: Any) -> Any:
    if _PLAIN_PYTHON:
        # Compiled arithmetic gives infinities and NaNs, and wraps integers, without a warning.
        return np.errstate(all="ignore")(function)
    return njit(**options | _OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    if _PLAIN_PYTHON:
        return _jit(function)
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = _jit(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:  # numba's word that no folder is writable
        compiled._cache = _NoCache()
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


def by_class(routines: dict[type, Any]) -> Callable[..., Any]:
    """One of several routines, picked by the class of the first field of their first argument.

    Both are named tuples. A caller is compiled for each class it meets, with just its routine.
    """

    def chosen(*arguments: Any) -> Any:
        return routines[type(arguments[0][0])](*arguments)

    @overload(chosen, jit_options=cast(Any, _OPTIONS), strict=False)
    def _compiled(*types: Any) -> Any:
        return routines[types[0][0].instance_class].py_func

    return chosen
