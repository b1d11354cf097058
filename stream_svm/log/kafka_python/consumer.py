"""kafka-python's consumers: one that reads assigned partitions, and one that only joins a group."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.cluster import (
    BUFFER_BYTES,
    CLOSE_SECONDS,
    LONG_POLL_MS,
    GroupMember,
    close_promptly,
    partition_fetch_bytes,
)
from stream_svm.log.interface import EARLIEST, Partition, RecordBatch
from stream_svm.log.kafka_python.client import make, translate, translated
from stream_svm.log.kafka_python.internals import cluster_of, coordinator_of, fetch_columns
from stream_svm.log.kafka_python.unpacking import RecordColumns

TUNING = {"fetch_max_bytes": BUFFER_BYTES // 4, "fetch_max_wait_ms": 1000, "retry_backoff_ms": 50}
LARGEST_FETCH_BYTES = 3 * 1024 * 1024
"""Of one partition. The client spends as long on a request as on copying a megabyte or two."""
HELD_BYTES = BUFFER_BYTES // 2
"""Fetching stops at this much. The fetch that is under way is held several times over."""

REQUIRED = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    # Taking all that was fetched puts every partition in the next fetch. Otherwise a fetch for
    # the idle ones alone would wait, and hold up the busy ones.
    "max_poll_records": 2**31,
}

# A poll returns early only for records, and lag is looked at between polls.
BEHIND_POLL_MS = 50
RETRY_SECONDS = 0.5

MEMBER_TUNING = {"metadata_max_age_ms": 5000}  # How soon new partitions are assigned.
REJOIN_POLL_MS = 100
CHECK_SECONDS = 0.25

RECORD_OVERHEAD = 64
"""The memory that a record takes in the columns, besides its own bytes."""


@dataclass
class FetchBuffer:
    """One partition's fetched records, which the caller has yet to take."""

    fetched_to: int
    runs: deque[RecordColumns] = field(default_factory=deque)
    end: int | None = None
    stable_end: int | None = None
    """Where the first open transaction starts, or else the end."""

    def position(self) -> int:
        return int(self.runs[0].offsets[0] if self.runs else self.fetched_to)

    def lag(self) -> int | None:
        return None if self.end is None else max(0, self.end - self.position())

    def take(self, limit: int) -> RecordColumns:
        run = self.runs.popleft()
        if limit >= len(run.offsets):
            return run
        self.runs.appendleft(run.cut(slice(limit, None)))
        return run.cut(slice(limit))


class KafkaPythonReader:
    """The client fetches only when it is polled, so a thread polls it."""

    def __init__(
        self, arguments: Mapping[str, Any], positions: Mapping[Partition, int], long_poll: bool
    ) -> None:
        self._action = f"read topic {', '.join(sorted({topic for topic, _ in positions}))}"
        self._arguments, self._long_poll = arguments, long_poll
        self._changed = threading.Condition()
        self._buffers = {
            partition: FetchBuffer(int(offset)) for partition, offset in positions.items()
        }
        self._stable_ends: dict[Partition, int] = {}
        """Each partition's last stable offset. Only the reading thread uses it."""
        self._held_bytes = 0
        self._paused: Set[Partition] = frozenset()
        self._error: StreamSVMError | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="kafka-reader", daemon=True)
        self._thread.start()

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[RecordBatch]:
        with self._changed:
            self._changed.wait_for(lambda: self._held_bytes or self._error, timeout)
            if self._held_bytes:
                taken = self._take(limit)
                self._changed.notify_all()
                return taken
            if error := self._error:
                if not isinstance(error, Fatal):
                    self._error = None
                raise error
            return []

    def pause(self, partitions: Set[Partition]) -> None:
        self._paused = frozenset(partitions)

    def caught_up(self) -> Set[Partition]:
        with self._changed:
            return {
                partition
                for partition, buffer in self._buffers.items()
                if buffer.lag() == 0 or buffer.position() == buffer.stable_end
            }

    def lag(self) -> Mapping[Partition, int | None]:
        with self._changed:
            return {partition: buffer.lag() for partition, buffer in self._buffers.items()}

    def positions(self) -> Mapping[Partition, int]:
        with self._changed:
            return {partition: buffer.position() for partition, buffer in self._buffers.items()}

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def _take(self, limit: int) -> list[RecordBatch]:
        taken = []
        for partition, buffer in list(self._buffers.items()):
            while limit and buffer.runs:
                run = buffer.take(limit)
                limit -= len(run.offsets)
                self._held_bytes -= _size(run)
                taken.append(run.as_batch(partition))
                # It goes to the back of the queue, so that no partition starves.
                self._buffers[partition] = self._buffers.pop(partition)
        return taken

    def _run(self) -> None:
        """After a retriable error, a new consumer goes on from where the last one got to."""
        while not self._closing:
            try:
                self._read()
            except Exception as error:
                with self._changed:
                    self._error = translate(error, self._action)
                    self._changed.notify_all()
                    if isinstance(self._error, Fatal):
                        return
                time.sleep(RETRY_SECONDS)

    def _read(self) -> None:
        with self._changed:
            starts = {TopicPartition(*p): held.fetched_to for p, held in self._buffers.items()}
        each = partition_fetch_bytes(len(starts), most=LARGEST_FETCH_BYTES)
        tuning = TUNING | {"max_partition_fetch_bytes": each}
        if self._long_poll and not {"fetch_min_bytes", "request_timeout_ms"} & {*self._arguments}:
            tuning["fetch_max_wait_ms"] = LONG_POLL_MS
        consumer = make(KafkaConsumer, self._arguments, tuning=tuning, required=REQUIRED)
        try:
            fetch_columns(consumer, self._stable_ends.__setitem__)
            consumer.assign(list(starts))
            for partition, offset in starts.items():
                if offset == EARLIEST:
                    consumer.seek_to_beginning(partition)
                else:
                    consumer.seek(partition, offset)
            caught_up, wait_ms = False, tuning["fetch_max_wait_ms"]
            while self._await_room():
                caught_up = self._fetch(consumer, wait_ms if caught_up else BEHIND_POLL_MS)
        finally:
            close_promptly(lambda: consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closing or self._held_bytes < HELD_BYTES)
            return not self._closing

    def _fetch(self, consumer: Any, milliseconds: int) -> bool:
        """Returns whether every partition has been fetched to its end."""
        paused = {TopicPartition(*partition) for partition in self._paused}
        consumer.resume(*consumer.paused() - paused)
        consumer.pause(*paused - consumer.paused())
        fetched = consumer.poll(milliseconds)
        heard = [
            (partition, position, end)
            for partition in consumer.assignment()
            if (end := consumer.highwater(partition)) is not None
            and (position := consumer.position(partition, timeout_ms=0)) is not None
        ]
        with self._changed:
            for partition, runs in fetched.items():
                self._buffers[partition].runs.extend(runs)
                self._buffers[partition].fetched_to = int(runs[-1].offsets[-1]) + 1
                self._held_bytes += sum(map(_size, runs))
            for partition, position, end in heard:
                buffer = self._buffers[partition]
                buffer.fetched_to, buffer.end = position, end
                buffer.stable_end = self._stable_ends.get(partition)
            self._changed.notify_all()
            return all(
                held.fetched_to in (held.end, held.stable_end) for held in self._buffers.values()
            )


def _size(run: RecordColumns) -> int:
    strings = (run.keys, run.values, run.headers)
    return sum(int(column.sizes.sum()) for column in strings) + RECORD_OVERHEAD * len(run.offsets)


class KafkaPythonMember(GroupMember, ConsumerRebalanceListener):  # type: ignore[misc]
    """The `on_partitions_` methods run on the client's I/O thread, so they never block."""

    def __init__(
        self, settings: Mapping[str, str], arguments: Mapping[str, Any], group: str, topic: str
    ) -> None:
        self._arguments = arguments
        self._rebalancing = True
        super().__init__(settings, group, topic)

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # With a position, it does not look one up.
            self._consumer.pause(partition)
        self._rebalancing = False
        self._on_assigned(partition.partition for partition in assigned)

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._rebalancing = True
        self._on_revoked()

    def on_partitions_lost(self, lost: set[Any]) -> None:
        self._on_expelled()
        raise RuntimeError("expelled")  # Otherwise it would rejoin at once, ahead of newer members.

    def _join_and_poll(self, client_id: str) -> None:
        required = {
            "client_id": client_id,
            "group_id": self._group,
            "partition_assignment_strategy": [RangePartitionAssignor],
            "enable_auto_commit": False,
        }
        self._rebalancing = True
        with translated(self._action):
            consumer = make(KafkaConsumer, self._arguments, tuning=MEMBER_TUNING, required=required)
            self._consumer: Any = consumer
            try:
                consumer.subscribe([self._topic], listener=self)
                self._await_partitions(cluster_of(consumer))
                while self._is_member():
                    self._poll_once(consumer)
            finally:
                close_promptly(lambda: consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_partitions(self, cluster: Any) -> None:
        """A group's leader that has no metadata for the topic would assign no partitions."""
        while self._is_member() and not cluster.partitions_for_topic(self._topic):
            if self._topic in cluster.unauthorized_topics:
                raise errors.TopicAuthorizationFailedError(self._topic)
            cluster.request_update()
            self._closing.wait(CHECK_SECONDS)

    def _poll_once(self, consumer: Any) -> None:
        """Heartbeats go on by themselves. A poll is costly, and needed only to join again."""
        coordinator = coordinator_of(consumer)
        if coordinator.need_rejoin():
            consumer.poll(REJOIN_POLL_MS)
        else:
            self._closing.wait(CHECK_SECONDS)
            coordinator.poll_heartbeat()
        # Cut off from the coordinator, kafka-python silently keeps its assignment.
        if not self._rebalancing and coordinator.heartbeat.session_timeout_expired():
            self._on_expelled()
