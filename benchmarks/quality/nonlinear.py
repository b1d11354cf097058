"""Peers that learn interactions, at their default settings: trees, and all pairs of features."""

from collections.abc import Iterator

import numpy as np

from benchmarks.quality import peers
from benchmarks.quality.peers import Guesses, Vector
from benchmarks.quality.streams import Stream

_FIRST_FIT, _GROWTH = 50, 1.25


def peer_errors(stream: Stream, delay: int) -> dict[str, float]:
    parts = [peers.split(features) for features in stream.features]
    runs = dict(_trees(stream, delay))
    runs["vw_pairs"] = peers.vowpal_wabbit(stream, parts, delay, "--loss_function logistic -q ::")
    runs["lightgbm"] = _lightgbm(stream, [numbers | tags for numbers, tags in parts], delay)
    return {name: peers.error_rate(guesses, stream.labels) for name, guesses in runs.items()}


def _trees(stream: Stream, delay: int) -> Iterator[tuple[str, Guesses]]:
    """river's trees read categories as they are."""
    from river import forest, tree

    rows = [{k: v for k, v in row.items() if v is not None} for row in stream.features]
    nominal = sorted({k for row in rows for k, v in row.items() if isinstance(v, str)})
    lessons = list(zip(rows, stream.labels, strict=True))
    for name, model in (
        ("river_tree", tree.HoeffdingAdaptiveTreeClassifier(nominal_attributes=nominal, seed=1)),
        ("river_forest", forest.ARFClassifier(nominal_attributes=nominal, seed=1)),
    ):
        yield name, peers.run(model.predict_one, model.learn_one, rows, lessons, delay)


def _lightgbm(stream: Stream, rows: list[Vector], delay: int) -> Guesses:
    """Refitted on all the labelled rows each time that their number has grown by a quarter."""
    from lightgbm import LGBMClassifier
    from sklearn.feature_extraction import DictVectorizer

    table = DictVectorizer().fit_transform(rows)
    labels = np.array([stream.classes.index(label) for label in stream.labels])
    known = _FIRST_FIT
    guesses: Guesses = [stream.labels[0]] * min(known + delay, len(rows))
    while len(guesses) < len(rows):
        start, end = known + delay, int(known * _GROWTH) + delay
        said = np.full(len(labels[start:end]), labels[0])
        if labels[:known].any():
            model = LGBMClassifier(verbose=-1, n_jobs=1).fit(table[:known], labels[:known])
            said = model.predict(table[start:end])
        guesses += [stream.classes[number] for number in said]
        known = end - delay
    return guesses
