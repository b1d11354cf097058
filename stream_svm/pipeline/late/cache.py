"""Makes the cache of machine code watch this package's source as well as the model's."""

import hashlib
from pathlib import Path
from typing import Any

from stream_svm.compiled import jit as compiled

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()


def entry_point(function: compiled.F) -> compiled.F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher: Any = compiled.entry_point(function)
    dispatcher._cache._cache_file._source_stamp += _STAMP
    return dispatcher  # type: ignore[no-any-return]
