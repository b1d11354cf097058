"""Reading assigned partitions. kafka-python fetches only when polled, so a thread polls it."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.cluster import BUFFER_BYTES, CLOSE_SECONDS, close_promptly
from stream_svm.log.interface import EARLIEST, Headers, Partition, Record
from stream_svm.log.kafka_python.client import make, translate

TUNING = {"fetch_max_bytes": BUFFER_BYTES // 4, "fetch_max_wait_ms": 1000, "retry_backoff_ms": 50}

REQUIRED = {
    "enable_auto_commit": False,
    "auto_offset_reset": "none",
    "isolation_level": "read_committed",
    # Taking all that was fetched puts every partition in the next fetch. Otherwise a fetch for
    # the idle ones alone would wait, and hold up the busy ones.
    "max_poll_records": 2**31,
}

# A poll returns early only for records, and lag is looked at between polls.
BEHIND_POLL_MS = 50
CAUGHT_UP_POLL_MS = 1000
RETRY_SECONDS = 0.5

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

    fetched_to: int
    records: deque[Any] = field(default_factory=deque)
    end: int | None = None

    def position(self) -> int:
        return int(self.records[0].offset if self.records else self.fetched_to)

    def lag(self) -> int | None:
        return None if self.end is None else max(0, self.end - self.position())


class KafkaPythonReader:
    def __init__(self, arguments: Mapping[str, Any], positions: Mapping[Partition, int]) -> None:
        self._doing = f"read topic {', '.join(sorted({topic for topic, _ in positions}))}"
        self._arguments = arguments
        self._changed = threading.Condition()
        self._backlogs = {
            partition: Backlog(int(offset)) for partition, offset in positions.items()
        }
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
            if error := self._error:
                if not isinstance(error, Fatal):
                    self._error = None
                raise error
            return []

    def lag(self) -> Mapping[Partition, int | None]:
        with self._changed:
            return {partition: backlog.lag() for partition, backlog in self._backlogs.items()}

    def positions(self) -> Mapping[Partition, int]:
        with self._changed:
            return {partition: backlog.position() for partition, backlog in self._backlogs.items()}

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
        """After an error that may pass, a new consumer goes on from where the last one got to."""
        while not self._closing:
            try:
                self._read()
            except Exception as error:
                with self._changed:
                    self._error = translate(error, self._doing)
                    self._changed.notify_all()
                    if isinstance(self._error, Fatal):
                        return
                time.sleep(RETRY_SECONDS)

    def _read(self) -> None:
        with self._changed:
            starts = {TopicPartition(*p): held.fetched_to for p, held in self._backlogs.items()}
        consumer = make(KafkaConsumer, self._arguments, tuning=TUNING, required=REQUIRED)
        try:
            consumer.assign(list(starts))
            for partition, offset in starts.items():
                if offset == EARLIEST:
                    consumer.seek_to_beginning(partition)
                else:
                    consumer.seek(partition, offset)
            caught_up = False
            while self._await_room():
                caught_up = self._fetch(
                    consumer, CAUGHT_UP_POLL_MS if caught_up else BEHIND_POLL_MS
                )
        finally:
            close_promptly(lambda: consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closing or self._held_bytes < BUFFER_BYTES)
            return not self._closing

    def _fetch(self, consumer: Any, milliseconds: int) -> bool:
        """Returns whether every partition has been fetched to its end."""
        fetched = consumer.poll(milliseconds)
        heard = [
            (partition, position, end)
            for partition in consumer.assignment()
            if (end := consumer.highwater(partition)) is not None
            and (position := consumer.position(partition, timeout_ms=0)) is not None
        ]
        size = _size(list(chain.from_iterable(fetched.values())))
        with self._changed:
            for partition, records in fetched.items():
                self._backlogs[partition].records.extend(records)
                self._backlogs[partition].fetched_to = records[-1].offset + 1
            for partition, position, end in heard:
                backlog = self._backlogs[partition]
                backlog.fetched_to, backlog.end = position, end
            self._held_bytes += size
            self._changed.notify_all()
            return all(backlog.fetched_to == backlog.end for backlog in self._backlogs.values())


def _size(records: list[Any]) -> int:
    return int(sum(map(value_size, records))) + RECORD_OVERHEAD * len(records)
