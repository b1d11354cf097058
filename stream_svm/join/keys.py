"""Keys: an id's text, hashed to 128 bits. They are stored, so the hash must never change.

It is SipHash-2-4 under the key of its published test vectors. An integer's text is its digits.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Bytes, Flags, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.wire import INTEGER, NULL, STRING, read_item

Keys = NDArray[np.uint64]
"""Two words for each id."""
Key = tuple[np.uint64, np.uint64]
_Sip = tuple[np.uint64, np.uint64, np.uint64, np.uint64]

_ROOM_FOR_DIGITS = bytes(20)
_K0, _K1 = 0x0706050403020100, 0x0F0E0D0C0B0A0908
_V0, _V1 = np.uint64(_K0 ^ 0x736F6D6570736575), np.uint64(_K1 ^ 0x646F72616E646F6D ^ 0xEE)
_V2, _V3 = np.uint64(_K0 ^ 0x6C7967656E657261), np.uint64(_K1 ^ 0x7465646279746573)
_MINUS, _ZERO = b"-0"


def keys_of(ids: Sequence[str | int | None]) -> tuple[Keys, Flags]:
    """Each id's key, and whether there is an id."""
    data = bytearray(msgspec.msgpack.encode(ids)) + _ROOM_FOR_DIGITS
    keys, present = np.zeros((len(ids), 2), np.uint64), np.empty(len(ids), np.bool_)
    _hash_all(np.frombuffer(data, np.uint8), keys, present)
    return keys, present


def place_keys(topics: Ints, partitions: Ints, offsets: Ints) -> Keys:
    """Keys for records that have no id, and so are known by where they are."""
    source = topics << 32 | partitions
    return np.column_stack([offsets + source * 0x9E3779B97F4A7C1, source]).view(np.uint64)


@entry_point
def _hash_all(data: Bytes, keys: Keys, present: Flags) -> None:
    _, count, at = read_item(data, 0)
    for i in range(count):
        kind, payload, at = read_item(data, at)
        present[i] = kind != NULL
        if kind == STRING:
            start, end = at - payload, at
        else:
            start, end = _write_digits(data, payload, kind == INTEGER and payload < 0), len(data)
        keys[i, 0], keys[i, 1] = _siphash(data, start, end)


@compiled
def _write_digits(data: Bytes, bits: int, negative: bool) -> int:
    """Writes an integer's digits at the end of `data`, and returns where they start."""
    rest, ten, at = np.uint64(-bits if negative else bits), np.uint64(10), len(data)
    while rest or at == len(data):
        at -= 1
        data[at] = np.uint64(_ZERO) + rest % ten
        rest //= ten
    if negative:
        at -= 1
        data[at] = _MINUS
    return at


@compiled
def _siphash(data: Bytes, start: int, end: int) -> Key:
    v0, v1, v2, v3 = _V0, _V1, _V2, _V3
    for at in range(start, end + 1, 8):
        word = np.uint64((end - start) << 56 if end - at < 8 else 0)
        for i in range(min(8, end - at)):
            word |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
        v0, v1, v2, v3 = _rounds((v0, v1, v2, v3 ^ word), 2)
        v0 ^= word
    v0, v1, v2, v3 = _rounds((v0, v1, v2 ^ np.uint64(0xEE), v3), 4)
    low = v0 ^ v1 ^ v2 ^ v3
    v0, v1, v2, v3 = _rounds((v0, v1 ^ np.uint64(0xDD), v2, v3), 4)
    return low, v0 ^ v1 ^ v2 ^ v3


@compiled
def _rounds(state: _Sip, count: int) -> _Sip:
    v0, v1, v2, v3 = state
    for _ in range(count):
        v0, v2 = v0 + v1, v2 + v3
        v1, v3 = _rotate(v1, 13) ^ v0, _rotate(v3, 16) ^ v2
        v0, v2 = _rotate(v0, 32) + v3, v2 + v1
        v1, v3 = _rotate(v1, 17) ^ v2, _rotate(v3, 21) ^ v0
        v2 = _rotate(v2, 32)
    return v0, v1, v2, v3


@compiled
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))
