"""Cells: the weights of one feature for one output, which is a row of `sums` or `weights`.

A binary model has one output, and a row's cell has the row's own number. A multiclass step touches
a few classes only, so there a row has cells just for the classes that it has been stepped on.
The bias has one for every class: cells 1 to MAX_CLASSES.

The first TABLED_ROWS rows, among which are the common features, find their cells in a table. Later
ones keep theirs in a chain, which is slower and takes no room for the cells that a row lacks.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import prefetch, store
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.storage.room import CELL_BYTES, free_bytes
from stream_svm.model.storage.state import BIAS_ROW, TABLED_ROWS, State, V

NO_CELL = 0
"""In a multiclass model. Its weights stay zero, and it ends a chain."""


class Cells(NamedTuple):
    """The cells of some rows, row after row, each in the order of its outputs."""

    rows: Ints
    numbers: Ints
    places: Ints
    """Each one's position in `rows`."""
    outputs: Records

    @property
    def of_bias(self) -> Records:
        flags: Records = self.rows[self.places] == BIAS_ROW
        return flags

    def only(self, chosen: Records) -> "Cells":
        return Cells(self.rows, self.numbers[chosen], self.places[chosen], self.outputs[chosen])

    def spread(self, state: State, values: Floats) -> Floats:
        """[row, output], from a value for each cell. It is zero where there is no cell."""
        table = np.zeros((len(self.rows), state.settings["outputs"][0]))
        table[self.places, self.outputs] = values
        return table


def cells_of(state: State, rows: Ints) -> Cells:
    rows = rows.astype(np.int64, copy=False)
    if not state.settings["multiclass"][0]:
        return Cells(rows, rows, np.arange(len(rows)), np.zeros(len(rows), np.uint8))
    numbers, places = np.empty((2, count_cells(state, rows)), np.int64)
    _list_cells(state, rows, numbers, places, np.empty(MAX_CLASSES, np.int64))
    return Cells(rows, numbers, places, state.links["output"][numbers, 0])


def count_cells(state: State, rows: Ints) -> int:
    if not state.settings["multiclass"][0]:
        return len(rows)
    return _list_cells(state, rows, rows[:0], rows[:0], np.empty(MAX_CLASSES, np.int64))


@entry_point
def _list_cells(state: State, rows: Ints, numbers: Ints, places: Ints, found: Ints) -> int:
    """Fill `numbers` and `places` as far as they go, and return how many cells there are."""
    count = 0
    for place in range(len(rows)):
        note_cells(state, rows[place], found)
        for output in range(state.settings[0].outputs):
            if count < len(numbers):
                numbers[count], places[count] = found[output], place
            count += found[output] != NO_CELL
    return count


@entry_point
def lay_cells(state: State, rows: Ints, outputs: Ints, numbers: Ints, found: Ints) -> None:
    """Make each row have just these outputs, in the cells that it had and then in new ones.

    `rows` has a row for each cell, and a row's cells are together. The caller has made room.
    """
    spare = 0
    for i in range(len(rows)):
        if rows[i] == BIAS_ROW:
            numbers[i] = bias_cell(state, outputs[i])
            continue
        if i == 0 or rows[i - 1] != rows[i]:
            _detach_all(state, rows[i], found)
            spare = state.settings[0].outputs
        while spare and found[spare - 1] == NO_CELL:
            spare -= 1
        numbers[i] = found[spare - 1] if spare else _new_cell(state)
        spare = max(spare - 1, 0)
        _attach(state, rows[i], outputs[i], numbers[i])


@compiled
def bias_cell(state: State, output: int) -> int:
    return 1 + output if state.settings[0].multiclass else BIAS_ROW


@compiled
def note_cells(state: State, row: int, found: Ints) -> None:
    """Set `found[output]` for every output of a multiclass row."""
    for output in range(state.settings[0].outputs):
        found[output] = state.cell_table[row, output] if row < TABLED_ROWS else NO_CELL
    _note_chain(state, row, found)


@compiled
def fetch_cells(state: State, row: int) -> None:
    """Start to bring a multiclass row's weights into the cache, or the first of its chain."""
    for output in range(state.settings[0].outputs if row < TABLED_ROWS else 0):
        prefetch(state.weights, state.cell_table[row, output])
    prefetch(state.weights, state.chains[row, 0])
    prefetch(state.links, state.chains[row, 0])


@compiled
def _note_chain(state: State, row: int, found: Ints) -> None:
    cell = np.uint32(state.chains[row, 0])
    while cell != NO_CELL:
        link = state.links[cell, 0]
        found[link.output], cell = cell, np.uint32(link.next)


@compiled
def _new_cell(state: State) -> int:
    state.cells[0] += 1
    return int(state.cells[0] - 1)


@compiled
def _attach(state: State, row: int, output: int, cell: int) -> None:
    link = state.links[cell, 0]
    link.output = output
    if row < TABLED_ROWS:
        state.cell_table[row, output] = cell
    else:
        link.next, state.chains[row, 0] = state.chains[row, 0], cell


@compiled
def _detach_all(state: State, row: int, found: Ints) -> None:
    """Leave the cells that the row had in `found`."""
    note_cells(state, row, found)
    state.chains[row, 0] = NO_CELL
    for output in range(state.settings[0].outputs if row < TABLED_ROWS else 0):
        state.cell_table[row, output] = NO_CELL


@compiled
def open_cell(state: State, row: int, output: int) -> int:
    """Give a row a cell for that output, or return NO_CELL if the model is at its bound."""
    if free_bytes(state) < CELL_BYTES:
        return NO_CELL
    cell = _new_cell(state)
    _attach(state, row, output, cell)
    return cell


@compiled
def find_cells(state: State, row: int, outputs: Ints, count: int, found: Ints) -> None:
    """Set `found[output]`, for a step on the first `count` outputs, of which the label is last.

    Those that the row lacks are opened. One that cannot be had is NO_CELL.
    """
    lacking = False
    for i in range(count):
        output = np.uint64(outputs[i])
        found[output] = state.cell_table[row, output] if row < TABLED_ROWS else NO_CELL
        lacking |= found[output] == NO_CELL
    if not lacking:
        return
    _note_chain(state, row, found)
    for i in range(count - 1, -1, -1):
        if found[outputs[i]] == NO_CELL and not _must_leave_room(state, row):
            found[outputs[i]] = open_cell(state, row, outputs[i])
    if found[outputs[count - 1]] == NO_CELL:
        _take_weakest_cell(state, row, outputs[count - 1], found)


@compiled
def spare_bytes(state: State) -> int:
    """Under `--per`, the last quarter of the bound is for the first cells of later rows."""
    settings = state.settings[0]
    return int(free_bytes(state) - (settings.most_bytes // 4 if settings.per else 0))


@compiled
def _must_leave_room(state: State, row: int) -> bool:
    if spare_bytes(state) >= 0:
        return False
    has_one = state.chains[row, 0] != NO_CELL
    for output in range(state.settings[0].outputs if row < TABLED_ROWS else 0):
        has_one |= state.cell_table[row, output] != NO_CELL
    return bool(has_one)


@compiled
def _take_weakest_cell(state: State, row: int, label: int, found: Ints) -> None:
    """Clear a row's smallest weight and give its cell to `label`.

    So a class that first comes when the model is at its bound is still learned.
    """
    _detach_all(state, row, found)
    weakest, least = label, math.inf
    for output in range(state.settings[0].outputs):
        cell = found[output]
        size = abs(state.sums[cell, V] if state.sums.shape[1] else state.weights[cell, V, -1])
        if cell != NO_CELL and size < least:
            weakest, least = output, size
    cell = found[weakest]
    found[weakest], found[label] = NO_CELL, cell
    for half in range(state.sums.shape[1]):
        state.sums[cell, half] = 0
    for half in range(state.weights.shape[1]):
        store(state.weights[cell, half], 0.0)
    for output in range(state.settings[0].outputs):
        if found[output] != NO_CELL:
            _attach(state, row, output, found[output])
