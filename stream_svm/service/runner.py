"""Runs one shard in this process: takes it over, commits its work, and restarts it on failure."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future

from stream_svm.errors import Fenced, OffsetGone, Unavailable
from stream_svm.log.failures import KeyMissing, TooLarge
from stream_svm.log.interface import Log
from stream_svm.service.config import Config
from stream_svm.service.metrics import Metrics
from stream_svm.service.record_limits import RecordLimits
from stream_svm.service.recovery.promotion import Promoted
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.recovery.takeover import NotFounded, take_over
from stream_svm.service.shard.shard import Shard
from stream_svm.service.shard.trimmer import Trimmer

logger = logging.getLogger(__name__)

OVERDUE_SECONDS = 15.0
IDLE_CHECK_SECONDS = 1.0
"""While idle, a shard checks controls, peers and deadlines only this often."""
IDLE_NAP_SECONDS, _NAP_SECONDS, _COMMIT_NAP_SECONDS = 0.1, 0.025, 0.004
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.1, 5.0


class ShardRunner:
    """Takeovers and commits run on the executor, so the next batch overlaps the last commit.

    That is safe because a batch's results go nowhere but into the next transaction, which starts
    only once the last has committed.
    """

    def __init__(
        self,
        number: int,
        log: Log,
        config: Config,
        metrics: Metrics,
        executor: Executor,
        clock: Callable[[], float],
    ) -> None:
        self.number, self.log, self.config, self.metrics = number, log, config, metrics
        self.executor, self.clock = executor, clock
        self.shard: Shard | None = None
        self.due = 0.0
        """When to commit next, or to try the takeover again."""
        self._failure: str | None = None
        """The last error. A commit of input clears it, not a restore, which may fail again."""
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._cancelled = threading.Event()
        self._takeover: Future[tuple[Shard, bytes]] | None = None
        self._state_reader: StateReader | None = None
        self._commit: Future[float] | None = None
        self._commit_proves_recovery = False
        self._idle, self._next_idle_check = False, 0.0
        self._trimmer = Trimmer(log, executor, metrics.trim_failures.inc, self._cancelled)
        self._guessed_limits = RecordLimits()
        """The limits of an output topic whose settings cannot be read."""

    def problem(self) -> str | None:
        """Why the shard is not being served. Any thread may ask."""
        shard = self.shard
        if shard is None:
            progress = self._state_reader and self._state_reader.progress
            return self._failure or f"Restoring shard {self.number}. {progress or ''}".strip()
        if self._commit and self.clock() > self.due + OVERDUE_SECONDS:
            return f"A commit of shard {self.number} has taken over {OVERDUE_SECONDS:g} s."
        return self._failure or shard.spiller.problem or shard.inputs.problem

    def start(self, state_reader: StateReader | None = None) -> None:
        self._state_reader = state_reader = state_reader or StateReader(
            self.log, self.config.names, self.number, self.config.folder(self.number)
        )
        self._takeover = self.executor.submit(
            take_over, self.log, self.config, state_reader, self._cancelled, self._guessed_limits
        )

    def tick(self, briefly: bool = False) -> bool:
        """Does the next piece of work. Returns whether there is more right away."""
        try:
            return self._run(self.shard, briefly) if self.shard else self._await_takeover()
        except Exception as error:
            # An abort does not undo what the model learned, and half a batch must never commit.
            self._abandon()
            # The next takeover finds out what committed, and whether a missing offset is a gap.
            # It also reads the outputs' limits again, or goes by a guess that a refusal improves.
            limits, self._guessed_limits = self._guessed_limits, self._guessed_limits.after(error)
            if not isinstance(error, Unavailable | OffsetGone) and limits == self._guessed_limits:
                raise
            self._back_off(error)
            if isinstance(error, Fenced):
                raise
            return False

    def nap(self) -> float:
        """How long the loop may sleep after a tick that left nothing to do."""
        if self.shard is None:
            return _NAP_SECONDS
        wait = self.due - self.clock()
        if wait <= 0:  # It is waiting for its last commit, which may end at any moment.
            return _COMMIT_NAP_SECONDS
        return min(wait, IDLE_NAP_SECONDS if self._idle else _NAP_SECONDS)

    def _run(self, shard: Shard, briefly: bool) -> bool:
        """Handles a batch, and begins a commit if one is due and the last has finished."""
        if self._idle and self.clock() < self._next_idle_check and shard.inputs.silent():
            self.due = self.clock() + self.config.commit_interval
            return False
        self._next_idle_check = 0.0
        more = shard.work(briefly)
        if self._idle and more:  # A burst has built up in the long nap: let it into this commit.
            self._idle, self.due = False, max(self.due, self.clock() + _NAP_SECONDS)
        if self._commit and self._commit.done():
            self._finish_commit()
        if self.clock() >= self.due:
            self.metrics.note_lag(self.number, shard.inputs.lag(), shard.exchange_lag())
            if self._commit is None:
                self.due = self.clock() + self.config.commit_interval
                self._begin_commit(shard)
        shard.spiller.tick(self.executor)
        self._trimmer.tick(shard.trims, self.clock())
        return more

    def _begin_commit(self, shard: Shard) -> None:
        self._commit_proves_recovery = shard.has_input or shard.inputs.caught_up
        begun = shard.commit(self.executor)
        self._idle, self._next_idle_check = begun is None, self.clock() + IDLE_CHECK_SECONDS
        if begun:
            receipt, self._commit = begun
            self.metrics.expect(receipt)
        else:
            self._note_progress()

    def _finish_commit(self, deadline: float | None = None) -> None:
        if self._commit:
            seconds = self._commit.result(deadline and deadline - self.clock())
            self._commit = None
            self.metrics.note_commit(self.number, seconds)
            self._note_progress()

    def _note_progress(self) -> None:
        if self._commit_proves_recovery:
            self._failure, self._backoff = None, _FIRST_BACKOFF_SECONDS

    def _await_takeover(self) -> bool:
        if self._takeover is None and self.clock() >= self.due:
            self.start()
        if self._takeover is None or not self._takeover.done():
            return False
        takeover, self._takeover, self._state_reader = self._takeover, None, None
        shard, last_writer = takeover.result()
        self.metrics.note_restore(shard.state, shard.report, last_writer)
        self.shard, self.due = shard, self.clock()
        return True

    def _back_off(self, error: Exception) -> None:
        self.due = self.clock() + self._backoff
        if not isinstance(error, NotFounded | Promoted):
            self._failure = str(error)
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)
            self.metrics.retries.inc()
            logger.warning("Shard %d starts again from its last commit: %s", self.number, error)

    def release(self, deadline: float) -> None:
        """Commits what it can by the deadline, and stops. The next owner redoes the rest."""
        try:
            if self.shard:
                self._finish_commit(deadline)
                self._begin_commit(self.shard)
                self._finish_commit(deadline)
        except (Unavailable, OffsetGone, TooLarge, KeyMissing, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            logger.warning("Shard %d could not make its last commit: %s", self.number, cause)
        finally:
            self._cancelled.set()
            self._abandon()

    def _abandon(self) -> None:
        """Drops the shard without waiting: in an outage, even closing a client takes seconds."""
        shard, commit, takeover = self.shard, self._commit, self._takeover
        self.shard = self._commit = self._takeover = None
        if shard:  # At once, so that the next takeover finds its folder free.
            shard.state.waiting.store.close()
        if shard and commit and not commit.done():
            commit.add_done_callback(lambda _: shard.close())
        elif shard:
            self.executor.submit(shard.close)
        if takeover:
            takeover.add_done_callback(_close_unwanted)
        self.metrics.forget(self.number)


def _close_unwanted(takeover: Future[tuple[Shard, bytes]]) -> None:
    if takeover.exception() is None:
        shard, _ = takeover.result()
        shard.state.waiting.store.close()
        shard.close()
