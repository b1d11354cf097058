"""Every sample of a run, and the ratios that stream-svm is held to."""

from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks.figures import number, progress

Sample = dict[str, float]

WORKLOADS = ("elec2", "adult", "sms_spam", "dense500", "late_labels")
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
    Target("elec2", "cpu_us", "plain", "stream-svm", 15, at_least=True),
    Target("elec2", "cpu_us", "tuned", "stream-svm", 3, at_least=True),
    Target("elec2", "cpu_us", "quix", "stream-svm", 5, at_least=True),
    Target("elec2", "cpu_us", "stream-svm", "copy", 2.2),
    *(Target(w, "cpu_us", "tuned", "stream-svm", 2.5, at_least=True) for w in WORKLOADS[1:]),
    *(Target(w, "cpu_us", "plain", "kafka-python", 2, at_least=True) for w in WORKLOADS),
    *(Target(w, "cpu_us", "stream-svm", "release", 1.1) for w in WORKLOADS),
    Target("fraud", "cpu_us", "fraud command", "plain model", 3),
    Target("latency", "p99_ms", "stream-svm", "copy", 1.5),
    Target("replay", "seconds", "stream-svm", "vw", 1),
    Target("messages", "cpu_us", "10x", "1x", 1.3),
    Target("features", "cpu_us", "10x", "1x", 1.3),
    Target("interactions", "cpu_us", "with", "without", 3),
    Target("idle", "core_percent", "stream-svm", None, 2),
    Target("idle", "core_percent", "kafka-python", None, 2),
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

    def _judge(self, target: Target) -> Verdict | None:
        """None unless both sides were measured."""
        above = self.values(target.part, target.above, target.figure)
        below = self.values(target.part, target.below, target.figure) if target.below else [1.0]
        if not (above and below and median(below)):
            return None
        value = median(above) / median(below)
        met = value >= target.bound if target.at_least else value <= target.bound
        return Verdict(target, value, met)
