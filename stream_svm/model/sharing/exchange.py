"""How shards learn one model: each publishes what it has learned, and merges what the others have.

Adding up the shards' steps is what one learner would have done, and is right for a feature that
each shard has stepped on only lightly. But where each has already corrected the same error in
full, the sum overshoots, and swings ever wider once messages are late. There a shard moves toward
the sender's weight instead, which is stable at any delay:

    v ← v + (1 - γ)·(the sender's change) + γ·β·(the sender's v - v)

γ = s/(1 + s), where the saturation s estimates how many times over all the shards have corrected
that weight's error: it grows with the steps on the row and with how far each moved the margin.
β is the sender's share of the examples behind the receiver's state, so an idle shard adopts it.

Counts add up. Means, variances, the lanes' mistakes and the calibration move by β.
Rows travel by key and name, classes by name, and shared rows by their place in the shared set.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_svm.compiled import vectors
from stream_svm.compiled.arrays import Bytes, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.compiled.vectors import Vector, load
from stream_svm.model.encoding.rows import UNKNOWN, add_row, find_row
from stream_svm.model.learners import lanes, pegasos
from stream_svm.model.storage.image import FORMAT, Versioned
from stream_svm.model.storage.state import BIAS_ROW, CORE, ENTRY, MOMENTS, NAME_CHUNK, State, U, V
from stream_svm.model.storage.store import Store, resized

SATURATION = 0.3
OWN_SHARE = 0.01
"""About how much of a step's effect on the margin is due to any one feature."""

_ADDED = ("step", "clock")
_BLENDED = ("mean_square", "mistakes", "mixture", "curve", "curve_squared_gradients")


class Update(Versioned, kw_only=True):
    """One shard's learning since its last message. The bytes are arrays.

    Its rows are the bias, then those in `entries`, then those in `shared`. `core`, the counts
    and `squared_gradients` hold differences where they add up, and values where they are blended.
    """

    classes: list[str]
    class_counts: bytes
    core: bytes
    entries: bytes
    names: bytes
    shared: bytes
    hits: bytes
    squared_gradients: bytes = msgspec.field(name="effort")
    pace: bytes
    values: bytes
    steps: bytes
    measured: bytes
    """Positions among the rows, of those that `moments` is for."""
    moments: bytes


class _Base(NamedTuple):
    """The model less this shard's unpublished learning, where that has to be told apart."""

    core: Records
    class_counts: Floats
    counts: Floats
    squared_gradients: Records
    values: Records


def _table(state: State) -> Records:
    """[row, output, V or U, learner], for either kind of model."""
    return state.sums[..., None] if state.settings["lam"][0] else state.weights


class Baseline:
    """Make it when the model holds nothing unpublished, and anew if that model is overwritten."""

    def __init__(self, state: State) -> None:
        self._base = _Base(
            core=state.core.copy(),
            class_counts=state.class_counts.copy(),
            counts=state.moments["count"].copy(),
            squared_gradients=state.squared_gradients.copy(),
            values=_table(state)[:, :, V].copy(),
        )
        self._evidence = 0.0
        state.hits.fill(0)
        state.pace.fill(0)

    def _grown_base(self, state: State) -> _Base:
        base, shape = self._base, _table(state).shape[:2]
        if base.values.shape[:2] != shape or len(base.class_counts) != len(state.class_counts):
            self._base = base._replace(
                class_counts=resized(base.class_counts, len(state.class_counts)),
                counts=resized(base.counts, shape[0]),
                squared_gradients=resized(base.squared_gradients, shape[0]),
                values=resized(base.values, *shape),
            )
        return self._base

    def take(self, store: Store, classes: list[str]) -> bytes | None:
        state = store.state
        base = self._grown_base(state)
        core = state.core.copy()
        for field in _ADDED:
            core[field] -= base.core[field]
        self._evidence = float(core["clock"][0])
        if not core["step"][0]:
            return None
        marked = np.flatnonzero((state.added | state.stepped | state.measured)[1:]) + 1
        counts = state.moments["count"][marked] - base.counts[marked]
        ours = (state.hits[marked] > 0) | (counts > 0)
        rows, counts = np.r_[BIAS_ROW, marked[ours]], np.r_[0, counts[ours]]
        is_named = rows[1:] < store.named_rows
        entries = state.entries.take(rows[1:][is_named])
        measured = np.flatnonzero(counts)
        moments = state.moments.take(rows[measured])
        base.counts[rows[measured]], moments["count"] = moments["count"], counts[measured]
        values = _table(state).take(rows, axis=0)[:, :, V]
        changes = Update(
            format=FORMAT,
            classes=classes,
            class_counts=(state.class_counts - base.class_counts).tobytes(),
            core=core.tobytes(),
            names=_gather_names(state, entries).tobytes(),
            entries=entries.tobytes(),
            shared=(rows[1:][~is_named] - store.named_rows).tobytes(),
            hits=state.hits[rows].tobytes(),
            squared_gradients=(
                state.squared_gradients[rows] - base.squared_gradients[rows]
            ).tobytes(),
            pace=(state.pace / max(state.hits[BIAS_ROW], 1)).tobytes(),
            values=values.tobytes(),
            steps=(values - base.values.take(rows, axis=0)).tobytes(),
            measured=measured.tobytes(),
            moments=moments.tobytes(),
        )
        base.core[:], base.class_counts[:] = state.core, state.class_counts
        base.squared_gradients[rows], base.values[rows] = state.squared_gradients[rows], values
        state.hits[rows] = state.pace[:] = 0
        return msgspec.msgpack.encode(changes)

    def merge(self, store: Store, changes: Update, numbers: Ints, shards: int) -> None:
        """`numbers` are this model's numbers for the sender's classes, or negative for none."""
        rows = _place_rows(store, changes)
        state = store.state
        base, theirs = self._grown_base(state), np.frombuffer(changes.core, CORE)
        examples = float(theirs["clock"][0])
        self._evidence += examples
        unpublished = float(state.core["clock"][0] - base.core["clock"][0])
        share = examples / max(self._evidence + unpublished, 1.0)

        table = _table(state)
        outputs = numbers if state.settings["multiclass"][0] else np.zeros(1, np.int64)
        shape = (len(rows), -1, table.shape[3])
        hits = np.frombuffer(changes.hits, np.float32)
        crowding = SATURATION * shards * hits * (hits / max(examples, 1.0) + OWN_SHARE)
        learner = pegasos if state.settings["lam"][0] else lanes
        steps = _Steps(
            rows=rows,
            outputs=outputs,
            values=np.frombuffer(changes.values, table.dtype).reshape(shape),
            changes=np.frombuffer(changes.steps, table.dtype).reshape(shape),
            squared_gradients=np.frombuffer(changes.squared_gradients, np.float32),
            crowding=crowding,
            pace=np.frombuffer(changes.pace),
            ages=learner.ages(state, float(state.core["clock"][0]) + examples / 2),
        )
        _merge_steps(state, table, base, steps, share)
        measured = rows[np.frombuffer(changes.measured, np.int64)]
        _merge_moments(state, base, measured, np.frombuffer(changes.moments, MOMENTS), share)

        for ours in (state, base):
            counts = np.frombuffer(changes.class_counts)[numbers >= 0]
            np.add.at(ours.class_counts, numbers[numbers >= 0], counts)
            for field in _ADDED:
                ours.core[field] += theirs[field]
        for field in _BLENDED:
            state.core[field] += share * (theirs[field] - state.core[field])


def _gather_names(state: State, entries: Records) -> Bytes:
    """Copy the entries' names out, and point the entries at the copy."""
    sizes = -(-entries["length"].astype(np.int64) // NAME_CHUNK)
    starts = np.cumsum(sizes) - sizes
    chunks = np.repeat(entries["chunk"] - starts, sizes) + np.arange(sizes.sum())
    entries["chunk"] = starts
    names: Bytes = state.names.take(chunks, axis=0)
    return names


def _place_rows(store: Store, changes: Update) -> Ints:
    """This model's row for each of the sender's, added if need be."""
    entries, names = np.frombuffer(changes.entries, ENTRY), np.frombuffer(changes.names, np.uint8)
    store.make_room(len(entries), len(names) // NAME_CHUNK)
    named = np.empty(len(entries), np.int64)
    _find_or_add(store.state, entries, names, named)
    shared = np.frombuffer(changes.shared, np.int64) + store.named_rows
    if store.rows_with(0) == store.named_rows:  # This model has no shared rows yet.
        shared[:] = UNKNOWN
    return np.concatenate([[BIAS_ROW], named, shared])


@entry_point
def _find_or_add(state: State, entries: Records, names: Bytes, rows: Ints) -> None:
    for i, entry in enumerate(entries):
        rows[i] = find_row(state, entry.key)
        if rows[i] == UNKNOWN:
            start = entry.chunk * NAME_CHUNK
            name = names[start : start + entry.length]
            rows[i] = add_row(state, entry.key, entry.kind, name, entry.field_length)


class _Steps(NamedTuple):
    rows: Ints
    outputs: Ints
    values: Records
    changes: Records
    squared_gradients: Records
    crowding: Records
    pace: Floats
    ages: Floats


@entry_point
def _merge_steps(state: State, table: Records, base: _Base, steps: _Steps, share: float) -> None:
    for i, row in enumerate(steps.rows):
        if row == UNKNOWN:
            continue
        state.stepped[row] = True
        state.squared_gradients[row] += steps.squared_gradients[i]
        base.squared_gradients[row] += steps.squared_gradients[i]
        age = steps.ages[int(row == BIAS_ROW)]
        for theirs, output in enumerate(steps.outputs):
            if output < 0:
                continue
            v, u, known = table[row, output, V], table[row, output, U], base.values[row, output]
            value, change = steps.values[i, theirs], steps.changes[i, theirs]
            if state.settings[0].lam:
                saturation = steps.crowding[i] * steps.pace[0]
                move = _move(change[0], value[0] - v[0], saturation, share)
                v[0], u[0], known[0] = v[0] + move, u[0] + move * age[0], known[0] + move
            else:
                saturations = steps.crowding[i] * load(steps.pace)
                moves = _move(load(change), load(value) - load(v), saturations, share)
                vectors.store(v, load(v) + moves)
                vectors.store(u, load(u) + moves * load(age))
                vectors.store(known, load(known) + moves)


@compiled
def _move(change: Vector, gap: Vector, saturation: Vector, share: float) -> Vector:
    """The rule at the top of this file, for one learner or for a vector of them."""
    return (change + saturation * share * gap) / (1.0 + saturation)


@entry_point
def _merge_moments(state: State, base: _Base, rows: Ints, moments: Records, share: float) -> None:
    for i, row in enumerate(rows):
        if row != UNKNOWN:
            _blend_moments(state.moments[row], moments[i], share)
            base.counts[row] += moments[i].count
            state.measured[row] = True


@compiled
def _blend_moments(ours: Any, theirs: Any, share: float) -> None:
    """Statistics with no variance yet rest on a value or two, so they give way to the other's."""
    if not ours.count:
        ours.born, ours.lowest, ours.highest = theirs.born, theirs.lowest, theirs.highest
    if not ours.variance or not theirs.variance:
        share = 1.0 if theirs.variance or not ours.count else 0.0
    ours.count += theirs.count
    ours.mean = (1 - share) * ours.mean + share * theirs.mean
    ours.variance = (1 - share) * ours.variance + share * theirs.variance
    ours.born = min(ours.born, theirs.born)
    ours.lowest, ours.highest = min(ours.lowest, theirs.lowest), max(ours.highest, theirs.highest)
