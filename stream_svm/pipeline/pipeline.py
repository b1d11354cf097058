"""Check, join, score, learn."""

import logging
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.errors import Fault, Reason
from stream_svm.join.waiting import Waiting
from stream_svm.model import Model
from stream_svm.model.batches import UNLABELLED, Examples, Scores
from stream_svm.options import LabelWait
from stream_svm.pipeline.checked import check
from stream_svm.pipeline.intake import Intake
from stream_svm.pipeline.join import Join, Stamps
from stream_svm.pipeline.predictions import Predictions, pick

logger = logging.getLogger(__name__)

_NOTHING_TO_SCORE = Fault(Reason.NO_FEATURES, "there are no features to score")


class Outcome(NamedTuple):
    predictions: Predictions
    faults: dict[int, Fault]


class Pipeline:
    """Turns decoded messages into predictions and faults, and teaches the model as it goes."""

    def __init__(self, model: Model, waiting: Waiting, label_wait: LabelWait | None) -> None:
        self.model, self.waiting, self.label_wait = model, waiting, label_wait
        self.counts: Counter[str] = Counter()
        """Predictions, skips, faults by reason, and what became of late labels."""

    def process(self, intake: Intake, stamps: Stamps) -> Outcome:
        """`stamps` are read only if examples wait for their labels."""
        batch = check(intake, self.model, late_labels=self.label_wait is not None)
        if self.label_wait:
            join = Join(self.waiting, self.label_wait, self.counts, batch)
            scored, scores = join.run(self.model, stamps)
        else:
            scored, packed = batch.usable, batch.packed
            weights = np.where(np.isnan(batch.weights), 1.0, batch.weights)[scored]
            examples = Examples(packed.data, packed.bounds[scored], batch.labels[scored], weights)
            scores = self.model.run(examples)

        self.counts.update(predictions=len(scored), skipped=intake.skipped)
        self.counts.update(fault.reason for fault in batch.faults.values())
        for warning in self.model.take_warnings():
            logger.warning("%s", warning)
        return Outcome(_predictions(self.model, intake, scored, scores), batch.faults)

    def expire(self, clock: int) -> None:
        """Gives up on the rows that had waited too long by the record time `clock`."""
        if self.label_wait:
            examples, labels = self.waiting.expire(clock - self.label_wait.wait_ms)
            self.counts.update(timeout=examples, unmatched=labels)


def predict(model: Model, intake: Intake, explain: bool) -> list[dict[str, object] | Fault]:
    """An answer for each value that was taken in. Labels are ignored and nothing changes."""
    rows = intake.rows.tolist()
    packed = model.pack_encoded(intake.features, len(rows))
    scored = np.setdiff1d(packed.has_features.nonzero()[0], list(packed.faults))
    unlabelled, weights = np.full(len(scored), UNLABELLED), np.ones(len(scored))
    scores = model.run(Examples(packed.data, packed.bounds[scored], unlabelled, weights))

    answers: dict[int, dict[str, object] | Fault] = dict(intake.faults)
    answers |= {rows[i]: fault for i, fault in packed.faults.items()}
    predictions = _predictions(model, intake, scored, scores).objects()
    for i, prediction in zip(scored.tolist(), predictions, strict=True):
        answers[rows[i]] = answer = msgspec.structs.asdict(prediction)
        if explain:
            answer["contributions"], answer["bias"] = model.explain(packed, i)
    count = len(rows) + len(intake.faults) + intake.skipped
    return [answers.get(row, _NOTHING_TO_SCORE) for row in range(count)]


def _predictions(model: Model, intake: Intake, scored: Ints, scores: Scores) -> Predictions:
    return Predictions(
        intake.rows[scored],
        pick(intake.ids, scored),
        np.array(model.outputs, dtype=object)[scores.classes].tolist(),
        scores.scores.tolist(),
        scores.probabilities.tolist(),
        scores.steps.tolist(),
    )
