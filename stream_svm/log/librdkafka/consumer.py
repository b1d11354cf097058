"""librdkafka's consumers: one that reads assigned partitions, and one that only joins a group."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import filterfalse, groupby
from operator import methodcaller
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.cluster import (
    BUFFER_BYTES,
    LONG_POLL_MS,
    GroupMember,
    close_promptly,
    partition_fetch_bytes,
)
from stream_svm.log.interface import EARLIEST, NO_EPOCH, Headers, Partition, RecordBatch
from stream_svm.log.librdkafka.client import make, translate, translated

TUNING = {
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    # While one partition's queue is full, a fetch for the idle ones holds it up for this long.
    "fetch.wait.max.ms": 100,
    "queued.max.messages.kbytes": BUFFER_BYTES // 1024,
}

REQUIRED = {
    "group.id": "stream-svm-reader",  # The client insists on one. It is never joined.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}

# This decides how soon new partitions are assigned.
MEMBER_TUNING = {"topic.metadata.refresh.interval.ms": 5000}

UNREADABLE = (KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)


class LibrdkafkaReader:
    """The client's own threads fetch ahead between polls."""

    def __init__(
        self, settings: Mapping[str, str], positions: Mapping[Partition, int], long_poll: bool
    ) -> None:
        self._reached = dict(positions)
        self._topics = {topic for topic, _ in positions}
        self._ends: dict[Partition, int] = {}
        """Where the client last found nothing more to read."""
        self._drained = False
        self._paused: Set[Partition] = frozenset()
        self._positions: dict[Partition, int] | None = None
        self._error: StreamSVMError | None = None
        self._action = f"read topic {', '.join(sorted(self._topics))}"
        tuning = TUNING | {"max.partition.fetch.bytes": partition_fetch_bytes(len(positions))}
        if long_poll and not {"fetch.min.bytes", "socket.timeout.ms"} & {*settings}:
            tuning["fetch.wait.max.ms"] = LONG_POLL_MS
        self._consumer = make(Consumer, settings, tuning=tuning, required=REQUIRED)
        for topic in {topic for (topic, _), offset in positions.items() if offset == EARLIEST}:
            # Unless the leader is known by then, looking up the first offset backs off for 0.5 s.
            with suppress(KafkaException):
                self._consumer.list_topics(topic, 0.5)
        with translated(self._action):
            self._consumer.assign([TopicPartition(*p, offset) for p, offset in positions.items()])

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[RecordBatch]:
        records = self._take(limit, 0)
        if timeout > 0 and not records:
            # If asked for many records, the client waits until it has them all or times out.
            records = self._take(1, timeout)
            if limit > 1 and not self._error:
                records += self._take(limit - 1, 0)
        return [_as_columns(part) for run in self._runs(records) for part in _by_epoch(run)]

    def pause(self, partitions: Set[Partition]) -> None:
        """The client drops what it has fetched of a paused partition, and fetches it again."""
        with translated(self._action):
            if paused := partitions - self._paused:
                self._consumer.pause([TopicPartition(*partition) for partition in paused])
            if resumed := self._paused - partitions:
                self._consumer.resume([TopicPartition(*partition) for partition in resumed])
        self._paused = frozenset(partitions)

    def caught_up(self) -> Set[Partition]:
        return {
            partition
            for partition, at in self.positions().items()
            if (self._drained and self._ends.get(partition) == at) or self._lag(partition, at) == 0
        }

    def lag(self) -> Mapping[Partition, int | None]:
        return {partition: self._lag(partition, at) for partition, at in self.positions().items()}

    def positions(self) -> Mapping[Partition, int]:
        if self._positions is None:
            with translated(self._action):
                found = self._consumer.position([TopicPartition(*p) for p in self._reached])
            self._positions = {
                partition: max(reached, position.offset)
                for (partition, reached), position in zip(self._reached.items(), found, strict=True)
            }
        return self._positions

    def close(self) -> None:
        close_promptly(self._consumer.close)

    def _take(self, limit: int, timeout: float) -> list[Message]:
        """An error is raised once the records that came with it have been handed over."""
        if self._error:
            error = self._error
            if not isinstance(error, Fatal):
                self._error = None
            raise error
        try:
            messages = self._consumer.consume(min(limit, 1_000_000), timeout)
        except KafkaException as exception:
            raise translate(exception.args[0], self._action) from exception
        self._drained = len(messages) < limit
        if not messages:
            return messages
        self._positions = None
        events = list(filter(Message.error, messages))
        for event in events:
            self._handle_event(event)
        return list(filterfalse(Message.error, messages)) if events else messages

    def _runs(self, messages: list[Message]) -> Iterator[list[Message]]:
        """The messages, cut wherever the partition changes."""
        if len(self._reached) == 1:
            return iter([messages] if messages else [])
        place = Message.partition if len(self._topics) == 1 else _partition_of
        return (list(run) for _, run in groupby(messages, place))

    def _handle_event(self, event: Message) -> None:
        error = cast(KafkaError, event.error())
        partition = _partition_of(event)
        if error.code() == KafkaError._PARTITION_EOF:
            self._reached[partition] = self._ends[partition] = cast(int, event.offset())
        elif error.code() in UNREADABLE:
            self._error = Fatal(f"cannot {self._action}: {error.str()}")
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            action = f"read topic {partition.topic} partition {partition.number}"
            if not isinstance(self._error, Fatal):
                self._error = translate(error, action if partition.topic else self._action)

    def _lag(self, partition: Partition, position: int) -> int | None:
        start, end = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
        if end < 0:
            return None
        return max(0, end - max(position, start, 0))


def _partition_of(message: Any) -> Partition:
    return Partition(message.topic(), message.partition())


def _by_epoch(messages: list[Message]) -> list[list[Message]]:
    if messages[0].leader_epoch() == messages[-1].leader_epoch():
        return [messages]
    return [list(run) for _, run in groupby(messages, Message.leader_epoch)]


def _as_columns(messages: list[Any]) -> RecordBatch:
    epoch = messages[0].leader_epoch()
    first, last = messages[0].offset(), messages[-1].offset()
    gapless = last - first + 1 == len(messages)
    return RecordBatch(
        _partition_of(messages[0]),
        range(first, last + 1) if gapless else [message.offset() for message in messages],
        [message.timestamp()[1] for message in messages],
        [message.key() for message in messages],
        [message.value() for message in messages],
        _headers(messages),
        NO_EPOCH if epoch is None else epoch,
    )


def _headers(messages: list[Message]) -> list[Headers | None]:
    """Given a name that is not UTF-8, the client returns a broken list and leaves an error set.

    A plain call would let both through. `methodcaller` raises SystemError, and drops the list.
    """
    column: list[Headers | None] = []
    calls = map(methodcaller("headers"), messages)
    while len(column) < len(messages):
        try:
            column.extend(calls)
        except (UnicodeDecodeError, SystemError):
            column.append(None)
    return column


class LibrdkafkaMember(GroupMember):
    def _join_and_poll(self, client_id: str) -> None:
        required = {
            "client.id": client_id,
            "group.id": self._group,
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "enable.auto.commit": False,
        }
        consumer = make(Consumer, self._settings, tuning=MEMBER_TUNING, required=required)
        try:
            with translated(self._action):
                consumer.subscribe(
                    [self._topic],
                    on_assign=self._on_assign,
                    on_revoke=lambda *_: self._on_revoked(),
                    on_lost=self._on_lost,
                )
                while self._is_member():
                    self._poll_once(consumer)
        finally:
            close_promptly(consumer.close)

    def _poll_once(self, consumer: Consumer) -> None:
        event = consumer.poll(0.1)
        if event is not None and (error := event.error()):
            failure = translate(error, self._action)
            if isinstance(failure, Fatal) or error.fatal():
                raise failure

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])  # The group still counts them as ours, and nothing is fetched.
        self._on_assigned(partition.partition for partition in partitions)

    def _on_lost(self, consumer: Consumer, _: list[TopicPartition]) -> None:
        self._on_expelled()
        consumer.unsubscribe()  # Otherwise it would rejoin at once, ahead of newer members.
