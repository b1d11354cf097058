"""Tokens: an example's features, each with a name, that name's 64-bit hash, and a value.

Names are appended piece by piece to `Tokens.path` and hashed on the way (FNV-1a), so a nested
{"a": {"b": 1}} and a flat {"a.b": 1} are the same token. The hash covers the whole name; only
the first MAX_NAME_BYTES of it are kept.
"""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Bytes, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import BLOCK_BYTES, copy_block
from stream_svm.limits import MAX_FEATURES_PER_EXAMPLE, MAX_NESTING

Name = tuple[np.uint64, int]
"""The hash of the bytes appended so far, and how many of them `Tokens.path` holds."""

MAX_NAME_BYTES = 256
FULL = MAX_FEATURES_PER_EXAMPLE + 1
NUMBER, CATEGORY, WORD, PAIR, DIGITS = range(5)

EMPTY_HASH = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x100000001B3)
_FIRST_SLOTS, _SEEN_SLOTS = 1 << 11, 1 << 18

_TOKEN = np.dtype(
    [
        ("key", "u8"),
        ("value", "f8"),
        ("kind", "u4"),
        ("start", "i4"),  # of its name in Tokens.letters
        ("length", "i2"),
        ("field_length", "i2"),  # of "country" in "country=NL"
        ("slot", "i4"),  # in Tokens.seen
        ("row", "i4"),  # in the model
        ("in_vector", "?"),  # whether it is in a long list, past walk.VECTOR_HEAD
    ],
    align=True,
)
_FRAME = np.dtype(
    [("key", "u8"), *((field, "i8") for field in ("length", "mode", "kind", "size", "done"))],
    align=True,
)


class Tokens(NamedTuple):
    """Working space for one example at a time. Nothing in it outlives the example."""

    items: Records
    letters: Bytes
    path: Bytes
    seen: NDArray[np.uint32]
    frames: Records


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.tokens = Tokens(
            items=np.zeros(FULL, _TOKEN),
            letters=np.zeros(FULL * MAX_NAME_BYTES, np.uint8),
            path=np.zeros(2 * MAX_NAME_BYTES, np.uint8),
            seen=np.zeros(_SEEN_SLOTS, np.uint32),
            frames=np.zeros(MAX_NESTING, _FRAME),
        )


this_thread = _PerThread()


def hash_name(name: str) -> int:
    """The key of a token with this name."""
    key = int(EMPTY_HASH)
    for byte in name.encode(errors="replace"):
        key = (key ^ byte) * int(_PRIME) % 2**64
    return key


@compiled
def hash_bytes(key: np.uint64, data: Bytes, start: int, end: int) -> np.uint64:
    for at in range(start, end):
        key = (key ^ np.uint64(data[np.uint64(at)])) * _PRIME
    return key


@compiled
def scatter(key: np.uint64) -> int:
    """Spread a key's bits into a non-negative number, for choosing a slot."""
    mixed = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(32)).item()


@compiled
def append_byte(path: Bytes, name: Name, byte: int) -> Name:
    key, length = name
    path[np.uint64(length)] = byte
    return (key ^ np.uint64(byte)) * _PRIME, min(length + 1, MAX_NAME_BYTES)


@compiled
def append_bytes(path: Bytes, name: Name, data: Bytes, start: int, end: int) -> Name:
    for at in range(start, end):
        name = append_byte(path, name, data[np.uint64(at)])
    return name


@compiled
def append_digits(path: Bytes, name: Name, number: np.uint64, decimals: int) -> Name:
    """Append number / 10**decimals in full, with no exponent."""
    ten = np.uint64(10)
    unit, places = np.uint64(1), 0
    while places < decimals or number // ten >= unit:
        unit, places = unit * ten, places + 1
    for place in range(places, -1, -1):
        name = append_byte(path, name, ord("0") + np.int64(number // unit % ten).item())
        if place == decimals and decimals:
            name = append_byte(path, name, ord("."))
        unit //= ten
    return name


@compiled
def append_position(path: Bytes, name: Name, position: int) -> Name:
    """`append_digits` for a place in a list. Division by constants is several times as fast."""
    number, ten = np.uint32(position), np.uint32(10)
    if position >= 10_000:
        return append_digits(path, name, np.uint64(position), 0)
    if position >= 1000:
        name = append_byte(path, name, ord("0") + np.int64(number // np.uint32(1000)).item())
    if position >= 100:
        name = append_byte(path, name, ord("0") + np.int64(number // np.uint32(100) % ten).item())
    if position >= 10:
        name = append_byte(path, name, ord("0") + np.int64(number // ten % ten).item())
    return append_byte(path, name, ord("0") + np.int64(number % ten).item())


@compiled
def _is_repeat(tokens: Tokens, count: int, key: np.uint64) -> bool:
    """Look `key` up among this example's tokens, and claim a slot for it if it is new.

    A slot counts only if its token points back at it, so the table never needs clearing.
    The first try is among a few slots, which stay in the cache and suffice for most examples.
    """
    stride, slot = scatter(key) // _FIRST_SLOTS, scatter(key) & (_FIRST_SLOTS - 1)
    while tokens.seen[slot] < count and tokens.items[tokens.seen[slot]].slot == slot:
        if tokens.items[tokens.seen[slot]].key == key:
            return True
        slot = (slot + (stride | 1)) & (_SEEN_SLOTS - 1)
    tokens.seen[slot] = count
    tokens.items[count].slot = slot
    return False


@compiled
def emit(tokens: Tokens, count: int, name: Name, field_length: int, kind: int, value: float) -> int:
    """Add a token and return the new count, which stops at FULL. Tags and words count once."""
    key, length = name
    if count >= FULL:
        return count
    token = tokens.items[count]
    token.slot = -1
    if kind != NUMBER and _is_repeat(tokens, count, key):
        return count
    start = tokens.items[count - 1].start + tokens.items[count - 1].length if count else 0
    copied = 0
    while copied < length:
        copy_block(tokens.letters, start + copied, tokens.path, copied)
        copied += BLOCK_BYTES
    token.key, token.value, token.kind, token.in_vector = key, value, kind, False
    token.start, token.length, token.field_length = start, length, field_length
    return count + 1
