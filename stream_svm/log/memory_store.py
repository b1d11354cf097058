"""What `MemoryLog` keeps: partitions of records, and the transactions open on them."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_svm.log.interface import Partition, Record


@dataclass(eq=False)
class OpenTransaction:
    written: dict["Shelf", list[int]] = field(default_factory=dict)
    offsets: dict[Partition, int] = field(default_factory=dict)

    def settle(self, commit: bool) -> None:
        for shelf, offsets in self.written.items():
            if not commit:
                for offset in offsets:
                    if offset >= shelf.start:
                        shelf.slots[offset - shelf.start] = None
            shelf.slots.append(None)
            del shelf.open[self]


class Shelf:
    """One partition. A slot is None where a marker or an aborted record took the offset."""

    def __init__(self) -> None:
        self.start = 0
        self.slots: list[Record | None] = []
        self.open: dict[OpenTransaction, int] = {}
        """The first offset of each open transaction."""
        self._elections: list[int] = []
        """The offset at which each leader after the first began to write."""

    @property
    def end(self) -> int:
        return self.start + len(self.slots)

    @property
    def stable_end(self) -> int:
        return min(self.open.values(), default=self.end)

    def append(self, record: Record, transaction: OpenTransaction | None) -> None:
        if transaction:
            self.open.setdefault(transaction, self.end)
            transaction.written.setdefault(self, []).append(self.end)
        self.slots.append(record)

    def read(self, position: int, limit: int) -> tuple[list[Record], int]:
        """Committed records from `position` on, and the position after them."""
        last_stable = self.stable_end
        records: list[Record] = []
        while position < last_stable and len(records) < limit:
            if record := self.slots[position - self.start]:
                records.append(record)
            position += 1
        return records, position

    def leader_epoch(self, record: Record) -> int:
        return bisect_right(self._elections, record.offset)

    def elect(self, end: int) -> None:
        """A new leader takes over, with only the records before `end`."""
        del self.slots[end - self.start :]
        self._elections = [min(offset, end) for offset in [*self._elections, end]]

    def trim(self, offset: int) -> None:
        if offset > self.start:
            del self.slots[: offset - self.start]
            self.start = offset


class MemoryTopic(NamedTuple):
    id: str
    config: dict[str, str]
    shelves: list[Shelf]
