"""This process's hold on one shard: taking it over, running it, and starting again on failure."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress

from stream_svm.errors import Fenced, OffsetGone, Unavailable
from stream_svm.log.interface import Log, Partition
from stream_svm.service.metrics import Metrics
from stream_svm.service.plan import Plan
from stream_svm.service.shard import Shard
from stream_svm.service.tail import Tail
from stream_svm.service.takeover import NotFounded, take_over

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.1, 5.0


class Seat:
    """Takeovers and commits run on the executor, so the next batch overlaps the last commit.

    That is safe because a batch's results go nowhere but into the next transaction, which starts
    only once the last has committed.
    """

    def __init__(
        self,
        number: int,
        log: Log,
        plan: Plan,
        metrics: Metrics,
        executor: Executor,
        clock: Callable[[], float],
    ) -> None:
        self.number, self.log, self.plan, self.metrics = number, log, plan, metrics
        self.executor, self.clock = executor, clock
        self.shard: Shard | None = None
        self.problem: str | None = None
        self.due = 0.0
        """When to commit next, or to try the takeover again."""
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._cancelled = threading.Event()
        self._takeover: Future[tuple[Shard, bytes]] | None = None
        self._commit: Future[float] | None = None

    def start(self, tail: Tail | None = None) -> None:
        tail = tail or Tail(self.log, Partition(self.plan.names.state, self.number))
        self._takeover = self.executor.submit(take_over, self.log, self.plan, tail, self._cancelled)

    def tick(self) -> bool:
        """Does the next piece of work. Returns whether there is more right away."""
        try:
            return self._run(self.shard) if self.shard else self._await_takeover()
        except (Unavailable, OffsetGone) as error:
            # An abort does not undo what the model learned, so it goes too. The takeover then
            # finds out what committed, and whether a missing offset is a gap.
            self.abandon()
            self._back_off(error)
            if isinstance(error, Fenced):
                raise
            return False

    def _run(self, shard: Shard) -> bool:
        more = shard.work()
        if self._commit and self._commit.done():
            self._settle()
        if self._commit is None and self.clock() >= self.due:
            self.due = self.clock() + self.plan.commit_interval
            self._begin_commit(shard)
        return more

    def _begin_commit(self, shard: Shard) -> None:
        self.metrics.note_lag(self.number, shard.inputs.lag())
        if sealed := shard.seal():
            transaction, receipt = sealed
            self.metrics.expect(receipt)
            self._commit = self.executor.submit(shard.committer.commit, transaction)

    def _settle(self) -> None:
        commit, self._commit = self._commit, None
        if commit:
            self.metrics.note_commit(self.number, commit.result())
            self._backoff = _FIRST_BACKOFF_SECONDS

    def _await_takeover(self) -> bool:
        if self._takeover is None and self.clock() >= self.due:
            self.start()
        if self._takeover is None or not self._takeover.done():
            return False
        takeover, self._takeover = self._takeover, None
        shard, last_writer = takeover.result()
        self.metrics.note_restore(shard.state, shard.report, last_writer)
        self.shard, self.problem, self.due = shard, None, 0.0
        return True

    def _back_off(self, error: Exception) -> None:
        self.problem, self.due = str(error), self.clock() + self._backoff
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)
        if not isinstance(error, NotFounded):
            self.metrics.retries.inc()
            logger.warning("Shard %d starts again from its last commit: %s", self.number, error)

    def release(self) -> None:
        """Commits what can be committed, and lets go. The next owner redoes whatever is not."""
        try:
            if self.shard:
                self._settle()
                self._begin_commit(self.shard)
                self._settle()
        except (Unavailable, OffsetGone) as error:
            logger.warning("Shard %d could not make its last commit: %s", self.number, error)
        finally:
            self._cancelled.set()
            self.abandon()

    def abandon(self) -> None:
        """Lets go without another commit."""
        shard, self.shard = self.shard, None
        if shard:
            with suppress(Unavailable):
                self._settle()
            shard.close()
        if self._takeover:
            self._takeover.add_done_callback(_close_unwanted)
            self._takeover = None
        self.metrics.forget(self.number)


def _close_unwanted(takeover: Future[tuple[Shard, bytes]]) -> None:
    if takeover.exception() is None:
        takeover.result()[0].close()
