import msgspec
import pytest
from prometheus_client import CollectorRegistry, Counter

from stream_svm.errors import Fault, Reason
from stream_svm.model import Report, Totals
from stream_svm.model.monitor.ranking import Ranking
from stream_svm.options import ModelOptions
from stream_svm.service.priority import Priority


class ScriptedService:
    """Stands in for the daemon: says what a test tells it to, and notes what it was asked."""

    def __init__(self):
        self.priority = Priority()
        self.stuck = False
        self.trouble = None
        self.restored = True
        self.failure = None
        self.name = "fraud"
        self.strongest = [["amount", 1.5], ["country=NL", -0.5]]
        self.classes = []
        self.options = {"multiclass": False, "text": []}
        self.ranking, self.flags = {"all": Ranking(), "recent": Ranking()}, None
        self.features_field, self.fields, self.advice = "features", [], []
        self.asked = []
        self.registry = CollectorRegistry()
        Counter("stream_svm_examples", "Examples learned.", registry=self.registry).inc(7)

    def alive(self):
        return not self.stuck

    def not_ready(self):
        return self.trouble

    def report(self):
        if not self.restored:
            return None
        totals = Totals(
            examples=2000, hinge_loss=700.0, zero_one_loss=200, inside_margin=600,
            beyond_margin=1200, majority_errors=900,
        )  # fmt: skip
        return Report(
            step=2000, features=2, classes=self.classes, bias=0.25, weight_norm=1.58,
            objective=0.4, recent_hinge_loss=0.3, recent_zero_one_loss=0.08,
            recent_majority_error=0.44, totals=totals,
            ranking=self.ranking, flags=self.flags,
        )  # fmt: skip

    def describe(self):
        if not (report := self.report()):
            return None
        about = {"name": self.name, "role": "active", "shard": 0, "shards": 1}
        about |= {
            "options": msgspec.json.decode(msgspec.json.encode(ModelOptions())) | self.options
        }
        about |= {"strongest": self.strongest, "features_field": self.features_field}
        about |= {"fields": self.fields, "advice": self.advice}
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
        return answer | {"contributions": contributions, "bias": 0.25}


@pytest.fixture
def service():
    return ScriptedService()
