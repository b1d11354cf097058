"""Wrong and missing times in the daemon, and label topics that have lost their start."""

import time
from contextlib import closing

import pytest

from stream_svm.admin.reshard import reshard
from stream_svm.limits import NO_TIME
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.options import Fields, LabelWait
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from tests.faults.audit import shard_states
from tests.support.threaded import Threaded
from tests.support.topics import batch, send

MINUTE, HOUR, DAY, YEAR = 60_000, 3_600_000, 86_400_000, 365 * 86_400_000
START = 10**12
TOPICS = ["payments", "chargebacks"]
CHARGEBACKS = {"chargebacks": Decoder(Fields(features="", label_value="1"))}
WAIT = LabelWait(wait_ms=HOUR)
ASSUMING = LabelWait(wait_ms=HOUR, on_timeout="0")


def write(log, topic, partition, ids, times):
    messages = [{"id": n, "features": {"x": n % 7}} for n in ids]
    with closing(log.writer()) as writer:
        records = batch(topic, messages)._replace(partition=partition, timestamps=list(times))
        writer.commit([records], {})


def backlog(partitions=3, count=9000, start=START, error=lambda n: 0, log=None, topics=TOPICS):
    """A payment a minute. Every seventh is charged back after half an hour."""
    log = log or MemoryLog()
    for topic in topics:
        log.create_topic(topic, partitions, {"retention.ms": "-1"})
    for partition in range(partitions):
        ids = range(partition, count, partitions)
        write(log, topics[0], partition, ids, (start + n * MINUTE + error(n) for n in ids))
        frauds = [n for n in ids if n % 7 == 0]
        write(log, topics[1], partition, frauds, (start + (n + 30) * MINUTE for n in frauds))
    return log


def started(log, wait=WAIT, **config):
    return Threaded(log, "m", TOPICS, label_wait=wait, label_decoders=CHARGEBACKS, **config)


def finished(daemon, predictions):
    daemon.wait_for("predictions_total", predictions)
    daemon.until(lambda: daemon.metric("consumer_lag") == 0)
    daemon.stop()
    return daemon


def wrong_times(daemon):
    return [daemon.metric("wrong_times_total", topic=topic) for topic in TOPICS]


@pytest.mark.parametrize("by", [-YEAR, YEAR, 50 * YEAR], ids=["behind", "ahead", "future"])
@pytest.mark.parametrize("first", [0, 4500], ids=["all along", "from halfway"])
def test_a_producer_that_is_a_year_off_loses_no_label_and_is_named(by, first, caplog):
    log = backlog(error=lambda n: by * (n % 3 == 1 and n >= first))
    daemon = started(log).wait_for("late_labels_total", 1286, outcome="joined")
    finished(daemon, 9000)
    assert wrong_times(daemon) == [(9000 - first) / 3, 0]
    assert read_state(log, Names("m")).waiting.pending < 70  # Its own rows have left too.
    assert caplog.text.count("Wrong times") == 1
    assert "Wrong times in 'payments' partition 1" in caplog.text


def test_a_skew_is_found_on_kafka_and_across_shards(log, name, run):
    topics = [f"{name}-{topic}" for topic in TOPICS]
    backlog(count=900, error=lambda n: -YEAR * (n % 3 == 1), log=log, topics=topics)
    decoders = {topics[1]: CHARGEBACKS["chargebacks"]}
    daemon = run(*topics, label_wait=WAIT, label_decoders=decoders, shards=3)
    daemon.wait_for("late_labels_total", 129, outcome="joined").wait_for("predictions_total", 900)
    assert daemon.metric("wrong_times_total", topic=topics[0]) == 300


def test_partitions_that_were_added_later_or_went_idle_are_believed():
    log = MemoryLog()
    for topic in TOPICS:
        log.create_topic(topic, 4, {})
    for partition, days in enumerate([range(400), range(400), range(300, 400), range(100)]):
        ids = [1000 * partition + day for day in days]
        write(log, "payments", partition, ids, (START + day * DAY for day in days))
    assert wrong_times(finished(started(log), 1000)) == [0, 0]


def test_a_partition_that_cannot_be_told_from_an_idle_one_is_named(caplog):
    log = backlog(count=60, error=lambda n: YEAR * (n % 3 == 1))
    finished(started(log), 60)
    assert "next record, in partition 1, is of 2002" in caplog.text


@pytest.mark.parametrize("by", [6 * DAY, -6 * DAY, -YEAR])
@pytest.mark.parametrize("count", [3, 1000])
def test_live_wrong_times_do_not_move_the_clock_past_the_present(by, count):
    now = int(time.time() * 1000)
    log = backlog(1, 20, start=now - 50 * MINUTE)
    daemon = started(log, ASSUMING).wait_for("predictions_total", 20)
    daemon.wait_for("late_labels_total", 3, outcome="joined")
    write(log, "payments", 0, range(100, 100 + count), range(now + by, now + by + count))
    finished(daemon, 20 + count)
    waiting = read_state(log, Names("m")).waiting
    assert (waiting.pending, wrong_times(daemon)) == (20 + count, [count, 0])
    assert now - HOUR < waiting.clock.reading <= time.time() * 1000


def test_a_run_of_wrong_times_goes_on_through_a_restart_and_a_reshard():
    def latest():
        return shard_states(log, "m")[1].head.inputs["payments"].timelines[1].latest

    log, future = backlog(2, 20), START + 50 * YEAR
    write(log, "payments", 1, [101, 103], [future, future + MINUTE])
    finished(started(log), 22)
    reshard(log, Names("m"), 2)
    assert latest() == START + 20 * MINUTE
    write(log, "payments", 1, [105], [future + 5 * MINUTE])
    finished(started(log, shards=2), 1)
    assert latest() == START + 24 * MINUTE


def test_a_record_without_a_timestamp_has_the_time_of_the_one_before_it():
    log = backlog(1, 0)
    write(log, "payments", 0, range(9), [START] * 3 + [-1] * 6)
    assert wrong_times(finished(started(log), 9)) == [0, 0]
    waiting = read_state(log, Names("m")).waiting
    assert (waiting.clock.reading, waiting.pending) == (START, 9)


def lost_before(log):
    return [state.head.labels_lost_before for state in shard_states(log, "m")]


def test_a_first_start_notes_how_far_back_the_label_topic_reaches(caplog):
    log = backlog(2, 700)
    log.trim(Partition("payments", 0), 10)
    log.trim(Partition("chargebacks", 1), 20)
    finished(started(log, ASSUMING, shards=2), 690)
    assert lost_before(log) == [NO_TIME, START + (7 + 14 * 20 + 30) * MINUTE]
    assert caplog.text.count("has lost its labels") == 1
    assert (
        "'chargebacks' partition 1 has lost its labels from before 2001-09-09T07:03" in caplog.text
    )


def test_labels_that_are_deleted_once_read_are_not_lost_but_a_gap_is():
    log, partition = backlog(1, 70), Partition("chargebacks", 0)
    finished(started(log, ASSUMING).wait_for("late_labels_total", 10, outcome="joined"), 70)
    log.trim(partition, 10)
    started(log, ASSUMING).ready().stop()
    assert lost_before(log) == [NO_TIME]

    write(log, "chargebacks", 0, [1, 2], [START + DAY, START + 2 * DAY])
    log.trim(partition, 11)
    write(log, "payments", 0, [100], [START + 2 * DAY])
    finished(started(log, ASSUMING, accept_gap=True), 1)
    assert lost_before(log) == [START + 2 * DAY]


def test_a_label_topic_that_retention_has_emptied_has_lost_all_until_now():
    log, before = backlog(1, 70), time.time() * 1000
    log.trim(Partition("chargebacks", 0), 10)
    finished(started(log, ASSUMING), 70)
    assert before - 1 <= lost_before(log)[0] <= time.time() * 1000


@pytest.mark.parametrize("back_filled", [True, False])
def test_back_filled_labels_without_a_time_field_are_pointed_out(back_filled, caplog):
    log = backlog(1, 0)
    rows = [{"id": n, "features": {"x": 1}, "at": START + n * MINUTE} for n in range(100)]
    send(log, "payments", rows)
    send(log, "chargebacks", [{"id": 1}], None if back_filled else [START + 30 * MINUTE])
    finished(started(log, decoder=Decoder(Fields(time="at"))), 100)
    assert ("set --label-time-field" in caplog.text) == back_filled


@pytest.mark.parametrize("age", [50 * MINUTE, 2 * YEAR], ids=["live", "in a backlog"])
def test_a_label_dated_a_year_ahead_joins_and_ends_no_wait(age):
    log, start = backlog(1, 0), int(time.time() * 1000) - age
    write(log, "payments", 0, range(20), range(start, start + 20 * MINUTE, MINUTE))
    write(log, "chargebacks", 0, [3], [start + YEAR])
    daemon = started(log, ASSUMING).wait_for("late_labels_total", 1, outcome="joined")
    assert wrong_times(finished(daemon, 20)) == [0, 1]
    assert read_state(log, Names("m")).waiting.pending == 20
