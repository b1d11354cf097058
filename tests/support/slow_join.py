"""Late labels, one message at a time in plain Python: what the compiled join must equal.

Every label that an example gets is kept, and the one that stands is worked out afresh each time.
The model takes one step at a time, so it never sees a later message while it scores.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_svm.limits import NO_TIME
from stream_svm.model.batches import (
    ASSUMED,
    COUNT,
    SAVED,
    SCORE,
    TEACH,
    UNLABELLED,
    Examples,
    LateLabels,
)
from tests.support.slow_clock import SlowClock


class Label(NamedTuple):
    value: int
    """UNLABELLED says that the outcome is unknown."""
    weight: float | None
    time: int


@dataclass(eq=False)
class Case:
    """An id for the length of one wait. Until its example comes, it has only labels."""

    id: object
    time: int
    wait: int
    labels: list
    number: int | None = None
    """The example's place among the predictions."""
    weight: float = 1.0
    assumed: int = UNLABELLED
    counts_at_end: bool = False
    data: bytes = b""
    """Its features as they were scored."""
    saved: np.ndarray = field(default_factory=lambda: np.zeros(1, SAVED))
    class_scores: np.ndarray | None = None

    @property
    def latest(self):
        """By time, and then by arrival."""
        return max(reversed(self.labels), key=lambda label: label.time, default=None)

    @property
    def outcome(self):
        """The label that stands, and its weight."""
        value, weight, _ = self.latest or (self.assumed, None, None)
        weight = self.weight if weight is None else weight
        return (value if weight else UNLABELLED), weight


class SlowJoin:
    def __init__(self, model, label_wait, final=False):
        """`final` tells the model that no label can change, as when there is no --label-wait."""
        self.final = final
        self.model, self.cases, self.counts = model, [], Counter()
        self.scores, self.probabilities = [], []
        self.taught, self.counted = {}, {}
        """By prediction: the label that the model now holds, and the one that the losses took."""
        self.clock = SlowClock(0)
        self.configure(label_wait)

    def configure(self, label_wait):
        """As at a restart. Whatever is waiting keeps its wait and its assumed label."""
        self.wait = self.clock.wait = label_wait.wait_ms
        self.most = label_wait.max_pending or float("inf")
        (self.assumed,), _ = self.model.number_labels([label_wait.on_timeout])
        self.model.assume(self.assumed)

    @property
    def pending(self):
        return sum(map(self._is_pending, self.cases))

    @property
    def held(self):
        """How many examples of each class the model should have learned, and not taken back."""
        return Counter(label for label in self.taught.values() if label != UNLABELLED)

    def _is_pending(self, case):
        return case.number is not None and case.number not in self.counted

    def feed(self, message, time, stated=None):
        """`time` is what the merge believed, if that is not the message's `stated` time."""
        is_example, stated = "features" in message, time if stated is None else stated
        time = self.clock.follow(time, not is_example)
        self._drop_overflow()  # The limit may have been lowered.
        self.expire(self.clock.reading)
        now, labels = max(time, self.clock.reading), self._labels_in(message, min(stated, time))
        id = str(message["id"]) if "id" in message else object()
        known = next((case for case in self.cases if case.id == id), None)
        if known and now > known.time + known.wait:
            known = self._close(known)
        case = Case(id, now, self.wait, labels)
        if is_example:
            self._on_example(case, known, message)
        elif known:
            self._on_label(known, *labels, now)
        else:
            self.cases.append(case)
        self._drop_overflow()

    def _labels_in(self, message, time):
        weight = message.get("weight")
        if "features" not in message and weight == 0:
            return [Label(UNLABELLED, 0, time)]
        (value,), _ = self.model.number_labels([message.get("label")])
        return [] if value == UNLABELLED else [Label(value, weight, time)]

    def _on_example(self, case, known, message):
        if known:
            self._take_place_of(known, case)
        case.number, case.weight = len(self.scores), message.get("weight", 1.0)
        case.assumed, case.counts_at_end = self.assumed, self.assumed != UNLABELLED
        case.data = self.model.pack([message["features"]]).data
        if case.counts_at_end and self.pending >= self.most:
            self.counts["overflow"] += 1
            self._run(case, SCORE, UNLABELLED, 1.0, case.time)
            return
        self._teach(case, case.time, SCORE)
        if case.counts_at_end or "id" in message:
            self.cases.append(case)

    def _take_place_of(self, old, new):
        """The labels pass to the new example, unless the losses have counted them with the old."""
        self.cases.remove(old)
        theirs, own = old.latest, new.latest
        is_later = own and not (theirs and theirs.time > own.time)
        revised = is_later and theirs and theirs.value != own.value
        if old.number is None:
            self.counts["repeated" if is_later else _outcome(own, theirs)] += 1
        else:
            self.counts.update(revised=int(bool(revised)), replaced=self._is_pending(old))
            if revised or self._is_pending(old):
                self._run(old, TEACH, UNLABELLED, 0.0, new.time)
                self.taught[old.number] = UNLABELLED
        if old.number not in self.counted:
            new.labels = old.labels + new.labels

    def _on_label(self, case, label, now):
        before = case.latest
        case.labels.append(label)
        self.counts[_outcome(before, case.latest)] += 1
        if case.number is not None and case.latest is label:
            self._teach(case, now)

    def expire(self, clock):
        """Cases leave in the order of their arrival."""
        while self.cases and clock > self.cases[0].time + self.cases[0].wait:
            self._close(self.cases[0])

    def _close(self, case):
        self.cases.remove(case)
        if case.number is None:
            self.counts["unmatched"] += 1
        elif self._is_pending(case):
            self.counts["timeout"] += not case.labels
            self._hand_over(case, COUNT, case.time + case.wait)

    def _drop_overflow(self):
        while self.assumed == UNLABELLED and self.pending > self.most:
            case = self.cases.pop(0)
            self.counts.update(overflow=self._is_pending(case), unmatched=case.number is None)

    # Asking the model.

    def _teach(self, case, now, also=0):
        """Without an assumed label, the losses count the first that comes."""
        counts_now = self._is_pending(case) and not case.counts_at_end
        self._hand_over(case, also | TEACH | COUNT * counts_now, now)
        self.taught[case.number], _ = case.outcome

    def _hand_over(self, case, action, now):
        label, weight = case.outcome
        if label == UNLABELLED:
            action &= ~COUNT
        if action & COUNT:
            self.counted[case.number] = label
        if action:
            self._run(case, action | ASSUMED * (not case.labels), label, weight, now)

    def _run(self, case, action, label, weight, now):
        is_new = action & SCORE
        late = LateLabels(
            actions=np.array([action]),
            sources=np.array([0 if is_new else 1]),
            dates=_times(case.time),
            saved=np.zeros(1 if is_new else 2, SAVED),
            class_scores=np.zeros((0, 0)) if is_new else case.class_scores,
            assumed=self.assumed,
        )
        late.saved[-1:] = case.saved
        columns = np.array([0]), np.array([label]), np.array([weight], float)
        examples = Examples(case.data, *columns, None if self.final else late, True)
        examples = self.model.enrich(examples, _times(now))
        scores = self.model.run(examples)
        case.saved = late.saved[-1:]
        if is_new:
            case.data = examples.data[examples.starts[0] : scores.ends[0]]
            case.class_scores = scores.class_scores
            self.scores.append(scores.scores[0])
            self.probabilities.append(scores.probabilities[0])


def held_by(model):
    return Counter(dict(enumerate(model.learner.svm.classes.counts.tolist())))


def _outcome(before, after):
    """How a label is counted, from the one that stood before it and the one that stands now."""
    if before and before.value == after.value:
        return "repeated"
    if after.value == UNLABELLED:
        return "withdrawn"
    return "revised" if before else "joined"


def _times(time):
    return np.array([min(max(time, NO_TIME), 2**62)], np.int64)
