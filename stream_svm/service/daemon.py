"""The main loop: run the shards that the consumer group assigns to this process, or stand by."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import numpy as np

from stream_svm.errors import Fault, Fenced, Unavailable
from stream_svm.log.interface import Log, Membership, Partition
from stream_svm.model.report import Report, unknown_features
from stream_svm.pipeline.events import decode
from stream_svm.pipeline.pipeline import predict
from stream_svm.service.config import Config
from stream_svm.service.metrics import Metrics
from stream_svm.service.priority import Priority
from stream_svm.service.recovery.promotion import check_challenger, due_challenger
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.runner import IDLE_NAP_SECONDS, ShardRunner
from stream_svm.service.shard.shard import Shard
from stream_svm.service.topic_watcher import TopicWatcher
from stream_svm.service.topics import prepare_topics
from stream_svm.service.warm_up import warm_up
from stream_svm.state.reading import refuse_newer_format, state_topic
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
        config: Config,
        metrics: Metrics,
        executor: Executor | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.log, self.config, self.metrics, self.clock = log, config, metrics, clock
        self.executor = executor or ThreadPoolExecutor(6 * config.shards + 2, "commit")
        self.runners: dict[int, ShardRunner] = {}
        self.state_readers: dict[int, StateReader] = {}
        self.priority = Priority()
        self._membership: Membership | None = None
        self._watcher: TopicWatcher | None = None
        self._state_partitions = config.shards
        self._ticked: float | None = None
        self._collected = clock()
        metrics.folders = [each.parent for n in range(config.shards) if (each := config.folder(n))]
        metrics.watch(lambda: self.not_ready() is None, config.shards, config.inputs)

    def run(self, stop: threading.Event) -> None:
        """Returns, with everything committed, once `stop` is set."""
        try:
            self.start(stop)
            gc.freeze()  # Later collections need not scan the objects made at start-up.
            while not stop.is_set():
                if self.tick():
                    self.priority.give_way()
                else:
                    time.sleep(self._nap())
                self._collect_garbage()
        finally:
            self.close()

    def start(self, stop: threading.Event | None = None) -> None:
        self._watcher = TopicWatcher(self.log, self.config, prepare_topics(self.log, self.config))
        self._state_partitions = state_topic(self.log, self.config.names).partitions
        config = self.config
        for shard in range(config.shards):  # Even joining the group could take a successor's shard.
            refuse_newer_format(self.log, Partition(config.names.state, shard))
        # Compile before joining, so that no takeover waits, and on a thread, so that no stop does.
        compiling = self.executor.submit(warm_up, config.options, config.label_wait, config.shards)
        while stop and not wait([compiling], IDLE_NAP_SECONDS).done:
            if stop.is_set():
                return
        compiling.result()
        self._rejoin()

    def tick(self) -> bool:
        """One turn of the loop. Returns whether there is more to do right away."""
        assert self._watcher is not None
        self._ticked = self.clock()
        if self._watcher.inputs_changed(self.executor, self._ticked):
            self._release(set(self.runners))
        self._follow_group()
        try:
            busy = [runner.tick(self.priority.predicting) for runner in self.runners.values()]
        except Fenced:
            # Ask the group again. Taking the shard straight back would fence its new owner, and
            # the two could go on fencing each other for ever.
            self._release(set(self.runners))
            self._rejoin()
            return False
        return any(
            busy + [self._follow(state_reader) for state_reader in self.state_readers.values()]
        )

    def _rejoin(self) -> None:
        if self._membership:
            self._membership.close()
        self._membership = self.log.join(self.config.names.group, self.config.names.state)

    def _follow_group(self) -> None:
        assert self._membership is not None
        partitions, shards = self._membership.owned(), range(self.config.shards)
        # After a reshard there may be more partitions than shards. This spreads them evenly.
        ours = {
            n for n in shards if n * self._state_partitions // len(shards) in (partitions or ())
        }
        self._release(self.runners.keys() - ours)
        for number in sorted(ours - self.runners.keys()):
            runner = ShardRunner(
                number, self.log, self.config, self.metrics, self.executor, self.clock
            )
            self.runners[number] = runner
            runner.start(self._hand_over(number))
        if ours:
            self._close_state_readers()
        elif partitions is not None and not self.state_readers:
            logger.info("Standing by.")
            self.state_readers = {
                n: StateReader(self.log, self.config.names, n, self.config.folder(n))
                for n in shards
            }

    def _hand_over(self, number: int) -> StateReader | None:
        state_reader = self.state_readers.get(number)
        if state_reader:
            with state_reader.lock:  # Waits out a read that is under way.
                del self.state_readers[number]
        return state_reader

    def _follow(self, state_reader: StateReader) -> bool:
        was_caught_up = state_reader.caught_up
        try:
            more = state_reader.follow(with_rows=bool(self.config.label_wait))
        except Unavailable as error:
            logger.debug("The standby cannot read the state: %s", error)
            return False
        if not state_reader.follower.state:
            state_reader.caught_up = False
        elif state_reader.caught_up and not was_caught_up:
            self._check_takeover(state_reader.follower.state)
        return more

    def _check_takeover(self, state: ShardState) -> None:
        """A standby that could not take over should say so now, not when it is needed."""
        if not (challenger := due_challenger(self.config, state.head)):
            self.config.check_layout(state)
            self.config.check_options(state)
            self.config.remove_unused_caches(first_shard=self.config.shards)
        elif state.head.shard == 0:
            self.config.check_shards(state)
            with suppress(Unavailable):  # The takeover checks again.
                check_challenger(self.log, self.config, challenger)

    def _collect_garbage(self) -> None:
        """An error's traceback can hold a dropped model, and an outage allocates too little to
        set off a collection."""
        if self.clock() > self._collected + _COLLECT_SECONDS:
            self._collected = self.clock()
            gc.collect()

    def _nap(self) -> float:
        return min((runner.nap() for runner in self.runners.values()), default=IDLE_NAP_SECONDS)

    def _release(self, numbers: set[int]) -> None:
        deadline = self.clock() + _LAST_COMMIT_SECONDS
        for number in sorted(numbers):
            self.runners.pop(number).release(deadline)

    def _close_state_readers(self) -> None:
        while self.state_readers:
            self.state_readers.popitem()[1].close()

    def close(self) -> None:
        try:
            self._release(set(self.runners))
        finally:
            self._close_state_readers()
            if self._membership:
                self._membership.close()  # Last, so that the next owner finds all committed.
            self.executor.shutdown(wait=False)

    @property
    def role(self) -> str:
        return "active" if self.runners else "standby"

    def alive(self) -> bool:
        return self._ticked is None or self.clock() - self._ticked < STUCK_SECONDS

    def not_ready(self) -> str | None:
        if self._watcher and self._watcher.problem:
            return self._watcher.problem
        runners, state_readers = list(self.runners.values()), list(self.state_readers.values())
        for runner in runners:
            if problem := runner.problem():
                return problem
        for state_reader in state_readers:
            if problem := state_reader.problem:
                return problem
            if not state_reader.caught_up:
                return f"Reading the state, as a standby. {state_reader.progress or ''}".strip()
        if runners or state_readers:
            return None
        return "Joining the consumer group." if self._membership else "Starting, or compiling."

    def describe(self) -> dict[str, object] | None:
        with self._reading() as state:
            if state is None:
                return None
            return {
                "name": self.config.names.model,
                "role": self.role,
                **state.describe(most_tenants=20),
                "features_field": self.config.decoder.features_field,
                **state.model.health()._asdict(),
            }

    def predict(
        self, values: Sequence[bytes], explain: bool
    ) -> list[dict[str, object] | Fault] | None:
        self.priority.note_prediction()
        # Not under the lock, since decoding may wait for the registry.
        if (state := self._state()) is None:
            return None
        now = np.full(len(values), int(time.time() * 1000))
        events = decode(self.config.decoder, state.model, values, (), now, needs_time=False)
        with self._reading() as state:
            if state is None:
                return None
            answers = predict(state.model, events, explain, self.config.names.model)
            for answer, start in zip(answers, events.bounds, strict=False):
                if explain and not isinstance(answer, Fault):
                    answer["unknown"] = unknown_features(state.model.learner, events.data, start)
            return answers

    def report(self) -> Report | None:
        if shard := self._first_shard():
            return shard.report
        with self._reading() as state:
            return state.model.report() if state else None

    def _first_shard(self) -> Shard | None:
        shards = (runner.shard for _, runner in sorted(self.runners.copy().items()))
        return next(filter(None, shards), None)

    def _state(self) -> ShardState | None:
        """The first state that this process holds. It may be changing."""
        if shard := self._first_shard():
            return shard.state
        state_reader = self.state_readers.get(0)
        return state_reader.follower.state if state_reader and state_reader.caught_up else None

    @contextmanager
    def _reading(self) -> Iterator[ShardState | None]:
        """The same state as `_state`, locked while the caller reads it."""
        if shard := self._first_shard():
            with shard.lock:
                yield shard.state
        elif state_reader := self.state_readers.get(0):
            with state_reader.lock:
                following = state_reader.caught_up and 0 in self.state_readers
                yield state_reader.follower.state if following else None
        else:
            yield None
