"""Puts a batch's JSON objects in one buffer, so that msgspec reads them all in one call."""

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import entry_point
from stream_svm.compiled.strings import ByteStrings
from stream_svm.compiled.vectors import copy_bytes

_OPEN, _CLOSE, _NEWLINE = b"{}\n"


def object_lines(values: ByteStrings) -> memoryview | None:
    """The values with a newline after each. None unless each starts and ends with a brace.

    No JSON goes on through "}", a newline and "{". So if the lines parse, no object spans two
    values, and if there are as many objects as values, each value is one object.
    """
    lines = np.empty(values.sizes.sum() + 2 * len(values), np.uint8)
    size = _join(values.data, values.starts, values.sizes, lines)
    return lines.data[:size] if size else None


@entry_point
def _join(data: Bytes, starts: Ints, sizes: Ints, lines: Bytes) -> int:
    at = 0
    for i, size in enumerate(sizes):
        if size < 2 or data[starts[i]] != _OPEN or data[starts[i] + size - 1] != _CLOSE:
            return 0
        copy_bytes(lines, at, data, starts[i], size)
        lines[at + size] = _NEWLINE
        at += size + 1
    return at
