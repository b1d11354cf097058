"""What becomes of each event. A published prediction takes at most one label.

The rules turn events into steps for the model: score this example, learn that one. An event's fate
depends on the events before it alone, never on where a batch ends or when a commit falls.
"""

from math import isnan
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Flags, Floats, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.join.keys import Key, Keys
from stream_svm.join.store import (
    ABSENT,
    RowStore,
    add,
    find,
    first_before,
    key_at,
    peek,
    remove,
    take,
    trim,
)
from stream_svm.model.batches import UNLABELLED

OUTCOMES = ("joined", "repeated", "unmatched", "timeout", "overflow", "replaced")
_JOINED, _REPEATED, _UNMATCHED, _TIMEOUT, _OVERFLOW, _REPLACED, STEPS = range(len(OUTCOMES) + 1)

STEP = np.dtype(
    [
        ("event", "i8"),  # The example to score, or ABSENT to learn one that has waited.
        ("place", "i8"),  # The example's row, or ABSENT if it does not wait.
        ("label", "i8"),
        ("weight", "f8"),
        ("time", "i8"),
    ]
)
_STEPS_PER_EVENT = 2


class Arrivals(NamedTuple):
    """The usable events of a batch, as columns."""

    keys: Keys
    has_id: Flags
    has_features: Flags
    times: Ints
    partitions: Ints
    labels: Ints
    weights: Floats
    starts: Ints
    """Of the packed features."""


class Tables(NamedTuple):
    """All that the rules read and write, apart from the events."""

    examples: RowStore
    labels: RowStore
    answered: RowStore
    """Ids that have had their label. With `on_timeout`, it is kept here until the deadline."""
    wait_ms: int
    max_pending: int
    on_timeout: int
    """A class number, which makes every example wait until its deadline. Otherwise UNLABELLED."""
    steps: Records
    counts: Ints
    """One for each of OUTCOMES, and at STEPS, how many of `steps` are filled in."""


@entry_point
def decide(tables: Tables, events: Arrivals, clock: Ints, first: int) -> tuple[int, int]:
    """Goes through the events from `first` on, until `steps` is full. Returns where it stopped.

    `clock` has a reading for each event, and one for after the last. The second result means
    nothing, but without it the compiler would drop `_prefetch`.
    """
    seen = _prefetch(tables, events.keys[first:])
    for i in range(first, len(clock)):
        if not _expire(tables, clock[i]):
            return i, seen
        if i < len(events.times):
            key = events.keys[i, 0], events.keys[i, 1]
            time = max(events.times[i], clock[i])  # A straggler gets a whole wait too.
            _expire_key(tables, key, time)
            if events.has_features[i]:
                _on_example(tables, events, i, key, time)
            else:
                _on_label(tables, events, i, key, time)
    return len(clock), seen


@compiled
def _on_example(tables: Tables, events: Arrivals, i: int, key: Key, time: int) -> None:
    """It is scored at once. It is learned at once too, or else it waits."""
    examples, holding = tables.examples, tables.on_timeout != UNLABELLED
    label, weight, partition = events.labels[i], events.weights[i], events.partitions[i]
    early, answer = take(tables.labels, key), take(tables.answered, key)
    if take(examples, key) != ABSENT:
        tables.counts[_REPLACED] += 1
        if answer != ABSENT and label == UNLABELLED:  # A label that was kept passes to the heir.
            label, weight = _labelled_by(tables.answered, answer, weight)
    if early != ABSENT:
        tables.counts[_JOINED if label == UNLABELLED else _REPEATED] += 1
        if label == UNLABELLED:
            label, weight = _labelled_by(tables.labels, early, weight)

    if holding and examples.marks[0].size >= tables.max_pending:
        # Pushing out the oldest would keep every example from reaching its deadline.
        tables.counts[_OVERFLOW] += 1
        _step(tables, i, ABSENT, UNLABELLED, weight, time)
        return
    if label != UNLABELLED and (holding or events.has_id[i]):
        _answer(tables, key, time, weight, partition, label)
    if holding or (label == UNLABELLED and events.has_id[i]):
        _step(tables, i, examples.marks[0].end, UNLABELLED, weight, time)
        add(examples, key, time, weight, partition, 0)
        tables.counts[_OVERFLOW] += trim(examples, tables.max_pending)
    else:
        _step(tables, i, ABSENT, label, weight, time)


@compiled
def _on_label(tables: Tables, events: Arrivals, i: int, key: Key, time: int) -> None:
    """It joins its example, or waits for it, unless it is a repeat."""
    label, weight, partition = events.labels[i], events.weights[i], events.partitions[i]
    place = find(tables.examples, key)
    if find(tables.answered, key) != ABSENT or find(tables.labels, key) != ABSENT:
        tables.counts[_REPEATED] += 1
    elif place == ABSENT:
        add(tables.labels, key, time, weight, partition, label)
        tables.counts[_UNMATCHED] += trim(tables.labels, tables.max_pending)
    else:
        tables.counts[_JOINED] += 1
        example = tables.examples.rows[place]
        if tables.on_timeout != UNLABELLED:
            time = example.time  # The label is kept for just as long as its example.
        else:
            remove(tables.examples, place)
            _step(tables, ABSENT, place, label, example.weight if isnan(weight) else weight, time)
        _answer(tables, key, time, weight, partition, label)


@compiled
def _expire(tables: Tables, clock: int) -> bool:
    """Ends the waits that the clock has passed. False if `steps` has no room for what is next."""
    before = clock - tables.wait_ms
    while tables.counts[STEPS] + _STEPS_PER_EVENT <= len(tables.steps):
        place = first_before(tables.examples, before)
        if place == ABSENT:
            tables.counts[_UNMATCHED] += _drop_before(tables.labels, before)
            _drop_before(tables.answered, before)
            return True
        _end_wait(tables, place)
    return False


@compiled
def _expire_key(tables: Tables, key: Key, time: int) -> None:
    """The clock trails the events a little. An event ends its own id's waits on the dot."""
    before = time - tables.wait_ms
    place = find(tables.examples, key)
    if place != ABSENT and tables.examples.rows[place].time < before:
        _end_wait(tables, place)
    tables.counts[_UNMATCHED] += _drop_if_before(tables.labels, key, before)
    _drop_if_before(tables.answered, key, before)


@compiled
def _end_wait(tables: Tables, place: int) -> None:
    example = tables.examples.rows[place]
    remove(tables.examples, place)
    label, weight = tables.on_timeout, example.weight
    answer = take(tables.answered, key_at(tables.examples, place))
    if answer == ABSENT:
        tables.counts[_TIMEOUT] += 1
    else:
        label, weight = _labelled_by(tables.answered, answer, weight)
    if label != UNLABELLED:
        _step(tables, ABSENT, place, label, weight, example.time + tables.wait_ms)


@compiled
def _drop_before(store: RowStore, before: int) -> int:
    count, place = 0, first_before(store, before)
    while place != ABSENT:
        remove(store, place)
        count, place = count + 1, first_before(store, before)
    return count


@compiled
def _drop_if_before(store: RowStore, key: Key, before: int) -> bool:
    place = find(store, key)
    if place == ABSENT or store.rows[place].time >= before:
        return False
    remove(store, place)
    return True


@compiled
def _labelled_by(store: RowStore, place: int, weight: float) -> tuple[int, float]:
    """A label's class, and its weight if it has one, or else the example's."""
    row = store.rows[place]
    return np.int64(row.detail).item(), (weight if isnan(row.weight) else row.weight)


@compiled
def _answer(tables: Tables, key: Key, time: int, weight: float, partition: int, label: int) -> None:
    add(tables.answered, key, time, weight, partition, label)
    trim(tables.answered, tables.max_pending)


@compiled
def _step(tables: Tables, event: int, place: int, label: int, weight: float, time: int) -> None:
    step = tables.steps[tables.counts[STEPS]]
    step.event, step.place, step.label, step.time = event, place, label, time
    step.weight = 1.0 if isnan(weight) else weight
    tables.counts[STEPS] += 1


@compiled
def _prefetch(tables: Tables, keys: Keys) -> int:
    """Draws the batch's index slots into the processor's cache, which halves the rules' cost."""
    seen = 0
    for i in range(len(keys)):
        key = keys[i, 0], keys[i, 1]
        seen ^= peek(tables.examples, key) ^ peek(tables.labels, key) ^ peek(tables.answered, key)
    return seen
