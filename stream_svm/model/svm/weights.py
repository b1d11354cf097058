"""The weights w and b of a binary model, with the `dot` and `add` that both learners share.

A learner needs its latest weights and their mean over time. Both follow from two sums that only
an example's own features change: v, the sum of the steps, and u, the sum of each step times its
age. So a step costs the example's non-zeros, whatever the size of the model.

A *cell* holds v and u for one feature and one output. Each is one number for plain Pegasos, and
eight for the ensemble. multiclass.py has the same methods for a model with several outputs.
"""

import threading
from typing import Any, NamedTuple, Protocol

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.compiled.jit import compiled
from stream_svm.compiled.vectors import WIDTH, Vector, load, store
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.budget import Room
from stream_svm.model.storage.table import Table

BIAS_ROW = 0
V, U = range(2)
PLAIN, DETAIL, GRIDDED = range(3)
"""The groups of terms, for which the ensemble has different rates."""

TERM = np.dtype(
    [
        ("row", "u4"),
        ("token", "u4"),  # The token or the product that it came from.
        ("rate", "f4"),  # AdaGrad's, during a step.
        ("kind", "u1"),
        ("group", "u1"),
        ("part", "i2"),  # Which knot it is.
        ("value", "f8"),
    ],
    align=True,
)
SparseVector = Records
"""An example's x, as an array of TERM."""


class Rates(Protocol):
    def of(self, term: Any) -> Vector:
        """What a step is multiplied by on this term."""


class Scratch(NamedTuple):
    """Working space for one example. `score` leaves in it what `step` goes on from."""

    sums: Floats
    """[output, V or U, learner]: v·x and u·x. The ensemble turns them into its lanes' scores."""
    latest: Floats
    """[output]: the scores of plain Pegasos's latest weights."""
    rates: Floats
    """[group of terms, learner]."""
    lengths: Floats
    """[output, learner]: the signed length of a multiclass step."""
    moved: Ints
    """The outputs that it changes."""
    cells: Ints
    """[output]: its cell in the row at hand."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scratch = Scratch(
            sums=np.zeros((MAX_CLASSES, 2, WIDTH)),
            latest=np.zeros(MAX_CLASSES),
            rates=np.zeros((3, WIDTH)),
            lengths=np.zeros((MAX_CLASSES, WIDTH)),
            moved=np.zeros(MAX_CLASSES, np.int64),
            cells=np.zeros(MAX_CLASSES, np.int64),
        )


this_thread = _PerThread()


class Cells(NamedTuple):
    """The cells of some rows, row after row, each in the order of its outputs."""

    numbers: Ints
    places: Ints
    """Each one's position among those rows."""
    outputs: Records


@compiled
def add_to_cell(cell: Records, change: Vector, age: Vector) -> None:
    store(cell, V, load(cell[V]) + change)
    store(cell, U, load(cell[U]) + change * age)


@compiled
def save_step(saved: Any, length: Vector, rival: Vector) -> None:
    """Keep with an example what it takes to subtract its step again."""
    store(saved.lengths, 0, length)
    store(saved.rivals, 0, rival)


class BinaryWeights(NamedTuple):
    """There is one output, so a row's cell has the row's own number."""

    table: Table

    @compiled
    def dot(self, x: SparseVector, sums: Floats) -> None:
        """Set `sums[output]` to v·x and u·x."""
        v = u = load(0.0)
        for term in x:
            cell = self.table.rows[term.row]
            v, u = v + load(cell[V]) * term.value, u + load(cell[U]) * term.value
        store(sums[0], V, v)
        store(sums[0], U, u)

    @compiled
    def bias(self, output: int) -> tuple[Any, Any]:
        """Its v and u."""
        return self.table.rows[BIAS_ROW, V], self.table.rows[BIAS_ROW, U]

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
        """vⱼ ← vⱼ + length·y·rateⱼ·xⱼ."""
        length = length * (2 * label - 1)
        for term in x:
            self.table.mark_dirty(term.row)
            add_to_cell(self.table.rows[term.row], length * rates.of(term) * term.value, age)

    @compiled
    def add_to_bias(self, label: int, rival: Vector, length: Vector, age: Vector) -> None:
        """b ← b + length·y."""
        self.table.mark_dirty(BIAS_ROW)
        add_to_cell(self.table.rows[BIAS_ROW], length * (2 * label - 1), age)

    @compiled
    def cell_to_edit(self, row: int, output: int, scratch: Scratch) -> int:
        """The number of a cell that the caller is about to change in `sums`."""
        self.table.mark_dirty(row)
        return row

    @property
    def sums(self) -> Records:
        """[cell, V or U], and then [learner] for the ensemble."""
        return self.table.rows

    @property
    def stored(self) -> Table:
        return self.table

    @property
    def outputs(self) -> int:
        return 1

    def cells_of(self, rows: Ints) -> Cells:
        return Cells(rows, np.arange(len(rows)), np.zeros(len(rows), np.uint8))

    def changed_rows(self) -> Ints:
        return self.table.stored_rows(whole=False)

    def grown(self, room: Room, outputs: int) -> "BinaryWeights":
        return self if room.rows == len(self.sums) else BinaryWeights(self.table.grown(room.rows))
