"""The decorators that turn this package's functions into machine code.

No compiled function allocates: all of them work in arrays that Python made. That lets numba's
reference counting be switched off, which would otherwise cost more than the arithmetic.
There is no fast-math, so a result depends on its inputs alone.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.rglob("*.py")), _HERE.parent / "limits.py"]
_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()


def compiled(function: F) -> F:
    """Compile a function that only other compiled functions call. It is inlined into them."""
    return cast(F, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def entry_point(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk.

    numba's own `cache=True` watches only the function's file, and would serve stale code after
    a change to a callee. This cache is stamped with the whole package's source.
    """
    dispatcher = njit(**_OPTIONS)(function)
    dispatcher._cache = FunctionCache(function)
    dispatcher._cache._cache_file._source_stamp = _STAMP
    return cast(F, dispatcher)
