"""The memory that a full table of waiting examples takes, and the size of a commit beside it."""

import time
from collections.abc import Iterator
from itertools import count, islice

from benchmarks.children import Daemon
from benchmarks.figures import Failed, number, progress, table
from benchmarks.scale.common import Frame, Input, Setting, frames, last_snapshot
from benchmarks.workloads import WAIT_FOR_LABELS, Message, example
from stream_svm.options import DEFAULT_MAX_PENDING
from stream_svm.state.frames import Kind

_NAME = "waiting"
_SMALL_TABLE, _CHANGE = 1000, 100
_SMALLEST_ROUND = 10_000
"""Even a small table writes 16 MB of deltas before a snapshot."""


class _Run:
    def __init__(self, setting: Setting) -> None:
        self.cluster, self.full = setting.cluster, setting.sized(DEFAULT_MAX_PENDING)
        self.source = Input(self.cluster, f"{_NAME}.input")
        workload = setting.load("adult")
        self._examples: Iterator[Message] = (example(id, workload.row(id)[0]) for id in count())
        self.lines: list[list[str]] = []

    def start(self) -> Daemon:
        options = *WAIT_FOR_LABELS, f"--max-pending={self.full}"
        return Daemon(self.cluster.address, _NAME, self.source.topic, *options)

    def add(self, daemon: Daemon, examples: int) -> list[Frame]:
        """Sends unlabelled examples, and returns what the daemon wrote to its state meanwhile."""
        start = self.cluster.span(f"{_NAME}.state")[1]
        self.source.feed(daemon, islice(self._examples, examples))
        return frames(self.cluster, _NAME, start)

    def note(self, what: str, figure: str) -> None:
        progress(f"{what}: {figure}")
        self.lines.append([what, figure])

    def note_delta(self, daemon: Daemon, waiting: int) -> None:
        size = sum(frame.size for frame in self.add(daemon, _CHANGE) if frame.kind == Kind.DELTA)
        daemon.reaches("pending_labels", waiting)
        self.note(f"Delta for {_CHANGE} new examples, with {waiting:,} waiting", f"{size:,} bytes")

    def note_peak(self, daemon: Daemon, when: str) -> None:
        daemon.reaches("pending_labels", self.full)
        self.note(f"Peak memory {when}", f"{number(daemon.peak_mb())} MB")

    def overflow_until_snapshot(self, daemon: Daemon) -> int:
        """A snapshot is due once the deltas outgrow the last. Returns its size."""
        for _ in range(20):
            if size := last_snapshot(self.add(daemon, max(self.full // 5, _SMALLEST_ROUND))):
                return size
        raise Failed("The daemon wrote no snapshot of its full table.")


def run(setting: Setting) -> str:
    run = _Run(setting)
    with run.start() as daemon:
        run.add(daemon.ready(), _SMALL_TABLE - _CHANGE)
        run.note_delta(daemon, _SMALL_TABLE)
        run.add(daemon, run.full - _SMALL_TABLE - _CHANGE)
        run.note_delta(daemon, run.full)
        run.note_peak(daemon, "while the table fills")
        size = run.overflow_until_snapshot(daemon)
        run.note_peak(daemon, f"through a snapshot of the full table, of {number(size / 1e6)} MB")
        daemon.process.terminate()
        daemon.process.wait()
    began = time.monotonic()
    with run.start() as daemon:
        daemon.ready()
        run.note(
            "From a new process's start until it is ready", f"{time.monotonic() - began:.1f} s"
        )
        run.add(daemon, _CHANGE)
        run.note_peak(daemon, "of that process, through its restore")
    title = f"{run.full:,} examples of adult waiting for labels (target: under 1 GB a million)"
    return table(title, ["Figure", "Measured"], run.lines)
