"""The compiled loop: for each example in order, encode it, score it, and take a step."""

from typing import Any, NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Floats, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import Vector, load, minimum, store
from stream_svm.features.tokens import Tokens
from stream_svm.features.walk import FINE, Rules, walk
from stream_svm.model.batches import ASSUMED, SCORE, UNLABELLED, Batch
from stream_svm.model.budget import Room
from stream_svm.model.encoding.encoder import Combiner, add_new_products, encode, most_added
from stream_svm.model.encoding.terms import Example, Scaler
from stream_svm.model.encoding.vocabulary import Vocabulary
from stream_svm.model.learner.balance import lightness
from stream_svm.model.learner.reasons import Shares, note_reasons
from stream_svm.model.learner.rehearsal import KeptExamples
from stream_svm.model.storage.sections import record
from stream_svm.model.svm.ensemble import Ensemble
from stream_svm.model.svm.loss import predict
from stream_svm.model.svm.mixture import LEARNERS
from stream_svm.model.svm.pegasos import Pegasos
from stream_svm.model.svm.weights import BIAS_ROW, Scratch, SparseVector

PROGRESS = record(
    step=0,  # examples learned, by all shards
    clock=0.0,  # steps taken or taken back: the t of the schedules
    retractions=0,  # labels taken back, other than of the assumed class
)


class Workspace(NamedTuple):
    tokens: Tokens
    terms: Records
    scratch: Scratch
    shares: Shares


class StepCounts(NamedTuple):
    """What other shards need to know of this one's steps. With one shard, `by_row` is empty."""

    by_row: Records
    sizes: Floats
    """[1, learner]: the sum over the steps of how far each could move the margin, up to 1."""

    @compiled
    def add(self, x: SparseVector, outputs: int, size: Vector) -> None:
        if outputs and len(self.by_row):
            store(self.sizes, 0, load(self.sizes[0]) + minimum(size, 1.0))
            self.by_row[BIAS_ROW] += outputs
            for term in x:
                self.by_row[term.row] += outputs


@entry_point
def run(
    svm: Pegasos | Ensemble,
    progress: Records,
    balance: Records,
    rules: Rules,
    vocabulary: Vocabulary,
    scaler: Scaler | None,
    combiner: Combiner | None,
    kept: KeptExamples | None,
    step_counts: StepCounts,
    work: Workspace,
    batch: Batch,
    rows: tuple[int, int],
    capacity: Room,
) -> tuple[int, int, Room]:
    """Run that range of the batch. Return where it stopped, and the last example's count of terms.

    Compiled code cannot allocate. So this stops at an example that may not fit `capacity`, and also
    returns the room that it may need. `Learner.run` then grows the arrays and calls again.
    """
    size, cells_per_row = 0, min(batch.class_scores.shape[1], 1 + LEARNERS)
    for i in range(*rows):
        undoing = batch.undone[i] != UNLABELLED
        if not (batch.actions[i] & SCORE or batch.learned[i] or undoing or _has_tenants(combiner)):
            continue
        # 1. Read the example's fields, and encode them as the terms of x.
        outcome, count, batch.ends[i] = walk(batch.data, batch.starts[i], rules, work.tokens)
        if outcome != FINE:  # The options changed while it waited, and they cannot read it.
            count, batch.learned[i] = 0, False
        t, y, saved = progress[0].clock, batch.labels[i], batch.saved[np.uint64(batch.sources[i])]
        example = Example(work.tokens, count, work.terms, batch.learned[i], t)
        more = most_added(combiner, example, cells_per_row * svm.classes.multiclass)
        if kept is not None:
            cells = kept.most_terms(t, more.rows) * cells_per_row * svm.classes.multiclass
            more = Room(more.rows, more.chunks, more.cells + cells)
        if (example.learning or undoing) and not _fits(vocabulary.budget.room_for(more), capacity):
            return i, size, more
        size, batch.tenants[i] = encode(vocabulary, scaler, combiner, example)

        # 2. If a late label replaces one that was learned, subtract the old label's step.
        if undoing:
            svm.take_back(work.terms[:size], batch.undone[i], t, saved, work.scratch)
            svm.classes.counts[batch.undone[i]] = max(svm.classes.counts[batch.undone[i]] - 1, 0.0)
            step_counts.add(work.terms[:size], 1, load(0.0))
        if example.learning or undoing:
            progress[0].clock += 1
            # `relabelling.plan` has left here the value for the example's last label in the batch.
            saved.assumed = batch.actions[i] & ASSUMED > 0

        # 3. Score it before its label is learned, so that the losses are test-then-train.
        now = batch.saved[i]
        svm.score(work.terms[:size], t, batch.class_scores[i], now.votes, work.scratch)
        now.predicted, now.lead = predict(svm.classes, batch.class_scores[i])
        if batch.wanted.most and batch.actions[i] & SCORE and now.lead >= batch.wanted.lowest_score:
            note_reasons(svm, combiner, example, size, batch, i, work.shares)
        if not example.learning:
            continue

        # 4. Weigh the example, and take the hinge step.
        svm.classes.counts[y] += 1
        if combiner is not None:  # noqa: SIM102 (numba prunes only a bare test for None)
            if combiner.products.used[0] and svm.is_inside_margin(y, work.scratch):
                size = add_new_products(vocabulary, combiner, example, size, batch.tenants[i])
        if batch.usual != UNLABELLED:
            batch.step_weights[i] *= _lightness(balance[0], batch, i, svm.classes.weight(y))
        x, weight = work.terms[:size], batch.step_weights[i] * svm.classes.weight(y)
        saved.t, saved.step_weight = t, weight
        stepped, full_gain = svm.step(x, y, weight, t, saved, work.scratch)
        step_counts.add(x, stepped, full_gain)
        if kept is not None:  # noqa: SIM102
            if batch.final[i] and kept.rehearsals(t):
                if stepped:
                    kept.keep(x, y, batch.step_weights[i])
                _rehearse(svm, kept, t, step_counts, work, batch.class_scores.shape[1])
    return rows[1], size, Room(0, 0, 0)


@compiled
def _rehearse(
    svm: Any, kept: KeptExamples, t: float, step_counts: StepCounts, work: Workspace, outputs: int
) -> None:
    """Step again on some kept examples. `svm` is an Ensemble: plain Pegasos keeps none."""
    for rehearsal in range(kept.rehearsals(t) if kept.size() else 0):
        size, y, weight = kept.draw(t, rehearsal, work.terms)
        x, weight = work.terms[:size], weight * svm.classes.weight(y)
        svm.score(x, t + 1, work.scratch.latest[:outputs], kept.votes, work.scratch)
        step_counts.add(x, *svm.rehearse(x, y, weight, t + 1, work.scratch))


@compiled
def _lightness(balance: Any, batch: Batch, i: int, class_weight: float) -> float:
    """The factor, at most 1, by which balance.py reduces this step's weight."""
    saved, y = batch.saved[np.uint64(batch.sources[i])], batch.labels[i]
    if batch.weights[i] == 1 and not (saved.assumed or balance.examples[0] or balance.examples[1]):
        return 1.0
    predicted = int(saved.predicted != batch.usual) if batch.undone[i] == UNLABELLED else -1
    weight = batch.weights[i] * class_weight
    return lightness(balance, int(y != batch.usual), predicted, weight, saved.assumed)


@compiled
def _has_tenants(combiner: Combiner | None) -> bool:
    """With `--per`, even an example that is only counted is encoded, to find its tenant."""
    if combiner is None:
        return False
    return len(combiner.tenants.field) > 0


@compiled
def _fits(room: Room, capacity: Room) -> bool:
    rows, chunks, cells = capacity
    return room.rows <= rows and room.chunks <= chunks and room.cells <= cells
