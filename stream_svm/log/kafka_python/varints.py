"""Kafka's integers of variable length: zigzag, then seven bits a byte, the lowest first."""

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled

LONGEST = 10


@compiled
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and where reading goes on: past `end`, if it does not lie wholly before that."""
    bits = 0
    for i in range(min(end - at, LONGEST)):
        byte = np.int64(data[np.uint64(at + i)]).item()
        bits |= (byte & 127) << 7 * i
        if byte < (128 if i < LONGEST - 1 else 2):  # The tenth byte has only the 64th bit.
            return (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), at + i + 1
    return 0, end + 1


@compiled
def _zigzag(number: int) -> np.uint64:
    return np.uint64(number << 1 ^ number >> 63)


@compiled
def write_varint(data: Bytes, at: int, number: int) -> int:
    bits = _zigzag(number)
    while bits >= np.uint64(128):
        data[np.uint64(at)] = bits & np.uint64(127) | np.uint64(128)
        bits, at = bits >> np.uint64(7), at + 1
    data[np.uint64(at)] = bits
    return at + 1


@compiled
def varint_size(number: int) -> int:
    bits, size = _zigzag(number), 1
    while bits >= np.uint64(128):
        bits, size = bits >> np.uint64(7), size + 1
    return size
