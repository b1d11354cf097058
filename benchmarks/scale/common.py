"""What the scale benchmarks share: their setting, feeding a model, and sizing its state."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING

from benchmarks import workloads
from benchmarks.children import Daemon
from benchmarks.cluster import Cluster
from benchmarks.workloads import Message, Workload
from stream_svm.log.interface import Record
from stream_svm.state.frames import Ending, Kind, decode_chunk

_QUIET_SECONDS = 0.3


@dataclass(frozen=True)
class Setting:
    cluster: Cluster
    streams: Path | None
    repeats: int
    scale: float

    def load(self, name: str) -> Workload:
        return workloads.load(name, self.streams)

    def sized(self, full: float) -> int:
        return max(1, round(full * self.scale))


class Input:
    """A topic, and how to tell that a model has committed all of it without disturbing it."""

    def __init__(self, cluster: Cluster, topic: str, partitions: int = 1) -> None:
        self._cluster, self._partitions = cluster, partitions
        self.topic = cluster.create(topic, partitions)

    def feed(self, daemon: Daemon, messages: Iterable[Message]) -> None:
        self._cluster.stage(self.topic, messages)
        self.drain(daemon)

    def drain(self, daemon: Daemon) -> None:
        """Releases the staged backlog and waits it out."""
        self.wait(daemon, self.release())

    def release(self) -> int:
        """Returns what the group's offsets will add up to."""
        end = self._cluster.written(self.topic, self._partitions)
        self._cluster.release()
        return end

    def wait(self, daemon: Daemon, end: int) -> None:
        daemon.until(lambda: self._cluster.committed(daemon.name, self.topic) >= end, "keep up")


class Frame(NamedTuple):
    kind: int
    start: int
    size: int


def frames(cluster: Cluster, name: str, start: int = OFFSET_BEGINNING) -> list[Frame]:
    """The committed snapshots and deltas of a model's first shard, by default all that are kept."""
    topic, end = f"{name}.state", None
    while end != (end := cluster.span(topic)[1]):  # A snapshot may go on for several more commits.
        time.sleep(_QUIET_SECONDS)
    found, begun = [], {}
    for message in cluster.records(topic, start):
        record = Record(topic, 0, message.offset(), 0, None, message.value(), None)
        chunk = decode_chunk(record)
        if chunk.number == 0:
            begun[chunk.kind] = Frame(chunk.kind, record.offset, 0)
        if frame := begun.get(chunk.kind):
            begun[chunk.kind] = frame._replace(size=frame.size + len(record.value))
            if chunk.ending == Ending.FRAME:
                found.append(begun.pop(chunk.kind))
    return found


def last_snapshot(found: Iterable[Frame]) -> int:
    """Its size in bytes, or 0 if there is none."""
    return [0, *(frame.size for frame in found if frame.kind == Kind.SNAPSHOT)][-1]
