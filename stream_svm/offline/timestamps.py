"""The record timestamps that a file's rows would have in a topic."""

import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.limits import NO_TIME


class Timestamps:
    """A row's timestamp is its own time, or else that of the nearest row above that has one."""

    def __init__(self) -> None:
        self._last = NO_TIME

    def of_next(self, times: Ints) -> Ints:
        known = np.append(self._last, times)
        filled = known[np.maximum.accumulate(np.where(known == NO_TIME, 0, np.arange(len(known))))]
        self._last = filled[-1]
        return filled[1:]
