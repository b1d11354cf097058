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
    """[cell, learner]: v."""
    links: Records
    """Says which output each of those was for. A cell can be given to another."""
    tenants: Records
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
        values=store.table[:, V].copy(),
        links=state.links.copy(),
        tenants=state.tenants.copy(),
        evidence=np.zeros(1),
    )


def grown(base: Baseline, store: Store) -> Baseline:
    """The baseline, with room for all of the model's rows and classes."""
    rows, cells, classes = len(store.state.entries), len(store.table), len(store.state.class_counts)
    if (len(base.counts), len(base.values), len(base.class_counts)) == (rows, cells, classes):
        return base
    return base._replace(
        class_counts=resized(base.class_counts, classes),
        counts=resized(base.counts, rows),
        squared_gradients=resized(base.squared_gradients, rows),
        tenants=resized(base.tenants, rows),
        values=resized(base.values, cells),
        links=resized(base.links, cells),
    )
