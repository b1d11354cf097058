"""One running program with its own copy of a workload, and the measurements taken of it."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import cycle
from math import inf
from statistics import quantiles

import msgspec
from confluent_kafka import Message as Record
from confluent_kafka import TopicPartition

from benchmarks.children import Child, Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import Failed
from benchmarks.speed.caller import Caller
from benchmarks.speed.programs import label_topic
from benchmarks.speed.results import Sample
from benchmarks.workloads import Stream

_MOST_BACKLOG_BYTES = 200e6
_FEWEST_ROWS = 200
_WARM_CPU_SECONDS = 0.2


class Prediction(msgspec.Struct, gc=False):
    id: str | int
    prediction: int
    probability: float


class Trial:
    def __init__(
        self,
        cluster: Cluster,
        child: Child,
        topic: str,
        workload: Stream,
        copies: bool,
        ordered: bool,
    ) -> None:
        self.cluster, self.child, self.topic, self.workload = cluster, child, topic, workload
        self._copies, self._ordered = copies, ordered
        self._sent = 0
        self._row_seconds = inf
        """The least CPU that a row has taken in any backlog. One-off costs only add to it."""

    def begin(self) -> None:
        """Returns once the program has started up, published and learned."""
        self.backlog(_FEWEST_ROWS + self.workload.first_wait)

    def warm_up(self, seconds: float) -> None:
        """Runs ever longer backlogs, until two in a row are long enough to size others by.

        One is not enough: it may be long only because compiled code was loaded during it.
        """
        rows, enough = 2 * _FEWEST_ROWS, min(_WARM_CPU_SECONDS, seconds)
        while any(self.backlog(rows)["cpu_seconds"] < enough for _ in range(2)):
            rows = max(2 * rows, self.rows_for(1.5 * enough))

    def rows_for(self, seconds: float) -> int:
        """The rows that would take that much CPU, going by the backlogs so far."""
        most = _MOST_BACKLOG_BYTES / self.workload.row_bytes
        return max(_FEWEST_ROWS, round(min(seconds / self._row_seconds, most)))

    def backlog(
        self, rows: int, meanwhile: Callable[[], None] = lambda: time.sleep(0.02)
    ) -> Sample:
        """Times the stream's next rows, from their release to the last committed prediction.

        `meanwhile` is called each time that the backlog is seen to be unfinished.
        """
        child, workload, ids = self.child, self.workload, self._take(rows)
        labels = {label_topic(self.topic): workload.labels(ids)} if workload.label_input else {}
        messages = self.cluster.stage(
            self.topic, workload.messages(ids), labels, workload.batch_bytes
        )
        start = self.cluster.span(child.output)[1]
        child.reset_peak()
        cpu_before, began = child.cpu_seconds(), time.monotonic()
        self.cluster.release()
        # Commit markers take offsets too, so the records at that many offsets may be a few short.
        records: list[Record] = []
        while (missing := (messages if self._copies else rows) - len(records)) > 0:
            self._wait_for(start + missing, meanwhile)
            seconds, cpu = time.monotonic() - began, child.cpu_seconds() - cpu_before
            records += self.cluster.records(child.output, start)
            start = records[-1].offset() + 1 if records else start
        self._row_seconds = min(self._row_seconds, cpu / rows)
        return self._verify(ids, records) | {
            "messages": messages,
            "cpu_seconds": cpu,
            "cpu_us": 1e6 * cpu / messages,
            "per_second": messages / seconds,
            "peak_mb": child.peak_mb(),
        }

    def latency(self, rate: int, seconds: float) -> Sample:
        """From the moment a message was due to be sent until its prediction could be read."""
        ids, output = self._take(round(rate * seconds)), self.child.output
        records: list[Record] = []
        waits: list[float] = []
        with self.cluster.reader(output) as watcher:
            watcher.assign([TopicPartition(output, 0, self.cluster.span(output)[1])])
            pacer = self.cluster.paced(self.topic, self.workload.messages(ids), rate)

            def all_seen() -> bool:
                pacer.send_due()
                for record in watcher.consume(1000, 0):
                    waits.append(
                        1000 * (time.monotonic() - pacer.due(int(record.key()) - ids.start))
                    )
                    records.append(record)
                return len(records) >= len(ids)

            self.child.until(all_seen, "keep up", 0.001)
        self._verify(ids, records)
        return _percentiles(waits)

    def predict(self, bodies: Sequence[bytes], seconds: float, requests: int) -> Sample:
        """Times /predict during backlogs of `seconds` of CPU, until that many requests count."""
        waits: list[float] = []
        messages = elapsed = 0.0
        while len(waits) < requests:
            with closing(Caller(self.child.http, cycle(bodies))) as caller:
                sample = self.backlog(self.rows_for(seconds), caller.round)
            if not caller.waits:
                raise Failed(f"{self.child.name} answered no request during a backlog.")
            waits += caller.waits
            messages += sample["messages"]
            elapsed += sample["messages"] / sample["per_second"]
        return _percentiles(waits) | {"requests": len(waits), "per_second": messages / elapsed}

    def _wait_for(self, end: int, meanwhile: Callable[[], None]) -> None:
        output = self.child.output
        self.child.until(lambda: self.cluster.span(output)[1] >= end or meanwhile(), "keep up", 0)

    def _take(self, rows: int) -> range:
        self._sent += rows
        return range(self._sent - rows, self._sent)

    def _verify(self, ids: range, records: Iterable[Record]) -> Sample:
        """Returns a learner's error, which shows whether it was learning while it was timed."""
        if not self._ordered:  # Partitions keep only each key's order, which a stable sort does.
            records = sorted(records, key=lambda record: int(record.key()))
        values = list(map(Record.value, records))
        if self._copies:
            sent = self.workload.messages(ids)
            sent = sent if self._ordered else sorted(sent, key=lambda message: int(message[0]))
            if values != [value for _, value in sent]:
                raise Failed(f"{self.child.name} did not copy its input.")
            return {}
        said = check_predictions(self.child.name, ids, values)
        if isinstance(daemon := self.child, Daemon):
            learned = self.workload.learned(self._sent)
            daemon.until(lambda: daemon.metric("examples_total") >= learned, "learn", pause=0.1)
        wrong = sum(
            (one == 1) != self.workload.label(id) for id, one in zip(ids, said, strict=True)
        )
        return {"error_percent": 100 * wrong / len(ids)}


def _percentiles(waits: Sequence[float]) -> Sample:
    cuts = quantiles(waits, n=100, method="inclusive")
    return {"p50_ms": cuts[49], "p99_ms": cuts[98]}


def check_predictions(name: str, ids: range, values: Sequence[bytes]) -> list[int]:
    """A program is only timed if it published one real prediction for each id, in order."""
    try:
        predictions = list(map(msgspec.json.Decoder(Prediction).decode, values))
    except msgspec.DecodeError as error:
        raise Failed(f"{name} published something that is not a prediction: {error}") from error
    if [str(prediction.id) for prediction in predictions] != list(map(str, ids)):
        raise Failed(f"{name} lost, repeated or reordered predictions.")
    if len({prediction.probability for prediction in predictions}) == 1:
        raise Failed(f"{name} gave every example the same probability.")
    return [prediction.prediction for prediction in predictions]
