"""The model less this shard's unpublished learning, where that has to be told apart."""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.model.storage.layout import resized
from stream_svm.model.storage.state import Singles, V
from stream_svm.model.storage.store import Store


class Baseline(NamedTuple):
    core: Records
    class_counts: Floats
    counts: Floats
    """[row]: the count in its moments."""
    squared_gradients: Singles
    values: Records
    """[row, output, learner]: v."""
    evidence: Floats
    """One number: the examples in this shard's last update, and in those merged since."""


def start_baseline(store: Store) -> Baseline:
    """Call it when the model holds nothing unpublished, and anew if that model is overwritten."""
    state = store.state
    state.hits.fill(0)
    state.pace.fill(0)
    return Baseline(
        core=state.core.copy(),
        class_counts=state.class_counts.copy(),
        counts=state.moments["count"].copy(),
        squared_gradients=state.squared_gradients.copy(),
        values=store.table[:, :, V].copy(),
        evidence=np.zeros(1),
    )


def grown(base: Baseline, store: Store) -> Baseline:
    """The baseline, with room for all of the model's rows and classes."""
    shape, classes = store.table.shape[:2], len(store.state.class_counts)
    if base.values.shape[:2] == shape and len(base.class_counts) == classes:
        return base
    return base._replace(
        class_counts=resized(base.class_counts, classes),
        counts=resized(base.counts, shape[0]),
        squared_gradients=resized(base.squared_gradients, shape[0]),
        values=resized(base.values, *shape),
    )
