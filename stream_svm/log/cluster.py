"""What the two Kafka adapters share: time limits, creating topics, and group membership."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress

from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.interface import MAX_RECORD_BYTES, Log, Partition
from stream_svm.log.settings import seconds

logger = logging.getLogger(__name__)

REQUEST_SECONDS = 5.0
ELECTION_SECONDS = 15.0
"""The time limit of a call that may wait for a new topic's leaders, or for a coordinator."""
CLOSE_SECONDS = 2.0

LONG_POLL_MS = 3000
"""How long a fetch may wait when a reader's only partition is merged with no other.

It is not used if the user has set `fetch.min.bytes` or a timeout, which it could conflict with.
"""

FEWEST_REPLICAS = 3
CLUSTER_DEFAULT = -1
"""As a replication factor: whatever the cluster gives a topic that asks for none."""

BUFFER_BYTES = 32 * 1024 * 1024
BATCH_BYTES = 900_000
"""Below Kafka's default `max.message.bytes`, which applies to a whole batch."""


def partition_fetch_bytes(partitions: int, most: int = 1024 * 1024) -> int:
    """The bytes to fetch of each partition at a time. A merge holds about one fetch of each."""
    return min(max(BUFFER_BYTES // 4 // max(partitions, 1), 64 * 1024), most)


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
    def bootstrap(self) -> None:
        """Connects, and returns once a broker has answered."""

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
        # A trim waits for every follower, and would hold up other requests on its connection.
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
        deadline = time.monotonic() + ELECTION_SECONDS
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                topic = self.topic(name)
                if topic and topic.partitions >= at_least:
                    for number in range(topic.partitions):
                        self.span(Partition(name, number))
                    return
            time.sleep(0.02)
        raise Unavailable(f"the partitions of topic {name} have no leaders yet")


def call_with_timeout(seconds: float, call: Callable[[], object]) -> None:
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
    """Closes a client, without waiting long for brokers that may be gone."""
    try:
        call_with_timeout(CLOSE_SECONDS, close)
    except Exception as error:
        logger.debug("A Kafka client did not close cleanly: %r", error)


class GroupMember(ABC):
    """A member of a consumer group. It has its own thread, so a busy caller cannot time it out."""

    def __init__(self, settings: Mapping[str, str], group: str, topic: str) -> None:
        self._settings = settings
        self._group = group
        self._topic = topic
        self._action = f"join group {group} on topic {topic}"
        self._session_seconds = seconds(settings, "session.timeout.ms")
        self._assignment: frozenset[int] | None = None
        self._valid_until = math.inf
        self._lost = False
        self._error: Exception | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka-member", daemon=True)
        self._thread.start()

    def owned(self) -> frozenset[int] | None:
        if self._error:
            raise self._error
        return self._assignment if time.monotonic() < self._valid_until else None

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)
        self._assignment = None

    @abstractmethod
    def _join_and_poll(self, client_id: str) -> None:
        """Joins, polls while `_is_member`, and leaves. It calls the three `_on_` methods."""

    def _run(self) -> None:
        while not self._closing.is_set():
            self._lost = False
            try:
                # The range assignor serves members in the order of their ids, which begin with
                # the client id. A member that was expelled comes back as the newest.
                self._join_and_poll(f"{time.time_ns():020d}-{self._settings['client.id']}")
            except Unavailable as error:
                logger.debug("%s", error)
                self._assignment = None
                self._closing.wait(0.5)
            except Exception as error:
                self._error = error
                return

    def _is_member(self) -> bool:
        return not (self._lost or self._closing.is_set())

    def _on_assigned(self, numbers: Iterable[int]) -> None:
        if self._is_member():
            self._assignment = frozenset(numbers)
            self._valid_until = math.inf

    def _on_revoked(self) -> None:
        # A rebalance may wait one session for a dead member. After two, this member is cut off.
        self._valid_until = min(self._valid_until, time.monotonic() + 2 * self._session_seconds)

    def _on_expelled(self) -> None:
        self._assignment = None
        self._lost = True
