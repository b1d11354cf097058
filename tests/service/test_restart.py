"""What a daemon makes of the state and the inputs that it finds, on real Kafka."""

from contextlib import closing

import pytest
from confluent_kafka import Producer

from stream_svm.errors import BadUsage, Fatal
from stream_svm.log.interface import Partition
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.state.names import Names
from stream_svm.state.reading import read_state
from tests.support import streams
from tests.support.kafka import delete_topic, eventually, read_topic
from tests.support.offline import replayed
from tests.support.topics import batch, published, send

STREAM = list(streams.examples(1000))
WAIT = LabelWait(wait_ms=3_600_000)


def scores(predictions):
    return [(p["id"], p["score"], p["probability"], p["step"]) for p in predictions]


@pytest.fixture
def half_done(log, events, run):
    """A stopped model that has learned the first half of the stream."""
    send(log, events, STREAM[:500])
    run(events).wait_for("examples_total", 500).stop()


@pytest.mark.parametrize("interval", [0.01, 10.0])
def test_the_commit_interval_changes_nothing_and_a_stop_commits(interval, log, name, events, run):
    daemon = run(events, commit_interval=interval).ready()
    for start in range(0, 1000, 100):
        send(log, events, STREAM[start : start + 100])
    daemon.until(lambda: daemon.service.describe()["step"] == 1000)
    daemon.stop()
    assert scores(published(log, name)) == scores(replayed(STREAM).predictions)


@pytest.mark.parametrize("ending", ["aborted", "left open"])
def test_a_death_in_a_snapshot_leaves_the_last_commit(
    ending, half_done, broker, log, name, events, run
):
    send(log, events, STREAM[500:])
    doomed = read_state(log, Names(name))
    doomed.head.sequence += 1
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": f"{name}-0"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(f"{name}.predictions", b"never committed")
    for record in doomed.snapshot():
        producer.produce(f"{name}.state", record[:-1])
    producer.flush()
    if ending == "aborted":
        producer.abort_transaction()

    run(events).wait_for("examples_total", 500).stop()
    del producer  # This stops it. `close` would fail to abort, now that it has been fenced.
    unbroken = replayed(STREAM)
    assert scores(published(log, name)) == scores(unbroken.predictions)
    assert read_state(log, Names(name)).model.snapshot() == unbroken.pipeline.model.snapshot()


def test_options_that_contradict_the_model_are_refused(half_done, log, name, events, run):
    log.grow_topic(f"{name}.state", 2)
    for config, option in [
        ({"options": ModelOptions(lam=0.1)}, "--lambda"),
        ({"options": ModelOptions(text=("note",))}, "--text"),
        ({"shards": 2}, "stored with 1.*model reshard --shards 2"),
        ({"shards": 3}, "model reshard --shards 3"),
    ]:
        with pytest.raises(Fatal, match=option):
            run(events, **config).wait_for("examples_total", 1)
    assert run(events).ready().metric("model_step") == 500


def test_waiting_examples_outlive_a_restart_and_are_not_dropped_unasked(log, events, run):
    send(log, events, map(streams.unlabelled, STREAM[:10]))
    run(events, label_wait=WAIT).wait_for("pending_labels", 10).stop()
    with pytest.raises(Fatal, match="--label-wait is off, but 10"):
        run(events).ready()
    send(log, events, map(streams.label_of, STREAM[:4]))
    assert run(events, label_wait=WAIT).wait_for("examples_total", 4).metric("pending_labels") == 6


def test_an_offset_that_aged_out_stops_it_until_the_gap_is_accepted(half_done, log, events, run):
    send(log, events, STREAM[500:])
    log.trim(Partition(events, 0), 600)
    with pytest.raises(Fatal, match=r"Offsets 500 to 599 .* --accept-gap"):
        run(events).ready()
    assert run(events, accept_gap=True).wait_for("examples_total", 400).metric("model_step") == 900


def test_a_commit_marker_that_aged_out_is_no_gap(log, name, events, run):
    with closing(log.writer(f"{name}-upstream")) as upstream:
        upstream.commit([batch(events, STREAM[:10])], {})
    daemon = run(events).wait_for("examples_total", 10)
    daemon.until(lambda: read_state(log, Names(name)).head.inputs[events].offsets == {0: 11})
    daemon.stop()
    log.trim(Partition(events, 0), 11)
    assert run(events).ready().metric("model_step") == 10


def test_a_topic_created_again_stops_it_until_the_gap_is_accepted(
    half_done, broker, log, events, run
):
    delete_topic(broker.address, events)
    eventually(lambda: log.topic(events) is None)
    log.create_topic(events, 1, {})
    send(log, events, STREAM)
    with pytest.raises(Fatal, match=r"created again.* --accept-gap"):
        run(events).ready()
    assert (
        run(events, accept_gap=True).wait_for("examples_total", 1000).metric("model_step") == 1500
    )


def test_a_state_without_a_snapshot_is_never_taken_for_a_new_model(
    half_done, log, name, events, run
):
    state = Partition(f"{name}.state", 0)
    log.trim(state, log.span(state).end)
    with pytest.raises(Fatal, match="no whole snapshot"):
        run(events).ready()


def test_start_latest_holds_for_the_first_start_only(log, name, events, run):
    send(log, events, STREAM[:5])
    run(events, start_latest=True).ready().stop()
    send(log, events, STREAM[5:8])
    run(events, start_latest=True).wait_for("examples_total", 3)
    assert [p["offset"] for p in published(log, name)] == [5, 6, 7]


def test_a_state_topic_that_could_lose_the_model_is_refused(log, name, events, run):
    log.create_topic(f"{name}.state", 1, {"cleanup.policy": "compact"})
    with pytest.raises(Fatal, match=r"cleanup.policy=delete, retention.ms=-1"):
        run(events).ready()


def test_it_refuses_to_read_its_own_output(log, name, run):
    with pytest.raises(BadUsage, match="two roles"):
        run(f"{name}.predictions").ready()


def test_an_idle_shard_writes_nothing(half_done, log, name, events, run):
    daemon = run(events, commit_interval=0.01).ready()
    daemon.wait_for("commit_duration_seconds_count", 1)
    before = len(read_topic(log, f"{name}.state"))
    assert not daemon.stopping.wait(0.5)
    assert len(read_topic(log, f"{name}.state")) == before
