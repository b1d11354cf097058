"""The rows that wait, as part of a shard's state.

The state topic holds only their `Marks`. The rows themselves are in the waiting topic, as pages.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.features.search import have_value
from stream_svm.join.clock import Clock
from stream_svm.join.format2 import Tables
from stream_svm.join.pages import PAGE_ROWS, Page, Place
from stream_svm.join.rows import (
    EARLY_LABEL,
    FORGOTTEN,
    GONE,
    Rows,
    feature_starts,
    follow_settings,
    is_alive,
    is_pending,
)
from stream_svm.join.store import Store
from stream_svm.model.batches import UNLABELLED
from stream_svm.options import ModelOptions

MOST_REWRITTEN = 100_000
"""Up to this many rows, `forget` writes them all anew, so that Kafka loses the value at once."""
_SEARCHED_PER_COMMIT = 8 * PAGE_ROWS


class Search(msgspec.Struct, forbid_unknown_fields=True):
    """A value that is still to be removed from the rows from `start` up to `stop`."""

    field: str
    value: str
    start: int
    stop: int


class Marks(msgspec.Struct, forbid_unknown_fields=True):
    """Which rows wait, and where the waiting topic holds them."""

    oldest: int = 0
    end: int = 0
    pending: int = 0
    """Examples that the losses have yet to count."""
    early: int = 0
    """Labels whose example has not come."""
    place: Place = msgspec.field(default_factory=Place.first)
    offset: int = 0
    """The waiting topic holds every row from here on."""
    searches: list[Search] = msgspec.field(default_factory=list)
    purges: int = 0
    """How many times `forget` has finished."""

    @property
    def rows(self) -> int:
        return self.end - self.oldest


class Waiting:
    def __init__(self, store: Store | None = None) -> None:
        self.marks, self.clock, self.store = Marks(), Clock(), store or Store()
        self.format2: Tables | None = None
        """The rows of a restored format 2 state, until `migrate` is called."""
        self.next_offset = 0
        """Pages that are still to be written will be at this offset or later."""
        self._written_end, self._changed = 0, set[int]()
        self._written_oldest = 0

    def __len__(self) -> int:
        return len(self.format2) if self.format2 else self.marks.pending + self.marks.early

    @property
    def pending(self) -> int:
        """How many examples wait for a label."""
        return self.format2.pending if self.format2 else self.marks.pending

    def attach(self, store: Store, next_offset: int) -> None:
        """Give a restored state its rows."""
        self.store, self.next_offset = store, next_offset
        self._written_oldest, self._written_end = self.marks.oldest, self.marks.end

    def migrate(self, wait: int = 0, assumed: int = UNLABELLED) -> None:
        """Add the rows of a format 2 state, if this is one. The next commit writes them."""
        tables, self.format2 = self.format2, None
        for rows in tables.in_order() if tables else ():
            follow_settings(rows.rows, wait, assumed)
            self.add(rows)

    # Changing rows.

    def add(self, new: Rows) -> None:
        new.rows["offset"], new.rows["size"] = self.next_offset, new.payloads.sizes
        self.store.append(new)
        self.marks.end = self.store.end
        self._tally(new.rows, 1)

    def update(self, numbers: Ints, before: Records, after: Records) -> None:
        self.store.update(numbers, after)
        self._changed.update(numbers[numbers < self._written_end].tolist())
        self._tally(before, -1)
        self._tally(after, 1)

    def expire(self, rows: Records) -> None:
        """Drop the oldest rows. `rows` are their contents."""
        self._tally(rows, -1)
        self.marks.oldest += len(rows)
        self.store.expire(self.marks.oldest)

    def _tally(self, rows: Records, sign: int) -> None:
        self.marks.pending += sign * int(np.count_nonzero(is_pending(rows)))
        self.marks.early += sign * int(np.count_nonzero(rows["kind"] == EARLY_LABEL))

    def restart(self, next_offset: int) -> None:
        """Drop every row, and begin a generation of pages at that offset."""
        self.marks = Marks(offset=next_offset, purges=self.marks.purges + 1)
        self.store.clear(self.marks.place)
        self.next_offset, self._written_end, self._changed = next_offset, 0, set()
        self._written_oldest = -1

    # Reading them all.

    def _runs(self, start: int = 0, stop: int | None = None) -> Iterator[Ints]:
        stop = self.marks.end if stop is None else stop
        for first in range(max(start, self.marks.oldest), stop, PAGE_ROWS):
            yield np.arange(first, min(first + PAGE_ROWS, stop))

    def in_order(self, options: ModelOptions) -> Iterator[Rows]:
        for numbers in self._runs():
            self.finish_searches(numbers, options)
            rows = self.store.read(numbers)
            alive = is_alive(rows)
            yield Rows(rows[alive], self.store.payloads(numbers[alive]))

    def keep_classes(self, count: int) -> None:
        """Drop the labels whose class number is `count` or more."""
        for numbers in self._runs():
            rows = self.store.read(numbers)
            wrong = is_alive(rows) & (np.maximum(rows["label"], rows["assumed"]) >= count)
            after = rows[wrong]
            unknown = after["label"] >= count
            after["kind"][unknown & (after["kind"] == EARLY_LABEL)] = GONE
            after["has_label"][unknown], after["label"][unknown] = False, UNLABELLED
            after["assumed"][after["assumed"] >= count] = UNLABELLED
            self.update(numbers[wrong], rows[wrong], after)

    # Forgetting.

    def forget(self, field: str, value: str, options: ModelOptions, next_offset: int) -> None:
        """Drop the examples with that value: at once if rows are few, or else in `search`."""
        self.marks.searches.append(Search(field, value, self.marks.oldest, self.marks.end))
        if self.marks.rows <= MOST_REWRITTEN:
            kept = list(self.in_order(options))
            self.restart(next_offset)
            for rows in kept:
                self.add(rows)

    def search(self, options: ModelOptions) -> bool:
        """Search the next rows for a forgotten value. Return whether that search has ended."""
        if not (searches := self.marks.searches):
            return False
        start = max(searches[0].start, self.marks.oldest)
        stop = min(start + _SEARCHED_PER_COMMIT, searches[0].stop)
        for numbers in self._runs(start, stop):
            self.finish_searches(numbers, options)
        searches[0].start = stop
        if finished := stop >= searches[0].stop:
            del searches[0]
            self.marks.purges += 1
        return finished

    def finish_searches(self, numbers: Ints, options: ModelOptions) -> None:
        """Drop forgotten values from rows that are about to be used, so that none is learned."""
        for search in self.marks.searches:
            own = numbers[(search.start <= numbers) & (numbers < search.stop)]
            rows, payloads = self.store.read(own), self.store.payloads(own)
            found = (rows["kind"] != FORGOTTEN) & (payloads.sizes > 0)
            data, starts = payloads.data.tobytes(), feature_starts(rows, payloads)[found]
            found[found] = have_value(data, starts, search.field, search.value, options)
            after = np.zeros_like(rows[found])
            after["kind"], after["offset"] = FORGOTTEN, rows["offset"][found]
            self.update(own[found], rows[found], after)

    # Storing.

    @property
    def changed(self) -> bool:
        marks, written = self.marks, (self._written_oldest, self._written_end)
        return bool(self._changed or marks.searches or (marks.oldest, marks.end) != written)

    def take_pages(self) -> list[Page]:
        """What has changed since the last call. Call it before the marks are stored."""
        marks, store, nothing = self.marks, self.store, np.zeros(0, np.int64)
        changed = np.array(sorted(n for n in self._changed if n >= marks.oldest), np.int64)
        runs = list(self._runs(self._written_end))
        pages = []
        while runs or len(changed):
            new, previous = runs.pop(0) if runs else nothing, marks.place
            now, changed = np.split(changed, [PAGE_ROWS])
            marks.place, first = previous.next(), int(new[0]) if len(new) else marks.end
            rows = Rows(store.read(new), store.payloads(new))
            pages.append(Page(marks.place, previous, first, rows, now, store.read(now)))
        if marks.oldest == marks.end:
            marks.offset = max(marks.offset, self.next_offset)
        elif marks.oldest >= store.oldest:
            marks.offset = int(store.read(np.array([marks.oldest]))["offset"][0])
        store.place, store.offset = marks.place, self.next_offset
        self.forget_changes()
        return pages

    def forget_changes(self) -> None:
        self._written_oldest, self._written_end = self.marks.oldest, self.marks.end
        self._changed = set()
