"""Reads the daemon once a second, so that the page can tell what has changed, and since when."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client import CollectorRegistry

from stream_svm.model.monitor.flags import Flagging
from stream_svm.model.monitor.losses import Totals
from stream_svm.model.report import Report
from stream_svm.web.interface import Service

INTERVAL_SECONDS = 1.0
POINTS = 180
RECENT_FLAGS = 200
_BUSY_READINGS = 60
_GAUGES = ("consumer_lag", "pending_labels")
_PLOTTED = ("recent_hinge_loss", "recent_zero_one_loss", "recent_majority_error")


class Reading(NamedTuple):
    time: float
    counts: Counter[str]
    """Metrics, without their prefix and suffix: each one summed, as `dead_letters`, and by
    label, as `dead_letters:malformed`. `messages` and `labels` are sums of several."""
    report: Report | None

    @property
    def is_measured(self) -> bool:
        """Whether any example counted had a score but 0, which is all an untaught model gives."""
        totals = self.report.totals if self.report else Totals()
        return not totals.examples == totals.zero_one_loss == totals.hinge_loss

    def point(self) -> dict[str, float | None]:
        """What the page plots."""
        assert self.report
        return {
            "time": self.time,
            "step": self.report.step,
            "drift_events": self.report.totals.drift_events,
            **{key: self.counts[key] for key in ("predictions", "labels", "dead_letters")},
            **{key: getattr(self.report, key) if self.is_measured else None for key in _PLOTTED},
        }


class Readings:
    """What a process remembers of its own past. Hold `lock` to read it."""

    def __init__(
        self, service: Service, registry: CollectorRegistry, clock: Callable[[], float] = time.time
    ) -> None:
        self.service, self.clock, self._registry = service, clock, registry
        self.lock = threading.Lock()
        self.first = self.last = Reading(clock(), Counter(), None)
        self.points: deque[dict[str, float | None]] = deque(maxlen=POINTS)
        self.busy = deque([self.first], maxlen=_BUSY_READINGS + 1)
        """The latest readings that found new messages. On a slow stream they go far back."""
        self.caught_up_at = self.first.time
        """The time of the latest reading at which no record was waiting."""
        self._rises: dict[str, Reading] = {}
        self._flags: deque[Flagging] = deque(maxlen=RECENT_FLAGS + 1)

    def last_rise(self, count: str) -> Reading:
        """The reading at which a count last rose, or else the start."""
        return self._rises.get(count, self.first)

    def recent_flags(self) -> dict[str, int] | None:
        """How the last RECENT_FLAGS or so flags turned out, if this process has seen that many."""
        if not (now := self.last.report and self.last.report.flags):
            return None
        earlier = (then for then in reversed(self._flags) if _judged(now, then) >= RECENT_FLAGS)
        if not (then := next(earlier, None)):
            return None
        outcomes = "true_positives", "false_positives", "false_negatives"
        return {outcome: getattr(now, outcome) - getattr(then, outcome) for outcome in outcomes}

    def sample(self) -> None:
        report = self.service.report()
        reading = Reading(self.clock(), self._counts(), report)
        with self.lock:
            rises, self.last = reading.counts - self.last.counts, reading
            self._rises |= dict.fromkeys(rises, reading)
            if rises["messages"]:
                self.busy.append(reading)
            if not reading.counts["consumer_lag"]:
                self.caught_up_at = reading.time
            if not report:
                return
            self.points.append(reading.point())
            if report.flags and (not self._flags or _judged(report.flags, self._flags[-1])):
                self._flags.append(report.flags)

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for family in self._registry.collect():
            name = family.name.removeprefix("stream_svm_")
            for sample in family.samples:
                if not (sample.name.endswith("_total") or name in _GAUGES):
                    continue
                counts[name] += int(sample.value)
                for label in ("reason", "outcome", "cause"):
                    if label in sample.labels:
                        counts[f"{name}:{sample.labels[label]}"] += int(sample.value)
        usable = counts["predictions"] + counts["late_labels"] + counts["skipped"]
        counts["messages"] = usable + counts["dead_letters"]
        # With --on-timeout, examples go on being learned and counted when no label comes.
        wait = self.service.config.label_wait
        assumes = wait is not None and wait.on_timeout is not None
        counts["labels"] = counts["late_labels:joined" if assumes else "examples"]
        return counts

    @contextmanager
    def recording(self) -> Iterator[None]:
        stop = threading.Event()

        def record() -> None:
            while not stop.wait(INTERVAL_SECONDS):
                self.sample()

        self.sample()
        threading.Thread(target=record, name="readings", daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _judged(now: Flagging, then: Flagging) -> int:
    """How many flags were found right or wrong in between."""
    return now.true_positives + now.false_positives - then.true_positives - then.false_positives
