"""The examples learned since the last delta, for when they are smaller than the rows they changed.

A delta then holds them in place of those rows, and its reader learns them again. That gives the
same bits, because a step depends on the rows, the counts and the example alone.
"""

import numpy as np

from stream_svm.compiled.arrays import Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.model.batches import ASSUMED, Batch, Examples
from stream_svm.model.learner.learner import Learner
from stream_svm.model.storage.sections import Sections, from_sections, record, to_sections

SMALLEST_ROWS = 16 * 1024
"""Changed rows of fewer bytes than this are always stored as rows, and not as a journal."""
_MOST_BYTES = 64 * 1024 * 1024
_EXAMPLE_HEADER = record(
    weight=0.0, length=np.uint32(0), label=np.uint8(0), assumed=False, final=False
)
_TYPES = {"clock": np.dtype("f8"), "examples": _EXAMPLE_HEADER, "data": np.dtype("u1")}


class Journal:
    def __init__(self, clock: float) -> None:
        self._clock, self._size = clock, 0
        self._headers: list[Records] = []
        self._data: list[ByteStrings] = []
        self._held = 0
        self.seconds = 0.0
        """The CPU time of its batches, which is about what its reader will spend."""

    @property
    def is_full(self) -> bool:
        """Whether the batches that it keeps alive take too much memory for it to go on."""
        return self._held > _MOST_BYTES

    def add(self, batch: Batch, seconds: float) -> None:
        """Record the examples that were learned."""
        learned = batch.learned.nonzero()[0]
        if len(learned):
            starts, headers = batch.starts[learned], np.zeros(len(learned), _EXAMPLE_HEADER)
            headers["weight"], headers["label"] = batch.step_weights[learned], batch.labels[learned]
            headers["assumed"] = batch.actions[learned] & ASSUMED
            headers["final"] = batch.final[learned]
            headers["length"] = lengths = batch.ends[learned] - starts
            self._headers.append(headers)
            self._data.append(ByteStrings(batch.data, starts, lengths))
            self._size += int(lengths.sum()) + headers.nbytes
            self._held += len(batch.data) + headers.nbytes
            self.seconds += seconds * len(learned) / len(batch.starts)

    def is_smaller_than_rows(self, learner: Learner) -> bool:
        """Whether the changed rows are over twice as large. Short of that, rows load faster."""
        if not self._headers:
            return False
        w, scaler = learner.svm.w, learner.scaler
        row_bytes = len(w.cells_of(w.changed_rows()).numbers) * w.sums[0].nbytes
        if scaler:
            row_bytes += len(scaler.moments.stored_rows(whole=False)) * scaler.moments.rows.itemsize
        return bool(row_bytes > max(2 * self._size, SMALLEST_ROWS))

    def dump(self) -> Sections:
        headers, data = np.concatenate(self._headers), ByteStrings.gathered(self._data).data
        return to_sections({"clock": np.array([self._clock]), "examples": headers, "data": data})


def learn_again(learner: Learner, journal: Sections) -> None:
    """Learn a journal's examples, less those that the learner already has from a snapshot."""
    arrays = from_sections(journal, _TYPES)
    headers, known = arrays["examples"], round(learner.clock - arrays["clock"][0])
    bounds = np.r_[0, np.cumsum(headers["length"], dtype=np.int64)]
    if not 0 <= known <= len(headers) or bounds[-1] != len(arrays["data"]):
        raise ValueError("its examples do not follow those that the model has learned")
    headers = headers[known:].copy()  # A read-only column would be compiled for anew.
    examples = Examples(journal["data"].data, bounds[known:-1], headers["label"], headers["weight"])
    batch = learner.batch_of(examples, learning=True)
    batch.actions[headers["assumed"]] |= ASSUMED
    batch.final[:] = headers["final"]
    learner.run(batch, 0, len(headers))
