"""The drift detector is river's ADWIN, and survives a restore."""

import subprocess
import sys

import numpy as np
from river.drift import ADWIN

from stream_svm.model import Model
from stream_svm.model.monitor import drift
from tests.support.learning import feed, new_model


def noisy_stream(*stretches):
    """Stretches of (rows, share of labels that are wrong)."""
    random = np.random.default_rng(0)
    noise = np.concatenate([np.full(rows, share) for rows, share in stretches])
    x = random.choice([-1, 1], len(noise))
    return x[:, None].tolist(), np.where(random.random(len(noise)) < noise, -x, x)


def test_events_are_the_rises_that_rivers_own_detector_finds():
    features, labels = noisy_stream((8000, 0.02), (8000, 0.3), (8000, 0.02), (8000, 0.2))
    model, adwin = new_model(), ADWIN(delta=drift.DELTA, **drift.ADWIN_SETTINGS)
    detections = []
    for at in range(0, len(labels), drift.BLOCK):
        block = slice(at, at + drift.BLOCK)
        scores = feed(model, features[block], labels[block].tolist()).scores
        adwin.update((labels[block] * scores <= 0).sum() / drift.UNIT)
        if adwin.drift_detected:
            detections.append(at // 8000)
        assert model.report().totals.drift_events == detections.count(1) + detections.count(3)
    assert detections[-3:] == [1, 2, 3]


def test_a_restored_detector_goes_on_exactly_past_its_longest_history():
    steady = 2 * drift.MOST_BLOCKS * drift.BLOCK
    features, labels = noisy_stream((steady, 0.1), (10_000, 0.2))
    unbroken, restored = new_model(), new_model()
    feed(unbroken, features, labels.tolist())
    for at in range(0, len(labels), 777):
        restored = Model.from_snapshot(restored.snapshot())
        feed(restored, features[at : at + 777], labels[at : at + 777].tolist())
    assert restored.snapshot() == unbroken.snapshot()
    assert unbroken.report().totals.drift_events == 1


def test_learning_does_not_import_rivers_slow_drift_package():
    feed(new_model(), [{"x": 1}], [1])
    program = (
        "import sys; from tests.support.learning import feed, new_model;"
        "feed(new_model(), [{'x': 1}] * 100, [1] * 100); print('river.drift' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
