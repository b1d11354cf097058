"""Joins late labels to their examples by id, whichever is read first."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.join import rules
from stream_svm.join.keys import keys_of
from stream_svm.join.rules import Arrivals
from stream_svm.join.store import ABSENT
from stream_svm.join.waiting import SCORE, Waiting
from stream_svm.limits import NO_TIME
from stream_svm.model.batches import SAVED_PREDICTION, Examples, LateLabels, Scores
from stream_svm.options import LabelWait

_BOUNDLESS = 2**60
"""A longer wait or a larger table means the same as this, which compiled code can hold."""
_SPARE_STEPS = 4096
"""With two for each event, this bounds the memory that a burst of expiries takes."""


class Steps(NamedTuple):
    """What the model is to do next, in order: score this example, learn that one."""

    examples: Examples
    times: Ints
    events: Ints
    """For each step, the event that it scores, or ABSENT."""
    places: Ints
    """For each step, its example's row, or ABSENT."""


class Join:
    """Turns events into steps for the model, and stores who must wait. It calls nothing."""

    def __init__(self, waiting: Waiting, label_wait: LabelWait, counts: Counter[str]) -> None:
        self._waiting, self._counts = waiting, counts
        self._wait_ms = min(label_wait.wait_ms, _BOUNDLESS)
        self._max_pending = min(label_wait.max_pending, _BOUNDLESS)

    def steps(
        self, events: Arrivals, data: bytes, readings: Ints, on_timeout: int
    ) -> Iterator[Steps]:
        """Call `keep` with each, before asking for the next. `data` holds the features."""
        return self._steps(events, data, np.append(readings, NO_TIME), on_timeout)

    def steps_of_silence(self, milliseconds: int, on_timeout: int) -> Iterator[Steps]:
        clock = self._waiting.clock.run_on(milliseconds, self._wait_ms)
        (keys, flags), ints = keys_of([]), np.zeros(0, np.int64)
        nothing = Arrivals(keys, flags, flags, ints, ints, ints, np.zeros(0), ints)
        return self._steps(nothing, b"", np.array([clock]), on_timeout)

    def _steps(
        self, events: Arrivals, data: bytes, clock: Ints, on_timeout: int
    ) -> Iterator[Steps]:
        for table in self._waiting.tables:
            table.reserve(len(events.times))
        done = 0
        while done < len(clock):
            first = self._waiting.examples.end
            tables = rules.Tables(
                examples=self._waiting.examples.store,
                labels=self._waiting.labels.store,
                answered=self._waiting.answered.store,
                wait_ms=self._wait_ms,
                max_pending=self._max_pending,
                on_timeout=on_timeout,
                steps=np.empty(2 * len(clock) + _SPARE_STEPS, rules.STEP),
                counts=np.zeros(rules.STEPS + 1, np.int64),
            )
            done, _ = rules.decide(tables, events, clock, done)
            *counts, steps = tables.counts.tolist()
            self._counts.update({k: n for k, n in zip(rules.OUTCOMES, counts, strict=True) if n})
            yield self._with_features(tables.steps[:steps], first, events, data)

    def _with_features(self, steps: Records, first: int, events: Arrivals, data: bytes) -> Steps:
        """Rows from `first` on are new."""
        places, scoring = steps["place"], steps["event"] != ABSENT
        sources, starts = np.arange(len(steps)), np.empty(len(steps), np.int64)
        starts[scoring] = events.starts[steps["event"][scoring]]
        newcomers = (scoring & (places != ABSENT)).nonzero()[0]
        recent, older = ~scoring & (places >= first), ~scoring & (places < first)
        sources[recent] = newcomers[places[recent] - first]
        starts[recent] = starts[sources[recent]]

        table = self._waiting.examples
        payloads = table.payloads[places[older]].tolist()
        widths = table.store.rows["detail"][places[older]]
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        at, width = len(data) + sizes.cumsum() - sizes, int(widths.max(initial=0))
        data = b"".join(
            [data, *payloads, bytes(SAVED_PREDICTION.itemsize + width * SCORE.itemsize)]
        )
        saved = np.ndarray(len(data) - SAVED_PREDICTION.itemsize + 1, SAVED_PREDICTION, data, 0, 1)
        at_each_byte = len(data) - width * SCORE.itemsize + 1, width
        scores = np.ndarray(at_each_byte, SCORE, data, strides=(1, SCORE.itemsize))
        scores = scores[at + SAVED_PREDICTION.itemsize]
        scores[np.arange(width) >= widths[:, None]] = 0.0  # Classes met since had no score.
        sources[older] = len(steps) + np.arange(len(at))
        starts[older] = at + SAVED_PREDICTION.itemsize + widths * SCORE.itemsize
        late = LateLabels(sources, saved[at], scores)
        examples = Examples(data, starts, steps["label"], steps["weight"], late, from_stream=True)
        return Steps(examples, steps["time"], steps["event"], places)

    def keep(self, steps: Steps, examples: Examples, scores: Scores) -> None:
        """An example waits with its prediction, and with the features that it was scored on."""
        table = self._waiting.examples
        new = ((steps.events != ABSENT) & (steps.places != ABSENT)).nonzero()[0]
        new = new[table.store.alive[steps.places[new]]]
        heads = np.hstack([scores.saved[new, None].view("u1"), scores.class_scores[new].view("u1")])
        as_bytes = heads.view(f"V{heads.shape[1]}").ravel().tolist()
        parts = zip(as_bytes, examples.starts[new].tolist(), scores.ends[new].tolist(), strict=True)
        payloads = [head + examples.data[start:end] for head, start, end in parts]
        table.payloads[steps.places[new]] = np.fromiter(payloads, object, len(payloads))
        table.store.rows["detail"][steps.places[new]] = scores.class_scores.shape[1]
        for table in self._waiting.tables:
            table.settle()
