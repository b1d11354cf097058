"""Values read against their type: numbers as categories, and strings as numbers."""

import math

import numpy as np
from numba import types

from stream_svm.compiled import wire
from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled
from stream_svm.features.tokens import (
    MAX_NAME_BYTES,
    Name,
    append_byte,
    append_bytes,
    append_digits,
)

strtod = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))
_FALSE_TRUE = np.frombuffer(b"falsetrue", np.uint8)
_LONGEST_NUMBER = 128


@compiled
def append_scalar(path: Bytes, name: Name, kind: int, payload: int) -> Name:
    """Write a boolean or a finite number as JSON would, so that 7, 7.0 and "7" are one name."""
    if kind == wire.BOOLEAN:
        return append_bytes(path, name, _FALSE_TRUE, 5 * payload, 5 + 4 * payload)
    number = wire.as_number(kind, payload)
    if number < 0:
        name = append_byte(path, name, ord("-"))
    digits, decimals = np.uint64(abs(payload) if kind == wire.INTEGER else payload), 0
    if kind == wire.FLOAT:
        size, unit = abs(number), 1.0
        while decimals < 18 and np.rint(size * unit) / unit != size:
            unit, decimals = unit * 10, decimals + 1
        if size * unit < 2.0**63 and decimals < 18:
            digits = np.uint64(np.rint(size * unit))
        else:  # It has no short decimal form, so its bits name it.
            name, decimals = append_byte(path, name, ord("#")), 0
    return append_digits(path, name, digits, decimals)


@compiled
def parse_number(path: Bytes, data: Bytes, start: int, end: int) -> tuple[bool, float]:
    """Read a string as a number with the C library. A blank one is missing, which is NaN.

    The half of `path` that no name reaches holds strtod's end pointer and its input.
    """
    while start < end and data[end - 1] <= ord(" "):
        end -= 1
    if start == end or end - start > _LONGEST_NUMBER:
        return start == end, math.nan
    pointer, text = MAX_NAME_BYTES + 8, MAX_NAME_BYTES + 16
    for i in range(end - start):
        path[text + i] = data[start + i]
    path[text + end - start] = 0
    address = np.int64(path.ctypes.data)
    number = strtod(np.uintp(address + text), np.uintp(address + pointer))
    # The input is under 256 bytes long, so the pointer's low byte tells where parsing stopped.
    return path[pointer] == (address + text + end - start) & 255, number
