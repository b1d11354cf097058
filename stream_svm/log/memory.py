"""A `Log` in this process's memory, with Kafka's semantics: for the demo without Java, and tests.

Transaction markers take offsets, readers stop at the first open transaction, and a new writer
fences the old one. Nothing here depends on time, except the records' timestamps.
"""

import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count, groupby
from typing import NamedTuple

from kafka.partitioner.default import murmur2

from stream_svm.errors import Fatal, Unavailable
from stream_svm.log.failures import Code, failure
from stream_svm.log.interface import (
    EARLIEST,
    MAX_RECORD_BYTES,
    Headers,
    Outgoing,
    Partition,
    Record,
    RecordBatch,
    Span,
    Topic,
)

TOPIC_DEFAULTS = {
    "cleanup.policy": "delete",
    "retention.ms": "604800000",
    "retention.bytes": "-1",
    "max.message.bytes": "1048588",
}
RECORD_OVERHEAD = 70
"""About what Kafka adds to a record that is alone in its batch."""


@dataclass(eq=False)
class OpenTransaction:
    written: dict["MemoryPartition", list[int]] = field(default_factory=dict)
    offsets: dict[Partition, int] = field(default_factory=dict)

    def end(self, commit: bool) -> None:
        for stored, offsets in self.written.items():
            if not commit:
                for offset in offsets:
                    if offset >= stored.start:
                        stored.slots[offset - stored.start] = None
            stored.slots.append(None)
            del stored.open[self]


class MemoryPartition:
    """One partition. A slot is None where a marker or an aborted record took the offset."""

    def __init__(self) -> None:
        self.start = 0
        self.slots: list[Record | None] = []
        self.open: dict[OpenTransaction, int] = {}
        """The first offset of each open transaction."""
        self._elections: list[int] = []
        """The offset at which each leader after the first began to write."""

    @property
    def end(self) -> int:
        return self.start + len(self.slots)

    @property
    def stable_end(self) -> int:
        return min(self.open.values(), default=self.end)

    def append(self, record: Record, transaction: OpenTransaction | None) -> None:
        if transaction:
            self.open.setdefault(transaction, self.end)
            transaction.written.setdefault(self, []).append(self.end)
        self.slots.append(record)

    def read(self, position: int, limit: int) -> tuple[list[Record], int]:
        """Committed records from `position` on, and the position after them."""
        last_stable = self.stable_end
        records: list[Record] = []
        while position < last_stable and len(records) < limit:
            if record := self.slots[position - self.start]:
                records.append(record)
            position += 1
        return records, position

    def leader_epoch(self, record: Record) -> int:
        return bisect_right(self._elections, record.offset)

    def elect(self, end: int) -> None:
        """A new leader takes over, with only the records before `end`."""
        del self.slots[end - self.start :]
        self._elections = [min(offset, end) for offset in [*self._elections, end]]

    def trim(self, offset: int) -> None:
        if offset > self.start:
            del self.slots[: offset - self.start]
            self.start = offset


class MemoryTopic(NamedTuple):
    id: str
    config: dict[str, str]
    partitions: list[MemoryPartition]


class MemoryLog:
    record_limit = MAX_RECORD_BYTES

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.changed = threading.Condition()
        """Guards the attributes below, and is notified when there may be more to read."""
        self.topics: dict[str, MemoryTopic] = {}
        self.writers: dict[str, MemoryWriter] = {}
        """The one writer of each transactional id that is not fenced."""
        self.groups: dict[str, list[MemoryMember]] = {}
        self.offsets: dict[str, dict[Partition, int]] = {}
        self._topic_ids = count(1)

    def topic(self, name: str) -> Topic | None:
        with self.changed:
            topic = self.topics.get(name)
            return Topic(topic.id, len(topic.partitions)) if topic else None

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        with self.changed:
            if name not in self.topics:
                topic_id = f"memory-{next(self._topic_ids)}"
                self.topics[name] = MemoryTopic(topic_id, {**TOPIC_DEFAULTS, **config}, [])
                self.grow_topic(name, partitions)

    def grow_topic(self, name: str, partitions: int) -> None:
        with self.changed:
            stored = self.require_topic(name).partitions
            stored.extend(MemoryPartition() for _ in range(partitions - len(stored)))

    def delete_topic(self, name: str) -> None:
        with self.changed:
            del self.topics[name]

    def topic_config(self, name: str) -> Mapping[str, str]:
        with self.changed:
            return dict(self.require_topic(name).config)

    def span(self, partition: Partition) -> Span:
        with self.changed:
            stored = self.partition(partition)
            return Span(stored.start, stored.end)

    def trim(self, partition: Partition, offset: int) -> None:
        with self.changed:
            stored = self.partition(partition)
            if offset > stored.end:
                raise failure(Code.OFFSET_OUT_OF_RANGE, f"trim {partition.topic}", str(offset))
            stored.trim(offset)

    def members(self, group: str) -> int:
        with self.changed:
            return len(self.groups.get(group, ()))

    def join(self, group: str, topic: str) -> "MemoryMember":
        return MemoryMember(self, group, topic)

    def reader(self, positions: Mapping[Partition, int], merged: bool = False) -> "MemoryReader":
        return MemoryReader(self, positions)

    def writer(
        self,
        transactional_id: str | None = None,
        group: str | None = None,
        batch_limit: int = MAX_RECORD_BYTES,
    ) -> "MemoryWriter":
        return MemoryWriter(self, transactional_id, group)

    def close(self) -> None:
        """Keeps the records: the log stands for the cluster as well as the connection."""

    def fence(self, transactional_id: str) -> None:
        """Aborts the id's open transaction and shuts out its writer, as a timeout does."""
        with self.changed:
            writer = self.writers.get(transactional_id)
            if writer:
                MemoryWriter.end(writer, commit=False)
                del self.writers[transactional_id]

    def require_topic(self, name: str) -> MemoryTopic:
        if name not in self.topics:
            raise Unavailable(f"there is no topic {name}")
        return self.topics[name]

    def partition(self, partition: Partition) -> MemoryPartition:
        partitions = self.require_topic(partition.topic).partitions
        if not 0 <= partition.number < len(partitions):
            raise Unavailable(f"topic {partition.topic} has no partition {partition.number}")
        return partitions[partition.number]


class MemoryReader:
    def __init__(self, log: MemoryLog, positions: Mapping[Partition, int]) -> None:
        self.log = log
        self._positions = dict(positions)
        self._paused: Set[Partition] = frozenset()

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[RecordBatch]:
        with self.log.changed:
            return self.log.changed.wait_for(lambda: self._take(limit), timeout)

    def pause(self, partitions: Set[Partition]) -> None:
        self._paused = frozenset(partitions)

    def caught_up(self) -> Set[Partition]:
        with self.log.changed:
            return {
                partition
                for partition in self._positions
                if self._lag(partition) is not None
                and self._position(partition) >= self.log.partition(partition).stable_end
            }

    def lag(self) -> Mapping[Partition, int | None]:
        with self.log.changed:
            return {partition: self._lag(partition) for partition in self._positions}

    def positions(self) -> Mapping[Partition, int]:
        return dict(self._positions)

    def close(self) -> None:
        """There is nothing to release."""

    def _take(self, limit: int) -> list[RecordBatch]:
        starts = {p: self._position(p) for p in self._positions if p not in self._paused}
        batches = []
        for partition, start in starts.items():
            stored = self.log.partition(partition)
            found, self._positions[partition] = stored.read(start, limit)
            for epoch, run in groupby(found, stored.leader_epoch):
                _, _, *columns = zip(*run, strict=True)
                batches.append(RecordBatch._make([partition, *columns, epoch]))
            if found:
                limit -= len(found)
                # It goes to the back of the queue, so that no partition starves.
                self._positions[partition] = self._positions.pop(partition)
        return batches

    def _position(self, partition: Partition) -> int:
        stored, position = self.log.partition(partition), self._positions[partition]
        if position == EARLIEST:
            return stored.start
        if not stored.start <= position <= stored.end:
            action = f"read topic {partition.topic} partition {partition.number}"
            raise failure(Code.OFFSET_OUT_OF_RANGE, action, f"offset {position}")
        return position

    def _lag(self, partition: Partition) -> int | None:
        try:
            return self.log.partition(partition).end - self._position(partition)
        except (Unavailable, Fatal):
            return None


class MemoryWriter:
    """A commit is made of `append`s and one `end`, between which other threads may run."""

    def __init__(self, log: MemoryLog, transactional_id: str | None, group: str | None) -> None:
        self.log = log
        self.transactional_id = transactional_id
        self.group = group
        self.transaction = OpenTransaction()
        self._keyless = count()
        if transactional_id:
            with log.changed:
                log.fence(transactional_id)
                log.writers[transactional_id] = self

    def commit(self, records: Iterable[Outgoing], offsets: Mapping[Partition, int]) -> None:
        for outgoing in records:
            for row in outgoing.rows():
                self.append(outgoing.topic, outgoing.partition, *row)
        if self.transactional_id:
            self.transaction.offsets.update(offsets)
            self.end(commit=True)

    def append(
        self,
        topic: str,
        number: int | None,
        key: bytes | None,
        value: bytes | None,
        headers: Headers,
        timestamp: int | None,
    ) -> None:
        with self.log.changed:
            self._require_unfenced()
            found = self.log.require_topic(topic)
            _require_acceptable(topic, found.config, key, value, headers)
            if number is None:
                spread = next(self._keyless) if key is None else key_hash(key)
                number = spread % len(found.partitions)
            partition = Partition(topic, number)
            stored = self.log.partition(partition)
            now = int(self.log.clock() * 1000)
            record = Record(
                *partition, stored.end, timestamp or now, key, value, list(headers) or None
            )
            stored.append(record, self.transaction if self.transactional_id else None)
            self.log.changed.notify_all()

    def end(self, commit: bool) -> None:
        """Commits or aborts the open transaction."""
        with self.log.changed:
            self._require_unfenced()
            transaction, self.transaction = self.transaction, OpenTransaction()
            transaction.end(commit)
            if commit and self.group:
                self.log.offsets.setdefault(self.group, {}).update(transaction.offsets)
            self.log.changed.notify_all()

    def close(self) -> None:
        with self.log.changed:
            if self.transactional_id and not self._fenced():
                self.log.fence(self.transactional_id)

    def _fenced(self) -> bool:
        name = self.transactional_id
        return name is not None and self.log.writers.get(name) is not self

    def _require_unfenced(self) -> None:
        if self._fenced():
            raise failure(Code.PRODUCER_FENCED, "commit", f"{self.transactional_id}")


class MemoryMember:
    """Its assignment follows from its place in `log.groups`, as with Kafka's range assignor."""

    def __init__(self, log: MemoryLog, group: str, topic: str) -> None:
        self.log = log
        self.group = group
        self.topic = topic
        with log.changed:
            log.groups.setdefault(group, []).append(self)

    def owned(self) -> frozenset[int] | None:
        with self.log.changed:
            members, topic = self.log.groups[self.group], self.log.topics.get(self.topic)
            if topic is None or self not in members:
                return None
            place = members.index(self)
            each, extra = divmod(len(topic.partitions), len(members))
            first = place * each + min(place, extra)
            return frozenset(range(first, first + each + (place < extra)))

    def close(self) -> None:
        with self.log.changed:
            if self in self.log.groups[self.group]:
                self.log.groups[self.group].remove(self)


def key_hash(key: bytes) -> int:
    """Kafka's Java producer sends a key to partition `key_hash(key) % partitions`."""
    return int(murmur2(key)) & 0x7FFFFFFF


def _require_acceptable(
    topic: str, config: Mapping[str, str], key: bytes | None, value: bytes | None, headers: Headers
) -> None:
    size = len(key or b"") + len(value or b"") + sum(len(k) + len(v or b"") for k, v in headers)
    if size > min(MAX_RECORD_BYTES, int(config["max.message.bytes"]) - RECORD_OVERHEAD):
        raise failure(Code.MESSAGE_TOO_LARGE, f"write to {topic}", f"{size} bytes")
    if key is None and "compact" in config["cleanup.policy"]:
        raise failure(Code.INVALID_RECORD, f"write to {topic}", "no key")
