"""Gathers what this shard has learned since its last update."""

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.model.encoding.kinds import TENANT
from stream_svm.model.sharing.baseline import Baseline
from stream_svm.model.sharing.update import ADDED, TENANT_COUNTS, Update
from stream_svm.model.storage.cells import cells_of
from stream_svm.model.storage.names import gather_names
from stream_svm.model.storage.state import BIAS_ROW, State, V
from stream_svm.model.storage.store import Store
from stream_svm.model.storage.weights import Layout


def take_update(store: Store, base: Baseline) -> Update | None:
    """The model less the baseline, which then catches up. None if nothing has been learned."""
    state = store.state
    core = state.core.copy()
    for field in ADDED:
        core[field] -= base.core[field]
    base.evidence[:] = core["clock"]
    if not core["step"][0]:
        return None
    changed = state.added | state.stepped | state.measured
    changed[np.flatnonzero(state.tallied)] = True
    marked = np.flatnonzero(changed[1:]) + 1
    counts = state.moments["count"][marked] - base.counts[marked]
    ours = (state.hits[marked] > 0) | (counts > 0)
    ours |= (state.tenants["examples"][marked] > base.tenants["examples"][marked]).any(axis=1)
    marked, counts, shared = marked[ours], counts[ours], store.shared
    is_shared = (shared.start <= marked) & (marked < shared.stop)
    named, order = marked[~is_shared], np.argsort(is_shared, kind="stable")
    rows, counts = np.r_[BIAS_ROW, marked[order]], np.r_[0, counts[order]]
    entries = state.entries.take(named)
    measured = np.flatnonzero(counts)
    moments = state.moments.take(rows[measured])
    base.counts[rows[measured]], moments["count"] = moments["count"], counts[measured]
    cells, squares = cells_of(state, rows), state.squared_gradients[rows]
    values, known = store.table[cells.numbers, V], base.values.take(cells.numbers, axis=0)
    layout = {"widths": cells.outputs[:0], "outputs": cells.outputs[:0]}
    if state.settings["multiclass"][0]:
        known[(base.links["output"][cells.numbers, 0] != cells.outputs) & ~cells.of_bias] = 0
        base.links[cells.numbers] = state.links[cells.numbers]
        layout = Layout.of(cells).arrays(len(rows))
    update = Update(
        class_counts=state.class_counts - base.class_counts,
        core=core,
        names=gather_names(state, entries),
        entries=entries,
        shared=marked[is_shared] - shared.start,
        owners=np.searchsorted(rows[: 1 + len(named)], state.owners[named].ravel()),
        hits=state.hits[rows],
        squared_gradients=squares - base.squared_gradients[rows],
        pace=state.pace / max(state.hits[BIAS_ROW], 1),
        values=values,
        steps=values - known,
        tenants=_take_counts(state, base, named[entries["kind"] == TENANT]),
        measured=measured,
        moments=moments,
        **layout,
    )
    base.core[:], base.class_counts[:] = state.core, state.class_counts
    base.squared_gradients[rows], base.values[cells.numbers] = squares, values
    state.hits[rows] = state.pace[:] = 0
    return update


def _take_counts(state: State, base: Baseline, rows: Ints) -> Records:
    counts = state.tenants[rows].ravel()
    for field in TENANT_COUNTS:
        counts[field] -= base.tenants[field][rows].ravel()
    base.tenants[rows] = state.tenants[rows]
    return counts
