"""The older waiting rows, in RocksDB. It is only a cache, and holds only what has been committed.

| Key                  | Value                                                        |
|----------------------|--------------------------------------------------------------|
| b, a block's number  | BLOCK_ROWS rows as they were first written, and their payloads |
| c, a row's number    | The row, if it has changed since                             |
| i, an id's hash      | The number of its latest row                                 |
| m                    | A `Contents`                                                 |

A segment goes in as sorted files, all at once, so a crash leaves the cache whole and only older.
"""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import rocksdict

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Unavailable
from stream_svm.join.keys import Keys
from stream_svm.join.pages import Place
from stream_svm.join.rows import FORGOTTEN, LAYOUT, ROW, is_alive
from stream_svm.join.segment import Segment
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.table import opaque

BLOCK_ROWS = 32
_HEAD_BYTES = BLOCK_ROWS * ROW.itemsize
_EMPTY_BLOCK = bytes(_HEAD_BYTES)
_CACHE_BYTES = 96 << 20
_COMPRESSION = rocksdict.DBCompressionType.lz4()
_ROWS_AT_ONCE = 1 << 16
_SPARE_BYTES = 256 << 20
"""Left free for compactions, and for the rest of the machine."""


class CacheDamaged(Unavailable):
    """The cache cannot be read. It is deleted, and rebuilt from Kafka."""


class Contents(msgspec.Struct):
    oldest: int = 0
    end: int = 0
    """It holds the rows from `oldest` up to here."""
    place: Place = msgspec.field(default_factory=Place)
    offset: int = 0
    """The last page of the waiting topic that it holds, and an offset at or before the next."""
    purges: int = 0
    layout: str = LAYOUT


class Disk:
    """Reads may go on while another thread writes."""

    def __init__(self, folder: Path, anew: bool = False) -> None:
        self.folder, self._options, self.damaged = folder, _options(), False
        if anew:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700)
        with self._errors():
            self._db = rocksdict.Rdict(str(folder), self._options)
        try:
            (stored,) = [b""] if anew else self._get([b"m"])
            with self._errors():
                self.contents = Contents() if anew else _decode(stored or b"")
        except CacheDamaged:
            self.close()
            raise

    def find(self, keys: Keys) -> Ints:
        """The number of each key's latest row here, alive or not, or ABSENT."""
        found = self._get(_names(b"i", keys))
        return np.array([int.from_bytes(each) if each else ABSENT for each in found], np.int64)

    def read(self, numbers: Ints) -> Records:
        """`numbers` are in order."""
        blocks, places = self._blocks(numbers)
        rows = _heads(blocks).take(places)
        if numbers[-1] - numbers[0] == len(numbers) - 1:
            changes = self._changes_in(int(numbers[0]), int(numbers[-1]) + 1)
        else:
            changes = enumerate(self._get(_numbered(b"c", numbers)))
        for i, change in changes:
            if change:
                opaque(rows)[i] = change
        return rows

    def payloads(self, numbers: Ints) -> ByteStrings:
        blocks, places = self._blocks(numbers)
        sizes = _heads(blocks)["size"].astype(np.int64)
        starts = sizes.cumsum() - sizes + _HEAD_BYTES * (1 + np.arange(len(sizes)) // BLOCK_ROWS)
        return ByteStrings(b"".join(blocks), starts[places], sizes[places])

    def _blocks(self, numbers: Ints) -> tuple[list[bytes], Ints]:
        """The blocks that hold these rows, and each row's place among the rows of those."""
        wanted, which = np.unique(numbers // BLOCK_ROWS, return_inverse=True)
        blocks = self._get(_numbered(b"b", wanted))
        if not all(blocks):
            raise self._damaged("some rows are missing")
        return blocks, which * BLOCK_ROWS + numbers % BLOCK_ROWS

    def _changes_in(self, start: int, stop: int) -> Iterable[tuple[int, bytes]]:
        options, found = rocksdict.ReadOptions(), []
        first, last = _numbered(b"c", np.array([start, stop]))
        with self._errors():
            cursor = self._db.iter(options)
            cursor.seek(first)
            while cursor.valid() and (name := cursor.key()) < last:
                found.append((int.from_bytes(name[1:]) - start, cursor.value()))
                cursor.next()
            cursor.status()
        return found

    def _get(self, names: list[bytes]) -> list[bytes]:
        with self._errors():
            return cast(list[bytes], self._db.get(names))  # type: ignore[arg-type]

    def write(self, segment: Segment, contents: Contents) -> None:
        """Add a segment that follows the rows here, and drop the rows that have expired."""
        if shutil.disk_usage(self.folder).free < _SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"the disk has less than {_SPARE_BYTES >> 20} MB free")
        old, oldest = self.contents, contents.oldest
        changes = sorted(change for change in segment.changes.items() if change[0] >= oldest)
        changed = np.array([number for number, _ in changes], np.int64)
        kinds = np.frombuffer(b"".join(row for _, row in changes), ROW)["kind"]
        numbers = np.arange(max(segment.first, oldest), segment.end)
        rows = segment.read(numbers)
        with self._errors():
            self._erase(changed[kinds == FORGOTTEN])
            self._remove_ids(range(old.oldest, min(oldest, old.end)))
            self._ingest(
                self._new_blocks(numbers, rows, segment.payloads(numbers)),
                zip(_numbered(b"c", changed), (row for _, row in changes), strict=True),
                _new_ids(numbers, rows),
                [(b"m", msgspec.msgpack.encode(contents))],
            )
            self.contents = contents
            for kind, end in (b"b", oldest // BLOCK_ROWS), (b"c", oldest):
                if oldest > old.oldest:
                    self._db.delete_range(*_up_to(kind, end))
            if contents.purges != old.purges:  # Expired rows may hold what was forgotten too.
                self._erase(np.arange(oldest - oldest % BLOCK_ROWS, oldest))
                self._db.compact_range(*_up_to(b"b", oldest // BLOCK_ROWS))

    def _erase(self, numbers: Ints) -> None:
        """Remove these rows' payloads. Only a compaction drops a block's old form."""
        for near in np.split(numbers, 1 + np.diff(numbers // _ROWS_AT_ONCE).nonzero()[0]):
            wanted, starts = np.unique(near // BLOCK_ROWS, return_index=True)
            names, places = _numbered(b"b", wanted), np.split(near % BLOCK_ROWS, starts[1:])
            found = zip(names, self._get(names), places, strict=False)
            if blocks := [(name, _without(block, gone)) for name, block, gone in found if block]:
                self._ingest(blocks)
                self._db.compact_range(names[0], names[-1] + b"\0")

    def _remove_ids(self, expired: range) -> None:
        """If an id has a later row here, its earlier one is GONE and so leaves the id alone."""
        for start in expired[::_ROWS_AT_ONCE]:
            rows = self.read(np.arange(start, min(start + _ROWS_AT_ONCE, expired.stop)))
            self._ingest((name, None) for name in sorted(set(_ids(rows[is_alive(rows)]))))

    def _new_blocks(
        self, numbers: Ints, rows: Records, payloads: ByteStrings
    ) -> Iterator[tuple[bytes, bytes]]:
        """The first block may have begun in the last segment, and the last may end in the next."""
        if not len(numbers):
            return
        blocks = np.arange(numbers[0] // BLOCK_ROWS, numbers[-1] // BLOCK_ROWS + 1)
        names, before = _numbered(b"b", blocks), int(numbers[0]) % BLOCK_ROWS
        begun = self._get(names[:1])[0] or _EMPTY_BLOCK
        heads = begun[: before * ROW.itemsize]  # A write that is tried again finds more rows.
        data = begun[_HEAD_BYTES:][: np.frombuffer(heads, ROW)["size"].sum()]
        for i, name in enumerate(names):
            own = slice(max(i * BLOCK_ROWS - before, 0), (i + 1) * BLOCK_ROWS - before)
            heads = (heads + rows[own].tobytes()).ljust(_HEAD_BYTES, b"\0")
            yield name, heads + data + ByteStrings.gathered([payloads[own]]).data.tobytes()
            heads = data = b""

    def _ingest(self, *files: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Each file's names are in order. A value of None deletes its name."""
        paths = []
        for number, items in enumerate(files):
            path, writer = str(self.folder / f"new-{number}.tmp"), None
            for name, value in items:
                if writer is None:
                    writer = rocksdict.SstFileWriter(self._options)
                    writer.open(path)
                if value is None:
                    del writer[name]
                else:
                    writer[name] = value
            if writer:
                writer.finish()
                paths.append(path)
        if paths:
            options = rocksdict.IngestExternalFileOptions()
            options.set_move_files(True)
            self._db.ingest_external_file(paths, options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """rocksdict raises a bare Exception for everything."""
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(error, msgspec.DecodeError):
                raise
            if "No space left" in str(error) or "Disk quota" in str(error):
                raise OSError(errno.ENOSPC, "No space left on device") from error
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> CacheDamaged:
        self.damaged = True
        return CacheDamaged(f"The cache in {self.folder} cannot be used: {cause}.")

    def close(self) -> None:
        with self._errors():
            self._db.close()


def _options() -> rocksdict.Options:
    """Filters and indexes are paged through one cache, so memory does not grow with the rows."""
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(rocksdict.Cache(_CACHE_BYTES))
    tables.set_bloom_filter(10, False)
    tables.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_cache_index_and_filter_blocks(True)
    tables.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(_COMPRESSION)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(1)
    return options


def _decode(stored: bytes) -> Contents:
    contents = msgspec.msgpack.decode(stored, type=Contents)
    if contents.layout != LAYOUT:
        raise msgspec.DecodeError("it is another version's")
    return contents


def _new_ids(numbers: Ints, rows: Records) -> Iterator[tuple[bytes, bytes]]:
    """Of several rows with one id, the last is the latest."""
    order = is_alive(rows).nonzero()[0]
    order = order[np.lexsort([rows["key_high"][order], rows["key"][order]])]
    names = _names(b"i", np.column_stack([rows["key"][order], rows["key_high"][order]]))
    latest = dict(zip(names, numbers[order].astype(">u8").view("V8").tolist(), strict=True))
    return iter(latest.items())


def _heads(blocks: list[bytes]) -> Records:
    return np.frombuffer(b"".join([block[:_HEAD_BYTES] for block in blocks]), ROW)


def _without(block: bytes, places: Ints) -> bytes:
    """A block without the payloads of the rows in these places."""
    rows = np.frombuffer(bytearray(block[:_HEAD_BYTES]), ROW)
    kept = np.repeat(~np.isin(np.arange(BLOCK_ROWS), places), rows["size"])
    rows["size"][places] = 0
    return opaque(rows).tobytes() + np.frombuffer(block, np.uint8)[_HEAD_BYTES:][kept].tobytes()


def _names(kind: bytes, words: Records) -> list[bytes]:
    """A key for each row of 64-bit words."""
    names = np.empty((len(words), 1 + 8 * words.shape[1]), np.uint8)
    names[:, 0], names[:, 1:] = kind[0], words.astype(">u8").view(np.uint8)
    keys: list[bytes] = names.view(f"V{names.shape[1]}").ravel().tolist()
    return keys


def _numbered(kind: bytes, numbers: Ints) -> list[bytes]:
    return _names(kind, numbers.reshape(-1, 1))


def _up_to(kind: bytes, end: int) -> tuple[bytes, bytes]:
    return kind + bytes(8), kind + end.to_bytes(8)


def _ids(rows: Records) -> list[bytes]:
    return _names(b"i", np.column_stack([rows["key"], rows["key_high"]]))
