"""Notices that records' features have the same keys, in the same order, so that they need no dicts.

msgspec parses them into a struct made for those keys, and packs it to the bytes that the dict
would give. A struct takes its keys in any order, and the order decides a score's last bits, so the
order is checked here.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.strings import ByteStrings

_QUOTE, _COLON, _OPEN = b'":{'


class SameKeys:
    """The `keys` of the object that is the value of `member`. None of them may need escaping."""

    def __init__(self, member: str, keys: Sequence[str]) -> None:
        self.keys = tuple(keys)
        spelled = [f'"{key}":'.encode() for key in (member, *keys)]
        self._text = np.frombuffer(b"".join(spelled), np.uint8)
        self._bounds = np.cumsum([0, *map(len, spelled)])

    def count(self, values: ByteStrings) -> int:
        """How many values have the member, starting with these keys. 0 if any has others."""
        return _count(values.data, values.starts, values.sizes, self._text, self._bounds)


def struct_for(keys: Sequence[str]) -> Any:
    """It requires every key, and refuses any other."""
    names = {f"key_{i}": key for i, key in enumerate(keys)}
    return msgspec.defstruct(
        "Features", list(names), rename=names, forbid_unknown_fields=True, gc=False
    )


@compiled
def _stands_at(data: Bytes, at: int, end: int, text: Bytes, start: int, stop: int) -> bool:
    if at + stop - start > end:
        return False
    while start < stop and data[np.uint64(at)] == text[np.uint64(start)]:
        at, start = at + 1, start + 1
    return start == stop


@entry_point
def _count(data: Bytes, starts: Ints, sizes: Ints, text: Bytes, bounds: Ints) -> int:
    count, wanted = 0, len(bounds) - 1
    for i, at in enumerate(starts):
        found, began, end = 0, at, at + sizes[i]
        while found < wanted and at < end - 1:
            byte = data[np.uint64(at)]
            if byte == _QUOTE:
                if _stands_at(data, at, end, text, bounds[found], bounds[found + 1]):
                    began = began if found else at
                    at += bounds[found + 1] - bounds[found] - 1
                    found += 1
                elif found and data[np.uint64(at + 1)] == _COLON:
                    return 0
            elif byte == _OPEN and found > 1:  # Its keys could be taken for ours.
                return 0
            at += 1
        if 0 < found < wanted:
            return 0
        # What is left must be too short to hold the keys again: those might be the real ones.
        if found and sizes[i] - (at - began) >= len(text):
            return 0
        count += found > 0
    return count
