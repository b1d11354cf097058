"""Pickles of `StreamSVM`, and messages between shards, each with the scores that it gave.

`python -m tests.compatibility.pickled tests/compatibility/pickles/format-N.pickle` writes a new
file. Do that once, when a format changes, and never rewrite an old one.
"""

import pickle
import sys
from pathlib import Path

from stream_svm import StreamSVM
from tests.support.learning import feed, mixed_stream, new_model, scores_of

PROBES = mixed_stream(10, seed=1)[0]
OPTIONS = [{"text": ("note",)}, {"lam": 0.01}, {"multiclass": True, "max_features": 20}]


def stream(options, seed):
    return mixed_stream(40, seed, ("low", "mid", "high") if "multiclass" in options else None)


def shard(options, seed):
    model = new_model(**options)
    model.set_shards(2)
    feed(model, *stream(options, seed))
    return model


def scores_after_merging(options, update):
    model = shard(options, seed=3)
    model.merge(update)
    return scores_of(model, PROBES)


def write(path):
    kept = {"estimators": [], "updates": []}
    for options in OPTIONS:
        estimator = StreamSVM(**options | {"max_features": 1000})
        estimator.learn_many(*stream(options, seed=0))
        kept["estimators"].append((estimator, estimator.score_many(PROBES)))
        update = shard(options, seed=2).take_changes()
        kept["updates"].append((options, update, scores_after_merging(options, update)))
    path.write_bytes(pickle.dumps(kept))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
