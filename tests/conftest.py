"""Fixtures for every layer. Under pytest-xdist each worker has brokers of its own."""

import uuid

import pytest

from stream_svm.broker import Broker
from tests.support.kafka import require_kafka


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Kafka broker at `.address`. It is shared: a test that stops one makes its own."""
    require_kafka()
    running = Broker(tmp_path_factory.mktemp("kafka"))
    running.start()
    yield running
    running.kill()


@pytest.fixture
def name():
    """A name that no other test uses, for a topic, a group or a model."""
    return f"test-{uuid.uuid4().hex[:12]}"
