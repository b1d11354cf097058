"""Joins late labels to their examples by id, whichever is read first."""

from collections import Counter
from collections.abc import Sequence
from math import isnan
from struct import Struct
from typing import NamedTuple

import numpy as np

from stream_svm.model import Model
from stream_svm.model.batches import SCORE_NOW, UNLABELLED, Examples, Ints, Recall, Scores
from stream_svm.options import Patience
from stream_svm.pipeline.checked import Checked
from stream_svm.pipeline.waiting import STAMP, Waiting

_EXAMPLE = Struct(STAMP.format + "dI")
"""Stamp, weight and the size of the memo. The memo and the packed features follow."""
_LABEL = Struct(STAMP.format + "dq")
"""Stamp, weight and class number."""


class Stamps(NamedTuple):
    """The record time, in milliseconds, and the input partition of each record."""

    times: Sequence[int] | Ints
    partitions: Sequence[int]


class Join:
    """The join of one batch: it sorts the messages, runs the model, and stores who must wait.

    A published prediction takes at most one label. What happens to a message depends on the
    messages before it alone, never on where the batch ends.
    """

    def __init__(
        self, waiting: Waiting, patience: Patience, counts: Counter[str], batch: Checked
    ) -> None:
        self.waiting, self.patience, self.counts, self.batch = waiting, patience, counts, batch
        self.labels: list[int] = batch.labels.tolist()
        self.weights: list[float] = batch.weights.tolist()
        self.scored: list[int] = []
        self.fresh: dict[str, int] = {}
        """Examples of this batch that still wait; their memos do not exist yet."""
        self.answers: dict[int, int] = {}
        """Late labels whose example is in this batch, and that example."""
        self.recalled: dict[int, bytes] = {}
        """Late labels whose example is from an earlier batch, and its row."""

    def run(self, model: Model, stamps: Stamps) -> tuple[Ints, Scores]:
        """Returns the messages that were scored, and their scores."""
        messages = self.batch.messages
        for i in self.batch.usable.tolist():
            id, record = messages.ids[i], messages.rows[i]
            time, partition = int(stamps.times[record]), stamps.partitions[record]
            if messages.features[i] is None:
                self._on_label(i, str(id), time, partition)
                continue
            self.scored.append(i)
            if id is not None:
                self._on_example(i, str(id), time, partition)

        order = np.sort(np.array([*self.scored, *self.answers, *self.recalled], np.int64))
        place = np.zeros(len(self.labels), np.int64)
        place[order] = np.arange(len(order))
        examples, recall = self._examples(order, place, model.memo_width)
        scores = model.run(examples)
        self._store_fresh(place.tolist(), recall)
        scored = np.array(self.scored, np.int64)
        return scored, Scores._make(column[place[scored]] for column in scores)

    def _on_example(self, i: int, id: str, time: int, partition: int) -> None:
        examples, labels, answered = self.waiting.tables
        if id in examples.rows:
            examples.take(id)
            self.fresh.pop(id, None)
            self.counts["replaced"] += 1
        if id in answered.rows:
            answered.take(id)
        if id in labels.rows:
            self._use_early_label(i, labels.take(id) or b"", time)

        if self.labels[i] != UNLABELLED:
            self._mark_answered(id, time, partition)
            return
        examples.add(id, _EXAMPLE.pack(time, partition, self.weights[i], 0))
        self.fresh[id] = i
        while len(examples.rows) > self.patience.max_pending:
            self.fresh.pop(examples.drop_oldest(), None)
            self.counts["overflow"] += 1

    def _use_early_label(self, i: int, row: bytes, time: int) -> None:
        label_time, _, weight, label = _LABEL.unpack(row)
        if time - label_time > self.patience.wait_ms:
            self.counts["unmatched"] += 1
        elif self.labels[i] != UNLABELLED:
            self.counts["repeated"] += 1
        else:
            self.counts["joined"] += 1
            self.labels[i] = label
            if not isnan(weight):
                self.weights[i] = weight

    def _on_label(self, i: int, id: str, time: int, partition: int) -> None:
        row = self.waiting.examples.take(id)
        if row is None:
            self._hold_label(i, id, time, partition)
            return
        example = self.fresh.pop(id, None)
        example_time, _, weight, _ = _EXAMPLE.unpack_from(row)
        if time - example_time > self.patience.wait_ms:
            self.counts["timeout"] += 1
            self._hold_label(i, id, time, partition)
            return
        if example is None:
            self.recalled[i] = row
        else:
            self.answers[i] = example
        if isnan(self.weights[i]):
            self.weights[i] = weight
        self.counts["joined"] += 1
        self._mark_answered(id, time, partition)

    def _hold_label(self, i: int, id: str, time: int, partition: int) -> None:
        _, labels, answered = self.waiting.tables
        if id in labels.rows or id in answered.rows:
            self.counts["repeated"] += 1
            return
        labels.add(id, _LABEL.pack(time, partition, self.weights[i], self.labels[i]))
        while len(labels.rows) > self.patience.max_pending:
            labels.drop_oldest()
            self.counts["unmatched"] += 1

    def _mark_answered(self, id: str, time: int, partition: int) -> None:
        answered = self.waiting.answered
        answered.add(id, STAMP.pack(time, partition))
        while len(answered.rows) > self.patience.max_pending:
            answered.drop_oldest()

    def _examples(self, order: Ints, place: Ints, memo_width: int) -> tuple[Examples, Recall]:
        """The model's batch, in which a late label points at its example's features and memo."""
        packed = self.batch.packed
        starts = packed.bounds[:-1].copy()
        sources = np.full(len(starts), SCORE_NOW)
        memos = np.zeros((len(order), memo_width))

        late, examples = list(self.answers), list(self.answers.values())
        starts[late], sources[late] = starts[examples], place[examples]

        late, rows = list(self.recalled), list(self.recalled.values())
        ends = [_EXAMPLE.size + _EXAMPLE.unpack_from(row)[3] for row in rows]
        sizes = np.fromiter(map(len, rows), np.int64)
        starts[late] = len(packed.data) + np.cumsum(sizes) - sizes + np.array(ends, np.int64)
        sources[late] = place[late]
        padded = [
            row[_EXAMPLE.size : end].ljust(memo_width * memos.itemsize, b"\0")
            for row, end in zip(rows, ends, strict=True)
        ]
        memos[place[late]] = np.frombuffer(b"".join(padded)).reshape(len(rows), memo_width)

        recall = Recall(sources[order], memos)
        labels = np.array(self.labels, np.int64)[order]
        weights = np.nan_to_num(np.array(self.weights)[order], nan=1.0)
        data = b"".join([packed.data, *rows])
        return Examples(data, starts[order], labels, weights, recall), recall

    def _store_fresh(self, place: list[int], recall: Recall) -> None:
        table, data = self.waiting.examples, self.batch.packed.data
        bounds = self.batch.packed.bounds.tolist()
        memos, size = recall.memos.tobytes(), recall.memos.shape[1] * recall.memos.itemsize
        for id, i in self.fresh.items():
            time, partition, weight, _ = _EXAMPLE.unpack(table.rows[id])
            memo = memos[place[i] * size : (place[i] + 1) * size]
            head = _EXAMPLE.pack(time, partition, weight, size)
            table.amend(id, head + memo + data[bounds[i] : bounds[i + 1]])
