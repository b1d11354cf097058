"""The rows that wait for a late label, or for their example. They are part of a shard's state."""

from collections import OrderedDict
from collections.abc import Iterator
from struct import Struct

import msgspec

STAMP = Struct("<qi")
"""Every row starts with its record's time and input partition."""

_PAGE_BYTES = 400_000
_Page = tuple[int, list[str], list[bytes | None]]
_page_decoder = msgspec.msgpack.Decoder(_Page)


class Table:
    """Rows by id, oldest first, with a journal of what changed since the last commit.

    A row is one bytes object, which is what lets a million of them fit in memory.
    """

    def __init__(self) -> None:
        self.rows: OrderedDict[str, bytes] = OrderedDict()
        self.journal: dict[str, bytes | None] = {}

    def add(self, id: str, row: bytes) -> None:
        """Appends a row whose id is not in the table."""
        self.journal.pop(id, None)  # The journal's order must be the table's.
        self.rows[id] = self.journal[id] = row

    def amend(self, id: str, row: bytes) -> None:
        """Replaces a row added since the last commit, keeping its place."""
        self.rows[id] = self.journal[id] = row

    def take(self, id: str) -> bytes | None:
        row = self.rows.pop(id, None)
        if row is not None:
            self.journal[id] = None
        return row

    def drop_oldest(self) -> str:
        id, _ = self.rows.popitem(last=False)
        self.journal[id] = None
        return id

    def expire(self, before: int) -> int:
        """Drops the oldest rows while their time is before `before`, and counts them."""
        size = len(self.rows)
        while self.rows and STAMP.unpack_from(next(iter(self.rows.values())))[0] < before:
            self.drop_oldest()
        return size - len(self.rows)


class Waiting:
    """Examples without a label, labels without an example, and ids already answered."""

    def __init__(self) -> None:
        self.examples, self.labels, self.answered = self.tables = Table(), Table(), Table()

    def __len__(self) -> int:
        return len(self.examples.rows) + len(self.labels.rows)

    @property
    def changed(self) -> bool:
        return any(table.journal for table in self.tables)

    def take_changes(self) -> Iterator[bytes]:
        """Pages of what changed since the last call. Another thread may draw them later."""
        changes = [(list(table.journal), list(table.journal.values())) for table in self.tables]
        self.forget_changes()
        return _pages(changes)

    def forget_changes(self) -> None:
        for table in self.tables:
            table.journal = {}

    def snapshot(self) -> Iterator[bytes]:
        """Pages of every row as of now, encoded as they are drawn so that no copy piles up."""
        return _pages([(list(table.rows), list(table.rows.values())) for table in self.tables])

    def apply(self, page: bytes) -> None:
        number, ids, rows = _page_decoder.decode(page)
        table = self.tables[number].rows
        for id, row in zip(ids, rows, strict=True):
            table.pop(id, None)
            if row is not None:
                table[id] = row


def _pages(tables: list[tuple[list[str], list[bytes | None]]]) -> Iterator[bytes]:
    for number, (ids, rows) in enumerate(tables):
        start = size = 0
        for end, row in enumerate(rows, 1):
            size += 50 + len(row or b"")
            if size >= _PAGE_BYTES or end == len(rows):
                yield msgspec.msgpack.encode((number, ids[start:end], rows[start:end]))
                start, size = end, 0
