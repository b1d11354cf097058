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
from stream_svm.log.settings import DEFAULTS

_NAME = "failover"
_SNAPSHOT_BYTES = 50e6
_RATE = 2000
_TAGS, _ROWS_A_STEP = 10, 5000
_SESSION_SECONDS = int(DEFAULTS["session.timeout.ms"]) / 1000
_SIGNALS = {"SIGTERM": (signal.SIGTERM, 2), "kill -9": (signal.SIGKILL, _SESSION_SECONDS + 2)}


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

        active = start()
        rows, size = _grow(setting, source, active)
        with _loaded(cluster, source.topic, rows) as ids:
            for label in list(_SIGNALS) * setting.repeats:
                standby = start()
                time.sleep(2)
                pauses[label].append(_pause(cluster, active, standby, _SIGNALS[label][0]))
                progress(f"{label}: {pauses[label][-1]:.2f} s")
                active = standby
        source.feed(active, [_message(last := next(ids), rows)])
        _check_once_each(cluster, daemons, last + 1)
    title = f"Failover, with a snapshot of {number(size / 1e6)} MB, at {_RATE:,} messages a second"
    head = ["Signal", "Seconds to the standby's first committed prediction", "Target"]
    lines = [[label, spread(pauses[label]), f"≤ {most:g}"] for label, (_, most) in _SIGNALS.items()]
    return table(title, head, lines)


def _message(id: int, rows: int) -> Message:
    """Each of the first `rows` brings new features, and later ones use those again."""
    tags = b",".join(b'"t%d-%d"' % (id % rows, n) for n in range(_TAGS))
    return example(id, b'{"x":%d,"tags":[%b]}' % (id % 7, tags), int(id % 7 > 3))


def _grow(setting: Setting, source: Input, daemon: Daemon) -> tuple[int, int]:
    """Feeds new features until a large snapshot has been written. Returns the rows and its size."""
    rows = size = 0
    while size < setting.sized(_SNAPSHOT_BYTES):
        if rows * _TAGS > 3_000_000:
            raise Failed(f"The snapshot stopped growing at {size:,} bytes.")
        start = setting.cluster.span(f"{_NAME}.state")[1]
        ids = range(rows, rows := rows + _ROWS_A_STEP)
        source.feed(daemon, (_message(id, rows) for id in ids))
        size = max(size, last_snapshot(frames(setting.cluster, _NAME, start)))
    return rows, size


@contextmanager
def _loaded(cluster: Cluster, topic: str, rows: int) -> Iterator[Iterator[int]]:
    """Sends steadily in the background. Afterwards, what it yields holds the ids not yet sent."""
    ids, stop = count(rows), threading.Event()
    pacer = cluster.paced(topic, (_message(id, rows) for id in ids), _RATE)
    sender = threading.Thread(target=pacer.run, args=[stop.is_set])
    sender.start()
    try:
        yield ids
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
