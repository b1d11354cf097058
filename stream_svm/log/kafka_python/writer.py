"""Writing a commit with kafka-python, which needs watching.

It can report a commit whose records failed, so every batch's outcome is checked before the
transaction ends. Ending it has no time limit, so that is done under a watchdog.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition, errors

from stream_svm.errors import Unavailable
from stream_svm.log.cluster import (
    BUFFER_BYTES,
    CLOSE_SECONDS,
    SETTLE_SECONDS,
    close_promptly,
    within,
)
from stream_svm.log.failures import committing
from stream_svm.log.interface import MAX_RECORD_BYTES, Outgoing, Partition
from stream_svm.log.kafka_python.batches import Batches
from stream_svm.log.kafka_python.client import make, translate, translated
from stream_svm.log.partitioner import key_hash

TUNING = {
    "max_request_size": MAX_RECORD_BYTES + 1024,
    "max_block_ms": SETTLE_SECONDS * 1000,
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
        self._id = transactional_id
        self._group = group
        self._patience = arguments["transaction_timeout_ms"] / 1000
        self._in_transaction = False
        required = {
            "batch_size": batch_bytes,
            "enable_idempotence": True,
            "transactional_id": transactional_id,
            "linger_ms": 0,  # Batches are handed over whole.
        }
        with translated(f"take the transactional id {self._id}" if self._id else "make a producer"):
            self._producer = make(KafkaProducer, arguments, tuning=TUNING, required=required)
            self._batches = Batches(self._producer)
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
            self._batches.confirm(self._patience)
            if self._id:
                within(self._patience, lambda: self._end_transaction(offsets))
        except (errors.KafkaError, TimeoutError) as error:
            cause = self._batches.first_error() or error
            raise translate(cause, committing(topics, self._id, self._group)) from error

    def close(self) -> None:
        close_promptly(self._release)

    def _send(self, outgoing: Outgoing) -> None:
        topic, choose = outgoing.topic, self._partitioner(outgoing)
        filling: defaultdict[int, Any] = defaultdict(self._batches.new)
        filled_bytes = 0
        for key, value, headers, timestamp in outgoing.rows():
            number = choose(key)
            if not (added := filling[number].append(timestamp, key, value, headers)):
                self._hand_over(topic, {number: filling.pop(number)})
                added = filling[number].append(timestamp, key, value, headers)
            filled_bytes += added.size
            if filled_bytes > BUFFER_BYTES // 2:
                self._hand_over(topic, filling)
                filled_bytes = 0
        self._hand_over(topic, filling)

    def _partitioner(self, outgoing: Outgoing) -> Callable[[bytes | None], int]:
        count = len(self._producer.partitions_for(outgoing.topic))
        named = 0 if outgoing.partition is None and count == 1 else outgoing.partition
        if named is not None:
            if named >= count:
                raise Unavailable(f"topic {outgoing.topic} has no partition {named}")
            return lambda _: named
        keyless = random.randrange(count)
        return lambda key: keyless if key is None else key_hash(key) % count

    def _hand_over(self, topic: str, filling: dict[int, Any]) -> None:
        while filling:
            self._batches.send(topic, *filling.popitem())
        if self._batches.unconfirmed_bytes > BUFFER_BYTES // 2:
            self._batches.confirm(self._patience)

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
        self._batches.abandon()
