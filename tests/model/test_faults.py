"""Faults that users of other online learners have met, each through the whole pipeline."""

import json
import uuid

import numpy as np
import pytest

from stream_svm.errors import Reason
from stream_svm.join.waiting import Waiting
from stream_svm.messages import Decoder
from stream_svm.model import Model
from stream_svm.options import Fields, ModelOptions
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.pipeline import Pipeline

BOTH_LEARNERS = pytest.mark.parametrize("lam", [None, 1e-3], ids=["default", "plain"])


class Learner:
    """JSON messages in; the last call's scores, predictions and faults out."""

    def __init__(self, **options):
        self.model = Model(ModelOptions(**options))
        self._pipeline = Pipeline(self.model, Waiting(), None)

    def feed(self, messages):
        values = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
        published, self.faults = self._pipeline.process(
            decode(Decoder(Fields()), self.model, values)
        )
        self.scores, self.probabilities = published.scores.scores, published.scores.probabilities
        self.predictions = [json.loads(each)["prediction"] for each in published.encoded()]
        return self

    def error(self, messages):
        """The test-then-train error on these binary messages."""
        return np.mean((self.feed(messages).scores > 0) != labels_of(messages))

    def reasons(self):
        return {row: fault.reason for row, fault in self.faults.items()}


def labels_of(messages):
    return np.array([message["label"] for message in messages])


def messages_of(labels, **columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [
        {"features": dict(zip(columns, row, strict=True)), "label": label}
        for row, label in zip(rows, np.asarray(labels).tolist(), strict=True)
    ]


def ordinary(count, seed=0, noise=0.2):
    """`x` decides the label, but for noise, and `other` means nothing. The best error is 6.3%."""
    x, other, blur = np.random.default_rng(seed).normal(size=(3, count))
    return messages_of(x + noise * blur > 0, x=x, other=other)


@BOTH_LEARNERS
@pytest.mark.parametrize("wild", [5e19, 1e200, 1e308, -1e308])
@pytest.mark.parametrize("label", [True, False])
@pytest.mark.parametrize("before", [0, 1, 2000])
def test_one_wild_value_does_no_lasting_harm(lam, wild, label, before):
    learner = Learner(lam=lam)
    learner.feed(
        [
            *ordinary(before),
            {"features": {"x": wild, "other": 0.0}, "label": label},
            *ordinary(1000, seed=1),
        ]
    )
    assert not learner.faults
    assert np.isfinite([learner.scores, learner.probabilities]).all()
    assert np.isfinite([learner.model.report().weight_norm, learner.model.report().bias]).all()
    assert learner.error(ordinary(500, seed=2)) < 0.1


@BOTH_LEARNERS
@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e999", "null"])
def test_a_value_that_is_no_number_is_missing(lam, value):
    def scores(features):
        odd = b'{"features": {%s"other": 0.5}, "label": 1}' % features.encode()
        return Learner(lam=lam).feed([*ordinary(100), odd, *ordinary(100, seed=1)]).scores

    assert scores(f'"x": {value}, ').tolist() == scores("").tolist()


def test_raw_columns_do_as_well_as_scaled_ones():
    random, count = np.random.default_rng(0), 10_000
    z = random.normal(size=(3, count))
    flag = random.integers(2, size=count)
    labels = z.sum(axis=0) + 4 * (flag - 0.5) + 0.5 * random.normal(size=count) > 0
    raw = messages_of(
        labels, time=1.7e9 + 3600 * z[0], tiny=1e-9 * z[1], huge=1e15 * z[2], flag=flag
    )
    scaled = messages_of(labels, time=z[0], tiny=z[1], huge=z[2], flag=2 * flag - 1)
    scaled_error = Learner().error(scaled)
    assert scaled_error < 0.08
    assert Learner().error(raw) == pytest.approx(scaled_error, rel=0.1)


def test_a_rising_unix_time_does_not_drown_a_flag():
    random, count = np.random.default_rng(0), 10_000
    flag = random.integers(2, size=count)
    labels = flag ^ (random.random(count) < 0.05)
    alone = Learner().error(messages_of(labels, flag=flag))
    beside = Learner().error(messages_of(labels, flag=flag, time=1.7e9 + np.arange(count)))
    assert alone < 0.06
    assert beside == pytest.approx(alone, rel=0.1)


@BOTH_LEARNERS
@pytest.mark.parametrize("value", [3.5, 1e308, "word", ["tag"], [1.0, 2.0], {"inner": 1}])
def test_a_feature_never_seen_adds_nothing_to_the_score(lam, value):
    learner = Learner(lam=lam).feed(ordinary(300))
    learner.feed([{"features": {"x": 1.0, "new": value}}, {"features": {"x": 1.0}}])
    assert learner.scores[0] == learner.scores[1] > 0


def test_ever_new_ids_leave_the_model_bounded_and_able_to_learn():
    random, learner = np.random.default_rng(0), Learner(max_features=1000)

    def rows(count, **columns):
        labels = random.integers(2, size=count)
        ids = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(count)]
        return messages_of(labels, session=ids, **{k: v[labels] for k, v in columns.items()})

    def sizes_after(count):
        learner.feed(rows(count)).model.take_delta()
        return len(learner.model.snapshot()), len(learner.feed(rows(100)).model.take_delta())

    snapshot, delta = sizes_after(15_000)
    later_snapshot, later_delta = sizes_after(30_000)
    assert later_snapshot <= 1.01 * snapshot
    assert later_delta <= 1.2 * delta
    assert learner.model.report().features <= 1000

    signal = np.array(["red", "green"])
    learner.feed(rows(1000, colour=signal))
    assert learner.error(rows(1000, colour=signal)) < 0.02


@BOTH_LEARNERS
@pytest.mark.parametrize(
    "spelling", [(0, 1), (-1, 1), (-1.0, 1.0), ("false", "true"), ("FALSE", "True"), ("0", "1")]
)
def test_every_spelling_of_the_labels_gives_the_same_model(lam, spelling):
    messages = ordinary(300)
    respelled = [message | {"label": spelling[message["label"]]} for message in messages]
    expected = Learner(lam=lam).feed(messages).model.snapshot()
    assert Learner(lam=lam).feed(respelled).model.snapshot() == expected


@pytest.mark.parametrize(
    ("classes", "known", "third"), [((), (0, 1), 2), (("ham", "spam"), ("ham", "spam"), "eggs")]
)
def test_a_third_class_is_dead_lettered(classes, known, third):
    learner = Learner(classes=classes).feed(messages_of(known * 50, kind=["a", "b"] * 50))
    before = learner.model.snapshot()
    learner.feed(messages_of([third], kind=["c"]))
    assert learner.reasons() == {0: Reason.LABEL_NOT_IN_CLASSES}
    assert "--classes" in learner.faults[0].detail
    assert learner.model.snapshot() == before


@BOTH_LEARNERS
def test_a_third_class_is_added_under_multiclass(lam):
    names = ["ham", "spam", "eggs"]
    learner = Learner(lam=lam, multiclass=True)
    learner.feed(messages_of(names[:2] * 1000, kind=["a", "b"] * 1000))
    learner.feed(messages_of(names * 200, kind=["a", "b", "c"] * 200))
    assert not learner.faults
    assert learner.predictions[-30:] == names * 10


def test_balanced_weights_find_rare_positives():
    random, count = np.random.default_rng(0), 50_000
    labels = random.random(count) < 0.002
    messages = messages_of(labels, x=random.normal(size=count) + 2 * labels)
    learner = Learner(class_weight=("balanced",)).feed(messages)
    said, totals = learner.scores > 0, learner.model.report().totals

    assert said[labels].mean() > 0.6  # The best balanced rule finds 84% and wrongs 16%.
    assert said[~labels].mean() < 0.3
    assert totals.true_positives == said[labels].sum()
    assert totals.false_negatives == (~said[labels]).sum()


@BOTH_LEARNERS
def test_weight_zero_changes_nothing(lam):
    weightless = {"features": {"x": 50.0, "new": "word"}, "label": False, "weight": 0}
    learner = Learner(lam=lam).feed([*ordinary(300), weightless]).feed(ordinary(300, seed=1))
    expected = Learner(lam=lam).feed(ordinary(300)).feed(ordinary(300, seed=1))
    assert learner.scores.tolist() == expected.scores.tolist()
    assert learner.probabilities.tolist() == expected.probabilities.tolist()


@BOTH_LEARNERS
@pytest.mark.parametrize("heavy", [True, False])
def test_weight_five_outvotes_twice_as_many_rows(lam, heavy):
    def share_called_heavy(weight):
        labels = (np.random.default_rng(0).random(4000) < 1 / 3) == heavy
        messages = messages_of(labels, kind=["same"] * len(labels))
        weighted = [m | {"weight": weight if m["label"] == heavy else 1} for m in messages]
        return np.mean((Learner(lam=lam).feed(weighted).scores[1000:] > 0) == heavy)

    assert share_called_heavy(weight=1) < 0.1
    assert share_called_heavy(weight=5) > 0.9


def test_a_negative_weight_is_dead_lettered():
    learner = Learner().feed([{"features": {"x": 1.0}, "label": 1, "weight": -1}])
    assert learner.reasons() == {0: Reason.BAD_WEIGHT}
    assert learner.model.snapshot() == Learner().model.snapshot()


def test_recovers_when_all_labels_flip_and_reports_one_drift():
    learner = Learner()
    learner.feed(ordinary(100_000))
    assert learner.model.report().totals.drift_events == 0

    flipped = [m | {"label": not m["label"]} for m in ordinary(20_000, seed=1)]
    assert learner.error(flipped[:10]) > 0.3
    learner.feed(flipped[10:1000])
    assert learner.error(flipped[1000:2000]) < 0.09
    assert learner.error(flipped[2000:]) < 0.075
    assert learner.model.report().totals.drift_events == 1


def test_falling_error_is_no_drift():
    learner = Learner()
    assert learner.error(ordinary(10_000, noise=2)) > 0.3
    assert learner.error(ordinary(10_000, seed=1, noise=0.05)) < 0.05
    assert learner.model.report().totals.drift_events == 0


@BOTH_LEARNERS
@pytest.mark.parametrize("promised", [0.2, 0.5, 0.8])
def test_probabilities_come_true(lam, promised):
    messages = ordinary(40_000, noise=0.7)
    near = np.abs(Learner(lam=lam).feed(messages).probabilities - promised) < 0.05
    assert near.sum() > 500
    assert labels_of(messages)[near].mean() == pytest.approx(promised, abs=0.04)
