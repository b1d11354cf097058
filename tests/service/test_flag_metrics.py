"""The metrics of ranking, flags and reviews, from a daemon."""

from collections import Counter

import pytest
from sklearn import metrics

from stream_svm.log.memory import MemoryLog
from stream_svm.options import LabelWait, ModelOptions
from tests.support import streams
from tests.support.threaded import Threaded
from tests.support.topics import published, send

STREAM = list(streams.examples(600))
LABELS = [example["label"] for example in STREAM]


def test_they_describe_what_was_published_across_a_change_of_option():
    log, messages = MemoryLog(), list(streams.delayed(STREAM, 50))
    log.create_topic("events", 1, {})
    counted = {"flagged": 0, "true_positive": 0, "false_negative": 0}
    for option, part, step in [
        ({"flag_rate": 0.2}, messages[:550], 250),
        ({"threshold": 0.9}, messages[550:], 600),
    ]:
        send(log, "events", part)
        config = {"options": ModelOptions(**option), "label_wait": LabelWait(wait_ms=3_600_000)}
        daemon = Threaded(log, "flags", ["events"], **config).wait_for("model_step", step)
        counted["flagged"] += daemon.metric("flagged_total")
        for outcome in ("true_positive", "false_negative"):
            counted[outcome] += daemon.metric("flag_outcomes_total", outcome=outcome)
        names = ("auc", "average_precision", "running_log_loss")
        gauges = [daemon.metric(name, window="all") for name in names]
        threshold, model = daemon.metric("flag_threshold"), daemon.service.describe()
        daemon.stop()

    said = published(log, "flags")
    scores, chances, flags = ([p[key] for p in said] for key in ("score", "probability", "flagged"))
    _, missed, caught = metrics.confusion_matrix(LABELS, flags).ravel()[1:]
    assert counted == {"flagged": sum(flags), "true_positive": caught, "false_negative": missed}
    assert gauges[0] == pytest.approx(metrics.roc_auc_score(LABELS, scores))
    assert gauges[1] == pytest.approx(metrics.average_precision_score(LABELS, scores))
    assert gauges[2] == pytest.approx(metrics.log_loss(LABELS, chances))
    assert threshold == model["flags"]["threshold"] > 0


@pytest.mark.parametrize("shards", [1, 2])
def test_amounts_and_reviews_are_counted_across_a_restart(shards):
    log, counted = MemoryLog(), Counter()
    log.create_topic("events", 2, {})
    options = ModelOptions(flag_rate=0.2, flag_by="amount", review_rate=0.2, reasons=1)
    for part in STREAM[:300], STREAM[300:]:
        send(log, "events", part)
        daemon = Threaded(log, "flags", ["events"], options=options, shards=shards)
        daemon.wait_for("predictions_total", len(part)).stop()
        counted["reviews"] += daemon.metric("reviews_total")
        for outcome in "caught", "missed":
            counted[outcome] += daemon.metric("flag_amount_total", outcome=outcome)

    said, expected = {p["id"]: p for p in published(log, "flags")}, Counter()
    for example in STREAM:
        prediction = said[example["id"]]
        outcome = "caught" if prediction["flagged"] else "missed"
        expected[outcome] += example["label"] * abs(example["features"]["amount"])
        expected["reviews"] += prediction["review"]
        assert len(prediction.get("reasons", ())) == prediction["flagged"]
    assert counted == pytest.approx(expected) and min(counted.values()) > 50
