"""The model, as the rest of the program sees it."""

import time
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Flags, Ints
from stream_svm.errors import Fault
from stream_svm.features.packing import Packed, encode_all, pack
from stream_svm.features.tokens import hash_name
from stream_svm.features.walk import rules_for
from stream_svm.model import kernel, memos
from stream_svm.model.batches import NO_CLASS, SCORE_NOW, UNLABELLED, Examples, Scores
from stream_svm.model.changes import check_changes, unused_rows
from stream_svm.model.classes import Classes
from stream_svm.model.entities.entities import Entities
from stream_svm.model.flags import restart_quantile
from stream_svm.model.health import Health, HealthMonitor
from stream_svm.model.kernel_batch import Batch, batch_of, check_batch
from stream_svm.model.reports import insight, ranking
from stream_svm.model.reports.drift import NO_BLOCK, DriftDetector
from stream_svm.model.reports.report import Point, Report, Totals
from stream_svm.model.reports.tenants import Tenant, tenants
from stream_svm.model.settings import settings_for
from stream_svm.model.sharing.baseline import Baseline, grown, start_baseline
from stream_svm.model.sharing.merge import merge
from stream_svm.model.sharing.publish import take_update
from stream_svm.model.sharing.update import decode_update, encode_update
from stream_svm.model.storage import format1
from stream_svm.model.storage.forms import Image
from stream_svm.model.storage.journal import Journal, unlearned
from stream_svm.model.storage.pruning import rows_naming, without_rows
from stream_svm.model.storage.room import Room
from stream_svm.model.storage.sections import with_defaults
from stream_svm.model.storage.store import ROW_MARKS, Store
from stream_svm.model.storage.versions import FORMAT, decode, reading
from stream_svm.model.work import this_thread
from stream_svm.options import ModelOptions


class Model:
    """A linear SVM that learns from batches of examples.

    Its results depend on the order of the examples alone: never on how they were batched, nor on
    snapshots and deltas in between. `pack` is safe on any thread at any time. The rest needs a
    lock if one thread learns while another reads.
    """

    def __init__(self, options: ModelOptions) -> None:
        self._reset(options)
        self._whole_delta = False
        self.shards = 1
        self.paused = False
        """Then labels are judged and counted, and nothing is learned."""
        self._baseline: Baseline | None = None
        self._journal: Journal | None = None
        """Kept while nothing but learning has changed the rows since the last delta."""
        self.journal_seconds = 0.0
        """The CPU time that the journals written or read so far take to learn again."""

    def _reset(self, options: ModelOptions) -> None:
        self.options = options
        self._classes = Classes(options)
        self._rules = rules_for(options)
        self._store = Store(settings_for(options, self._classes))
        self._adopt(options)
        self._drift = DriftDetector()
        self.entities = self._new_entities(options)
        self.fields = HealthMonitor(options)

    def _new_entities(self, options: ModelOptions) -> Entities | None:
        return Entities(options, binary=not self._classes.multiclass) if options.entity else None

    def configure(self, options: ModelOptions, accept_changes: bool = False) -> None:
        """Adopt a command's options. To change how features are made, `accept_changes`."""
        features_change = check_changes(self.options, options, accept_changes)
        if features_change:
            self._rules, self._whole_delta = rules_for(options), True
            self._remove_rows(unused_rows(self._store, options), options)
        if features_change or options.max_entities != self.options.max_entities:
            self.pool_entities([self], options)
        self._journal = None
        self.fields.configure(options)
        self._adopt(options)

    def _remove_rows(self, gone: Flags, options: ModelOptions) -> None:
        self._store = without_rows(self._store, gone, settings_for(options, self._classes))
        self._baseline = None

    def pool_entities(self, models: Sequence["Model"], options: ModelOptions) -> None:
        """Take as this model's history the latest that any of `models` has of each entity."""
        sources = [model.entities for model in models if model.entities]
        self.entities, self._whole_delta = self._new_entities(options), True
        if self.entities and sources:
            self.entities.take_over(sources)

    def _adopt(self, options: ModelOptions) -> None:
        """Bring the kernel's settings and arrays in line with the options and the classes."""
        self._store.state.settings[:] = settings_for(options, self._classes)
        self._store.widen(len(self._classes.names))
        if self._store.state.quantile["rate"][0] != (options.flag_rate or 0.0):
            restart_quantile(self._store.state)
        self.options = options

    @property
    def step(self) -> int:
        """How many examples have been learned, by all shards."""
        return int(self._store.state.core["step"][0])

    @property
    def outputs(self) -> Sequence[int | str | None]:
        """What `prediction` says for each class number.

        Under `--multiclass` it ends in None, which NO_CLASS (-1) indexes.
        """
        if not self._classes.named:
            return (-1, 1)
        return (*self._classes.names, None) if self._classes.open else tuple(self._classes.names)

    @property
    def store(self) -> Store:
        """Its arrays, for reading only."""
        return self._store

    @property
    def memo_width(self) -> int:
        return memos.SCORES + int(self._store.state.settings["outputs"][0])

    def pack(self, features: Sequence[object]) -> Packed:
        """Encode and check each example's features: a dict, a list, or None for no features."""
        return self.pack_encoded(encode_all(features), len(features))

    def pack_encoded(self, data: bytes, count: int) -> Packed:
        """`pack` for the joined results of `encode_all`, which hold `count` examples."""
        packed = pack(data, count, self._rules, this_thread.work.tokens)
        if entities := self.entities:
            unfit = pack(data, count, entities.rules, this_thread.work.tokens).faults
            packed.faults.update(unfit | packed.faults)
        return packed

    def number_labels(self, labels: Sequence[object]) -> tuple[Ints, dict[int, Fault]]:
        """Class numbers for raw labels. None, and any label with a fault, is UNLABELLED.

        A new `--multiclass` name gets its number here, but takes part only once it is taught.
        """
        numbered = self._classes.number_all(labels)
        self.fields.refused_labels += len(numbered[1])
        if len(self._classes.names) > len(self._store.state.class_counts):
            self._adopt(self.options)
        return numbered

    def enrich(self, examples: Examples, times: Ints) -> Examples:
        """Add each example's entity history, before it is run. Traffic joins that history."""
        return self.entities.enrich(examples, times)[0] if self.entities else examples

    def run(self, examples: Examples) -> Scores:
        """Score, count the losses, and learn, one example after another."""
        if (examples.labels != UNLABELLED).any():
            self._drift.prepare(self._store.state)
            if self.shards > 1:
                self._current_baseline()
        return self._run(examples)[0]

    def _run(self, examples: Examples, relearning: bool = False) -> tuple[Scores, int]:
        """Also returns the last example's count of terms, which are still in the work space."""
        batch = batch_of(examples, relearning, self.paused)
        check_batch(batch, len(self._classes.names), self.memo_width)
        kinds = ("i8", "f8", "f8", "i8", "u1")
        scores = Scores._make(np.zeros(len(batch.starts), kind) for kind in kinds)
        began = time.thread_time()
        done = self._watch(examples, batch, scores) if examples.traffic else 0
        size = self._run_kernel(batch, scores, done)
        seconds = time.thread_time() - began
        self.journal_seconds += seconds * relearning
        if self._journal and not self._journal.add(examples, batch.ends, seconds):
            self._journal = None
        errors = batch.block_errors[batch.block_errors != NO_BLOCK]
        self._drift.update(self._store.state, errors.tolist())
        return scores, size

    def _run_kernel(self, batch: Batch, scores: Scores, done: int) -> int:
        while True:
            state, work = self._store.state, this_thread.work
            done, size, room = kernel.run(state, self._rules, work, batch, scores, done)
            if done == len(batch.starts):
                return size
            self._store.make_room(room)

    def _watch(self, examples: Examples, batch: Batch, scores: Scores) -> int:
        """Count the fields. Run up to each example that they want explained, and say how far."""
        new = np.arange(len(batch.starts))
        new = new[batch.sources == SCORE_NOW] if len(batch.sources) else new
        done, explanations, packed = 0, [], Packed(examples.data, batch.starts, {})
        for place in self.fields.to_explain(len(new)):
            i = int(new[place])
            self._run_kernel(batch._replace(starts=batch.starts[:i]), scores, done)
            explanations.append(self.explain(packed, i)[0])
            done = i
        self.fields.watch(examples.data, batch.starts[new], explanations)
        self.fields.watch_labels(examples.data, batch.starts, batch.labels)
        return done

    def explain(self, packed: Packed, i: int) -> tuple[dict[str, float], float]:
        """Example i's contributions by feature name, and the bias. They sum to its score."""
        alone = Examples(packed.data, packed.bounds[i : i + 1], np.array([UNLABELLED]), np.ones(1))
        scores, size = self._run(alone)
        output = int(scores.classes[0]) if self._classes.multiclass else 0
        if output == NO_CLASS:
            return {}, 0.0
        parts = insight.contributions(self._store, this_thread.work, size, output)
        return parts, float(insight.biases(self._store)[output])

    def strongest(self, n: int) -> list[tuple[str, float]]:
        """The n largest weights by size, for display. Multiclass names end in "→ class"."""
        names = self._classes.names if self._classes.multiclass else None
        return insight.strongest(self._store, n, names)

    def coefficients(self) -> tuple[object, object]:
        """A plain model's weights by name and its bias. If multiclass, each is keyed by class."""
        return insight.coefficients(self._store, self._classes.names, self._classes.multiclass)

    def report(self) -> Report:
        return insight.report(self._store, self._classes.names)

    def precision_recall(self) -> dict[str, list[Point]]:
        return ranking.precision_recall(self._store.state)

    def tenants(self, most: int | None = None) -> list[Tenant]:
        """Under `--per`, the count and losses of each tenant, or of the `most` busiest."""
        return tenants(self._store, self.options.per[0], most) if self.options.per else []

    def forget(self, field: str, value: str) -> bool:
        """Remove every row that names the value, and its `--entity` history. Say if it had any.

        Like a rollback, it drops what this shard has not yet published.
        """
        name = f"{field}={value}"
        gone = rows_naming(self._store, name)
        known = bool(gone.any())
        if known:
            self._remove_rows(gone, self.options)
        if self.entities and field in self.options.entity:
            size = self.entities.size
            self.entities.take_over([self.entities], but=hash_name(name))
            known |= self.entities.size < size
        self._baseline = self._journal = None
        self._whole_delta = True
        return known

    def health(self, most_fields: int | None = None) -> Health:
        fields = self.fields.report(most_fields)
        return Health(fields, self.fields.advice(self._totals(), self._classes.names))

    def take_warnings(self, final: bool = False) -> list[str]:
        """The advice that has not been given yet. `final` says that the input has ended."""
        if not (final or self.fields.warnings_are_due):
            return []
        return self.fields.take_warnings(self._totals(), self._classes.names, final)

    def _totals(self) -> Totals:
        return Totals(*self._store.state.totals[list(Totals.__struct_fields__)][0].item())

    def clear_totals(self) -> None:
        """Start the running losses at zero, as for a warm start or a new shard."""
        state = self._store.state
        state.counted[state.bins["key"] != 0] = True
        for array in (state.totals, state.bins):
            array[:] = with_defaults(np.zeros_like(array))
        self.fields.start_input()
        self._drift = DriftDetector()

    def image(self, whole: bool = True, with_entities: bool = True) -> Image:
        options, names = msgspec.structs.asdict(self.options), list(self._classes.names)
        entities = self.entities.dump(whole) if self.entities and with_entities else {}
        fields = self.fields.dump(whole) if with_entities else {}
        if not whole and self._journal and self._journal.beats(self._store.marked_bytes()):
            sections = self._store.dump(whole, but=ROW_MARKS)
            return Image(
                FORMAT, options, names, whole, sections, entities, self._journal.dump(), fields
            )
        return Image(FORMAT, options, names, whole, self._store.dump(whole), entities, {}, fields)

    @classmethod
    def from_image(cls, image: Image) -> Self:
        model = cls(image.model_options())
        model._load(image)
        return model

    def _load(self, image: Image) -> None:
        options = image.model_options()
        if image.whole:
            self._reset(options)
        for name in image.classes[len(self._classes.names) :]:
            self._classes.add(name)
        self._adopt(options)
        self._journal = None
        if image.journal:
            self._relearn(image)
        self._store.load(image.sections)
        if self.entities:
            self.entities.load(image.entities)
        self.fields.load(image.fields, options)
        self._drift = DriftDetector()
        self._baseline = None

    def _relearn(self, delta: Image) -> None:
        self._run(unlearned(delta.journal, self._store.state.core["clock"][0]), relearning=True)
        self._store.clear_marks()
        self._store.check_size(delta.sections)

    def snapshot(self, with_entities: bool = True) -> bytes:
        return msgspec.msgpack.encode(self.image(with_entities=with_entities))

    @classmethod
    def from_snapshot(cls, data: bytes) -> Self:
        with reading("the model's snapshot"):
            return cls.from_image(decode(data, Image, format1.image))

    def take_delta(self) -> bytes:
        """All that has changed since the last delta was taken or applied."""
        image = self.image(self._whole_delta)
        delta = msgspec.msgpack.encode(image)
        if self._journal and image.journal:
            self.journal_seconds += self._journal.seconds
        self._store.clear_marks()
        if self.entities:
            self.entities.clear_marks()
        self.fields.clear_dirty()
        self._whole_delta, self._journal = False, Journal(self._store.state.core["clock"][0])
        return delta

    def apply_delta(self, data: bytes) -> None:
        with reading("a delta of the model"):
            self._load(decode(data, Image, format1.image))

    def rewind(self, older: "Model") -> None:
        """Become `older`, but keep the options, the totals, the entities and the fields.

        Its classes keep the numbers that they have now, and the later numbers are freed.
        """
        older.configure(self.options, accept_changes=True)
        options, names, now = self.options, self._classes.names, self._store.state
        entities, fields = self.entities, self.fields
        self._load(older.image(with_entities=False))
        self.entities, self.fields = entities, fields
        then = self._classes
        self._classes = Classes(options)
        shared = [number for number, name in enumerate(names) if then.find(name) is not None]
        for name in names[self._classes.declared : max(shared, default=-1) + 1]:
            self._classes.add(name)
        if len(self._classes.names) < len(names):
            self.fields.forget_labels()
        numbers = [self._classes.number(name) for name in then.names]
        self._adopt(options)
        if self._classes.open:
            self._store.renumber([n if isinstance(n, int) else NO_CLASS for n in numbers])
        self._store.state.totals[:] = now.totals
        self._store.state.blocks[:] = now.blocks
        self._store.state.bins[:] = now.bins
        restart_quantile(self._store.state)
        self._whole_delta = True

    def set_shards(self, n: int) -> None:
        """Say how many shards learn this model together. Call it before learning anything."""
        self.shards = n

    def _current_baseline(self) -> Baseline:
        """It starts at the first change, so a follower's deltas cost it nothing."""
        self._baseline = grown(self._baseline or start_baseline(self._store), self._store)
        return self._baseline

    def take_changes(self) -> bytes | None:
        """What this shard has learned since the last call. Call it before every `take_delta`."""
        update = take_update(self._store, self._current_baseline()) if self._baseline else None
        return encode_update(self._classes.names, update) if update else None

    def merge(self, changes: bytes) -> None:
        """Take in another shard's changes, which are not published again."""
        classes, update = decode_update(changes, learners=self._store.table.shape[2])
        numbers, _ = self.number_labels(classes)
        self._store.make_room(Room(len(update.entries), len(update.names), len(update.values)))
        self._journal = None
        merge(self._store, self._current_baseline(), update, numbers, self.shards)
