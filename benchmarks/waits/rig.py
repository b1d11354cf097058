"""A model on real Kafka: feeding it, timing its predictions, and counting what it writes."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from benchmarks.children import ROOT, Daemon
from benchmarks.cluster import Cluster
from benchmarks.waits.stream import Messages, Stream
from stream_svm.log.connect import connect
from stream_svm.log.interface import Outgoing, Writer

_TICK_SECONDS = 0.05


class Rig:
    def __init__(self, cluster: Cluster, name: str, stream: Stream, options: Sequence[str]) -> None:
        self.cluster, self.name, self.stream, self._options = cluster, name, stream, options
        self._payments = cluster.create(f"{name}.payments")
        self._chargebacks = cluster.create(f"{name}.chargebacks")

    def start(self, *more: str, tree: Path = ROOT) -> Daemon:
        options = [*self._options, "--label-input", self._chargebacks, *more]
        return Daemon(self.cluster.address, self.name, self._payments, *options, tree=tree)

    def backlog(self, daemon: Daemon, payments: int) -> float:
        """Sends that many more at once. Returns the daemon's CPU microseconds for each."""
        began = daemon.cpu_seconds()
        with self._writer() as writer:
            for run in self.stream.take(payments):
                self._send(writer, *run)
        self._catch_up(daemon)
        return (daemon.cpu_seconds() - began) / payments * 1e6

    def live(self, daemon: Daemon, rate: int, seconds: float) -> np.ndarray:
        """Sends steadily. Returns each tick's seconds until its predictions had committed."""
        size, sent, seen = round(rate * _TICK_SECONDS), [], []
        with self._writer() as writer:
            began = time.monotonic()
            for tick in range(round(seconds / _TICK_SECONDS)):
                time.sleep(max(began + tick * _TICK_SECONDS - time.monotonic(), 0))
                self._send(writer, *next(self.stream.take(size)))
                sent.append((time.monotonic(), self.stream.payments))
                seen.append((self._committed(), time.monotonic()))
        self._catch_up(daemon)
        seen.append((self.stream.payments, time.monotonic()))
        (sent_at, ends), (offsets, seen_at) = np.transpose(sent), np.transpose(seen)
        return seen_at[offsets.searchsorted(ends)] - sent_at

    @contextmanager
    def _writer(self) -> Iterator[Writer]:
        """It has no transactions, so a topic's offsets count its messages."""
        with (
            closing(connect(self.cluster.address, "kafka-python", {})) as log,
            closing(log.writer(batch_limit=1_000_000)) as writer,
        ):
            yield writer

    def _send(self, writer: Writer, payments: Messages, chargebacks: Messages) -> None:
        for topic, run in (self._payments, payments), (self._chargebacks, chargebacks):
            if run.keys:
                writer.commit([Outgoing(topic, run.values, run.keys)], {})

    def _committed(self) -> int:
        return self.cluster.committed(self.name, self._payments)

    def _catch_up(self, daemon: Daemon) -> None:
        while (before := self._committed()) < self.stream.payments:
            daemon.until(lambda: self._committed() > before, "keep up", pause=0.05)
        chargebacks = self.stream.chargebacks
        daemon.until(
            lambda: self.cluster.committed(self.name, self._chargebacks) == chargebacks, "keep up"
        )


class Written(threading.Thread):
    """The bytes that go into some topics from now on. It sees the broker's files before a trim."""

    def __init__(self, cluster: Cluster, topics: Sequence[str]) -> None:
        super().__init__(daemon=True)
        self._folder, self._sizes = cluster.folder, {topic: {} for topic in topics}
        self._done = threading.Event()
        self._before = self._look()
        self.start()

    def run(self) -> None:
        while not self._done.wait(0.25):
            self._look()

    def _look(self) -> dict[str, int]:
        for topic, sizes in self._sizes.items():
            for path in self._folder.glob(f"*/{topic}-*/*.log*"):
                with suppress(FileNotFoundError):
                    sizes[path.parent, path.name.partition(".")[0]] = path.stat().st_size
        return {topic: sum(sizes.values()) for topic, sizes in self._sizes.items()}

    def total(self) -> dict[str, int]:
        self._done.set()
        self.join()
        return {topic: size - self._before[topic] for topic, size in self._look().items()}
