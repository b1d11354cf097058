"""A broker is killed and started again under both clients. Nothing about that is fatal."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from stream_svm.broker import Broker
from stream_svm.errors import Unavailable
from stream_svm.log import CLIENTS
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Partition, records_of
from tests.support.kafka import eventually, require_kafka, together

IMPATIENT = {"session.timeout.ms": "3000", "transaction.timeout.ms": "3000"}


class User:
    """One of everything, on one client."""

    def __init__(self, address, client, keep):
        self.name, self.keep = client, keep
        self.log = keep(connect(address, client, IMPATIENT))
        self.log.create_topic(client, 1, {})
        self.topic = self.log.topic(client)
        self.member = keep(self.log.join(client, client))
        self.reader = keep(self.log.reader({Partition(client, 0): 0}))
        self.writer = keep(self.log.writer(client, client))
        patient_log = keep(connect(address, client, {"transaction.timeout.ms": "300000"}))
        self.patient = keep(patient_log.writer(f"{client}-patient", client))
        self.commit(b"before")
        assert self.read() == [b"before"]
        eventually(self.member.owned)

    def commit(self, value):
        self.writer.commit([Outgoing(self.name, [value])], {Partition(self.name, 0): 0})

    def read(self):
        return [record.value for record in records_of(patiently(lambda: self.reader.poll(10)))]

    def commit_patiently(self):
        """Begun while the broker is down, this one commit ends when the broker is back."""
        self.patient.commit([], {Partition(self.name, 0): 1})

    def fail_to_write(self):
        with pytest.raises(Unavailable):
            self.commit(b"during")
        self.writer.close()
        eventually(lambda: self.member.owned() is None)

    def fail_to_ask(self):
        with pytest.raises(Unavailable):
            self.log.topic(self.name)

    def recover(self):
        assert patiently(lambda: self.log.topic(self.name)) == self.topic
        self.writer = self.keep(patiently(lambda: self.log.writer(self.name, self.name)))
        self.commit(b"after")
        assert self.read() == [b"after"]
        assert eventually(self.member.owned) == {0}


def patiently(call):
    def attempt():
        with suppress(Unavailable):
            return call()

    return eventually(attempt)


def calls_under_way():
    return {thread for thread in threading.enumerate() if thread.name == "kafka-call"}


def test_everything_but_an_impatient_writer_outlasts_a_broker_restart(tmp_path, keep):
    require_kafka()
    earlier_calls = calls_under_way()
    broker = Broker(tmp_path)
    broker.start()
    try:
        users = [User(broker.address, client, keep) for client in CLIENTS]
        broker.kill()
        with ThreadPoolExecutor() as pool:
            commits = [pool.submit(user.commit_patiently) for user in users]
            together(step for user in users for step in (user.fail_to_write, user.fail_to_ask))
            broker.start()
            for commit in commits:
                commit.result()
        together(user.recover for user in users)
        for user in users:
            user.member.close()
        # A call that waited for ever would keep its producer in memory, once for each outage.
        eventually(lambda: calls_under_way() <= earlier_calls)
    finally:
        broker.kill()
