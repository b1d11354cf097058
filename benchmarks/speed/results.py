"""Every sample of a run, and the ratios that stream-svm is held to."""

from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks.figures import number, progress

Sample = dict[str, float]

_ELEC2 = ("elec2", "elec2_16kb")
_SPARSE = ("adult", "sms_spam", "late_labels")
WORKLOADS = (*_ELEC2, *_SPARSE, "dense500", "embeddings")
CLIENTS = ("stream-svm", "kafka-python")
FRAUD_SIDES = {
    "stream-svm": ("fraud command", "plain model"),
    "kafka-python": ("fraud command on kafka-python", "plain model on kafka-python"),
}
LATENCY_RATE = 1000


class Target(NamedTuple):
    """The median of `figure` for one program of a part, divided by that for another, if any."""

    part: str
    figure: str
    above: str
    below: str | None
    bound: float
    at_least: bool = False


TARGETS = [
    *(
        target
        for part in _ELEC2
        for target in (
            Target(part, "cpu_us", "kafka-python", "copy", 1.8),
            Target(part, "cpu_us", "tuned", "kafka-python", 3, at_least=True),
            Target(part, "cpu_us", "plain", "stream-svm", 15, at_least=True),
            Target(part, "cpu_us", "quix", "stream-svm", 5, at_least=True),
            Target(part, "cpu_us", "stream-svm", "copy", 2.3),
        )
    ),
    *(Target(w, "cpu_us", "tuned", "stream-svm", 2.5, at_least=True) for w in _SPARSE),
    *(Target(w, "cpu_us", "kafka-python", "stream-svm", 1) for w in WORKLOADS),
    *(Target(w, f, "stream-svm", "release", 1) for w in WORKLOADS for f in ("cpu_us", "peak_mb")),
    *(Target("dense500", "cpu_us", client, "release", 0.7) for client in CLIENTS),
    Target("embeddings", "cpu_us", "stream-svm", "tuned", 0.5),
    Target("embeddings", "error_percent", "stream-svm", "release", 1.03),
    *(Target("predict", "p99_ms", client, "release", 1) for client in CLIENTS),
    Target("latency", "p99_ms", "stream-svm", "copy", 1.5),
    Target("replay", "seconds", "stream-svm", "vw", 1),
    Target("messages", "cpu_us", "10x", "1x", 1.3),
    Target("features", "cpu_us", "10x", "1x", 1.3),
    Target("interactions", "cpu_us", "with", "without", 3),
    Target("idle", "core_percent", "stream-svm", None, 1),
    Target("idle", "core_percent", "kafka-python", None, 1),
    Target("help", "seconds", "stream-svm", "river", 1 / 3),
]


class Verdict(msgspec.Struct):
    target: Target
    value: float
    met: bool


class Results(msgspec.Struct):
    setting: dict[str, str]
    samples: dict[str, dict[str, list[Sample]]] = {}
    """By part, then by program."""
    verdicts: list[Verdict] = []
    failures: list[str] = []

    def add(self, part: str, program: str, sample: Sample) -> None:
        progress(f"{part}/{program}: " + ", ".join(f"{k} {number(v)}" for k, v in sample.items()))
        self.samples.setdefault(part, {}).setdefault(program, []).append(sample)
        self.verdicts = [verdict for target in TARGETS if (verdict := self._judge(target))]

    @property
    def passed(self) -> bool:
        """Whether every part ran, and every target that was measured was met."""
        return not self.failures and all(verdict.met for verdict in self.verdicts)

    def values(self, part: str, program: str, figure: str) -> list[float]:
        samples = self.samples.get(part, {}).get(program, [])
        return [sample[figure] for sample in samples if figure in sample]

    def ratio(self, part: str, figure: str, above: str, below: str | None) -> float | None:
        """Of the medians. None unless both sides were measured."""
        top = self.values(part, above, figure)
        bottom = self.values(part, below, figure) if below else [1.0]
        return median(top) / median(bottom) if top and bottom and median(bottom) else None

    def _judge(self, target: Target) -> Verdict | None:
        if (value := self.ratio(target.part, target.figure, target.above, target.below)) is None:
            return None
        met = value >= target.bound if target.at_least else value <= target.bound
        return Verdict(target, value, met)
