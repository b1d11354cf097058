"""Real Kafka for tests, and small ways to wait on a log."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from confluent_kafka.admin import AdminClient

from stream_svm.broker import Broker, Quorum, java
from stream_svm.errors import Fatal
from stream_svm.log.interface import EARLIEST, Partition, records_of
from tests.support.needs import missing

# Where Kafka's Java producer puts these keys among 7 partitions. One test asks it again.
JAVA_PARTITIONS = {
    b"a": 5,
    b"abc": 4,
    b"a1b2": 3,
    b"12345": 3,
    b"": 2,
    b"cl\xc3\xa9-\xc3\xbc": 2,
    b"user-000042": 1,
    b"ab": 0,
}


def require_kafka():
    """Skips the test (under CI, fails it) if Java or Kafka's jars cannot be had."""
    try:
        java.command("kafka.Kafka", [])
    except Fatal as error:
        missing(str(error))


@contextmanager
def cluster(folder, nodes=3, properties=None):
    """Running brokers that replicate every topic. Each can be killed and started again."""
    require_kafka()
    quorum = Quorum.of(nodes)
    brokers = [
        Broker(folder / f"node-{node}", 0, properties, quorum=quorum, node=node)
        for node in range(nodes)
    ]
    try:
        together(broker.launch for broker in brokers)
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers
    finally:
        for broker in brokers:
            broker.kill()


def delete_topic(address, topic):
    with AdminClient({"bootstrap.servers": address}) as admin:
        admin.delete_topics([topic])[topic].result()


def together(calls):
    """Makes the calls at the same time, and raises the first one's error."""
    with ThreadPoolExecutor(16) as pool:
        for future in [pool.submit(call) for call in calls]:
            future.result()


def eventually(condition, seconds=30):
    """The first true value of `condition()`. Asking costs CPU, so a long wait asks less often."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s"
        time.sleep(min(0.01 + waited / 10, 0.15))
    return value


def drain(reader):
    """All the records that a reader gives until its lag is zero."""
    records = []

    def caught_up():
        records.extend(records_of(reader.poll(10_000)))
        return all(lag == 0 for lag in reader.lag().values())

    eventually(caught_up)
    return records


def read_topic(log, topic):
    """Every committed record of a topic."""
    partitions = range(log.topic(topic).partitions)
    with closing(log.reader({Partition(topic, n): EARLIEST for n in partitions})) as reader:
        return drain(reader)
