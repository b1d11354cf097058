"""Writes a commit with kafka-python.

That client can report a commit whose records failed, so every batch's outcome is checked before the
transaction ends. Its call to end a transaction has no time limit, so one is put around it.
"""

import random
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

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
from stream_svm.log.kafka_python.client import make, translate, translated
from stream_svm.log.kafka_python.internals import BatchSender, as_builder
from stream_svm.log.kafka_python.packing import by_key, chunks, pack
from stream_svm.log.kafka_python.unpacking import unpack

TUNING = {
    "max_request_size": MAX_RECORD_BYTES + 1024,
    "max_block_ms": ELECTION_SECONDS * 1000,
    "retry_backoff_ms": 10,
}


class KafkaPythonWriter:
    def __init__(
        self,
        arguments: Mapping[str, Any],
        transactional_id: str | None,
        group: str | None,
        batch_bytes: int,
    ) -> None:
        warm_up()  # Otherwise the first transaction would wait for the compiler.
        self._id = transactional_id
        self._group = group
        self._batch_bytes = batch_bytes
        self._timeout_seconds = arguments["transaction_timeout_ms"] / 1000
        self._in_transaction = False
        required = {
            "batch_size": batch_bytes,
            "enable_idempotence": True,
            "transactional_id": transactional_id,
            "linger_ms": 0,  # Batches are handed over whole.
        }
        with translated(f"take the transactional id {self._id}" if self._id else "make a producer"):
            self._producer = make(KafkaProducer, arguments, tuning=TUNING, required=required)
            self._sender = BatchSender(self._producer)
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
            self._sender.confirm(self._timeout_seconds)
            if self._id:
                call_with_timeout(self._timeout_seconds, lambda: self._end_transaction(offsets))
        except (errors.KafkaError, TimeoutError) as error:
            cause = self._sender.first_error() or error
            raise translate(cause, commit_action(topics, self._id, self._group)) from error

    def close(self) -> None:
        close_promptly(self._release)

    def _send(self, outgoing: Outgoing) -> None:
        topic, named = outgoing.topic, outgoing.partition
        count = len(self._producer.partitions_for(topic))
        if named is not None and named >= count:
            raise Unavailable(f"topic {topic} has no partition {named}")
        keyless = random.randrange(count)
        for chunk in chunks(outgoing):
            whole = [(named or 0, np.arange(len(chunk.keys)))]
            spread = named is None and count > 1
            for number, rows in by_key(chunk.keys, count, keyless) if spread else whole:
                for packed in pack(chunk, rows, self._batch_bytes):
                    self._sender.send(topic, number, packed)
                    if self._sender.unconfirmed_bytes > BUFFER_BYTES // 2:
                        self._sender.confirm(self._timeout_seconds)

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
                call_with_timeout(CLOSE_SECONDS / 2, self._producer.abort_transaction)
        self._sender.abandon()


@cache
def warm_up() -> None:
    """Compiles the code that packs and unpacks batches, or loads it from the cache."""
    (chunk,) = chunks(Outgoing("warm-up", [b"value"], [b"key"]))
    ((_, rows),) = by_key(chunk.keys, 2, 0)
    (packed,) = pack(chunk, rows, 1000)
    records = as_builder(packed, 0)
    records.close()
    unpack(bytes(records.buffer()), 0, ()).runs[0].values.tolist()
