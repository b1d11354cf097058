"""A shard's rows, by number and by id: the newest in memory, and the older ones on disk.

New rows go into the active segment. Once that is large it is frozen, and another thread spills it
to disk. So a short wait never touches the disk, and memory does not grow with a long one.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from stream_svm.compiled.arrays import Ints, Records
from stream_svm.compiled.strings import ByteStrings
from stream_svm.errors import Unavailable
from stream_svm.join.disk import CacheDamaged, Contents, Disk, DiskUnusable
from stream_svm.join.folder import Folder
from stream_svm.join.keys import Keys
from stream_svm.join.pages import Page, Place
from stream_svm.join.rows import ROW, Rows
from stream_svm.join.segment import Segment
from stream_svm.model.storage.index import ABSENT
from stream_svm.model.storage.table import opaque

logger = logging.getLogger(__name__)

SEGMENT_BYTES = 32 << 20


class _Frozen(NamedTuple):
    segment: Segment
    contents: Contents
    """What the disk holds once it has this segment."""


class Store:
    """One thread uses it, but another may call `spill`. With no folder, it is all in memory."""

    def __init__(self, folder: Folder | None = None) -> None:
        self._folder, self._disk_lock = folder, threading.Lock()
        self._disk: Disk | None = None
        self._frozen: _Frozen | None = None
        if folder and not folder.temporary:
            self._open_earlier(folder)
        contents = self._disk.contents if self._disk else Contents()
        self._active, self.oldest = Segment(contents.end), contents.oldest
        self.place, self.offset = contents.place, contents.offset
        """The last page in the store, and an offset at or before the next page."""
        self._purges = contents.purges

    def _open_earlier(self, folder: Folder) -> None:
        try:
            if folder.parent.exists() and folder.claim().exists():
                self._disk = Disk(folder.claim())
        except (CacheDamaged, OSError) as error:
            logger.warning("%s", error)
            folder.empty()
        except DiskUnusable:
            folder.release()
            raise

    @property
    def end(self) -> int:
        return self._active.end

    def _tiers(self) -> Iterator[tuple[int, Segment | Disk]]:
        """Newest first, each with the number of its first row."""
        frozen = self._frozen  # Read before the disk, which the other thread sets first.
        yield self._active.first, self._active
        if frozen:
            yield frozen.segment.first, frozen.segment
        if self._disk:
            yield 0, self._disk

    def find(self, keys: Keys) -> Ints:
        """The number of each key's latest row, alive or not, or ABSENT."""
        numbers = np.full(len(keys), ABSENT)
        for first, tier in self._tiers():
            missing = (numbers == ABSENT).nonzero()[0]
            numbers[missing] = tier.find(keys[missing])
            if first <= self.oldest:
                break
        return np.where(numbers < self.oldest, ABSENT, numbers)

    def read(self, numbers: Ints) -> Records:
        """`numbers` are in order, as they are for `payloads`."""
        rows, tiers = np.empty(len(numbers), ROW), list(self._parts(numbers))
        for tier, part in reversed(tiers):
            if part.stop > part.start:
                opaque(rows)[part] = opaque(tier.read(numbers[part]))
            if isinstance(tier, Segment):
                tier.apply_changes(numbers[: part.start], rows)
        return rows

    def payloads(self, numbers: Ints) -> ByteStrings:
        """The rows' payloads, copied back to back into a new buffer."""
        parts = [(tier, numbers[part]) for tier, part in self._parts(numbers)]
        found = [tier.payloads(own) for tier, own in reversed(parts) if len(own)]
        return ByteStrings.gathered(found or [ByteStrings.nones(0)])

    def _parts(self, numbers: Ints) -> Iterator[tuple[Segment | Disk, slice]]:
        stop = len(numbers)
        for first, tier in self._tiers():
            start = int(numbers[:stop].searchsorted(first))
            yield tier, slice(start, stop)
            if not (stop := start):
                return
        raise LookupError(f"row {numbers[0]} is not stored")

    def update(self, numbers: Ints, rows: Records) -> None:
        self._active.update(numbers, rows)

    def append(self, new: Rows) -> None:
        self._active.append(new, self.oldest)

    def expire(self, oldest: int) -> None:
        """Rows before this one will not be asked for again."""
        self.oldest = oldest
        if oldest > self.end:
            self._active = Segment(oldest)
        if self._disk and not self._frozen and oldest >= self._disk.contents.end:
            self._drop_disk()

    def apply(self, page: Page, offset: int) -> None:
        """Take in a page that begins at or before `end`. `offset` is the one just past it."""
        known, wanted = max(self.end - page.first, 0), page.changed >= self.oldest
        self.append(Rows(page.new.rows[known:], page.new.payloads[known:]))
        self.update(page.changed[wanted], page.changes[wanted])  # These may be among the new rows.
        self.place, self.offset = page.place, offset

    def clear(self, place: Place, first: int = 0) -> None:
        self._drop_disk()
        self._active, self.oldest, self.place, self.offset = Segment(first), first, place, 0

    def _drop_disk(self) -> None:
        with self._disk_lock:
            self._close_disk()
            if self._folder:
                self._folder.empty()

    @property
    def is_crowded(self) -> bool:
        """Whether no more should be added until the active segment has been frozen."""
        return bool(self._folder) and self._active.bytes_from(self.oldest) > SEGMENT_BYTES

    def owes_purge(self, purges: int) -> bool:
        return self._folder is not None and purges != self._purges

    def freeze_if_due(self, purges: int | None = None) -> bool:
        """Say whether there is a segment to spill. Call it when all rows are in pages.

        `purges` counts the times that `forget` has finished. After each, the disk is rewritten.
        """
        if self._folder and not self._frozen:
            purges = self._purges if purges is None else purges
            purging, self._purges = purges != self._purges, purges
            if purging:
                self._folder.remove_unclaimed()
            if self.is_crowded or (purging and self._disk):
                contents = Contents(self.oldest, self.end, (), self.place, self.offset, purges)
                self._frozen = _Frozen(self._active, contents)
                self._active = self._active.successor()
        return self._frozen is not None

    def spill(self) -> None:
        """Call it only once the frozen segment's pages are committed. It may be tried again."""
        with self._disk_lock:
            if not (self._frozen and self._folder):
                return
            try:
                self._disk = self._disk or Disk(self._folder.claim(), anew=True)
                self._disk.write(*self._frozen)
            except OSError as error:
                raise DiskUnusable(
                    f"Waiting examples cannot be written to {self._folder.parent}: "
                    f"{error.strerror}. Make room there, or give another --state-dir."
                ) from error
            self._frozen = None

    def _close_disk(self) -> None:
        disk, self._disk, self._frozen = self._disk, None, None
        if disk:
            with suppress(Unavailable, OSError):
                disk.close()

    def close(self) -> None:
        """A cache that has proved damaged is deleted, so that the next start rebuilds it."""
        with self._disk_lock:
            folder, damaged = self._folder, self._disk and self._disk.damaged
            self._close_disk()
            self._folder = None
            if folder and damaged:
                folder.empty()
            if folder:
                folder.release()
