"""The decorators that turn functions into machine code.

No compiled function allocates: all of them work in arrays that Python made. That lets numba's
reference counting be switched off, which would otherwise cost more than the arithmetic.
There is no fast-math, so a result depends on its inputs alone.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.types.misc import unliteral

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[1]
_CALLEES = ("limits.py", "compiled/*.py", "features/*.py", "model/**/*.py")


@cache
def _stamp(package: str) -> bytes:
    """A hash of all the source that a package's compiled functions can depend on."""
    paths = {path for pattern in (*_CALLEES, f"{package}/**/*.py") for path in _ROOT.glob(pattern)}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).digest()


def compiled(function: F) -> F:
    """Compile a function that only other compiled functions call. It is inlined into them."""
    dispatcher = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    # Left alone, numba compiles a function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return cast(F, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache of machine code, with two changes.

    It is stamped with its callees' source too, where numba's own watches only the function's
    file and would serve stale code after a change to a callee. And loading does not first import
    the whole compiler, which takes longer than all the rest of a start.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(function.__module__.split(".")[1])

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


def entry_point(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = njit(**_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)
