"""The bound on a model's size, and how long its arrays must be for the next example.

Size is reckoned from counts that are part of the state, never from the process's memory, so what
a model learns at its bound depends on its examples alone.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.errors import BadUsage
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import allocated
from stream_svm.options import DEFAULT_MAX_FEATURES, ModelOptions

MOST_FEATURES = 100_000_000
MOST_BYTES = 320_000_000
"""The bound on a model. A `--max-features` above the default raises it in proportion."""
CELL_BYTES = 72
NAME_CHUNK = 8
"""Names are kept in chunks of this many bytes."""

_ROW_BYTES, _ROW_BYTES_WITH_TENANTS = 96, 136
_NAMING_SHARE, _NAMING_SHARE_WITH_TENANTS = 3 / 4, 1 / 3
"""Of the bound. The rest is kept for more classes' weights, and for tenants'."""
_FEWEST_SHARED_ROWS, _MOST_SHARED_ROWS = 1 << 10, 1 << 16
_LONGEST_NAME_CHUNKS = 256

SIZE = record(
    rows=1,
    first_shared=0,  # the first of the rows that features share, or 0 until the model is full
    shared_rows=0,
    name_chunks=0,
)


class Room(NamedTuple):
    rows: int
    chunks: int
    cells: int


class Budget(NamedTuple):
    """What a model has in use, and what it may have."""

    size: Records
    cells: Ints
    """One number: the cells of weights that a multiclass model has in use."""
    multiclass: bool
    has_tenants: bool
    named_rows: int
    shared_rows: int
    row_bytes: int
    most_bytes: int
    naming_bytes: int
    """Past this size, new features share rows."""

    @classmethod
    def of(cls, options: ModelOptions, multiclass: bool) -> "Budget":
        features, per = options.max_features, bool(options.per)
        if not 1 <= features <= MOST_FEATURES:
            raise BadUsage(f"--max-features must be 1 to {MOST_FEATURES:,}, not {features}")
        most = MOST_BYTES * max(features, DEFAULT_MAX_FEATURES) // DEFAULT_MAX_FEATURES
        return cls(
            size=allocated(SIZE, 1),
            cells=np.array([1 + MAX_CLASSES]),  # The empty cell, and the bias's.
            multiclass=multiclass,
            has_tenants=per,
            named_rows=1 + features,
            shared_rows=min(max(features, _FEWEST_SHARED_ROWS), _MOST_SHARED_ROWS),
            row_bytes=_ROW_BYTES_WITH_TENANTS if per else _ROW_BYTES,
            most_bytes=most,
            naming_bytes=int(most * (_NAMING_SHARE_WITH_TENANTS if per else _NAMING_SHARE)),
        )

    @compiled
    def used_bytes(self) -> int:
        size = self.size[0]
        cells = self.cells[0] if self.multiclass else size.rows
        used: int = size.rows * self.row_bytes + size.name_chunks * NAME_CHUNK + cells * CELL_BYTES
        return used

    @compiled
    def free_bytes(self) -> int:
        return self.most_bytes - self.used_bytes()

    @compiled
    def is_full(self, more: Room) -> bool:
        """Whether new features would have to share rows, after that much more."""
        used = more.rows * (self.row_bytes + CELL_BYTES) + more.chunks * NAME_CHUNK
        used += more.cells * CELL_BYTES + self.used_bytes()
        return self.size[0].rows + more.rows >= self.named_rows or used >= self.naming_bytes

    @compiled
    def room_for(self, more: Room) -> Room:
        """How long the arrays must be to take that much more, or what the bound allows of it."""
        size, free = self.size[0], max(self.free_bytes(), 0)
        rows = min(more.rows, free // self.row_bytes + 1)
        chunks = min(more.chunks, free // NAME_CHUNK + _LONGEST_NAME_CHUNKS)
        if size.first_shared and not self.has_tenants:
            rows = chunks = 0
        elif not size.first_shared and self.is_full(more):
            rows = rows if self.has_tenants else min(rows, max(self.named_rows - size.rows, 1))
            rows += self.shared_rows
        cells = self.cells[0] + min(more.cells, free // CELL_BYTES)
        return Room(size.rows + rows, size.name_chunks + chunks, cells if self.multiclass else 0)
