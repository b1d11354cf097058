"""`probability` where positives are rare, and in a model of an earlier format."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from stream_svm.model.file import load
from stream_svm.model.monitor.calibration import CALIBRATION, lowest_score
from stream_svm.model.storage.sections import with_defaults
from stream_svm.options import LabelWait
from tests.support import streams
from tests.support.learning import feed, mixed_stream, new_model, rare_stream, run_numbers
from tests.support.offline import replayed


@pytest.mark.parametrize("delay", [0, 5000])
@pytest.mark.parametrize("lam", [None, 1e-4])
def test_probability_ranks_rare_positives_about_as_well_as_score(lam, delay):
    values, labels = rare_stream(150_000, 0.002)
    said = run_numbers(new_model(lam=lam), values, labels, delay)
    for part in (slice(None), slice(50_000, None)):
        best = average_precision_score(labels[part], said.scores[part])
        assert average_precision_score(labels[part], said.probabilities[part]) > 0.9 * best
    assert said.probabilities[50_000:].mean() == pytest.approx(0.002, rel=0.25)


@pytest.mark.parametrize("how", ["before", "within", "after"])
def test_assumed_labels_reach_the_curve_however_promptly_the_real_ones_come(how):
    random, stream = np.random.default_rng(0), []
    labels = random.random(6000) < 0.05
    for i, x in enumerate((2 * labels + random.normal(size=len(labels))).tolist()):
        example, label = {"id": i, "features": {"x": x}}, {"id": i, "label": 1}
        ways = {"before": [label, example], "within": [example | label], "after": [example, label]}
        stream += ways[how] if labels[i] else [example]
    wait = LabelWait(wait_ms=1000, on_timeout="0")
    said = replayed(stream, label_wait=wait, times=list(range(len(stream)))).predictions
    assert sum(p["probability"] for p in said) == pytest.approx(labels.sum(), rel=0.2)


@pytest.mark.parametrize("again", [{"weight": 0}, {"features": {"x": 1.0}}])
def test_an_assumed_label_that_is_withdrawn_or_sent_again_is_no_evidence(again):
    stream = []
    for i in range(3000):
        stream += [{"id": i, "features": {"x": i % 7}}] + [{"id": i} | again] * (i % 10 == 0)
    wait = LabelWait(wait_ms=10_000, on_timeout="0")
    run = replayed(stream, label_wait=wait, times=list(range(len(stream))))
    assert run.pipeline.counts["withdrawn"] + run.pipeline.counts["replaced"] == 300
    assert max(p["probability"] for p in run.predictions) < 0.01


def test_probability_follows_a_change_in_the_share_of_positives():
    random, model = np.random.default_rng(0), new_model()
    for share in (0.002, 0.05, 0.4, 0.01):
        said = run_numbers(model, random.normal(size=40_000), random.random(40_000) < share)
        assert said.probabilities[20_000:].mean() == pytest.approx(share, rel=0.3)


def test_a_format_1_model_keeps_its_confidence():
    path = Path(__file__).parents[1] / "compatibility/format-1/default.json"
    stored, unsure = load(path), load(path)
    unsure.monitor.calibration["covariance"] = new_model().monitor.calibration["covariance"]
    before, moves = stored.monitor.calibration["curve"][0, 0], []
    for model in (stored, unsure):
        replayed([next(streams.examples(1, seed=3))], model=model)
        moves.append(abs(model.monitor.calibration["curve"][0, 0] - before))
    assert 0 < moves[0] < moves[1] / 3


@pytest.mark.parametrize(
    ("probability", "score"),
    [(0.0, -np.inf), (0.5, 0), (1 / (1 + np.exp(-3.5)), 3), (1 - 1e-9, np.inf), (1.0, np.inf)],
)
def test_the_score_that_a_threshold_stands_for(probability, score):
    (untaught,) = with_defaults(np.zeros(1, CALIBRATION))
    assert lowest_score(untaught, probability) == pytest.approx(score)


@pytest.mark.parametrize("options", [{}, {"lam": 0.01}, {"multiclass": True}])
def test_a_model_that_assumes_no_label_measures_no_delay(options):
    """Labels that come with their examples have no dates to measure one by."""
    model = new_model(**options)
    feed(model, *mixed_stream(20))
    assert not model.monitor.stored["outstanding"].rows["delays"].any()
