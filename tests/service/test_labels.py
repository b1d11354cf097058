"""Labels as they come to a fraud team: early, changed, withdrawn, false, lost and too late."""

import logging
import random
from statistics import fmean

import pytest
from sklearn.metrics import roc_auc_score

from stream_svm.admin.controls import request, wait_until_applied
from stream_svm.admin.rollback import history, request_rollback
from stream_svm.log.interface import Partition
from stream_svm.log.memory import MemoryLog
from stream_svm.messages import Decoder
from stream_svm.options import Fields, LabelWait, ModelOptions
from stream_svm.state.control import Control
from stream_svm.state.names import Names
from tests.faults.audit import shard_states
from tests.support.offline import replayed
from tests.support.threaded import Threaded
from tests.support.topics import send

MINUTE, DAY, START = 60_000, 86_400_000, 1_700_000_000_000
OPTIONS = ModelOptions(entity=("terminal",), threshold=0.3)
ONE_DAY, WEEK = (LabelWait(wait_ms=days * DAY, on_timeout="0") for days in (1, 7))


def payments(days, seed=0):
    """One a minute, as (time, message, fraud). Large amounts and each day's bad terminal are."""
    rng, bad = random.Random(seed), None
    for n in range(days * 1440):
        bad = rng.randrange(100) if n % 1440 == 0 else bad
        terminal, amount = rng.randrange(100), rng.uniform(1, 201)
        message = {"id": n, "features": {"terminal": f"t{terminal}", "amount": amount}}
        yield START + n * MINUTE, message, amount > 200 or terminal == bad


def labels(made, delay, label=1, **more):
    return [(at + delay, {"id": m["id"], "label": label, **more}) for at, m, fraud in made if fraud]


def run(*records, options=OPTIONS, wait=WEEK):
    merged = sorted((record[:2] for some in records for record in some), key=lambda r: r[0])
    result = replayed([m for _, m in merged], options, wait, times=[at for at, _ in merged])
    assert not result.faults
    return {p["id"]: p for p in result.predictions}, result.pipeline


def test_an_attack_on_one_terminal_is_flagged_within_half_an_hour():
    made = list(payments(12))
    features = {"terminal": "t7", "amount": 50.0}
    attack = [
        (START + 11 * DAY + n * MINUTE + 1, {"id": f"a{n}", "features": features}, True)
        for n in range(360)
    ]
    predictions, _ = run(made, attack, labels(made + attack, 10 * MINUTE))
    flagged = [predictions[m["id"]]["flagged"] for _, m, _ in attack]
    assert not any(flagged[:10]) and any(flagged[:30]) and sum(flagged[30:]) >= 0.8 * 330


@pytest.mark.parametrize(("first", "last"), [(0, 1), (1, 0)])
def test_the_last_label_is_the_one_that_is_learned(first, last):
    made = [(at, m, m["features"]["amount"] > 190) for at, m, _ in payments(4)]
    probe = {"id": "probe", "features": {"terminal": "new", "amount": 198.0}}
    changing = labels(made, MINUTE, first), labels(made, 60 * MINUTE, last)
    predictions, pipeline = run(made, *changing, [(START + 5 * DAY, probe)])
    assert pipeline.counts["revised"] == len(changing[1])
    assert predictions["probe"]["prediction"] == (1 if last else -1)
    assert abs(predictions["probe"]["probability"] - last) < 0.3


def test_blocked_payments_count_neither_way():
    made = [(at, m, m["features"]["amount"] > 190) for at, m, _ in payments(10)]
    blocked = [p for p in made[5 * 1440 : 8 * 1440] if p[2] and p[1]["id"] % 2]
    others = [p for p in made if not (p[2] and p in blocked)]
    _, told = run(made, labels(others, 10 * MINUTE), labels(blocked, 1, weight=0), wait=ONE_DAY)
    _, untold = run(made, labels(others, 10 * MINUTE), wait=ONE_DAY)
    told, untold = told.model.report(), untold.model.report()
    assert untold.totals.examples - told.totals.examples == len(blocked) > 10
    assert told.flags.precision > untold.flags.precision + 0.05


def test_nothing_is_flagged_on_no_evidence_and_right_predictions_count_as_right():
    options = ModelOptions(entity=("terminal",), threshold=0.1)
    predictions, pipeline = run(payments(3), options=options, wait=ONE_DAY)
    assert {(p["prediction"], p["flagged"]) for p in predictions.values()} == {(-1, False)}
    assert all(0.002 < p["probability"] < 0.01 for p in predictions.values())
    totals = pipeline.model.report().totals
    assert totals.examples > 2800 and totals.zero_one_loss == 0


@pytest.mark.parametrize("delay", [10 * MINUTE, 3 * DAY])
def test_probabilities_add_up_to_the_final_labels_while_those_are_outstanding(delay):
    rng, made = random.Random(1), list(payments(45))
    made = [(at, m, rng.random() < m["features"]["amount"] / 10_000) for at, m, _ in made]
    end = made[-1][0]
    predictions, _ = run(made, [label for label in labels(made, delay) if label[0] < end])
    for span, low, high in (made[: 7 * 1440], 1 / 3, 3), (made[7 * 1440 :], 0.8, 1.25):
        predicted = sum(predictions[m["id"]]["probability"] for _, m, _ in span)
        assert low < predicted / sum(fraud for *_, fraud in span) < high


def test_sampled_negatives_give_the_true_rate_and_rank_as_well():
    rng, sample = random.Random(0), []
    effects = [rng.lognormvariate(0, 0.6) for _ in range(100)]
    for _ in range(400_000):
        ad, size = rng.randrange(100), rng.gauss(0, 1)
        clicked = rng.random() < 0.015 * effects[ad] * 1.6**size
        if clicked or rng.random() < 0.05:
            sample.append({"features": {"ad": f"a{ad}", "size": size}, "label": int(clicked)})
    weights = [1 if example["label"] else 20 for example in sample]
    weighted = [example | {"weight": w} for example, w in zip(sample, weights, strict=True)]
    half = len(sample) // 2
    plain, ours = (replayed(examples).predictions[half:] for examples in (sample, weighted))
    truth = [example["label"] for example in sample[half:]]
    predicted = sum(w * p["probability"] for w, p in zip(weights[half:], ours, strict=True))
    assert predicted == pytest.approx(sum(truth), rel=0.1)
    with_weights, without = (roc_auc_score(truth, [p["score"] for p in ps]) for ps in (ours, plain))
    assert with_weights > without - 0.005


def test_weights_that_are_counts_give_their_rate():
    rows = [{"features": {"slot": "a"}, "label": y, "weight": w} for y, w in ((1, 1), (0, 99))]
    later = replayed(random.Random(0).sample(rows * 300, 600)).predictions[300:]
    assert fmean(p["prediction"] == 1 for p in later) < 0.1
    assert fmean(p["probability"] for p in later) == pytest.approx(0.01, rel=0.25)


def test_labels_that_come_after_the_wait_get_advice(caplog):
    made = list(payments(6))
    with caplog.at_level(logging.WARNING):
        _, pipeline = run(made, labels(made, 2 * DAY), wait=ONE_DAY)
        said = caplog.text + " ".join(pipeline.model.take_warnings(final=True))
    assert "100% of the labels come after" in said and "--label-wait 2d" in said


class Deployed:
    """A daemon on the in-memory log, with a topic of payments and one of labels."""

    def __init__(self):
        self.log, self.names = MemoryLog(), Names("m")
        for topic in "payments", "labels":
            self.log.create_topic(topic, 1, {})

    def send(self, topic, records):
        send(self.log, topic, [r[1] for r in records], [r[0] for r in records])

    def start(self, wait=WEEK):
        config = {"options": OPTIONS, "label_wait": wait, "history_interval": 0.05}
        config["label_decoders"] = {"labels": Decoder(Fields(features=""))}
        return Threaded(self.log, "m", ["payments", "labels"], history_keep=1000, **config).ready()

    def obey(self, action):
        lineage = self.log.topic(self.names.state).id
        offset = request(self.log, self.names, Control(lineage, action))
        assert wait_until_applied(self.log, self.names, offset, 60)

    def probed(self):
        """Each terminal's score, which shows both the weights and its history."""
        probes = [{"features": {"terminal": f"t{n}", "amount": 50.0}} for n in range(100)]
        model = shard_states(self.log, "m")[0].model
        times = [START + 11 * DAY] * len(probes)
        return [p["score"] for p in replayed(probes, model=model, times=times).predictions]


def test_false_labels_around_a_pause_reach_neither_weights_nor_entities():
    made, scores = list(payments(3)), []
    honest, end = [(at, m, True) for at, m, fraud in made if not fraud], made[-1][0]
    for count in 0, 1000:
        site = Deployed()
        site.send("payments", made)
        site.send("labels", true := [r for r in labels(made, MINUTE) if r[0] < end])
        daemon = site.start().wait_for("model_step", len(made))
        good = daemon.until(
            lambda site=site: [a for a in history(site.log, site.names) if a.step == len(made)]
        )[0]
        false = [(end, label) for _, label in labels(honest[: 2 * count], 0)]
        site.send("labels", false[:count])
        daemon.wait_for("late_labels_total", len(true) + count, outcome="joined")
        site.obey("pause")
        site.send("labels", false[count:])
        daemon.wait_for("late_labels_total", len(true) + 2 * count, outcome="joined")
        offset = request_rollback(site.log, site.names, good)
        assert wait_until_applied(site.log, site.names, offset, 60)
        site.obey("resume")
        later = [(end + n * 10 * MINUTE, {"features": {"amount": 1}}) for n in range(1152)]
        site.send("payments", later)
        daemon.wait_for("predictions_total", len(made) + len(later))
        daemon.wait_for("examples_total", len(made)).stop()  # Every wait has ended.
        scores.append(site.probed())
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


def test_no_label_is_assumed_for_a_time_that_the_label_topic_has_lost():
    made, site = list(payments(4)), Deployed()
    chargebacks = labels(made, MINUTE)
    kept = [label for label in chargebacks if label[0] > START + 3 * DAY]
    site.send("payments", made)
    site.send("labels", chargebacks)
    site.log.trim(Partition("labels", 0), len(chargebacks) - len(kept))
    site.start().wait_for("predictions_total", len(made)).stop()
    honest, frauds = shard_states(site.log, "m")[0].model.learner.svm.classes.counts
    assert frauds == len(kept)
    assert honest == sum(at >= kept[0][0] and not fraud for at, _, fraud in made)
