"""Reading assigned partitions. kafka-python fetches only when polled, so a thread polls it."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stream_svm.errors import StreamSVMError
from stream_svm.log.cluster import BUFFER_BYTES, CLOSE_SECONDS, close_promptly
from stream_svm.log.interface import EARLIEST, Headers, Partition, Record
from stream_svm.log.kafka_python.client import make, translate, translated

TUNING = {"fetch_max_bytes": BUFFER_BYTES // 4, "retry_backoff_ms": 50}

REQUIRED = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    # Taking all that was fetched puts every partition in the next fetch. Otherwise a fetch for
    # the idle ones alone would wait, and hold up the busy ones.
    "max_poll_records": 2**31,
}

POLL_MS = 200
RECORD_OVERHEAD = 500
"""About the memory that a record's Python objects take."""

value_size = attrgetter("serialized_value_size")


@dataclass(slots=True)
class FetchedRecord:
    _record: Any

    def topic(self) -> Any:
        return self._record.topic

    def partition(self) -> Any:
        return self._record.partition

    def offset(self) -> Any:
        return self._record.offset

    def key(self) -> Any:
        return self._record.key

    def value(self) -> Any:
        return self._record.value

    def headers(self) -> Headers | None:
        return self._record.headers or None

    def timestamp(self) -> tuple[int, int]:
        return self._record.timestamp_type + 1, self._record.timestamp


@dataclass
class Backlog:
    """One partition's fetched records, which the caller has yet to take."""

    records: deque[Any] = field(default_factory=deque)
    fetched_to: int | None = None
    end: int | None = None

    def lag(self) -> int | None:
        if self.end is None or self.fetched_to is None:
            return None
        return max(0, self.end - int(self.records[0].offset if self.records else self.fetched_to))


class KafkaPythonReader:
    def __init__(self, arguments: Mapping[str, Any], positions: Mapping[Partition, int]) -> None:
        self._doing = f"read topic {', '.join(sorted({topic for topic, _ in positions}))}"
        with translated(self._doing):
            self._consumer = make(KafkaConsumer, arguments, tuning=TUNING, required=REQUIRED)
        self._consumer.assign([TopicPartition(*partition) for partition in positions])
        for partition, offset in positions.items():
            if offset == EARLIEST:
                self._consumer.seek_to_beginning(TopicPartition(*partition))
            else:
                self._consumer.seek(TopicPartition(*partition), int(offset))
        self._changed = threading.Condition()
        self._backlogs = {partition: Backlog() for partition in positions}
        self._held_bytes = 0
        self._error: StreamSVMError | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="kafka-reader", daemon=True)
        self._thread.start()

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[Record]:
        with self._changed:
            self._changed.wait_for(lambda: self._held_bytes or self._error, timeout)
            if self._held_bytes:
                taken = self._take(limit)
                self._held_bytes -= _size(taken)
                self._changed.notify_all()
                return list(map(FetchedRecord, taken))
            if self._error:
                raise self._error
            return []

    def lag(self) -> Mapping[Partition, int | None]:
        with self._changed:
            return {partition: backlog.lag() for partition, backlog in self._backlogs.items()}

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def _take(self, limit: int) -> list[Any]:
        taken: list[Any] = []
        for partition, backlog in list(self._backlogs.items()):
            count = min(limit - len(taken), len(backlog.records))
            if count:
                taken += [backlog.records.popleft() for _ in range(count)]
                # It goes to the back of the queue, so that no partition starves.
                self._backlogs[partition] = self._backlogs.pop(partition)
        return taken

    def _run(self) -> None:
        try:
            while self._await_room():
                self._fetch()
        except Exception as error:
            with self._changed:
                self._error = translate(error, self._doing)
                self._changed.notify_all()
        finally:
            close_promptly(lambda: self._consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closing or self._held_bytes < BUFFER_BYTES)
            return not self._closing

    def _fetch(self) -> None:
        consumer = self._consumer
        fetched = consumer.poll(POLL_MS)
        heard = [
            (partition, consumer.position(partition, timeout_ms=0), end)
            for partition in consumer.assignment()
            if (end := consumer.highwater(partition)) is not None
        ]
        size = _size(list(chain.from_iterable(fetched.values())))
        with self._changed:
            for partition, records in fetched.items():
                self._backlogs[partition].records.extend(records)
            for partition, position, end in heard:
                backlog = self._backlogs[partition]
                backlog.fetched_to, backlog.end = position, end
            self._held_bytes += size
            self._changed.notify_all()


def _size(records: list[Any]) -> int:
    return int(sum(map(value_size, records))) + RECORD_OVERHEAD * len(records)
