"""Owns a model's arrays: grows them, and copies them or their changed rows to and from sections."""

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.features.tokens import MAX_NAME_BYTES
from stream_svm.model.encoding.rows import index_rows
from stream_svm.model.learners.interface import learner_for
from stream_svm.model.storage.layout import WHOLE, ArraySpec, resized
from stream_svm.model.storage.sections import Sections, from_sections, to_sections
from stream_svm.model.storage.state import SPECS, State
from stream_svm.model.storage.versions import Unknown

_STORED = {name: spec.stored for name, spec in SPECS.items() if spec.stored}
_MARKS = [marks for marks in dict.fromkeys(_STORED.values()) if marks != WHOLE]
_TYPES = {name: np.dtype(SPECS[name].type) for name in _STORED}
_TYPES |= dict.fromkeys(_MARKS, np.dtype(np.uint32))
"""Marks are stored as the numbers of the rows that they mark."""


class Store:
    """`state` is replaced whenever an array has to grow, so do not hold on to it."""

    def __init__(self, settings: Records) -> None:
        self.learner = learner_for(settings)
        self._axes = {"rows": 1, "chunks": 1, "outputs": 1} | self.learner.AXES
        self.state = State._make(
            resized(np.zeros([0] * len(spec.shape), spec.type), *self._shape(spec))
            for spec in SPECS.values()
        )
        self.state.settings[:] = settings

    def _shape(self, spec: ArraySpec) -> list[int]:
        return [self._axes.get(axis, 0) if isinstance(axis, str) else axis for axis in spec.shape]

    def grow(self, axis: str, size: int) -> None:
        """Make an axis at least that long, in every array that has it."""
        if size > self._axes.get(axis, 0):
            self._axes[axis] = size
            grown = {
                name: resized(getattr(self.state, name), *self._shape(spec))
                for name, spec in SPECS.items()
                if axis in spec.shape
            }
            self.state = self.state._replace(**grown)

    @property
    def table(self) -> Records:
        return self.learner.table(self.state)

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
        if self.rows_with(rows) > self._axes["rows"]:
            size = self.rows_with(max(rows, 2 * self._axes["rows"] - self.named_rows))
            self.grow("rows", size)
            self.state = self.state._replace(slots=np.zeros(2 << size.bit_length(), np.int32))
            index_rows(self.state, 1)
        needed = int(self.state.core["name_chunks"][0]) + name_chunks
        if needed > self._axes["chunks"]:
            self.grow("chunks", max(needed, 2 * self._axes["chunks"]))

    def widen(self, classes: int) -> None:
        """Make room for that many classes."""
        self.grow("classes", classes)
        self.grow("outputs", classes if self.state.settings["multiclass"][0] else 1)

    def renumber(self, numbers: list[int]) -> None:
        """Move class i to `numbers[i]`, or drop it if that is negative. Clear the other classes."""
        old = [i for i, number in enumerate(numbers) if number >= 0]
        for array in (self.state.class_counts[None], self.table):
            kept = array[:, old]
            array.fill(0)
            array[:, [numbers[i] for i in old]] = kept

    def name(self, row: int) -> str:
        entry = self.state.entries[row]
        letters = self.state.names[entry["chunk"] :].reshape(-1)[: entry["length"]]
        return readable_name(letters.tobytes(), int(entry["key"]))

    def dump(self, whole: bool) -> Sections:
        """The WHOLE arrays, and of the others either every row in use or the marked ones."""
        state, arrays = self.state, {}
        for marks in _MARKS:
            rows = self._rows_in_use(marks) if whole else np.flatnonzero(getattr(state, marks))
            arrays[marks] = rows.astype(np.uint32)
        for name, marks in _STORED.items():
            array = getattr(state, name)
            arrays[name] = array if marks == WHOLE else array.take(arrays[marks], axis=0)
        return to_sections(arrays)

    def _rows_in_use(self, marks: str) -> Records:
        if marks == "measured":
            return np.flatnonzero(self.state.moments["count"])
        if marks == "counted":
            return np.flatnonzero(self.state.bins["key"])
        chunks = self.state.core["name_chunks"][0]
        used = {"spelled": chunks, "added": self.named_rows, "stepped": self.rows_with(0)}
        used["ranked"] = self.state.quantile["size"][0]
        return np.arange(used.get(marks, len(getattr(self.state, marks))))

    def clear_marks(self) -> None:
        for marks in _MARKS:
            getattr(self.state, marks).fill(False)

    def load(self, sections: Sections) -> None:
        """Overwrite with what `dump` gave, and leave as it is what that lacks. Widen first."""
        arrays, known = from_sections(sections, _TYPES), self.named_rows
        core = arrays.get("core", self.state.core)[0]
        chunks = core["name_chunks"] - self.state.core["name_chunks"][0]
        self.make_room(int(core["rows"]) - known, int(chunks))
        for name, marks in _STORED.items():
            if name in arrays:
                self._put(name, arrays[name], None if marks == WHOLE else arrays[marks])
        index_rows(self.state, known)

    def _put(self, name: str, values: Records, rows: Records | None) -> None:
        """Write `values` at `rows`, or from the start. An axis that is too short grows."""
        axes, places = SPECS[name].shape, tuple(map(slice, values.shape))
        sizes = values.shape if rows is None else (int(rows.max()) + 1, *values.shape[1:])
        for axis, size in zip(axes, sizes, strict=True):
            if isinstance(axis, str):
                self.grow(axis, size)
            elif size > axis:
                raise Unknown(f"the section {name!r} in the shape {values.shape}")
        getattr(self.state, name)[places if rows is None else (rows, *places[1:])] = values


def readable_name(letters: bytes, key: int) -> str:
    """A name that was cut short ends in its key, which keeps it apart from others like it."""
    name = letters.decode(errors="ignore")
    return name if len(letters) < MAX_NAME_BYTES else f"{name}…{key:016x}"
