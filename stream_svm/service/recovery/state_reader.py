"""A follower attached to its partition of the state topic."""

import threading

from stream_svm.errors import OffsetGone
from stream_svm.log.interface import EARLIEST, Log, Partition, Reader, records_of
from stream_svm.state.follower import Follower
from stream_svm.state.reading import RECORDS_PER_POLL


class StateReader:
    """A standby keeps one up to date, and hands it to the takeover in place of a full restore."""

    def __init__(self, log: Log, partition: Partition) -> None:
        self.partition, self.follower = partition, Follower()
        self.lock = threading.Lock()
        """Held while the model changes, so that HTTP reads see it between commits."""
        self.caught_up = False
        """Whether it has read all that was committed when it began to follow."""
        self._goal: int | None = None
        self._log = log
        self._reader: Reader | None = None

    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = self._log.reader({self.partition: EARLIEST})
        return self._reader

    def follow(self) -> bool:
        """Applies the commits that have arrived. Returns whether there may be more."""
        if self._goal is None:
            self._goal = self._log.span(self.partition).end
        try:
            records = records_of(self.reader().poll(RECORDS_PER_POLL))
        except OffsetGone:  # The writer trimmed past us: start again from its snapshot.
            self.close()
            self.follower, self.caught_up, self._goal = Follower(), False, None
            return True
        with self.lock:
            self.follower.feed(records)
        self.caught_up |= self.reader().positions()[self.partition] >= self._goal
        return len(records) == RECORDS_PER_POLL

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
