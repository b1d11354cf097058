"""Owns a model's arrays: grows them, and copies them or their changed rows to and from sections."""

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.encoding.rows import index_rows
from stream_svm.model.learners.interface import learner_for
from stream_svm.model.storage import weights
from stream_svm.model.storage.cells import cells_of, count_cells, lay_cells
from stream_svm.model.storage.layout import WHOLE, ArraySpec, allocated, opaque, resized
from stream_svm.model.storage.names import readable_name
from stream_svm.model.storage.room import Room, room_for
from stream_svm.model.storage.sections import Sections, from_sections, to_sections
from stream_svm.model.storage.state import BIAS_ROW, FIRST_FREE_CELL, SPECS, TABLED_ROWS, State
from stream_svm.model.storage.versions import Unknown
from stream_svm.model.storage.weights import Layout

ROW_MARKS = ("added", "spelled", "measured", "stepped")
"""The marks of what learning an example again would change in the same way."""
_STORED = {name: spec.stored for name, spec in SPECS.items() if spec.stored}
_MARKS = [marks for marks in dict.fromkeys(_STORED.values()) if marks != WHOLE]
_TYPES = {name: np.dtype(SPECS[name].type) for name in (*_STORED, "sums", "weights")}
_TYPES |= dict.fromkeys(_MARKS, np.dtype(np.uint32)) | weights.TYPES
"""Marks are stored as the numbers of the rows that they mark."""


class Store:
    """`state` is replaced whenever an array has to grow, so do not hold on to it."""

    def __init__(self, settings: Records) -> None:
        self.learner = learner_for(settings)
        self._multiclass = bool(settings["multiclass"][0])
        self._axes = {
            "rows": 1,
            "tabled": 1,
            "chunks": 1,
            "cells": FIRST_FREE_CELL if self._multiclass else 1,
        }
        self._axes |= {"chained": int(self._multiclass), "owned": int(settings["per"][0])}
        self._axes[self.learner.ARRAY] = 2
        self.state = State._make(
            allocated(np.dtype(spec.type), self._shape(spec)) for spec in SPECS.values()
        )
        opaque(self.state.settings)[:], self.state.cells[:] = opaque(settings), FIRST_FREE_CELL

    def _shape(self, spec: ArraySpec) -> list[int]:
        return [self._axes.get(axis, 0) if isinstance(axis, str) else axis for axis in spec.shape]

    def grow(self, axis: str, size: int) -> None:
        """Make an axis at least that long, in every array that has it."""
        if size <= self._axes.get(axis, 0):
            return
        self._axes[axis] = size
        arrays = list(self.state)
        for i, spec in enumerate(SPECS.values()):
            if axis in spec.shape:  # One at a time, so that only one array is held twice.
                arrays[i] = resized(arrays[i], *self._shape(spec))
                self.state = State._make(arrays)
        if axis == "rows":
            self.state = self.state._replace(slots=np.zeros(2 << size.bit_length(), np.int32))
            index_rows(self.state, 1)
            self.grow("tabled", min(size, TABLED_ROWS))
            self.grow("cells", 0 if self._multiclass else size)

    @property
    def table(self) -> Records:
        return self.learner.table(self.state)

    @property
    def rows(self) -> int:
        """How many are in use: the named ones, then the shared ones, then tenants' later ones."""
        return int(self.state.core["rows"][0])

    @property
    def shared(self) -> range:
        """The rows that features share by their hash. There are none until the model is full."""
        first, count = self.state.core["first_shared"][0], self.state.core["shared_rows"][0]
        return range(first, first + count)

    @property
    def named_rows(self) -> int:
        """How many rows come before the shared ones, counting the bias."""
        return self.shared.start or self.rows

    def rows_with_names(self) -> Ints:
        rows: Ints = np.r_[: self.shared.start, self.shared.stop : self.rows]
        return rows

    def make_room(self, more: Room) -> None:
        """Make room for that much more. An axis that grows at least doubles, up to the bound."""
        axes = ("rows", "chunks", "cells")
        needed = room_for(self.state, more)
        for i, axis in enumerate(axes):
            if needed[i] > self._axes[axis]:
                ample = more._replace(**{axis: max(more[i], self._axes[axis])})
                self.grow(axis, room_for(self.state, ample)[i])

    def widen(self, classes: int) -> None:
        """Make room for that many classes."""
        self.grow("classes", classes)
        if self._multiclass:
            bias = np.arange(1, 1 + max(classes, 1))
            self.grow("outputs", len(bias))
            self.state.cell_table[BIAS_ROW, : len(bias)] = bias
            self.state.links["output"][bias, 0] = bias - 1

    def renumber(self, numbers: list[int]) -> None:
        """Move class i to `numbers[i]`, or drop it if that is negative. Clear the other classes."""
        state, new = self.state, np.full(max(len(self.state.class_counts), 1), -1)
        new[: len(numbers)] = numbers
        old = np.flatnonzero(new >= 0)
        counts = state.class_counts[old]
        state.class_counts.fill(0)
        state.class_counts[new[old]] = counts

        cells, array = cells_of(state, np.arange(self.rows)), getattr(state, self.learner.ARRAY)
        kept = new[cells.outputs] >= 0
        values = array[cells.numbers[kept]]
        array[: state.cells[0]] = state.chains[:] = state.cell_table[:] = 0
        state.cells[0] = FIRST_FREE_CELL
        self.widen(len(state.class_counts))
        self.put_weights(cells.places[kept], new[cells.outputs[kept]], values)

    def name(self, row: int) -> str:
        entry = self.state.entries[row]
        letters = self.state.names[entry["chunk"] :].reshape(-1)[: entry["length"]]
        return readable_name(letters.tobytes(), int(entry["key"]))

    def dump(self, whole: bool, but: tuple[str, ...] = ()) -> Sections:
        """The WHOLE arrays, and of the others either every row in use or the marked ones."""
        rows = self.rows_in_use() if whole else self._marked()
        return to_sections(
            self.arrays(rows | {marks: rows[marks][:0] for marks in but}), copy=False
        )

    def arrays(self, rows: dict[str, Ints]) -> dict[str, Records]:
        """A copy of what is stored for these rows, by the name of their marks."""
        state, arrays = self.state, {marks: at.astype(np.uint32) for marks, at in rows.items()}
        for name, marks in _STORED.items():
            array = getattr(state, name)
            if marks == WHOLE:
                arrays[name] = opaque(array).copy().view(array.dtype)
            else:
                arrays[name] = array.take(rows[marks], axis=0)
        cells = cells_of(state, rows["stepped"])
        arrays[self.learner.ARRAY] = getattr(state, self.learner.ARRAY).take(cells.numbers, axis=0)
        return arrays | (Layout.of(cells).arrays(len(cells.rows)) if self._multiclass else {})

    def _marked(self) -> dict[str, Ints]:
        return {marks: getattr(self.state, marks).ravel().nonzero()[0] for marks in _MARKS}

    def marked_bytes(self) -> int:
        """About how many bytes the rows under ROW_MARKS would take in a delta."""
        state = self.state
        cells = count_cells(state, np.flatnonzero(state.stepped))
        numbers = np.count_nonzero(state.measured)
        return int(cells * self.table[0].nbytes + numbers * state.moments.itemsize)

    def rows_in_use(self) -> dict[str, Ints]:
        state = self.state
        rows = {marks: np.arange(len(getattr(state, marks))) for marks in _MARKS}
        return rows | {
            "added": self.rows_with_names(),
            "spelled": np.arange(state.core["name_chunks"][0]),
            "measured": np.flatnonzero(state.moments["count"][: self.rows]),
            "stepped": np.arange(self.rows),
            "tallied": np.flatnonzero(state.tenants["rows"][: self.rows]),
            "counted": np.flatnonzero(state.bins["key"]),
            "ranked": np.arange(state.quantile["size"][0]),
        }

    def clear_marks(self) -> None:
        for marks in _MARKS:
            getattr(self.state, marks).fill(False)

    def load(self, sections: Sections) -> None:
        """Overwrite with what `dump` gave, and leave as it is what that lacks. Widen first."""
        self.put(from_sections(sections, _TYPES))

    def check_size(self, sections: Sections) -> None:
        """After a journal is learned again, later deltas' row numbers must mean the same here."""
        theirs = from_sections({"core": sections["core"]}, _TYPES)["core"]
        if any(theirs[size] != self.state.core[size] for size in ("rows", "name_chunks")):
            raise ValueError(
                "its examples give other features here than where they were learned. Read it "
                "with the same versions of stream-svm and Python"
            )

    def put(self, arrays: dict[str, Records]) -> None:
        core, known = self._with_shared_rows(arrays.get("core", self.state.core)), self.rows
        for axis, size in ("rows", core["rows"][0]), ("chunks", core["name_chunks"][0]):
            self._reach(axis, int(size))
        arrays = arrays | {"core": core}
        for name, marks in _STORED.items():
            if name in arrays:
                self._put(name, arrays[name], None if marks == WHOLE else arrays[marks])
        if self.learner.ARRAY in arrays:
            values, rows = arrays[self.learner.ARRAY], arrays["stepped"].astype(np.int64)
            if values.ndim > len(SPECS[self.learner.ARRAY].shape):
                layout = Layout.of_table(values)
                values = values[layout]
            else:
                layout = Layout.read(len(rows), arrays.get("widths"), arrays.get("outputs"))
            self.put_weights(rows[layout.places], layout.outputs, values)
        if self.rows > known:
            index_rows(self.state, known)

    def _with_shared_rows(self, core: Records) -> Records:
        """Earlier models did not count their shared rows, which came after `--max-features`."""
        settings = self.state.settings
        if not core["first_shared"][0] and core["rows"][0] >= settings["named_rows"][0]:
            core = core.copy()
            core["first_shared"], core["shared_rows"] = core["rows"], settings["shared_rows"]
            core["rows"] += core["shared_rows"]
        return core

    def _reach(self, axis: str, size: int) -> None:
        """Grow with some to spare, since a follower's next delta will want a little more."""
        if size > self._axes[axis]:
            self.grow(axis, max(size, self._axes[axis] * 3 // 2))

    def put_weights(self, rows: Ints, outputs: Records, values: Records) -> Ints:
        """Write a value for each row and output, whatever the bound. Return their cells."""
        cells = rows
        if self._multiclass:
            if len(rows) != len(outputs) or (outputs >= self.state.settings["outputs"][0]).any():
                raise ValueError("its weights do not fit its classes")
            self._reach("cells", int(self.state.cells[0]) + len(rows))
            cells, found = np.empty_like(rows), np.empty(MAX_CLASSES, np.int64)
            lay_cells(self.state, rows, outputs.astype(np.int64), cells, found)
        getattr(self.state, self.learner.ARRAY)[cells] = values
        return cells

    def _put(self, name: str, values: Records, rows: Records | None) -> None:
        """Write `values` at `rows`, or from the start. An axis that is too short grows."""
        places = tuple(map(slice, values.shape))
        sizes = values.shape if rows is None else (int(rows[rows.argmax()]) + 1, *values.shape[1:])
        for axis, size in zip(SPECS[name].shape, sizes, strict=True):
            if isinstance(axis, str):
                self.grow(axis, size)
            elif size > axis:
                raise Unknown(f"the section {name!r} in the shape {values.shape}")
        array = getattr(self.state, name)
        if array.dtype == values.dtype:
            array, values = opaque(array), opaque(values)
        array[places if rows is None else (rows, *places[1:])] = values
