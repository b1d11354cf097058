import shutil

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client import CollectorRegistry, Counter, Gauge

from stream_svm.errors import Fault, Reason
from stream_svm.model import Report, Totals
from stream_svm.model.monitor.ranking import Ranking
from stream_svm.options import ModelOptions
from stream_svm.service.config import Config
from stream_svm.service.priority import Priority
from stream_svm.state.names import Names
from stream_svm.web import readings, status
from tests.support.needs import missing

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LABELS = {"dead_letters": "reason", "late_labels": "outcome", "expired_examples": "cause"}
HURRY = """const wait = setTimeout;
window.setTimeout = (then, ms) => wait(then, ms / 5);"""

expect.set_options(timeout=20_000)


class ScriptedService:
    """Stands in for the daemon: says what a test tells it to, and notes what it was asked."""

    def __init__(self):
        self.priority = Priority()
        self.config = Config(names=Names("fraud"), inputs=("payments",), output="scores")
        self.role, self.paused = "active", False
        self.stuck = False
        self.trouble = None
        self.restored = True
        self.failure = None
        self.name = "fraud"
        self.strongest = [["amount", 1.5], ["country=NL", -0.5]]
        self.classes = ["-1", "1"]
        self.totals = Totals(
            examples=2000, hinge_loss=700.0, zero_one_loss=200, inside_margin=600,
            beyond_margin=1200, majority_errors=900,
        )  # fmt: skip
        self.recent_loss, self.answer = 0.08, {}
        self.options = {"multiclass": False, "text": []}
        self.ranking, self.flags = {"all": Ranking(), "recent": Ranking()}, None
        self.features_field, self.fields, self.advice = "features", [], []
        self.asked = []
        self.registry = CollectorRegistry()
        self._counters = {}
        self.lag = Gauge("stream_svm_consumer_lag", "", registry=self.registry)
        self.count(examples=7, predictions=7)

    def count(self, **rises):
        """Raises counters. One with a label is given as `dead_letters=("malformed", 3)`."""
        for name, rise in rises.items():
            labels = [LABELS[name]] if name in LABELS else []
            if name not in self._counters:
                counter = Counter(f"stream_svm_{name}", "", labels, registry=self.registry)
                self._counters[name] = counter
            if labels:
                self._counters[name].labels(rise[0]).inc(rise[1])
            else:
                self._counters[name].inc(rise)

    def alive(self):
        return not self.stuck

    def not_ready(self):
        return self.trouble

    def report(self):
        if not self.restored:
            return None
        return Report(
            step=2000, features=2, classes=self.classes, bias=0.25, weight_norm=1.58,
            objective=0.4, recent_hinge_loss=0.3, recent_zero_one_loss=self.recent_loss,
            recent_majority_error=0.44, totals=self.totals,
            ranking=self.ranking, flags=self.flags,
        )  # fmt: skip

    def describe(self):
        if not (report := self.report()):
            return None
        about = {"name": self.name, "role": self.role, "shard": 0, "shards": 1}
        about |= {
            "options": msgspec.json.decode(msgspec.json.encode(ModelOptions())) | self.options
        }
        about |= {"strongest": self.strongest, "features_field": self.features_field}
        about |= {"fields": self.fields, "advice": self.advice, "paused": self.paused}
        about["precision_recall"] = {"all": [], "recent": []}
        return about | msgspec.to_builtins(report)

    def predict(self, values, explain):
        if self.failure:
            raise self.failure
        self.asked.append((list(values), explain))
        return [self._predict(value) for value in values] if self.restored else None

    def _predict(self, value):
        if b"features" not in value:
            return Fault(Reason.NO_FEATURES, f"no features in {value.decode()}")
        contributions = dict(self.strongest)
        score = sum(contributions.values()) + 0.25
        answer = {"prediction": 1, "score": score, "probability": 0.8, "step": 2000}
        return answer | {"contributions": contributions, "bias": 0.25, "unknown": []} | self.answer


@pytest.fixture
def service():
    return ScriptedService()


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser, monkeypatch):
    """A tab that fails its test if a script throws or the security policy refuses anything.

    The tab and the daemon both take their readings five times a second.
    """
    monkeypatch.setattr(readings, "INTERVAL_SECONDS", 0.2)
    monkeypatch.setattr(status, "SILENT_SECONDS", 3600.0)  # A scripted service gets no input.
    page = browser.new_page()
    page.add_init_script(HURRY)
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert errors == []
