"""Encodes columns as the record batches that a producer sends, in compiled code."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from kafka.record.util import encode_varint

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.strings import NONE, ByteStrings
from stream_svm.compiled.vectors import copy_bytes
from stream_svm.log.cluster import BUFFER_BYTES
from stream_svm.log.interface import Headers, Outgoing

HEADER_BYTES = 61
"""The size of a batch's header, which the client fills in."""
LONGEST_VARINT = 10
"""Kafka's varints are zigzag-encoded, seven bits to a byte, with the lowest bits first."""
_RECORD_OVERHEAD = 2 + 5 * LONGEST_VARINT
_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFF_FFFF

_Strings = tuple[Bytes, Ints, Ints]


class Chunk(NamedTuple):
    """Records for one topic."""

    keys: ByteStrings
    values: ByteStrings
    headers: ByteStrings
    """Encoded, or None."""
    timestamps: Ints


class PackedBatch(NamedTuple):
    data: bytearray
    """Room for a batch's header, and then its records."""
    length: int
    first_timestamp: int
    max_timestamp: int


def chunks(outgoing: Outgoing) -> Iterator[Chunk]:
    """`ByteStrings` columns make one chunk. Other iterables are read a few megabytes at a time."""
    _, values, keys, headers, _, timestamps = outgoing
    if isinstance(values, ByteStrings) and keys is not None and not (headers or timestamps):
        count = len(values)
        yield Chunk(ByteStrings.of(keys), values, ByteStrings.nones(count), np.full(count, _now()))
        return
    rows, size = [], 0
    for key, value, own, timestamp in outgoing.rows():
        rows.append((key, value, encoded := _encode(own) if own else None, timestamp or _now()))
        size += len(key or b"") + len(value or b"") + len(encoded or b"") + _RECORD_OVERHEAD
        if size >= BUFFER_BYTES // 8:
            yield _chunk(rows)
            rows, size = [], 0
    if rows:
        yield _chunk(rows)


def by_key(keys: ByteStrings, partitions: int, keyless: int) -> Iterator[tuple[int, Ints]]:
    """The rows for each partition, chosen by key as Java's producer does."""
    numbers = np.full(len(keys), keyless)
    _choose_partitions(keys.data, keys.starts, keys.sizes, partitions, numbers)
    order = numbers.astype(np.min_scalar_type(partitions)).argsort(kind="stable")
    counts = np.bincount(numbers)
    ends = counts.cumsum()
    for number in counts.nonzero()[0].tolist():
        yield number, order[ends[number] - counts[number] : ends[number]]


def pack(chunk: Chunk, rows: Ints, limit: int) -> Iterator[PackedBatch]:
    """Batches of up to `limit` bytes. A record that is larger has a batch to itself."""
    keys, values, headers = ((column.data, column.starts, column.sizes) for column in chunk[:3])
    most = np.add.reduce([column[rows].lengths for column in chunk[:3]]) + _RECORD_OVERHEAD
    left = int(most.sum())
    while len(rows):
        data = bytearray(HEADER_BYTES + max(min(left, limit), most[0]))
        target = np.frombuffer(data, np.uint8)
        count, size, latest = _write_records(
            keys, values, headers, chunk.timestamps, rows, limit, target
        )
        del target
        del data[size:]
        yield PackedBatch(data, count, int(chunk.timestamps[rows[0]]), latest)
        left -= int(most[:count].sum())
        rows, most = rows[count:], most[count:]


def _now() -> int:
    return int(time.time() * 1000)


def _chunk(rows: list[tuple[bytes | None, bytes | None, bytes | None, int]]) -> Chunk:
    *strings, timestamps = zip(*rows, strict=True)
    return Chunk._make([*map(ByteStrings.of, strings), np.array(timestamps, np.int64)])


def _encode(headers: Headers) -> bytes:
    encoded = bytearray()
    encode_varint(len(headers), encoded.append)
    for name, value in headers:
        for part in (name.encode(), value):
            encode_varint(NONE if part is None else len(part), encoded.append)
            encoded += part or b""
    return bytes(encoded)


@entry_point
def _write_records(
    keys: _Strings,
    values: _Strings,
    headers: _Strings,
    timestamps: Ints,
    rows: Ints,
    limit: int,
    target: Bytes,
) -> tuple[int, int, int]:
    """Returns how many of the rows fit, where they end, and their latest timestamp."""
    at, latest = HEADER_BYTES, timestamps[rows[0]]
    for count, row in enumerate(rows):
        delta = timestamps[row] - timestamps[rows[0]]
        size = 1 + varint_size(delta) + varint_size(count) + max(headers[2][row], 1)
        size += _string_size(keys, row) + _string_size(values, row)
        if count and at + varint_size(size) + size > limit:
            return count, at, latest
        latest = max(latest, timestamps[row])
        at = write_varint(target, at, size)
        at = write_varint(target, at, 0)  # Its attributes, of which Kafka defines none.
        at = write_varint(target, at, delta)
        at = write_varint(target, at, count)
        at = _copy(target, write_varint(target, at, keys[2][row]), keys, row)
        at = _copy(target, write_varint(target, at, values[2][row]), values, row)
        no_headers = headers[2][row] == NONE
        at = write_varint(target, at, 0) if no_headers else _copy(target, at, headers, row)
    return len(rows), at, latest


@compiled
def _string_size(strings: _Strings, row: int) -> int:
    size: int = strings[2][row]
    return varint_size(size) + max(size, 0)


@compiled
def _copy(target: Bytes, at: int, strings: _Strings, row: int) -> int:
    data, starts, sizes = strings
    size: int = max(sizes[row], 0)
    copy_bytes(target, at, data, starts[row], size)
    return at + size


@entry_point
def _choose_partitions(data: Bytes, starts: Ints, sizes: Ints, count: int, numbers: Ints) -> None:
    for i, size in enumerate(sizes):
        if size != NONE:
            numbers[i] = (_murmur2(data, starts[i], size) & 0x7FFF_FFFF) % count


@compiled
def _murmur2(data: Bytes, start: int, size: int) -> int:
    """Austin Appleby's MurmurHash2, with Kafka's seed."""
    digest, end = _SEED ^ size, start + size
    for at in range(start, end, 4):
        word = 0
        for i in range(min(4, end - at)):
            word |= np.int64(data[at + i]).item() << 8 * i
        if end - at < 4:
            digest = (digest ^ word) * _MIX & _WORD
        else:
            word = word * _MIX & _WORD
            digest = (digest * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
    digest = (digest ^ digest >> 13) * _MIX & _WORD
    return digest ^ digest >> 15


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
