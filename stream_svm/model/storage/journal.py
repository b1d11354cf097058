"""The examples learned since the last delta, for when they are smaller than the rows they changed.

A delta then holds them in place of those rows, and its reader learns them again. That gives the
same bits, because a step depends on the rows, the counts and the example alone.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Ints
from stream_svm.model.batches import Examples
from stream_svm.model.storage.sections import Sections, from_sections, record, to_sections

SMALLEST_ROWS = 16 * 1024
"""Rows of fewer bytes than this go as they are."""
_MOST_HELD_BYTES = 64 * 1024 * 1024
_LESSON = record(weight=0.0, length=np.uint32(0), label=np.uint8(0))
_TYPES = {"clock": np.dtype("f8"), "lessons": _LESSON, "data": np.dtype("u1")}


class _Learned(NamedTuple):
    data: Bytes
    starts: Ints
    lessons: np.ndarray


class Journal:
    def __init__(self, clock: float) -> None:
        self._clock = clock
        self._batches: list[_Learned] = []
        self._held = self._size = 0
        self.seconds = 0.0
        """The CPU time of its batches, which is about what its reader will spend."""

    def add(self, examples: Examples, ends: Ints, seconds: float) -> bool:
        """Note the examples that have an end. False once it holds too much to be kept up."""
        learned = np.flatnonzero(ends)
        if len(learned):
            starts, lessons = examples.starts[learned], np.zeros(len(learned), _LESSON)
            lessons["weight"], lessons["label"] = (
                examples.weights[learned],
                examples.labels[learned],
            )
            lessons["length"] = ends[learned] - starts
            self._batches.append(_Learned(np.frombuffer(examples.data, np.uint8), starts, lessons))
            self._size += int(lessons["length"].sum()) + lessons.nbytes
            self.seconds += seconds * len(learned) / len(ends)
            self._held += len(examples.data) + lessons.nbytes
        return self._held <= _MOST_HELD_BYTES

    def beats(self, row_bytes: int) -> bool:
        """Rows are quicker to read back, so they must be at least twice as large."""
        return bool(self._batches) and row_bytes > max(2 * self._size, SMALLEST_ROWS)

    def dump(self) -> Sections:
        pieces = []
        for data, starts, lessons in self._batches:
            ends = starts + lessons["length"]
            gaps = np.flatnonzero(starts[1:] != ends[:-1])
            runs = zip(
                starts[np.r_[0, gaps + 1]].tolist(), ends[np.r_[gaps, -1]].tolist(), strict=True
            )
            pieces += [data[start:end] for start, end in runs]
        lessons = np.concatenate([batch.lessons for batch in self._batches])
        clock = np.array([self._clock])
        return to_sections({"clock": clock, "lessons": lessons, "data": np.concatenate(pieces)})


def unlearned(sections: Sections, clock: float) -> Examples:
    """A journal's examples, less those that a model at `clock` has from a snapshot."""
    arrays = from_sections(sections, _TYPES)
    lessons, known = arrays["lessons"], round(clock - arrays["clock"][0])
    bounds = np.r_[0, np.cumsum(lessons["length"], dtype=np.int64)]
    if not 0 <= known <= len(lessons) or bounds[-1] != len(arrays["data"]):
        raise ValueError("its examples do not follow those that the model has learned")
    lessons = lessons[known:].copy()  # A read-only column would compile the kernel anew.
    return Examples(
        sections["data"].data,
        bounds[known:-1],
        lessons["label"].astype(np.int64),
        lessons["weight"],
    )
