"""What every `Log` does: the one in memory, and both clients on a real broker."""

import threading
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import Consumer, TopicPartition

from stream_svm.errors import Fatal, Fenced, OffsetGone, Unavailable
from stream_svm.log.interface import (
    EARLIEST,
    MAX_RECORD_BYTES,
    Outgoing,
    Partition,
    Span,
    records_of,
)
from stream_svm.log.memory import MemoryLog
from tests.support.kafka import JAVA_PARTITIONS, delete_topic, drain, eventually, read_topic


@pytest.fixture
def partition(log, name):
    log.create_topic(name, 1, {})
    return Partition(name, 0)


@pytest.fixture
def writer(log, name, keep):
    return keep(log.writer(name, name))


def values(records):
    return [record.value for record in records]


def committed_offset(log, request, group, partition):
    if isinstance(log, MemoryLog):
        return log.offsets.get(group, {}).get(partition)
    address = request.getfixturevalue("broker").address
    with Consumer({"bootstrap.servers": address, "group.id": group}) as consumer:
        (found,) = consumer.committed([TopicPartition(*partition)], 10)
    return found.offset if found.offset >= 0 else None


@contextmanager
def stalled_commit(log, writer, partition):
    """Holds a commit open after its first record has reached the log. Yields its errors."""
    before, resume, errors = log.span(partition).end, threading.Event(), []

    def records():
        yield Outgoing(partition.topic, [b"stalled"])
        resume.wait()

    def commit():
        try:
            writer.commit(records(), {partition: 99})
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=commit)
    thread.start()
    try:
        eventually(lambda: log.span(partition).end > before)
        yield errors
    finally:
        resume.set()
        thread.join()


class TestTopics:
    def test_a_missing_topic_is_none_and_stays_missing(self, log, name):
        assert log.topic(name) is None
        with pytest.raises(Unavailable, match=name):
            log.span(Partition(name, 0))
        with pytest.raises(Unavailable, match=name):
            log.topic_config(name)
        assert log.topic(name) is None

    def test_an_existing_topic_is_left_as_it_is(self, log, name):
        log.create_topic(name, 2, {"retention.ms": "-1"})
        made = log.topic(name)
        log.create_topic(name, 5, {"retention.ms": "1000"})
        assert log.topic(name) == made
        assert made.partitions == 2
        assert log.topic_config(name)["retention.ms"] == "-1"
        assert log.topic_config(name)["cleanup.policy"] == "delete"

    def test_a_topic_grows_and_never_shrinks(self, log, name, partition):
        log.grow_topic(name, 3)
        log.grow_topic(name, 2)
        assert log.topic(name).partitions == 3
        assert log.span(Partition(name, 2)) == Span(0, 0)

    def test_a_topic_made_again_has_another_id(self, log, name, partition, request):
        before = log.topic(name).id
        if isinstance(log, MemoryLog):
            log.delete_topic(name)
        else:
            delete_topic(request.getfixturevalue("broker").address, name)
        eventually(lambda: log.topic(name) is None)
        log.create_topic(name, 1, {})
        assert log.topic(name).id != before


class TestRecords:
    def test_records_come_back_as_written(self, log, name, partition, writer):
        written = [
            (b"key", b"value", [("reason", b"\xff\x00"), ("réason", b"")]),
            (b"tombstone", None, None),
            (None, b"", None),
            (b"", b"\xff\xfe", [("a", b"1"), ("a", b"2")]),
        ]
        keys, payloads, headers = zip(*written, strict=True)
        before = time.time()
        writer.commit([Outgoing(name, payloads, keys, [tuple(h or ()) for h in headers])], {})
        records = eventually(lambda: read_topic(log, name))
        assert [(r.key, r.value, r.headers) for r in records] == written
        assert {(r.topic, r.partition) for r in records} == {partition}
        assert before - 1 < records[0].timestamp / 1000 < time.time() + 1

    def test_a_record_keeps_the_timestamp_that_it_was_given(self, log, name, writer):
        log.create_topic(name, 1, {"retention.ms": "-1"})
        writer.commit([Outgoing(name, [b"a", b"b"], timestamps=[10**12, 5])], {})
        assert [record.timestamp for record in read_topic(log, name)] == [10**12, 5]

    def test_keys_go_where_java_sends_them_unless_a_partition_is_named(self, log, name, writer):
        log.create_topic(name, 7, {})
        keys = list(JAVA_PARTITIONS)
        named = Outgoing(name, [b"named"], [b"a"], partition=6)
        writer.commit([Outgoing(name, keys, keys), named], {})
        found = {record.value: record.partition for record in read_topic(log, name)}
        assert found == JAVA_PARTITIONS | {b"named": 6}

    def test_a_writer_without_an_id_leaves_no_markers(self, log, name, partition, keep):
        plain = keep(log.writer())
        plain.commit([Outgoing(name, [b"a", b"b"])], {})
        plain.commit([Outgoing(name, [b"c"])], {})
        assert log.span(partition) == Span(0, 3)

    def test_the_largest_record_passes(self, log, name, writer):
        log.create_topic(name, 1, {"max.message.bytes": str(MAX_RECORD_BYTES + 1024)})
        written = [b"small", bytes(range(256)) * (MAX_RECORD_BYTES // 256), b"small"]
        writer.commit([Outgoing(name, written)], {})
        assert values(read_topic(log, name)) == written

    def test_many_small_records_pass_a_topic_with_the_default_limit(self, log, name, writer):
        log.create_topic(name, 1, {"max.message.bytes": "1000000"})
        written = [b"%0300d" % n for n in range(10_000)]
        writer.commit([Outgoing(name, iter(written))], {})
        assert values(read_topic(log, name)) == written

    @pytest.mark.parametrize("transactional", [True, False])
    @pytest.mark.parametrize(
        ("config", "size", "cause"),
        [
            ({}, 2_000_000, "too large"),
            ({"max.message.bytes": "99000000"}, MAX_RECORD_BYTES + 2048, "too large"),
            ({"cleanup.policy": "compact"}, 1, "without a key"),
        ],
    )
    def test_a_record_that_can_never_pass_is_fatal(
        self, log, name, keep, transactional, config, size, cause
    ):
        log.create_topic(name, 1, config)
        writer = keep(log.writer(name if transactional else None))
        with pytest.raises(Fatal, match=f"{name}.*{cause}"):
            writer.commit([Outgoing(name, [bytes(size)])], {})


class TestTransactions:
    def test_markers_take_offsets_and_lag_still_reaches_zero(self, log, partition, writer, keep):
        for value in (b"a", b"b"):
            writer.commit([Outgoing(partition.topic, [value])], {})
        eventually(lambda: log.span(partition) == Span(0, 4))
        reader = keep(log.reader({partition: 0}))
        assert [record.offset for record in drain(reader)] == [0, 2]
        assert reader.lag() == {partition: 0}
        assert reader.positions() == {partition: log.span(partition).end}

    def test_a_new_writer_fences_the_old(self, log, name, partition, writer, keep):
        writer.commit([Outgoing(name, [b"old"])], {})
        successor = keep(log.writer(name, name))
        with pytest.raises(Fenced):
            writer.commit([Outgoing(name, [b"zombie"])], {partition: 1})
        writer.close()
        successor.commit([Outgoing(name, [b"new"])], {})
        assert values(read_topic(log, name)) == [b"old", b"new"]

    def test_a_new_writer_aborts_the_open_transaction(
        self, log, name, partition, writer, keep, request
    ):
        writer.commit([Outgoing(name, [b"kept"])], {partition: 1})
        eventually(lambda: log.span(partition).end == 2)
        with stalled_commit(log, writer, partition) as errors:
            keep(log.writer(name, name))
        assert [type(error) for error in errors] == [Fenced]
        assert values(read_topic(log, name)) == [b"kept"]
        assert log.span(partition).end == 4
        assert committed_offset(log, request, name, partition) == 1

    def test_an_open_transaction_holds_back_later_records(self, log, partition, writer, keep):
        reader = keep(log.reader({partition: 0}))
        with stalled_commit(log, writer, partition) as errors:
            keep(log.writer()).commit([Outgoing(partition.topic, [b"later"])], {})

            def heard_of_both():
                assert not reader.poll(10)
                return reader.lag() == {partition: 2}

            eventually(heard_of_both)
            eventually(lambda: heard_of_both() and reader.caught_up() == {partition})
        assert not errors
        assert values(drain(reader)) == [b"stalled", b"later"]

    def test_a_failed_commit_shows_nothing_in_any_topic(self, log, name, partition, writer, keep):
        log.create_topic(f"{name}.other", 1, {})
        refused = Outgoing(f"{name}.other", [bytes(2_000_000)])
        with pytest.raises(Fatal, match="too large"):
            writer.commit([Outgoing(name, [b"lost"]), refused], {})
        writer.close()
        keep(log.writer()).commit([Outgoing(name, [b"later"])], {})
        assert values(read_topic(log, name)) == [b"later"]

    def test_offsets_commit_while_the_group_sits_on_another_topic(
        self, log, name, partition, writer, keep, request
    ):
        log.create_topic(f"{name}.state", 1, {})
        eventually(keep(log.join(name, f"{name}.state")).owned)
        writer.commit([Outgoing(f"{name}.state", [b"delta"])], {partition: 5})
        assert committed_offset(log, request, name, partition) == 5
        writer.commit([], {partition: 8})
        writer.commit([], {})
        assert committed_offset(log, request, name, partition) == 8
        assert committed_offset(log, request, name, Partition(f"{name}.state", 0)) is None


class TestReading:
    @pytest.fixture
    def ten(self, log, partition, keep):
        keep(log.writer()).commit([Outgoing(partition.topic, [b"%d" % n for n in range(10)])], {})
        return partition

    def test_a_poll_keeps_its_limit_and_lag_counts_the_rest(self, log, ten, keep):
        reader = keep(log.reader({ten: 3}))
        first = records_of(eventually(lambda: reader.poll(2)))
        assert values(first) in ([b"3"], [b"3", b"4"])
        assert reader.lag() == {ten: 7 - len(first)}
        assert values([*first, *drain(reader)]) == [b"%d" % n for n in range(3, 10)]

    def test_a_batch_names_its_leader_epoch(self, log, ten, keep):
        reader = keep(log.reader({ten: 0}))
        assert [batch.leader_epoch for batch in eventually(lambda: reader.poll(10))] == [0]

    def test_a_poll_that_waits_returns_with_what_there_is(self, log, ten, keep):
        reader = keep(log.reader({ten: 9}))
        assert values(records_of(reader.poll(1000, timeout=3600))) == [b"9"]
        assert not reader.poll(1000, timeout=0.01)

    def test_earliest_is_the_first_offset_kept(self, log, ten):
        log.trim(ten, 8)
        log.trim(ten, 2)
        assert log.span(ten) == Span(8, 10)
        assert values(read_topic(log, ten.topic)) == [b"8", b"9"]
        log.trim(ten, 10)
        assert read_topic(log, ten.topic) == []

    @pytest.mark.parametrize("position", [4, 11])
    def test_a_position_outside_the_partition_is_gone(self, log, ten, keep, position):
        log.trim(ten, 5)
        reader = keep(log.reader({ten: position}))
        for _ in range(2):
            with pytest.raises(OffsetGone, match=ten.topic):
                eventually(lambda: reader.poll(10))

    def test_one_reader_reads_several_topics(self, log, name, ten, keep):
        empty = Partition(f"{name}.empty", 0)
        log.create_topic(empty.topic, 1, {})
        reader = keep(log.reader({empty: EARLIEST, ten: EARLIEST}))
        assert len(drain(reader)) == 10
        assert reader.lag() == {empty: 0, ten: 0}

    def test_a_paused_partition_loses_nothing_and_holds_up_no_other(self, log, name, keep):
        log.create_topic(name, 2, {})
        slow, fast = partitions = [Partition(name, n) for n in range(2)]
        written, writer = [b"%d" % n for n in range(3000)], keep(log.writer())
        writer.commit([Outgoing(name, written[:1000], partition=0)], {})
        reader = keep(log.reader(dict.fromkeys(partitions, 0)))
        records = records_of(eventually(lambda: reader.poll(10)))
        assert slow not in reader.caught_up()

        def read_until(condition):
            eventually(lambda: records.extend(records_of(reader.poll(500))) or condition())

        reader.pause({slow})
        for start in (0, 1000):  # The first ends any fetch that was under way.
            writer.commit([Outgoing(name, written[start : start + 1000], partition=1)], {})
            read_until(lambda end=start + 1000: reader.positions()[fast] == end)
        writer.commit([Outgoing(name, written[1000:], partition=0)], {})
        writer.commit([Outgoing(name, written[2000:], partition=1)], {})
        read_until(lambda: reader.positions()[fast] == 3000 and fast in reader.caught_up())
        assert reader.positions()[slow] <= 1000

        reader.pause(set())
        read_until(lambda: len(records) >= 6000)
        for number in range(2):
            assert values(r for r in records if r.partition == number) == written

    def test_a_reader_of_nothing_gives_nothing(self, log, keep):
        reader = keep(log.reader({}))
        assert (list(reader.poll(10, 0.01)), reader.lag()) == ([], {})


class TestMembership:
    def test_members_are_served_in_the_order_they_joined(self, log, name, keep):
        log.create_topic(name, 3, {})
        assert log.members(name) == 0
        first = keep(log.join(name, name))
        eventually(lambda: first.owned() == {0, 1, 2})
        second = keep(log.join(name, name))
        eventually(lambda: (first.owned(), second.owned()) == ({0, 1}, {2}))
        assert log.members(name) == 2
        first.close()
        assert first.owned() is None
        assert log.members(name) == 1
        eventually(lambda: second.owned() == {0, 1, 2})

    def test_newcomers_never_disturb_a_lone_partition(self, log, name, partition, keep):
        owner = keep(log.join(name, name))
        eventually(owner.owned)
        newcomers = [keep(log.join(name, name)) for _ in range(3)]

        def settled():
            assert owner.owned() == {0}
            return all(member.owned() == frozenset() for member in newcomers)

        eventually(settled)
