"""Writes a shard's transactions, one at a time, off the main thread."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_svm.errors import Unavailable
from stream_svm.log.interface import Log, Outgoing, Partition, Writer
from stream_svm.model.reports.report import Report
from stream_svm.state.follower import Ledger

logger = logging.getLogger(__name__)

SMALLEST_SNAPSHOT_GAP = 16 * 1024 * 1024
"""Bytes of deltas that even a tiny state lets pass between snapshots."""
_TRIM_SECONDS = 5.0


class Receipt(NamedTuple):
    """What the metrics learn of a transaction, once it is known to have committed."""

    shard: int
    writer: bytes
    sequence: int
    counts: Counter[str]
    before: Report
    after: Report
    pending: int
    oldest_input: float | None


class Transaction(NamedTuple):
    records: list[Outgoing]
    delta: Iterator[bytes]
    snapshot: Iterator[bytes] | None
    offsets: dict[Partition, int]
    trims: dict[Partition, int]
    """Offsets before which nothing is needed once this has committed."""


class Committer:
    def __init__(self, log: Log, writer: Writer, state: Partition, ledger: Ledger) -> None:
        self._log, self._writer, self._state, self._ledger = log, writer, state, ledger
        self._trimmed: dict[Partition, int] = {}
        self._trimmed_at = 0.0

    @property
    def snapshot_due(self) -> bool:
        """Deltas have reached twice the state's size, which bounds what a restore reads."""
        gap = max(2 * self._ledger.snapshot_bytes, SMALLEST_SNAPSHOT_GAP)
        return self._ledger.delta_bytes > gap

    def commit(self, transaction: Transaction) -> float:
        """The steps of a commit that follow `Shard.seal`. Returns the transaction's seconds."""
        started = time.monotonic()
        # 4. Write the outputs, the state and the group's offsets in one transaction.
        records = [*transaction.records, self._to_state(transaction.delta, snapshot=False)]
        if transaction.snapshot:
            records.append(self._to_state(transaction.snapshot, snapshot=True))
        self._writer.commit(records, transaction.offsets)
        seconds = time.monotonic() - started

        # 5. Trim. That cannot be undone, so what it relies on must have committed. Keeping the
        # snapshot before the last gives a slow standby time to read on.
        if transaction.snapshot or started - self._trimmed_at > _TRIM_SECONDS:
            self._trimmed_at = started
            self._trim({self._state: self._ledger.snapshots[0], **transaction.trims})
        return seconds

    def _to_state(self, records: Iterable[bytes], snapshot: bool) -> Outgoing:
        # Asked before the transaction starts, the end offset falls between two frames.
        start = self._log.span(self._state).end if snapshot else 0

        def counted() -> Iterator[bytes]:
            if snapshot:
                self._ledger.begin_snapshot(start)
            for record in records:
                self._ledger.count(len(record), snapshot)
                yield record

        return Outgoing(self._state.topic, counted(), partition=self._state.number)

    def _trim(self, offsets: dict[Partition, int]) -> None:
        for partition, offset in offsets.items():
            if offset > self._trimmed.get(partition, 0):
                try:
                    self._log.trim(partition, offset)
                    self._trimmed[partition] = offset
                except Unavailable as error:
                    logger.warning("Could not trim %s yet: %s", partition.topic, error)

    def close(self) -> None:
        self._writer.close()
