"""The learner's arrays: making them, growing them, and running examples through them."""

import numpy as np

from stream_svm.compiled.arrays import Floats, Ints, Records
from stream_svm.errors import BadUsage
from stream_svm.features import tokens
from stream_svm.features.walk import rules_for
from stream_svm.limits import MAX_CLASSES
from stream_svm.model.batches import (
    CONTRIBUTION,
    NO_CLASS,
    NO_REASONS,
    SAVED,
    UNLABELLED,
    Batch,
    Examples,
    ReasonsWanted,
)
from stream_svm.model.budget import Budget, Room
from stream_svm.model.classes import BALANCED, Classes
from stream_svm.model.encoding import encoder
from stream_svm.model.encoding.crosses import crosses_of
from stream_svm.model.encoding.tenants import Tenants
from stream_svm.model.encoding.terms import Scaler
from stream_svm.model.encoding.vocabulary import Vocabulary
from stream_svm.model.learner import loop, reasons
from stream_svm.model.learner.balance import BALANCE
from stream_svm.model.learner.loop import PROGRESS, StepCounts, Workspace
from stream_svm.model.learner.rehearsal import YOUTH, KeptExamples
from stream_svm.model.storage.index import add_rows
from stream_svm.model.storage.sections import Arrays
from stream_svm.model.storage.table import Stored, Table, allocated, resized
from stream_svm.model.svm import weights
from stream_svm.model.svm.class_counts import ClassCounts
from stream_svm.model.svm.ensemble import ENSEMBLE, Ensemble
from stream_svm.model.svm.mixture import LEARNERS
from stream_svm.model.svm.multiclass import MulticlassWeights
from stream_svm.model.svm.pegasos import Pegasos
from stream_svm.model.svm.weights import BIAS_ROW, BinaryWeights, Cells, V
from stream_svm.options import ModelOptions


class Learner:
    """The weights, and all that turns features into x. It knows nothing of losses or flags.

    Its parts are replaced whenever an array has to grow, so do not hold on to them.
    """

    def __init__(self, options: ModelOptions, classes: Classes) -> None:
        self.rules, self.budget = rules_for(options), Budget.of(options, classes.multiclass)
        self.svm = _new_svm(options, classes, self.budget)
        self.progress, self.balance = allocated(PROGRESS, 1), allocated(BALANCE, 1)
        self.vocabulary = Vocabulary.of(self.budget)
        self.scaler = Scaler.empty() if options.lam is None else None
        self.tenants, self._crosses = Tenants.of(options), crosses_of(options)
        self._interactions = options.interactions
        self._kept = KeptExamples.empty(with_room=options.interactions)
        self.step_counts = StepCounts(np.zeros(0, np.float32), np.zeros((1, LEARNERS)))
        self.capacity = Room(2, 1, 1 + MAX_CLASSES)
        self.configure(options, classes)

    def configure(self, options: ModelOptions, classes: Classes) -> None:
        """Take the class weights from the options, and make room for every class so far."""
        counts = self.svm.classes._replace(
            counts=resized(self.svm.classes.counts, len(classes.names)),
            weights=classes.weights(options.class_weight),
            balanced=options.class_weight == BALANCED,
        )
        self.svm, self._legacy = self.svm._replace(classes=counts), options.legacy_input
        self._grow(self.capacity)

    @property
    def step(self) -> int:
        """How many examples have been learned, by all shards."""
        return int(self.progress["step"][0])

    @property
    def clock(self) -> float:
        return float(self.progress["clock"][0])

    @property
    def assuming(self) -> bool:
        """Whether it has ever learned an assumed label."""
        return bool(self.balance["assuming"][0])

    @property
    def kept(self) -> KeptExamples:
        """The examples to rehearse. Their memory is freed once the model is too old to rehearse."""
        if len(self._kept.ring.rows) and (self._legacy or self.clock >= YOUTH):
            self._kept = KeptExamples.empty(with_room=False)
        return self._kept

    @property
    def has_kept_examples(self) -> bool:
        return bool(self.kept.ring.rows["examples"].any())

    def drop_kept_examples(self) -> None:
        """A delta of changed rows cannot say that they are gone, so the next one must be whole."""
        self._kept = KeptExamples.empty(with_room=self._interactions)

    def start_at(self, label: int) -> None:
        """Give an untaught learner the bias at which every example has margin 1 for this label."""
        w, multiclass = self.svm.w, self.svm.classes.multiclass
        cell = w.cell_to_edit(BIAS_ROW, label if multiclass else 0, weights.this_thread.scratch)
        w.sums[cell, V] = 1.0 if multiclass or label else -1.0

    def usual_class(self, assumed: int) -> int:
        """The value of `Batch.usual`. Plain Pegasos has none unless a label is assumed."""
        plain = isinstance(self.svm, Pegasos) or self.svm.classes.multiclass
        return assumed if plain else max(assumed, 0)

    def batch_of(
        self, examples: Examples, learning: bool, wanted: ReasonsWanted = NO_REASONS
    ) -> Batch:
        """Make the loop's input. Compiled code checks no index, so they are checked here."""
        n, outputs, late = len(examples.starts), self.svm.w.outputs, examples.late
        labels, sources = np.ascontiguousarray(examples.labels, np.int64), examples.sources
        saved, actions = late.saved if late else np.zeros(n, SAVED), examples.actions
        if not n == len(labels) == len(examples.weights) == len(sources) == len(actions):
            raise ValueError("the columns of a batch must be equally long")
        if n and not UNLABELLED <= labels.min() <= labels.max() < len(self.svm.classes.counts):
            raise ValueError("labels must be class numbers from number_labels")
        class_scores = np.zeros((len(saved), outputs))
        if late:
            if n and not (sources.min() >= 0 and max(sources.max(), n - 1) < len(saved)):
                raise ValueError("a late label's source must be a prediction")
            width, earlier = min(outputs, late.class_scores.shape[1]), saved[n:]
            class_scores[n:, :width] = late.class_scores[:, :width]
            dropped = earlier["predicted"] >= max(outputs, 2)  # By a rollback.
            earlier["predicted"][dropped], earlier["lead"][dropped] = NO_CLASS, 0.0
        return Batch(
            data=np.frombuffer(examples.data or b"\0", np.uint8),
            starts=np.ascontiguousarray(examples.starts, np.int64),
            labels=labels,
            weights=np.ascontiguousarray(examples.weights, np.float64),
            step_weights=np.array(examples.weights, np.float64),
            actions=actions,
            sources=sources,
            learned=(labels != UNLABELLED) & (examples.weights > 0) & learning,
            final=np.full(n, not late),
            undone=np.full(n, UNLABELLED),
            undone_weights=np.zeros(n),
            saved=saved,
            class_scores=class_scores,
            tenants=np.zeros(n, np.int64),
            ends=np.zeros(n, np.int64),
            largest=np.zeros((n, wanted.most), CONTRIBUTION),
            wanted=wanted,
        )

    def run(self, batch: Batch, start: int, stop: int) -> Records:
        """Run that range of a batch. Return the last example's x, which the next run overwrites."""
        terms, shares = encoder.this_thread.terms, reasons.this_thread.shares
        work = Workspace(tokens.this_thread.tokens, terms, weights.this_thread.scratch, shares)
        while True:
            combiner = self._combiner()
            # Every model with products passes `kept`, even empty, so they share one compiled loop.
            kept = self.kept if combiner and self.scaler else None
            parts = self.rules, self.vocabulary, self.scaler, combiner, kept, self.step_counts
            start, size, more = loop.run(
                self.svm,
                self.progress,
                self.balance,
                *parts,
                work,
                batch,
                (start, stop),
                self.capacity,
            )
            if start == stop:
                return terms[:size]
            self.reserve(more)

    def score_alone(self, data: bytes, start: int) -> tuple[Batch, Records]:
        """Score one packed example. Return its batch of one, and its x as `run` does."""
        alone = Examples(data, np.array([start]), np.array([UNLABELLED]), np.ones(1))
        batch = self.batch_of(alone, learning=False)
        return batch, self.run(batch, 0, 1)

    def _combiner(self) -> encoder.Combiner | None:
        if not (len(self._crosses) or len(self.tenants.field) or self._interactions):
            return None
        space = encoder.this_thread
        options = self._crosses, self.tenants, self._interactions, self._legacy
        return encoder.Combiner(*options, space.products, space.members, space.grids)

    def served(self, rows: Ints) -> tuple[Cells, Floats]:
        """The cells of these rows, and the weight that scores use for each."""
        w, rows = self.svm.w, rows.astype(np.int64, copy=False)
        cells = w.cells_of(rows)
        sums = w.sums.take(cells.numbers, axis=0)
        return cells, self.svm.served(sums, rows[cells.places] == BIAS_ROW, self.clock)

    def served_matrix(self, rows: Ints) -> Floats:
        """[row, output]. It is zero where a row has no cell."""
        matrix, (cells, served) = np.zeros((len(rows), self.svm.w.outputs)), self.served(rows)
        matrix[cells.places, cells.outputs] = served
        return matrix

    def reserve(self, more: Room) -> None:
        """Make room for that much more. An array that grows at least doubles, up to the bound."""
        needed, sizes = self.budget.room_for(more), self.capacity._asdict()
        for axis, size in self.capacity._asdict().items():
            if getattr(needed, axis) > size:
                doubled = more._replace(**{axis: max(getattr(more, axis), size)})
                sizes[axis] = int(getattr(self.budget.room_for(doubled), axis))
        self._grow(Room(**sizes))

    def _grow(self, room: Room) -> None:
        """Grow the arrays one at a time, so that only one of them is ever in memory twice."""
        self.capacity, rows, classes = room, room.rows, self.svm.classes
        outputs = max(len(classes.counts), 1) if classes.multiclass else 1
        self.svm = self.svm._replace(w=self.svm.w.grown(room, outputs))
        self.vocabulary, self.tenants = self.vocabulary.grown(room), self.tenants.grown(rows)
        if isinstance(self.svm, Ensemble) and self.scaler and rows > len(self.scaler.moments.rows):
            self.svm = self.svm._replace(squared_gradients=self.svm.squared_gradients.grown(rows))
            self.scaler = self.scaler._replace(moments=self.scaler.moments.grown(rows))
        if 0 < len(by_row := self.step_counts.by_row) < rows:
            self.step_counts = self.step_counts._replace(by_row=resized(by_row, rows))

    @property
    def tables(self) -> Stored:
        """The tables that learning the same examples again would change in the same way."""
        vocabulary, svm = self.vocabulary, self.svm
        tables = Stored(entries=vocabulary.entries, names=vocabulary.names, weights=svm.w.stored)
        tables["owners"] = self.tenants.owners
        if isinstance(svm, Ensemble) and self.scaler:
            tables |= {"squared_gradients": svm.squared_gradients, "moments": self.scaler.moments}
        if self._interactions:
            tables |= self.kept.stored
        return tables

    @property
    def counts(self) -> Stored:
        """The rest of what is stored."""
        counts = Stored(progress=self.progress, size=self.budget.size, tenants=self.tenants.totals)
        counts.update(class_counts=self.svm.classes.counts, balance=self.balance)
        if isinstance(self.svm, Ensemble):
            counts["ensemble"] = self.svm.state
        return counts

    def dump(self, whole: bool) -> Arrays:
        return self.tables.dump(whole) | self.counts.dump(whole)

    def load(self, arrays: Arrays) -> None:
        """Overwrite with what `dump` gave, whatever the bound. It must have the classes."""
        known, size = self.vocabulary.rows, arrays.get("size", self.budget.size)[0]
        cells = int(self.budget.cells[0]) + len(arrays.get("weights_outputs", ()))
        needed = zip((int(size.rows), int(size.name_chunks), cells), self.capacity, strict=True)
        # Leave spare room, since a follower's next delta will need a little more.
        self._grow(Room(*(has if n <= has else max(n, has * 3 // 2) for n, has in needed)))
        self.tables.load(arrays)
        self.counts.load(arrays)
        if self.vocabulary.rows > known:
            add_rows(self.vocabulary.by_key, self.vocabulary.named(known))


def _new_svm(options: ModelOptions, classes: Classes, budget: Budget) -> Pegasos | Ensemble:
    lam, multiclass = options.lam, classes.multiclass
    if lam is not None and not 1e-30 <= lam <= 1e30:
        raise BadUsage(f"--lambda must be a positive number, 1e-30 to 1e30, not {lam}")
    if options.interactions and lam is not None:
        raise BadUsage(
            "--interactions needs the scaled numbers of the self-tuning learner, so it cannot go "
            "with --lambda or --C. --cross can."
        )
    cells = Table.of(np.float32, 0, 2, LEARNERS) if lam is None else Table.of(np.float64, 0, 2)
    w = MulticlassWeights.of(cells.rows, budget) if multiclass else BinaryWeights(cells)
    counts = ClassCounts(np.zeros(0), np.zeros(0), False, classes.declared, multiclass)
    if lam is None:
        return Ensemble(w, counts, Table.of(np.float32, 0), allocated(ENSEMBLE, 1))
    return Pegasos(w, counts, float(lam))
