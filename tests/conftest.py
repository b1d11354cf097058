"""Fixtures for every layer. Under pytest-xdist each worker has brokers of its own."""

import gc
import logging
import uuid

import pytest

from stream_svm.broker import Broker
from tests.support.kafka import require_kafka
from tests.support.kafka_secure import running_secure_broker


def pytest_collection_finish():
    """Spares every later collection of garbage the objects that all the imports made."""
    gc.freeze()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Kafka broker at `.address`. It is shared: a test that stops one makes its own."""
    require_kafka()
    running = Broker(tmp_path_factory.mktemp("kafka"))
    running.start()
    yield running
    running.kill()


@pytest.fixture
def caplog(caplog):
    """Without kafka-python's own warnings: an earlier test's client may still be closing."""

    def wanted(record):
        return record.levelno < logging.WARNING or record.name.partition(".")[0] != "kafka"

    with caplog.filtering(wanted):
        yield caplog


@pytest.fixture
def name():
    """A name that no other test uses, for a topic, a group or a model."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def secure_broker(tmp_path_factory):
    """A real broker with TLS, SASL and ACLs: see `tests.support.kafka_secure.SecureBroker`."""
    with running_secure_broker(tmp_path_factory.mktemp("secure-kafka")) as running:
        yield running
