"""Takes events in order: joins late labels, scores, and learns."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Ints
from stream_svm.errors import Fault, Reason
from stream_svm.join.join import Join, Steps
from stream_svm.join.keys import keys_of, place_keys
from stream_svm.join.rules import Arrivals
from stream_svm.join.waiting import Waiting
from stream_svm.limits import NO_TIME
from stream_svm.model import Model
from stream_svm.model.batches import UNLABELLED, Examples, Scores
from stream_svm.model.learner.explain import explain
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.label_log import LabelLog
from stream_svm.pipeline.predictions import Predictions
from stream_svm.pipeline.timekeeper import Source, Timekeeper
from stream_svm.spelling import canonical_ids

logger = logging.getLogger(__name__)

_NOTHING_TO_SCORE = Fault(Reason.NO_FEATURES, "there are no features to score")
_WAIT_IS_OFF = Fault(
    Reason.NEEDS_LABEL_WAIT,
    "a label without features; to join it to an earlier example, run with --label-wait "
    "(or, if this is a flat record, with --features-field .)",
)
_NO_ID = Fault(Reason.BAD_ID, "a label without features needs an id or a record key to join by")


class Outcome(NamedTuple):
    predictions: Predictions
    faults: dict[int, Fault]
    """By position among the events."""


class Pipeline:
    """Turns events into predictions and faults, and teaches the model as it goes."""

    def __init__(
        self,
        model: Model,
        waiting: Waiting,
        label_wait: LabelWait | None,
        publish_from: int = NO_TIME,
        sources: Sequence[Source] = (),
        labels_lost_before: int = NO_TIME,
        label_log: LabelLog | None = None,
    ) -> None:
        self.label_log = label_log
        self.model, self.waiting, self.label_wait = model, waiting, label_wait
        self.counts: Counter[str] = Counter()
        """Predictions, skips, faults by reason, and what became of late labels."""
        self._join = label_wait and Join(waiting, label_wait, labels_lost_before, self.counts)
        model.assume(self.assumed)
        self._publish_from, self._warned_of_keys = publish_from, False
        self.uses_time = bool(label_wait or model.options.entity)
        self._timekeeper = Timekeeper(waiting, label_wait, self.uses_time, sources, self.counts)

    def process(self, events: Events) -> Outcome:
        labels, usable, faults = self.check(events)
        rows = usable.nonzero()[0]
        events, readings = self._timekeeper.follow(events, rows)
        if self.label_log:
            self.label_log.begin(events, rows)
        if self._join:
            arrivals = _arrivals(events, rows, labels, self.model.options)
            joined, scores = self._run(
                self._join.steps(arrivals, events.data, readings, self.assumed, self.model.options)
            )
            scored, self.model.fields.too_late = rows[joined], self._join.delays.too_late()
        else:
            scored, weights = rows, np.where(np.isnan(events.weights), 1.0, events.weights)
            examples = _examples(
                self.model, events, rows, labels[rows], weights[rows], from_stream=True
            )
            scores = self.model.run(examples)
            if self.label_log:
                self.label_log.add(examples, self.model.classes.outputs)
        if miskeyed := int(events.miskeyed[scored].sum()):
            self._note_miskeyed(miskeyed)
        if self._publish_from != NO_TIME:
            stated = events.stated_times[scored]
            wanted = (stated >= self._publish_from) | (stated == NO_TIME)
            scored, scores = scored[wanted], Scores._make(column[wanted] for column in scores)

        skipped = events.length - len(rows) - len(faults)
        self.counts.update(predictions=len(scored), skipped=skipped)
        if self.model.options.review_rate:
            self.counts["reviews"] += int(scores.reviews.sum())
        self.counts.update(fault.reason for fault in faults.values())
        for warning in self.model.take_warnings():
            logger.warning("%s", warning)
        return Outcome(Predictions.of(self.model, events, scored, scores), faults)

    def _note_miskeyed(self, count: int) -> None:
        self.counts["miskeyed"] += count
        if not self._warned_of_keys:
            self._warned_of_keys = True
            logger.warning(
                "Examples are not keyed by their --entity, so each shard sees only part of an "
                "entity's history. Key the examples and the labels by it."
            )

    def check(self, events: Events) -> tuple[Ints, Flags, dict[int, Fault]]:
        """Each event's class number, whether the model can use it, and all the faults."""
        unusable = (~events.usable).nonzero()[0].tolist()
        faults = {row: fault for row in unusable if (fault := events.faults[row])}
        lone = (events.usable & ~events.has_features).nonzero()[0]
        if self._join:
            lone = lone[np.equal(events.ids[lone], np.array(None))]
        faults |= dict.fromkeys(lone.tolist(), _NO_ID if self._join else _WAIT_IS_OFF)

        names = events.labels.tolist()
        for row in lone.tolist():  # An unusable message must not add a class.
            names[row] = None
        labels, label_faults = self.model.number_labels(names)
        faults |= label_faults
        usable = events.usable.copy()
        usable[list(faults)] = False
        return labels, usable, faults

    def pass_silence(self, milliseconds: int) -> None:
        """Lets the clock run on, for a time in which every input was read to its end and silent."""
        if self._join:
            self._run(self._join.steps_of_silence(milliseconds, self.assumed, self.model.options))

    @property
    def assumed(self) -> int:
        """The class number of `--on-timeout`, which a rollback may move."""
        return assumed_label(self.model, self.label_wait)

    def _run(self, batches: Iterable[Steps]) -> tuple[Ints, Scores]:
        """Returns the events that were scored, and their scores."""
        assert self._join
        results = []
        for steps in batches:
            examples = self.model.enrich(steps.examples, steps.times)
            scores = self.model.run(examples)
            self._join.keep(examples, scores)
            if self.label_log:
                self.label_log.add(examples, self.model.classes.outputs, steps)
            scored = (steps.events >= 0).nonzero()[0]
            results.append([column[scored] for column in (steps.events, *scores)])
        scored, *columns = map(np.concatenate, zip(*results, strict=True))
        return scored, Scores(*columns)


def assumed_label(model: Model, label_wait: LabelWait | None) -> int:
    return int(model.number_labels([label_wait and label_wait.on_timeout])[0][0])


def _examples(
    model: Model, events: Events, rows: Ints, labels: Ints, weights: Floats, from_stream: bool
) -> Examples:
    examples = Examples(events.data, events.bounds[rows], labels, weights, from_stream=from_stream)
    return model.enrich(examples, events.times[rows])


def _arrivals(events: Events, rows: Ints, labels: Ints, options: ModelOptions) -> Arrivals:
    ids = events.ids[rows].tolist()
    keys, has_id = keys_of(ids if options.legacy_input else canonical_ids(ids))
    if not has_id.all():
        nameless = rows[~has_id]
        keys[~has_id] = place_keys(
            events.topics[nameless], events.partitions[nameless], events.offsets[nameless]
        )
    times, stated = events.times[rows], events.stated_times[rows]
    return Arrivals(
        keys=keys,
        has_id=has_id,
        has_features=events.has_features[rows],
        times=times,
        label_times=np.where(stated == NO_TIME, times, np.minimum(stated, times)),
        partitions=events.partitions[rows],
        labels=labels[rows],
        weights=events.weights[rows],
        starts=events.bounds[rows],
    )


def predict(
    model: Model, events: Events, explained: bool, name: str = ""
) -> list[dict[str, object] | Fault]:
    """An answer for each event. Labels are ignored and nothing changes."""
    rows = (events.usable & events.has_features).nonzero()[0]
    unlabelled, weights = np.full(len(rows), UNLABELLED), np.ones(len(rows))
    examples = _examples(model, events, rows, unlabelled, weights, from_stream=False)
    scores = model.run(examples)

    answers = [fault or _NOTHING_TO_SCORE for fault in events.faults]
    predictions = Predictions.of(model, events, rows, scores).as_lines(name).splitlines()
    for i, (row, prediction) in enumerate(zip(rows.tolist(), predictions, strict=True)):
        answers[row] = answer = msgspec.json.decode(prediction)
        if explained:
            answer["contributions"], answer["bias"] = explain(
                model.learner, examples.data, examples.starts[i]
            )
    return answers
