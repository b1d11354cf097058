"""Reads a shard's input partitions."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.log.interface import Log, Partition, Reader, Record
from stream_svm.state.shard_state import Position

NO_TIMES: Ints = np.zeros(0, np.int64)
_WAIT_FOR_SLOW_TOPIC_SECONDS = 1.0


class _Source:
    """One input topic, with the records fetched but not yet handed on."""

    def __init__(self, log: Log, topic: str, offsets: Mapping[int, int]) -> None:
        self.reader = log.reader({Partition(topic, n): offset for n, offset in offsets.items()})
        self.queue: Sequence[Record] = []
        self.times = NO_TIMES
        self.reached: dict[int, int] = {}
        """The time of each partition's last fetched record."""
        self.heard = time.monotonic()
        self._lone = next(iter(offsets)) if len(offsets) == 1 else None

    def refill(self, limit: int) -> None:
        if not self.queue:
            self.queue = self.reader.poll(limit)
            self.times = record_times(self.queue)
            telling = slice(None) if self._lone is None else slice(-1, None)
            partitions = [record.partition() for record in self.queue[telling]]
            self.reached.update(zip(partitions, self.times[telling].tolist(), strict=True))
        if self.queue or not self.behind():
            self.heard = time.monotonic()

    def behind(self) -> list[int]:
        return [partition.number for partition, lag in self.reader.lag().items() if lag != 0]

    def horizon(self) -> float:
        """Other topics may be read up to this time without overtaking this one."""
        if self.queue:
            return int(self.times.max())
        patient = time.monotonic() - self.heard < _WAIT_FOR_SLOW_TOPIC_SECONDS
        return -1 if self.behind() and patient else float("inf")

    def take_until(self, horizon: float) -> tuple[Sequence[Record], Ints, Ints]:
        """Records, their times, and the times they sort by, which never fall."""
        ranks = np.maximum.accumulate(self.times)
        count = int(np.count_nonzero(ranks <= horizon))
        taken = self.queue[:count], self.times[:count], ranks[:count]
        self.queue, self.times = self.queue[count:], self.times[count:]
        return taken


class Inputs:
    def __init__(self, log: Log, positions: Mapping[str, Position]) -> None:
        self._sources = [
            _Source(log, topic, position.offsets)
            for topic, position in positions.items()
            if position.offsets
        ]

    @property
    def queued(self) -> bool:
        """Whether a poll would hand on records that are already here."""
        return any(s.queue for s in self._sources) and all(s.horizon() >= 0 for s in self._sources)

    @property
    def caught_up(self) -> bool:
        return not any(source.queue or source.behind() for source in self._sources)

    def poll(self, limit: int) -> Sequence[Record]:
        return _joined([source.reader.poll(limit) for source in self._sources])

    def poll_by_time(self, limit: int) -> tuple[Sequence[Record], Ints]:
        """Records and their times, with the topics merged in time order.

        A backlog is thus read as it would have been live: events do not pile up while their
        labels sit unread.
        """
        for source in self._sources:
            source.refill(limit)
        horizon = min((source.horizon() for source in self._sources), default=-1)
        taken = [source.take_until(horizon) for source in self._sources if source.queue]
        if len(taken) < 2:
            return taken[0][:2] if taken else ([], NO_TIMES)
        parts, times, ranks = zip(*taken, strict=True)
        records, order = _joined(parts), np.argsort(np.concatenate(ranks), kind="stable")
        return [records[i] for i in order.tolist()], np.concatenate(times)[order]

    def clock(self) -> int:
        """The record time up to which every partition has been read.

        A partition with nothing left to read does not hold it back; one with a backlog does.
        """
        unread = [s.reached.get(number, 0) for s in self._sources for number in s.behind()]
        unread += [int(source.times.min()) for source in self._sources if source.queue]
        latest = max((at for s in self._sources for at in s.reached.values()), default=0)
        return min(unread, default=latest)

    def positions(self, unhandled: Sequence[Record]) -> dict[Partition, int]:
        """The first offset not yet dealt with, given what was handed on and is still to do."""
        found = {p: at for source in self._sources for p, at in source.reader.positions().items()}
        left = reversed(_joined([unhandled, *(source.queue for source in self._sources)]))
        firsts = {(record.topic(), record.partition()): record.offset() for record in left}
        return found | {Partition(*place): offset for place, offset in firsts.items()}

    def lag(self) -> int:
        return sum(len(source.queue) + total_lag(source.reader) for source in self._sources)

    def close(self) -> None:
        for source in self._sources:
            source.reader.close()


def total_lag(reader: Reader) -> int:
    return sum(lag or 0 for lag in reader.lag().values())


def _joined(parts: Sequence[Sequence[Record]]) -> Sequence[Record]:
    return parts[0] if len(parts) == 1 else [record for part in parts for record in part]


def record_times(records: Sequence[Record]) -> Ints:
    """A missing or future timestamp counts as now, so that it cannot expire other rows."""
    now = int(time.time() * 1000)
    times = np.array([record.timestamp()[1] for record in records], np.int64)
    return np.where((times < 0) | (times > now), now, times)
