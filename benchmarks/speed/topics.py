"""The benchmarks that run from topic to topic."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count

from benchmarks.cluster import Cluster
from benchmarks.figures import Failed, progress
from benchmarks.payments import Repeated
from benchmarks.speed import programs
from benchmarks.speed.payments import PlainPayments, RawPayments
from benchmarks.speed.results import FRAUD_SIDES, LATENCY_RATE, Results
from benchmarks.speed.trial import Trial
from benchmarks.workloads import Stream, Workload, example

_BACKLOG_CPU_SECONDS = 1.0
_PREDICT_CPU_SECONDS, _PREDICT_REQUESTS = 2.0, 300
_LATENCY_SECONDS = 3.0
_IDLE_SECONDS = 5.0
_FEWER_MESSAGES, _FEWER_FEATURES = 120_000, 90_000
_sessions = count()


@dataclass
class Bench:
    cluster: Cluster
    results: Results
    repeats: int
    scale: float
    partitions: int

    def throughput(self, workload: Workload, names: list[str]) -> None:
        """The same stream for all. A slower program reads less of it, for about as long."""
        self._backlogs(workload.name, {name: (name, workload) for name in names})

    def fraud(self, payments: Repeated, names: list[str]) -> None:
        streams = RawPayments(payments), PlainPayments(payments)
        wanted = {
            side: (name, stream)
            for name in names
            for side, stream in zip(FRAUD_SIDES[name], streams, strict=True)
        }
        self._backlogs("fraud", wanted)

    def _backlogs(self, part: str, wanted: Mapping[str, tuple[str, Stream]]) -> None:
        with self._running(wanted) as trials:
            seconds = _BACKLOG_CPU_SECONDS * self.scale
            for trial in trials.values():
                trial.warm_up(seconds)
            for name, trial in self._in_turn(trials):
                self.results.add(part, name, trial.backlog(trial.rows_for(seconds)))

    def predict(self, workload: Workload, names: list[str]) -> None:
        bodies = [example(id, workload.row(id)[0])[1] for id in range(1000)]
        seconds = max(0.3, _PREDICT_CPU_SECONDS * self.scale)
        requests = round(_PREDICT_REQUESTS * self.scale)
        with self._running({name: (name, workload) for name in names}) as trials:
            for trial in trials.values():
                trial.warm_up(seconds)
            for name, trial in self._in_turn(trials):
                self.results.add("predict", name, trial.predict(bodies, seconds, requests))

    def latency(self, workload: Workload, names: list[str]) -> None:
        with self._running({name: (name, workload) for name in names}) as trials:
            for trial in trials.values():
                trial.latency(LATENCY_RATE, 0.5)
            seconds = max(0.5, _LATENCY_SECONDS * self.scale)
            for name, trial in self._in_turn(trials):
                self.results.add("latency", name, trial.latency(LATENCY_RATE, seconds))

    def idle(self, workload: Workload, names: list[str]) -> None:
        with self._running({name: (name, workload) for name in names}) as trials:
            time.sleep(1)
            seconds = max(1, _IDLE_SECONDS * self.scale)
            for _ in range(self.repeats):
                before = {name: trial.child.cpu_seconds() for name, trial in trials.items()}
                time.sleep(seconds)
                for name, trial in trials.items():
                    used = trial.child.cpu_seconds() - before[name]
                    self.results.add("idle", name, {"core_percent": 100 * used / seconds})

    def more_messages(self, workload: Workload) -> None:
        rows = round(_FEWER_MESSAGES * self.scale)
        sizes = {"1x": rows, "10x": 10 * rows}
        with self._running(dict.fromkeys(sizes, ("stream-svm", workload))) as trials:
            for trial in trials.values():
                trial.warm_up(self.scale)
            for name, trial in self._in_turn(trials):
                self.results.add("messages", name, trial.backlog(sizes[name]))

    def more_features(self, workload: Workload) -> None:
        """Each row gains a category, and the model meets all its values before it is timed."""
        fewer = round(_FEWER_FEATURES * self.scale)
        sizes = {"1x": fewer, "10x": 10 * fewer}
        wanted = {name: ("stream-svm", _with_category(workload, n)) for name, n in sizes.items()}
        with self._running(wanted) as trials:
            for name, trial in trials.items():
                trial.backlog(sizes[name])
            for name, trial in self._in_turn(trials):
                sample = trial.backlog(3 * fewer)
                features = trial.child.metric("model_features")
                if features < sizes[name]:
                    raise Failed(f"The model has {features:.0f} features, not {sizes[name]}.")
                self.results.add("features", name, sample | {"features": features})

    def interactions(self, workload: Workload) -> None:
        both = {"without": workload, "with": replace(workload, more_options=("--interactions",))}
        with self._running({name: ("stream-svm", each) for name, each in both.items()}) as trials:
            for trial in trials.values():
                trial.warm_up(self.scale)
            for name, trial in self._in_turn(trials):
                sample = trial.backlog(round(_FEWER_MESSAGES * self.scale))
                self.results.add("interactions", name, sample)

    @contextmanager
    def _running(self, wanted: Mapping[str, tuple[str, Stream]]) -> Iterator[dict[str, Trial]]:
        """Starts all the programs. Each idles while another is timed."""
        prefix, trials = f"s{next(_sessions)}-", {}
        with ExitStack() as stack:
            stack.callback(self.cluster.delete, prefix)
            for key, (program, workload) in wanted.items():
                name = f"{prefix}{workload.name}-{key}".replace(" ", "-")
                topic = self.cluster.create(f"{name}.input", self.partitions)
                if workload.label_input:
                    self.cluster.create(programs.label_topic(topic), self.partitions)
                self.cluster.create(f"{name}.predictions")
                child = programs.start(program, self.cluster.address, name, topic, workload)
                stack.enter_context(child)
                progress(f"{name} is process {child.process.pid}")
                trials[key] = Trial(
                    self.cluster, child, topic, workload, program == "copy", self.partitions == 1
                )
            for trial in trials.values():
                trial.begin()
            yield trials

    def _in_turn(self, trials: Mapping[str, Trial]) -> list[tuple[str, Trial]]:
        """Interleaved, so that a slow spell of the machine falls on all alike."""
        return list(trials.items()) * self.repeats


def _with_category(workload: Workload, values: int) -> Workload:
    """Every value once, then the same rows shuffled, so that memory is not walked in order."""
    rows = [
        (b'{"user":"u%d",%b' % (n, features[1:]), label)
        for n, (features, label) in enumerate(map(workload.row, range(values)))
    ]
    return Workload("features", "mixed", rows + random.Random(1).sample(rows, values))
