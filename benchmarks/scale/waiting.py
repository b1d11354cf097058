"""The memory that a full table of waiting examples takes, and the size of a commit beside it."""

from collections.abc import Iterator
from itertools import count, islice

from benchmarks.children import Daemon
from benchmarks.scale.common import FullTable, Setting
from benchmarks.workloads import WAIT_FOR_LABELS, Message, example
from stream_svm.options import DEFAULT_MAX_PENDING
from stream_svm.state.frames import Kind

_NAME = "waiting"
_SMALL_TABLE, _CHANGE = 1000, 100


class _Run(FullTable):
    def __init__(self, setting: Setting) -> None:
        full = setting.sized(DEFAULT_MAX_PENDING)
        super().__init__(setting.cluster, _NAME, full, full)
        self.options += WAIT_FOR_LABELS
        workload = setting.load("adult")
        self._examples: Iterator[Message] = (example(id, workload.row(id)[0]) for id in count())

    def add(self, daemon: Daemon, examples: int) -> None:
        self.source.feed(daemon, islice(self._examples, examples))

    def note_delta(self, daemon: Daemon, waiting: int) -> None:
        written = self.frames_of(daemon, _CHANGE)
        size = sum(frame.size for frame in written if frame.kind == Kind.DELTA)
        daemon.reaches("pending_labels", waiting)
        self.note(f"Delta for {_CHANGE} new examples, with {waiting:,} waiting", f"{size:,} bytes")


def run(setting: Setting) -> str:
    run = _Run(setting)
    with run.start() as daemon:
        run.add(daemon.ready(), _SMALL_TABLE - _CHANGE)
        run.note_delta(daemon, _SMALL_TABLE)
        run.add(daemon, run.waiting - _SMALL_TABLE - _CHANGE)
        run.note_delta(daemon, run.waiting)
        run.note_peak(daemon, "while the table fills")
        run.note_snapshot(daemon, run.waiting // 5)
        run.note_restart(daemon, _CHANGE)
    title = f"{run.waiting:,} examples of adult waiting for labels (target: under 1 GB a million)"
    return run.report(title)
