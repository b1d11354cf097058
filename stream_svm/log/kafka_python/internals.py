"""Every use of kafka-python's private parts. They tie us to its version 3.0.

tests/log/test_internals.py names any of them that another version lacks.
"""

import ssl
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from kafka import TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.producer.producer_batch import ProducerBatch
from kafka.protocol.frame import KafkaBytes
from kafka.record.memory_records import MemoryRecordsBuilder

from stream_svm.log.interface import NO_EPOCH
from stream_svm.log.kafka_python.packing import PackedBatch
from stream_svm.log.kafka_python.unpacking import RecordColumns, unpack

RECORD_FORMAT = 2
_READ_BYTES, _TLS_RECORD_BYTES = 1024 * 1024, 16 * 1024
_BUSY_BROKER_MS = 100.0


class Network(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        # The clients take this option, and fail to pass it on to the part that asks for topics.
        self.cluster.config["allow_auto_create_topics"] = False

    def await_ready(self, node_id: object, timeout_ms: int = 30_000) -> bool:
        """If this raises, the producer drops the request for its coordinator, and a commit hangs.

        If it returns False, the producer finds the coordinator again and sends the request there.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            time.sleep(0.05)
            return False

    def connection_delay(self, node_id: object) -> float:
        """How long the sender waits for a broker that has the most requests in flight.

        The client's own method returns 0, and so spins. A response ends the wait early.
        """
        return _BUSY_BROKER_MS if self.connected(node_id) else super().connection_delay(node_id)


def _receive(transport: Any) -> tuple[memoryview, Exception | None]:
    """Replaces the client's read, which takes 4 KB at a time and drops a connection's last bytes.

    Those bytes are how a broker reports a wrong password. The next read finds the end again.
    """
    buffer, size, cause = np.empty(_READ_BYTES, np.uint8).data, 0, "socket disconnected"
    try:
        while received := transport._sock.recv_into(buffer[size:]):
            size += received
            if size > _READ_BYTES - _TLS_RECORD_BYTES:  # A TLS record must be read whole.
                break
    except (BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return buffer[:size], None
    except OSError as error:
        cause = str(error)
    return buffer[:size], None if size else errors.KafkaConnectionError(cause)


def _write_response(response: Any, data: memoryview) -> None:
    """The client's own method copies the bytes twice."""
    response.seek((start := response.tell()) + len(data))
    memoryview(response)[start : response.tell()] = data


def _read_response(response: Any, size: int | None = None) -> bytes | memoryview:
    """The client's own method copies the bytes twice more. The body needs no copy."""
    view = memoryview(response)[response.tell() :][:size]
    response.seek(response.tell() + len(view))
    return view if size is None else bytes(view)


KafkaTCPTransport._sock_recv = KafkaSSLTransport._sock_recv = _receive
KafkaBytes.write, KafkaBytes.read = _write_response, _read_response


def fetch_columns(consumer: Any, on_stable_end: Callable[[Any, int], None]) -> None:
    """Makes `consumer.poll` return `RecordColumns`. Positions and retries remain the client's.

    `on_stable_end` is told where a partition's first open transaction starts, or else its end.
    """
    fetcher = consumer._fetcher
    parse = fetcher._parse_fetched_data

    def parse_and_report(fetch: Any) -> Any:
        if parsed := parse(fetch):
            on_stable_end(fetch.topic_partition, fetch.partition_data.last_stable_offset)
        return parsed

    fetcher.PartitionRecords, fetcher._parse_fetched_data = _PartitionFetch, parse_and_report


class _PartitionFetch:
    """Stands in for the client's `PartitionRecords`. It is false once it has been taken."""

    def __init__(self, offset: int, partition: Any, records: Any, **options: Any) -> None:
        self.topic_partition, self.next_fetch_offset = partition, offset
        self.leader_epoch, self.bytes_read = NO_EPOCH, records.size_in_bytes()
        self._data, self._options = records._buffer, options

    def __bool__(self) -> bool:
        return self._data is not None

    def take(self, _: int) -> list[RecordColumns]:
        aborted = self._options["aborted_transactions"] or ()
        runs, self.next_fetch_offset, self.leader_epoch = unpack(
            self._data,
            self.next_fetch_offset,
            [(transaction.first_offset, transaction.producer_id) for transaction in aborted],
            self._options["check_crcs"],
        )
        self.drain()
        return runs

    def drain(self) -> None:
        if self:
            self._data = None
            self._options["on_drain"](self)


class BatchSender:
    """Hands whole batches to a producer's sending thread, without a future for each record.

    Compression, sequence numbers, retries and transactions remain the client's.
    """

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._unconfirmed: list[Any] = []
        self.unconfirmed_bytes = 0
        # The outcome of a batch that was split could be had only from its records' futures.
        producer._sender._can_split = lambda *_: False

    def send(self, topic: str, number: int, packed: PackedBatch) -> None:
        producer, partition = self._producer, TopicPartition(topic, number)
        producer._ensure_valid_record_size(len(packed.data))
        if producer.config["transactional_id"]:
            producer._transaction_manager.maybe_add_partition_to_transaction(partition)
        self.unconfirmed_bytes += len(packed.data)
        records = as_builder(packed, producer.config["compression_attrs"])
        batch, queue = ProducerBatch(partition, records), producer._accumulator
        with queue._tp_lock(partition):
            queue._batches[partition].append(batch)
            queue._incomplete.add(batch)
        producer._sender.wakeup()
        self._unconfirmed.append(batch)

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
        """Why the transaction failed, which the errors of later calls do not say."""
        error: Exception | None = self._producer._transaction_manager.last_error
        return error

    def abandon(self) -> None:
        """Stops without flushing. If `close` times out, it leaves the sending thread running."""
        self._producer._sender.force_close()
        self._producer._sender.join()
        self._producer.close(0)
        # Nothing else would wake a thread that waits for a commit or an abort.
        for *_, request in list(self._producer._transaction_manager._pending_requests):
            request.fail(errors.KafkaConnectionError("the producer was closed"))


def as_builder(packed: PackedBatch, codec: int) -> Any:
    """The client's own builder of a batch, as if it had been given the records one by one."""
    records = MemoryRecordsBuilder(RECORD_FORMAT, codec, len(packed.data))
    records.skip(packed.length)
    builder = records._builder
    builder._buffer, builder._num_records = packed.data, packed.length
    builder._last_offset = packed.length - 1
    builder._first_timestamp, builder._max_timestamp = packed.first_timestamp, packed.max_timestamp
    return records


def cluster_of(consumer: Any) -> Any:
    return consumer._cluster


def coordinator_of(consumer: Any) -> Any:
    return consumer._coordinator
