"""Fetches a shard's input partitions, decodes them, and merges them by time."""

import logging
import time
from collections.abc import Mapping, Sequence, Set
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Unavailable
from stream_svm.limits import NO_TIME
from stream_svm.log.interface import Log, Partition, Reader, RecordBatch
from stream_svm.model import Model
from stream_svm.pipeline.events import Events, decode
from stream_svm.pipeline.merge import BATCH_BYTES, BATCH_EVENTS, Merge, Queue
from stream_svm.pipeline.timeline import Timeline
from stream_svm.service.config import Config
from stream_svm.service.shard.leader_epochs import LeaderEpochs
from stream_svm.state.shard_state import Position

logger = logging.getLogger(__name__)

QUEUED_BYTES = 64 * 1024 * 1024
"""Past this, partitions that hold more than their share are paused."""
_SMALLEST_POLL = 16
_REGISTRY_RETRY_SECONDS = 1.0
_STALL_SECONDS = 30.0


class _Source:
    """One input topic: its reader, its decoder, and a queue in the merge for each partition."""

    def __init__(
        self, number: int, reader: Reader, config: Config, queues: Mapping[Partition, Queue]
    ) -> None:
        self.number, self.reader, self.queues = number, reader, queues
        self._topic = config.inputs[number]
        self._decoder = config.decoder_for(self._topic)
        self.behind: Set[Partition] = queues.keys()
        """The partitions that may have more records than have been fetched."""
        self.fetched_to: dict[Partition, int] = {}
        self.busy = False
        """Whether the last poll suggests that another would find more."""
        self._undecoded: Sequence[RecordBatch] = ()
        self._polled, self._limit = False, _SMALLEST_POLL
        self._fitting = 0
        """How many records a full batch has, going by the last poll."""
        self._paused: Set[Partition] = frozenset()

    def fetch(self, leader_epochs: LeaderEpochs, share: float) -> None:
        """Polls, unless every queue has enough for the merge to go on."""
        self.busy, self._polled = False, any(queue.starved for queue in self.queues.values())
        if self._polled and not self._undecoded:
            self._limit = max(_SMALLEST_POLL, int(share * self._fitting))
            self._undecoded = self.reader.poll(self._limit)
            leader_epochs.follow(self._undecoded)
            self.fetched_to |= {batch.partition: batch.offsets[-1] + 1 for batch in self._undecoded}

    @property
    def fetched(self) -> bool:
        return bool(self._undecoded)

    def find_behind(self) -> None:
        self.behind = self.queues.keys() - (self.reader.caught_up() if self._polled else set())

    def enqueue(self, model: Model) -> None:
        if not (batches := self._undecoded):
            return
        values = _joined([batch.values for batch in batches])
        keys = _joined([batch.keys for batch in batches])
        timestamps = np.concatenate([_ints(batch.timestamps) for batch in batches])
        timestamps[timestamps < 0] = NO_TIME
        try:
            events = decode(
                self._decoder,
                model,
                values,
                keys,
                timestamps,
                headers=list(chain.from_iterable(batch.headers for batch in batches)),
                topic=self._topic,
            )
        except Unavailable as error:
            raise _RegistryDown(str(error)) from error
        self._undecoded = ()
        timestamps[timestamps < 0] = int(time.time() * 1000)  # From here on, only for the latency.

        lengths = [len(batch.values) for batch in batches]
        events = events.placed(
            self.number,
            np.repeat([batch.partition.number for batch in batches], lengths),
            np.concatenate([_ints(batch.offsets) for batch in batches]),
        )
        start = 0
        for partition, run in groupby(batches, attrgetter("partition")):
            length = sum(len(batch.values) for batch in run)
            part = events.cut(start, start + length)
            if self.behind and length < events.length // 4:  # It may stay long, so free the rest.
                part = part.take(np.arange(length))
            self.queues[partition].add(part)
            start += length
        self.busy = events.length >= self._limit // 4
        self._fitting = min(BATCH_BYTES * events.length // int(events.sizes.sum()), BATCH_EVENTS)

    def pause_the_full(self, most: int, crowded: bool) -> None:
        """A pause wastes a fetch, so a queue is paused only if `crowded`, until half is merged."""
        paused = {
            partition
            for partition in (self.queues if crowded else self._paused)
            if not (queue := self.queues[partition]).starved
            and queue.size > (most // 2 if partition in self._paused else most)
        }
        if paused != self._paused:
            self._paused = paused
            self.reader.pause(paused)


class _RegistryDown(Exception):
    """Nothing has changed, so the same records can be tried again."""


class Inputs:
    def __init__(
        self, log: Log, config: Config, model: Model, positions: Mapping[str, Position]
    ) -> None:
        self.problem: str | None = None
        """Why no events can be handed on. Any thread may read it."""
        self._log = log
        self._model, self._retry_at, self._progressed_at = model, 0.0, time.monotonic()
        starts = [
            {Partition(topic, n): at for n, at in sorted(positions[topic].offsets.items())}
            for topic in config.inputs
        ]
        self._partitions = list(chain.from_iterable(starts))
        stored = {
            Partition(topic, number): epoch
            for topic in config.inputs
            for number, epoch in positions[topic].leader_epochs.items()
        }
        self.leader_epochs = LeaderEpochs(log, stored)
        timelines = [positions[topic].timelines.get(n, Timeline()) for topic, n in self._partitions]
        uses_time = bool(config.label_wait or model.options.entity)
        self._merge = Merge(timelines, config.label_wait, uses_time)
        queues, merged = iter(self._merge.queues), len(self._partitions) > 1
        self._sources = [
            _Source(number, log.reader(offsets, merged), config, {p: next(queues) for p in offsets})
            for number, offsets in enumerate(starts)
            if offsets
        ]
        width = max((partition.number + 1 for partition in self._partitions), default=0)
        self._handled_to = np.zeros((len(starts), width), np.int64)
        """[topic, partition]: the offset just past the last event handed on."""
        for number, offsets in enumerate(starts):
            self._handled_to[number, [p.number for p in offsets]] = list(offsets.values())

    @property
    def busy(self) -> bool:
        """Whether another poll would probably get further right away."""
        fetching = time.monotonic() >= self._retry_at and any(s.busy for s in self._sources)
        return self._merge.ready or fetching

    @property
    def caught_up(self) -> bool:
        return self._merge.empty and not (self.problem or any(s.behind for s in self._sources))

    def confirm_silence(self) -> bool:
        """Asks the brokers. To a reader, a stalled process or a lost broker seems silent too."""
        return all(self._log.span(p).end <= at for p, at in self.positions().items())

    def silent(self) -> bool:
        """A cheap check that all was read at the last poll, and that nothing has come since."""
        if not self.caught_up:
            return False
        for source in self._sources:
            source.fetch(self.leader_epochs, 1.0)
        return not any(source.fetched for source in self._sources)

    def poll(self, share: float = 1.0) -> Events | None:
        """The next events in order of time, up to that share of a full batch.

        It waits for no partition that is caught up.
        """
        if not self._merge.ready and time.monotonic() >= self._retry_at:
            try:
                self._advance(share)
            except _RegistryDown as error:
                self._note(str(error))
                self._retry_at = time.monotonic() + _REGISTRY_RETRY_SECONDS
        if not self._merge.ready:
            return None
        events = self._merge.take()
        self._handled_to[events.topics, events.partitions] = events.offsets + 1
        return events

    def _advance(self, share: float) -> None:
        for source in self._sources:
            source.fetch(self.leader_epochs, share)
        for source in self._sources:  # Only now: one may have fallen behind during another's poll.
            source.find_behind()
        for source in self._sources:
            source.enqueue(self._model)
        behind = set[Partition]().union(*(source.behind for source in self._sources))
        self._merge.advance({n for n, p in enumerate(self._partitions) if p in behind}, share)
        crowded = sum(queue.size for queue in self._merge.queues) > QUEUED_BYTES
        for source in self._sources:
            source.pause_the_full(QUEUED_BYTES // len(self._partitions), crowded)
            source.busy |= self._merge.ready and bool(source.behind)

        if self._merge.ready or self._merge.empty:
            self._progressed_at = time.monotonic()
        if time.monotonic() < self._progressed_at + _STALL_SECONDS:
            self.problem = None
        else:
            topic, number = min(p for s in self._sources for p in s.behind if s.queues[p].starved)
            self._note(f"{topic!r} partition {number} is behind and sends nothing. The rest wait.")

    def _note(self, problem: str) -> None:
        if not self.problem:
            logger.warning("The input is held up: %s", problem)
        self.problem = problem

    def positions(self) -> dict[Partition, int]:
        """Each partition's first offset that has not been handed on, past any commit markers."""
        found = {}
        for source in self._sources:
            for partition, polled_to in source.reader.positions().items():
                handled_to = int(self._handled_to[source.number, partition.number])
                unhandled = source.fetched_to.get(partition, 0) > handled_to
                found[partition] = handled_to if unhandled else polled_to
        return found

    def timelines(self) -> dict[Partition, Timeline]:
        """Each partition's as of `positions`, unless times are not judged."""
        if not self._merge.judges:
            return {}
        return dict(zip(self._partitions, self._merge.timelines(), strict=True))

    def lag(self) -> int:
        positions = self.positions()
        return sum(
            total_lag(source.reader)
            + sum(at - positions[partition] for partition, at in source.reader.positions().items())
            for source in self._sources
        )

    def close(self) -> None:
        for source in self._sources:
            source.reader.close()


def total_lag(reader: Reader) -> int:
    return sum(lag or 0 for lag in reader.lag().values())


def _joined(columns: list[Sequence[bytes | None]]) -> ByteStrings:
    parts = list(map(ByteStrings.of, columns))
    return parts[0] if len(parts) == 1 else ByteStrings.gathered(parts)


def _ints(column: Sequence[int]) -> Ints:
    if isinstance(column, memoryview):
        return np.asarray(column)
    if isinstance(column, range):
        return np.arange(column.start, column.stop)
    return np.fromiter(column, np.int64, len(column))
