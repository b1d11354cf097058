"""Writes a shard's transactions, and keeps count of what its state partition holds."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stream_svm.errors import Unavailable
from stream_svm.join.pages import Page, encode_page
from stream_svm.log.interface import Log, Outgoing, Partition, Writer
from stream_svm.service.shard.instalments import Instalments
from stream_svm.state.follower import Ledger
from stream_svm.state.frames import Kind, encode_frame
from stream_svm.state.names import Names

SMALLEST_SNAPSHOT_GAP = 16 * 1024 * 1024
"""Bytes of deltas that even a tiny state lets pass between snapshots."""
ASK_SECONDS = 2.0


def pages_to(partition: Partition, pages: list[Page]) -> Outgoing:
    frames = (encode_frame(Kind.PAGE, page.place.number, [encode_page(page)]) for page in pages)
    records = (record for frame in frames for record in frame)
    return Outgoing(partition.topic, records, partition=partition.number)


class StateWriter:
    def __init__(self, log: Log, writer: Writer, names: Names, shard: int, ledger: Ledger) -> None:
        self._log, self._writer, self._ledger = log, writer, ledger
        self._state, self.waiting = Partition(names.state, shard), Partition(names.waiting, shard)
        self.waiting_end = 0
        """The waiting partition's end as last asked for, which was between two transactions."""
        self._ask_at, self._end_is_stale = 0.0, False
        self.snapshot: Instalments | None = None
        """The unfinished snapshot, if any. Each commit writes another instalment of it."""

    @property
    def snapshot_due(self) -> bool:
        """Deltas have passed twice the state's size, which bounds what a restore reads."""
        return self._ledger.delta_bytes > SMALLEST_SNAPSHOT_GAP + 2 * self._ledger.snapshot_bytes

    @property
    def trims(self) -> dict[Partition, int]:
        """Keeping the snapshot before the last gives a slow standby time to read on."""
        return {self._state: self._ledger.snapshots[0]}

    def write(
        self,
        outputs: list[Outgoing],
        pages: list[Page],
        delta: Iterator[bytes],
        snapshot: Instalments | None,
        offsets: dict[Partition, int],
    ) -> None:
        """One transaction. A new snapshot cuts short any that is unfinished."""
        # Asked before the transaction starts, the end offset falls between two deltas.
        start = self._log.span(self._state).end if snapshot else None
        self.snapshot = snapshot or self.snapshot
        state = self._state_records(delta, start)
        records = [*outputs, Outgoing(self._state.topic, state, partition=self._state.number)]
        if pages:
            records.append(pages_to(self.waiting, pages))
        self._writer.commit(records, offsets)
        self._end_is_stale |= bool(pages)
        if self._end_is_stale and time.monotonic() >= self._ask_at:
            with suppress(Unavailable):  # The commit stands, and an older end only delays a trim.
                self.waiting_end, self._end_is_stale = self._log.span(self.waiting).end, False
            self._ask_at = time.monotonic() + ASK_SECONDS

    def _state_records(self, delta: Iterable[bytes], snapshot_at: int | None) -> Iterator[bytes]:
        """An instalment is no smaller than its delta, which bounds what a restore holds back."""
        ledger, before = self._ledger, self._ledger.delta_bytes
        for record in delta:
            ledger.count_delta(len(record))
            yield record
        if snapshot_at is not None:
            ledger.begin_snapshot(snapshot_at)
        if snapshot := self.snapshot:
            for record in snapshot.take(at_least=ledger.delta_bytes - before):
                ledger.count_snapshot(len(record), snapshot.done)
                yield record
            self.snapshot = None if snapshot.done else snapshot

    def close(self) -> None:
        self._writer.close()
