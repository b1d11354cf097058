"""The late-label join, one message at a time in plain Python: what the compiled one must equal."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_svm.model import SCORE_NOW, UNLABELLED, Examples, Recall


class Row(NamedTuple):
    time: int
    partition: int
    weight: float | None = None
    label: int = UNLABELLED
    features: object = None
    memo: object = None


class SlowJoin:
    def __init__(self, model, label_wait):
        self.model, self.label_wait = model, label_wait
        self.examples, self.labels, self.answered = self.tables = {}, {}, {}
        self.counts = Counter()
        self.scores = []

    def feed(self, message, time, partition):
        (label,), _ = self.model.number_labels([message.get("label")])
        row = Row(time, partition, message.get("weight"), label, message.get("features"))
        if "id" not in message:
            self._run(row)
        elif row.features is None:
            self._on_label(str(message["id"]), row)
        else:
            self._on_example(str(message["id"]), row)

    def expire(self, clock):
        for table, outcome in zip(self.tables, ["timeout", "unmatched", None], strict=True):
            while table and next(iter(table.values())).time < clock - self.label_wait.wait_ms:
                self._drop_oldest(table, outcome)

    def _on_example(self, id, example):
        if self.examples.pop(id, None):
            self.counts["replaced"] += 1
        self.answered.pop(id, None)
        if early := self.labels.pop(id, None):
            if example.time - early.time > self.label_wait.wait_ms:
                self.counts["unmatched"] += 1
            elif example.label != UNLABELLED:
                self.counts["repeated"] += 1
            else:
                example = self._joined(example, early)
        memo = self._run(example)
        if example.label == UNLABELLED:
            self._add(self.examples, id, example._replace(memo=memo), "overflow")
        else:
            self._add(self.answered, id, example, None)

    def _on_label(self, id, label):
        if example := self.examples.pop(id, None):
            if label.time - example.time <= self.label_wait.wait_ms:
                self._run(self._joined(example, label))
                self._add(self.answered, id, label, None)
                return
            self.counts["timeout"] += 1
        if id in self.labels or id in self.answered:
            self.counts["repeated"] += 1
        else:
            self._add(self.labels, id, label, "unmatched")

    def _joined(self, example, label):
        self.counts["joined"] += 1
        weight = example.weight if label.weight is None else label.weight
        return example._replace(label=label.label, weight=weight)

    def _add(self, table, id, row, overflow):
        table[id] = row
        while len(table) > self.label_wait.max_pending:
            self._drop_oldest(table, overflow)

    def _drop_oldest(self, table, outcome):
        del table[next(iter(table))]
        if outcome:
            self.counts[outcome] += 1

    def _run(self, row):
        """Scores a row, or judges it by its memo if it has one. Returns the memo."""
        packed, memos = self.model.pack([row.features]), np.zeros((1, self.model.memo_width))
        if row.memo is not None:
            memos[0, : len(row.memo)] = row.memo
        recall = Recall(np.array([SCORE_NOW if row.memo is None else 0]), memos)
        labels, weights = np.array([row.label]), np.array([1 if row.weight is None else row.weight])
        scores = self.model.run(Examples(packed.data, packed.bounds[:1], labels, weights, recall))
        if row.memo is None:
            self.scores.append(scores.scores[0])
        return memos[0]
