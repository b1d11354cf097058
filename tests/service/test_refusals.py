"""Clusters that refuse a record or a trim, or keep a setting to themselves."""

import threading
from contextlib import closing

import pytest

from stream_svm.admin import rollback
from stream_svm.errors import BadUsage
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.failures import Code, failure
from stream_svm.log.interface import Outgoing
from stream_svm.log.memory import MemoryLog
from stream_svm.service import runner
from stream_svm.service.record_limits import RecordLimits
from stream_svm.service.shard import trimmer
from stream_svm.state.names import Names
from tests.support import streams
from tests.support.kafka import read_topic
from tests.support.offline import replayed
from tests.support.threaded import Threaded
from tests.support.topics import dead_letters, published, send

STREAM = list(streams.examples(300))
SMALL_AND_COMPACTED = {"max.message.bytes": "5000", "cleanup.policy": "compact"}


@pytest.fixture
def log():
    return MemoryLog()


def refuse(code):
    def call(*_):
        raise failure(code, "do that", "injected")

    return call


def send_unfit(log, topic):
    """Five examples. The second has a large key, and the fourth has none."""
    keys = [b"a", b"k" * 6000, b"", None, b"e"]
    with closing(log.writer()) as writer:
        writer.commit([Outgoing(topic, map(streams.encode, STREAM[:5]), keys)], {})


def assert_two_dead_letters(log, name, daemon):
    daemon.wait_for("examples_total", 5).stop()
    found = [(h["reason"], h["offset"]) for _, h in dead_letters(log, name)]
    assert found == [("too_large", "1"), ("bad_id", "3")]
    expected = [p["score"] for p in replayed(STREAM[:5]).predictions]
    assert [p["score"] for p in published(log, name)] == expected[::2]
    assert (daemon.metric("predictions_total"), daemon.metric("dead_letters_total")) == (3, 2)


@pytest.mark.parametrize("settings_readable", [True, False])
def test_a_prediction_that_its_topic_would_refuse_is_a_dead_letter(
    settings_readable, log, name, events, run, monkeypatch
):
    log.create_topic(f"{name}.predictions", 1, SMALL_AND_COMPACTED)
    log.create_topic(f"{name}.dead-letters", 1, SMALL_AND_COMPACTED | {"max.message.bytes": "500"})
    send_unfit(log, events)
    if not settings_readable:
        tell, deny = log.topic_config, refuse(Code.TOPIC_AUTHORIZATION_FAILED)
        log.topic_config = lambda topic: (deny if "predictions" in topic else tell)(topic)
        monkeypatch.setattr(runner, "_LONGEST_BACKOFF_SECONDS", 0)
    daemon = run(events)
    assert_two_dead_letters(log, name, daemon)
    assert (daemon.metric("retries_total") == 0) == settings_readable
    letters = read_topic(log, f"{name}.dead-letters")
    assert [letter.key for letter in letters] == [f"{events}/0/{n}".encode() for n in (1, 3)]


@pytest.mark.parametrize("client", CLIENTS)
def test_real_refusals_are_learned_from(client, broker, name, monkeypatch):
    monkeypatch.setattr(runner, "RecordLimits", lambda: RecordLimits(batch_bytes=9000))
    with closing(connect(broker.address, client, {})) as log:
        log.create_topic(name, 1, {})
        log.create_topic(f"{name}.predictions", 1, SMALL_AND_COMPACTED)
        send_unfit(log, name)
        tell = log.topic_config
        log.topic_config = lambda topic: {} if "predictions" in topic else tell(topic)
        assert_two_dead_letters(log, name, Threaded(log, name, [name]))


def test_a_client_limit_too_small_for_the_state_is_refused(log, events, run):
    log.record_limit = 100_000
    with pytest.raises(BadUsage, match=r"max\.request\.size"):
        run(events).ready()


@pytest.mark.parametrize("code", [Code.UNSUPPORTED_VERSION, Code.TOPIC_AUTHORIZATION_FAILED])
def test_a_refused_trim_is_counted_and_tried_again(
    code, log, name, events, run, caplog, monkeypatch
):
    monkeypatch.setattr(trimmer, "_TRIM_SECONDS", 0)
    log.trim = refuse(code)
    daemon = run(events, history_keep=1, history_interval=0.01).ready()
    send(log, events, STREAM)
    daemon.wait_for("examples_total", 300).wait_for("trim_failures_total", 5)
    archive = next(rollback.history(log, Names(name)))
    rollback.request_rollback(log, Names(name), archive)
    daemon.wait_for("rollbacks_total", 1)
    assert caplog.text.count(f"{name}.history grows") == 1
    del log.trim
    daemon.until(lambda: log.span(Names(name).archives).start > 0)


def test_commits_go_on_while_a_trim_waits(log, events, run):
    waiting, done = threading.Event(), threading.Event()
    log.trim = lambda *_: waiting.set() or done.wait()
    try:
        daemon = run(events, history_keep=1, history_interval=0.01).ready()
        send(log, events, STREAM[:100])
        daemon.until(waiting.is_set)
        send(log, events, STREAM[100:])
        daemon.until(lambda: daemon.metric("examples_total") == 300, 10)
    finally:
        done.set()


@pytest.mark.parametrize(
    "key", ["cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes"]
)
def test_a_setting_that_is_not_reported_is_named(key, log, name, events, run, caplog):
    tell = log.topic_config
    log.topic_config = lambda topic: {k: v for k, v in tell(topic).items() if k != key}
    send(log, events, [b"{", *STREAM])
    run(events).wait_for("examples_total", 300)
    assert f"{name}.state. Make sure that it acts as with {key}=" in caplog.text


def test_unclean_election_on_the_state_topic_is_warned_of(log, name, events, run, caplog):
    config = {"retention.ms": "-1", "unclean.leader.election.enable": "true"}
    log.create_topic(f"{name}.state", 1, config)
    run(events).ready()
    assert caplog.text.count("allows unclean") == 1
    assert f"{name}.state allows unclean" in caplog.text


@pytest.mark.parametrize("policy", ["delete", "compact", "compact,delete"])
def test_a_compacted_input_is_warned_of(policy, log, name, run, caplog):
    log.create_topic(name, 1, {"cleanup.policy": policy})
    run(name).ready()
    warning = f"The input topic {name} is compacted"
    assert caplog.text.count(warning) == caplog.text.count("erase") == ("compact" in policy)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_dead_letter_keeps_its_records_headers(client, broker, name):
    """The second record is refused after the merge, and the third's headers do not fit."""
    own = [("__value_schema_id", b"\0\0\0\0\7"), ("trace", None), ("trace", b"\xff")]
    values = [b"\2\4", streams.encode(STREAM[0] | {"label": "neither"}), b"{", b"{"]
    headers = [[("offset", b"99"), *own], own, [("large", bytes(6000))], []]
    with closing(connect(broker.address, client, {})) as log:
        log.create_topic(name, 1, {})
        log.create_topic(f"{name}.dead-letters", 1, {"max.message.bytes": "5000"})
        with closing(log.writer()) as writer:
            writer.commit([Outgoing(name, values, headers=headers)], {})
        Threaded(log, name, [name]).wait_for("dead_letters_total", 4).stop()
        letters = read_topic(log, f"{name}.dead-letters")
    assert [letter.value for letter in letters] == values
    assert [letter.headers[5:] for letter in letters] == [own, own, [], []]
    assert [dict(letter.headers)["offset"] for letter in letters] == [b"0", b"1", b"2", b"3"]
    assert b"its headers do not fit" in dict(letters[2].headers)["detail"]
