"""Joins late labels to their examples by id, whichever is read first."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints
from stream_svm.join import rules
from stream_svm.join.keys import keys_of
from stream_svm.join.store import ABSENT
from stream_svm.join.waiting import BOUNDLESS, Waiting
from stream_svm.model import Model
from stream_svm.model.batches import SCORE_NOW, Examples, Recall, Scores
from stream_svm.options import LabelWait
from stream_svm.pipeline.checked import Checked

_MEMO = np.dtype("<f8")
"""A waiting example's payload is its memo in these, and then its packed features."""


class Stamps(NamedTuple):
    """The record time, in milliseconds, and the input partition of each record."""

    times: Sequence[int] | Ints
    partitions: Sequence[int] | Ints


class Join:
    """The join of one batch: it applies the rules, runs the model, and stores who must wait."""

    def __init__(
        self, waiting: Waiting, label_wait: LabelWait, counts: Counter[str], batch: Checked
    ) -> None:
        self.waiting, self.label_wait, self.counts, self.batch = waiting, label_wait, counts, batch

    def run(self, model: Model, stamps: Stamps) -> tuple[Ints, Scores]:
        """Returns the messages that were scored, and their scores."""
        usable, tables = self.batch.usable, self.waiting.tables
        for table in tables:
            table.reserve(len(usable))
        first = self.waiting.examples.end
        decided = self._decide(stamps, model.memo_width)

        # From here on, positions are those in the model's batch: examples, and labels that joined.
        order = usable[(decided.has_features | (decided.rows != ABSENT))[usable]]
        is_example, rows = decided.has_features[order], decided.rows[order]
        newcomers = (is_example & (rows != ABSENT)).nonzero()[0]  # The rows from `first` on.
        recall = Recall(np.full(len(order), SCORE_NOW), np.zeros((len(order), model.memo_width)))
        starts = self.batch.packed.bounds[order]

        recent = (~is_example & (rows >= first)).nonzero()[0]
        recall.sources[recent] = sources = newcomers[rows[recent] - first]
        starts[recent] = starts[sources]
        older = (~is_example & (rows < first)).nonzero()[0]
        recall.sources[older] = older
        data, starts[older], recall.memos[older] = self._recall(rows[older], model.memo_width)

        weights = decided.weights[order]
        weights[np.isnan(weights)] = 1.0
        scores = model.run(Examples(data, starts, decided.labels[order], weights, recall))

        places = self.waiting.examples.living(first)
        unanswered = newcomers[places - first]
        self._store(places, order[unanswered], recall.memos[unanswered])
        for table in tables:
            table.settle()
        scored = is_example.nonzero()[0]
        return order[scored], Scores._make(column[scored] for column in scores)

    def _decide(self, stamps: Stamps, memo_width: int) -> rules.Batch:
        intake, waiting, label_wait = self.batch.intake, self.waiting, self.label_wait
        keys, has_id = keys_of(intake.ids)
        batch = rules.Batch(
            keys=keys,
            has_id=has_id,
            has_features=self.batch.packed.has_features,
            times=np.asarray(stamps.times, np.int64)[intake.rows],
            partitions=np.asarray(stamps.partitions, np.int64)[intake.rows],
            labels=self.batch.labels.copy(),
            weights=self.batch.weights.copy(),
            rows=np.full(len(keys), ABSENT),
        )
        tables = rules.Tables(
            examples=waiting.examples.store,
            labels=waiting.labels.store,
            answered=waiting.answered.store,
            wait_ms=min(label_wait.wait_ms, BOUNDLESS),
            max_pending=min(label_wait.max_pending, BOUNDLESS),
            memo_width=memo_width,
            counts=np.zeros(len(rules.OUTCOMES), np.int64),
        )
        rules.decide(tables, batch, self.batch.usable)
        for outcome, count in zip(rules.OUTCOMES, tables.counts.tolist(), strict=True):
            if count:
                self.counts[outcome] += count
        return batch

    def _recall(self, places: Ints, width: int) -> tuple[bytes, Ints, Floats]:
        """The batch's data plus earlier batches' examples; where those start; and their memos."""
        table, packed = self.waiting.examples, self.batch.packed.data
        payloads = table.payloads[places].tolist()
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        starts = len(packed) + sizes.cumsum() - sizes
        data = b"".join([packed, *payloads, bytes(width * _MEMO.itemsize)])

        at_each_byte = len(data) - width * _MEMO.itemsize + 1, width
        memos = np.ndarray(at_each_byte, _MEMO, data, strides=(1, _MEMO.itemsize))[starts]
        widths = table.store.rows["detail"][places]
        memos[np.arange(width) >= widths[:, None]] = 0.0  # Classes met since have widened memos.
        return data, starts + widths * _MEMO.itemsize, memos

    def _store(self, places: Ints, messages: Ints, memos: Floats) -> None:
        data, bounds, _ = self.batch.packed
        as_bytes = memos.astype(_MEMO).view(f"V{memos.shape[1] * _MEMO.itemsize}").ravel().tolist()
        parts = zip(as_bytes, bounds[messages].tolist(), bounds[messages + 1].tolist(), strict=True)
        payloads = [memo + data[start:end] for memo, start, end in parts]
        self.waiting.examples.payloads[places] = np.fromiter(payloads, object, len(payloads))
