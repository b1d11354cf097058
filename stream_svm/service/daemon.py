"""The main loop: follow the consumer group's word on which shards are ours, and run them."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from stream_svm.errors import Fault, Fenced, Unavailable
from stream_svm.log.interface import Log, Membership, Partition
from stream_svm.pipeline.intake import take_in
from stream_svm.pipeline.pipeline import predict
from stream_svm.service.config import Plan
from stream_svm.service.metrics import Metrics
from stream_svm.service.recovery.state_reader import Tail
from stream_svm.service.shard.runner import IDLE_NAP_SECONDS, Seat
from stream_svm.service.topic_watcher import Survey
from stream_svm.service.topics import prepare_topics
from stream_svm.service.warm_up import warm_up
from stream_svm.state.reading import state_topic
from stream_svm.state.shard_state import ShardState

logger = logging.getLogger(__name__)

STUCK_SECONDS = 60.0
_LAST_COMMIT_SECONDS = 10.0
_COLLECT_SECONDS = 30.0


class Daemon:
    """One thread calls `run`. The methods below `close` answer HTTP, from any thread."""

    def __init__(
        self,
        log: Log,
        plan: Plan,
        metrics: Metrics,
        executor: Executor | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.log, self.plan, self.metrics, self.clock = log, plan, metrics, clock
        self.executor = executor or ThreadPoolExecutor(4 * plan.shards + 2, "commit")
        self.seats: dict[int, Seat] = {}
        self.tails: dict[int, Tail] = {}
        self._membership: Membership | None = None
        self._survey: Survey | None = None
        self._state_partitions = plan.shards
        self._ticked: float | None = None
        self._collected = clock()
        metrics.watch(lambda: self.not_ready() is None, plan.shards)

    def run(self, stop: threading.Event) -> None:
        """Returns, with everything committed, once `stop` is set."""
        try:
            self.start()
            gc.freeze()  # What the imports made need never be looked through again.
            while not stop.is_set():
                if not self.tick():
                    time.sleep(self._nap())
                self._collect_garbage()
        finally:
            self.close()

    def start(self) -> None:
        self._survey = Survey(self.log, self.plan, prepare_topics(self.log, self.plan))
        self._state_partitions = state_topic(self.log, self.plan.names).partitions
        warm_up(self.plan)  # Before joining, so that no takeover waits for the compiler.
        self._rejoin()

    def tick(self) -> bool:
        """One turn of the loop. Returns whether there is more to do right away."""
        assert self._survey is not None
        self._ticked = self.clock()
        if self._survey.inputs_changed(self.executor, self._ticked):
            self._release(set(self.seats))
        self._follow_group()
        try:
            busy = [seat.tick() for seat in self.seats.values()]
        except Fenced:
            # Taking the shard straight back could fence its rightful owner, turn about, for ever.
            self._release(set(self.seats))
            self._rejoin()
            return False
        return any(busy + [self._follow(tail) for tail in self.tails.values()])

    def _rejoin(self) -> None:
        if self._membership:
            self._membership.close()
        self._membership = self.log.join(self.plan.names.group, self.plan.names.state)

    def _follow_group(self) -> None:
        assert self._membership is not None
        partitions, shards = self._membership.owned(), range(self.plan.shards)
        # After a reshard there may be more partitions than shards. This spreads them evenly.
        ours = {
            n for n in shards if n * self._state_partitions // len(shards) in (partitions or ())
        }
        self._release(self.seats.keys() - ours)
        for number in sorted(ours - self.seats.keys()):
            seat = Seat(number, self.log, self.plan, self.metrics, self.executor, self.clock)
            self.seats[number] = seat
            seat.start(self._hand_over(number))
        if ours:
            self._close_tails()
        elif partitions is not None and not self.tails:
            logger.info("Standing by.")
            self.tails = {n: Tail(self.log, Partition(self.plan.names.state, n)) for n in shards}

    def _hand_over(self, number: int) -> Tail | None:
        tail = self.tails.get(number)
        if tail:
            with tail.lock:  # Waits out a read that is under way.
                del self.tails[number]
        return tail

    def _follow(self, tail: Tail) -> bool:
        was_caught_up = tail.caught_up
        try:
            more = tail.follow()
        except Unavailable as error:
            logger.debug("The standby cannot read the state: %s", error)
            return False
        if not tail.follower.state:
            tail.caught_up = False
        elif tail.caught_up and not was_caught_up:
            # A standby that could not take over should say so now, not when it is needed.
            self.plan.check_layout(tail.follower.state)
            self.plan.check_options(tail.follower.state)
        return more

    def _collect_garbage(self) -> None:
        """An error's traceback can hold a dropped model, and an outage allocates too little to
        set off a collection."""
        if self.clock() > self._collected + _COLLECT_SECONDS:
            self._collected = self.clock()
            gc.collect()

    def _nap(self) -> float:
        return min((seat.nap() for seat in self.seats.values()), default=IDLE_NAP_SECONDS)

    def _release(self, numbers: set[int]) -> None:
        deadline = self.clock() + _LAST_COMMIT_SECONDS
        for number in sorted(numbers):
            self.seats.pop(number).release(deadline)

    def _close_tails(self) -> None:
        while self.tails:
            self.tails.popitem()[1].close()

    def close(self) -> None:
        try:
            self._release(set(self.seats))
        finally:
            self._close_tails()
            if self._membership:
                self._membership.close()  # Last, so that the next owner finds all committed.
            self.executor.shutdown(wait=False)

    def alive(self) -> bool:
        return self._ticked is None or self.clock() - self._ticked < STUCK_SECONDS

    def not_ready(self) -> str | None:
        if self._survey and self._survey.problem:
            return self._survey.problem
        seats, tails = list(self.seats.values()), list(self.tails.values())
        for seat in seats:
            if problem := seat.problem():
                return problem
        if not all(tail.caught_up for tail in tails):
            return "Reading the state, as a standby."
        return None if seats or tails else "Joining the consumer group."

    def describe(self) -> dict[str, object] | None:
        with self._reading() as state:
            if state is None:
                return None
            return {
                "name": self.plan.names.model,
                "role": "active" if self.seats else "standby",
                **state.describe(),
            }

    def predict(
        self, values: Sequence[bytes], explain: bool
    ) -> list[dict[str, object] | Fault] | None:
        intake = take_in(self.plan.decoder, values)
        with self._reading() as state:
            return predict(state.model, intake, explain) if state else None

    @contextmanager
    def _reading(self) -> Iterator[ShardState | None]:
        """The first state that this process holds, kept still while the caller reads it."""
        for _, seat in sorted(self.seats.copy().items()):
            if shard := seat.shard:
                with shard.lock:
                    yield shard.state
                return
        if tail := self.tails.get(0):
            with tail.lock:
                yield tail.follower.state if tail.caught_up and 0 in self.tails else None
            return
        yield None
