"""Writes a shard's transactions, one at a time, off the main thread."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_svm.log.interface import Log, Outgoing, Partition, Writer
from stream_svm.model.health import Health
from stream_svm.model.reports.report import Report
from stream_svm.state.follower import Ledger

MOST_EXPORTED_FIELDS = 64
SMALLEST_SNAPSHOT_GAP = 16 * 1024 * 1024
"""Bytes of deltas that even a tiny state lets pass between snapshots."""


class Receipt(NamedTuple):
    """What the metrics learn of a transaction, once it is known to have committed."""

    shard: int
    writer: bytes
    sequence: int
    counts: Counter[str]
    before: Report
    after: Report
    health: Health
    pending: int
    paused: bool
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
        self.unneeded: dict[Partition, int] = {}
        """As of the last commit, the offsets before which no restore needs anything."""

    @property
    def snapshot_due(self) -> bool:
        """Deltas have reached twice the state's size, which bounds what a restore reads."""
        gap = max(2 * self._ledger.snapshot_bytes, SMALLEST_SNAPSHOT_GAP)
        return self._ledger.delta_bytes > gap

    def commit(self, transaction: Transaction) -> float:
        """The step of a commit that follows `Shard.seal`. Returns the transaction's seconds."""
        started = time.monotonic()
        # 4. Write the outputs, the state and the group's offsets in one transaction.
        records = [*transaction.records, self._to_state(transaction.delta, snapshot=False)]
        if transaction.snapshot:
            records.append(self._to_state(transaction.snapshot, snapshot=True))
        self._writer.commit(records, transaction.offsets)
        # Keeping the snapshot before the last gives a slow standby time to read on.
        self.unneeded = {self._state: self._ledger.snapshots[0], **transaction.trims}
        return time.monotonic() - started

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

    def close(self) -> None:
        self._writer.close()
