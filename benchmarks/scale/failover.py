"""How long predictions pause when the active process goes, with a large model under load."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from confluent_kafka import TopicPartition

from benchmarks.children import Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import Failed, number, progress, spread, table
from benchmarks.scale.common import Input, Setting, frames, last_snapshot
from benchmarks.workloads import Message, example

_NAME = "failover"
_SNAPSHOT_BYTES = 50e6
_RATE = 2000
_TAGS, _ROWS_A_STEP, _MOST_STEPS = 10, 2500, 200
_SIGNALS = {"SIGTERM": signal.SIGTERM, "kill -9": signal.SIGKILL}


def run(setting: Setting) -> str:
    cluster, source = setting.cluster, Input(setting.cluster, f"{_NAME}.input")
    pauses: dict[str, list[float]] = {label: [] for label in _SIGNALS}
    daemons: list[Daemon] = []
    with ExitStack() as stack:

        def start() -> Daemon:
            # An output topic each leaves no doubt about which process published a prediction.
            output = f"{_NAME}.predictions-{len(daemons)}"
            daemon = Daemon(cluster.address, _NAME, source.topic, output=output)
            daemons.append(stack.enter_context(daemon))
            return daemon.ready()

        active, ids = start(), count()
        rows, size = _grow(setting, source, active, ids)
        with _loaded(cluster, source.topic, (_message(id, id % rows) for id in ids)):
            for label in list(_SIGNALS) * setting.repeats:
                standby = start()
                time.sleep(2)
                pauses[label].append(_pause(cluster, active, standby, _SIGNALS[label]))
                progress(f"{label}: {pauses[label][-1]:.2f} s")
                active = standby
        source.feed(active, [_message(last := next(ids), 0)])
        _check_once_each(cluster, daemons, last + 1)
    title = f"Failover, with a snapshot of {number(size / 1e6)} MB, at {_RATE:,} messages a second"
    head = ["Signal", "Seconds to the standby's first committed prediction"]
    lines = [[label, spread(seconds)] for label, seconds in pauses.items()]
    return table(title, head, lines)


def _message(id: int, row: int) -> Message:
    """Each row has features of its own."""
    tags = b",".join(b'"t%d-%d"' % (row, n) for n in range(_TAGS))
    return example(id, b'{"x":%d,"tags":[%b]}' % (row % 7, tags), int(row % 7 > 3))


def _grow(setting: Setting, source: Input, daemon: Daemon, ids: Iterator[int]) -> tuple[int, int]:
    """Feeds a model until it writes a large enough snapshot. Returns its rows and that size.

    Snapshots are far apart, so once the model should be large enough, it gets old rows again.
    """
    wanted = setting.sized(_SNAPSHOT_BYTES)
    rows, row_bytes = 0, 0.0
    for _ in range(_MOST_STEPS):
        if rows * row_bytes < 1.05 * wanted:
            rows += _ROWS_A_STEP
        start = setting.cluster.span(f"{_NAME}.state")[1]
        source.feed(daemon, (_message(next(ids), row) for row in range(rows - _ROWS_A_STEP, rows)))
        if size := last_snapshot(frames(setting.cluster, _NAME, start)):
            if size >= wanted:
                return rows, size
            row_bytes = size / rows
    raise Failed(f"No snapshot reached {wanted:,} bytes.")


@contextmanager
def _loaded(cluster: Cluster, topic: str, messages: Iterator[Message]) -> Iterator[None]:
    """Sends steadily in the background."""
    stop, pacer = threading.Event(), cluster.paced(topic, messages, _RATE)
    sender = threading.Thread(target=pacer.run, args=[stop.is_set])
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def _pause(cluster: Cluster, active: Daemon, standby: Daemon, blow: signal.Signals) -> float:
    if not active.metric("owned_shards") or cluster.span(standby.output)[1]:
        raise Failed("The new process took the shard while its owner was still running.")
    with cluster.reader(standby.output) as watcher:
        watcher.assign([TopicPartition(standby.output, 0, 0)])
        began = time.monotonic()
        active.process.send_signal(blow)
        standby.until(lambda: (r := watcher.poll(0.1)) and not r.error(), "take over", 0)
        return time.monotonic() - began


def _check_once_each(cluster: Cluster, daemons: list[Daemon], sent: int) -> None:
    ids = [int(record.key()) for daemon in daemons for record in cluster.records(daemon.output)]
    if ids != list(range(sent)):
        raise Failed(f"{sent:,} examples got {len(ids):,} predictions, not one each in order.")
