"""What dividing a model into shards costs in error and CPU, and what a second process buys."""

import time
from contextlib import ExitStack
from statistics import median

from benchmarks.children import Daemon
from benchmarks.figures import progress, spread, table
from benchmarks.scale.common import Input, Setting
from benchmarks.workloads import Workload

_PARTITIONS = 4
_RATE = 2000
_BACKLOG = 400_000
_LAYOUTS = {
    "1 shard": (1, 1),
    "4 shards, one process": (4, 1),
    "4 shards, two processes": (4, 2),
}
"""Shards and processes."""


def run(setting: Setting) -> str:
    rows = [_errors(setting, setting.load(name)) for name in ("adult", "bank", "waimai_zh")]
    title = f"Error on {_PARTITIONS} partitions, fed at {_RATE:,} messages a second"
    head = ["Stream", "Rows", "1 shard, %", "4 shards, %", "Ratio"]
    return "\n".join([table(title, head, rows), _costs(setting, setting.load("adult"))])


def _start(stack: ExitStack, setting: Setting, name: str, source: Input, *options: str) -> Daemon:
    return stack.enter_context(Daemon(setting.cluster.address, name, source.topic, *options))


def _errors(setting: Setting, workload: Workload) -> list[str]:
    """Both models read the same topic at the same time."""
    source = Input(setting.cluster, f"{workload.name}.input", _PARTITIONS)
    rows = min(len(workload.rows), setting.sized(len(workload.rows)))
    errors = []
    with ExitStack() as stack:
        daemons = {
            n: _start(
                stack, setting, f"{workload.name}-{n}", source, *workload.options, f"--shards={n}"
            )
            for n in (1, 4)
        }
        for shards, daemon in daemons.items():
            daemon.reaches("owned_shards", shards)
        setting.cluster.paced(source.topic, workload.messages(range(rows)), _RATE).run()
        for daemon in daemons.values():
            daemon.reaches("examples_total", rows)
            errors.append(100 * daemon.metric("zero_one_loss_total") / rows)
    one, four = errors
    progress(f"{workload.name}: {one:.2f}% and {four:.2f}%")
    return [workload.name, f"{rows:,}", f"{one:.2f}", f"{four:.2f}", f"{four / one:.3f}"]


def _costs(setting: Setting, workload: Workload) -> str:
    rows = setting.sized(_BACKLOG)
    cpu: dict[str, list[float]] = {label: [] for label in _LAYOUTS}
    rates: dict[str, list[float]] = {label: [] for label in _LAYOUTS}
    with ExitStack() as stack:
        models = {label: _model(stack, setting, *layout) for label, layout in _LAYOUTS.items()}
        warm = max(100, rows // 10)
        for source, daemons in models.values():
            source.feed(daemons[0], workload.messages(range(warm)))
        for sent in range(warm, warm + rows * setting.repeats, rows):
            for label, (source, daemons) in models.items():
                setting.cluster.stage(source.topic, workload.messages(range(sent, sent + rows)))
                used, seconds = _drain(source, daemons, sent + rows)
                cpu[label].append(1e6 * used / rows)
                rates[label].append(rows / seconds)
                progress(f"{label}: {cpu[label][-1]:.2f} µs, {rates[label][-1]:,.0f} a second")
    floor = median(cpu["1 shard"])
    lines = [
        [label, spread(cpu[label]), f"{median(cpu[label]) / floor:.2f}", spread(rates[label])]
        for label in _LAYOUTS
    ]
    head = ["Median (range)", "CPU, µs a message", "÷ 1 shard", "Messages a second"]
    return table(f"Backlogs of {rows:,} messages of {workload.name}", head, lines)


def _model(
    stack: ExitStack, setting: Setting, shards: int, processes: int
) -> tuple[Input, list[Daemon]]:
    name = f"cost-{shards}-{processes}"
    source = Input(setting.cluster, f"{name}.input", _PARTITIONS)
    daemons = [_start(stack, setting, name, source, f"--shards={shards}") for _ in range(processes)]
    for daemon in daemons:
        daemon.reaches("owned_shards", shards // processes)
    return source, daemons


def _drain(source: Input, daemons: list[Daemon], total: int) -> tuple[float, float]:
    """The CPU time of all the processes, and the wall time."""
    before, began = sum(map(Daemon.cpu_seconds, daemons)), time.monotonic()
    source.drain(daemons[0])
    seconds, used = time.monotonic() - began, sum(map(Daemon.cpu_seconds, daemons)) - before
    daemons[0].until(
        lambda: sum(daemon.metric("examples_total") for daemon in daemons) == total,
        f"learn exactly {total:,} examples",
    )
    return used, seconds
