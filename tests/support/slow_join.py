"""The late-label join, one message at a time in plain Python: what the compiled one must equal."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_svm.model import UNLABELLED, Examples, LateLabels
from tests.support.slow_clock import SlowClock


class Row(NamedTuple):
    time: int
    partition: int
    weight: float | None = None
    label: int = UNLABELLED
    features: object = None
    memo: object = None


class SlowJoin:
    def __init__(self, model, label_wait):
        self.model, self.wait, self.most = model, label_wait.wait_ms, label_wait.max_pending
        self.holding = label_wait.on_timeout is not None
        self.timeout_label = model.number_labels([label_wait.on_timeout])[0][0]
        self.examples, self.labels, self.answered = self.tables = {}, {}, {}
        self.counts, self.scores, self.fed = Counter(), [], 0
        self.clock = SlowClock(self.wait)

    def feed(self, message, time, partition):
        self.fed += 1
        time, clock = self.clock.follow(time, "features" not in message), self.clock.reading
        self.expire(clock)
        withdrawal = "features" not in message and message.get("weight") == 0
        (label,), _ = self.model.number_labels([None if withdrawal else message.get("label")])
        row = Row(
            max(time, clock), partition, message.get("weight"), label, message.get("features")
        )
        id = str(message["id"]) if "id" in message else self.fed
        self.expire(row.time, only=id)
        if row.features is None:
            self._on_label(id, row)
        elif "id" in message or self.holding:
            self._on_example(id, row)
        else:
            self._run(row)

    def expire(self, clock, only=None):
        def overdue(table):
            ids = [id for id, row in table.items() if row.time < clock - self.wait]
            return sorted((id for id in ids if only in (None, id)), key=lambda id: table[id].time)

        for id in overdue(self.examples):
            example = self.examples.pop(id)
            if answer := self.answered.pop(id, None):
                self._run(_labelled(example, answer))
                continue
            self.counts["timeout"] += 1
            if self.holding:
                self._run(example._replace(label=self.timeout_label))
        for id in overdue(self.labels):
            del self.labels[id]
            self.counts["unmatched"] += 1
        for id in overdue(self.answered):
            del self.answered[id]

    def _on_example(self, id, example):
        answer = self.answered.pop(id, None)
        if self.examples.pop(id, None):
            self.counts["replaced"] += 1
            if answer and example.label == UNLABELLED:
                example = _labelled(example, answer)
        if early := self.labels.pop(id, None):
            self.counts["joined" if example.label == UNLABELLED else "repeated"] += 1
            if example.label == UNLABELLED:
                example = _labelled(example, early)

        unlabelled = example._replace(label=UNLABELLED)
        if self.holding and len(self.examples) >= self.most:
            self.counts["overflow"] += 1
            self._run(unlabelled)
            return
        if example.label != UNLABELLED:
            self._add(self.answered, id, example, None)
        if self.holding or example.label == UNLABELLED:
            self._add(self.examples, id, example._replace(memo=self._run(unlabelled)), "overflow")
        else:
            self._run(example)

    def _on_label(self, id, label):
        if id in self.labels or id in self.answered:
            self.counts["repeated"] += 1
        elif id not in self.examples:
            self._add(self.labels, id, label, "unmatched")
        else:
            self.counts["joined"] += 1
            if self.holding:
                label = label._replace(time=self.examples[id].time)
            else:
                self._run(_labelled(self.examples.pop(id), label))
            self._add(self.answered, id, label, None)

    def _add(self, table, id, row, overflow):
        table[id] = row
        while len(table) > self.most:
            del table[next(iter(table))]
            if overflow:
                self.counts[overflow] += 1

    def _run(self, row):
        """Scores a row, or judges it by its memo if it has one. Returns the memo."""
        packed = self.model.pack([row.features])
        late = row.memo and LateLabels(np.array([1]), *row.memo)
        labels, weights = np.array([row.label]), np.array([1 if row.weight is None else row.weight])
        scores = self.model.run(
            Examples(packed.data, packed.bounds[:1], labels, weights, late, from_stream=True)
        )
        if row.memo is None:
            self.scores.append(scores.scores[0])
        return scores.saved, scores.class_scores


def _labelled(example, label):
    weight = example.weight if label.weight is None else label.weight
    return example._replace(label=label.label, weight=weight)
