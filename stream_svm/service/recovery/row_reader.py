"""Brings a shard's store of waiting rows up to its committed state, from the waiting topic."""

import logging
import time
from collections import deque

from stream_svm.errors import OffsetGone, Unavailable
from stream_svm.join.pages import PAGE_ROWS, Page, Place, decode_page, join_pages
from stream_svm.join.store import Store
from stream_svm.join.waiting import Marks
from stream_svm.log.interface import Log, Partition, Reader, records_of
from stream_svm.state.frames import Assembler, decode_chunk

logger = logging.getLogger(__name__)

_RECORDS_PER_POLL = 16
_REPORT_SECONDS = 5.0


class RowReader:
    """The store starts as its cache was left: behind the state, or of another history altogether.

    Each page names the one before it. Where that chain breaks, the store is emptied and rebuilt.
    """

    def __init__(self, log: Log, partition: Partition, store: Store) -> None:
        self._log, self._partition, self.store = log, partition, store
        self._reader: Reader | None = None
        self._assembler = Assembler()
        self._ahead: deque[tuple[Page, int]] = deque()
        """Pages that have been read and not yet applied, each with the offset just past it."""
        self._rebuilding, self._report_at = False, time.monotonic() + _REPORT_SECONDS
        self.progress: str | None = None
        """None once the store has caught up."""

    def follow(self, marks: Marks, timeout: float = 0.0) -> bool:
        """Applies some pages, but none that is later than the marks. Returns whether it did."""
        store, goal = self.store, marks.place
        store.spill()  # One that failed must succeed first, or memory would grow without end.
        if store.place.generation != goal.generation or _is_past(store.place, goal):
            self._start_again(marks)
        store.expire(max(marks.oldest, store.oldest))
        if marks.oldest == marks.end:
            store.place = goal
        applied = store.place != goal and self._apply_pages(marks, timeout)
        done = store.place == goal
        self._rebuilding &= not done
        if store.freeze_if_due(marks.purges if done else None):
            store.spill()
        self._report(marks, done)
        return applied

    def _start_again(self, marks: Marks) -> None:
        self.close()
        self.store.clear(Place(marks.place.generation), marks.oldest)
        self._rebuilding = True

    def _apply_pages(self, marks: Marks, timeout: float) -> bool:
        store, applied = self.store, False
        if not self._ahead:
            self._poll(marks, timeout)
        while self._ahead and store.place != marks.place:
            page, offset = self._ahead.popleft()
            applied, place = True, page.place
            if place.generation != marks.place.generation or place.number <= store.place.number:
                continue
            if store.end == store.oldest >= page.first or page.previous == store.place:
                store.apply(*self._with_successors(page, offset, marks.place))
            elif self._rebuilding:
                raise self._lacking(marks)
            else:
                self._start_again(marks)
        return applied

    def _with_successors(self, page: Page, offset: int, goal: Place) -> tuple[Page, int]:
        """Joins the pages up to `goal`. A slow stream's are too small to apply one at a time."""
        pages, rows = [page], len(page.new.rows)
        while self._ahead and rows < PAGE_ROWS and page.place.number < goal.number:
            if not self._ahead[0][0].continues(page):
                break
            page, offset = self._ahead.popleft()
            pages.append(page)
            rows += len(page.new.rows)
        return join_pages(pages), offset

    def _poll(self, marks: Marks, timeout: float) -> None:
        if self._reader is None:
            start = max(self.store.offset, marks.offset)
            self._reader = self._log.reader({self._partition: start})
        try:
            records = records_of(self._reader.poll(_RECORDS_PER_POLL, timeout))
        except OffsetGone as error:
            self.close()
            span = self._log.span(self._partition)
            if self.store.offset > span.end:
                self._start_again(marks)
            elif not span.start <= marks.offset <= span.end:
                raise self._lacking(marks) from error
            return
        for record in records:
            if part := self._assembler.add(decode_chunk(record), record):
                self._ahead.append((decode_page(part), record.offset + 1))

    def _lacking(self, marks: Marks) -> Unavailable:
        """Starts again, and returns the error. A standby with stale marks recovers by retrying."""
        self._start_again(marks)
        return Unavailable(
            f"{self._partition.topic} lacks some of shard {self._partition.number}'s waiting "
            "examples. See 'Damaged state' in docs/operations.md."
        )

    def _report(self, marks: Marks, done: bool) -> None:
        have, total = self.store.end - marks.oldest, marks.rows
        self.progress = None if done else f"{have:,} of {total:,} waiting rows have been read."
        if done or time.monotonic() > self._report_at:
            self._report_at = time.monotonic() + _REPORT_SECONDS
            if not done:
                logger.info("Shard %d: %s", self._partition.number, self.progress)

    def close(self) -> None:
        """Closes the reader, which the next `follow` opens again. The store stays open."""
        if self._reader:
            self._reader.close()
        self._reader, self._assembler, self._ahead = None, Assembler(), deque()


def _is_past(place: Place, goal: Place) -> bool:
    return place.number >= goal.number and place != goal
