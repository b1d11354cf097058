"""A private broker, and the clients that feed and watch its topics."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka import Message as Record
from confluent_kafka.admin import AdminClient, OffsetSpec

from benchmarks.figures import Failed
from benchmarks.workloads import LARGE_BATCH_BYTES, SMALL_BATCH_BYTES, Message
from stream_svm.broker import Broker
from stream_svm.log.connect import connect
from stream_svm.log.interface import Partition

_SECONDS = 60
_FREE_DISK_PROMPTLY = {
    "log.segment.bytes": str(128 * 1024 * 1024),
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "2000",
    "log.segment.delete.delay.ms": "1000",
}
_READER = {
    "group.id": "benchmark",
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}


@contextmanager
def local_cluster() -> Iterator["Cluster"]:
    with (
        tempfile.TemporaryDirectory(prefix="stream-svm-benchmark-") as folder,
        Broker(Path(folder), properties=_FREE_DISK_PROMPTLY) as broker,
        closing(Cluster(broker.address, Path(folder))) as cluster,
    ):
        yield cluster


class Cluster:
    def __init__(self, address: str, folder: Path | None = None) -> None:
        self.address, self.folder = address, folder
        self._common = {"bootstrap.servers": address, "socket.nagle.disable": True, "log_level": 2}
        self._log = connect(address, "librdkafka", {})
        self._admin = AdminClient(self._common)
        self._asker = Consumer(self._common | _READER)
        writer = self._common | {"partitioner": "murmur2_random", "retry.backoff.ms": 10}
        self._live = Producer(writer | {"linger.ms": 2})
        bulk = writer | {"linger.ms": 50, "queue.buffering.max.kbytes": 65536}
        bulk |= {"transaction.timeout.ms": 600_000}
        self._bulks = {
            size: Producer(bulk | {"transactional.id": f"benchmark-{size}", "batch.size": size})
            for size in (LARGE_BATCH_BYTES, SMALL_BATCH_BYTES)
        }
        for producer in self._bulks.values():
            producer.init_transactions(_SECONDS)
        self._bulk = self._bulks[LARGE_BATCH_BYTES]

    def close(self) -> None:
        self._asker.close()
        self._log.close()

    def create(self, topic: str, partitions: int = 1) -> str:
        self._log.create_topic(topic, partitions, {})
        return topic

    def delete(self, prefix: str) -> None:
        topics = [
            t for t in self._admin.list_topics(timeout=_SECONDS).topics if t.startswith(prefix)
        ]
        if topics:
            for deletion in self._admin.delete_topics(topics).values():
                deletion.result()

    def trim(self, topic: str, offset: int) -> None:
        self._log.trim(Partition(topic, 0), offset)

    def stage(
        self,
        topic: str,
        messages: Iterable[Message],
        others: Mapping[str, Iterable[Message]] = {},
        batch_bytes: int = LARGE_BATCH_BYTES,
    ) -> int:
        """Writes a backlog in an open transaction, so that nobody reads it until `release`.

        A program thus meets all of it at once, and never shares the cores with its writing.
        `others` holds the backlogs of more topics. Returns the number of messages in all.
        """
        self._bulk = self._bulks[batch_bytes]
        self._bulk.begin_transaction()
        count = sum(self._write(*backlog) for backlog in [(topic, messages), *others.items()])
        self._bulk.flush(_SECONDS)
        return count

    def _write(self, topic: str, messages: Iterable[Message]) -> int:
        self._bulk.list_topics(topic, _SECONDS)  # Or the first record waits a second for a leader.
        produce, count = self._bulk.produce, 0
        for key, value in messages:
            count += 1
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    self._bulk.poll(0.01)
        return count

    def release(self) -> None:
        self._bulk.commit_transaction(_SECONDS)

    def paced(self, topic: str, messages: Iterable[Message], rate: float) -> "Pacer":
        self._live.list_topics(topic, _SECONDS)
        return Pacer(self._live, topic, messages, rate)

    def span(self, topic: str, partition: int = 0) -> tuple[int, int]:
        """The first offset kept, and the end of what has committed."""
        return self._asker.get_watermark_offsets(TopicPartition(topic, partition), _SECONDS)

    def written(self, topic: str, partitions: int) -> int:
        """The sum of the topic's end offsets, counting what is staged."""
        latest = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}
        ends = self._admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        return sum(end.result().offset for end in ends.values())

    def committed(self, group: str, topic: str) -> int:
        """The sum of the group's offsets in the topic."""
        answer = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        partitions = answer[group].result().topic_partitions
        return sum(max(p.offset, 0) for p in partitions if p.topic == topic)

    @contextmanager
    def reader(self, topic: str, **settings: object) -> Iterator[Consumer]:
        """A connected read_committed consumer, with nothing assigned yet."""
        with closing(Consumer(self._common | _READER | settings)) as consumer:
            consumer.get_watermark_offsets(TopicPartition(topic, 0), _SECONDS)
            yield consumer

    def records(self, topic: str, start: int = OFFSET_BEGINNING) -> Iterator[Record]:
        """What has committed in partition 0, from `start` to its end. Waits out a transaction."""
        end = self.written(topic, 1)
        with self.reader(topic, **{"enable.partition.eof": True}) as consumer:
            consumer.assign([TopicPartition(topic, 0, start)])
            while True:
                for record in consumer.consume(1000, 0.02):
                    if not (error := record.error()):
                        yield record
                    elif error.code() != KafkaError._PARTITION_EOF:
                        raise Failed(f"Cannot read {topic}: {error.str()}")
                    elif record.offset() >= end:
                        return


class Pacer:
    """Sends messages at a fixed rate, as long as it is asked often enough."""

    def __init__(
        self, producer: Producer, topic: str, messages: Iterable[Message], rate: float
    ) -> None:
        self._producer, self._topic, self._rate = producer, topic, rate
        self._messages = iter(messages)
        self._started = time.monotonic()
        self.sent = 0

    def due(self, position: int) -> float:
        return self._started + position / self._rate

    def send_due(self) -> bool:
        """Returns whether any are left."""
        self._producer.poll(0)
        while self.due(self.sent) <= time.monotonic():
            if (message := next(self._messages, None)) is None:
                return False
            self._producer.produce(self._topic, message[1], message[0])
            self.sent += 1
        return True

    def run(self, stop: Callable[[], bool] = lambda: False) -> None:
        while not stop() and self.send_due():
            time.sleep(0.002)
        self._producer.flush(_SECONDS)
