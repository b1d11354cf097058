"""The model, as the rest of the program sees it: a learner, and all that surrounds it."""

import time
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.errors import Fault
from stream_svm.features.packing import Packed, encode_all, pack
from stream_svm.features.respelling import respelled
from stream_svm.features.tokens import hash_name
from stream_svm.features.walk import category_name
from stream_svm.model.batches import (
    COUNT,
    NO_CLASS,
    SCORE,
    UNLABELLED,
    Batch,
    Examples,
    LateLabels,
    Scores,
)
from stream_svm.model.changes import check_changes
from stream_svm.model.checkpoint import Checkpoint, image_of
from stream_svm.model.classes import Classes
from stream_svm.model.entities.entities import Entities
from stream_svm.model.eras import Eras
from stream_svm.model.health import Health, HealthMonitor
from stream_svm.model.learner import pruning, relabelling
from stream_svm.model.learner.explain import explain
from stream_svm.model.learner.learner import Learner
from stream_svm.model.learner.reasons import named_reasons
from stream_svm.model.monitor.monitor import Monitor
from stream_svm.model.report import Report
from stream_svm.model.sharing.baseline import Baseline, sums_of
from stream_svm.model.sharing.merge import merge
from stream_svm.model.sharing.update import decode_update, encode_update
from stream_svm.model.storage.formats import read_image
from stream_svm.model.storage.forms import Image, reading
from stream_svm.options import ModelOptions


class Model:
    """A linear SVM that learns from batches of examples.

    Its results depend on the order of the examples alone: never on how they were batched, nor on
    snapshots and deltas in between. `pack` is safe on any thread at any time. The rest needs a
    lock if one thread learns while another reads.
    """

    def __init__(self, options: ModelOptions) -> None:
        self._make_parts(options)
        self.checkpoint = Checkpoint()
        self.shards = 1
        self.paused = False
        """`model pause`: labels are counted, and change neither the weights nor the entities."""
        self.frozen = False
        """`--no-learn`: labels change the entities, but not the weights."""

    def _make_parts(self, options: ModelOptions) -> None:
        self.options, self.classes = options, Classes(options)
        self.learner = Learner(options, self.classes)
        self.monitor = Monitor(options, self.classes.multiclass)
        self.entities = Entities.of(options, self.classes.multiclass)
        self.fields = HealthMonitor(options)
        self.eras = Eras()
        self._baseline: Baseline | None = None

    @property
    def step(self) -> int:
        return self.learner.step

    def pack(self, features: Sequence[object]) -> Packed:
        """Encode and check each example's features: a dict, a list, or None for no features."""
        return self.pack_encoded(encode_all(features), len(features))

    def pack_encoded(self, data: bytes, count: int) -> Packed:
        """`pack` for the joined results of `encode_all`, which hold `count` examples."""
        data = data if self.options.legacy_input else respelled(data)
        packed = pack(data, count, self.learner.rules)
        if entities := self.entities:
            packed.faults.update(pack(data, count, entities.rules).faults | packed.faults)
        return packed

    def number_labels(self, labels: Sequence[object]) -> tuple[Ints, dict[int, Fault]]:
        """Class numbers for raw labels. None, and any label with a fault, is UNLABELLED.

        A new `--multiclass` name gets its number here, but takes part only once it is taught.
        """
        numbers, faults = self.classes.number_all(labels)
        self.fields.refused_labels += len(faults)
        if len(self.classes.names) > len(self.learner.svm.classes.counts):
            self.learner.configure(self.options, self.classes)
        return numbers, faults

    def assume(self, label: int) -> None:
        """Make an untaught model predict the label that examples are assumed to have."""
        if label != UNLABELLED and not self.learner.clock:
            self.learner.start_at(label)
            self.monitor.start_at(label)
            self.checkpoint.journal = None

    def enrich(self, examples: Examples, times: Ints) -> Examples:
        """Add each example's entity history, and add the examples and their labels to that."""
        if examples.late:
            self.eras.clear_rolled_back(examples.late.saved)
        if not self.entities:
            return examples
        examples = self.entities.enrich(examples, times, None if self.paused else self._stamp)
        self.fields.evicted_idle_ms = self.entities.evicted_idle_ms
        return examples

    @property
    def _stamp(self) -> float:
        return self.eras.stamp(self.learner.clock)

    def run(self, examples: Examples) -> Scores:
        """Score and learn each example in turn. Then the monitor goes over the scores."""
        learner, late = self.learner, examples.late
        learning = not (self.paused or self.frozen)
        batch = learner.batch_of(examples, learning, self.monitor.reasons_wanted(examples))
        batch = batch._replace(usual=learner.usual_class(late.assumed if late else UNLABELLED))
        classes = learner.svm.classes._replace(counts=learner.svm.classes.counts.copy())
        firsts = (batch.labels != UNLABELLED) & (learning and not late)
        if late and learning:
            relabelling.plan(batch, self._stamp, firsts)
        if self.shards > 1 and (firsts | batch.learned | (batch.undone != UNLABELLED)).any():
            self._baseline = self._baseline or Baseline(learner)  # A follower never needs one.
        self._learn(examples, batch)
        steps = learner.step + firsts.cumsum() - firsts
        learner.progress["step"] += np.count_nonzero(firsts)

        informed_from = _informed_from(batch, classes.counts, learner.progress, late)
        self.monitor.decide(batch, informed_from, examples)
        self.monitor.count(batch, classes, learner.tenants.totals)
        reviews = self.monitor.reviews(batch, examples.from_stream)
        reasons = named_reasons(batch, learner.rules, self.options.entity, examples.coverage)
        return Scores.of(batch, steps, reviews, reasons, classes.multiclass)

    def _learn(self, examples: Examples, batch: Batch) -> None:
        """Field health wants a few examples explained as they are scored, so stop at those."""
        began, done, explanations = time.thread_time(), 0, []
        new = (batch.actions & SCORE).nonzero()[0]
        for place in self.fields.to_explain(len(new)) if examples.from_stream else ():
            self.learner.run(batch, done, done := int(new[place]))
            explanations.append(explain(self.learner, examples.data, batch.starts[done])[0])
        self.learner.run(batch, done, len(batch.starts))
        if journal := self.checkpoint.journal:
            journal.add(batch, time.thread_time() - began)
            # A journal only repeats steps. After one is taken back, the delta must hold rows.
            if journal.is_full or (batch.undone != UNLABELLED).any():
                self.checkpoint.journal = None
        if examples.from_stream:
            self.fields.watch(examples.data, batch.starts[new], explanations)
            counted = np.where(batch.actions & COUNT, batch.labels, UNLABELLED)
            self.fields.watch_labels(examples.data, batch.starts, counted)

    def report(self) -> Report:
        return Report.of(self.learner, self.monitor, self.classes.names)

    def health(self, most_fields: int | None = None) -> Health:
        self.fields.assuming = self.learner.assuming
        advice = self.fields.advice(self.monitor.losses.totals, self.classes.names)
        return Health(self.fields.report(most_fields), advice)

    def take_warnings(self, final: bool = False) -> list[str]:
        """The advice that has not been given yet. `final` says that the input has ended."""
        if not (final or self.fields.warnings_are_due):
            return []
        self.fields.assuming = self.learner.assuming
        return self.fields.take_warnings(self.monitor.losses.totals, self.classes.names, final)

    # What an operator can change.

    def configure(self, options: ModelOptions, accept_changes: bool = False) -> None:
        """Adopt a command's options. To change how features are made, `accept_changes`."""
        options = options.with_reading_of(self.options)
        features_change = check_changes(self.options, options, accept_changes)
        if features_change:
            unused = pruning.unused_rows(self.learner, options)
            self._replace(pruning.without_rows(self.learner, unused, options, self.classes))
        if features_change or options.max_entities != self.options.max_entities:
            self.pool_entities([self], options)
        self.checkpoint.journal = None  # Its examples were learned with other class weights.
        self.fields.configure(options)
        self._adopt(options)

    def _adopt(self, options: ModelOptions) -> None:
        self.learner.configure(options, self.classes)
        self.monitor.configure(options)
        self.options = options

    def _replace(self, learner: Learner) -> None:
        """Swap in a learner. Other shards miss any unsent changes. The next delta is whole."""
        self.learner, self._baseline, self.checkpoint.needs_whole = learner, None, True

    def pool_entities(self, models: Sequence["Model"], options: ModelOptions) -> None:
        """Take as this model's history the latest that any of `models` has of each entity."""
        sources = [model.entities for model in models if model.entities]
        self.entities = Entities.of(options, self.classes.multiclass, sources)
        self.checkpoint.needs_whole = True

    def forget(self, field: str, value: str) -> bool:
        """Remove every row that names the value, and its `--entity` history. Say if it had any."""
        name, learner = category_name(field, value, self.options), self.learner
        gone = learner.vocabulary.rows_naming(name)
        if known := bool(gone.any()):
            learner = pruning.without_rows(learner, gone, self.options, self.classes)
        learner.drop_kept_examples()  # Any of them may be that value's, even if it has no row.
        self._replace(learner)
        if self.entities and field in self.options.entity:
            known |= self.entities.forget(hash_name(name))
        return known

    def rewind(self, older: "Model") -> None:
        """Become `older`, but keep the options, the totals, the fields and the entities' activity.

        Its classes keep the numbers that they have now, and the later numbers are freed.
        """
        older.configure(self.options, accept_changes=True)
        names, learner, self.classes = self.classes.names, older.learner, Classes(self.options)
        common = [i for i, name in enumerate(names) if older.classes.find(name) is not None]
        for name in names[self.classes.declared : max(common, default=-1) + 1]:
            self.classes.add(name)
        if len(self.classes.names) < len(names):
            self.fields.forget_labels()
        if self.classes.open:
            found = map(self.classes.number, older.classes.names)
            numbers = np.array([n if isinstance(n, int) else NO_CLASS for n in found], np.int64)
            learner = pruning.with_classes(learner, numbers, self.options, self.classes)
        self._replace(learner)
        self.monitor.rewind(older.monitor)
        self.eras = self.eras.after_rollback(older.eras, learner.clock)
        if self.entities:
            self.entities.rewind(self.eras)

    def clear_totals(self) -> None:
        """Start the running losses at zero, as for a warm start or a new shard."""
        self.monitor.clear_totals()
        self.fields.start_input()
        self.checkpoint.needs_whole = True

    # Storing. Pickles of StreamSVM name `from_snapshot`, so it may not move.

    def snapshot(self, with_history: bool = True) -> bytes:
        return msgspec.msgpack.encode(image_of(self, with_history=with_history))

    @classmethod
    def from_snapshot(cls, data: bytes) -> Self:
        with reading("the model's snapshot"):
            return cls.from_image(read_image(data))

    @classmethod
    def from_image(cls, image: Image) -> Self:
        model = cls(image.model_options())
        model._load(image)
        return model

    def take_delta(self) -> bytes:
        """All that has changed since the last delta was taken or applied."""
        return self.checkpoint.take_delta(self)

    def apply_delta(self, data: bytes) -> None:
        with reading("a delta of the model"):
            if (image := read_image(data)).whole:
                self._make_parts(image.model_options())
            self._load(image)

    def _load(self, image: Image) -> None:
        for name in image.classes[len(self.classes.names) :]:
            self.classes.add(name)
        self._adopt(image.model_options())
        self.checkpoint.load(self, image)
        self._baseline = None

    # Learning together with other shards.

    def set_shards(self, n: int) -> None:
        """Say how many shards learn this model together. Call it before learning anything."""
        self.shards = n

    def take_changes(self) -> bytes | None:
        """What this shard has learned since the last call. Call it before every `take_delta`."""
        update = self._baseline and self._baseline.take_update(self.monitor.calibration)
        return encode_update(self.classes.names, update) if update else None

    def merge(self, changes: bytes) -> None:
        """Take in another shard's changes, which are not published again."""
        classes, update = decode_update(changes, learners=sums_of(self.learner).shape[2])
        numbers, _ = self.number_labels(classes)
        self._baseline, self.checkpoint.journal = self._baseline or Baseline(self.learner), None
        merge(self._baseline, self.monitor.calibration, update, numbers, self.shards)


def _informed_from(batch: Batch, counts: Floats, progress: Records, late: LateLabels | None) -> int:
    """The first step that comes after the model has learned any label but the assumed one.

    It also counts such labels that the batch takes back, since `counts` then loses sight of them.
    """
    assumed, retracted = late.assumed if late else UNLABELLED, bool(progress["retractions"][0])
    if late:
        progress["retractions"] += np.sum((batch.undone != UNLABELLED) & (batch.undone != assumed))
    if retracted or counts[np.arange(len(counts)) != assumed].any():
        return 0
    return int(np.append(batch.learned & (batch.labels != assumed), True).argmax()) + 1
