"""The older waiting rows, in RocksDB. It is only a cache, and holds only what has been committed.

| Family  | Key               | Value                                                 |
|---------|-------------------|-------------------------------------------------------|
| blocks  | b, a row's number | The block that starts with that row: see blocks.py    |
| default | c, a row's number | The row, if it has changed since its block was written |
| default | i, an id's hash   | The number of its latest row                          |
| default | m                 | A `Contents`                                          |

A segment goes in as sorted files, so nothing passes through a write buffer. Its blocks go first, in
a file that overlaps no other and so is never rewritten. The rest goes in all at once, so a crash
leaves the cache whole and only older.
"""

import errno
import shutil
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
import rocksdict

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Unavailable
from stream_svm.join import blocks
from stream_svm.join.keys import Keys
from stream_svm.join.pages import Place
from stream_svm.join.rows import FORGOTTEN, LAYOUT, ROW, Rows, is_alive
from stream_svm.join.segment import Segment
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.table import opaque

_INDEX_CACHE_BYTES, _BLOCK_CACHE_BYTES = 56 << 20, 8 << 20
_INFO_LOG_BYTES, _MOST_OPEN_FILES = 4 << 20, 256
_COMPRESSION = rocksdict.DBCompressionType.lz4()
_ROWS_AT_ONCE, _ERASED_AT_ONCE = 1 << 13, 1 << 18
_SORTED_RUNS = 6
"""Every new id is looked up in each sorted run. Fewer runs would need more compaction."""
_SPARE_BYTES = 256 << 20
"""Left free for compactions, and for the rest of the machine."""


class CacheDamaged(Unavailable):
    """The cache cannot be read. It is deleted, and rebuilt from Kafka."""


class DiskUnusable(Unavailable):
    """The folder is full, or its files cannot be opened or written. Nothing has been lost."""


class Contents(msgspec.Struct):
    oldest: int = 0
    end: int = 0
    """The cache holds the rows from `oldest` up to, but not including, this one."""
    starts: tuple[int, ...] = ()
    """The first row of each segment that is still on disk."""
    place: Place = msgspec.field(default_factory=Place)
    offset: int = 0
    """`place` is the last page in the cache. The next page is at this offset or later."""
    purges: int = 0
    layout: str = LAYOUT


class _Family(NamedTuple):
    db: rocksdict.Rdict
    options: rocksdict.Options


class Disk:
    """Reads may go on while another thread writes."""

    def __init__(self, folder: Path, anew: bool = False) -> None:
        self.folder, self.damaged = folder, False
        if anew:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700)
        options = _index_options(), _options(_BLOCK_CACHE_BYTES, _COMPRESSION)
        with self._errors():
            db = rocksdict.Rdict(str(folder), options[0], {"blocks": options[1]})
            self._index = _Family(db, options[0])
            self._blocks = _Family(db.get_column_family("blocks"), options[1])
        try:
            (stored,) = self._get(self._index, [b"m"])
            with self._errors():
                self._set_contents(Contents() if anew else _decode(stored or b""))
        except Unavailable:
            self.close()
            raise

    def _set_contents(self, contents: Contents) -> None:
        self._starts, self.contents = np.array(contents.starts, np.int64), contents

    def find(self, keys: Keys) -> Ints:
        """The number of each key's latest row here, alive or not, or ABSENT."""
        found = self._get(self._index, _names(b"i", keys))
        return np.array([int.from_bytes(each) if each else ABSENT for each in found], np.int64)

    def read(self, numbers: Ints) -> Records:
        """`numbers` are in order."""
        found, places = self._blocks_of(numbers)
        rows = blocks.rows_in(found).take(places)
        if numbers[-1] - numbers[0] == len(numbers) - 1:
            changes = self._changes_in(int(numbers[0]), int(numbers[-1]) + 1)
        else:
            changes = enumerate(self._get(self._index, _numbered(b"c", numbers)))
        for i, change in changes:
            if change:
                opaque(rows)[i] = change
        return rows

    def payloads(self, numbers: Ints) -> ByteStrings:
        found, places = self._blocks_of(numbers)
        return blocks.payloads_in(found)[places]

    def _blocks_of(self, numbers: Ints) -> tuple[list[bytes], Ints]:
        """The blocks that hold these rows, and each row's place among the rows of those."""
        starts = blocks.block_starts(numbers, self._starts)
        wanted, which = np.unique(starts, return_inverse=True)
        found = self._get(self._blocks, _numbered(b"b", wanted))
        if not all(found):
            raise self._damaged("some rows are missing")
        return found, which * blocks.BLOCK_ROWS + numbers - starts

    def _changes_in(self, start: int, stop: int) -> Iterable[tuple[int, bytes]]:
        options, found = rocksdict.ReadOptions(), []
        first, last = _numbered(b"c", np.array([start, stop]))
        with self._errors():
            cursor = self._index.db.iter(options)
            try:
                cursor.seek(first)
                while cursor.valid() and (name := cursor.key()) < last:
                    found.append((int.from_bytes(name[1:]) - start, cursor.value()))
                    cursor.next()
                cursor.status()
            finally:
                del cursor  # Or an error's traceback would keep the database open, and locked.
        return found

    def _get(self, family: _Family, names: list[bytes]) -> list[bytes]:
        with self._errors():
            return cast(list[bytes], family.db.get(names))  # type: ignore[arg-type]

    def write(self, segment: Segment, contents: Contents) -> None:
        """Add a segment that follows the rows here, and drop the rows that have expired."""
        if shutil.disk_usage(self.folder).free < _SPARE_BYTES:
            raise OSError(errno.ENOSPC, f"the disk has less than {_SPARE_BYTES >> 20} MB free")
        old, oldest = self.contents, contents.oldest
        changes = sorted(change for change in segment.changes.items() if change[0] >= oldest)
        changed = np.array([number for number, _ in changes], np.int64)
        kinds = np.frombuffer(b"".join(row for _, row in changes), ROW)["kind"]
        new = range(max(segment.first, oldest), segment.end)
        starts = sorted({*old.starts, new.start})
        contents.starts = tuple(starts[max(bisect_right(starts, oldest) - 1, 0) :])
        with self._errors():
            self._erase(changed[kinds == FORGOTTEN])
            self._remove_ids(range(old.oldest, min(oldest, old.end)))
            self._ingest(self._blocks, _new_blocks(segment, new))
            self._ingest(
                self._index,
                zip(_numbered(b"c", changed), (row for _, row in changes), strict=True),
                _new_ids(segment, new),
                [(b"m", msgspec.msgpack.encode(contents))],
            )
            self._set_contents(contents)
            if oldest > old.oldest:
                self._index.db.delete_range(*_up_to(b"c", oldest))
            if old.starts[:1] < contents.starts[:1]:
                self._remove_blocks(contents.starts[0])
            if contents.purges != old.purges:  # Expired rows may hold what was forgotten too.
                first = int(blocks.block_starts(np.array([oldest]), self._starts)[0])
                self._erase(np.arange(first, oldest))
                self._remove_blocks(first)

    def _remove_blocks(self, before: int) -> None:
        if before:
            self._blocks.db.delete_range(*_up_to(b"b", before))
            self._blocks.db.compact_range(*_up_to(b"b", before))

    def _erase(self, numbers: Ints) -> None:
        """Remove these rows' payloads. Only a compaction drops a block's old form."""
        for near in np.split(numbers, 1 + np.diff(numbers // _ERASED_AT_ONCE).nonzero()[0]):
            starts = blocks.block_starts(near, self._starts)
            wanted, firsts = np.unique(starts, return_index=True)
            names, places = _numbered(b"b", wanted), np.split(near - starts, firsts[1:])
            found = zip(names, self._get(self._blocks, names), places, strict=False)
            if new := [(name, blocks.without_payloads(b, gone)) for name, b, gone in found if b]:
                self._ingest(self._blocks, new)
                self._blocks.db.compact_range(names[0], names[-1] + b"\0")

    def _remove_ids(self, expired: range) -> None:
        """Delete expired rows' ids. A replaced row is GONE, so its successor keeps the id."""
        for start in expired[::_ERASED_AT_ONCE]:
            keys, _ = _latest_keys(self, range(start, min(start + _ERASED_AT_ONCE, expired.stop)))
            self._ingest(self._index, zip(_names(b"i", keys), repeat(None)))

    def _ingest(self, family: _Family, *files: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Each file's names are in order. A value of None deletes its name."""
        paths = []
        for number, items in enumerate(files):
            path, writer = str(self.folder / f"new-{number}.tmp"), None
            for name, value in items:
                if writer is None:
                    writer = rocksdict.SstFileWriter(family.options)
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
            family.db.ingest_external_file(paths, options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """rocksdict raises a bare Exception for nearly everything."""
        try:
            yield
        except Exception as error:
            if "Too many open files" in str(error):
                raise DiskUnusable(
                    f"The cache in {self.folder} needs {_MOST_OPEN_FILES} open files, and this "
                    "process may open no more. Raise its limit, as with `ulimit -n`."
                ) from error
            if "No space left" in str(error) or "Disk quota" in str(error):
                raise OSError(errno.ENOSPC, "No space left on device") from error
            if type(error) is not Exception and not isinstance(error, msgspec.DecodeError):
                raise
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> CacheDamaged:
        self.damaged = True
        return CacheDamaged(
            f"The cache in {self.folder} cannot be used, and will be rebuilt from Kafka: {cause}."
        )

    def close(self) -> None:
        with self._errors():
            try:
                self._blocks.db.close()
            finally:
                self._index.db.close()


def _options(cache_bytes: int, compression: rocksdict.DBCompressionType) -> rocksdict.Options:
    """Filters and indexes are paged through one cache, so memory does not grow with the rows."""
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(rocksdict.Cache(cache_bytes))
    tables.set_bloom_filter(10, False)
    tables.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_cache_index_and_filter_blocks(True)
    tables.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.create_missing_column_families(True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(compression)
    options.set_max_open_files(_MOST_OPEN_FILES)
    options.set_keep_log_file_num(1)
    options.set_max_log_file_size(_INFO_LOG_BYTES)
    return options


def _index_options() -> rocksdict.Options:
    """Hashes do not compress. Levelled compaction would cost each id more as they grow many."""
    options = _options(_INDEX_CACHE_BYTES, rocksdict.DBCompressionType.none())
    options.set_compaction_style(rocksdict.DBCompactionStyle.universal())
    options.set_level_zero_file_num_compaction_trigger(_SORTED_RUNS)
    return options


def _decode(stored: bytes) -> Contents:
    contents = msgspec.msgpack.decode(stored, type=Contents)
    if contents.layout != LAYOUT:
        raise msgspec.DecodeError("it is another version's")
    return contents


def _runs(numbers: range) -> Iterator[Ints]:
    """Splits the numbers into runs. Each run but the last ends where a block does."""
    cuts = range(numbers.start - numbers.start % _ROWS_AT_ONCE, numbers.stop, _ROWS_AT_ONCE)
    for cut in cuts if numbers else ():
        yield np.arange(max(cut, numbers.start), min(cut + _ROWS_AT_ONCE, numbers.stop))


def _new_blocks(segment: Segment, new: range) -> Iterator[tuple[bytes, bytes]]:
    for numbers in _runs(new):
        starts = np.unique(blocks.block_starts(numbers, numbers[:1]))
        rows = Rows(segment.read(numbers), segment.payloads(numbers))
        yield from zip(
            _numbered(b"b", starts), blocks.make_blocks(rows, starts - numbers[0]), strict=True
        )


def _new_ids(segment: Segment, new: range) -> Iterable[tuple[bytes, bytes]]:
    keys, numbers = _latest_keys(segment, new)
    return zip(_names(b"i", keys), numbers.astype(">u8").view("V8").tolist(), strict=True)


def _latest_keys(source: Segment | Disk, numbers: range) -> tuple[Keys, Ints]:
    """The keys of the live rows among these, in order, and the number of each one's last row."""
    found = [np.zeros((0, 3), np.uint64)]
    for run in _runs(numbers):
        rows = source.read(run)
        found.append(np.c_[rows["key"], rows["key_high"], run.view(np.uint64)][is_alive(rows)])
    table = np.concatenate(found)
    table = table.take(table[:, 0].argsort(), axis=0)
    # Sorting by all three columns is far slower, and is needed only if a first word repeats.
    if (table[1:, 0] == table[:-1, 0]).any():
        table = table[np.lexsort(table.T[::-1])]
        table = table[np.append((table[1:, :2] != table[:-1, :2]).any(axis=1), True)]
    return table[:, :2], table[:, 2].astype(np.int64)


def _names(kind: bytes, words: Records) -> list[bytes]:
    """A key for each row of 64-bit words."""
    names = np.empty((len(words), 1 + 8 * words.shape[1]), np.uint8)
    names[:, 0], names[:, 1:] = kind[0], words.astype(">u8").view(np.uint8)
    keys: list[bytes] = names.view(f"V{names.shape[1]}").ravel().tolist()
    return keys


def _numbered(kind: bytes, numbers: Ints) -> list[bytes]:
    return _names(kind, numbers.reshape(-1, 1))


def _up_to(kind: bytes, end: int) -> tuple[bytes, bytes]:
    """The range stops short of the name of `end`, so that it touches no file that starts there."""
    return kind + bytes(8), kind + (end - 1).to_bytes(8) + b"\0"
