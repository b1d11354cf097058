"""From a feature's key to its row.

Features get a row of their own, with their name, until there are `--max-features` or they reach
their part of the bound in bytes. Later ones are hashed into a fixed set of shared rows, so they
stay learnable. Tenants and grids never share a row: past their limits they get none.
"""

import numpy as np

from stream_svm.compiled.arrays import Bytes
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import prefetch
from stream_svm.features.tokens import scatter
from stream_svm.model.encoding.kinds import GRID, OWN, TENANT
from stream_svm.model.storage.room import CELL_BYTES, Room, free_bytes, is_full, used_bytes
from stream_svm.model.storage.state import NAME_CHUNK, State

UNKNOWN = -1
TENANT_SHARE = 1 / 16
"""A tenant may grow while it takes less than this share of the room that is still free."""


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
def row_for(state: State, key: np.uint64, kind: int) -> int:
    core = state.core[0]
    row = np.int64(state.slots[np.uint64(_slot_of(state, key))]).item()
    if row:
        return row
    if not core.first_shared or kind in (TENANT, OWN, GRID):
        return UNKNOWN
    return int(core.first_shared + scatter(key) % core.shared_rows)


@compiled
def admits(state: State, kind: int, owner: int) -> bool:
    """Whether an UNKNOWN key may have a row. Grids leave half of the named rows to the rest."""
    core, settings = state.core[0], state.settings[0]
    if kind == GRID:
        roomy = (
            2 * core.rows < settings.named_rows and 2 * used_bytes(state) < settings.naming_bytes
        )
        return bool(roomy and not core.first_shared)
    if kind in (TENANT, OWN):
        rows = state.tenants[owner, 0].rows if kind == OWN else 0
        return bool(
            (rows + 1) * (settings.row_bytes + CELL_BYTES) < TENANT_SHARE * free_bytes(state)
        )
    return True


@compiled
def fetch_slot(state: State, key: np.uint64) -> None:
    """Start on the first of `row_for`'s two trips to memory, and do not wait for it."""
    prefetch(state.slots, scatter(key) & (len(state.slots) - 1))


@compiled
def fetch_row(state: State, key: np.uint64) -> None:
    """Start on the second, and on the weights."""
    row = state.slots[scatter(key) & (len(state.slots) - 1)]
    prefetch(state.entries, row)
    if state.settings[0].multiclass:
        prefetch(state.cell_table, row)
        prefetch(state.chains, row)
    else:
        prefetch(state.weights, row)
        prefetch(state.sums, row)


@compiled
def add_row(
    state: State, key: np.uint64, kind: int, name: Bytes, field_length: int, owner: int
) -> int:
    """Give an UNKNOWN key the next row. `owner` is a tenant's row, or 0. There must be room."""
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
    state.hits[row] = 1  # Other shards hear of it even if it takes no step.
    if owner:
        state.owners[row, 0], state.tallied[owner, 0] = owner, True
        state.tenants[owner, 0].rows += 1
    if not core.first_shared and is_full(state, Room(0, 0, 0)):
        core.first_shared, core.shared_rows = core.rows, state.settings[0].shared_rows
        core.rows += core.shared_rows
    return row


@entry_point
def index_rows(state: State, start: int) -> None:
    """Enter the rows from `start` on into the index."""
    core = state.core[0]
    for row in range(start, core.rows):
        if not 0 <= row - core.first_shared < core.shared_rows:
            state.slots[_slot_of(state, state.entries[row].key)] = row
