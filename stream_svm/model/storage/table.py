"""A table: an array of rows that knows which of them changed since the last commit."""

import math
from ctypes import addressof, c_char
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.model.storage.sections import Arrays, Type, Unknown, with_defaults

UNUSED, CLEAN, DIRTY = range(3)
ROW_NUMBER = np.dtype(np.uint32)
_CACHE_LINE = 64


class Table(NamedTuple):
    """Read `rows` freely. Write through the methods, so that no delta misses a row."""

    rows: Records
    status: Bytes
    """For each row: UNUSED, CLEAN or DIRTY."""

    @classmethod
    def of(cls, dtype: DTypeLike, *shape: int) -> "Table":
        return cls(allocated(dtype, *shape), np.zeros(shape[0], np.uint8))

    @compiled
    def edit(self, row: Any) -> Any:
        """A record, to be changed in place."""
        self.status[row] = DIRTY
        return self.rows[row]

    @compiled
    def mark_dirty(self, row: Any) -> None:
        """Call it before changing `rows` directly, as for a row that is not a record."""
        self.status[row] = DIRTY

    @compiled
    def put(self, row: Any, value: Any) -> None:
        """Overwrite a row. From Python, `row` may be several."""
        self.status[row] = DIRTY
        self.rows[row] = value

    def grown(self, *shape: int) -> "Table":
        """A copy whose first axes are that long."""
        return Table(resized(self.rows, *shape), resized(self.status, shape[0]))

    def stored_rows(self, whole: bool) -> Ints:
        """The rows that a snapshot holds, or those that the next delta does."""
        return np.flatnonzero(self.status != UNUSED if whole else self.status == DIRTY)

    def types(self, name: str) -> dict[str, Type]:
        return {name: self.rows.dtype, f"{name}_rows": ROW_NUMBER}

    def dump(self, name: str, whole: bool) -> Arrays:
        """The rows and their numbers. A run of rows is a view, which spares a large copy."""
        at = self.stored_rows(whole)
        is_run = len(at) and at[-1] - at[0] == len(at) - 1
        rows = self.rows[at[0] : at[-1] + 1] if is_run else self.rows.take(at, axis=0)
        return {name: rows, f"{name}_rows": at.astype(ROW_NUMBER)} if rows.size else {}

    def load(self, name: str, arrays: Arrays) -> None:
        at = arrays[f"{name}_rows"]
        opaque(self.rows)[at], self.status[at] = opaque(arrays[name]), CLEAN

    def mark_clean(self) -> None:
        np.minimum(self.status, CLEAN, out=self.status)


class StoredByRow(Protocol):
    """A table, or something that is stored as one is."""

    def types(self, name: str) -> dict[str, Type]: ...
    def dump(self, name: str, whole: bool) -> Arrays: ...
    def load(self, name: str, arrays: Arrays) -> None: ...
    def mark_clean(self) -> None: ...


class Stored(dict[str, Records | StoredByRow]):
    """What a part of the model stores, by name. A plain array goes whole into every delta."""

    def types(self) -> dict[str, Type]:
        types: dict[str, Type] = {}
        for name, item in self.items():
            types |= {name: item.dtype} if isinstance(item, np.ndarray) else item.types(name)
        return types

    def dump(self, whole: bool) -> Arrays:
        """These may be views, so encode them before the model next changes."""
        arrays: Arrays = {}
        for name, item in self.items():
            arrays |= {name: item} if isinstance(item, np.ndarray) else item.dump(name, whole)
        return arrays

    def load(self, arrays: Arrays) -> None:
        """Overwrite with what `dump` gave, for which there must be room. The rest stays."""
        for name, item in self.items():
            if name not in arrays:
                continue
            if isinstance(item, np.ndarray):
                if len(arrays[name]) > len(item):
                    raise Unknown(f"the section {name!r} in the shape {arrays[name].shape}")
                opaque(item)[: len(arrays[name])] = opaque(arrays[name])
            else:
                item.load(name, arrays)

    def mark_clean(self) -> None:
        for item in self.values():
            if not isinstance(item, np.ndarray):
                item.mark_clean()


def allocated(dtype: DTypeLike, *shape: int) -> Records:
    """An array of defaults. It starts on a cache line, so that a row of weights fills just one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -addressof(c_char.from_buffer(memory.data)) % _CACHE_LINE
    return with_defaults(np.ndarray(shape, dtype, memory, start))


def resized(array: Records, *shape: int) -> Records:
    """A copy whose first axes are as long as `shape`, padded with defaults."""
    larger = allocated(array.dtype, *shape, *array.shape[len(shape) :])
    opaque(larger)[tuple(map(slice, array.shape))] = opaque(array)
    return larger


def opaque(array: Records) -> Records:
    """A view of records without their fields, which numpy would copy one at a time."""
    return array.view(f"V{array.itemsize}") if array.dtype.names else array
