"""Our reader and writer of record batches, held to kafka-python's own."""

import struct
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from kafka.errors import CorruptRecordError, UnsupportedCodecError

from stream_svm.compiled.strings import ByteStrings
from stream_svm.log.interface import Outgoing
from stream_svm.log.kafka_python import unpacking
from stream_svm.log.kafka_python.internals import as_builder
from stream_svm.log.kafka_python.packing import by_key, chunks, pack
from stream_svm.log.memory import key_hash
from tests.log import batches
from tests.log.batches import batch, read_by_the_client, read_by_us

RECORD = (5, b"key", b"value", [])


def test_generated_partitions_are_read_as_the_client_reads_them():
    chance, seen = Random(1), set()
    for _ in range(400):
        made, aborted, first, end = batches.partition(chance)
        whole, start = b"".join(made), chance.choice([first, first, chance.randint(first, end)])
        cut = whole[: chance.randrange(len(whole))]
        for data in (whole, cut):
            assert read_by_us(data, start, aborted) == read_by_the_client(data, start, aborted)
        records = read_by_us(whole, start, aborted)[0]
        cases = {
            "aborted": records != read_by_us(whole, start)[0],
            "cut short": 0 < len(read_by_us(cut, start, aborted)[0]) < len(records),
            "null key": any(record[2] is None for record in records),
            "headers": any(record[4] for record in records),
            "old format": any(record[5] == -1 for record in records),
        }
        seen |= {name for name, happened in cases.items() if happened}
        seen |= {data[batches.ATTRIBUTES_AT + 1] & 7 for data in made if data[16] == 2}
    assert seen == {*cases, *batches.CODECS}


def test_damaged_batches_are_refused_by_name_and_never_read_past_their_end():
    command = [sys.executable, "-m", "tests.log.fuzz", "8000"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for outcome in ("read", "has a record", "cannot be decompressed", "cannot hold its"):
        assert f" {outcome}\n" in done.stdout


@pytest.mark.parametrize(
    ("at", "junk", "check_crcs", "words"),
    [
        (-2, b"X", True, "fails its checksum"),
        (16, b"\3", True, "has the unknown format 3"),
        (8, struct.pack(">i", -12), True, "is shorter than a batch's header"),
        (batches.LENGTH_AT, b"\x7f", False, "cannot hold its 2130706433 records"),
        (batches.HEADER_BYTES, b"\x7e", False, "has a record that is malformed"),
        (batches.ATTRIBUTES_AT + 1, b"\1", False, "cannot be decompressed"),
        (batches.ATTRIBUTES_AT + 1, b"\7", False, "has the codec 7"),
    ],
)
def test_an_error_names_the_batch_and_the_cause(at, junk, check_crcs, words):
    data = bytearray(batch(40, {0: RECORD}))
    data[at : at + len(junk)] = junk
    with pytest.raises((CorruptRecordError, UnsupportedCodecError), match=f"offset 40 {words}"):
        read_by_us(batch(39, {0: RECORD}) + data, 0, check_crcs=check_crcs)


@pytest.mark.parametrize(
    ("deltas", "kept"), [([0, 0, 2], [0, 2]), ([1, 0, 2], [0, 2]), ([-1, 9, 2], [2])]
)
def test_a_record_whose_offset_does_not_rise_within_its_batch_is_skipped(deltas, kept):
    odd = batch(40, [(delta, (5, None, b"%d" % i, [])) for i, delta in enumerate(deltas)], last=2)
    records, next_offset, _ = read_by_us(odd + batch(43, {0: RECORD}), 0)
    expected = [(40 + deltas[i], b"%d" % i) for i in kept]
    assert [(record[0], record[3]) for record in records] == [*expected, (43, b"value")]
    assert next_offset == 44


def test_a_fetch_that_expands_is_read_a_part_at_a_time():
    record = 5, None, bytes(unpacking.MAX_UNPACKED_BYTES // 2), []
    data = b"".join(batch(offset, {0: record}, codec=4) for offset in range(10))
    records, next_offset, _ = read_by_us(data, 0)
    assert ([record[0] for record in records], next_offset) == ([0, 1], 2)


@pytest.mark.parametrize("codec", batches.CODECS)
@pytest.mark.parametrize("limit", [1, 1000, 10**6])
def test_a_written_batch_is_the_one_that_the_client_would_build(codec, limit):
    chance = Random(codec)
    records = [batches.some_record(chance) for _ in range(150)]
    times, keys, values, headers = zip(*records, strict=True)
    (chunk,) = chunks(Outgoing("topic", values, keys, headers, timestamps=times))
    for packed in pack(chunk, np.arange(len(records)), limit):
        assert len(packed.data) <= limit or packed.length == 1
        own, records = records[: packed.length], records[packed.length :]
        if records:
            assert len(batch(0, dict(enumerate([*own, records[0]])))) > limit
        builder = as_builder(packed, codec)
        builder.set_producer_state(7, 0, 0, True)
        builder.close()
        expected = batch(0, dict(enumerate(own)), codec=codec, producer=7)
        assert read_by_the_client(builder.buffer(), 0) == read_by_the_client(expected, 0)
        assert builder.buffer() == expected or codec == 1  # gzip writes the time of day.
    assert not records


@pytest.mark.parametrize("partitions", [2, 7, 300, 70_000])
def test_keys_go_where_the_client_sends_them_and_keep_their_order(partitions):
    chance = Random(partitions)
    keys = [None if n % 9 == 0 else chance.randbytes(n % 23) for n in range(500)]
    expected = {}
    for row, key in enumerate(keys):
        expected.setdefault(1 if key is None else key_hash(key) % partitions, []).append(row)
    found = by_key(ByteStrings.of(keys), partitions, keyless=1)
    assert {number: rows.tolist() for number, rows in found} == expected
