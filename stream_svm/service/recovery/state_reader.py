"""A follower attached to its partition of the state topic."""

import logging
import threading
import time

from stream_svm.errors import OffsetGone, Unavailable
from stream_svm.join.disk import CacheDamaged, DiskUnusable
from stream_svm.join.folder import Folder
from stream_svm.join.store import Store
from stream_svm.join.waiting import Waiting
from stream_svm.log.interface import EARLIEST, Log, Partition, Reader, records_of
from stream_svm.service.recovery.row_reader import RowReader
from stream_svm.state.follower import Follower
from stream_svm.state.names import Names
from stream_svm.state.reading import RECORDS_PER_POLL, SILENCE_SECONDS

logger = logging.getLogger(__name__)


class StateReader:
    """A standby keeps one up to date, and hands it to the takeover in place of a full restore."""

    def __init__(self, log: Log, names: Names, shard: int, folder: Folder | None = None) -> None:
        self.partition, self.follower = Partition(names.state, shard), Follower()
        self.waiting, self._folder = Partition(names.waiting, shard), folder
        self._rows: RowReader | None = None
        self.lock = threading.Lock()
        """Held while the model changes, so that HTTP reads see it between commits."""
        self.caught_up = False
        """Whether it has read all that was committed when it began to follow."""
        self.problem: str | None = None
        """Why the waiting rows cannot be followed."""
        self._goal: int | None = None
        self._log = log
        self._reader: Reader | None = None

    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = self._log.reader({self.partition: EARLIEST})
        return self._reader

    @property
    def progress(self) -> str | None:
        """How far the waiting rows have been read, while that is behind the state."""
        return self._rows.progress if self._rows else None

    def follow(self, with_rows: bool = False) -> bool:
        """Applies the commits that have arrived. Returns whether there may be more."""
        if self._goal is None:
            self._goal = self._log.span(self.partition).end
        try:
            records = records_of(self.reader().poll(RECORDS_PER_POLL))
        except OffsetGone:  # The writer trimmed past us: start again from its snapshot.
            self._close_reader()
            self.follower, self.caught_up, self._goal = Follower(), False, None
            return True
        with self.lock:
            self.follower.feed(records)
        reached, more = self.reader().positions()[self.partition] >= self._goal, False
        if with_rows and reached and (state := self.follower.state):
            more = self._follow_rows(state.waiting)
        self.caught_up |= reached and not self.progress
        return more or len(records) == RECORDS_PER_POLL

    def _follow_rows(self, waiting: Waiting, timeout: float = 0.0) -> bool:
        try:
            self._rows = self._rows or RowReader(self._log, self.waiting, Store(self._folder))
            more, self.problem = self._rows.follow(waiting.marks, timeout), None
            return more
        except (DiskUnusable, CacheDamaged) as error:
            if not self.problem:
                logger.error("%s", error)
            self.problem = str(error)
            if isinstance(error, CacheDamaged):
                self._close_rows()
            raise

    def attach_rows(self, waiting: Waiting, cancelled: threading.Event) -> None:
        """Reads the rows of the restored state, and hands their store over to it."""
        self._close_reader()
        heard = time.monotonic()
        while (applied := self._follow_rows(waiting, 0.02)) or self.progress:
            heard = time.monotonic() if applied else heard
            if cancelled.is_set():
                raise Unavailable("The restore was called off.")
            if time.monotonic() > heard + SILENCE_SECONDS:
                raise Unavailable(f"{self.waiting.topic} sent nothing for {SILENCE_SECONDS} s")
        assert self._rows
        rows, self._rows = self._rows, None
        rows.close()
        waiting.attach(rows.store, waiting.marks.offset)

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _close_rows(self) -> None:
        rows, self._rows = self._rows, None
        if rows:
            rows.store.close()
            rows.close()

    def close(self) -> None:
        self._close_rows()
        self._close_reader()
