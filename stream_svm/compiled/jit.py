"""The decorators that turn functions into machine code.

No compiled function allocates: all of them work in arrays that Python made. That lets numba's
reference counting be switched off, which would otherwise cost more than the arithmetic.
There is no fast-math, so a result depends on its inputs alone.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import caching
from numba.core.types.misc import unliteral

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[1]
_CALLEES = ("limits.py", "compiled/*.py", "features/*.py", "model/**/*.py")


@cache
def _stamp(package: str) -> str:
    """A hash of all the source that a package's compiled functions can depend on."""
    paths = {path for pattern in (*_CALLEES, f"{package}/**/*.py") for path in _ROOT.glob(pattern)}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


def compiled(function: F) -> F:
    """Compile a function that only other compiled functions call. It is inlined into them."""
    dispatcher = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    # Left alone, numba compiles a function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return cast(F, dispatcher)


def _read_only(locator: type) -> type:
    """The same cache folder, without numba's demand that it be writable."""
    return type(locator.__name__, (locator,), {"ensure_cache_path": lambda _: None})


class _Folders(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """The first folder that can be written to, or else one that may at least be read."""

    _locator_classes = (
        *caching.CompileResultCacheImpl._locator_classes,
        _read_only(caching.UserProvidedCacheLocator),
        _read_only(caching.InTreeCacheLocator),
    )


@cache
def _say_once(message: str) -> None:
    logger.info(message)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache of machine code, with three changes.

    It is stamped with its callees' source too, where numba's own watches only the function's
    file and would serve stale code after a change to a callee. Loading does not first import
    the whole compiler, which takes longer than all the rest of a start. And a folder that cannot
    be used costs only the time to compile.
    """

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # In the name, because reading another version's index would import that version's types.
        stamp = _stamp(function.__module__.split(".")[1])
        name = f"{self._impl.filename_base}.{stamp}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            if (loaded := self._load_overload(signature, context)) is not None:
                return loaded
        _say_once("Compiling to machine code, which can take a minute. Later starts reuse it.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _say_once(
                "The machine code cannot be saved, so every start will compile it. "
                "Set NUMBA_CACHE_DIR to a writable folder."
            )


def entry_point(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = njit(**_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)
