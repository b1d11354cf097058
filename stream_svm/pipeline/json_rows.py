"""Writes columns as one JSON object a row. msgspec encodes each value, and compiled code puts
them in place, so that no row needs an object of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.strings import ByteStrings
from stream_svm.compiled.vectors import copy_bytes

_encoder = msgspec.json.Encoder()
_LISTED, _CODED, _COUNTED = range(3)
_LONGEST_COUNT = 19
_NEWLINE, _CLOSE, _ZERO = b"\n}0"


class Coded(NamedTuple):
    """A column with few values. Row i has `values[codes[i]]`, or no such key if that is UNSET.

    The first column must have every key.
    """

    values: Sequence[Any]
    codes: Ints


Column = list[Any] | Coded | Ints
"""An array holds counts, which are never negative."""


def encode_rows(columns: Mapping[str, Column], length: int) -> ByteStrings:
    """The buffer holds just the objects, with a newline after each."""
    words: list[bytes] = []
    plan, numbers = (
        np.empty((len(columns), 2), np.int64),
        np.empty((len(columns), length), np.int64),
    )
    room = 2 * length
    for i, (name, column) in enumerate(columns.items()):
        start = (b"," if i else b"{") + _encoder.encode(name) + b":"
        if isinstance(column, Coded):
            own = [b"" if v is msgspec.UNSET else start + _encoder.encode(v) for v in column.values]
            plan[i], numbers[i] = (_CODED, len(words)), np.arange(len(own))[column.codes]
            room += int(np.array(list(map(len, own)))[column.codes].sum())
        elif isinstance(column, list):
            own, plan[i] = [start, _encoder.encode_lines(column)], (_LISTED, len(words))
            room += length * len(start) + len(own[1])
        else:
            own, plan[i], numbers[i] = [start], (_COUNTED, len(words)), column
            room += length * (len(start) + _LONGEST_COUNT)
        words += own
    bounds = np.cumsum([0, *map(len, words)])
    text, ends = np.empty(room, np.uint8), np.zeros(length + 1, np.int64)
    source = np.frombuffer(b"".join(words), np.uint8)
    _write(source, bounds, bounds[plan[:, 1] + 1], plan, numbers, text, ends)
    return ByteStrings(text[: ends[-1]], ends[:-1], np.diff(ends) - 1)


@entry_point
def _write(
    words: Bytes, bounds: Ints, lines: Ints, plan: Ints, numbers: Ints, text: Bytes, ends: Ints
) -> None:
    """`plan` has each column's kind and first word, and `lines` where its next value starts."""
    at = 0
    for row in range(len(ends) - 1):
        for i in range(len(plan)):
            kind, word = plan[i, 0], plan[i, 1]
            word += numbers[i, row] if kind == _CODED else 0
            size = bounds[word + 1] - bounds[word]
            copy_bytes(text, at, words, bounds[word], size)
            at += size
            if kind == _COUNTED:
                at = _write_count(text, at, np.uint64(numbers[i, row]))
            elif kind == _LISTED:
                at, lines[i] = _copy_line(text, at, words, lines[i])
        text[at], text[at + 1] = _CLOSE, _NEWLINE
        ends[row + 1] = at = at + 2


@compiled
def _copy_line(text: Bytes, at: int, words: Bytes, start: int) -> tuple[int, int]:
    """Copies one line of `words` into `text`. Returns the next position in each."""
    size = 0
    while words[np.uint64(start + size)] != _NEWLINE:
        text[np.uint64(at + size)] = words[np.uint64(start + size)]
        size += 1
    return at + size, start + size + 1


@compiled
def _write_count(text: Bytes, at: int, count: np.uint64) -> int:
    ten, digits, unit = np.uint64(10), 1, np.uint64(10)
    while digits < _LONGEST_COUNT and count >= unit:
        digits, unit = digits + 1, unit * ten
    for place in range(at + digits - 1, at - 1, -1):
        text[np.uint64(place)] = np.uint64(_ZERO) + count % ten
        count //= ten
    return at + digits
