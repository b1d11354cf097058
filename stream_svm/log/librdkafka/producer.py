"""Writes a commit with librdkafka's producer."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import repeat
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from stream_svm.errors import Unavailable
from stream_svm.log.cluster import (
    BUFFER_BYTES,
    CLOSE_SECONDS,
    ELECTION_SECONDS,
    call_with_timeout,
    close_promptly,
)
from stream_svm.log.failures import commit_action
from stream_svm.log.interface import MAX_RECORD_BYTES, Outgoing, Partition
from stream_svm.log.librdkafka.client import make, translate, translated
from stream_svm.log.settings import seconds

ANY_PARTITION = -1

TUNING = {
    "linger.ms": 50,  # A commit sends at once whatever still lingers.
    "batch.num.messages": 100_000,
    "message.max.bytes": MAX_RECORD_BYTES + 1024,
    "queue.buffering.max.kbytes": BUFFER_BYTES // 1024,
    "queue.buffering.max.messages": 100_000,
}


class LibrdkafkaWriter:
    def __init__(
        self,
        settings: Mapping[str, str],
        transactional_id: str | None,
        group: str | None,
        batch_bytes: int,
    ) -> None:
        self._id = transactional_id
        self._group = group
        self._timeout_seconds = seconds(settings, "transaction.timeout.ms")
        self._undelivered: deque[Message] = deque(maxlen=1)
        self._in_transaction = False
        self._stuck = False
        """Whether a call never returned. The producer cannot be closed under it."""
        required = self._required() | {"batch.size": batch_bytes}
        self._producer = make(Producer, settings, tuning=TUNING, required=required)
        if transactional_id:
            with translated(f"take the transactional id {transactional_id}"):
                self._producer.init_transactions(ELECTION_SECONDS)

    def commit(self, records: Iterable[Outgoing], offsets: Mapping[Partition, int]) -> None:
        topics: list[str] = []
        try:
            if self._id:
                self._producer.begin_transaction()
                self._in_transaction = True
            for outgoing in records:
                topics.append(outgoing.topic)
                self._send(outgoing)
            if self._id:
                self._end_transaction(offsets)
            else:
                self._flush()
        except KafkaException as exception:
            action = commit_action(topics, self._id, self._group)
            raise translate(self._root_cause(exception.args[0]), action) from exception

    def close(self) -> None:
        if not self._stuck:
            close_promptly(self._release)

    def _required(self) -> dict[str, object]:
        required: dict[str, object] = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        if self._id:
            # A failed record fails the transaction, so no record needs a callback.
            return required | {"transactional.id": self._id}
        undelivered = self._undelivered
        return required | {
            "delivery.report.only.error": True,
            "on_delivery": lambda _, message: undelivered.append(message),
        }

    def _send(self, outgoing: Outgoing) -> None:
        produce = self._producer.produce
        for arguments in _arguments(outgoing):
            while True:
                try:
                    produce(*arguments)
                    break
                except BufferError:
                    self._make_room()

    def _make_room(self) -> None:
        deadline = time.monotonic() + self._timeout_seconds
        held = len(self._producer)
        if not held:
            raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
        while len(self._producer) >= held:
            if time.monotonic() > deadline:
                raise Unavailable(f"Kafka took no records for {self._timeout_seconds:g} s")
            self._producer.poll(0.1)

    def _end_transaction(self, offsets: Mapping[Partition, int]) -> None:
        if offsets and self._group:
            self._send_offsets(self._group, offsets)
        self._producer.commit_transaction(self._timeout_seconds)
        self._in_transaction = False

    def _send_offsets(self, group: str, offsets: Mapping[Partition, int]) -> None:
        """Gives up early, so that a new writer can find a dead group coordinator's successor.

        librdkafka does not look for it, and may wait for ever despite its own time limit.
        """
        positions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        send, limit = self._producer.send_offsets_to_transaction, self._timeout_seconds / 3
        try:
            call_with_timeout(2 * limit, lambda: send(positions, _group_metadata(group), limit))
        except TimeoutError:
            self._stuck = True
            raise Unavailable(f"the coordinator of group {group} did not answer in time") from None

    def _flush(self) -> None:
        while self._producer.flush(0.1):
            self._make_room()
        for message in self._undelivered:
            raise KafkaException(message.error())

    def _root_cause(self, error: KafkaError) -> KafkaError:
        """Once a transaction has failed, `produce` says only that. Beginning another says why."""
        if self._in_transaction and error.code() in (KafkaError._STATE, KafkaError._FATAL):
            try:
                self._producer.begin_transaction()
            except KafkaException as exception:
                cause: KafkaError = exception.args[0]
                return cause
        return error

    def _release(self) -> None:
        if self._in_transaction:
            # Left open, it would hold up the topics' readers until it timed out.
            with suppress(KafkaException):
                self._producer.abort_transaction(CLOSE_SECONDS / 2)
        self._producer.purge()
        self._producer.close()


def _arguments(outgoing: Outgoing) -> Iterator[tuple[Any, ...]]:
    """For each record, the positional arguments of `Producer.produce`."""
    topic, values, keys, headers, partition, timestamps = outgoing
    columns: list[Iterable[Any]] = [repeat(topic), values, repeat(None) if keys is None else keys]
    long_form = headers is not None or timestamps is not None
    if partition is not None or long_form:
        columns.append(repeat(ANY_PARTITION if partition is None else partition))
    if long_form:
        no_callback, now = repeat(None), repeat(0)
        columns += [no_callback, no_callback, now if timestamps is None else timestamps]
    if headers is not None:
        columns.append(map(list, headers))
    return zip(*columns, strict=False)


@cache
def _group_metadata(group: str) -> Any:
    """Group metadata that names no member, which brokers accept whoever is in the group.

    Fencing is the transactional id's job. Only a consumer can make the metadata; this one is
    given no address.
    """
    consumer = make(Consumer, {"group.id": group})
    try:
        return consumer.consumer_group_metadata()
    finally:
        consumer.close()
