"""The vocabulary: each feature's row and name. Row 0 is the bias.

Features get a row of their own until there are `--max-features` or they reach their part of the
bound in bytes. Later ones are hashed into a fixed set of shared rows, so they stay learnable.
Tenants and grids never share a row: past their limits they get none.
"""

from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Bytes, Flags, Ints, Records
from stream_svm.compiled.jit import compiled, entry_point
from stream_svm.features.tokens import MAX_NAME_BYTES, hash_name, scatter
from stream_svm.model.budget import NAME_CHUNK, Budget, Room
from stream_svm.model.storage.index import ABSENT, Index
from stream_svm.model.storage.sections import record
from stream_svm.model.storage.table import Table

# The kinds of row, which are stored. The tokens' own kinds come before them.
STANDARD, KNOT, MAGNITUDE = range(5, 8)
"""Derived from a number."""
TENANT = 8
"""A value of the `--per` field. Its weight is that tenant's own bias."""
CROSS, OWN, GRID = range(9, 12)
"""Products: of a `--cross`, of a tenant with a term, and of `--interactions`."""

SEPARATOR = 0xFF
"""It stands between the names of a product's factors. No UTF-8 text has this byte."""
TIMES = " × "
KEY_DIGITS = 16
"""In a product's name, a factor that was cut short ends in this many hex digits of its key."""

ENTRY = record(
    key=np.uint64(0),
    chunk=np.uint32(0),  # where its name starts
    length=np.uint16(0),
    field_length=np.uint8(0),
    kind=np.uint8(0),
)


class Vocabulary(NamedTuple):
    entries: Table
    names: Table
    """[chunk, byte]."""
    by_key: Index
    budget: Budget

    @classmethod
    def of(cls, budget: Budget) -> "Vocabulary":
        entries = Table.of(ENTRY, 2)
        index = Index.of(entries.rows, np.arange(0))
        return cls(entries, Table.of(np.uint8, 1, NAME_CHUNK), index, budget)

    @compiled
    def find(self, key: np.uint64, kind: int) -> int:
        """The key's own row, or the one that it shares, or else ABSENT."""
        row, size = self.by_key.find(key), self.budget.size[0]
        if row != ABSENT or not size.first_shared or kind in (TENANT, OWN, GRID):
            return row
        shared: int = size.first_shared + scatter(key) % size.shared_rows
        return shared

    @compiled
    def add(self, key: np.uint64, kind: int, name: Bytes, field_length: int) -> int:
        """Give an ABSENT key the next row. There must be room."""
        size = self.budget.size[0]
        row: int = size.rows
        entry = self.entries.edit(row)
        entry.key, entry.kind, entry.chunk = key, kind, size.name_chunks
        entry.length, entry.field_length = len(name), min(field_length, 255)
        for i in range(len(name)):
            chunk = size.name_chunks + i // NAME_CHUNK
            self.names.mark_dirty(chunk)
            self.names.rows[chunk, i % NAME_CHUNK] = name[i]
        size.name_chunks += (len(name) + NAME_CHUNK - 1) // NAME_CHUNK
        size.rows += 1
        self.by_key.add(row)
        if not size.first_shared and self.budget.is_full(Room(0, 0, 0)):
            size.first_shared, size.shared_rows = size.rows, self.budget.shared_rows
            size.rows += size.shared_rows
        return row

    def grown(self, room: Room) -> "Vocabulary":
        grown = self
        if room.chunks > len(self.names.rows):
            grown = grown._replace(names=self.names.grown(room.chunks))
        if room.rows > len(self.entries.rows):
            entries = self.entries.grown(room.rows)
            grown = grown._replace(entries=entries, by_key=Index.of(entries.rows, self.named()))
        return grown

    @property
    def rows(self) -> int:
        """How many are in use: the named ones, then the shared ones, then tenants' later ones."""
        return int(self.budget.size["rows"][0])

    @property
    def shared(self) -> range:
        """The rows that features share by their hash. There are none until the model is full."""
        size = self.budget.size[0]
        return range(size.first_shared, size.first_shared + size.shared_rows)

    def named(self, start: int = 1) -> Ints:
        """The rows from `start` on that belong to one feature each."""
        rows, shared = np.arange(start, self.rows), self.shared
        return rows[(rows < shared.start) | (rows >= shared.stop)] if shared else rows

    def name(self, row: int) -> str:
        key, chunk, length, _, _ = self.entries.rows[row].item()
        return readable_name(self.names.rows[chunk:].reshape(-1)[:length].tobytes(), key)

    def copy_names(self, entries: Records) -> Bytes:
        """Copy the entries' names out, and point the entries at the copy."""
        sizes = -(-entries["length"].astype(np.int64) // NAME_CHUNK)
        starts = np.cumsum(sizes) - sizes
        chunks = np.repeat(entries["chunk"] - starts, sizes) + np.arange(sizes.sum())
        entries["chunk"] = starts
        names: Bytes = self.names.rows.take(chunks, axis=0)
        return names

    def rows_naming(self, name: str) -> Flags:
        """[row]: whether it is the category `name`, a product with it, or that tenant's."""
        key, letters = hash_name(name), name.encode(errors="replace")
        if len(letters) >= MAX_NAME_BYTES:
            letters = letters[: MAX_NAME_BYTES - KEY_DIGITS] + b"%016x" % key
        found: Flags = self.entries.rows["key"][: self.rows] == np.uint64(key)
        factor = np.frombuffer(letters, np.uint8)
        _find_factor(self.entries.rows, self.names.rows.ravel(), factor, found)
        return found


def readable_name(letters: bytes, key: int) -> str:
    """A name that was cut short ends in its key, which keeps it apart from others like it."""
    if SEPARATOR in letters:
        factors = letters.split(bytes([SEPARATOR]))
        return TIMES.join(factor.decode(errors="ignore") for factor in factors)
    name = letters.decode(errors="ignore")
    return name if len(letters) < MAX_NAME_BYTES else f"{name}…{key:016x}"


@entry_point
def _find_factor(entries: Records, names: Bytes, factor: Bytes, found: Flags) -> None:
    """Set `found` for the rows whose name is `factor`, or is a product that has it."""
    for row in range(len(found)):
        start = np.int64(entries[row].chunk).item() * NAME_CHUNK
        end, same = start + entries[row].length, True
        for at in range(start, end + 1):
            if at == end or names[at] == SEPARATOR:
                found[row] |= same and at - start == len(factor)
                start, same = at + 1, True
            else:
                same = same and at - start < len(factor) and bool(names[at] == factor[at - start])
