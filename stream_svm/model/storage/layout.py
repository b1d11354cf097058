"""How one of a model's arrays is declared: its type, its axes, and how it is stored."""

import math
from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from stream_svm.compiled.arrays import Records
from stream_svm.model.storage.sections import Type, with_defaults

WHOLE = "whole"
_CACHE_LINE = 64


class ArraySpec(NamedTuple):
    type: DTypeLike
    """A new model's array holds its defaults: those given to `record`, or else zeros."""
    shape: tuple[int | str, ...]
    """A name stands for an axis that grows, in all the arrays that have it at once."""
    stored: str | None = None
    """WHOLE if every delta holds it, or the flags that mark the rows that the next delta holds."""


def allocated(dtype: Type, shape: Sequence[int]) -> Records:
    """An array of defaults.

    It starts on a cache line, so that a row of weights lies in one line and not two.
    """
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -addressof(c_char.from_buffer(memory.data)) % _CACHE_LINE
    return with_defaults(np.ndarray(shape, dtype, memory, start))


def resized(array: Records, *shape: int) -> Records:
    """A copy whose first axes are as long as `shape`, padded with defaults."""
    larger = allocated(array.dtype, shape + array.shape[len(shape) :])
    if array.size:
        opaque(larger)[tuple(map(slice, array.shape))] = opaque(array)
    return larger


def opaque(array: Records) -> Records:
    """A view of records without their fields, which numpy would copy one at a time."""
    return array.view(f"V{array.itemsize}") if array.dtype.names else array
