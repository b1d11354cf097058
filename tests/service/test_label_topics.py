"""Events and labels on two topics, with record times of the test's choosing."""

import time

from confluent_kafka import Producer

from stream_svm.options import LabelWait
from tests.support import streams
from tests.support.offline import replayed
from tests.support.topics import published

SECOND = 1000


def write(broker, topic, timed_messages):
    settings = {"bootstrap.servers": broker.address, "partitioner": "murmur2_random"}
    with Producer(settings) as producer:
        for at, message in timed_messages:
            producer.produce(topic, streams.encode(message), message["id"], timestamp=at)
        assert producer.flush(30) == 0


def test_a_backlog_is_joined_as_it_would_have_been_live(broker, log, name, events, run):
    """It spans 100 times the wait and holds 50 times what may be pending."""
    log.create_topic(f"{name}-labels", 1, {})
    stream, start = list(streams.examples(6000)), int(time.time() - 86_400) * SECOND
    at = [start + n * SECOND for n in range(len(stream))]
    write(broker, events, zip(at, map(streams.unlabelled, stream), strict=True))
    late = [time + 50 * SECOND + 1 for time in at]
    write(broker, f"{name}-labels", zip(late, map(streams.label_of, stream), strict=True))

    label_wait = LabelWait(wait_ms=60 * SECOND, max_pending=120)
    daemon = run(events, f"{name}-labels", label_wait=label_wait).wait_for("examples_total", 6000)
    assert daemon.metric("expired_examples_total") == 0
    live = replayed(streams.delayed(stream, 50), label_wait=label_wait).predictions
    assert [p["score"] for p in published(log, name)] == [p["score"] for p in live]


def test_a_silent_label_topic_does_not_keep_examples_for_ever(broker, log, name, events, run):
    log.create_topic(f"{name}-labels", 2, {})
    start = int(time.time() - 86_400) * SECOND
    stream = map(streams.unlabelled, streams.examples(100))
    write(broker, events, ((start + n * SECOND, message) for n, message in enumerate(stream)))
    daemon = run(events, f"{name}-labels", label_wait=LabelWait(wait_ms=10 * SECOND))
    daemon.wait_for("expired_examples_total", 89, cause="timeout")
    assert daemon.metric("pending_labels") == 11
