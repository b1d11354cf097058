"""How one of a model's arrays is declared: its type, its axes, and how it is stored."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from stream_svm.compiled.arrays import Records
from stream_svm.model.storage.sections import with_defaults

WHOLE = "whole"
_CACHE_LINE = 64


class ArraySpec(NamedTuple):
    type: DTypeLike
    """A new model's array holds its defaults: those given to `record`, or else zeros."""
    shape: tuple[int | str, ...]
    """A name stands for an axis that grows, in all the arrays that have it at once."""
    stored: str | None = None
    """WHOLE if every delta holds it, or the flags that mark the rows that the next delta holds."""


def resized(array: Records, *shape: int) -> Records:
    """A copy whose first axes are as long as `shape`, padded with defaults.

    It starts on a cache line, so that a row of weights lies in one line and not two.
    """
    shape += array.shape[len(shape) :]
    size = math.prod(shape) * array.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    larger = np.ndarray(shape, array.dtype, memory, -memory.ctypes.data % _CACHE_LINE)
    with_defaults(larger)[tuple(map(slice, array.shape))] = array
    return larger
