"""Examples and labels on two topics of real Kafka, with times of the test's choosing.

`make backlog` runs the largest backlog at three million examples.
"""

import json
import os
import time
from contextlib import closing

import numpy as np
import pytest
from confluent_kafka import Producer

from stream_svm.admin.reshard import reshard
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition
from stream_svm.log.memory import MemoryLog, MemoryReader
from stream_svm.options import LabelWait
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from tests.support import streams
from tests.support.offline import replayed
from tests.support.threaded import Threaded
from tests.support.topics import published, send

SECOND, HOUR = 1000, 3_600_000
LARGEST_BACKLOG = int(os.environ.get("BACKLOG_EXAMPLES", 100_000))


@pytest.fixture(params=CLIENTS)
def log(broker, request):
    with closing(connect(broker.address, request.param, {})) as log:
        yield log


@pytest.fixture
def backlog(broker, name):
    """Writes examples at the given times after an hour ago, and their labels at `late`."""

    def write(partitions, times, late):
        start, topics = int(time.time()) * SECOND - HOUR, [f"{name}-events", f"{name}-labels"]
        keys = [b"%d" % n for n in range(len(times))]
        examples = (b'{"id": %d, "features": {"x": %d}}' % (n, n % 7) for n in range(len(times)))
        labels = (b'{"id": %d, "label": %d}' % (n, n % 7 > 3) for n in range(len(times)))
        with closing(connect(broker.address, "librdkafka", {})) as log:
            for topic, values, at in zip(topics, (examples, labels), (times, late), strict=True):
                log.create_topic(topic, partitions, {})
                with closing(log.writer()) as writer:
                    stamps = (start + at).tolist()
                    writer.commit([Outgoing(topic, values, keys, timestamps=stamps)], {})
        return topics

    return write


def learn_all(daemon, count):
    def settled():
        return daemon.metric("examples_total") + daemon.metric("expired_examples_total") >= count

    daemon.until(settled, seconds=300 + count / 3000)
    assert daemon.metric("examples_total") == count


def test_a_backlog_on_48_partitions_is_learned_whole(backlog, run, monkeypatch):
    """Room for waiting and for queues is in the same proportion to the backlog at any size."""
    share = LARGEST_BACKLOG / 3_000_000
    monkeypatch.setattr("stream_svm.service.shard.inputs.QUEUED_BYTES", int(2**26 * share))
    times = np.arange(LARGEST_BACKLOG)
    wait = LabelWait(wait_ms=60 * SECOND, max_pending=int(1_000_000 * share))
    learn_all(run(*backlog(48, times, times + 2 * SECOND), label_wait=wait), LARGEST_BACKLOG)


def test_a_backlog_needs_no_more_room_than_live_traffic(backlog, run):
    times = np.arange(60_000)
    wait = LabelWait(wait_ms=60 * SECOND, max_pending=10_000)
    learn_all(run(*backlog(8, times, times + 2 * SECOND), label_wait=wait), 60_000)


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_record_half_an_hour_ahead_affects_no_other(backlog, run, partitions):
    times = np.arange(40_000) * 10
    late = times + 2 * SECOND
    times[11_000] += HOUR // 2
    daemon = run(*backlog(partitions, times, late), label_wait=LabelWait(wait_ms=10 * SECOND))
    learn_all(daemon, 40_000)


def test_a_backlog_is_scored_by_as_fresh_a_model_as_live_traffic(backlog, log, name, run):
    times = np.arange(20_000)
    daemon = run(*backlog(16, times, times + 200), label_wait=LabelWait(wait_ms=60 * SECOND))
    learn_all(daemon, 20_000)
    staleness = [
        id - step for id, step in sorted((p["id"], p["step"]) for p in published(log, name))
    ]
    assert len(staleness) == 20_000
    assert np.percentile(staleness, 99) <= 400
    assert min(staleness[200:]) >= 199  # No label was used before its time.


def test_a_backlog_is_scored_as_it_would_have_been_live(log, name, run):
    """It spans 100 times the wait and holds 50 times what may be pending."""
    topics, stream = [f"{name}-events", f"{name}-labels"], list(streams.examples(6000))
    times = (int(time.time()) - 86_400 + np.arange(6000)) * SECOND
    for topic, part, delay in zip(
        topics, (streams.unlabelled, streams.label_of), (0, 50 * SECOND + 1), strict=True
    ):
        log.create_topic(topic, 3, {})
        send(log, topic, map(part, stream), (times + delay).tolist())

    wait = LabelWait(wait_ms=60 * SECOND, max_pending=120)
    learn_all(run(*topics, label_wait=wait), 6000)
    live = replayed(streams.delayed(stream, 50), label_wait=wait).predictions
    assert {p["id"]: p["score"] for p in published(log, name)} == {
        p["id"]: p["score"] for p in live
    }


def test_a_silent_label_topic_holds_nothing_up(log, name, events, run):
    log.create_topic(f"{name}-labels", 2, {})
    times = int(time.time()) * SECOND - HOUR * np.arange(100, 0, -1)
    send(log, events, map(streams.unlabelled, streams.examples(100)), times.tolist())
    daemon = run(events, f"{name}-labels", label_wait=LabelWait(wait_ms=10 * HOUR))
    daemon.wait_for("expired_examples_total", 87, cause="timeout")  # The clock trails by two.
    assert daemon.metric("pending_labels") == 13


def test_rows_expire_on_a_quiet_topic(log, events, run):
    send(log, events, map(streams.unlabelled, streams.examples(50)))
    daemon = run(events, label_wait=LabelWait(wait_ms=SECOND))
    daemon.wait_for("expired_examples_total", 50, cause="timeout")


def test_an_example_keeps_its_wait_through_a_restart_with_a_shorter_one(log, name, events, run):
    examples = list(streams.examples(50))
    send(log, events, map(streams.unlabelled, examples))
    run(events, label_wait=LabelWait(wait_ms=HOUR)).wait_for("pending_labels", 50).stop()
    assert read_state(log, Names(name)).waiting.clock.reading > (time.time() - 600) * SECOND

    daemon = run(events, label_wait=LabelWait(wait_ms=1)).ready()
    send(log, events, map(streams.label_of, examples[:20]))
    daemon.wait_for("late_labels_total", 20, outcome="joined").stop()
    assert len(reshard(log, Names(name), 1).waiting) == 30

    run(events, accept_changes=True).ready().stop()
    assert len(reshard(log, Names(name), 2).waiting) == 0


def test_a_partition_behind_an_open_transaction_holds_up_no_other(broker, log, name, run):
    log.create_topic(name, 2, {})
    with Producer({"bootstrap.servers": broker.address, "transactional.id": name}) as upstream:
        upstream.init_transactions()
        upstream.begin_transaction()
        upstream.produce(name, b'{"features": [1], "label": 1}', partition=0)
        upstream.flush()
        with closing(log.writer()) as writer:
            values = [json.dumps(example).encode() for example in streams.examples(20)]
            writer.commit([Outgoing(name, values, partition=1)], {})
        daemon = run(name).wait_for("examples_total", 20)
        upstream.commit_transaction()
    daemon.wait_for("examples_total", 21)


def test_a_daemon_that_has_not_heard_of_new_labels_does_not_take_that_for_silence(monkeypatch):
    log, stream = MemoryLog(), list(streams.examples(20))
    log.create_topic("events", 1, {})
    send(log, "events", map(streams.unlabelled, stream), [5] * 20)
    stalled, asked, poll, span = True, [], MemoryReader.poll, log.span

    def stale_poll(reader, *arguments):
        unheard = stalled and reader.positions().get(Partition("events", 0)) == 20
        return [] if unheard else poll(reader, *arguments)

    monkeypatch.setattr(
        MemoryReader, "poll", lambda r, limit, *a: stale_poll(r, min(limit, 10), *a)
    )
    monkeypatch.setattr(MemoryReader, "caught_up", lambda reader: reader.positions().keys())
    send(log, "events", map(streams.label_of, stream), [6] * 20)
    daemon = Threaded(log, "m", ["events"], label_wait=LabelWait(wait_ms=10))
    daemon.wait_for("pending_labels", 20)
    monkeypatch.setattr(log, "span", lambda partition: asked.append(partition) or span(partition))
    daemon.until(lambda: asked.count(Partition("events", 0)) > 2)
    stalled = False
    learn_all(daemon, 20)
    daemon.stop()
