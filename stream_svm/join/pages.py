"""Pages: the stored form of new and changed rows. Each is written once, to the waiting topic."""

import secrets
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import zstandard

from stream_svm.compiled.arrays import Bytes, Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.rows import LAYOUT, ROW, Rows, back_to_back, concatenated
from stream_svm.model.storage.forms import reading
from stream_svm.model.storage.sections import Unknown

PAGE_ROWS = 4096
_LAYOUT = zlib.crc32(LAYOUT.encode())


class Place(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Names a page. Rows that are written anew, as by `reshard`, begin another generation."""

    generation: int = 0
    number: int = 0
    tag: int = 0
    """Random, so that a page from another history is never taken for this one."""

    @classmethod
    def first(cls) -> "Place":
        return cls(secrets.randbits(63))

    def next(self) -> "Place":
        return Place(self.generation, self.number + 1, secrets.randbits(63))


class Page(NamedTuple):
    place: Place
    previous: Place
    first: int
    """The number of its first new row."""
    new: Rows
    """The new rows, with their payloads back to back."""
    changed: Ints
    """The numbers of the rows in `changes`. If one occurs twice, the later change counts."""
    changes: Records

    def continues(self, earlier: "Page") -> bool:
        """Whether it is the next page, and no row between the two expired unwritten."""
        end = earlier.first + len(earlier.new.rows)
        return self.previous == earlier.place and self.first == end


def join_pages(pages: Sequence[Page]) -> Page:
    """One page with the effect of them all. Each must continue the one before it."""
    if len(pages) == 1:
        return pages[0]
    new = Rows(
        concatenated(page.new.rows for page in pages),
        ByteStrings.gathered([page.new.payloads for page in pages]),
    )
    changed = np.concatenate([page.changed for page in pages])
    changes = concatenated(page.changes for page in pages)
    return Page(pages[-1].place, pages[0].previous, pages[0].first, new, changed, changes)


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    layout: int
    place: Place
    previous: Place
    first: int
    changed: list[int]
    rows: bytes
    """The new rows and then the changed ones, byte column by byte column, in Zstandard."""
    payloads: bytes


def encode_page(page: Page) -> bytes:
    parts = [
        rows.view(np.uint8).reshape(-1, ROW.itemsize) for rows in (page.new.rows, page.changes)
    ]
    columns: Bytes = np.ascontiguousarray(np.concatenate(parts).T)
    compress = zstandard.ZstdCompressor(level=1).compress
    rows, payloads = compress(columns.data), compress(page.new.payloads.data.data)
    changed = page.changed.tolist()
    stored = _Stored(_LAYOUT, page.place, page.previous, page.first, changed, rows, payloads)
    return msgspec.msgpack.encode(stored)


def _transposed(columns: Bytes) -> Bytes:
    """Transposes a padded copy, because columns a power of two apart would share a cache set."""
    padded = np.empty((len(columns), columns.shape[1] | 64), np.uint8)[:, : columns.shape[1]]
    padded[:] = columns
    return padded.T.copy()


def decode_page(data: bytes) -> Page:
    with reading("a page of waiting rows"):
        stored = msgspec.msgpack.decode(data, type=_Stored)
        if stored.layout != _LAYOUT:
            raise Unknown("another layout")
        decompress = zstandard.ZstdDecompressor().decompress
        columns = np.frombuffer(decompress(stored.rows), np.uint8)
        rows = _transposed(columns.reshape(ROW.itemsize, -1)).view(ROW)[:, 0]
        count = len(rows) - len(stored.changed)
        new, changes = rows[:count], rows[count:]
        payloads = back_to_back(decompress(stored.payloads), new)
    changed = np.array(stored.changed, np.int64)
    return Page(stored.place, stored.previous, stored.first, Rows(new, payloads), changed, changes)
