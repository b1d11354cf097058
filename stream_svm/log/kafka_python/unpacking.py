"""Decodes the record batches of one partition's fetch into columns, keeping what is committed.

Python reads each batch's header. Compiled code finds the records in them, and copies nothing.
The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from kafka import codec
from kafka.errors import CorruptRecordError, UnsupportedCodecError
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch
from kafka.record.util import decode_varint

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.strings import NONE, ByteStrings
from stream_svm.log.cluster import BUFFER_BYTES
from stream_svm.log.interface import NO_EPOCH, Partition, RecordBatch
from stream_svm.log.kafka_python.packing import LONGEST_VARINT

MAX_UNPACKED_BYTES = BUFFER_BYTES // 4
"""Once this much has been decompressed, the rest of a fetch is left to be fetched again."""

_FRAME = struct.Struct(">qi")
_HEADER = struct.Struct(">qiibIhiqqqhii")
_MAGIC_AT, _CHECKED_FROM = 16, 21
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_CODECS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}
_ABORT_KEY = b"\0\0"
"""How an abort marker's key ends."""
_SMALLEST_RECORD = 7
_OFFSET, _TIMESTAMP, _KEY, _VALUE, _HEADERS, _COLUMNS = 0, 1, 2, 4, 6, 8
"""The rows of a table of records. A key, a value and the headers each have a start and a size."""


class _Batch(NamedTuple):
    """A batch's header and its encoded records. `_find_records` takes the first five fields."""

    offset: int
    next_offset: int
    timestamp: int
    attributes: int
    length: int
    producer: int
    leader_epoch: int
    records: bytes | memoryview


class EncodedHeaders:
    """One record's headers. Most are never looked at, so they are decoded only when they are."""

    __slots__ = ("_data",)

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __iter__(self) -> Iterator[tuple[str, bytes | None]]:
        """As in Java, a name that is not UTF-8 is read with replacement characters."""
        count, at = decode_varint(self._data, 0)
        parts = []
        for _ in range(2 * count):
            size, at = decode_varint(self._data, at)
            parts.append(None if size < 0 else self._data[at : (at := at + size)])
        names = [(name or b"").decode(errors="replace") for name in parts[::2]]
        return zip(names, parts[1::2], strict=True)


class RecordColumns(NamedTuple):
    """Records of one leader epoch."""

    offsets: Ints
    timestamps: Ints
    keys: ByteStrings
    values: ByteStrings
    headers: ByteStrings
    """Still encoded. None for a record that has none."""
    leader_epoch: int

    def cut(self, rows: slice) -> "RecordColumns":
        return RecordColumns._make([*(column[rows] for column in self[:-1]), self.leader_epoch])

    def as_batch(self, partition: Partition) -> RecordBatch:
        integers = self.offsets.data, self.timestamps.data  # A memoryview's items are plain ints.
        headers: list[EncodedHeaders | None] = [None] * len(self.headers)
        if (self.headers.sizes != NONE).any():
            headers = [EncodedHeaders(own) if own else None for own in self.headers]
        return RecordBatch(partition, *integers, self.keys, self.values, headers, self.leader_epoch)


class Fetched(NamedTuple):
    runs: list[RecordColumns]
    next_offset: int
    leader_epoch: int
    """The last batch's, whether or not that batch gave any records."""


def unpack(
    data: bytes, start: int, aborted: Iterable[tuple[int, int]], check_crcs: bool = True
) -> Fetched:
    """The committed records from offset `start` on. Raises CorruptRecordError, naming the batch.

    `aborted` has the first offset and the producer of each aborted transaction.
    """
    ahead, aborting = sorted(aborted, reverse=True), set()
    kept, size, next_offset, epoch = [], 0, start, NO_EPOCH
    for batch in _batches(memoryview(data), check_crcs):
        next_offset, epoch = max(next_offset, batch.next_offset), batch.leader_epoch
        while ahead and ahead[-1][0] < batch.next_offset:
            aborting.add(ahead.pop()[1])
        if batch.attributes & _CONTROL:
            if batch.producer in aborting and _is_abort(batch):
                aborting.remove(batch.producer)
        elif not (batch.attributes & _TRANSACTIONAL and batch.producer in aborting):
            kept.append(_decompressed(batch))
            if (size := size + len(kept[-1].records)) >= MAX_UNPACKED_BYTES:
                break
    runs = (_columns(list(run), start) for _, run in groupby(kept, attrgetter("leader_epoch")))
    return Fetched([run for run in runs if len(run.offsets)], next_offset, epoch)


def _corrupt(offset: int, problem: str) -> Exception:
    error: Exception = CorruptRecordError(f"the batch at offset {offset} {problem}")
    return error


def _batches(data: memoryview, check_crcs: bool) -> Iterator[_Batch]:
    """A fetch may end in the middle of a batch, which the next one brings whole."""
    end = 0
    while (at := end) + _FRAME.size <= len(data):
        offset, size = _FRAME.unpack_from(data, at)
        if (end := at + _FRAME.size + size) > len(data):
            return
        if end > at + _MAGIC_AT and data[at + _MAGIC_AT] < 2:
            yield _from_old_format(offset, data[at:end], check_crcs)
            continue
        if end < at + _HEADER.size:
            raise _corrupt(offset, "is shorter than a batch's header")
        _, _, epoch, magic, crc, attributes, last, first_time, last_time, producer, _, _, length = (
            _HEADER.unpack_from(data, at)
        )
        if magic != 2:
            raise _corrupt(offset, f"has the unknown format {magic}")
        if check_crcs and crc != crc32c(data[at + _CHECKED_FROM : end]):
            raise _corrupt(offset, "fails its checksum")
        if not 0 <= offset <= offset + last + 1 < 2**63:
            raise _corrupt(offset, "has offsets out of range")
        time, records = (
            last_time if attributes & _APPEND_TIME else first_time,
            data[at + _HEADER.size : end],
        )
        yield _Batch(offset, offset + last + 1, time, attributes, length, producer, epoch, records)


def _from_old_format(offset: int, data: memoryview, check_crcs: bool) -> _Batch:
    """Converts a batch written before Kafka 0.11, which the client's own code parses."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, batch_size=2**31)
    try:
        batch = LegacyRecordBatch(data, data[_MAGIC_AT])
        if check_crcs and not batch.validate_crc():
            raise ValueError("it fails its checksum")
        records = list(batch)
        first = records[0].offset
        for record in records:
            time = -1 if record.timestamp is None else record.timestamp
            builder.append(record.offset - first, time, record.key, record.value, [])
        (converted,) = _batches(memoryview(struct.pack(">q", first) + builder.build()[8:]), False)
    except Exception as error:
        raise _corrupt(offset, f"is in an old format, and unreadable: {error}") from error
    return converted._replace(leader_epoch=NO_EPOCH)


def _decompressed(batch: _Batch) -> _Batch:
    if not (number := batch.attributes & _CODEC):
        return batch
    if number not in _CODECS:
        raise UnsupportedCodecError(f"the batch at offset {batch.offset} has the codec {number}")
    try:
        return batch._replace(records=_CODECS[number](bytes(batch.records)))
    except Exception as error:  # Each codec's library has errors of its own.
        raise _corrupt(batch.offset, f"cannot be decompressed: {error}") from error


def _is_abort(marker: _Batch) -> bool:
    """Compaction may leave a marker's batch empty."""
    keys = _columns([_decompressed(marker)], 0).keys
    return any(key is not None and key[2:4] == _ABORT_KEY for key in keys)


def _columns(batches: list[_Batch], start: int) -> RecordColumns:
    for batch in batches:
        if not 0 <= batch.length * _SMALLEST_RECORD <= len(batch.records):
            raise _corrupt(batch.offset, f"cannot hold its {batch.length} records")
    data = np.frombuffer(b"".join([batch.records for batch in batches]), np.uint8)
    heads = np.array([(*batch[:5], len(batch.records)) for batch in batches], np.int64)
    table = np.empty((_COLUMNS, sum(batch.length for batch in batches)), np.int64)
    valid, count = _find_records(data, heads, start, table)
    if valid < len(batches):
        raise _corrupt(batches[valid].offset, "has a record that is malformed")
    table = table[:, :count]
    keys, values, headers = (ByteStrings(data, *table[i : i + 2]) for i in (_KEY, _VALUE, _HEADERS))
    return RecordColumns(
        table[_OFFSET], table[_TIMESTAMP], keys, values, headers, batches[0].leader_epoch
    )


@entry_point
def _find_records(data: Bytes, heads: Ints, start: int, table: Ints) -> tuple[int, int]:
    """Fills the table. Returns how many batches are valid, and how many records were kept."""
    count = at = 0
    for number in range(len(heads)):
        head = heads[number]
        base, next_offset, timestamp, attributes = head[0], head[1], head[2], head[3]
        end, last = at + head[5], -1
        for _ in range(head[4]):
            size, at = read_varint(data, at, end)
            if not 0 < size <= end - at or not _read_record(data, at, at + size, table, count):
                return number, count
            at, delta = at + size, table[_OFFSET, count]
            if not last < delta < next_offset - base:
                continue  # Brokers accept offsets that do not rise, and Java's consumer skips them.
            table[_OFFSET, count], last = base + delta, delta
            own = 0 if attributes & _APPEND_TIME else table[_TIMESTAMP, count]
            table[_TIMESTAMP, count] = timestamp + own  # It wraps at 64 bits, as in Java.
            count += base + delta >= start
        if at != end:
            return number, count
    return len(heads), count


@compiled
def _read_record(data: Bytes, at: int, end: int, table: Ints, i: int) -> bool:
    """Whether the record ends exactly at `end`. Once `at` is past that, nothing more is read."""
    table[_TIMESTAMP, i], at = read_varint(data, at + 1, end)
    table[_OFFSET, i], at = read_varint(data, at, end)
    table[_KEY, i], table[_KEY + 1, i], at = _read_string(data, at, end)
    table[_VALUE, i], table[_VALUE + 1, i], at = _read_string(data, at, end)
    headers, after = read_varint(data, at, end)
    table[_HEADERS, i], table[_HEADERS + 1, i] = at, end - at if headers else NONE
    if not 0 <= headers <= end - after:
        return False
    for _ in range(headers):
        _, name_size, after = _read_string(data, after, end)
        _, _, after = _read_string(data, after, end)
        if name_size == NONE:
            return False
    return after == end


@compiled
def _read_string(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The string's start and size, and the position after it."""
    size, at = read_varint(data, at, end)
    if size < 0:
        return at, NONE, at
    return at, size, at + size if size <= end - at else end + 1


@compiled
def read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number and the position after it. That is past `end` if the number is cut short."""
    bits = 0
    for i in range(min(end - at, LONGEST_VARINT)):
        byte = np.int64(data[np.uint64(at + i)]).item()
        bits |= (byte & 127) << 7 * i
        if byte < (128 if i < LONGEST_VARINT - 1 else 2):  # The tenth byte has only the 64th bit.
            return (bits >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(bits & 1), at + i + 1
    return 0, end + 1
