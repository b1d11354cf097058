"""Gathers what this shard has learned since its last update."""

import numpy as np

from stream_svm.compiled.arrays import Bytes, Records
from stream_svm.model.sharing.baseline import Baseline
from stream_svm.model.sharing.update import ADDED, Update
from stream_svm.model.storage.state import BIAS_ROW, NAME_CHUNK, State, V
from stream_svm.model.storage.store import Store


def take_update(store: Store, base: Baseline) -> Update | None:
    """The model less the baseline, which then catches up. None if nothing has been learned."""
    state = store.state
    core = state.core.copy()
    for field in ADDED:
        core[field] -= base.core[field]
    base.evidence[:] = core["clock"]
    if not core["step"][0]:
        return None
    marked = np.flatnonzero((state.added | state.stepped | state.measured)[1:]) + 1
    counts = state.moments["count"][marked] - base.counts[marked]
    ours = (state.hits[marked] > 0) | (counts > 0)
    rows, counts = np.r_[BIAS_ROW, marked[ours]], np.r_[0, counts[ours]]
    is_named = rows[1:] < store.named_rows
    entries = state.entries.take(rows[1:][is_named])
    measured = np.flatnonzero(counts)
    moments = state.moments.take(rows[measured])
    base.counts[rows[measured]], moments["count"] = moments["count"], counts[measured]
    values, squares = store.table.take(rows, axis=0)[:, :, V], state.squared_gradients[rows]
    update = Update(
        class_counts=state.class_counts - base.class_counts,
        core=core,
        names=_gather_names(state, entries),
        entries=entries,
        shared=rows[1:][~is_named] - store.named_rows,
        hits=state.hits[rows],
        squared_gradients=squares - base.squared_gradients[rows],
        pace=state.pace / max(state.hits[BIAS_ROW], 1),
        values=values,
        steps=values - base.values.take(rows, axis=0),
        measured=measured,
        moments=moments,
    )
    base.core[:], base.class_counts[:] = state.core, state.class_counts
    base.squared_gradients[rows], base.values[rows] = squares, values
    state.hits[rows] = state.pace[:] = 0
    return update


def _gather_names(state: State, entries: Records) -> Bytes:
    """Copy the entries' names out, and point the entries at the copy."""
    sizes = -(-entries["length"].astype(np.int64) // NAME_CHUNK)
    starts = np.cumsum(sizes) - sizes
    chunks = np.repeat(entries["chunk"] - starts, sizes) + np.arange(sizes.sum())
    entries["chunk"] = starts
    names: Bytes = state.names.take(chunks, axis=0)
    return names
