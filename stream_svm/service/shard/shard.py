"""A running shard: it reads, learns, and gathers all that changed into one transaction."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import repeat

from stream_svm.compiled.arrays import Ints
from stream_svm.errors import Unavailable
from stream_svm.log.interface import Log, Outgoing, Partition, Record
from stream_svm.pipeline.intake import RECORD_OVERHEAD, Intake, take_in
from stream_svm.pipeline.join import Stamps
from stream_svm.pipeline.pipeline import Pipeline
from stream_svm.pipeline.predictions import pick
from stream_svm.service.config import Config
from stream_svm.service.shard.committer import Committer, Receipt, Transaction
from stream_svm.service.shard.exchange import Exchange
from stream_svm.service.shard.history import History
from stream_svm.service.shard.inputs import NO_TIMES, Inputs, record_times, total_lag
from stream_svm.service.shard.outbox import Outbox
from stream_svm.service.topics import record_limit
from stream_svm.state.shard_state import ShardState

logger = logging.getLogger(__name__)

_BATCH_BYTES = 800_000
"""Large enough that a batch's fixed cost is small, and short beside the commit interval."""
_SMALLEST_BATCH, _LARGEST_BATCH = 16, 4000
_REGISTRY_RETRY_SECONDS = 1.0


class Shard:
    """Its state runs ahead of what is committed, so after any error it must be thrown away."""

    def __init__(
        self, log: Log, config: Config, lineage: str, state: ShardState, committer: Committer
    ) -> None:
        self.config, self.state, self.committer = config, state, committer
        self.lock = threading.Lock()
        """Held while the model changes, so that HTTP reads see it between batches."""
        self.report = state.model.report()
        """As of the last transaction sealed."""
        self._pipeline = Pipeline(state.model, state.waiting, config.label_wait)
        self._outbox = Outbox(record_limit(log, config.names.dead_letters))
        self._batch_size = _SMALLEST_BATCH
        self.problem: str | None = None
        self._held: tuple[Sequence[Record], Ints] | None = None
        self._retry_at = 0.0
        self._dirty = True  # The first commit stores the positions that the takeover chose.

        positions = {topic: state.head.inputs[topic] for topic in config.inputs}
        with ExitStack() as stack:
            self.inputs = stack.enter_context(closing(Inputs(log, positions)))
            self._history = stack.enter_context(closing(History(log, config, lineage, state)))
            self._exchange = Exchange(config.names, lineage, state)
            self._peers = None
            if config.shards > 1:
                self._peers = stack.enter_context(closing(log.reader(self._exchange.positions())))
            self._obey_rollback()  # One asked for while nobody ran comes before any input.
            stack.callback(committer.close)
            self.close = stack.pop_all().close

    @property
    def has_input(self) -> bool:
        """Whether any record has been handled since the last seal."""
        return self._outbox.input_bytes > 0

    def exchange_lag(self) -> int:
        return total_lag(self._peers) if self._peers else 0

    def work(self) -> bool:
        """Handles one batch. Returns whether there is probably another right away."""
        self._history.listen()
        if self._peers:
            self._exchange.receive(self._peers.poll(_LARGEST_BATCH))
        if self._outbox.full or time.monotonic() < self._retry_at:
            return False
        records, times = self._held or self._poll()
        more = len(records) >= self._batch_size // 4 or self.inputs.queued
        if not records:
            return more
        values = [record.value() for record in records]
        keys = [record.key() for record in records]
        try:
            intake = take_in(self.config.decoder, values, keys)
        except Unavailable as error:  # The schema registry. Nothing has changed, so just wait.
            if not self.problem:
                logger.warning("Shard %d is waiting: %s", self.state.head.shard, error)
            self._held, self.problem = (records, times), str(error)
            self._retry_at = time.monotonic() + _REGISTRY_RETRY_SECONDS
            return False
        self._held = self.problem = None
        self._process(records, keys, intake, times)
        self._fit_batch(intake.value_bytes, records)
        return more

    def _poll(self) -> tuple[Sequence[Record], Ints]:
        if self.config.label_wait:
            return self.inputs.poll_by_time(self._batch_size)
        return self.inputs.poll(self._batch_size), NO_TIMES

    def _process(
        self,
        records: Sequence[Record],
        keys: Sequence[bytes | None],
        intake: Intake,
        times: Ints,
    ) -> None:
        partitions = [record.partition() for record in records]
        with self.lock:
            predictions, faults = self._pipeline.process(intake, Stamps(times, partitions))

        scored = pick(records, predictions.rows)
        topic, *others = self.config.inputs
        lines = predictions.as_placed_lines(
            [record.topic() for record in scored] if others else repeat(topic),
            pick(partitions, predictions.rows),
            [record.offset() for record in scored],
        )
        self._outbox.add_predictions(pick(keys, predictions.rows), lines)
        for row in sorted(faults):
            self._outbox.add_dead_letter(records[row], faults[row])

    def _fit_batch(self, value_bytes: int, records: Sequence[Record]) -> None:
        size = value_bytes + RECORD_OVERHEAD * len(records)
        self._outbox.note_input(size, int(record_times(records[:1])[0]) / 1000)
        fitting = _BATCH_BYTES * len(records) // size
        self._batch_size = max(_SMALLEST_BATCH, min(fitting, _LARGEST_BATCH))

    def seal(self) -> tuple[Transaction, Receipt] | None:
        """Everything since the last call, to be committed all or nothing. None if idle."""
        state, outbox, names = self.state, self._outbox, self.config.names
        with self.lock:
            self._advance_offsets()
            if not self._held:
                self._pipeline.expire(self.inputs.clock())
            shared = self._share()
            if not (self._dirty or shared or state.waiting.changed):
                return None
            delta = state.take_delta()
            snapshot = state.snapshot() if self.committer.snapshot_due else None
            before, self.report = self.report, state.model.report()

        records = outbox.addressed_to(self.config.output, names.dead_letters) + shared
        counts, self._pipeline.counts = self._pipeline.counts, Counter()
        self._outbox, self._dirty = Outbox(outbox.dead_letter_limit), False
        head, pending = state.head, state.waiting.pending
        receipt = Receipt(
            head.shard,
            head.writer,
            head.sequence,
            counts,
            before,
            self.report,
            pending,
            outbox.oldest_input,
        )
        return Transaction(records, delta, snapshot, self._offsets(), self._trims()), receipt

    def _advance_offsets(self) -> None:
        """Also past commit markers: left unread, they would look like lag and age out as a gap."""
        unhandled = self._held[0] if self._held else ()
        for (topic, number), offset in self.inputs.positions(unhandled).items():
            offsets = self.state.head.inputs[topic].offsets
            if offset > offsets[number]:
                offsets[number], self._dirty = offset, True

    def _share(self) -> list[Outgoing]:
        """Trades changes with the other shards, then obeys rollbacks, then archives.

        In this order, changes made before a rollback go out under the epoch that it ends.
        """
        records = []
        if self._peers:
            records = self._exchange.publish()
            self._dirty |= self._exchange.merge()
        self._obey_rollback()
        return records + self._history.archive_if_due(time.time())

    def _obey_rollback(self) -> None:
        if self._history.obey_rollback():
            self._pipeline.counts["rollbacks"] += 1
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
