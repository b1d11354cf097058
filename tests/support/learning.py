"""Feeds a Model directly, and makes streams to feed it."""

import numpy as np

from stream_svm.model import Examples, Model
from stream_svm.options import ModelOptions

COLOURS = ["red", "green", "blue"]
WORDS = ["good", "fine", "bad", "awful", "the", "a", "of", "12", "好", "差"]


def new_model(**options):
    return Model(ModelOptions(**options))


def feed(model, features, labels=None, weights=None, recall=None):
    packed = model.pack(features)
    numbers, faults = model.number_labels([None] * len(features) if labels is None else labels)
    assert not packed.faults
    assert not faults
    weights = np.ones(len(features)) if weights is None else np.array(weights, float)
    return model.run(Examples(packed.data, packed.bounds[:-1], numbers, weights, recall))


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
