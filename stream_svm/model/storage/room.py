"""The bound on a model's size, and how long its arrays must be for the next example.

Size is reckoned from counts that are part of the state, never from the process's memory, so what
a model learns at its bound depends on its examples alone.
"""

from typing import NamedTuple

from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.model.storage.state import NAME_CHUNK, State

ROW_BYTES = 96
OWNER_BYTES = 40
"""What a row takes on top of that under `--per`."""
CELL_BYTES = 72
_LONGEST_NAME_CHUNKS = 256


class Room(NamedTuple):
    rows: int
    chunks: int
    cells: int


@compiled
def used_bytes(state: State) -> int:
    core, settings = state.core[0], state.settings[0]
    cells = state.cells[0] if settings.multiclass else core.rows
    return int(core.rows * settings.row_bytes + core.name_chunks * NAME_CHUNK + cells * CELL_BYTES)


@compiled
def free_bytes(state: State) -> int:
    return int(state.settings[0].most_bytes) - used_bytes(state)


@compiled
def is_full(state: State, more: Room) -> bool:
    """Whether new features would have to share rows, after that much more."""
    settings = state.settings[0]
    size = more.rows * (settings.row_bytes + CELL_BYTES) + more.chunks * NAME_CHUNK
    size += more.cells * CELL_BYTES + used_bytes(state)
    return bool(
        state.core[0].rows + more.rows >= settings.named_rows or size >= settings.naming_bytes
    )


@entry_point
def room_for(state: State, more: Room) -> Room:
    """How long the axes must be to take that much more, or as much of it as the bound allows."""
    core, settings = state.core[0], state.settings[0]
    free = max(free_bytes(state), 0)
    rows = min(more.rows, free // settings.row_bytes + 1)
    chunks = min(more.chunks, free // NAME_CHUNK + _LONGEST_NAME_CHUNKS)
    if core.first_shared and not settings.per:
        rows = chunks = 0
    elif not core.first_shared and is_full(state, more):
        rows = rows if settings.per else min(rows, max(settings.named_rows - core.rows, 1))
        rows += settings.shared_rows
    cells = state.cells[0] + min(more.cells, free // CELL_BYTES)
    return Room(core.rows + rows, core.name_chunks + chunks, cells if settings.multiclass else 0)


@compiled
def has_room(state: State, more: Room) -> bool:
    rows, chunks, cells = room_for(state, more)
    return rows <= len(state.entries) and chunks <= len(state.names) and cells <= len(state.links)
