"""Shards learn one model by publishing their changes and merging each other's."""

from collections import deque
from collections.abc import Iterable

import msgspec

from stream_svm.log.interface import Outgoing, Partition, Record, same_topic
from stream_svm.model.storage.forms import reading
from stream_svm.state.frames import Assembler, Kind, decode_chunk, encode_frame
from stream_svm.state.names import Names
from stream_svm.state.shard_state import ShardState

_MERGES_PER_RECEIPT = 100
"""A shard with no changes of its own still says how far it has read, so that others can trim."""


class Changes(msgspec.Struct, forbid_unknown_fields=True):
    lineage: str
    epoch: int
    read: dict[int, int]
    """How far the sender has merged each other shard's changes."""
    model: bytes | None
    promotions: int = 0
    """Like the epoch, it tells which model the changes are for."""


class Exchange:
    """Publishes and merges for one shard. Its offsets are committed with the shard's state."""

    def __init__(self, names: Names, lineage: str, state: ShardState) -> None:
        self._topic, self._lineage, self._state = names.exchange, lineage, state
        peers = state.head.exchange
        self._assemblers = {peer: Assembler() for peer in peers}
        self._inboxes: dict[int, deque[tuple[Changes, int, int]]] = {p: deque() for p in peers}
        self._receipts = dict.fromkeys(peers, 0)
        self._merged_since_sent = 0

    @property
    def read_by_all(self) -> int:
        """Every other shard has committed its merge of our changes before this offset."""
        return min(self._receipts.values())

    def positions(self) -> dict[Partition, int]:
        return {Partition(self._topic, n): at for n, at in self._state.head.exchange.items()}

    def publish(self) -> list[Outgoing]:
        """What this shard has learned since the last call."""
        head, own = self._state.head, self._state.model.take_changes()
        if own is None and self._merged_since_sent < _MERGES_PER_RECEIPT:
            return []
        self._merged_since_sent = 0
        changes = Changes(self._lineage, head.epoch, head.exchange, own, len(head.promoted))
        records = encode_frame(Kind.CHANGES, head.sequence + 1, [msgspec.msgpack.encode(changes)])
        return [Outgoing(self._topic, records, partition=head.shard)]

    def receive(self, records: Iterable[Record]) -> None:
        for record in records:
            peer, chunk = record.partition, decode_chunk(record)
            if part := self._assemblers[peer].add(chunk, record):
                with reading(f"a message in {self._topic}"):
                    changes = msgspec.msgpack.decode(part, type=Changes)
                self._inboxes[peer].append((changes, record.offset + 1, chunk.sequence))

    def merge(self) -> bool:
        """Takes in what has been received. Returns whether the state changed."""
        changed = False
        for peer, inbox in self._inboxes.items():
            while inbox and not self._premature(inbox[0][0]):
                changes, self._state.head.exchange[peer], sequence = inbox.popleft()
                if same_topic(changes.lineage, self._lineage):
                    self._accept(peer, changes)
                    self._state.head.merged[peer] = sequence
                changed = True
        return changed

    def _premature(self, changes: Changes) -> bool:
        """Changes made after a rollback or a promotion wait until this shard has had it too."""
        head = self._state.head
        later = (changes.promotions, changes.epoch) > (len(head.promoted), head.epoch)
        return later and same_topic(changes.lineage, self._lineage)

    def _accept(self, peer: int, changes: Changes) -> None:
        self._receipts[peer] = changes.read.get(self._state.head.shard, 0)
        if changes.model:
            self._merged_since_sent += 1
            head = self._state.head
            if (changes.promotions, changes.epoch) == (len(head.promoted), head.epoch):
                self._state.model.merge(changes.model)
