"""Moves committed waiting rows from memory to disk, in the background."""

import logging
import time
from concurrent.futures import Executor, Future

from stream_svm.join.disk import DiskUnusable
from stream_svm.join.store import Store

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


class Spiller:
    def __init__(self, store: Store) -> None:
        self._store, self._due = store, 0.0
        self._job: Future[None] | None = None
        self.committed = False
        """Whether the store has a frozen segment, and all its rows are in Kafka."""
        self.problem: str | None = None

    @property
    def holds_input(self) -> bool:
        return bool(self.problem) or self._store.is_crowded

    @property
    def busy(self) -> bool:
        return self.committed or self._job is not None

    def tick(self, executor: Executor) -> None:
        """Never blocks."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            try:
                job.result()
            except DiskUnusable as error:
                if not self.problem:
                    logger.error("%s The input is held up until then.", error)
                self.problem, self._due = str(error), time.monotonic() + RETRY_SECONDS
            else:
                if self.problem:
                    logger.info("Waiting examples can be written again.")
                self.problem, self.committed = None, False
        if self.committed and not self._job and time.monotonic() >= self._due:
            self._job = executor.submit(self._store.spill)
