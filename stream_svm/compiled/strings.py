"""A column of byte strings in one buffer, so that a record needs no object of its own."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import overload

import numpy as np
from msgspec import msgpack

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import entry_point
from stream_svm.compiled.vectors import copy_bytes
from stream_svm.compiled.wire import ARRAY32, NIL

NONE = -1
"""The size of a string that is None, as in Kafka's own format."""
_PIECE = 1000
_BIN8, _BIN32 = 0xC4, 0xC6
_HEADER = 5
"""The longest that MessagePack puts before a list or a string."""


class ByteStrings(Sequence[bytes | None]):
    """String i is `sizes[i]` bytes of `data`, from `starts[i]`. A slice shares the buffer."""

    __slots__ = ("data", "sizes", "starts")

    def __init__(self, data: bytes | Bytes, starts: Ints, sizes: Ints) -> None:
        self.data: Bytes = np.frombuffer(data, np.uint8)
        self.data.flags.writeable = False  # One type of array, so one compilation.
        self.starts, self.sizes = starts, sizes

    @staticmethod
    def of(strings: Iterable[bytes | None]) -> "ByteStrings":
        if isinstance(strings, ByteStrings):
            return strings
        items = strings if isinstance(strings, list) else list(strings)
        column = ByteStrings(msgpack.encode(items), *np.empty((2, len(items)), np.int64))
        if not _find_packed(column.data, column.starts, column.sizes):
            raise TypeError("a byte string must be bytes or None")
        return column

    @staticmethod
    def nones(count: int) -> "ByteStrings":
        return ByteStrings(b"", np.zeros(count, np.int64), np.full(count, NONE))

    @staticmethod
    def gathered(parts: Sequence["ByteStrings"]) -> "ByteStrings":
        """The parts, one after another, in a new buffer that holds nothing else."""
        sizes = np.concatenate([part.sizes for part in parts])
        starts = np.empty_like(sizes)
        data, done, at = np.empty(np.maximum(sizes, 0).sum(), np.uint8), 0, 0
        for part in parts:
            at = _gather(part.data, part.starts, part.sizes, data, at, starts[done:])
            done += len(part)
        return ByteStrings(data, starts, sizes)

    def copy_to(self, target: Bytes, at: int) -> None:
        """Put the strings there back to back. There must be room."""
        _gather(self.data, self.starts, self.sizes, target, at, np.empty_like(self.sizes))

    @property
    def lengths(self) -> Ints:
        """The sizes, with 0 for None."""
        return np.maximum(self.sizes, 0)

    def tolist(self) -> list[bytes | None]:
        packed = np.empty(self.lengths.sum() + _HEADER * (1 + len(self)), np.uint8)
        size = _pack(self.data, self.starts, self.sizes, packed)
        strings: list[bytes | None] = msgpack.decode(packed.data[:size])
        return strings

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> bytes | None: ...
    @overload
    def __getitem__(self, index: slice | Ints) -> "ByteStrings": ...
    def __getitem__(self, index: int | slice | Ints) -> "bytes | ByteStrings | None":
        start, size = self.starts[index], self.sizes[index]
        if isinstance(size, np.ndarray):
            return ByteStrings(self.data, start, size)
        return None if size == NONE else self.data[start : start + size].tobytes()

    def __iter__(self) -> Iterator[bytes | None]:
        pieces = (self[start : start + _PIECE].tolist() for start in range(0, len(self), _PIECE))
        return chain.from_iterable(pieces)


@entry_point
def _gather(data: Bytes, starts: Ints, sizes: Ints, target: Bytes, at: int, placed: Ints) -> int:
    for i, size in enumerate(sizes):
        placed[i] = at
        if size > 0:
            copy_bytes(target, at, data, starts[i], size)
            at += size
    return at


@entry_point
def _find_packed(data: Bytes, starts: Ints, sizes: Ints) -> bool:
    """Finds the strings in a MessagePack list. False if it holds anything else."""
    at = 1 if len(sizes) < 16 else 3 if len(sizes) < 2**16 else 5
    for i in range(len(sizes)):
        tag, size = data[at], 0
        if tag != NIL and not _BIN8 <= tag <= _BIN32:
            return False
        for _ in range(0 if tag == NIL else 1 << (tag - _BIN8)):
            at += 1
            size = size << 8 | data[at]
        starts[i], sizes[i] = at + 1, NONE if tag == NIL else size
        at += 1 + size
    return True


@entry_point
def _pack(data: Bytes, starts: Ints, sizes: Ints, target: Bytes) -> int:
    """Writes a MessagePack list, from which msgspec makes objects faster than slicing would."""
    at = 0
    for i in range(-1, len(sizes)):
        size = sizes[i] if i >= 0 else len(sizes)
        if size == NONE:
            target[at] = NIL
            at += 1
            continue
        target[at] = _BIN32 if i >= 0 else ARRAY32
        for byte in range(1, _HEADER):
            target[at + byte] = size >> 8 * (4 - byte) & 255
        at += _HEADER
        if i >= 0:
            copy_bytes(target, at, data, starts[i], size)
            at += size
    return at
