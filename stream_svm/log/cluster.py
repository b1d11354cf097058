"""What the two Kafka adapters have in common: time limits, and making topics."""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress

from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.interface import MAX_RECORD_BYTES, Log, Partition

logger = logging.getLogger(__name__)

REQUEST_SECONDS = 5.0
SETTLE_SECONDS = 15.0
"""For what may wait on an election: a new topic's leaders, or a transaction coordinator."""
CLOSE_SECONDS = 2.0

LONE_FETCH_WAIT_MS = 3000
"""A reader of one partition, merged with no other, can let a fetch wait long: it holds up nothing.

It does not where the user has set a smallest fetch, which would wait as long, or a timeout.
"""

FEWEST_REPLICAS = 3
CLUSTER_DEFAULT = -1
"""As a replication factor: whatever the cluster gives a topic that asks for none."""

BUFFER_BYTES = 32 * 1024 * 1024
BATCH_BYTES = 900_000
"""Below Kafka's default `max.message.bytes`, which applies to a whole batch."""


def fetch_share(partitions: int) -> int:
    """The bytes to fetch of each partition at a time. A merge holds about one fetch of each."""
    return min(max(BUFFER_BYTES // 4 // max(partitions, 1), 64 * 1024), 1024 * 1024)


class ClusterLog(Log):
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._trims: ClusterLog | None = None
        """The same cluster, over connections that only trims use."""
        self._trim_lock, self._closed = threading.Lock(), False

    @property
    def record_limit(self) -> int:
        request = int(self._settings.get("message.max.bytes", MAX_RECORD_BYTES))
        queue = 1024 * int(self._settings.get("queue.buffering.max.kbytes", MAX_RECORD_BYTES))
        return min(request, queue, MAX_RECORD_BYTES)

    def _batch_bytes(self, limit: int) -> int:
        """The clients' batch size is a target that framing may exceed, so it has some slack."""
        wanted = int(self._settings.get("batch.size", BATCH_BYTES))
        return min(wanted, BATCH_BYTES, min(limit, self.record_limit) * 9 // 10)

    @abstractmethod
    def greet(self) -> None:
        """Returns once a broker has answered."""

    @abstractmethod
    def _create(self, name: str, partitions: int, replicas: int, config: Mapping[str, str]) -> None:
        """Succeeds too if another process has just made the topic."""

    @abstractmethod
    def _broker_config(self) -> Mapping[str, str]:
        """The settings of any one broker."""

    @abstractmethod
    def _grow(self, name: str, partitions: int) -> None:
        """Succeeds too if another process has just grown the topic."""

    @abstractmethod
    def _delete_records(self, partition: Partition, offset: int) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def trim(self, partition: Partition, offset: int) -> None:
        # A broker answers a connection's requests in turn, and this one waits for every follower.
        with self._trim_lock:
            if self._closed:
                raise Unavailable("the connection to Kafka is closed")
            trims = self._trims = self._trims or type(self)(self._settings)
        trims._delete_records(partition, offset)

    def close(self) -> None:
        with self._trim_lock:
            self._closed = True
        if self._trims:
            self._trims.close()
        self._disconnect()

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        # Looking first means that a topic made by an administrator needs no right to create.
        if self.topic(name) is None:
            replicas = self._wanted_replicas()
            try:
                self._create(name, partitions, replicas, config)
            except Fatal:  # There are too few brokers, or a policy sets the number.
                self._create(name, partitions, CLUSTER_DEFAULT, config)
            self._await_leaders(name, 1)

    def _wanted_replicas(self) -> int:
        """Kafka's own default is one replica, which would lose the model with one disk."""
        try:
            default = self._broker_config().get("default.replication.factor", 1)
        except (Fatal, Unavailable):  # Reading it takes a right on the cluster.
            return FEWEST_REPLICAS
        return max(int(default), FEWEST_REPLICAS)

    def grow_topic(self, name: str, partitions: int) -> None:
        topic = self.topic(name)
        if topic is None or topic.partitions < partitions:
            self._grow(name, partitions)
            self._await_leaders(name, partitions)

    def _await_leaders(self, name: str, at_least: int) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                topic = self.topic(name)
                if topic and topic.partitions >= at_least:
                    for number in range(topic.partitions):
                        self.span(Partition(name, number))
                    return
            time.sleep(0.02)
        raise Unavailable(f"the partitions of topic {name} have no leaders yet")


def within(seconds: float, call: Callable[[], object]) -> None:
    """Raises TimeoutError if `call` takes longer, and leaves it to finish in the background."""
    outcome: Future[object] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name="kafka-call", daemon=True).start()
    outcome.result(seconds)


def close_promptly(close: Callable[[], object]) -> None:
    """A client says goodbye to brokers that may be gone, which must not hold us up."""
    try:
        within(CLOSE_SECONDS, close)
    except Exception as error:
        logger.debug("A Kafka client did not close cleanly: %r", error)
