"""From a feature's key to its row.

The first `--max-features` features to be learned get a row of their own, with their name. Later
ones are hashed into a fixed set of shared rows, so memory is bounded and they stay learnable.
"""

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import prefetch
from stream_svm.features.tokens import scatter
from stream_svm.model.storage.state import NAME_CHUNK, State

UNKNOWN = -1


@compiled
def _slot_of(state: State, key: np.uint64) -> int:
    """The slot that holds `key`, or else the empty one where it belongs."""
    mask = len(state.slots) - 1
    slot = scatter(key) & mask
    while True:
        row = state.slots[np.uint64(slot)]
        if not row or state.entries[np.uint64(row)].key == key:
            return slot
        slot = (slot + 1) & mask


@compiled
def find_row(state: State, key: np.uint64) -> int:
    settings = state.settings[0]
    row = np.int64(state.slots[np.uint64(_slot_of(state, key))]).item()
    if row:
        return row
    if state.core[0].rows < settings.named_rows:
        return UNKNOWN
    return int(settings.named_rows + scatter(key) % settings.shared_rows)


@compiled
def fetch_slot(state: State, key: np.uint64) -> None:
    """Start on the first of `find_row`'s two trips to memory, and do not wait for it."""
    prefetch(state.slots, scatter(key) & (len(state.slots) - 1))


@compiled
def fetch_row(state: State, key: np.uint64) -> None:
    """Start on the second, and on the weights."""
    row = state.slots[scatter(key) & (len(state.slots) - 1)]
    prefetch(state.entries, row)
    prefetch(state.weights, row)
    prefetch(state.sums, row)


@compiled
def add_row(state: State, key: np.uint64, kind: int, name: Bytes, field_length: int) -> int:
    """Give an UNKNOWN key the next row. The caller has made room."""
    core = state.core[0]
    row: int = core.rows
    entry = state.entries[row]
    entry.key, entry.kind, entry.chunk = key, kind, core.name_chunks
    entry.length, entry.field_length = len(name), min(field_length, 255)
    for i, letter in enumerate(name):
        chunk = core.name_chunks + i // NAME_CHUNK
        state.names[chunk, i % NAME_CHUNK] = letter
        state.spelled[chunk] = True
    core.name_chunks += (len(name) + NAME_CHUNK - 1) // NAME_CHUNK
    core.rows += 1
    state.slots[_slot_of(state, key)] = row
    state.added[row] = True
    return row


@compiled
def has_room(state: State, rows: int, name_chunks: int) -> bool:
    """Whether that many more would fit. The shared rows come with the last named one."""
    core, settings = state.core[0], state.settings[0]
    rows += core.rows
    if rows >= settings.named_rows:
        rows = settings.named_rows + settings.shared_rows
    return rows <= len(state.entries) and int(core.name_chunks) + name_chunks <= len(state.names)


@entry_point
def index_rows(state: State, start: int) -> None:
    """Enter the rows from `start` on into the index."""
    for row in range(start, state.core[0].rows):
        state.slots[_slot_of(state, state.entries[row].key)] = row
