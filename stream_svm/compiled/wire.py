"""Reading MessagePack in compiled code. The bytes are msgspec's own, so they are well formed."""

from typing import Any

import numpy as np
from msgspec import msgpack

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled

NULL, BOOLEAN, INTEGER, UNSIGNED, FLOAT, STRING, LIST, MAP, OPAQUE = range(9)
"""The types of item that `read_item` tells apart."""
NIL, FIXMAP, FIXARRAY, FIXSTR, ARRAY32 = 0xC0, 0x80, 0x90, 0xA0, 0xDD
"""First bytes, by their names in MessagePack's specification. A FIX tag adds its size to this."""


def decode_items(data: bytes | memoryview, count: int) -> list[Any]:
    """The Python values of `count` items that lie end to end."""
    items: list[Any] = msgpack.decode(bytes([ARRAY32]) + count.to_bytes(4) + data)
    return items


@compiled
def _unsigned(data: Bytes, at: int, width: int) -> int:
    value = 0
    for i in range(width):
        value = (value << 8) | data[np.uint64(at + i)]
    return value


@compiled
def read_item(data: Bytes, at: int) -> tuple[int, int, int]:
    """Return an item's type, its payload, and where reading goes on.

    The payload is an integer's value, a float's bits, a container's count of members, or a
    string's length. A string's bytes end where reading goes on.
    """
    tag = np.int64(data[np.uint64(at)]).item()
    at += 1
    if 0xA0 <= tag < 0xC0:
        return STRING, tag - 0xA0, at + tag - 0xA0
    if tag == 0xCB:
        return FLOAT, _unsigned(data, at, 8), at + 8
    if tag < 0x80:
        return INTEGER, tag, at
    if tag < 0xA0:
        return (MAP if tag < 0x90 else LIST), tag & 15, at
    if tag >= 0xE0:
        return INTEGER, tag - 256, at
    return _read_rarer_item(data, tag, at)


@compiled
def _read_rarer_item(data: Bytes, tag: int, at: int) -> tuple[int, int, int]:
    if tag <= 0xC3:
        return (NULL if tag == 0xC0 else BOOLEAN), tag & 1, at
    if 0xD4 <= tag <= 0xD8:
        return OPAQUE, 0, at + 1 + (1 << (tag - 0xD4))
    if tag >= 0xDC:
        kind, width = (LIST if tag < 0xDE else MAP), 2 << (tag & 1)
    elif tag >= 0xD9:
        kind, width = STRING, 1 << (tag - 0xD9)
    elif tag >= 0xCC:
        kind, width = INTEGER, 1 << (tag & 3)
    else:
        kind, width = OPAQUE, 1 << ((tag - 0xC4) % 3)
    payload = _unsigned(data, at, width)
    at += width
    if kind == STRING:
        at += payload
    elif kind == OPAQUE:
        at += payload + (tag >= 0xC7)
    elif kind == INTEGER and tag >= 0xD0:
        payload = (payload << (64 - 8 * width)) >> (64 - 8 * width)
    elif payload < 0:
        kind = UNSIGNED
    return kind, payload, at


@compiled
def as_number(kind: int, payload: int) -> float:
    """The value of a boolean, an integer or a float."""
    if kind == FLOAT:
        return np.int64(payload).view(np.float64)
    return np.float64(np.uint64(payload)) if kind == UNSIGNED else float(payload)


@compiled
def skip_item(data: Bytes, at: int) -> int:
    """Return where an item ends, with all that is nested in it."""
    left = 1
    while left:
        kind, payload, at = read_item(data, at)
        left += (payload if kind == LIST else 2 * payload if kind == MAP else 0) - 1
    return at
