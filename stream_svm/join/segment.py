"""A segment: a run of rows in memory, and the changes made meanwhile to earlier rows."""

import mmap
import secrets

import numpy as np
from numpy.typing import DTypeLike

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.jit import entry_point
from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.keys import Keys
from stream_svm.join.rows import ROW, Rows
from stream_svm.model.storage.index import ABSENT, Index, add_rows
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import opaque

_PLACE = record(key=np.uint64(0), start=0)
"""A row's salted key, and where its payload starts."""
_SPARE_ROWS, _SPARE_BYTES = 4096, 1 << 20
_BYTES_PER_CHANGE = ROW.itemsize + 130


class Segment:
    def __init__(self, first: int, rows: int = 0, data_bytes: int = 0) -> None:
        self.first = self.end = first
        """The number of its first row, and of the next to be appended."""
        self.changes: dict[int, bytes] = {}
        """The latest version of each row before `first` that has changed."""
        self._salt = np.uint64(secrets.randbits(64))
        """Keeps chosen ids from colliding in the index. No result depends on the salt."""
        self._rows, self._places = _mapped(rows, ROW), _mapped(rows + 2, _PLACE)
        self._data, self._used = _mapped(data_bytes, np.uint8), 0
        self._by_key = Index.of(self._places, np.arange(0))

    def successor(self) -> "Segment":
        """The next segment, allocated at about this one's size so that it need not grow."""
        return Segment(self.end, (self.end - self.first) * 9 // 8, self._used * 9 // 8)

    def bytes_from(self, oldest: int) -> int:
        """The size of what is still needed, if rows before `oldest` are not."""
        at = min(max(oldest, self.first), self.end) - self.first
        rows = self.end - self.first - at
        data = self._used - int(self._places["start"][at]) if rows else 0
        return rows * ROW.itemsize + data + len(self.changes) * _BYTES_PER_CHANGE

    def find(self, keys: Keys) -> Ints:
        """The number of each key's latest row here, alive or not, or ABSENT."""
        numbers = np.empty(len(keys), np.int64)
        _find(self._by_key, self._rows, keys, self._salt, self.first, numbers)
        return numbers

    def read(self, numbers: Ints) -> Records:
        return self._rows.take(numbers - self.first)

    def payloads(self, numbers: Ints) -> ByteStrings:
        at = numbers - self.first
        return ByteStrings(
            self._data, self._places["start"][at], self._rows["size"][at].astype(int)
        )

    def update(self, numbers: Ints, rows: Records) -> None:
        own = numbers >= self.first
        opaque(self._rows)[numbers[own] - self.first] = opaque(rows)[own]
        self.changes.update(zip(numbers[~own].tolist(), opaque(rows)[~own].tolist(), strict=True))

    def apply_changes(self, numbers: Ints, rows: Records) -> None:
        """Apply the changes to earlier rows. `numbers` are those of the first of `rows`."""
        for i, change in enumerate(map(self.changes.get, numbers.tolist()) if self.changes else ()):
            if change:
                opaque(rows)[i] = change

    def append(self, new: Rows, oldest: int) -> None:
        """Rows before `oldest` are let go whenever the arrays are full."""
        sizes, count = new.payloads.sizes, len(new.rows)
        if not count:
            return
        size = int(sizes.sum())
        if self.end - self.first + count > len(self._rows) or self._used + size > len(self._data):
            self._compact(oldest, count, size)
        at = np.arange(count) + (self.end - self.first)
        opaque(self._rows)[at] = opaque(new.rows)
        self._places["key"][at] = new.rows["key"] ^ self._salt
        self._places["start"][at] = self._used + sizes.cumsum() - sizes
        new.payloads.copy_to(self._data, self._used)
        self.end, self._used = self.end + count, self._used + size
        add_rows(self._by_key, at)

    def _compact(self, oldest: int, more_rows: int, more_bytes: int) -> None:
        """Move what is still needed into new arrays, half as large again."""
        kept = slice(min(max(oldest, self.first), self.end) - self.first, self.end - self.first)
        rows, places = self._rows[kept], self._places[kept]
        start = int(places["start"][0]) if len(rows) else self._used
        data = self._data[start : self._used]
        capacity = len(rows) * 3 // 2 + more_rows + _SPARE_ROWS
        self._rows, self._places = np.empty(capacity, ROW), np.empty(capacity, _PLACE)
        self._data = np.empty(len(data) * 3 // 2 + more_bytes + _SPARE_BYTES, np.uint8)
        opaque(self._rows)[: len(rows)], self._data[: len(data)] = opaque(rows), data
        opaque(self._places)[: len(rows)] = opaque(places)
        self._places["start"][: len(rows)] -= start
        self.first, self._used = self.first + kept.start, len(data)
        self._by_key = Index.of(self._places, np.arange(len(rows)))


def _mapped(count: int, dtype: DTypeLike) -> Records:
    """A zeroed array in mapped memory, which, unlike the allocator's, returns to the system."""
    memory = mmap.mmap(-1, count * np.dtype(dtype).itemsize + 1, access=mmap.ACCESS_COPY)
    return np.frombuffer(memory, dtype, count)


@entry_point
def _find(by_key: Index, rows: Records, keys: Keys, salt: np.uint64, first: int, out: Ints) -> None:
    for i in range(len(keys)):
        by_key.prefetch_slot(keys[i, 0] ^ salt)
    for i in range(len(keys)):
        at = by_key.find(keys[i, 0] ^ salt)
        out[i] = first + at if at != ABSENT and rows[at].key_high == keys[i, 1] else ABSENT
