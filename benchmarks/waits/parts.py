"""The measurements. Each part yields its figures as it takes them."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median

from benchmarks.children import ROOT, STREAM_SVM, Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import Failed, number
from benchmarks.payments import FRAUD_OPTIONS, fraud_options
from benchmarks.waits.rig import Rig, Written
from benchmarks.waits.stream import Stream
from stream_svm.log.settings import DEFAULTS

Figures = Iterator[tuple[str, str]]

_NAME = "waits"
_TURN_PAYMENTS, _COMPILING_PAYMENTS = 250_000, 20_000
_GROWTH = "CPU a payment ÷ that with a tenth as many waiting"
_LIVE_RATE, _LIVE_SECONDS = 10_000, 60
"""Enough for six spills and two snapshots."""
_SESSION = f"with its session timeout of {int(DEFAULTS['session.timeout.ms']) / 1000:g} s"
_SHORT_WAITING, _SHORT_PAYMENTS, _SHORT_ROUNDS = 20_000, 300_000, 4


def daemon(cluster: Cluster, waiting: int, folder: Path) -> Figures:
    rig = Rig(cluster, _NAME, Stream(waiting), FRAUD_OPTIONS)
    own, spare = folder / "own", folder / "spare"
    with rig.start(f"--state-dir={own}") as compiling:  # Which takes far more memory.
        compiling.ready().stop()
    with rig.start(f"--state-dir={own}") as first:
        yield from _fill(rig, first.ready(), waiting, own)
        yield from _take_turns(rig, first, waiting, folder / "tenth")
        yield from _go_on(rig, first)
    began = time.monotonic()
    with rig.start(f"--state-dir={own}") as restarted:
        restarted.ready()
        yield f"Ready after kill -9, {_SESSION}, s", number(time.monotonic() - began)
        restarted.stop()
    if own.exists():
        own.rename(spare)
    with rig.start(f"--state-dir={own}") as rebuilt:
        yield from _rebuild(rebuilt)
        with rig.start(f"--state-dir={spare}") as standby:
            standby.ready()
            rig.live(rebuilt, 2000, 2)
            yield f"A standby is active after kill -9, {_SESSION}, s", _take_over(rebuilt, standby)
            rig.live(standby, 2000, 2)
            if standby.metric("late_labels_total", outcome="unmatched"):
                raise Failed("The standby lacks some waiting payments.")
    cluster.delete(_NAME)


def _fill(rig: Rig, daemon: Daemon, waiting: int, folder: Path) -> Figures:
    written = _watch(rig)
    yield "CPU a payment while they pile up, µs", number(rig.backlog(daemon, waiting))
    yield "Payments waiting", f"{daemon.metric('pending_labels'):,.0f}"
    yield "A payment's JSON, bytes", number(rig.stream.payment_bytes / waiting)
    sizes = written.total()
    yield "Written to Kafka ÷ the payments", number(sum(sizes.values()) / rig.stream.payment_bytes)
    yield "Kept in Kafka for a payment, bytes", number(sizes[f"{_NAME}.waiting"] / waiting)
    yield "Kept on local disk for a payment, bytes", number(_size_of(folder) / waiting)


def _take_turns(rig: Rig, daemon: Daemon, waiting: int, folder: Path) -> Figures:
    """From here on, a payment leaves for each that comes.

    A machine's speed drifts, so a daemon with a tenth as many waiting takes turns with this one.
    CPU is counted between the turns too, since compactions go on then.
    """
    small = Rig(rig.cluster, "tenth", Stream(waiting // 10), FRAUD_OPTIONS)
    turns = max(waiting // 6 // _TURN_PAYMENTS, 4)
    with small.start(f"--state-dir={folder}") as peer:
        small.backlog(peer.ready(), waiting // 10)
        began = daemon.cpu_seconds(), peer.cpu_seconds()
        for _ in range(turns):
            rig.backlog(daemon, _TURN_PAYMENTS)
            small.backlog(peer, _TURN_PAYMENTS)
        ours, theirs = daemon.cpu_seconds() - began[0], peer.cpu_seconds() - began[1]
    yield "CPU a payment once as many expire, µs", number(ours / (turns * _TURN_PAYMENTS) * 1e6)
    yield _GROWTH, number(ours / theirs)


def _go_on(rig: Rig, daemon: Daemon) -> Figures:
    written, before, live = _watch(rig), rig.stream.payment_bytes, f"At {_LIVE_RATE:,} a second"
    waits = rig.live(daemon, _LIVE_RATE, _LIVE_SECONDS)
    ratio = sum(written.total().values()) / (rig.stream.payment_bytes - before)
    yield f"{live}: a prediction's median wait, s", number(median(waits))
    yield f"{live}: its longest wait, s", number(waits.max())
    yield f"{live}: written to Kafka ÷ the payments", number(ratio)
    time.sleep(1)  # The metrics count a commit a moment after Kafka shows it.
    joined = daemon.metric("late_labels_total", outcome="joined")
    yield "Labels joined", _all_of(int(joined), rig.stream.chargebacks)
    yield "Peak memory, MB", number(daemon.peak_mb())


def _watch(rig: Rig) -> Written:
    return Written(rig.cluster, [f"{_NAME}.{topic}" for topic in ("waiting", "state", "history")])


def _rebuild(daemon: Daemon) -> Figures:
    def reading() -> bool:
        return "waiting rows have been read" in daemon.not_ready()

    daemon.until(lambda: reading() or not daemon.not_ready(), "begin to rebuild")
    began, cpu = time.monotonic(), daemon.cpu_seconds()
    while said := daemon.not_ready():
        daemon.until(lambda: daemon.not_ready() != said, "show progress", pause=0.1)
    seconds, cpu = time.monotonic() - began, daemon.cpu_seconds() - cpu
    rows = daemon.metric("pending_labels")
    yield "With the folder deleted: rows rebuilt a second", number(rows / seconds)
    yield "With the folder deleted: CPU a row, µs", number(cpu / rows * 1e6)
    yield "With the folder deleted: peak memory, MB", number(daemon.peak_mb())


def _take_over(active: Daemon, standby: Daemon) -> str:
    began = time.monotonic()
    active.kill()
    standby.until(lambda: standby.metric("owned_shards"), "take over", pause=0.1)
    return number(time.monotonic() - began)


def replay(_: Cluster, waiting: int, folder: Path) -> Figures:
    """A file of a tenth the size is replayed again and again meanwhile, on the other core."""
    tiny = _replay_command(Stream(_COMPILING_PAYMENTS), _COMPILING_PAYMENTS, folder / "tiny")
    tenth = _replay_command(Stream(waiting // 10), waiting // 10, folder / "tenth")
    whole = _replay_command(stream := Stream(waiting), waiting, folder / "whole")
    _run(tiny)
    start_up, tenths = _run(tiny)[1], []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(_run, whole)
        while not (tenths and running.done()):
            tenths.append((_run(tenth)[1] - start_up) / (waiting // 10 - _COMPILING_PAYMENTS))
    summary, cpu_seconds, peak_mb = running.result()
    if _size_of(folder / "whole" / "cache"):
        raise Failed("replay left its cache behind.")
    joined = stream.chargebacks - json.loads(summary)["unmatched_labels"]
    yield "`replay`: labels joined", _all_of(joined, stream.chargebacks)
    yield "`replay`: CPU a payment, µs", number(cpu_seconds / waiting * 1e6)
    each = (cpu_seconds - start_up) / (waiting - _COMPILING_PAYMENTS)
    yield f"`replay`: {_GROWTH}", number(each / mean(tenths))
    yield "`replay`: peak memory, MB", number(peak_mb)


def _replay_command(stream: Stream, count: int, folder: Path) -> list[object]:
    folder.mkdir()
    payments, chargebacks = folder / "payments.jsonl", folder / "chargebacks.jsonl"
    with payments.open("wb") as first, chargebacks.open("wb") as second:
        for paid, charged_back in stream.take(count):
            first.write(paid.lines())
            second.write(charged_back.lines())
    inputs = [payments, "--label-input", chargebacks, *FRAUD_OPTIONS]
    return [*STREAM_SVM, "replay", *inputs, "--json", "--state-dir", folder / "cache"]


def _run(command: list[object]) -> tuple[bytes, float, float]:
    """Its output, CPU seconds and peak memory."""
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(list(map(str, command)), stdout=output, cwd=ROOT)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            raise Failed(f"{command} failed.")
        output.seek(0)
        return output.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def short(cluster: Cluster, release: Path, folder: Path) -> Figures:
    """The two take turns, so that both meet the same machine. The first round only warms up."""
    options = fraud_options("1h")
    ours, theirs = (Rig(cluster, n, Stream(_SHORT_WAITING, 3600), options) for n in ("new", "old"))
    with ours.start(f"--state-dir={folder}") as new, theirs.start(tree=release) as old:
        pairs = (ours, new.ready()), (theirs, old.ready())
        rounds = [[r.backlog(d, _SHORT_PAYMENTS) for r, d in pairs] for _ in range(_SHORT_ROUNDS)]
    yield "CPU a payment, µs", number(median(new for new, _ in rounds[1:]))
    yield "The same ÷ the last release's", number(median(new / old for new, old in rounds[1:]))
    yield "Kept on local disk, bytes", f"{_size_of(folder):,}"


def _all_of(joined: int, sent: int) -> str:
    if joined != sent:
        raise Failed(f"Only {joined:,} of {sent:,} labels joined.")
    return f"all {sent:,}"


def _size_of(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in list(folder.rglob("*")) if entry.is_file())
