"""The kernel computes what the slow reference does, and plain Pegasos finds the SVM's optimum."""

import json

import numpy as np
import pytest
from sklearn.svm import SVC

from stream_svm.model.file import save
from tests.support.learning import feed, mixed_stream, new_model
from tests.support.reference import Pegasos, SelfTuning, margin_and_rival, predict


def one_hot(example):
    return dict(
        (f"{name}={value}", 1.0) if isinstance(value, str) else (name, value)
        for name, value in example.items()
    )


@pytest.mark.parametrize("classes", [(), ("0", "1", "2")])
@pytest.mark.parametrize("lam", [None, 0.01])
def test_the_kernel_matches_the_reference(lam, classes):
    features, labels = mixed_stream(400, classes=[0, 1, 2] if classes else None)
    for example in features:
        del example["tags"], example["note"]
    weights = np.random.default_rng(0).choice([0.5, 1, 1, 4], len(labels))
    outputs = len(classes) or 1
    reference = Pegasos(lam, outputs) if lam else SelfTuning(outputs)
    expected, margins = [], []
    for example, label, weight in zip(features, labels, weights, strict=True):
        x = one_hot(example) if lam else example
        scores = reference.scores(x)
        expected.append((predict(scores), max(scores)))
        margins.append(margin_and_rival(scores, label)[0])
        reference.learn(x, label, weight)

    model = new_model(lam=lam, classes=classes)
    got = feed(model, features, labels, weights)

    tolerance = 1e-9 if lam else 1e-4  # The lanes' weights are float32.
    assert got.classes.tolist() == [number for number, _ in expected]
    assert got.scores == pytest.approx([score for _, score in expected], abs=tolerance)
    totals, margins = model.report().totals, np.array(margins)
    assert totals.hinge_loss == pytest.approx(np.maximum(0, 1 - margins).sum(), rel=tolerance)
    assert totals.zero_one_loss == (margins <= 0).sum()
    assert totals.beyond_margin == (margins >= 1).sum()


def test_saved_weights_are_within_half_a_percent_of_the_optimum(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(0.5, 1, (2000, 10))
    y = np.where(x @ random.normal(size=10) + 2 + 2 * random.normal(size=len(x)) > 0, 1, -1)
    c = 0.1
    lam = 1 / (c * len(x))
    model = new_model(lam=lam)
    for _ in range(40):
        order = random.permutation(len(x))
        feed(model, x[order].tolist(), y[order].tolist())
    save(model, tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())

    def objective(w, b):
        return lam / 2 * w @ w + np.maximum(0, 1 - y * (x @ w + b)).mean()

    best = SVC(kernel="linear", C=c, tol=1e-6).fit(x, y)
    w = np.array([saved["weights"][str(i)] for i in range(10)])
    ratio = objective(w, saved["bias"]) / objective(best.coef_[0], best.intercept_[0])
    assert 0.99999 < ratio < 1.005
    assert feed(model, x.tolist()).scores == pytest.approx(x @ w + saved["bias"], abs=1e-9)
    assert model.report().weight_norm == pytest.approx(np.linalg.norm(w))
    assert model.report().bias == saved["bias"]
