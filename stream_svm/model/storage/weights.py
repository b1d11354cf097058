"""The stored form of weights: the cells of some rows, row after row.

A multiclass model also stores each row's count of cells (`widths`) and each cell's class
(`outputs`). Cell numbers are not stored.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.model.storage.cells import Cells

TYPES = {"widths": np.dtype("u1"), "outputs": np.dtype("u1")}


class Layout(NamedTuple):
    """For each stored cell: the position of its row among the stored rows, and its output."""

    places: Ints
    outputs: Bytes

    @classmethod
    def of(cls, cells: Cells) -> "Layout":
        return cls(cells.places, cells.outputs)

    @classmethod
    def read(cls, rows: int, widths: Bytes | None, outputs: Bytes | None) -> "Layout":
        if widths is None or outputs is None or not len(widths):
            return cls(np.arange(rows), np.zeros(rows, np.uint8))
        return cls(np.repeat(np.arange(rows), widths), outputs)

    @classmethod
    def of_table(cls, table: Records) -> "Layout":
        """For [row, output, ...], in which earlier models stored every class of every row."""
        used = table.reshape(*table.shape[:2], -1).any(axis=2) | (table.shape[1] == 1)
        places, outputs = np.nonzero(used)
        return cls(places, outputs.astype(np.uint8))

    def arrays(self, rows: int) -> dict[str, Records]:
        widths = np.bincount(self.places, minlength=rows).astype(np.uint8)
        return {"widths": widths, "outputs": self.outputs}
