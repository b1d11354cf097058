"""What becomes of each message. A published prediction takes at most one label.

A message's fate depends on the messages before it alone, never on where the batch ends.
"""

from math import isnan
from typing import NamedTuple

from stream_svm.compiled.arrays import Flags, Floats, Ints
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.join.keys import Key, Keys
from stream_svm.join.store import ABSENT, Store, add, find, peek, take, trim
from stream_svm.model.batches import UNLABELLED

OUTCOMES = ("joined", "repeated", "unmatched", "timeout", "overflow", "replaced")
_JOINED, _REPEATED, _UNMATCHED, _TIMEOUT, _OVERFLOW, _REPLACED = range(len(OUTCOMES))


class Tables(NamedTuple):
    examples: Store
    labels: Store
    answered: Store
    wait_ms: int
    max_pending: int
    memo_width: int
    counts: Ints
    """One for each of OUTCOMES."""


class Batch(NamedTuple):
    """Columns with one entry for each message. A join fills in `labels` and `weights`."""

    keys: Keys
    has_id: Flags
    has_features: Flags
    times: Ints
    partitions: Ints
    labels: Ints
    weights: Floats
    rows: Ints
    """Written: the example's place in its table, if it had to wait or if this label joins it."""


@entry_point
def decide(tables: Tables, batch: Batch, usable: Ints) -> int:
    """The result means nothing, but without it the compiler would drop `_prefetch`."""
    seen = _prefetch(tables, batch.keys)
    for n in range(len(usable)):
        i = usable[n]
        key = batch.keys[i, 0], batch.keys[i, 1]
        if not batch.has_features[i]:
            answered = _on_label(tables, batch, i, key)
        else:
            answered = batch.has_id[i] and _on_example(tables, batch, i, key)
        if answered:
            add(tables.answered, key, batch.times[i], 0.0, batch.partitions[i], 0)
            trim(tables.answered, tables.max_pending)
    return seen


@compiled
def _on_example(tables: Tables, batch: Batch, i: int, key: Key) -> bool:
    """Returns whether the example has its label. If not, it waits."""
    examples, counts, time = tables.examples, tables.counts, batch.times[i]
    if take(examples, key) != ABSENT:
        counts[_REPLACED] += 1
    take(tables.answered, key)
    place = take(tables.labels, key)
    if place != ABSENT:
        early = tables.labels.rows[place]
        if time - early.time > tables.wait_ms:
            counts[_UNMATCHED] += 1
        elif batch.labels[i] != UNLABELLED:
            counts[_REPEATED] += 1
        else:
            counts[_JOINED] += 1
            batch.labels[i] = early.detail
            if not isnan(early.weight):
                batch.weights[i] = early.weight
    if batch.labels[i] != UNLABELLED:
        return True
    batch.rows[i] = examples.marks[0].end
    add(examples, key, time, batch.weights[i], batch.partitions[i], tables.memo_width)
    counts[_OVERFLOW] += trim(examples, tables.max_pending)
    return False


@compiled
def _on_label(tables: Tables, batch: Batch, i: int, key: Key) -> bool:
    """Returns whether the label joins an example. If not, it waits, unless it is a repeat."""
    labels, counts, time = tables.labels, tables.counts, batch.times[i]
    place = take(tables.examples, key)
    if place != ABSENT:
        example = tables.examples.rows[place]
        if time - example.time <= tables.wait_ms:
            counts[_JOINED] += 1
            batch.rows[i] = place
            if isnan(batch.weights[i]):
                batch.weights[i] = example.weight
            return True
        counts[_TIMEOUT] += 1
    if find(labels, key) != ABSENT or find(tables.answered, key) != ABSENT:
        counts[_REPEATED] += 1
    else:
        add(labels, key, time, batch.weights[i], batch.partitions[i], batch.labels[i])
        counts[_UNMATCHED] += trim(labels, tables.max_pending)
    return False


@compiled
def _prefetch(tables: Tables, keys: Keys) -> int:
    """Draws the batch's index slots into the processor's cache, which halves the rules' cost."""
    seen = 0
    for i in range(len(keys)):
        key = keys[i, 0], keys[i, 1]
        seen ^= peek(tables.examples, key) ^ peek(tables.labels, key) ^ peek(tables.answered, key)
    return seen
