"""Rows by key, by age and by time, in arrays that compiled code works on.

Rows are appended and never rewritten; removing one only clears its flag. So the index needs no
tombstones, and another thread can read old rows while new ones arrive. Nothing here checks for
room: `Table.reserve` makes it beforehand.
"""

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_svm.compiled.arrays import Flags
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.join.keys import Key, Keys

ROW = np.dtype(
    [
        ("low", "<u8"),  # The key's two words.
        ("high", "<u8"),
        ("time", "<i8"),  # When its wait began, in milliseconds.
        ("weight", "<f8"),  # NaN if the message had none.
        ("partition", "<i4"),
        ("detail", "<i4"),  # An example's memo width, or a label's class number.
    ],
    align=True,
)
"""The same in memory and in the state topic, so it must never change."""
Rows = NDArray[np.void]

ABSENT = -1

_MARKS = np.dtype([(name, np.int64) for name in ("end", "size", "oldest", "deaths", "queued")])


class RowStore(NamedTuple):
    marks: Rows
    """One record: rows used, rows alive, a place with none alive before it, deaths, and queued."""
    rows: Rows
    alive: Flags
    deaths: NDArray[np.int32]
    """The places of the rows removed since `Table.settle`."""
    queue: NDArray[np.int32]
    """Places in a binary heap, by time and then place. A dead row leaves it when its time comes."""
    slots: NDArray[np.int32]
    """The index, at most half full: the place of each key's latest row, by linear probing.

    The bits that a place leaves free hold a tag, which spares reading the rows of other keys.
    """
    salt: np.uint64
    """Random, so that no choice of ids crowds the index. No result depends on it."""


def empty_store(capacity: int) -> RowStore:
    return RowStore(
        marks=np.zeros(1, _MARKS),
        rows=np.empty(capacity, ROW),
        alive=np.zeros(capacity, np.bool_),
        deaths=np.empty(capacity, np.int32),
        queue=np.empty(capacity, np.int32),
        slots=np.full(1 << (2 * capacity).bit_length(), ABSENT, np.int32),
        salt=np.uint64(secrets.randbits(64) | 1),
    )


@compiled
def key_at(store: RowStore, place: int) -> Key:
    return store.rows[place].low, store.rows[place].high


@compiled
def _home(store: RowStore, key: Key) -> tuple[int, int]:
    """Where in the index the search for a key starts, and the key's tag."""
    mixed, mask = np.int64((key[0] * store.salt) >> np.uint64(33)).item(), len(store.slots) - 1
    return mixed & mask, mixed & ~mask


@compiled
def _probe(store: RowStore, key: Key) -> tuple[int, int]:
    """The index's slot for a key, and the place of its latest row or ABSENT."""
    slot, tag = _home(store, key)
    mask = len(store.slots) - 1
    while store.slots[slot] != ABSENT:
        place = store.slots[slot] ^ tag
        if place <= mask and key_at(store, place) == key:
            return slot, place
        slot = (slot + 1) & mask
    return slot, ABSENT


@compiled
def peek(store: RowStore, key: Key) -> int:
    """Reads the slot that a search starts at. A run of these waits for memory once, not each."""
    return int(store.slots[_home(store, key)[0]])


@compiled
def find(store: RowStore, key: Key) -> int:
    """The place of a key's living row, or ABSENT."""
    place = _probe(store, key)[1]
    return place if place != ABSENT and store.alive[place] else ABSENT


@compiled
def add(store: RowStore, key: Key, time: int, weight: float, partition: int, detail: int) -> None:
    marks = store.marks[0]
    row = store.rows[marks.end]
    row.low, row.high = key
    row.time, row.weight, row.partition, row.detail = time, weight, partition, detail
    _admit(store, key)


@compiled
def _admit(store: RowStore, key: Key) -> None:
    """Brings the row past the end to life, instead of any other with its key."""
    marks = store.marks[0]
    slot, place = _probe(store, key)
    if place != ABSENT and store.alive[place]:
        remove(store, place)
    store.slots[slot] = _home(store, key)[1] | marks.end
    store.alive[marks.end] = True
    _enqueue(store, marks.end)
    marks.end += 1
    marks.size += 1


@compiled
def take(store: RowStore, key: Key) -> int:
    """Removes a key's row, which stays readable, and returns its place or ABSENT."""
    place = find(store, key)
    if place != ABSENT:
        remove(store, place)
    return place


@compiled
def remove(store: RowStore, place: int) -> None:
    marks = store.marks[0]
    store.alive[place] = False
    store.deaths[marks.deaths] = place
    marks.deaths += 1
    marks.size -= 1


@compiled
def _oldest(store: RowStore) -> int:
    marks = store.marks[0]
    while not store.alive[marks.oldest]:
        marks.oldest += 1
    return int(marks.oldest)


@compiled
def trim(store: RowStore, most: int) -> int:
    """Removes the oldest rows until at most `most` are left, and counts them."""
    excess: int = max(store.marks[0].size - most, 0)
    for _ in range(excess):
        remove(store, _oldest(store))
    return excess


@compiled
def first_before(store: RowStore, before: int) -> int:
    """The place of the living row with the earliest time, if that is before `before`."""
    marks = store.marks[0]
    while marks.queued and store.rows[store.queue[0]].time < before:
        if store.alive[store.queue[0]]:
            return int(store.queue[0])
        _dequeue(store)
    return ABSENT


@compiled
def _precedes(store: RowStore, place: int, other: int) -> bool:
    return (store.rows[place].time, place) < (store.rows[other].time, other)


@compiled
def _enqueue(store: RowStore, place: int) -> None:
    marks = store.marks[0]
    at = marks.queued
    marks.queued += 1
    while at and _precedes(store, place, store.queue[(at - 1) // 2]):
        store.queue[at], at = store.queue[(at - 1) // 2], (at - 1) // 2
    store.queue[at] = place


@compiled
def _dequeue(store: RowStore) -> None:
    marks, queue = store.marks[0], store.queue
    marks.queued -= 1
    last, at = queue[marks.queued], 0
    while 2 * at + 1 < marks.queued:
        child = 2 * at + 1
        if child + 1 < marks.queued and _precedes(store, queue[child + 1], queue[child]):
            child += 1
        if _precedes(store, last, queue[child]):
            break
        queue[at], at = queue[child], child
    queue[at] = last


@entry_point
def load(store: RowStore, removed: Keys, count: int) -> None:
    """Removes keys, then takes in the `count` rows written past the end, as replacements."""
    for i in range(len(removed)):
        take(store, (removed[i, 0], removed[i, 1]))
    for _ in range(count):
        _admit(store, key_at(store, store.marks[0].end))
