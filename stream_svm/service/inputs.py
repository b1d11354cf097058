"""Reads a shard's input partitions."""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

from stream_svm.log.interface import Log, Partition, Record
from stream_svm.state.shard_state import Position

_WAIT_FOR_SLOW_TOPIC_SECONDS = 1.0


class _Source:
    """One input topic, with the records fetched but not yet handed on."""

    def __init__(self, log: Log, topic: str, offsets: Mapping[int, int]) -> None:
        self.reader = log.reader({Partition(topic, n): offset for n, offset in offsets.items()})
        self.queue: list[Record] = []
        self.times: list[int] = []
        self.reached: dict[int, int] = {}
        """The time of each partition's last fetched record."""
        self.heard = time.monotonic()

    def refill(self, limit: int) -> None:
        if not self.queue:
            self.queue = list(self.reader.poll(limit))
            self.times = record_times(self.queue)
            self.reached.update(zip([r.partition() for r in self.queue], self.times, strict=True))
        if self.queue or not self.behind():
            self.heard = time.monotonic()

    def behind(self) -> list[int]:
        return [partition.number for partition, lag in self.reader.lag().items() if lag != 0]

    def horizon(self) -> float:
        """Other topics may be read up to this time without overtaking this one."""
        if self.queue:
            return max(self.times)
        patient = time.monotonic() - self.heard < _WAIT_FOR_SLOW_TOPIC_SECONDS
        return -1 if self.behind() and patient else float("inf")

    def take_until(self, horizon: float) -> list[tuple[int, int, Record]]:
        """Records with the time they sort by, which never falls, and their own time."""
        ranks = list(accumulate(self.times, max))
        count = bisect_right(ranks, horizon)
        taken = list(zip(ranks[:count], self.times, self.queue, strict=False))
        del self.queue[:count], self.times[:count]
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

    def poll(self, limit: int) -> Sequence[Record]:
        return list(chain.from_iterable(source.reader.poll(limit) for source in self._sources))

    def poll_by_time(self, limit: int) -> tuple[Sequence[Record], Sequence[int]]:
        """Records and their times, with the topics merged in time order.

        A backlog is thus read as it would have been live: events do not pile up while their
        labels sit unread.
        """
        for source in self._sources:
            source.refill(limit)
        horizon = min((source.horizon() for source in self._sources), default=-1)
        taken = list(chain.from_iterable(source.take_until(horizon) for source in self._sources))
        taken.sort(key=lambda item: item[0])
        return [item[2] for item in taken], [item[1] for item in taken]

    def clock(self) -> int:
        """The record time up to which every partition has been read.

        A partition with nothing left to read does not hold it back; one with a backlog does.
        """
        unread = [s.reached.get(number, 0) for s in self._sources for number in s.behind()]
        unread += [min(source.times) for source in self._sources if source.times]
        latest = max((at for s in self._sources for at in s.reached.values()), default=0)
        return min(unread, default=latest)

    def positions(self) -> dict[Partition, int]:
        """The next offset of each partition that has no record fetched but not handed on."""
        drained = (source.reader.positions() for source in self._sources if not source.queue)
        return {partition: offset for found in drained for partition, offset in found.items()}

    def lag(self) -> int:
        return sum(
            len(source.queue) + sum(lag or 0 for lag in source.reader.lag().values())
            for source in self._sources
        )

    def close(self) -> None:
        for source in self._sources:
            source.reader.close()


def record_times(records: Sequence[Record]) -> list[int]:
    """A missing or future timestamp counts as now, so that it cannot expire other rows."""
    now = int(time.time() * 1000)
    return [at if 0 <= (at := record.timestamp()[1]) <= now else now for record in records]
