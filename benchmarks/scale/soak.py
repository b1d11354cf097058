"""Whether memory, retained state and restore time level off on a stream that never repeats."""

import time
from collections.abc import Iterator

from benchmarks.children import Daemon
from benchmarks.figures import Failed, number, progress, table
from benchmarks.scale.common import Input, Setting, frames, last_snapshot
from benchmarks.workloads import WAIT_FOR_LABELS, Message, example
from stream_svm.options import DEFAULT_MAX_FEATURES

_NAME = "soak"
_STEP = 500_000
_MAX_PENDING = 1_000_000
_CHECKPOINTS = (1, 4, 10, 20, 30, 40)
"""In steps."""
_HEAD = [
    "Messages",
    "Features",
    "Waiting",
    "Resident, MB",
    "Peak since the row above, MB",
    "Snapshot, MB",
    "Retained state, MB",
    "A new process is ready in, s",
]


def run(setting: Setting) -> str:
    """One process runs throughout, since a restart would hide a leak."""
    cluster, source = setting.cluster, Input(setting.cluster, f"{_NAME}.input")
    options = [
        *WAIT_FOR_LABELS,
        f"--max-features={setting.sized(DEFAULT_MAX_FEATURES)}",
        f"--max-pending={setting.sized(_MAX_PENDING)}",
    ]
    step, lines, end = setting.sized(_STEP), [], 0
    with Daemon(cluster.address, _NAME, source.topic, *options) as daemon:
        daemon.ready()
        for steps in range(1, _CHECKPOINTS[-1] + 1):
            # The daemon works on the last step while this one is written.
            cluster.stage(source.topic, _messages(range((steps - 1) * step, steps * step)))
            source.wait(daemon, end)
            cluster.trim(source.topic, end)
            cluster.trim(daemon.output, cluster.span(daemon.output)[1])
            end = source.release()
            if steps in _CHECKPOINTS:
                source.wait(daemon, end)
                daemon.reaches("predictions_total", steps * step)
                with_state = [*_memory(daemon), *_state(setting, source, options)]
                lines.append([f"{steps * step:,}", *with_state])
                progress(", ".join(map(": ".join, zip(_HEAD, lines[-1], strict=True))))
        if daemon.metric("restores_total") != 1:
            raise Failed("The daemon restored its state part-way, which would hide a leak.")
    return table("A new category in every message, and half of them never labelled", _HEAD, lines)


def _messages(ids: range) -> Iterator[Message]:
    for id in ids:
        features = b'{"x":%d,"session":"s%d"}' % (id % 7, id)
        yield example(id, features, int(id % 7 > 3) if id % 2 else None)


def _memory(daemon: Daemon) -> list[str]:
    counts = [f"{daemon.metric(name):,.0f}" for name in ("model_features", "pending_labels")]
    sizes = [number(daemon.resident_mb()), number(daemon.peak_mb())]
    daemon.reset_peak()
    return counts + sizes


def _state(setting: Setting, source: Input, options: list[str]) -> list[str]:
    """The new process is a standby, which reads all that a restore would. Start-up is included."""
    kept = frames(setting.cluster, _NAME)
    began = time.monotonic()
    with Daemon(setting.cluster.address, _NAME, source.topic, *options) as standby:
        standby.ready()
        seconds = time.monotonic() - began
        standby.stop()  # Killed, it would hold up the group's next rebalance.
    sizes = last_snapshot(kept), sum(frame.size for frame in kept)
    return [*(number(size / 1e6) for size in sizes), number(seconds)]
