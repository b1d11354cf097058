"""What the scale benchmarks share: their setting, feeding a model, and sizing its state."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING

from benchmarks import workloads
from benchmarks.children import Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import Failed, number, progress, table
from benchmarks.workloads import Message, Workload
from stream_svm.log.interface import Record
from stream_svm.state.frames import Ending, Kind, decode_chunk

_MOST_ROUNDS, _SMALLEST_ROUND = 32, 10_000
"""Even a small table writes 16 MB of deltas before a snapshot."""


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
    topic = f"{name}.state"
    found, size = [], 0
    for message in cluster.records(topic, start):
        record = Record(topic, 0, message.offset(), 0, None, message.value(), None)
        chunk = decode_chunk(record)
        if not size:
            first = record.offset
        size += len(record.value)
        if chunk.ending == Ending.FRAME:
            found.append(Frame(chunk.kind, first, size))
            size = 0
    return found


def last_snapshot(found: Iterable[Frame]) -> int:
    """Its size in bytes, or 0 if there is none."""
    return [0, *(frame.size for frame in found if frame.kind == Kind.SNAPSHOT)][-1]


class FullTable(ABC):
    """Follows the memory of a daemon in which `waiting` examples wait for their labels."""

    def __init__(self, cluster: Cluster, name: str, waiting: int, max_pending: int) -> None:
        self.cluster, self.name = cluster, name
        self.waiting, self._max_pending = waiting, max_pending
        self.source = Input(cluster, f"{name}.input")
        self.options = [f"--max-pending={max_pending}"]
        self._lines: list[list[str]] = []

    @abstractmethod
    def add(self, daemon: Daemon, examples: int) -> None:
        """Sends a backlog of unlabelled examples, and waits it out."""

    def start(self) -> Daemon:
        return Daemon(self.cluster.address, self.name, self.source.topic, *self.options)

    def frames_of(self, daemon: Daemon, examples: int) -> list[Frame]:
        """What the daemon writes to its state for that many more examples."""
        start = self.cluster.span(f"{self.name}.state")[1]
        self.add(daemon, examples)
        return frames(self.cluster, self.name, start)

    def note(self, what: str, figure: str) -> None:
        progress(f"{what}: {figure}")
        self._lines.append([what, figure])

    def note_peak(self, daemon: Daemon, when: str) -> None:
        daemon.until(
            lambda: self.waiting <= daemon.metric("pending_labels") <= self._max_pending,
            "fill its table",
            pause=0.1,
        )
        self.note(f"Peak memory {when}", f"{number(daemon.peak_mb())} MB")

    def note_snapshot(self, daemon: Daemon, examples: int) -> None:
        """Adds rounds of `examples` until a snapshot, due once the deltas outgrow the last."""
        for _ in range(_MOST_ROUNDS):
            if size := last_snapshot(self.frames_of(daemon, max(examples, _SMALLEST_ROUND))):
                self.note_peak(daemon, f"through a snapshot of {number(size / 1e6)} MB")
                return
        raise Failed("The daemon wrote no snapshot of its full table.")

    def note_restart(self, old: Daemon, examples: int) -> None:
        """Stops the daemon. A new one restores its state, and reads that many more examples."""
        old.process.terminate()
        old.process.wait()
        began = time.monotonic()
        with self.start() as daemon:
            daemon.ready()
            seconds = time.monotonic() - began
            self.note("From a new process's start until it is ready", f"{seconds:.1f} s")
            self.add(daemon, examples)
            self.note_peak(daemon, "of that process, through its restore")

    def report(self, title: str) -> str:
        return table(title, ["Figure", "Measured"], self._lines)
