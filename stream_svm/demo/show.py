"""Runs the daemon on a stream that keeps changing, and tells what happens."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import msgspec

from stream_svm.broker import Broker
from stream_svm.demo.stream import PERIOD, examples
from stream_svm.errors import Fatal
from stream_svm.log.connect import connect
from stream_svm.log.interface import Log, Outgoing, Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.model.reports.report import Report
from stream_svm.service.config import Config
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.state.names import Names
from stream_svm.web.server import serving, url

NAMES = Names("phishing")
TOPIC = "examples"
RATE = 500
TICKS_A_SECOND = 10
KEPT_RECORDS = 50_000
BAR_WIDTH = 50


def run(http: tuple[str, int], duration: float | None, stop: threading.Event) -> None:
    """Returns once `stop` is set, or the stream has run for `duration` seconds."""
    with ExitStack() as stack:
        log, client = _open_log(stack)
        if stop.is_set():
            return
        log.create_topic(TOPIC, 1, {})
        metrics = Metrics(NAMES.model, client)
        daemon = Daemon(
            log, Config(names=NAMES, inputs=(TOPIC,), output=NAMES.predictions), metrics
        )
        address = url(stack.enter_context(serving(daemon, metrics.registry, http, None)))
        click.echo("Starting the daemon. Its very first start compiles the kernel.")
        stack.enter_context(_running(daemon, stop))
        while daemon.not_ready():
            if stop.is_set():
                return
            time.sleep(0.05)
        click.echo(
            f"\nStreaming UCI's Website Phishing data, {RATE} rows a second. Ctrl-C stops.\n"
            f"  Live page  {address}/\n"
            f"  Metrics    {address}/metrics\n\n"
            "  learned   hinge loss   0-1 loss   majority guess"
        )
        _stream(log, lambda: msgspec.convert(daemon.describe(), Report | None), duration, stop)


def _open_log(stack: ExitStack) -> tuple[Log, str]:
    """Real Kafka if it can be started, and the name of the client."""
    click.echo("Starting Apache Kafka.")
    folder = stack.enter_context(TemporaryDirectory(prefix="stream-svm-demo-"))
    broker = Broker(Path(folder))
    try:
        broker.start()
    except Fatal as error:
        click.echo(f"Using an in-memory log instead of Kafka: {error}")
        return MemoryLog(), "memory"
    stack.callback(broker.kill)  # Its data is thrown away, so a clean stop would gain nothing.
    click.echo(f"Kafka is at {broker.address}, with the topics {TOPIC} and {NAMES.predictions}.")
    return stack.enter_context(closing(connect(broker.address, "librdkafka", {}))), "librdkafka"


@contextmanager
def _running(daemon: Daemon, stop: threading.Event) -> Iterator[None]:
    """The daemon and the block end together, and the daemon's failure is raised here."""
    halt = threading.Event()
    with ThreadPoolExecutor(1, "daemon") as thread:
        ended = thread.submit(daemon.run, halt)
        ended.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            halt.set()
            ended.result()


def _stream(
    log: Log, report: Callable[[], Report | None], duration: float | None, stop: threading.Event
) -> None:
    rows, batch = examples(), RATE // TICKS_A_SECOND
    with closing(log.writer()) as writer:
        for tick in _ticks(math.inf if duration is None else duration, stop):
            if tick and tick % TICKS_A_SECOND == 0 and (latest := report()):
                click.echo(_line(latest))
                _trim(log, latest.step)
            if tick and tick * batch % PERIOD == 0:
                click.echo("  The stream changes: its two labels swap.")
            writer.commit([Outgoing(TOPIC, list(itertools.islice(rows, batch)))], {})


def _ticks(duration: float, stop: threading.Event) -> Iterator[int]:
    """Counts at a steady pace. After a hold-up it goes on from there, with no burst."""
    due = time.monotonic()
    end = due + duration
    for tick in itertools.count():
        # Not stop.wait(): a signal handler that set it in mid-call could block on its lock.
        time.sleep(max(0.0, due - time.monotonic()))
        if stop.is_set() or due > end:
            return
        yield tick
        due = max(due + 1 / TICKS_A_SECOND, time.monotonic())


def _line(report: Report) -> str:
    bar = "#" * round(BAR_WIDTH * report.recent_zero_one_loss)
    return (
        f"{report.step:9,} {report.recent_hinge_loss:12.3f} {report.recent_zero_one_loss:10.1%} "
        f"{report.recent_majority_error:16.1%}   {bar}"
    )


def _trim(log: Log, learned: int) -> None:
    """Keeps an endless demo from filling memory or disk. The daemon trims its own state."""
    if learned > KEPT_RECORDS:
        log.trim(Partition(TOPIC, 0), learned - KEPT_RECORDS)
        predictions = Partition(NAMES.predictions, 0)
        log.trim(predictions, max(0, log.span(predictions).end - KEPT_RECORDS))
