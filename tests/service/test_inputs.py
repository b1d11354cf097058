"""What a shard's inputs say of topics that are quiet."""

from contextlib import closing

import pytest

from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.memory import MemoryLog
from stream_svm.model import Model
from stream_svm.service.config import Config
from stream_svm.service.shard.inputs import Inputs
from stream_svm.state.names import Names
from stream_svm.state.shard_state import Position
from tests.support import streams
from tests.support.kafka import eventually
from tests.support.topics import send


def inputs_of(log, *topics):
    for topic in topics:
        log.create_topic(topic, 1, {})
    config = Config(names=Names("m"), inputs=topics, output="predictions")
    positions = {topic: Position(log.topic(topic).id, {0: 0}) for topic in topics}
    return closing(Inputs(log, config, Model(config.options), positions))


def test_a_look_for_silence_keeps_what_it_finds_for_the_next_poll():
    log = MemoryLog()
    with inputs_of(log, "events") as inputs:
        assert not inputs.silent()  # Nothing has been polled yet.
        assert inputs.poll() is None
        assert inputs.silent()
        send(log, "events", streams.examples(3))
        assert not inputs.silent()
        assert not inputs.silent()
        assert set(inputs.positions().values()) == {0}
        assert inputs.poll().offsets.tolist() == [0, 1, 2]


@pytest.mark.parametrize("client", CLIENTS)
def test_no_input_waits_out_a_long_fetch_of_a_quiet_one(broker, client, name, monkeypatch):
    for adapter in ("librdkafka", "kafka_python"):
        monkeypatch.setattr(f"stream_svm.log.{adapter}.consumer.LONG_POLL_MS", 55_000)
    log = connect(broker.address, client, {})
    with closing(log), inputs_of(log, name, f"{name}-quiet") as inputs:
        send(log, name, streams.examples(1))
        assert eventually(inputs.poll).length == 1
