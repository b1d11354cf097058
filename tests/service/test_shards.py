"""Several shards, on real Kafka."""

import json

import pytest

from stream_svm.admin.reshard import reshard
from stream_svm.errors import Fatal
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.shard import trimmer, writer
from stream_svm.state.names import Names
from tests.faults.audit import audit, shard_states
from tests.support import streams
from tests.support.daemon import cli
from tests.support.feeder import Feeder
from tests.support.threaded import Threaded
from tests.support.topics import published, send

WAIT = LabelWait(wait_ms=3_600_000)


@pytest.fixture
def inputs(log, name):
    """An events topic and a labels topic, of four partitions each."""
    topics = [f"{name}-events", f"{name}-labels"]
    for topic in topics:
        log.create_topic(topic, 4, {})
    return topics


def at_step(daemons, shards, step):
    def merged():
        steps = [sum(d.metric("model_step", shard=str(n)) for d in daemons) for n in range(shards)]
        return steps == [step] * shards

    daemons[0].until(merged)


def test_shards_spread_over_processes_and_share_what_only_one_has_seen(log, name, inputs, run):
    config = {"shards": 2, "options": ModelOptions(multiclass=True)}
    daemons = [run(inputs[0], **config).ready(), run(inputs[0], **config)]
    daemons[0].until(lambda: [d.metric("owned_shards") for d in daemons] == [1, 1])
    send(log, inputs[0], streams.examples(400, classes=["low", "mid", "high"]))
    at_step(daemons, 2, 400)
    rare = {"id": "one key", "features": {"sighting": "yeti"}, "label": "rare"}
    send(log, inputs[0], [rare] * 30)
    at_step(daemons, 2, 430)

    probe = [json.dumps(streams.unlabelled(rare)).encode()]
    first, second = (daemon.service.predict(probe, False)[0] for daemon in daemons)
    assert first["prediction"] == second["prediction"] == "rare"
    assert sum(daemon.metric("examples_total") for daemon in daemons) == 430
    assert len(published(log, name)) == 430


def test_inputs_that_cannot_be_joined_are_refused_at_start_and_waited_out_later(log, inputs, run):
    daemon = run(*inputs, shards=2, label_wait=WAIT).ready()
    log.grow_topic(inputs[0], 5)
    daemon.until(lambda: "events has 5" in (daemon.service.not_ready() or ""))
    with pytest.raises(Fatal, match=r"events has 5, .*labels has 4"):
        run(*inputs, shards=2, label_wait=WAIT).ready()
    log.grow_topic(inputs[1], 5)
    send(log, inputs[0], streams.examples(100))
    daemon.wait_for("examples_total", 100).ready()


def test_a_standby_is_not_misled_by_the_state_from_before_a_reshard(name):
    log = MemoryLog()
    log.create_topic("events", 2, {})
    daemon = Threaded(log, name, ["events"], commit_interval=0.001)
    for step, example in enumerate(streams.examples(70), 1):
        send(log, "events", [example])
        daemon.wait_for("examples_total", step)
    daemon.stop()
    reshard(log, Names(name), 2)
    daemons = [Threaded(log, name, ["events"], shards=2).ready() for _ in range(3)]
    assert daemons[2].service.describe()["role"] == "standby"
    for daemon in reversed(daemons):
        daemon.stop()


def test_partitions_added_to_the_input_are_picked_up(log, name, events, run):
    daemon = run(events, shards=2, start_latest=True).ready()
    log.grow_topic(events, 4)
    send(log, events, streams.examples(100))
    at_step([daemon], 2, 100)
    assert {p["partition"] for p in published(log, name)} == {0, 1, 2, 3}


def test_resharding_keeps_the_model_its_place_and_the_waiting_examples(
    log, name, inputs, cluster, run
):
    stream, learned = list(streams.examples(900)), 0
    for stage, shards in enumerate([2, 4, 1]):
        if stage:
            cli("model", "reshard", *cluster, "--shards", shards)
            assert {state.model.step for state in shard_states(log, name)} == {learned}
        send(log, inputs[0], map(streams.unlabelled, stream[300 * stage : 300 * (stage + 1)]))
        answered, learned = max(0, 300 * stage - 100), 300 * stage + 200
        send(log, inputs[1], map(streams.label_of, stream[answered:learned]))
        daemon = run(*inputs, shards=shards, label_wait=WAIT)
        daemon.wait_for("examples_total", learned - answered).wait_for("pending_labels", 100)
        assert daemon.metric("late_labels_total", outcome="joined") == learned - answered
        with pytest.raises(Fatal, match="still run"):
            reshard(log, Names(name), 3)
        daemon.stop()

    predictions = published(log, name)
    assert sorted(p["id"] for p in predictions) == sorted(e["id"] for e in stream)
    (state,) = shard_states(log, name)
    assert (state.model.step, len(state.waiting)) == (800, 100)
    last = [p for p in predictions if int(p["id"][1:]) >= 600]
    assert streams.losses(last, {e["id"]: e["label"] for e in stream})[1] < 60
    with pytest.raises(Fatal, match="stored with 1"):
        run(*inputs, shards=4, label_wait=WAIT).ready()


def test_the_state_exchange_and_history_topics_are_trimmed(log, name, inputs, run, monkeypatch):
    monkeypatch.setattr(writer, "SMALLEST_SNAPSHOT_GAP", 0)
    monkeypatch.setattr(trimmer, "_TRIM_SECONDS", 0.1)
    daemon = run(inputs[0], shards=2, commit_interval=0.02, history_interval=0.1, history_keep=3)

    def mostly_trimmed(topic):
        span = log.span(Partition(f"{name}.{topic}", 0))
        # A young model's state is still growing, and with it the gap between its snapshots.
        return span.start > (0.4 if topic == "state" else 0.75) * span.end > 20

    daemon.ready()
    with Feeder(log, inputs[:1], streams.examples(10**9), each=10) as feeder:
        for topic in ("state", "exchange", "history"):
            daemon.until(lambda: mostly_trimmed(topic))  # noqa: B023
    daemon.stop()
    at_step([run(inputs[0], shards=2)], 2, len(feeder.sent))
    assert audit(log, name, inputs[:1])["learned"] == len(feeder.sent)
