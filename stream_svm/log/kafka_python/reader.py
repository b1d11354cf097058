"""Reading assigned partitions. kafka-python fetches only when polled, so a thread polls it."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from kafka import KafkaConsumer, TopicPartition

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.cluster import (
    BUFFER_BYTES,
    CLOSE_SECONDS,
    LONE_FETCH_WAIT_MS,
    close_promptly,
    fetch_share,
)
from stream_svm.log.interface import EARLIEST, Partition, RecordBatch
from stream_svm.log.kafka_python.client import make, translate
from stream_svm.log.kafka_python.internals import fetch_columns
from stream_svm.log.kafka_python.unpacking import Columns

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
RETRY_SECONDS = 0.5

RECORD_OVERHEAD = 64
"""The memory that a record takes in the columns, besides its own bytes."""


@dataclass
class Backlog:
    """One partition's fetched records, which the caller has yet to take."""

    fetched_to: int
    runs: deque[Columns] = field(default_factory=deque)
    end: int | None = None
    stable_end: int | None = None
    """Where the first open transaction starts, or else the end."""

    def position(self) -> int:
        return int(self.runs[0].offsets[0] if self.runs else self.fetched_to)

    def lag(self) -> int | None:
        return None if self.end is None else max(0, self.end - self.position())

    def take(self, limit: int) -> Columns:
        run = self.runs.popleft()
        if limit >= len(run.offsets):
            return run
        self.runs.appendleft(run.cut(slice(limit, None)))
        return run.cut(slice(limit))


class KafkaPythonReader:
    def __init__(
        self, arguments: Mapping[str, Any], positions: Mapping[Partition, int], lone: bool
    ) -> None:
        self._doing = f"read topic {', '.join(sorted({topic for topic, _ in positions}))}"
        self._arguments, self._lone = arguments, lone
        self._changed = threading.Condition()
        self._backlogs = {
            partition: Backlog(int(offset)) for partition, offset in positions.items()
        }
        self._stable_ends: dict[Partition, int] = {}
        """As the last fetches gave them. Only the reading thread uses it."""
        self._held_bytes = 0
        self._paused: Set[Partition] = frozenset()
        self._error: StreamSVMError | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="kafka-reader", daemon=True)
        self._thread.start()

    def poll(self, limit: int, timeout: float = 0.0) -> Sequence[RecordBatch]:
        with self._changed:
            self._changed.wait_for(lambda: self._held_bytes or self._error, timeout)
            if self._held_bytes:
                taken = self._take(limit)
                self._changed.notify_all()
                return taken
            if error := self._error:
                if not isinstance(error, Fatal):
                    self._error = None
                raise error
            return []

    def pause(self, partitions: Set[Partition]) -> None:
        self._paused = frozenset(partitions)

    def caught_up(self) -> Set[Partition]:
        with self._changed:
            return {
                partition
                for partition, backlog in self._backlogs.items()
                if backlog.lag() == 0 or backlog.position() == backlog.stable_end
            }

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

    def _take(self, limit: int) -> list[RecordBatch]:
        taken = []
        for partition, backlog in list(self._backlogs.items()):
            while limit and backlog.runs:
                run = backlog.take(limit)
                limit -= len(run.offsets)
                self._held_bytes -= _size(run)
                taken.append(run.as_batch(partition))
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
        tuning = TUNING | {"max_partition_fetch_bytes": fetch_share(len(starts))}
        if self._lone and not {"fetch_min_bytes", "request_timeout_ms"} & {*self._arguments}:
            tuning["fetch_max_wait_ms"] = LONE_FETCH_WAIT_MS
        consumer = make(KafkaConsumer, self._arguments, tuning=tuning, required=REQUIRED)
        try:
            fetch_columns(consumer, self._stable_ends.__setitem__)
            consumer.assign(list(starts))
            for partition, offset in starts.items():
                if offset == EARLIEST:
                    consumer.seek_to_beginning(partition)
                else:
                    consumer.seek(partition, offset)
            caught_up, wait_ms = False, tuning["fetch_max_wait_ms"]
            while self._await_room():
                caught_up = self._fetch(consumer, wait_ms if caught_up else BEHIND_POLL_MS)
        finally:
            close_promptly(lambda: consumer.close(timeout_ms=CLOSE_SECONDS * 1000))

    def _await_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closing or self._held_bytes < BUFFER_BYTES)
            return not self._closing

    def _fetch(self, consumer: Any, milliseconds: int) -> bool:
        """Returns whether every partition has been fetched to its end."""
        paused = {TopicPartition(*partition) for partition in self._paused}
        consumer.resume(*consumer.paused() - paused)
        consumer.pause(*paused - consumer.paused())
        fetched = consumer.poll(milliseconds)
        heard = [
            (partition, position, end)
            for partition in consumer.assignment()
            if (end := consumer.highwater(partition)) is not None
            and (position := consumer.position(partition, timeout_ms=0)) is not None
        ]
        with self._changed:
            for partition, runs in fetched.items():
                self._backlogs[partition].runs.extend(runs)
                self._backlogs[partition].fetched_to = int(runs[-1].offsets[-1]) + 1
                self._held_bytes += sum(map(_size, runs))
            for partition, position, end in heard:
                backlog = self._backlogs[partition]
                backlog.fetched_to, backlog.end = position, end
                backlog.stable_end = self._stable_ends.get(partition)
            self._changed.notify_all()
            return all(
                held.fetched_to in (held.end, held.stable_end) for held in self._backlogs.values()
            )


def _size(run: Columns) -> int:
    strings = (run.keys, run.values, run.headers)
    return sum(int(column.sizes.sum()) for column in strings) + RECORD_OVERHEAD * len(run.offsets)
