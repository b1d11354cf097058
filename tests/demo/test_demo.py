import collections
import itertools
import json
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from stream_svm.demo import scenarios, show
from stream_svm.demo.stream import examples
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from tests.support.daemon import cli
from tests.support.deployment import environment, fetch, started, until
from tests.support.kafka import eventually, require_kafka

ROW = re.compile(r"^ +([\d,]+) +([\d.]+) +([\d.]+)% +([\d.]+)%", re.MULTILINE)


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))


def test_each_period_has_the_same_pages_with_the_labels_swapped():
    rows = [json.loads(row) for row in itertools.islice(examples(period=1250), 3750)]

    def pages(start, swap):
        part = rows[start : start + 1250]
        return collections.Counter((*row["features"].values(), row["label"] ^ swap) for row in part)

    assert pages(0, 0) == pages(1250, 1) == pages(2500, 0) != pages(1250, 0)
    assert [row["id"] for row in rows] == list(range(3750))


def test_the_printed_stream_ends_quietly_with_its_reader():
    command = "python -m stream_svm.demo.stream | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, env=environment())
    assert (done.stdout, done.stderr) == (next(examples()) + b"\n", b"")


def test_without_java_the_loss_falls_jumps_and_recovers_in_bounded_memory(
    no_java, monkeypatch, capsys
):
    scenario = scenarios.Phishing()
    log, predictions = MemoryLog(), Partition(scenario.config.output, 0)

    def ticks(*_):
        """Twenty seconds' worth, as fast as the daemon keeps up."""
        for tick in range(20 * scenarios.TICKS_A_SECOND + 1):
            if tick % scenarios.TICKS_A_SECOND == 0:
                eventually(lambda: log.span(predictions).end >= log.span(source).end)
            yield tick

    source = Partition("examples", 0)
    monkeypatch.setattr(show, "MemoryLog", lambda: log)
    monkeypatch.setattr(show, "KEPT_RECORDS", 2000)
    monkeypatch.setattr(show, "_ticks", ticks)
    show.run(scenario, ("127.0.0.1", 0), 20, threading.Event())

    printed = capsys.readouterr().out
    assert len(re.findall("Java", printed)) == 1
    assert "repeats the same 1,250 rows" in printed
    before, after = (
        [float(row[2]) for row in ROW.findall(part)] for part in printed.split("labels swap")
    )
    assert before[-1] < 0.75 * before[0]
    assert max(after[:2]) > 1.4 * before[-1]
    assert after[-1] < 0.8 * max(after[:2])
    for partition in (source, predictions):
        start, end = log.span(partition)
        assert end - start < 3000 < start


def test_duration_ends_it(no_java):
    printed = cli("demo", "--duration", "3s", "--http", "127.0.0.1:0").stdout
    assert 1 <= len(ROW.findall(printed)) <= 3


def test_a_busy_port_is_named(no_java):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        failed = cli("demo", "--http", f"127.0.0.1:{busy.getsockname()[1]}", status=1)
    assert "--http" in failed.stderr


def test_on_kafka_it_serves_what_it_prints_and_leaves_nothing_behind(tmp_path):
    require_kafka()
    command = ["stream-svm", "demo", "--http", "127.0.0.1:0"]
    with started(command, {"TMPDIR": str(tmp_path)}) as demo:
        until(lambda: demo.process.poll() is not None or ROW.search(demo.output.read_text()))
        page, metrics = re.findall(r"http://\S+", demo.output.read_text())
        assert "Strongest features" in fetch(page)[1]
        assert "1,250 rows" in json.loads(fetch(f"{page}model")[1])["advice"][0]["text"]
        assert 'client="librdkafka"' in fetch(metrics)[1]
        children = psutil.Process(demo.process.pid).children(recursive=True)
        assert "java" in [child.name() for child in children]
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(60) == 0
    until(lambda: not any(map(running, children)), 10)
    assert list(tmp_path.glob("stream-svm-*")) == []


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
