"""How kernels are compiled and cached.

A kernel is a compiled function that Python calls. A routine is one that only kernels call. Both are
serial, release the GIL and allocate nothing, so the arrays that they work in are made by the plain
functions beside them. With NUMBA_DISABLE_JIT=1 they run as plain Python.

Some options and classes here are not in numba's manual. That is why setup.cfg names an upper
version of numba. docs/architecture.md says what each one saves.
"""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import config, types
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.sigutils import normalize_signature
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN_PYTHON = config.DISABLE_JIT  # type: ignore[attr-defined]

_OPTIONS: dict[str, Any] = {
    "nopython": True,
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
    """Compile a function that only kernels call. It is optimised and cached as part of them."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """A routine for the innermost loops, where passing its arguments would outweigh its work."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def by_class(routines: dict[type, Any]) -> Callable[..., Any]:
    """One of several routines, picked by the class of the first field of their first argument.

    Both are named tuples. A caller is compiled for each class it meets, with just its routine.
    """

    def chosen(*arguments: Any) -> Any:
        return routines[type(arguments[0][0])](*arguments)

    as_routine = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _Compiler}

    @overload(chosen, jit_options=cast(Any, as_routine), strict=False)
    def _compiled(*types: Any) -> Any:
        return routines[types[0][0].instance_class].py_func

    return chosen


def _jit(function: Any, **options: Any) -> Any:
    if _PLAIN_PYTHON:
        # Compiled arithmetic gives infinities and NaNs, and wraps integers, without a warning.
        return np.errstate(all="ignore")(function)
    return _Dispatcher(function, {}, options | _OPTIONS, _Compiler)


# --------------------------------------------------------------------------------------------------
# Compiling each line once.
#
# numba optimises a function and makes machine code of it, and then does both again inside each
# caller, and inside theirs. It also compiles a function anew for each constant that it is given.
# --------------------------------------------------------------------------------------------------


class _Dispatcher(CPUDispatcher):
    """It takes a constant argument as any other number."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Compiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        kind = _RoutineLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class _RoutineLibrary(JITCodeLibrary):
    """A routine's LLVM code, which waits for a kernel to take it in."""

    def finalize(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """Once finalized, numba asks this only to store a pointer in the machine code."""
        return self if self._finalized else self._codegen

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code."""

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0


class _KernelLibrary(JITCodeLibrary):
    """A kernel with all that it calls. Those are private to it, so LLVM may reshape them."""

    def finalize(self) -> None:
        module = self._final_module
        public = {function.name for function in module.functions if not function.is_declaration}
        # The linker drops what nothing calls yet, so callers go first.
        callees = TopologicalSorter(_callees(self)).static_order()
        for library in reversed([library for library in callees if library is not self]):
            module.link_in(library._get_module_for_linking(), preserve=True)
        self._linking_libraries = []
        for function in module.functions:
            if not function.is_declaration and function.name not in public:
                function.linkage = "internal"
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Without numba's first round, which is there to remove reference counting."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _callees(library: Any) -> dict[Any, list[Any]]:
    """The libraries that this one needs, and that they need in turn if they are routines."""
    needs = {library: library._linking_libraries}
    for other in dict.fromkeys(library._linking_libraries):
        if isinstance(other, _RoutineLibrary):
            needs |= _callees(other)
    return needs


# --------------------------------------------------------------------------------------------------
# The cache.
# --------------------------------------------------------------------------------------------------

# numba renews a cached kernel when its own file changes, but not when a routine or a constant in
# another does. It names the cache after the function, so the name carries a checksum of them all:
# the files that use this one, and those with constants that kernels read.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
_MARKS = (b"invcausal._linalg.jit", b"RANK_TOLERANCE =", b"POOLED, WITHIN, SEPARATE =")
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
        "invcausal is compiling code for this machine. That takes some seconds, and is done once."
    )
