"""An index: finds a table's row by its 64-bit key. It is never stored, only rebuilt."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import prefetch
from stream_svm.features.tokens import scatter

ABSENT = -1


class Index(NamedTuple):
    """A hash table with linear probing, at most half full."""

    slots: NDArray[np.int32]
    """A row's number plus one, or 0."""
    keys: NDArray[np.uint64]
    """A view of the table's column of keys."""

    @classmethod
    def of(cls, records: Records, rows: Ints) -> "Index":
        """An index of these rows, by their field `key`. It has room for all of `records`."""
        assert len(records) > 1  # A column of one is contiguous, and would be compiled for anew.
        slots = np.zeros(2 << len(records).bit_length(), np.int32)
        index = cls(slots, records["key"].view(np.uint64))
        if len(rows):
            add_rows(index, rows)
        return index

    @compiled
    def _home(self, key: np.uint64) -> int:
        return scatter(key) & (len(self.slots) - 1)

    @compiled
    def _slot_of(self, key: np.uint64) -> np.uint64:
        """The slot that holds the key, or else the empty one where it belongs."""
        slot = np.uint64(self._home(key))
        while self.slots[slot] and self.keys[np.uint64(self.slots[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(self.slots) - 1)
        return slot

    @compiled
    def find(self, key: np.uint64) -> int:
        """The key's row, or ABSENT."""
        row: int = self.slots[self._slot_of(key)] - 1
        return row

    @compiled
    def add(self, row: int) -> None:
        """Enter a row whose key is set. It replaces any other row with that key."""
        self.slots[self._slot_of(self.keys[row])] = row + 1

    @compiled
    def remove(self, row: int) -> None:
        """Take a row out, before its key is overwritten. Later rows move back to close the gap."""
        gap, mask = np.int64(self._slot_of(self.keys[row])).item(), len(self.slots) - 1
        slot = (gap + 1) & mask
        while self.slots[slot]:
            home = self._home(self.keys[self.slots[slot] - 1])
            if (slot - home) & mask >= (slot - gap) & mask:
                self.slots[gap], gap = self.slots[slot], slot
            slot = (slot + 1) & mask
        self.slots[gap] = 0

    @compiled
    def prefetch_slot(self, key: np.uint64) -> None:
        """Start the first of `find`'s two reads from memory, without waiting for it."""
        prefetch(self.slots, self._home(key))

    @compiled
    def prefetch_key(self, key: np.uint64) -> None:
        """Start the second of those reads. Call `prefetch_slot` a little earlier."""
        prefetch(self.keys, self.slots[self._home(key)] - 1)


@entry_point
def add_rows(index: Index, rows: Ints) -> None:
    for row in rows:
        index.add(row)
