"""The folder that caches one shard's waiting rows. Only its owner can read it."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout


class Folder:
    """Processes that run the same shard each lock a numbered subfolder of their own."""

    def __init__(self, parent: Path, temporary: bool = False) -> None:
        self.parent, self.temporary = parent, temporary
        self._lock: FileLock | None = None

    def claim(self) -> Path:
        if self._lock is None:
            self.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.parent.chmod(0o700)
            self._lock = next(filter(None, (_try_lock(self.parent / f"{n}.lock") for n in count())))
        return Path(self._lock.lock_file).with_suffix("")

    def empty(self) -> None:
        if self._lock:
            shutil.rmtree(self.claim(), ignore_errors=True)

    def remove_unclaimed(self) -> None:
        """Delete the subfolders that no running process has locked."""
        with suppress(OSError):  # The folder is missing, read-only, or another user's.
            for path in self.parent.glob("[0-9]*/"):
                if path.is_dir() and (lock := _try_lock(path.with_suffix(".lock"))):
                    shutil.rmtree(path, ignore_errors=True)
                    lock.release()

    def release(self) -> None:
        if self.temporary:
            self.empty()
            self.remove_unclaimed()
        if self._lock:
            self._lock.release()
            self._lock = None


def shard_folder(state_dir: Path, model: str, shard: int) -> Folder:
    return Folder(state_dir / f"{model}.{shard}")


def remove_unused_caches(state_dir: Path, model: str, first_shard: int = 0) -> None:
    """Delete the model's caches that no running process has locked, from that shard on."""
    with suppress(OSError):
        for path in state_dir.iterdir():
            name, _, shard = path.name.rpartition(".")
            if name == model and shard.isdecimal() and int(shard) >= first_shard:
                Folder(path).remove_unclaimed()


def disk_use(folders: Sequence[Path]) -> tuple[int, int] | None:
    """The bytes that these hold, and those still free on their disk. None if there is no disk."""
    used = 0
    for root, _, names in (found for folder in folders for found in os.walk(folder)):
        for name in names:
            with suppress(OSError):  # A compaction has just removed the file.
                used += Path(root, name).stat().st_size
    for nearest in folders[0], *folders[0].absolute().parents:
        with suppress(OSError):
            return used, shutil.disk_usage(nearest).free
    return None


def _try_lock(path: Path) -> FileLock | None:
    lock = FileLock(path, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
