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
    """Written since the last whole snapshot was begun."""
    _begun: "Ledger | None" = None
    """The same, counted from a snapshot that is still being written."""

    def begin_snapshot(self, offset: int) -> None:
        self._begun = Ledger([*self.snapshots[-1:], offset])

    def count_snapshot(self, size: int, is_last: bool) -> None:
        if begun := self._begun:
            begun.snapshot_bytes += size
            if is_last:
                self.snapshots, self.snapshot_bytes = begun.snapshots, begun.snapshot_bytes
                self.delta_bytes, self._begun = begun.delta_bytes, None

    def count_delta(self, size: int) -> None:
        for ledger in filter(None, (self, self._begun)):
            ledger.delta_bytes += size


@dataclass
class _Incoming:
    """A snapshot that is being read, and the later deltas that have come between its chunks."""

    assembler: Assembler = field(default_factory=Assembler)
    state: ShardState | None = None
    deltas: list[Record] = field(default_factory=list)


class Follower:
    """A restore, a standby and `model show` all read the state through this."""

    def __init__(self) -> None:
        self.state: ShardState | None = None
        self.ledger = Ledger()
        self.barriers: set[bytes] = set()
        self.blank = True
        """Whether there has been nothing but barriers."""
        self._incoming: _Incoming | None = None
        self._assembler = Assembler()
        self._delta: list[bytes] = []

    def feed(self, records: Iterable[Record]) -> None:
        for record in records:
            chunk, size = decode_chunk(record), len(record.value or b"")
            if chunk.kind == Kind.BARRIER:
                self.barriers.add(bytes(chunk.body))
                continue
            self.blank = False
            if chunk.kind == Kind.SNAPSHOT:
                self._take_snapshot(chunk, record)
                self.ledger.count_snapshot(size, chunk.ending == Ending.FRAME)
            else:
                self._take_delta(chunk, record)
                self.ledger.count_delta(size)

    @property
    def mid_frame(self) -> bool:
        return self._assembler.mid_frame or self._incoming is not None

    def restored(self, topic: str) -> ShardState:
        """The state, once the whole partition has been fed."""
        if self.state is None or self.mid_frame:
            problem = "ends inside a commit" if self.state else "holds no whole snapshot"
            raise Fatal(
                f"{topic} {problem}, so the model cannot be restored. "
                "See 'Damaged state' in docs/operations.md."
            )
        return self.state

    def _take_snapshot(self, chunk: Chunk, record: Record) -> None:
        if chunk.number == 0:
            self.ledger.begin_snapshot(record.offset)
            repeats_the_deltas = self.state and self.state.head.sequence == chunk.sequence
            self._incoming = None if repeats_the_deltas else _Incoming()
        incoming = self._incoming
        if not (incoming and (part := incoming.assembler.add(chunk, record))):
            return
        if incoming.state:
            incoming.state.apply_format2_page(part)
        else:
            incoming.state = ShardState.from_snapshot(part)
        if chunk.ending == Ending.FRAME:
            self.state, self._incoming = incoming.state, None
            for later in incoming.deltas:
                self._take_delta(decode_chunk(later), later)

    def _take_delta(self, chunk: Chunk, record: Record) -> None:
        if self._incoming:
            self._incoming.deltas.append(record)
        if self._incoming or not self.state:  # A trim leaves a delta before the first snapshot.
            return
        if chunk.number == 0 and chunk.sequence != self.state.head.sequence + 1:
            raise Damaged(
                record, f"commit {chunk.sequence} follows commit {self.state.head.sequence}"
            )
        if part := self._assembler.add(chunk, record):
            self._delta.append(part)
            if chunk.ending == Ending.FRAME:
                self.state.apply_delta(self._delta)
                self._delta = []
