"""A process that meets a later version's state leaves that version's writer alone."""

import threading
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer

from stream_svm.errors import Fatal
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition
from stream_svm.service.record_limits import RecordLimits
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.recovery.takeover import take_over
from stream_svm.state import frames
from stream_svm.state.names import Names
from stream_svm.state.reading import SILENCE_SECONDS, refuse_newer_format


@pytest.fixture(params=["librdkafka", "kafka-python"])
def log(request, broker):
    with closing(connect(broker.address, request.param, {})) as log:
        yield log


def test_it_neither_joins_the_group_nor_fences_its_successor(log, name, events, run, monkeypatch):
    names, old = Names(name), run(events).ready()
    old.stop()
    with monkeypatch.context() as later:
        later.setattr(frames, "FORMAT", frames.FORMAT + 1)
        newer = list(frames.encode_frame(frames.Kind.BARRIER, 0, [b"nonce"]))
    monkeypatch.setattr(log, "join", lambda *_: pytest.fail("it joined the group"))
    with closing(log.writer(names.transactional_id(0))) as successor:
        successor.commit([Outgoing(names.state, newer, partition=0)], {})
        with pytest.raises(Fatal, match="Upgrade stream-svm"):
            run(events).ready()
        with pytest.raises(Fatal, match="Upgrade stream-svm"):  # As one that was just fenced does.
            reader = StateReader(log, names, 0)
            take_over(log, old.config, reader, threading.Event(), RecordLimits())
        successor.commit([Outgoing(names.state, newer, partition=0)], {})


def test_the_check_does_not_wait_out_a_dead_writers_transaction(broker, log, name):
    log.create_topic(name, 1, {})
    with Producer({"bootstrap.servers": broker.address, "transactional.id": name}) as dead:
        dead.init_transactions()
        dead.begin_transaction()
        for _ in range(20):
            dead.produce(name, b"never committed")
        dead.flush()
        began = time.monotonic()
        refuse_newer_format(log, Partition(name, 0))
        assert time.monotonic() < began + SILENCE_SECONDS / 2
        dead.abort_transaction()
