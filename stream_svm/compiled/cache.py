"""Keeps machine code on disk, so that only a first start compiles."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, config

logger = logging.getLogger(__name__)

_ROOT = Path(__file__).parents[1]
_CALLEES = ("limits.py", "compiled/*.py", "features/*.py", "model/**/*.py")


@cache
def _stamp(package: str) -> str:
    """A hash of all the source that a package's compiled functions can depend on."""
    paths = {path for pattern in (*_CALLEES, f"{package}/**/*.py") for path in _ROOT.glob(pattern)}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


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


class Cache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache of machine code, with three changes.

    It is stamped with its callees' source too, where numba's own watches only the function's
    file and would serve stale code after a change to a callee. Loading does not first import
    the whole compiler, which takes longer than all the rest of a start. And a folder that cannot
    be used costs only the time to compile.
    """

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stamp = _stamp(function.__module__.split(".")[1])

    def _select_file(self, signature: Any) -> None:
        """Give each version of the code files of its own.

        Otherwise two processes that compile for different models could overwrite each other's,
        and reading an index from other source would import types that no longer exist.
        """
        version = f"{self._stamp} {signature} {bool(config.BOUNDSCHECK)}"
        name = f"{self._impl.filename_base}.{hashlib.sha256(version.encode()).hexdigest()[:16]}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, self._stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._select_file(signature)
        with suppress(OSError):
            if (loaded := self._load_overload(signature, context)) is not None:
                return loaded
        _say_once("Compiling to machine code, which takes some seconds. Later starts reuse it.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._select_file(signature)
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _say_once(
                "The machine code cannot be saved, so every start will compile it. "
                "Set NUMBA_CACHE_DIR to a writable folder."
            )
