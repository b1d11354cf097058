"""The Prometheus metrics. They change once a commit, and only when it has committed."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.metrics import disable_created_metrics

from stream_svm import __version__
from stream_svm.errors import Reason
from stream_svm.join.delays import BUCKETS, DELAY_MS, DELAYS
from stream_svm.join.folder import disk_use
from stream_svm.join.rules import EXAMPLE_OUTCOMES, LABEL_OUTCOMES
from stream_svm.model.health import TOPICS, Health
from stream_svm.model.report import Report
from stream_svm.pipeline.timekeeper import WRONG_TIMES
from stream_svm.state.shard_state import ShardState

MOST_EXPORTED_FIELDS = 64
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
_ZONES = {"wrong": "zero_one_loss", "inside": "inside_margin", "beyond": "beyond_margin"}
_CONFUSION = ("true_positive", "false_positive", "true_negative", "false_negative")


class Receipt(NamedTuple):
    """What the metrics learn of a transaction, once it is known to have committed."""

    shard: int
    writer: bytes
    sequence: int
    counts: Mapping[str, int]
    before: Report
    after: Report
    health: Health
    pending: int
    paused: bool
    oldest_input: float | None


@dataclass
class _Owned:
    """The last committed readings of a shard that this process runs."""

    report: Report
    health: Health
    pending: int
    paused: bool
    committed_at: float
    lag: int = 0
    exchange_lag: int = 0


_GAUGES: dict[str, tuple[str, Callable[[_Owned], float | None]]] = {
    "objective": ("The SVM objective on recent examples.", lambda s: s.report.objective),
    "weight_norm": ("The Euclidean norm of w.", lambda s: s.report.weight_norm),
    "bias": ("The bias b.", lambda s: s.report.bias),
    "flag_threshold": (
        "The score above which predictions are flagged, or with --flag-by the expected amount.",
        lambda s: s.report.flags.threshold if s.report.flags else None,
    ),
    "model_step": ("Examples that the model has learned.", lambda s: s.report.step),
    "model_features": ("Features that have a weight of their own.", lambda s: s.report.features),
    "pending_labels": ("Examples waiting for a label.", lambda s: s.pending),
    "learning_paused": ("1 between `model pause` and `model resume`.", lambda s: s.paused),
    "consumer_lag": ("Input records not yet read.", lambda s: s.lag),
    "exchange_lag": ("Other shards' changes not yet read.", lambda s: s.exchange_lag),
    "last_commit_timestamp_seconds": ("When the last commit ended.", lambda s: s.committed_at),
}
_RUNNING = {
    "hinge_loss": ("Mean test-then-train hinge loss.", "hinge_loss"),
    "zero_one_loss": ("Mean test-then-train 0-1 loss.", "zero_one_loss"),
    "majority_error": ("The error of always guessing the majority class.", "majority_errors"),
}
_FIELDS = {
    "presence": "The share of recent examples that have the field.",
    "shift": "How far the field's recent values are from its usual ones, from 0 to 1.",
    "contribution": "The mean size of the field's part of a score.",
    "broken": "1 if the field has gone missing, changed its unit or type, or become 0.",
}
_RANKING = {
    "auc": ("The area under the ROC curve of the published scores.", "auc"),
    "average_precision": ("The average precision of the published scores.", "average_precision"),
    "running_log_loss": ("Mean log loss of the published probabilities.", "log_loss"),
}


class Metrics:
    def __init__(self, name: str, client: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._owned: dict[int, _Owned] = {}
        self._in_doubt: dict[int, Receipt] = {}
        self._ready: Callable[[], bool] = lambda: False
        self._shards = 1
        self.folders: list[Path] = []
        """Where the shards' waiting rows are cached."""
        self._delays = dict.fromkeys(
            [*(f"{DELAYS}{i}" for i in range(len(BUCKETS) + 1)), DELAY_MS], 0
        )
        self._by_total = self._learning_counters()
        self._by_flags = self._flag_counters()
        self._by_count = self._record_counters()
        about = "Records whose time was not believed."
        self._wrong_times = self._counter("wrong_times", about, "topic")
        self._restores = self._counter("restores", "Times a shard's state was restored.")
        self.retries = self._counter("retries", "Failures after which a shard started again.")
        self.trim_failures = self._counter("trim_failures", "Failures to delete old state.")
        self._commit_seconds = self._histogram("commit_duration", "The time a transaction takes.")
        self._latency = self._histogram("latency", "From a commit's oldest input to its end.")
        build = {"version": __version__, "client": client, "name": name}
        about = "Always 1. The labels tell what is running."
        Gauge("stream_svm_build_info", about, build, registry=self.registry).labels(**build).set(1)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def _learning_counters(self) -> list[tuple[str, Counter]]:
        """Each with the field of `Totals` that it follows."""
        about = {
            "examples": "Examples counted in the losses.",
            "hinge_loss": "Summed test-then-train hinge loss, unweighted.",
            "zero_one_loss": "Summed test-then-train 0-1 loss, unweighted.",
            "majority_errors": "Errors that always guessing the majority class would have made.",
            "drift_events": "Detected rises in error.",
            "predicted_positives": "The sum of the probabilities of the examples counted.",
        }
        zones = self._labelled("margin_zone", "Examples learned, by margin.", "zone", _ZONES)
        outcomes = self._labelled("confusion", "Confusion counts.", "outcome", _CONFUSION)
        return [
            *((name, self._counter(name, text)) for name, text in about.items()),
            *((_ZONES[zone], counter) for zone, counter in zones.items()),
            *((outcome + "s", counter) for outcome, counter in outcomes.items()),
        ]

    def _flag_counters(self) -> list[tuple[str, Counter]]:
        """Each with the field of `Flagging` that it follows."""
        about = "Confusion counts of the flag that was published."
        outcomes = self._labelled("flag_outcomes", about, "outcome", _CONFUSION)
        about = "The sum of --flag-by over the positives counted."
        amounts = self._labelled("flag_amount", about, "outcome", ("caught", "missed"))
        return [
            *((outcome + "_amount", counter) for outcome, counter in amounts.items()),
            ("flagged", self._counter("flagged", "Predictions flagged.")),
            *((outcome + "s", counter) for outcome, counter in outcomes.items()),
        ]

    def _record_counters(self) -> dict[str, Counter]:
        """By the key of `Pipeline.counts` that each follows."""
        outcomes, causes = LABEL_OUTCOMES, EXAMPLE_OUTCOMES
        return {
            "predictions": self._counter("predictions", "Predictions published."),
            "reviews": self._counter("reviews", "Predictions marked for review."),
            "skipped": self._counter("skipped", "Tombstones and deletes skipped."),
            "miskeyed": self._counter("miskeyed_examples", "Examples not keyed by their entity."),
            "rollbacks": self._counter("rollbacks", "Rollbacks applied, by each shard."),
            **self._labelled("dead_letters", "Unusable records.", "reason", Reason),
            **self._labelled("late_labels", "What became of late labels.", "outcome", outcomes),
            **self._labelled("expired_examples", "Examples never labelled.", "cause", causes),
        }

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"stream_svm_{name}", about, labels, registry=self.registry)

    def _labelled(
        self, name: str, about: str, label: str, values: Iterable[str]
    ) -> dict[str, Counter]:
        counter = self._counter(name, about, label)
        return {value: counter.labels(value) for value in values}

    def _histogram(self, name: str, about: str) -> Histogram:
        name = f"stream_svm_{name}_seconds"
        return Histogram(name, about, buckets=_SECONDS, registry=self.registry)

    def watch(self, ready: Callable[[], bool], shards: int, inputs: Iterable[str] = ()) -> None:
        self._ready, self._shards = ready, shards
        self._by_count |= {WRONG_TIMES + topic: self._wrong_times.labels(topic) for topic in inputs}

    def expect(self, receipt: Receipt) -> None:
        """Holds a transaction's counts until it is known to have committed."""
        self._in_doubt[receipt.shard] = receipt

    def note_commit(self, shard: int, seconds: float) -> None:
        receipt, now = self._in_doubt.pop(shard), time.time()
        self._count(receipt)
        self._commit_seconds.observe(seconds)
        if receipt.oldest_input:
            self._latency.observe(now - receipt.oldest_input)
        owned = self._owned[shard]
        owned.report, owned.pending, owned.committed_at = receipt.after, receipt.pending, now
        owned.paused, owned.health = receipt.paused, receipt.health

    def note_restore(self, state: ShardState, report: Report, last_writer: bytes) -> None:
        head = state.head
        receipt = self._in_doubt.pop(head.shard, None)
        if receipt and (receipt.writer, receipt.sequence) == (last_writer, head.sequence):
            self._count(receipt)  # It committed, and only the reply was lost.
        self._restores.inc()
        health = state.model.health(MOST_EXPORTED_FIELDS)
        self._owned[head.shard] = _Owned(
            report, health, state.waiting.pending, head.paused, time.time()
        )

    def note_lag(self, shard: int, lag: int, exchange_lag: int) -> None:
        self._owned[shard].lag, self._owned[shard].exchange_lag = lag, exchange_lag

    def forget(self, shard: int) -> None:
        self._owned.pop(shard, None)

    def _count(self, receipt: Receipt) -> None:
        _advance(self._by_total, receipt.before.totals, receipt.after.totals)
        if receipt.after.flags:
            _advance(self._by_flags, receipt.before.flags, receipt.after.flags)
        for key, count in receipt.counts.items():
            if key in self._delays:
                self._delays[key] += count
            else:
                self._by_count[key].inc(count)

    def collect(self) -> Iterator[Metric]:
        """The gauges, read at each scrape. Only a shard's owner exports its gauges."""
        owned = [
            ({"shard": str(shard)} if self._shards > 1 else {}, readings)
            for shard, readings in sorted(self._owned.copy().items())
        ]
        for name, (about, read) in _GAUGES.items():
            yield _gauge(name, about, [(labels, read(shard)) for labels, shard in owned])
        for name, (about, total) in _RUNNING.items():
            samples = []
            for labels, shard in owned:
                recent = getattr(shard.report, f"recent_{name}")
                samples.append((labels | {"window": "all"}, shard.report.totals.mean(total)))
                samples.append((labels | {"window": "recent"}, recent))
            yield _gauge(f"running_{name}", about, samples)
        for name, (about, figure) in _RANKING.items():
            figures = [
                (labels | {"window": window}, getattr(ranking, figure))
                for labels, shard in owned
                for window, ranking in shard.report.ranking.items()
            ]
            yield _gauge(name, about, figures)
        yield from _health_gauges([(labels, shard.health) for labels, shard in owned])
        yield _delay_histogram(*self._delays.values())
        used, free = (self.folders and disk_use(self.folders)) or (None, None)
        yield _gauge("state_dir_used_bytes", "The size of the cache of waiting rows.", [({}, used)])
        yield _gauge("state_dir_free_bytes", "The room left on that cache's disk.", [({}, free)])
        roles = [({"role": "active"}, float(bool(owned))), ({"role": "standby"}, float(not owned))]
        yield _gauge("role", "1 for the role that this process has.", roles)
        yield _gauge("owned_shards", "Shards that this process runs.", [({}, len(owned))])
        yield _gauge("shards", "Shards that the model has.", [({}, self._shards)])
        yield _gauge("ready", "1 if /readyz passes.", [({}, self._ready())])


def _health_gauges(shards: list[tuple[dict[str, str], Health]]) -> Iterator[Metric]:
    fields = [(at | {"field": f.field}, f) for at, health in shards for f in health.fields]
    for name, about in _FIELDS.items():
        figures = [
            (at, bool(f.broken) if name == "broken" else getattr(f, name)) for at, f in fields
        ]
        yield _gauge(f"field_{name}", about, figures)
    counts = [
        (at | {"topic": topic}, sum(advice.topic == topic for advice in health.advice))
        for at, health in shards
        for topic in TOPICS
    ]
    yield _gauge("advice", "The pieces of advice that hold now.", counts)


def _delay_histogram(*counts: int) -> Metric:
    """From each bucket's count, and then the sum in milliseconds."""
    bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
    buckets = list(zip(bounds, accumulate(counts[:-1]), strict=True))
    about = "The event time from an example to its first label."
    return HistogramMetricFamily(
        "stream_svm_label_delay_seconds", about, buckets, counts[-1] / 1000
    )


def _advance(counters: list[tuple[str, Counter]], before: object, after: object) -> None:
    for field, counter in counters:
        if rise := getattr(after, field) - getattr(before, field):
            counter.inc(rise)


def _gauge(name: str, about: str, samples: Iterable[tuple[dict[str, str], float | None]]) -> Metric:
    """A figure with nothing to measure has no sample."""
    family = GaugeMetricFamily(f"stream_svm_{name}", about)
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name, labels, float(value))
    return family
