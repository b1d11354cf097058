"""Writes a shard's transactions, and keeps count of what its state partition holds."""

from collections.abc import Iterable, Iterator

from stream_svm.log.interface import Log, Outgoing, Partition, Writer
from stream_svm.state.follower import Ledger

SMALLEST_SNAPSHOT_GAP = 16 * 1024 * 1024
"""Bytes of deltas that even a tiny state lets pass between snapshots."""


class StateWriter:
    def __init__(self, log: Log, writer: Writer, state: Partition, ledger: Ledger) -> None:
        self._log, self._writer, self._state, self._ledger = log, writer, state, ledger

    @property
    def snapshot_due(self) -> bool:
        """Deltas have reached twice the state's size, which bounds what a restore reads."""
        gap = max(2 * self._ledger.snapshot_bytes, SMALLEST_SNAPSHOT_GAP)
        return self._ledger.delta_bytes > gap

    @property
    def trims(self) -> dict[Partition, int]:
        """Keeping the snapshot before the last gives a slow standby time to read on."""
        return {self._state: self._ledger.snapshots[0]}

    def write(
        self,
        outputs: list[Outgoing],
        delta: Iterator[bytes],
        snapshot: Iterator[bytes] | None,
        offsets: dict[Partition, int],
    ) -> None:
        """One transaction."""
        records = [*outputs, self._to_state(delta, snapshot=False)]
        if snapshot:
            records.append(self._to_state(snapshot, snapshot=True))
        self._writer.commit(records, offsets)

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
