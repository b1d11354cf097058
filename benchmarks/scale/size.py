"""The daemon's memory, and the state that it writes, on the inputs that make a model widest."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.children import Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import number, progress, table
from benchmarks.scale.common import Input, Setting
from benchmarks.tenants import mail
from benchmarks.workloads import Message

Rows = Iterator[tuple[dict[str, object], object]]
_CLASSES = "--classes", ",".join(f"c{number}" for number in range(100))
_TEXT = "--text", "text"
_EMBEDDINGS_PER_SECOND = 50


class _Case(NamedTuple):
    title: str
    options: tuple[str, ...]
    rows: Callable[[int], Rows]
    stages: tuple[int, ...]
    """After how many messages to take the figures."""
    per_second: int = 0
    """0 sends each stage as a backlog."""


def _words(count: int) -> Rows:
    """Twenty words of 50,000, of which four tell the class. Nearly every pair of them is new."""
    random = np.random.default_rng(0)
    for label in random.integers(100, size=count).tolist():
        words = [*random.integers(50_000, size=16), *(label * 20 + random.integers(20, size=4))]
        yield {"text": " ".join(f"w{word}" for word in words)}, f"c{label}"


def _tags(count: int) -> Rows:
    for id in range(count):
        yield {"tags": [f"{99_000 * id + tag:x}" for tag in range(99_000)]}, f"c{id % 100}"


def _embeddings(count: int) -> Rows:
    random = np.random.default_rng(0)
    for _ in range(count):
        vector = random.normal(0, 0.025, 1536).round(4)
        yield {"embedding": vector.tolist()}, int(vector[:20].sum() > 0)


def _mail(count: int) -> Rows:
    for tenant, text, spam in mail(count, 10_000):
        yield {"tenant": tenant, "text": text}, int(spam)


_CASES = {
    "classes": _Case("100 classes, 20 words", (*_CLASSES, *_TEXT), _words, (5000, 50_000, 100_000)),
    "tags": _Case("100 classes, 99,000 new tags", _CLASSES, _tags, (1, 10, 30)),
    "embeddings": _Case(
        "1,536 numbers, 50 a second", (), _embeddings, (500, 5000), _EMBEDDINGS_PER_SECOND
    ),
    "tenants": _Case("10,000 tenants of text", ("--per", "tenant", *_TEXT), _mail, (10**5, 10**6)),
}


class _StateMeter:
    """Reads the state topic as it is written, before the daemon trims it."""

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self.bytes = consumer, 0
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

    def read(self, seconds: float = 0.0) -> bool:
        """Returns whether there was anything."""
        records = self._consumer.consume(100, seconds)
        self.bytes += sum(len(record.value() or b"") for record in records)
        return bool(records)


def _send(
    cluster: Cluster, topic: str, messages: list[Message], per_second: int, meter: _StateMeter
) -> None:
    if per_second:
        cluster.paced(topic, messages, per_second).run(stop=lambda: meter.read() and False)
    else:
        cluster.stage(topic, messages)
        cluster.release()


def _wait(daemon: Daemon, meter: _StateMeter, examples: int) -> None:
    def done() -> bool:
        learned = daemon.metric("examples_total") == examples
        while meter.read(1.0):
            pass
        return learned

    daemon.until(done, "keep up")


def _measure(setting: Setting, name: str, case: _Case) -> Iterator[list[str]]:
    cluster, stages = setting.cluster, [setting.sized(stage) for stage in case.stages]
    source, rows = Input(cluster, f"{name}.input"), enumerate(case.rows(stages[-1]))
    sent = read = 0
    with (
        Daemon(cluster.address, name, source.topic, *case.options) as daemon,
        cluster.reader(f"{daemon.ready().name}.state") as consumer,
    ):
        meter, idle = _StateMeter(consumer, f"{name}.state"), daemon.cpu_seconds()
        for stage in stages:
            messages = [
                (b"%d" % id, msgspec.json.encode({"features": features, "label": label}))
                for id, (features, label) in islice(rows, stage - sent)
            ]
            sent, read = stage, read + sum(len(value) for _, value in messages)
            _send(cluster, source.topic, messages, case.per_second, meter)
            _wait(daemon, meter, stage)
            figures = daemon.peak_mb(), daemon.cpu_seconds() - idle, read / 1e6, meter.bytes / 1e6
            features = f"{daemon.metric('model_features'):,.0f}"
            line = [case.title, f"{stage:,}", features, *map(number, figures)]
            progress(" | ".join(line))
            yield line
    with Daemon(cluster.address, name, source.topic, *case.options) as daemon:
        daemon.ready()
        yield [
            case.title,
            "a restart",
            "",
            number(daemon.peak_mb()),
            number(daemon.cpu_seconds()),
            "",
            "",
        ]
    cluster.delete(name)


def run(setting: Setting) -> str:
    lines = [line for name, case in _CASES.items() for line in _measure(setting, name, case)]
    head = [
        "Input",
        "Messages",
        "Features",
        "Peak memory, MB",
        "CPU, s",
        "Input, MB",
        "State written, MB",
    ]
    return table("Wide models", head, lines)
