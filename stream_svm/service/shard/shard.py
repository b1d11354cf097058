"""A running shard: it reads, learns, and gathers all that changed into one transaction."""

import threading
import time
from contextlib import ExitStack, closing
from functools import partial

from stream_svm.log.interface import Log, Outgoing, Partition, records_of
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.service.config import Config
from stream_svm.service.record_limits import OutputLimits
from stream_svm.service.shard.committer import MOST_EXPORTED_FIELDS, Committer, Receipt, Transaction
from stream_svm.service.shard.controls import Controls
from stream_svm.service.shard.exchange import Exchange
from stream_svm.service.shard.history import archive_if_due
from stream_svm.service.shard.inputs import Inputs, total_lag
from stream_svm.service.shard.outbox import Outbox
from stream_svm.state.shard_state import ShardState

_CHANGES_PER_POLL = 4000
_BRIEF_SHARE = 1 / 8


class Shard:
    """Its state runs ahead of what is committed, so after any error it must be thrown away."""

    def __init__(
        self,
        log: Log,
        config: Config,
        lineage: str,
        state: ShardState,
        committer: Committer,
        limits: OutputLimits,
    ) -> None:
        self.config, self.state, self.committer = config, state, committer
        self.lock = threading.Lock()
        """Held while the model changes, so that HTTP reads see it between batches."""
        self.report = state.model.report()
        """As of the last transaction sealed."""
        state.waiting.clock.keep_to_the_present()
        self._pipeline = Pipeline(
            state.model,
            state.waiting,
            config.label_wait,
            config.publish_from,
            config.sources,
            state.head.labels_lost_before,
        )
        self._outbox = Outbox(config.inputs, limits)
        self._archive_if_due = partial(archive_if_due, log, config, lineage, state)
        self._dirty = True  # The first commit stores the positions that the takeover chose.
        self._silent_since = time.monotonic()

        with ExitStack() as stack:
            inputs = Inputs(log, config, state.model, state.head.inputs)
            self.inputs = stack.enter_context(closing(inputs))
            controls = Controls(log, config.names.controls, lineage, state)
            self._controls = stack.enter_context(closing(controls))
            self._exchange = Exchange(config.names, lineage, state)
            self._peers = None
            if config.shards > 1:
                self._peers = stack.enter_context(closing(log.reader(self._exchange.positions())))
            self._obey()  # What was asked for while nobody ran comes before any input.
            stack.callback(committer.close)
            self.close = stack.pop_all().close

    @property
    def has_input(self) -> bool:
        """Whether any record has been handled since the last seal."""
        return self._outbox.input_bytes > 0

    def exchange_lag(self) -> int:
        return total_lag(self._peers) if self._peers else 0

    def work(self, briefly: bool = False) -> bool:
        """Handles one batch. Returns whether there is probably another right away."""
        self._controls.listen()
        if self._peers:
            self._exchange.receive(records_of(self._peers.poll(_CHANGES_PER_POLL)))
        if self._outbox.full:
            return False
        if events := self.inputs.poll(_BRIEF_SHARE if briefly else 1.0):
            with self.lock:
                outcome = self._pipeline.process(events)
            self._outbox.add(events, outcome)
        return self.inputs.busy

    def seal(self) -> tuple[Transaction, Receipt] | None:
        """Everything since the last call, to be committed all or nothing. None if idle.

        These are the first steps of a commit. `Committer` and `Trimmer` have the rest.
        """
        state, outbox, names = self.state, self._outbox, self.config.names
        silence_ms = self._silence_ms()
        with self.lock:
            # 1. Bring the state up to date: the input offsets, and the clock.
            self._advance_offsets()
            if silence_ms:
                self._pipeline.pass_silence(silence_ms)
                self._dirty = True
            # 2. Trade changes with the other shards, obey control records, and archive the model.
            shared = self._share()
            owed = state.head.snapshots_owed
            if not (self._dirty or shared or owed or state.waiting.changed):
                return None
            # 3. Take the state's delta, and a snapshot if one is due.
            state.head.snapshots_owed = max(owed - 1, 0)
            delta = state.take_delta()
            due = owed or self.committer.snapshot_due or state.slow_to_restore
            snapshot = state.snapshot() if due else None
            before, self.report = self.report, state.model.report()
            health = state.model.health(MOST_EXPORTED_FIELDS)

        records = outbox.addressed_to(self.config.output, names.dead_letters) + shared
        counts = self._pipeline.counts.copy()
        counts.update(outbox.refused)
        counts["predictions"] -= outbox.refused.total()
        self._pipeline.counts.clear()
        self._outbox = Outbox(self.config.inputs, outbox.limits)
        self._dirty = False
        head, pending = state.head, state.waiting.pending
        receipt = Receipt(
            head.shard,
            head.writer,
            head.sequence,
            counts,
            before,
            self.report,
            health,
            pending,
            head.paused,
            outbox.oldest_input,
        )
        return Transaction(records, delta, snapshot, self._offsets(), self._trims()), receipt

    def _advance_offsets(self) -> None:
        """Also past commit markers: left unread, they would look like lag and age out as a gap."""
        positions = self.inputs.positions()
        for (topic, number), epoch in self.inputs.leader_epochs.before(positions).items():
            self.state.head.inputs[topic].leader_epochs[number] = epoch
        for (topic, number), timeline in self.inputs.timelines().items():
            self.state.head.inputs[topic].timelines[number] = timeline
        for (topic, number), offset in positions.items():
            offsets = self.state.head.inputs[topic].offsets
            if offset > offsets[number]:
                offsets[number], self._dirty = offset, True

    def _silence_ms(self) -> int:
        """The silence that the clock has yet to count, once there is enough of it to matter."""
        now, wait, waiting = time.monotonic(), self.config.label_wait, self.state.waiting
        if wait and len(waiting) and self.inputs.caught_up and not self.has_input:
            silence = int((now - self._silent_since) * 1000)
            if silence < waiting.clock.next_silence_ms(wait.wait_ms):
                return 0
            if self.inputs.confirm_silence():
                self._silent_since = now
                return silence
        self._silent_since = now
        return 0

    def _share(self) -> list[Outgoing]:
        """In this order, changes made before a rollback go out under the epoch that it ends."""
        records = []
        if self._peers:
            records = self._exchange.publish()
            self._dirty |= self._exchange.merge()
        self._obey()
        return records + self._archive_if_due(time.time())

    def _obey(self) -> None:
        if actions := self._controls.obey():
            self._pipeline.counts["rollbacks"] += actions.count("rollback")
            self._dirty = True

    def _offsets(self) -> dict[Partition, int]:
        """For lag tools only. Recovery trusts the offsets in the state."""
        return {
            Partition(topic, number): offset
            for topic in self.config.inputs
            for number, offset in self.state.head.inputs[topic].offsets.items()
        }

    def _trims(self) -> dict[Partition, int]:
        names, head = self.config.names, self.state.head
        trims = {names.archives: head.archives[0]} if head.archives else {}
        if self._peers:
            trims[Partition(names.exchange, head.shard)] = self._exchange.read_by_all
        return trims
