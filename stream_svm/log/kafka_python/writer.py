"""Writing a commit with kafka-python, which needs watching.

It can report a commit whose records failed, so every record's outcome is checked before the
transaction ends. Ending it has no time limit, so that is done under a watchdog.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

from stream_svm.errors import Unavailable
from stream_svm.log.cluster import (
    BATCH_BYTES,
    BUFFER_BYTES,
    CLOSE_SECONDS,
    SETTLE_SECONDS,
    close_promptly,
    within,
)
from stream_svm.log.failures import committing
from stream_svm.log.interface import MAX_RECORD_BYTES, Outgoing, Partition
from stream_svm.log.kafka_python.client import make, translate, translated

TUNING = {
    "linger_ms": 1000,  # A commit sends at once whatever still lingers.
    "batch_size": BATCH_BYTES,
    "max_request_size": MAX_RECORD_BYTES + 1024,
    "max_block_ms": SETTLE_SECONDS * 1000,
    "retry_backoff_ms": 10,
}

RECORD_OVERHEAD = 1000
"""About the memory that a record's future takes."""


class KafkaPythonWriter:
    def __init__(
        self, arguments: Mapping[str, Any], transactional_id: str | None, group: str | None
    ) -> None:
        self._id = transactional_id
        self._group = group
        self._patience = arguments["transaction_timeout_ms"] / 1000
        self._unconfirmed: list[Any] = []
        self._held_bytes = 0
        self._in_transaction = False
        required = {"enable_idempotence": True, "transactional_id": transactional_id}
        with translated(f"take the transactional id {self._id}" if self._id else "make a producer"):
            self._producer = make(KafkaProducer, arguments, tuning=TUNING, required=required)
            try:
                if transactional_id:
                    self._producer.init_transactions()
            except BaseException:
                self.close()
                raise

    def commit(self, records: Iterable[Outgoing], offsets: Mapping[Partition, int]) -> None:
        topics: list[str] = []
        try:
            if self._id:
                self._producer.begin_transaction()
                self._in_transaction = True
            for outgoing in records:
                topics.append(outgoing.topic)
                self._send(outgoing)
            self._confirm()
            if self._id:
                within(self._patience, lambda: self._end_transaction(offsets))
        except (errors.KafkaError, TimeoutError) as error:
            # Once a transaction has failed, each call says only that. The first error says why.
            cause = self._producer._transaction_manager.last_error or error
            raise translate(cause, committing(topics, self._id, self._group)) from error

    def close(self) -> None:
        close_promptly(self._release)

    def _send(self, outgoing: Outgoing) -> None:
        topic, values, keys, headers, partition = outgoing
        partitions = self._producer.partitions_for(topic)
        if partition is None and len(partitions) == 1:
            partition = 0  # Spares hashing each key in Python.
        elif partition is not None and partition not in partitions:
            raise Unavailable(f"topic {topic} has no partition {partition}")
        send = self._producer.send
        for value, key, header in zip(
            values,
            repeat(None) if keys is None else keys,
            repeat(None) if headers is None else map(list, headers),
            strict=False,
        ):
            if value is None and key is None:
                value = b""  # kafka-python refuses a record with neither.
            self._unconfirmed.append(send(topic, value, key, header, partition))
            self._held_bytes += len(value or b"") + len(key or b"") + RECORD_OVERHEAD
            if self._held_bytes > BUFFER_BYTES // 2:
                self._confirm()

    def _confirm(self) -> None:
        futures, self._unconfirmed, self._held_bytes = self._unconfirmed, [], 0
        self._producer.flush(self._patience)
        for future in futures:
            if not future.succeeded():
                future.get(self._patience)

    def _end_transaction(self, offsets: Mapping[Partition, int]) -> None:
        if offsets and self._group:
            positions = {
                TopicPartition(*partition): OffsetAndMetadata(int(offset), "", -1)
                for partition, offset in offsets.items()
            }
            self._producer.send_offsets_to_transaction(positions, self._group)
        self._producer.commit_transaction()
        self._in_transaction = False

    def _release(self) -> None:
        if self._in_transaction:
            # Left open, it would hold up the topics' readers until it timed out.
            with suppress(errors.KafkaError, TimeoutError):
                within(CLOSE_SECONDS / 2, self._producer.abort_transaction)
        # `close` flushes first, and if that times out it leaves the sending thread running.
        self._producer._sender.force_close()
        self._producer._sender.join()
        self._producer.close(0)
