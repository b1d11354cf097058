"""Feeds a Model directly, and makes streams to feed it."""

import msgspec
import numpy as np

from stream_svm.model import UNLABELLED, Examples, LateLabels, Model, Scores
from stream_svm.model.batches import COUNT, SAVED, SCORE, TEACH
from stream_svm.model.learner import explain as explaining
from stream_svm.model.report import busiest_tenants
from stream_svm.options import ModelOptions

COLOURS = ["red", "green", "blue"]
WORDS = ["good", "fine", "bad", "awful", "the", "a", "of", "12", "好", "差"]


def new_model(**options):
    return Model(ModelOptions(**options))


def feed(model, features, labels=None, weights=None, late=None):
    packed = model.pack(features)
    numbers, faults = model.number_labels([None] * len(features) if labels is None else labels)
    assert not packed.faults
    assert not faults
    weights = np.ones(len(features)) if weights is None else np.array(weights, float)
    return model.run(Examples(packed.data, packed.bounds[:-1], numbers, weights, late))


def within_batch(sources):
    """Late labels whose examples are all in the same batch."""
    sources, n = np.asarray(sources), len(sources)
    actions = np.where(sources == np.arange(n), SCORE, TEACH | COUNT)
    return LateLabels(actions, sources, np.zeros(n, int), np.zeros(n, SAVED), np.zeros((0, 0)))


def explain(model, packed, i):
    return explaining.explain(model.learner, packed.data, packed.bounds[i])


def strongest(model, n):
    return explaining.strongest(model.learner, n, model.classes.names)


def tenants(model):
    return busiest_tenants(model.learner, model.options.per[0])


def coefficients(model):
    return explaining.coefficients(model.learner, model.classes.names)


def run_numbers(model, values, labels=None, delay=0):
    """Runs traffic of one number or a row of numbers each, with labels `delay` examples late."""
    count, values = len(values), np.reshape(values, (len(values), -1))
    empty = msgspec.msgpack.encode({"x": 0.0} if values.shape[1] == 1 else [0.0] * values.shape[1])
    packed = np.tile(np.frombuffer(empty, np.uint8), (count, 1))
    floats = packed[:, -9 * values.shape[1] :].reshape(count, -1, 9)  # A tag, then eight bytes.
    floats[:, :, 1:] = values.astype(">f8").view(np.uint8).reshape(count, -1, 8)
    data, rows = packed.tobytes(), np.arange(count)
    labels = np.full(count, UNLABELLED) if labels is None else labels.astype(np.int64)
    if not delay:
        return model.run(
            Examples(data, rows * len(empty), labels, np.ones(count), from_stream=True)
        )
    late, rows = np.divmod(np.argsort(np.r_[rows, rows + delay], kind="stable"), count)
    scored = np.flatnonzero(late == 0)
    sources = within_batch(scored[rows])
    labels = np.where(late, labels[rows], UNLABELLED)
    said = model.run(Examples(data, rows * len(empty), labels, np.ones(2 * count), sources, True))
    return Scores(*(column[scored] for column in said))


def rare_stream(count, share, seed=0):
    """Four numbers, and labels of which about `share` are positive."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, 4))
    signal = values @ [2, -1, 1, 0] + random.logistic(size=count)
    return values, signal > np.quantile(signal, 1 - share)


def scores_of(model, features):
    return feed(model, features).scores.tolist()


def mixed_stream(count, seed=0, classes=None):
    """Numbers on two scales, one often absent, a category, tags and text. Labels are noisy."""
    random = np.random.default_rng(seed)
    features, labels = [], []
    for _ in range(count):
        x, y, noise = random.normal(size=3).tolist()
        colour = int(random.integers(3))
        words = random.choice(WORDS, 3).tolist()
        example = {"x": x, "y": 3 + 2 * y, "colour": COLOURS[colour], "note": " ".join(words)}
        if random.random() < 0.3:
            example["rare"] = random.uniform(1, 2)
        example["tags"] = [f"t{random.integers(count)}"]
        signal = x - y / 2 + colour - 1 + ("good" in words) - ("bad" in words) + noise / 3
        features.append(example)
        labels.append(classes[np.digitize(signal, [-1, 1])] if classes else int(signal > 0))
    return features, labels
