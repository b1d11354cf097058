"""Standbys, outages and probes."""

import json
import time
from contextlib import closing

import pytest

from stream_svm.broker import Broker
from stream_svm.errors import Fatal, Unavailable
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.memory import MemoryLog, MemoryWriter
from stream_svm.options import ModelOptions
from stream_svm.service.daemon import STUCK_SECONDS
from stream_svm.service.recovery import takeover
from tests.faults.audit import audit
from tests.support import streams
from tests.support.kafka import eventually, require_kafka
from tests.support.threaded import Threaded
from tests.support.topics import published, send

STREAM = list(streams.examples(600))
PROBE = [json.dumps(streams.unlabelled(STREAM[0])).encode()]


def test_a_standby_serves_reads_and_takes_over_without_a_full_restore(log, name, events, run):
    send(log, events, STREAM[:300])
    active = run(events).wait_for("examples_total", 300)
    standby = run(events).ready()
    standby.until(lambda: standby.service.describe()["step"] == 300)
    assert standby.service.describe()["role"] == "standby"
    assert standby.metric("role", role="standby") == active.metric("role", role="active") == 1
    assert standby.service.predict(PROBE, True) == active.service.predict(PROBE, True)
    tailed = standby.service.state_readers[0].follower.state

    active.stop()
    send(log, events, STREAM[300:])
    standby.wait_for("examples_total", 300)
    assert standby.service.runners[0].shard.state is tailed
    assert audit(log, name, [events])["learned"] == 600


def test_a_standby_with_other_options_fails_before_it_is_needed(events, run):
    run(events).ready()
    with pytest.raises(Fatal, match="--lambda"):
        run(events, options=ModelOptions(lam=0.1)).wait_for("owned_shards", 1)


def test_a_second_instance_may_start_during_a_restore(log, name, events, run, monkeypatch):
    send(log, events, STREAM[:300])
    run(events).wait_for("examples_total", 300).stop()
    send(log, events, STREAM[300:])

    def read_once_both_have_joined(*arguments):
        eventually(lambda: log.members(name) == 2)
        return read(*arguments)

    read = takeover.read_to_barrier
    monkeypatch.setattr(takeover, "read_to_barrier", read_once_both_have_joined)
    first = run(events)
    first.until(lambda: first.service.not_ready() == "Restoring shard 0.")
    second = run(events).ready()
    first.wait_for("examples_total", 300)
    assert (first.metric("restores_total"), second.metric("restores_total")) == (1, 0)
    assert audit(log, name, [events])["learned"] == 600


def test_a_fenced_daemon_starts_again_and_doubles_nothing(log, name, events, run):
    send(log, events, STREAM[:300])
    daemon = run(events).wait_for("examples_total", 300)
    log.writer(f"{name}-0").close()
    send(log, events, STREAM[300:])
    daemon.wait_for("examples_total", 600)
    assert (daemon.metric("restores_total"), daemon.metric("predictions_total")) == (2, 600)
    assert audit(log, name, [events])["learned"] == 600


@pytest.mark.parametrize("client", CLIENTS)
def test_an_outage_shows_in_readiness_and_is_waited_out(client, name, tmp_path):
    require_kafka()
    with Broker(tmp_path) as broker, closing(connect(broker.address, client, {})) as log:
        log.create_topic("events", 1, {})
        send(log, "events", STREAM[:300])
        daemon = Threaded(log, name, ["events"]).wait_for("examples_total", 300)
        broker.kill()
        daemon.until(lambda: "unavailable" in (daemon.service.not_ready() or ""))
        assert (daemon.metric("ready"), daemon.service.alive()) == (0, True)
        broker.start()
        daemon.ready()
        send(log, "events", STREAM[300:])
        daemon.wait_for("examples_total", 600).stop()
        assert len(published(log, name)) == 600


def test_a_stuck_loop_is_not_alive(name):
    log = MemoryLog()
    log.create_topic("events", 1, {})
    daemon = Threaded(log, name, ["events"]).ready()
    with daemon.service.runners[0].shard.lock:  # The loop blocks on it at its next commit.
        assert daemon.service.alive()
        time.sleep(0.3)
        daemon.service.clock = lambda: time.monotonic() + STUCK_SECONDS
        assert not daemon.service.alive()
    eventually(daemon.service.alive)
    daemon.stop()


def test_a_shard_whose_commits_keep_failing_is_not_ready_between_them(name, monkeypatch):
    def refuse_predictions(writer, topic, *record):
        if topic.endswith(".predictions"):
            raise Unavailable("too few replicas for predictions")
        append(writer, topic, *record)

    append = MemoryWriter.append
    log = MemoryLog()
    log.create_topic("events", 1, {})
    daemon = Threaded(log, name, ["events"]).ready()
    monkeypatch.setattr(MemoryWriter, "append", refuse_predictions)
    send(log, "events", STREAM)
    daemon.wait_for("retries_total", 1)
    while daemon.metric("restores_total") < 4:
        assert "predictions" in daemon.service.not_ready()
    monkeypatch.undo()
    daemon.wait_for("examples_total", 600).ready().stop()
