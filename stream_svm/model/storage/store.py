"""Owns a model's arrays: grows them, and copies them or their changed rows to and from bytes."""

import math

import numpy as np
from msgspec import Struct

from stream_svm.compiled.arrays import Records
from stream_svm.features.tokens import MAX_NAME_BYTES
from stream_svm.model.encoding.rows import index_rows
from stream_svm.model.reports.calibration import FIRST_CURVE
from stream_svm.model.storage.state import (
    CORE,
    DRIFT_BLOCKS,
    ENTRY,
    LANES,
    LEARNERS,
    MOMENTS,
    NAME_CHUNK,
    SHORTCUT,
    SHORTCUTS,
    SMALL,
    TOTALS,
    TRACKED,
    State,
)

_CACHE_LINE = 64
_STORED_AS = {"squared_gradients": "effort"}
_BY_ROW = (
    "entries",
    "moments",
    "sums",
    "weights",
    "squared_gradients",
    "hits",
    "added",
    "measured",
    "stepped",
)


class Arrays(Struct):
    """Little-endian bytes of the arrays, and for each set of marks, the rows they belong at."""

    rows: dict[str, bytes]
    data: dict[str, bytes]


def resized(array: Records, *shape: int) -> Records:
    """A copy whose first axes are as long as `shape`, padded with zeros.

    It starts on a cache line, so that a row of weights lies in one line and not two.
    """
    shape += array.shape[len(shape) :]
    size = math.prod(shape) * array.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    larger = np.ndarray(shape, array.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Store:
    """`state` is replaced whenever an array has to grow, so do not hold on to it."""

    def __init__(self, settings: Records) -> None:
        plain = bool(settings["lam"][0])
        core = np.zeros(1, CORE)
        core["rows"], core["mixture"], core["curve"] = 1, 1 / np.prod(LANES), FIRST_CURVE
        self.state = State(
            core=core,
            totals=np.zeros(1, TOTALS),
            class_counts=np.zeros(0),
            blocks=np.zeros(DRIFT_BLOCKS, np.uint8),
            entries=np.zeros(1, ENTRY),
            names=np.zeros((1, NAME_CHUNK), np.uint8),
            moments=np.zeros(1, MOMENTS),
            sums=np.zeros((1, 1, 2 if plain else 0)),
            weights=np.zeros((1, 1, 0 if plain else 2, LEARNERS), np.float32),
            squared_gradients=np.zeros(1, np.float32),
            settings=settings,
            slots=np.zeros(2, np.int32),
            shortcuts=resized(np.zeros(0, SHORTCUT), SHORTCUTS),
            hits=np.zeros(1, np.float32),
            pace=np.zeros(LEARNERS),
            added=np.zeros(1, np.bool_),
            spelled=np.zeros(1, np.bool_),
            measured=np.zeros(1, np.bool_),
            stepped=np.zeros(1, np.bool_),
        )

    @property
    def named_rows(self) -> int:
        """How many rows have a name, counting the bias."""
        return int(self.state.core["rows"][0])

    def rows_with(self, more: int) -> int:
        """How many rows are in use once `more` are added. The shared ones come all at once."""
        limit, shared = (int(self.state.settings[f][0]) for f in ("named_rows", "shared_rows"))
        return self.named_rows + more if self.named_rows + more < limit else limit + shared

    def make_room(self, rows: int, name_chunks: int) -> None:
        """Make room for that many more. Arrays at least double, up to the limit."""
        state = self.state
        if self.rows_with(rows) > len(state.entries):
            size = self.rows_with(max(rows, 2 * len(state.entries) - self.named_rows))
            grown = {name: resized(getattr(state, name), size) for name in _BY_ROW}
            state = state._replace(slots=np.zeros(2 << size.bit_length(), np.int32), **grown)
            index_rows(state, 1)
        needed = int(state.core["name_chunks"][0]) + name_chunks
        if needed > len(state.names):
            size = max(needed, 2 * len(state.names))
            names, spelled = resized(state.names, size), resized(state.spelled, size)
            state = state._replace(names=names, spelled=spelled)
        self.state = state

    def widen(self, classes: int) -> None:
        """Make room for that many classes."""
        state = self.state
        if classes > len(state.class_counts):
            outputs = classes if state.settings["multiclass"][0] else 1
            self.state = state._replace(
                class_counts=resized(state.class_counts, classes),
                sums=resized(state.sums, len(state.sums), outputs),
                weights=resized(state.weights, len(state.weights), outputs),
            )

    def renumber(self, numbers: list[int]) -> None:
        """Move class i to `numbers[i]`, or drop it if that is negative. Clear the other classes."""
        old = [i for i, number in enumerate(numbers) if number >= 0]
        for array in (self.state.class_counts[None], self.state.sums, self.state.weights):
            kept = array[:, old]
            array.fill(0)
            array[:, [numbers[i] for i in old]] = kept

    def name(self, row: int) -> str:
        entry = self.state.entries[row]
        letters = self.state.names[entry["chunk"] :].reshape(-1)[: entry["length"]]
        return readable_name(letters.tobytes(), int(entry["key"]))

    def dump(self, whole: bool) -> Arrays:
        """The small arrays, and of the others either every row in use or the marked ones."""
        state = self.state
        arrays = Arrays({}, {name: getattr(state, name).tobytes() for name in SMALL})
        for marks, names in TRACKED.items():
            rows = self._rows_in_use(marks) if whole else np.flatnonzero(getattr(state, marks))
            arrays.rows[marks] = rows.astype(np.uint32).tobytes()
            for name in names:
                arrays.data[_STORED_AS.get(name, name)] = (
                    getattr(state, name).take(rows, axis=0).tobytes()
                )
        return arrays

    def _rows_in_use(self, marks: str) -> Records:
        if marks == "measured":
            return np.flatnonzero(self.state.moments["count"])
        if marks == "spelled":
            return np.arange(self.state.core["name_chunks"][0])
        return np.arange(self.named_rows if marks == "added" else self.rows_with(0))

    def clear_marks(self) -> None:
        for marks in TRACKED:
            getattr(self.state, marks).fill(False)

    def load(self, arrays: Arrays) -> None:
        """Overwrite with what `dump` gave. Widen first."""
        known = self.named_rows
        core = np.frombuffer(arrays.data["core"], CORE)[0]
        chunks = core["name_chunks"] - self.state.core["name_chunks"][0]
        self.make_room(int(core["rows"]) - known, int(chunks))
        for name in SMALL:
            array = getattr(self.state, name)
            array[:] = np.frombuffer(arrays.data[name], array.dtype).reshape(array.shape)
        for marks, names in TRACKED.items():
            rows = np.frombuffer(arrays.rows[marks], np.uint32)
            for name in names:
                array = getattr(self.state, name)
                values = np.frombuffer(arrays.data[_STORED_AS.get(name, name)], array.dtype)
                array[rows] = values.reshape(len(rows), *array.shape[1:])
        index_rows(self.state, known)


def readable_name(letters: bytes, key: int) -> str:
    """A name that was cut short ends in its key, which keeps it apart from others like it."""
    name = letters.decode(errors="ignore")
    return name if len(letters) < MAX_NAME_BYTES else f"{name}…{key:016x}"
