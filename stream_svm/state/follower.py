"""Rebuilds a shard's state from its partition of the state topic, and keeps up with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from stream_svm.errors import Fatal
from stream_svm.log.interface import Record
from stream_svm.state.frames import Assembler, Chunk, Damaged, Ending, Kind, decode_chunk
from stream_svm.state.shard_state import ShardState


@dataclass
class Ledger:
    """What the partition holds, which decides when to write a snapshot and where to trim."""

    snapshots: list[int] = field(default_factory=list)
    """Offsets from which a restore can start."""
    snapshot_bytes: int = 0
    delta_bytes: int = 0
    """Written since the last snapshot."""

    def begin_snapshot(self, offset: int) -> None:
        self.snapshots = [*self.snapshots[-1:], offset]
        self.snapshot_bytes = self.delta_bytes = 0

    def count(self, size: int, snapshot: bool) -> None:
        if snapshot:
            self.snapshot_bytes += size
        else:
            self.delta_bytes += size


class Follower:
    """A restore, a standby and `model show` all read the state through this."""

    def __init__(self) -> None:
        self.state: ShardState | None = None
        self.ledger = Ledger()
        self.barriers: set[bytes] = set()
        self.blank = True
        """Whether there has been nothing but barriers."""
        self._assembler = Assembler()
        self._incoming: ShardState | None = None
        self._delta: list[bytes] = []
        self._skipping = True

    def feed(self, records: Iterable[Record]) -> None:
        for record in records:
            chunk = decode_chunk(record)
            if chunk.kind == Kind.BARRIER:
                self.barriers.add(bytes(chunk.body))
                continue
            self.blank = False
            if chunk.number == 0:
                self._begin_frame(chunk, record)
            self.ledger.count(len(chunk.body), snapshot=chunk.kind == Kind.SNAPSHOT)
            if not self._skipping and (part := self._assembler.add(chunk, record)):
                self._take_part(chunk, part)

    @property
    def mid_frame(self) -> bool:
        return self._assembler.mid_frame

    def restored(self, topic: str) -> ShardState:
        """The state, once the whole partition has been fed."""
        if self.state is None or self.mid_frame:
            problem = "ends inside a commit" if self.state else "holds no whole snapshot"
            raise Fatal(
                f"{topic} {problem}, so the model cannot be restored. "
                "See 'Damaged state' in docs/operations.md."
            )
        return self.state

    def _begin_frame(self, chunk: Chunk, record: Record) -> None:
        sequence = self.state.head.sequence if self.state else None
        if chunk.kind == Kind.SNAPSHOT:
            self.ledger.begin_snapshot(record.offset)
            self._skipping = chunk.sequence == sequence  # It repeats what the deltas told.
            return
        self._skipping = sequence is None  # A trim leaves a delta before the first snapshot.
        if sequence is not None and chunk.sequence != sequence + 1:
            raise Damaged(record, f"commit {chunk.sequence} follows commit {sequence}")

    def _take_part(self, chunk: Chunk, part: bytes) -> None:
        if chunk.kind != Kind.SNAPSHOT:
            self._delta.append(part)
        elif self._incoming:
            self._incoming.apply_format2_page(part)
        else:
            self._incoming = ShardState.from_snapshot(part)
        if chunk.ending != Ending.FRAME:
            return
        if self._incoming:
            self.state, self._incoming = self._incoming, None
        elif self.state:
            self.state.apply_delta(self._delta)
            self._delta = []
