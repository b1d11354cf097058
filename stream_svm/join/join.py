"""Joins late labels to their examples by id, whichever is read first."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.join import rules
from stream_svm.join.keys import keys_of
from stream_svm.join.rules import Arrivals
from stream_svm.join.store import ABSENT
from stream_svm.join.waiting import MEMO, Waiting
from stream_svm.limits import NO_TIME
from stream_svm.model import Model
from stream_svm.model.batches import SCORE_NOW, Examples, Recall, Scores
from stream_svm.options import LabelWait

_BOUNDLESS = 2**60
"""A longer wait or a larger table means the same as this, which compiled code can hold."""
_SPARE_STEPS = 4096
"""With two for each event, this bounds the memory that a burst of expiries takes."""


class Join:
    """Applies the rules, runs the model on the steps that they give, and stores who must wait."""

    def __init__(
        self, model: Model, waiting: Waiting, label_wait: LabelWait, counts: Counter[str]
    ) -> None:
        self._model, self._waiting, self._counts = model, waiting, counts
        self._wait_ms = min(label_wait.wait_ms, _BOUNDLESS)
        self._max_pending = min(label_wait.max_pending, _BOUNDLESS)
        self._on_timeout = label_wait.on_timeout
        model.number_labels([self._on_timeout])  # Its number must not depend on the first batch.

    def run(self, events: Arrivals, data: bytes, readings: Ints) -> tuple[Ints, Scores]:
        """Returns the events that were scored, and their scores. `data` holds the features."""
        return self._run(events, data, np.append(readings, NO_TIME))

    def pass_silence(self, milliseconds: int) -> None:
        clock = self._waiting.clock.run_on(milliseconds, self._wait_ms)
        (keys, flags), ints = keys_of([]), np.zeros(0, np.int64)
        nothing = Arrivals(keys, flags, flags, ints, ints, ints, np.zeros(0), ints, ints)
        self._run(nothing, b"", np.array([clock]))

    def _run(self, events: Arrivals, data: bytes, clock: Ints) -> tuple[Ints, Scores]:
        for table in self._waiting.tables:
            table.reserve(len(events.times))
        results, done = [], 0
        while done < len(clock):
            first = self._waiting.examples.end
            steps, done = self._decide(events, clock, done)
            results.append(self._take_steps(steps, first, events, data))
            for table in self._waiting.tables:
                table.settle()
        scored, *scores = map(np.concatenate, zip(*results, strict=True))
        return scored, Scores(*scores)

    def _decide(self, events: Arrivals, clock: Ints, done: int) -> tuple[Records, int]:
        (on_timeout,), _ = self._model.number_labels([self._on_timeout])  # A rollback may move it.
        tables = rules.Tables(
            examples=self._waiting.examples.store,
            labels=self._waiting.labels.store,
            answered=self._waiting.answered.store,
            wait_ms=self._wait_ms,
            max_pending=self._max_pending,
            on_timeout=int(on_timeout),
            memo_width=self._model.memo_width,
            steps=np.empty(2 * len(clock) + _SPARE_STEPS, rules.STEP),
            counts=np.zeros(rules.STEPS + 1, np.int64),
        )
        done, _ = rules.decide(tables, events, clock, done)
        *counts, steps = tables.counts.tolist()
        self._counts.update({name: n for name, n in zip(rules.OUTCOMES, counts, strict=True) if n})
        return tables.steps[:steps], done

    def _take_steps(
        self, steps: Records, first: int, events: Arrivals, data: bytes
    ) -> tuple[Records, ...]:
        """Returns the events scored, then their `Scores`. Rows from `first` on are new."""
        width, places, scoring = self._model.memo_width, steps["place"], steps["event"] != ABSENT
        recall = Recall(np.full(len(steps), SCORE_NOW), np.zeros((len(steps), width)))
        scored, (starts, ends) = scoring.nonzero()[0], np.empty((2, len(steps)), np.int64)
        arrivals = steps["event"][scored]
        starts[scored], ends[scored] = events.starts[arrivals], events.ends[arrivals]
        newcomers = (scoring & (places != ABSENT)).nonzero()[0]

        recent = (~scoring & (places >= first)).nonzero()[0]
        recall.sources[recent] = sources = newcomers[places[recent] - first]
        starts[recent] = starts[sources]
        older = (~scoring & (places < first)).nonzero()[0]
        recall.sources[older] = older
        extended, starts[older], recall.memos[older] = self._recall(places[older], data, width)
        examples = Examples(extended, starts, steps["label"], steps["weight"], recall, traffic=True)
        if self._model.entities:
            examples, ends = self._model.entities.enrich(examples, steps["time"])
        scores = self._model.run(examples)

        living = self._waiting.examples.living(first)
        staying = newcomers[living - first]
        spans = zip(examples.starts[staying].tolist(), ends[staying].tolist(), strict=True)
        self._store(living, recall.memos[staying], examples.data, spans)
        return arrivals, *(column[scored] for column in scores)

    def _recall(self, places: Ints, packed: bytes, width: int) -> tuple[bytes, Ints, Floats]:
        """The batch's data plus earlier batches' examples; where those start; and their memos."""
        table = self._waiting.examples
        payloads = table.payloads[places].tolist()
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        starts = len(packed) + sizes.cumsum() - sizes
        data = b"".join([packed, *payloads, bytes(width * MEMO.itemsize)])

        at_each_byte = len(data) - width * MEMO.itemsize + 1, width
        memos = np.ndarray(at_each_byte, MEMO, data, strides=(1, MEMO.itemsize))[starts]
        widths = table.store.rows["detail"][places]
        memos[np.arange(width) >= widths[:, None]] = 0.0  # Classes met since have widened memos.
        return data, starts + widths * MEMO.itemsize, memos

    def _store(
        self, places: Ints, memos: Floats, data: bytes, spans: Iterable[tuple[int, int]]
    ) -> None:
        """An example waits with the features that it was scored on."""
        as_bytes = memos.astype(MEMO).view(f"V{memos.shape[1] * MEMO.itemsize}").ravel().tolist()
        parts = zip(as_bytes, spans, strict=True)
        payloads = [memo + data[start:end] for memo, (start, end) in parts]
        self._waiting.examples.payloads[places] = np.fromiter(payloads, object, len(payloads))
