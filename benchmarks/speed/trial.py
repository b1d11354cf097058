"""One running program with its own copy of a workload, and the measurements taken of it."""

import time
from collections.abc import Iterable, Sequence
from statistics import quantiles

import msgspec
from confluent_kafka import Message as Record
from confluent_kafka import TopicPartition

from benchmarks.children import Child, Daemon
from benchmarks.cluster import Cluster
from benchmarks.figures import Failed
from benchmarks.speed.results import Sample
from benchmarks.workloads import Workload

_MOST_BACKLOG_BYTES = 400e6
_WARM_CPU_SECONDS = 0.2


class Prediction(msgspec.Struct, gc=False):
    id: str
    prediction: int
    probability: float


class Trial:
    def __init__(
        self, cluster: Cluster, child: Child, topic: str, workload: Workload, copies: bool
    ) -> None:
        self.cluster, self.child, self.topic, self.workload = cluster, child, topic, workload
        self._copies = copies
        self._sent = 0

    def begin(self) -> None:
        """Returns once the program has started up, published and learned."""
        self.backlog(200 + self.workload.label_delay)

    def warm_up(self, seconds: float) -> int:
        """Runs ever longer backlogs. Returns the rows that would take `seconds` of CPU."""
        rows = 400
        while (used := self.backlog(rows)["cpu_seconds"]) < min(_WARM_CPU_SECONDS, seconds):
            rows *= 4
        return round(min(rows * seconds / used, _MOST_BACKLOG_BYTES / self.workload.row_bytes))

    def backlog(self, rows: int) -> Sample:
        """Times the stream's next rows, from their release to the last committed prediction."""
        child, ids = self.child, self._take(rows)
        messages = self.cluster.stage(self.topic, self.workload.messages(ids))
        start = self.cluster.span(child.output)[1]
        # Commit markers take offsets too, so the last record is here or a little further on.
        earliest = start + (messages if self._copies else rows) - 1
        with self.cluster.reader(child.output) as tail:
            child.reset_peak()
            cpu, began = child.cpu_seconds(), time.monotonic()
            self.cluster.release()
            child.until(lambda: self.cluster.span(child.output)[1] > earliest, "keep up")
            tail.assign([TopicPartition(child.output, 0, earliest)])
            last = b"%d" % ids[-1]
            child.until(lambda: last in map(Record.key, tail.consume(1000, 0)), "finish", 0.002)
            seconds, cpu = time.monotonic() - began, child.cpu_seconds() - cpu
        return self._verify(ids, self.cluster.records(child.output, start)) | {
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
                    waits.append(1000 * (time.monotonic() - pacer.due(len(records))))
                    records.append(record)
                return len(records) >= len(ids)

            self.child.until(all_seen, "keep up", 0.001)
        self._verify(ids, records)
        percentiles = quantiles(waits, n=100, method="inclusive")
        return {"p50_ms": percentiles[49], "p99_ms": percentiles[98]}

    def _take(self, rows: int) -> range:
        self._sent += rows
        return range(self._sent - rows, self._sent)

    def _verify(self, ids: range, records: Iterable[Record]) -> Sample:
        """Returns a learner's error, which shows whether it was learning while it was timed."""
        values = list(map(Record.value, records))
        if self._copies:
            if values != [value for _, value in self.workload.messages(ids)]:
                raise Failed(f"{self.child.name} did not copy its input.")
            return {}
        said = check_predictions(self.child.name, ids, values)
        if isinstance(self.child, Daemon):
            self.child.reaches("examples_total", self._sent - self.workload.label_delay)
        wrong = sum(
            (one == 1) != self.workload.row(id)[1] for id, one in zip(ids, said, strict=True)
        )
        return {"error_percent": 100 * wrong / len(ids)}


def check_predictions(name: str, ids: range, values: Sequence[bytes]) -> list[int]:
    """A program is only timed if it published one real prediction for each id, in order."""
    try:
        predictions = list(map(msgspec.json.Decoder(Prediction).decode, values))
    except msgspec.DecodeError as error:
        raise Failed(f"{name} published something that is not a prediction: {error}") from error
    if [prediction.id for prediction in predictions] != list(map(str, ids)):
        raise Failed(f"{name} lost, repeated or reordered predictions.")
    if len({prediction.probability for prediction in predictions}) == 1:
        raise Failed(f"{name} gave every example the same probability.")
    return [prediction.prediction for prediction in predictions]
