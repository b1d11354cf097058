"""A table that grows, sheds its dead rows, and knows what changed since the last commit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Ints
from stream_svm.join.keys import Keys
from stream_svm.join.store import Rows, empty_store, load

Payloads = NDArray[np.object_]
"""A bytes object for each row: an example's memo and packed features, otherwise empty.

As objects they are never moved, are freed one by one, and are shared with a snapshot in flight.
"""

NO_KEYS: Keys = np.empty((0, 2), np.uint64)
_NO_ROOM, _NO_PAYLOADS = empty_store(0), np.empty(0, object)
_SPARE_ROWS = 4096


class Excerpt(NamedTuple):
    """Keys removed, then rows added: `rows[places]`. Nothing the table does later alters it."""

    removed: Keys
    rows: Rows
    places: Ints
    payloads: Payloads
    """One for each of `places`."""


class Table:
    """Compiled code changes `store` between a call of `reserve` and one of `settle`."""

    def __init__(self) -> None:
        self.store, self.payloads = _NO_ROOM, _NO_PAYLOADS
        self._committed = 0
        """Rows from this place on go into the next delta."""
        self._shown = 0
        """Rows before this place are in a delta or a snapshot, so their removal must be told."""
        self._removed: list[Keys] = []

    def __len__(self) -> int:
        return int(self.store.marks["size"][0])

    @property
    def end(self) -> int:
        """The place of the next row. Places hold until the next `reserve`."""
        return int(self.store.marks["end"][0])

    @property
    def changed(self) -> bool:
        return bool(self._removed) or self.end > self._committed

    def living(self, start: int = 0) -> Ints:
        return start + self.store.alive[start : self.end].nonzero()[0]

    def reserve(self, count: int) -> None:
        """Makes room for more rows, by moving the living into arrays half as large again."""
        if self.end + count <= len(self.payloads):
            return
        rows, payloads, places = self.store.rows, self.payloads, self.living()
        size = len(places)
        capacity = size + size // 2 + count + _SPARE_ROWS
        self.store, self.payloads = empty_store(capacity), np.empty(capacity, object)
        rows.take(places, out=self.store.rows[:size], mode="clip")  # "clip" needs no buffer.
        payloads.take(places, out=self.payloads[:size], mode="clip")
        self.payloads[size:] = b""
        load(self.store, NO_KEYS, size)
        self._committed, self._shown = places.searchsorted([self._committed, self._shown]).tolist()

    def settle(self) -> None:
        """Frees the payloads of the rows just removed, and notes their keys for the next delta."""
        deaths = self.store.marks["deaths"]
        if not deaths[0]:
            return
        dead = self.store.deaths[: deaths[0]]
        deaths[0] = 0
        self.payloads[dead] = b""
        rows = self.store.rows.take(dead[dead < self._shown])
        if len(rows):
            self._removed.append(np.column_stack([rows["low"], rows["high"]]))

    def remove(self, places: Ints) -> None:
        rows = self.store.rows.take(places)
        load(self.store, np.column_stack([rows["low"], rows["high"]]), 0)
        self.settle()

    def apply(self, removed: Keys, rows: Rows, payloads: Payloads) -> None:
        """Repeats changes that are stored already, so the next delta leaves them out."""
        self.reserve(len(rows))
        new = slice(self.end, self.end + len(rows))
        self.store.rows[new], self.payloads[new] = rows, payloads
        load(self.store, removed, len(rows))
        self.settle()
        self.forget_changes()

    def whole(self) -> Excerpt:
        self._shown = self.end
        return self._excerpt(NO_KEYS, 0)

    def take_changes(self) -> Excerpt:
        changes = self._excerpt(np.concatenate([NO_KEYS, *self._removed]), self._committed)
        self.forget_changes()
        return changes

    def forget_changes(self) -> None:
        self._committed = self._shown = self.end
        self._removed = []

    def _excerpt(self, removed: Keys, start: int) -> Excerpt:
        places = self.living(start)
        return Excerpt(removed, self.store.rows, places, self.payloads[places])
