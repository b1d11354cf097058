"""The weights of a multiclass model, with the same methods as weights.py has for a binary one.

A step touches only a few classes, so a row has cells just for the classes that it has been
stepped on. The bias has one for every class: cells 1 to MAX_CLASSES.

The first DIRECT_ROWS rows, among which are the common features, find their cells in a matrix.
Later ones keep theirs in a linked list, which is slower and takes no room for the cells that a
row lacks.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import Vector, above, equal, load, store, total
from stream_svm.model.budget import CELL_BYTES, Budget, Room
from stream_svm.model.storage.sections import Arrays, Type, record
from stream_svm.model.storage.table import CLEAN, ROW_NUMBER, Table, resized
from stream_svm.model.svm.weights import (
    BIAS_ROW,
    Cells,
    Rates,
    Scratch,
    SparseVector,
    U,
    V,
    add_to_cell,
    this_thread,
)

DIRECT_ROWS = 1 << 16
NO_CELL = 0
"""Its weights stay zero, and it ends a list."""
_LINK = record(next=np.int32(0), output=np.uint8(0))


class MulticlassWeights(NamedTuple):
    sums: Records
    """[cell, V or U], and then [learner] for the ensemble."""
    links: Records
    """[cell]: its output, and the next cell in its row's list."""
    direct: NDArray[np.uint32]
    """[row, output]: the cells of the first DIRECT_ROWS rows."""
    heads: Table
    """[row]: the first cell in its list. A row is dirty here when any of its cells is."""
    budget: Budget

    @classmethod
    def of(cls, sums: Records, budget: Budget) -> "MulticlassWeights":
        """With no room yet. `sums` is empty, and gives a cell's type and shape."""
        direct = np.zeros((0, 0), np.uint32)
        return cls(sums, np.zeros(0, _LINK), direct, Table.of(np.int32, 0), budget)

    @compiled
    def dot(self, x: SparseVector, sums: Floats) -> None:
        """Set `sums[output]` to v·x and u·x."""
        all_direct, outputs = self.budget.size[0].rows <= DIRECT_ROWS, self.direct.shape[1]
        for output in range(outputs):
            v = u = load(0.0)
            for term in x[: len(x) * all_direct]:
                cell = self.sums[self.direct[term.row, np.uint64(output)]]
                v, u = v + load(cell[V]) * term.value, u + load(cell[U]) * term.value
            store(sums[output], V, v)
            store(sums[output], U, u)
        if all_direct:
            return
        for term in x:  # The same sums in the same order, a row at a time.
            for output in range(outputs if term.row < DIRECT_ROWS else 0):
                _add_product(sums[output], self.sums[self.direct[term.row, output]], term.value)
            number = np.uint32(self.heads.rows[term.row])
            while number != NO_CELL:
                _add_product(sums[self.links[number].output], self.sums[number], term.value)
                number = np.uint32(self.links[number].next)

    @compiled
    def bias(self, output: int) -> tuple[Any, Any]:
        return self.sums[1 + output, V], self.sums[1 + output, U]

    @compiled
    def add(
        self,
        x: SparseVector,
        label: int,
        rival: Vector,
        length: Vector,
        rates: Rates,
        age: float,
        scratch: Scratch,
    ) -> None:
        """vⱼ ← vⱼ + length·rateⱼ·xⱼ for the label, and the opposite for each learner's rival."""
        outputs, count = self.direct.shape[1], 0
        for i in range(outputs):
            output = (label + 1 + i) % outputs  # The label comes last.
            signed = length * (equal(label, output) - equal(rival, output))
            if total(above(signed, 0.0) + above(0.0, signed)):
                store(scratch.lengths, output, signed)
                scratch.moved[count], count = output, count + 1
        for term in x[: len(x) if count else 0]:
            self._open_cells(term.row, scratch.moved[:count], scratch.cells)
            self.heads.mark_dirty(term.row)
            rate = rates.of(term)
            for output in scratch.moved[:count]:
                at = np.uint64(output)
                if scratch.cells[at] != NO_CELL:
                    change = load(scratch.lengths[at]) * rate * term.value
                    add_to_cell(self.sums[np.uint64(scratch.cells[at])], change, age)

    @compiled
    def add_to_bias(self, label: int, rival: Vector, length: Vector, age: Vector) -> None:
        self.heads.mark_dirty(BIAS_ROW)
        for output in range(self.direct.shape[1]):
            sign = equal(label, output) - equal(rival, output)
            add_to_cell(self.sums[1 + output], length * sign, age)

    @compiled
    def cell_to_edit(self, row: int, output: int, scratch: Scratch) -> int:
        """The number of a cell that the caller is about to change in `sums`, or -1 if none fits."""
        self.heads.mark_dirty(row)
        self._find_cells(row, scratch.cells)
        return int(scratch.cells[output] or self._new_cell(row, output) or -1)

    @compiled
    def _find_cells(self, row: int, cells: Ints) -> None:
        """Set `cells[output]` for every output."""
        for output in range(self.direct.shape[1]):
            cells[output] = self.direct[row, output] if row < DIRECT_ROWS else NO_CELL
        cell = np.uint32(self.heads.rows[row])
        while cell != NO_CELL:
            cells[self.links[cell].output] = cell
            cell = np.uint32(self.links[cell].next)

    @compiled
    def _open_cells(self, row: int, outputs: Ints, cells: Ints) -> None:
        """Set `cells[output]` for these outputs, and add those that the row lacks.

        At the model's bound one may stay NO_CELL, but the last output takes another's cell.
        """
        lacking = row >= DIRECT_ROWS
        for output in outputs[: 0 if lacking else len(outputs)]:
            cells[np.uint64(output)] = self.direct[row, np.uint64(output)]
            lacking |= cells[np.uint64(output)] == NO_CELL
        if not lacking:
            return
        self._find_cells(np.int64(row).item(), cells)
        for i in range(len(outputs) - 1, -1, -1):
            if cells[outputs[i]] == NO_CELL and not self._must_leave_room(cells):
                cells[outputs[i]] = self._new_cell(np.int64(row).item(), outputs[i])
        if cells[outputs[-1]] == NO_CELL:
            self._take_weakest_cell(np.int64(row).item(), outputs[-1], cells)

    @compiled
    def _must_leave_room(self, cells: Ints) -> bool:
        """Under `--per`, the last quarter of the bound is for rows that have no cell yet."""
        reserve = self.budget.most_bytes // 4 if self.budget.has_tenants else 0
        has_one = False
        for output in range(self.direct.shape[1] if self.budget.free_bytes() < reserve else 0):
            has_one |= cells[output] != NO_CELL
        return has_one

    @compiled
    def _new_cell(self, row: int, output: int) -> int:
        """Give a row a cell for that output, or return NO_CELL if the model is at its bound."""
        if self.budget.free_bytes() < CELL_BYTES:
            return NO_CELL
        cell: int = self.budget.cells[0]
        self.budget.cells[0] += 1
        self._attach(row, output, cell)
        return cell

    @compiled
    def _attach(self, row: int, output: int, cell: int) -> None:
        self.links[cell].output = output
        if row < DIRECT_ROWS:
            self.direct[row, output] = cell
        else:
            self.links[cell].next = self.heads.rows[row]
            self.heads.put(row, cell)

    @compiled
    def _detach_all(self, row: int, cells: Ints) -> None:
        """Take all of a row's cells from it, and leave them in `cells`."""
        self._find_cells(row, cells)
        self.heads.put(row, NO_CELL)
        for output in range(self.direct.shape[1] if row < DIRECT_ROWS else 0):
            self.direct[row, output] = NO_CELL

    @compiled
    def _take_weakest_cell(self, row: int, label: int, cells: Ints) -> None:
        """Clear a row's smallest weight and give its cell to `label`.

        So a class that first comes when the model is at its bound is still learned.
        """
        self._detach_all(row, cells)
        weakest, least = label, math.inf
        for output in range(self.direct.shape[1]):
            cell = self.sums[cells[output]]
            size = abs(cell.flat[cell.size // 2 - 1])  # The last learner's v.
            if cells[output] != NO_CELL and size < least:
                weakest, least = output, size
        cells[weakest], cells[label] = NO_CELL, cells[weakest]
        store(self.sums[cells[label]], V, 0.0)
        store(self.sums[cells[label]], U, 0.0)
        for output in range(self.direct.shape[1]):
            if cells[output] != NO_CELL:
                self._attach(row, output, cells[output])

    @property
    def stored(self) -> "MulticlassWeights":
        return self

    @property
    def outputs(self) -> int:
        return int(self.direct.shape[1])

    def cells_of(self, rows: Ints) -> Cells:
        cells = this_thread.scratch.cells
        numbers, places = np.empty((2, _list_cells(self, rows, rows[:0], rows[:0], cells)), int)
        _list_cells(self, rows, numbers, places, cells)
        return Cells(numbers, places, self.links["output"][numbers])

    def changed_rows(self) -> Ints:
        return self.heads.stored_rows(whole=False)

    def grown(self, room: Room, outputs: int) -> "MulticlassWeights":
        w = self
        if room.cells > len(w.sums):
            w = w._replace(sums=resized(w.sums, room.cells), links=resized(w.links, room.cells))
        if room.rows > len(w.heads.rows):
            w = w._replace(heads=w.heads.grown(room.rows))
        if w.direct.shape != (shape := (min(room.rows, DIRECT_ROWS), outputs)):
            w = w._replace(direct=resized(w.direct, *shape))
            w.direct[BIAS_ROW] = 1 + np.arange(outputs)
            w.links["output"][1 : 1 + outputs] = np.arange(outputs)
        return w

    def types(self, name: str) -> dict[str, Type]:
        outputs = np.dtype(np.uint8)
        return {name: self.sums.dtype, f"{name}_rows": ROW_NUMBER, f"{name}_outputs": outputs}

    def dump(self, name: str, whole: bool) -> Arrays:
        """Each cell is stored with its row and its output, and not with its number."""
        rows = self.heads.stored_rows(whole)
        cells = self.cells_of(rows)
        return {
            name: self.sums.take(cells.numbers, axis=0),
            f"{name}_rows": rows[cells.places].astype(ROW_NUMBER),
            f"{name}_outputs": cells.outputs,
        }

    def load(self, name: str, arrays: Arrays) -> None:
        """The bound does not apply here. There must be room for all the cells to be new."""
        rows, outputs = (arrays[f"{name}_{part}"].astype(int) for part in ("rows", "outputs"))
        fit = (outputs < self.outputs).all() and (rows < len(self.heads.rows)).all()
        if not (fit and len(rows) == len(outputs) == len(arrays[name])):
            raise ValueError("its weights do not fit its features and classes")
        numbers = np.empty_like(rows)
        _assign_cells(self, rows, outputs, numbers, this_thread.scratch.cells)
        self.sums[numbers], self.heads.status[rows] = arrays[name], CLEAN

    def mark_clean(self) -> None:
        self.heads.mark_clean()


@compiled
def _add_product(sums: Floats, cell: Records, value: float) -> None:
    store(sums, V, load(sums[V]) + load(cell[V]) * value)
    store(sums, U, load(sums[U]) + load(cell[U]) * value)


@entry_point
def _list_cells(w: MulticlassWeights, rows: Ints, numbers: Ints, places: Ints, cells: Ints) -> int:
    """Fill `numbers` and `places` as far as they go, and return how many cells there are."""
    count = 0
    for place in range(len(rows)):
        w._find_cells(rows[place], cells)
        for output in range(w.direct.shape[1]):
            if count < len(numbers):
                numbers[count], places[count] = cells[output], place
            count += cells[output] != NO_CELL
    return count


@entry_point
def _assign_cells(
    w: MulticlassWeights, rows: Ints, outputs: Ints, numbers: Ints, old: Ints
) -> None:
    """Make each row have just these outputs, in the cells that it had and then in new ones.

    `rows` has a row for each cell, and a row's cells are together.
    """
    left = 0
    for i in range(len(rows)):
        if rows[i] == BIAS_ROW:
            numbers[i] = 1 + outputs[i]
            continue
        if i == 0 or rows[i - 1] != rows[i]:
            w._detach_all(rows[i], old)
            left = w.direct.shape[1]
        while left and old[left - 1] == NO_CELL:
            left -= 1
        if left:
            numbers[i], left = old[left - 1], left - 1
        else:
            numbers[i] = w.budget.cells[0]
            w.budget.cells[0] += 1
        w._attach(rows[i], outputs[i], numbers[i])
