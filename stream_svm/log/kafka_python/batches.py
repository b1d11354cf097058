"""Hands whole batches to kafka-python's sending thread.

`KafkaProducer.send` spends most of its time on each record's future, locks and metadata. Here a
record costs only its encoding. Sequence numbers, retries and transactions remain the client's.
This reaches into the producer's private parts, which ties us to kafka-python 3.0.
"""

from typing import Any

from kafka import TopicPartition
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder

RECORD_FORMAT = 2


class Batches:
    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._unconfirmed: list[Any] = []
        self.unconfirmed_bytes = 0
        # The outcome of a batch that was split could be had only from its records' futures.
        producer._sender._can_split = lambda *_: False

    def new(self) -> Any:
        """An empty batch. Its `append` returns None, and takes nothing, once it is full."""
        config = self._producer.config
        return MemoryRecordsBuilder(
            RECORD_FORMAT, config["compression_attrs"], config["batch_size"]
        )

    def send(self, topic: str, number: int, records: Any) -> None:
        producer, partition = self._producer, TopicPartition(topic, number)
        size = records.size_in_bytes()
        producer._ensure_valid_record_size(size)
        if producer.config["transactional_id"]:
            producer._transaction_manager.maybe_add_partition_to_transaction(partition)
        batch, queue = ProducerBatch(partition, records), producer._accumulator
        with queue._tp_lock(partition):
            queue._batches[partition].append(batch)
            queue._incomplete.add(batch)
        producer._sender.wakeup()
        self._unconfirmed.append(batch)
        self.unconfirmed_bytes += size

    def confirm(self, seconds: float) -> None:
        """Returns once the brokers have taken every batch, or raises why not."""
        batches, self._unconfirmed, self.unconfirmed_bytes = self._unconfirmed, [], 0
        for batch in batches:
            if not batch.produce_future.wait(seconds):
                raise TimeoutError
            _, _, error_of_record = batch.produce_future.value
            if error_of_record:
                raise error_of_record(0)

    def first_error(self) -> Exception | None:
        """Once a transaction has failed, each call says only that. This says why."""
        error: Exception | None = self._producer._transaction_manager.last_error
        return error

    def abandon(self) -> None:
        """`close` flushes first, and if that times out it leaves the sending thread running."""
        self._producer._sender.force_close()
        self._producer._sender.join()
        self._producer.close(0)
