"""Record batches made by kafka-python's own builder, and read by its own reader."""

import struct
from types import SimpleNamespace

from crc32c import crc32c
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords, MemoryRecordsBuilder
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream_svm.log.interface import Partition
from stream_svm.log.kafka_python.unpacking import unpack

APPEND_TIME, CONTROL = 8, 32
CODECS = range(5)
EPOCH_AT, CRC_AT, ATTRIBUTES_AT, LAST_AT, LENGTH_AT, HEADER_BYTES = 12, 17, 21, 23, 57, 61


def some_bytes(chance):
    size = chance.choice([None, 0, 1, 5, 63, 64, 300, 300, 9000])
    return None if size is None else (chance.randbytes(3) * size)[:size]


def some_record(chance):
    """A timestamp, a key, a value and headers."""
    time = chance.choice([1, 10**12, 10**12 + chance.randrange(10**6), 2**62])
    names = chance.sample(["", "a", "ключ", "x" * 200], chance.choice([0, 0, 1, 3]))
    return time, some_bytes(chance), some_bytes(chance), [(n, some_bytes(chance)) for n in names]


def batch(base, records, *, last=None, codec=0, producer=-1, epoch=0, attributes=0):
    """`records` are by their offset within the batch: a dict, or pairs if offsets repeat."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 2**30)
    for delta, record in records.items() if isinstance(records, dict) else records:
        builder.append(delta, *record)
    data = builder.build()
    struct.pack_into(">q", data, 0, base)
    struct.pack_into(">i", data, EPOCH_AT, epoch)
    struct.pack_into(">i", data, LAST_AT, max(records) if last is None else last)
    data[ATTRIBUTES_AT + 1] |= attributes
    struct.pack_into(">I", data, CRC_AT, crc32c(data[ATTRIBUTES_AT:]))
    return bytes(data)


def marker(offset, producer, commit, epoch):
    record = 1, struct.pack(">hh", 0, commit), bytes(6), []
    return batch(offset, {0: record}, producer=producer, epoch=epoch, attributes=CONTROL)


def old_batch(chance, base, count):
    """Format 0 or 1. Compressed, format 1 counts its offsets from the start of the batch."""
    magic, codec = chance.choice([(0, 0), (1, 0), (0, 1), (1, 1), (1, 2)])
    relative = magic and codec
    builder = MemoryRecordsBuilder(magic, codec, 2**30, offset=0 if relative else base)
    for _ in range(count):
        builder.append(*some_record(chance)[:3])
    builder.close()
    data = bytearray(builder.buffer())
    if codec:
        struct.pack_into(">q", data, 0, base + count - 1)
    return bytes(data)


def partition(chance):
    """A partition's bytes, its aborted transactions, and its first and next offsets."""
    first = offset = chance.choice([0, 1000, 2**40])
    batches, aborted, open_since, epoch = [], [], {}, 0
    if chance.random() < 0.2:
        batches.append(old_batch(chance, offset, 3))
        offset += 3
    for _ in range(chance.randint(1, 12)):
        epoch += chance.random() < 0.15
        producer = chance.choice([-1, 7, 7, 8])
        if producer in open_since and chance.random() < 0.6:
            began, commit = open_since.pop(producer), chance.random() < 0.5
            aborted += [] if commit else [(began, producer)]
            batches.append(marker(offset, producer, commit, epoch))
            offset += 1
            continue
        if producer >= 0:
            open_since.setdefault(producer, offset)
        span = chance.choice([1, 2, 5, 200])
        left = sorted(chance.sample(range(span), chance.randint(0, min(span, 6))))  # Compacted.
        batches.append(
            batch(
                offset,
                {delta: some_record(chance) for delta in left},
                last=span - 1,
                codec=chance.choice(CODECS),
                producer=producer,
                epoch=epoch,
                attributes=chance.choice([0, 0, APPEND_TIME]),
            )
        )
        offset += span + chance.choice([0, 0, 3])
    chance.shuffle(aborted)
    return batches, aborted, first, offset


def read_by_us(data, start, aborted=(), check_crcs=True):
    """Each record's offset, timestamp, key, value, headers and epoch; and where to go on."""
    fetched, records = unpack(data, start, aborted, check_crcs), []
    for run in fetched.runs:
        _, *columns, epoch = run.as_batch(Partition("topic", 0))
        rows = zip(*columns, strict=True)
        records += [(*row, headers and list(headers), epoch) for *row, headers in rows]
    return records, fetched.next_offset, fetched.leader_epoch


def read_by_the_client(data, start, aborted=()):
    fetched = Fetcher.PartitionRecords(
        start,
        TopicPartition("topic", 0),
        MemoryRecords(data),
        isolation_level=IsolationLevel.READ_COMMITTED,
        aborted_transactions=[SimpleNamespace(first_offset=o, producer_id=p) for o, p in aborted],
    )
    records = [
        (r.offset, r.timestamp or -1, r.key, r.value, r.headers or None, r.leader_epoch)
        for r in fetched.take()
    ]
    return records, max(start, fetched.next_fetch_offset), fetched.leader_epoch
