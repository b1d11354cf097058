"""Runs the daemon on a scenario's endless stream, and tells what happens."""

import itertools
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import msgspec

from stream_svm.broker import Broker
from stream_svm.demo.scenarios import TICKS_A_SECOND, Scenario
from stream_svm.errors import Fatal
from stream_svm.log.connect import connect
from stream_svm.log.interface import Log, Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.model.report import Report
from stream_svm.service.daemon import Daemon
from stream_svm.service.metrics import Metrics
from stream_svm.web.server import serving, url

KEPT_RECORDS = 50_000


class _DemoDaemon(Daemon):
    """Gives the page a scenario's caveat, as advice."""

    caveat = ""

    def describe(self) -> dict[str, Any] | None:
        facts: dict[str, Any] | None = super().describe()
        if facts and self.caveat:
            facts["advice"] = [
                {"topic": "demo", "field": None, "text": self.caveat},
                *facts["advice"],
            ]
        return facts


def run(
    scenario: Scenario, http: tuple[str, int], duration: float | None, stop: threading.Event
) -> None:
    """Returns once `stop` is set, or the stream has run for `duration` seconds."""
    with ExitStack() as stack:
        log, client = _open_log(stack)
        if stop.is_set():
            return
        config = scenario.config
        for topic in config.inputs:
            log.create_topic(topic, 1, {})
        metrics = Metrics(config.names.model, client)
        daemon = _DemoDaemon(log, config, metrics)
        daemon.caveat = scenario.caveat
        address = url(stack.enter_context(serving(daemon, metrics.registry, http, None)))
        click.echo("Starting the daemon. Its very first start compiles the kernel.")
        stack.enter_context(_running(daemon, stop))
        while daemon.not_ready():
            if stop.is_set():
                return
            time.sleep(0.05)
        click.echo(
            f"\n{scenario.about}\nCtrl-C stops.\n"
            f"  Topics     {', '.join([*config.inputs, config.output])}\n"
            f"  Live page  {address}/\n"
            f"  Metrics    {address}/metrics\n\n{scenario.heading}"
        )
        _stream(scenario, daemon, _ticks(math.inf if duration is None else duration, stop))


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
    click.echo(f"Kafka is at {broker.address}.")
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


def _stream(scenario: Scenario, daemon: Daemon, ticks: Iterator[int]) -> None:
    """Pauses while the daemon is far behind, so that no trim takes what it has yet to read."""
    batches, sent, behind = scenario.batches(), 0, False
    with closing(daemon.log.writer()) as writer:
        for tick in ticks:
            if tick and tick % TICKS_A_SECOND == 0:
                if report := msgspec.convert(daemon.describe(), Report | None):
                    click.echo(scenario.line(report))
                scored = daemon.metrics.registry.get_sample_value("stream_svm_predictions_total")
                behind = sent - (scored or 0) > KEPT_RECORDS / 2
                _trim(daemon.log, [*scenario.config.inputs, scenario.config.output])
            if not behind:
                batch = next(batches)
                if batch.news:
                    click.echo(f"  {batch.news}")
                writer.commit(batch.records, {})
                sent += batch.examples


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


def _trim(log: Log, topics: list[str]) -> None:
    """Keeps an endless demo from filling memory or disk. The daemon trims its own state."""
    for topic in topics:
        if (end := log.span(Partition(topic, 0)).end) > KEPT_RECORDS:
            log.trim(Partition(topic, 0), end - KEPT_RECORDS)
