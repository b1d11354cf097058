"""What can befall the cache in `--state-dir`.

`python -m tests.faults.caches run ...` is `stream-svm run ...` with segments so small that a short
run uses the disk. It also heeds two files in `--state-dir`: see DISK_FULL and ABORT.
"""

import os
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

from stream_svm.cli import main
from stream_svm.join.waiting import Waiting

DISK_FULL = "disk-full"
"""While a folder holds this file, its disk is said to have no room."""
ABORT = "abort"
"""The first daemon to remove this file puts its next commit in the cache alone, and dies."""

_disk_usage, _take_pages = shutil.disk_usage, Waiting.take_pages


def disk_usage(path):
    is_full = any((folder / DISK_FULL).exists() for folder in [Path(path), *Path(path).parents])
    return _disk_usage(path)._replace(**{"free": 0} if is_full else {})


def tables(folder):
    return sorted(folder.rglob("*.sst"))


def _some_files(folder, rng):
    """One of each cache's files: as often a table as one of those that describe the tables."""
    for cache in sorted({table.parent for table in tables(folder)}):
        names = rng.choice(["*.sst"] * 3 + ["MANIFEST-*", "CURRENT", "*"])
        files = sorted(file for file in cache.glob(names) if file.stat().st_size)
        yield from [files[int(rng.random() * len(files))]] if files else []


def delete(folder, _rng=None):
    shutil.rmtree(folder, ignore_errors=True)


def cut_short(folder, rng):
    for file in _some_files(folder, rng):
        os.truncate(file, int(rng.random() * file.stat().st_size))


def damage(folder, rng):
    for file in _some_files(folder, rng):
        data = bytearray(file.read_bytes())
        data[int(rng.random() ** 2 * len(data))] ^= 0x55
        file.write_bytes(data)


def copy(source, target):
    delete(target)
    shutil.copytree(source, target)


def spill_uncommitted(waiting):
    """Call it between taking the pages and committing them. Says whether the cache took them."""
    store = waiting.store
    store.spill()
    with patch("stream_svm.join.store.SEGMENT_BYTES", 0):
        frozen = store.freeze_if_due()
    store.spill()
    return frozen


def _take_pages_or_die(waiting):
    pages, order = _take_pages(waiting), Path(sys.argv[sys.argv.index("--state-dir") + 1], ABORT)
    if pages and order.exists():
        try:
            order.unlink()
        except FileNotFoundError:
            return pages
        spill_uncommitted(waiting)
        os.kill(os.getpid(), signal.SIGKILL)
    return pages


if __name__ == "__main__":
    with (
        patch("stream_svm.join.store.SEGMENT_BYTES", 30_000),
        patch("shutil.disk_usage", disk_usage),
        patch.object(Waiting, "take_pages", _take_pages_or_die),
    ):
        main()
