"""Fixtures for tests of the daemon on real Kafka."""

from contextlib import ExitStack, closing

import pytest

from stream_svm.log.connect import connect
from tests.support.daemon import Process
from tests.support.threaded import Threaded


@pytest.fixture
def log(broker):
    with closing(connect(broker.address, "librdkafka", {})) as log:
        yield log


@pytest.fixture
def events(log, name):
    """An input topic with one partition."""
    log.create_topic(f"{name}-events", 1, {})
    return f"{name}-events"


@pytest.fixture
def cluster(broker, name):
    """The options that name this test's model."""
    return ["--bootstrap-servers", broker.address, "--name", name]


@pytest.fixture
def start(cluster):
    """Starts a daemon. A short session lets its successor take over soon after a kill."""
    with ExitStack() as stack:
        quick = ["--kafka", "session.timeout.ms=2000", "--kafka", "heartbeat.interval.ms=200"]
        yield lambda *given, **how: stack.enter_context(Process(*cluster, *quick, *given, **how))


@pytest.fixture
def run(log, name):
    """Starts a daemon on a thread: `run(*inputs, **config)`."""
    with ExitStack() as stack:

        def run(*inputs, **config):
            daemon = Threaded(log, name, inputs, **config)
            stack.callback(daemon.stop)
            return daemon

        yield run
