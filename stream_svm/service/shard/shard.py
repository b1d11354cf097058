"""A running shard: it reads, learns, and gathers all that changed into one transaction."""

import threading
import time
from concurrent.futures import Executor, Future
from contextlib import ExitStack, closing

from stream_svm.compiled.arrays import Flags
from stream_svm.log.interface import Log, Outgoing, Partition, records_of
from stream_svm.pipeline.events import Events
from stream_svm.pipeline.label_log import LabelLog
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.service.config import Config
from stream_svm.service.metrics import MOST_EXPORTED_FIELDS, Receipt
from stream_svm.service.record_limits import OutputLimits
from stream_svm.service.shard.controls import Controls
from stream_svm.service.shard.exchange import Exchange
from stream_svm.service.shard.history import History
from stream_svm.service.shard.inputs import Inputs, total_lag
from stream_svm.service.shard.instalments import Instalments
from stream_svm.service.shard.outbox import Outbox
from stream_svm.service.shard.spiller import Spiller
from stream_svm.service.shard.writer import StateWriter
from stream_svm.state.frames import Kind, encode_frame
from stream_svm.state.shard_state import ShardState

_CHANGES_PER_POLL = 4000
_BRIEF_SHARE = 1 / 16


class Shard:
    """Its state runs ahead of what is committed, so after any error it must be thrown away."""

    def __init__(
        self,
        log: Log,
        config: Config,
        lineage: str,
        state: ShardState,
        writer: StateWriter,
        limits: OutputLimits,
    ) -> None:
        self.config, self.state, self._writer = config, state, writer
        self.trims: dict[Partition, int] = {}
        """As of the last commit, the offsets before which no restore needs anything."""
        self.lock = threading.Lock()
        """Held while the model changes, so that HTTP reads see it between batches."""
        self.report = state.model.report()
        """As of the last commit that was begun."""
        state.waiting.clock.keep_to_the_present()
        self._pipeline = Pipeline(
            state.model,
            state.waiting,
            config.label_wait,
            config.publish_from,
            config.sources,
            state.head.labels_lost_before,
            LabelLog(config.inputs) if state.head.fork else None,
        )
        self._outbox, self.spiller = Outbox(config, limits), Spiller(state.waiting.store)
        self._history = History(log, config, lineage, state)
        self._dirty = True  # The first commit stores the positions that the takeover chose.
        self._silent_since = time.monotonic()

        with ExitStack() as stack:
            inputs = Inputs(log, config, state.model, state.head.inputs)
            self.inputs = stack.enter_context(closing(inputs))
            controls = Controls(log, config.names, lineage, state)
            self._controls = stack.enter_context(closing(controls))
            self._exchange = Exchange(config.names, lineage, state)
            self._peers = None
            if config.shards > 1:
                self._peers = stack.enter_context(closing(log.reader(self._exchange.positions())))
            self._apply_controls()  # What was asked for while nobody ran comes before any input.
            stack.callback(writer.close)
            self.close = stack.pop_all().close

    @property
    def has_input(self) -> bool:
        """Whether any record has been handled since the last commit was begun."""
        return self._outbox.input_bytes > 0

    def exchange_lag(self) -> int:
        return total_lag(self._peers) if self._peers else 0

    def work(self, briefly: bool = False) -> bool:
        """Handles one batch. Returns whether there is probably another right away.

        `briefly` makes the batch small, so that `/predict` does not wait long for the lock.
        """
        self._controls.poll()
        if self._peers:
            self._exchange.receive(records_of(self._peers.poll(_CHANGES_PER_POLL)))
        if self._outbox.full or self.spiller.holds_input:
            return False
        if events := self.inputs.poll(_BRIEF_SHARE if briefly else 1.0):
            with self.lock:
                outcome = self._pipeline.process(events)
            self._outbox.add(events, outcome, self._published(events))
        return self.inputs.busy

    def _published(self, events: Events) -> Flags | None:
        """After a promotion, the events that the old model has already published answers for."""
        found = None
        for number, topic in enumerate(self.config.inputs):
            for partition, offset in self.state.head.inputs[topic].published.items():
                own = (events.topics == number) & (events.partitions == partition)
                own &= events.offsets < offset
                found = own if found is None else found | own
        return found

    def commit(self, executor: Executor) -> tuple[Receipt, Future[float]] | None:
        """Commits all that has happened since the last call, or returns None if nothing has.

        The last two steps run on the executor, and the future gives their seconds. The next batch
        may be learned meanwhile, but the next commit must wait for this one.
        """
        state, outbox, silence_ms = self.state, self._outbox, self._silence_ms()
        waiting = state.waiting
        with self.lock:
            # 1. Bring the state up to date: the input offsets, and the clock.
            self._advance_offsets()
            if silence_ms:
                self._pipeline.pass_silence(silence_ms)
                self._dirty = True
            # 2. Trade changes with the other shards, apply control records, and archive the model.
            shared, owed = self._share(), state.head.snapshots_owed
            unfinished = owed or self._writer.snapshot or self._spill_is_due
            if not (self._dirty or shared or waiting.changed or unfinished):
                return None
            # 3. Take the new waiting rows, the state's delta, and a snapshot if one is due.
            waiting.next_offset = max(waiting.next_offset, self._writer.waiting_end)
            pages = waiting.take_pages()
            frozen = not self.spiller.busy and waiting.store.freeze_if_due(waiting.marks.purges)
            state.head.snapshots_owed = max(owed - 1, 0)
            delta = state.take_delta()
            due = (self._writer.snapshot_due or state.slow_to_restore) and not self._writer.snapshot
            snapshot = Instalments(state.snapshot(), at_once=owed > 0) if due or owed else None
            receipt = self._take_receipt()
        outputs = outbox.addressed_to(self.config.output, self.config.names.dead_letters) + shared
        outputs += self._logged_labels()
        offsets, trims = self._offsets(), self._trims()
        self._outbox, self._dirty = Outbox(self.config, outbox.limits), False

        def finish() -> float:
            started = time.monotonic()
            # 4. Write the outputs, the state and the group's offsets in one transaction.
            self._writer.write(outputs, pages, delta, snapshot, offsets)
            # 5. Only now may old state be trimmed, and the frozen rows go to the cache on disk.
            self.trims = self._writer.trims | trims
            if frozen:
                self.spiller.committed = True
            return time.monotonic() - started

        return receipt, executor.submit(finish)

    def _logged_labels(self) -> list[Outgoing]:
        """Each page fits one record, so all the shards can write to one partition."""
        pages = self._pipeline.label_log.take_pages() if self._pipeline.label_log else []
        records = [record for page in pages for record in encode_frame(Kind.LABELS, 0, [page])]
        return [Outgoing(self.config.names.label_log, records, partition=0)] if records else []

    @property
    def _spill_is_due(self) -> bool:
        """The active segment may have filled, or `forget` finished, during the last spill."""
        store, purges = self.state.waiting.store, self.state.waiting.marks.purges
        return (store.is_crowded or store.owes_purge(purges)) and not self.spiller.busy

    def _take_receipt(self) -> Receipt:
        state, refused, counts = self.state, self._outbox.refused, self._pipeline.counts.copy()
        counts.update(refused)
        counts["predictions"] -= refused.total()
        counts.subtract(self._outbox.withheld)
        self._pipeline.counts.clear()
        before, self.report = self.report, state.model.report()
        return Receipt(
            shard=state.head.shard,
            writer=state.head.writer,
            sequence=state.head.sequence,
            counts=counts,
            before=before,
            after=self.report,
            health=state.model.health(MOST_EXPORTED_FIELDS),
            pending=state.waiting.pending,
            paused=state.head.paused,
            oldest_input=self._outbox.oldest_input,
        )

    def _advance_offsets(self) -> None:
        """Stores the inputs' positions in the state.

        They move past commit markers too, which would otherwise look like lag and age out as a gap.
        """
        positions = self.inputs.positions()
        for (topic, number), epoch in self.inputs.leader_epochs.before(positions).items():
            self.state.head.inputs[topic].leader_epochs[number] = epoch
        for (topic, number), timeline in self.inputs.timelines().items():
            self.state.head.inputs[topic].timelines[number] = timeline
        for (topic, number), offset in positions.items():
            position = self.state.head.inputs[topic]
            if offset > position.offsets[number]:
                position.offsets[number], self._dirty = offset, True
            if offset >= position.published.get(number, 0):
                position.published.pop(number, None)

    def _silence_ms(self) -> int:
        """The silence that the clock has yet to count, once there is enough of it to matter."""
        now, wait, waiting = time.monotonic(), self.config.label_wait, self.state.waiting
        if (
            wait
            and waiting.marks.oldest < waiting.marks.end
            and self.inputs.caught_up
            and not self.has_input
        ):
            silence = int((now - self._silent_since) * 1000)
            if silence < waiting.clock.next_silence_ms(wait.wait_ms):
                return 0
            if self.inputs.confirm_silence():
                self._silent_since = now
                return silence
        self._silent_since = now
        return 0

    def _share(self) -> list[Outgoing]:
        """Returns the records for the other shards and for the history.

        Controls come after the exchange, so that changes made before a rollback go out under the
        epoch that it ends.
        """
        records = []
        if self._peers:
            records = self._exchange.publish()
            self._dirty |= self._exchange.merge()
        self._apply_controls()
        return records + self._history.take_records(time.time())

    def _apply_controls(self) -> None:
        if actions := self._controls.apply():
            self._pipeline.model.assume(self._pipeline.assumed)
            self._pipeline.counts["rollbacks"] += actions.count("rollback")
            self._dirty = True
        if "forget" in actions:  # The caches of shards that have moved away hold the value too.
            self.config.remove_unused_caches()

    def _offsets(self) -> dict[Partition, int]:
        """The group's offsets, for lag tools only. Recovery trusts those in the state."""
        return {
            Partition(topic, number): offset
            for topic in self.config.inputs
            for number, offset in self.state.head.inputs[topic].offsets.items()
        }

    def _trims(self) -> dict[Partition, int]:
        names, head = self.config.names, self.state.head
        trims = {names.archives: head.archives[0]} if head.archives else {}
        if offset := self.state.waiting.marks.offset:
            trims[self._writer.waiting] = offset
        if self._peers:
            trims[Partition(names.exchange, head.shard)] = self._exchange.read_by_all
        return trims
