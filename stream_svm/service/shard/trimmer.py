"""Deletes a shard's old state in the background, because a trim waits for every follower."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future

from stream_svm.errors import StreamSVMError
from stream_svm.log.interface import Log, Partition

logger = logging.getLogger(__name__)

_TRIM_SECONDS = 5.0


class Trimmer:
    def __init__(
        self,
        log: Log,
        executor: Executor,
        on_failure: Callable[[], None],
        cancelled: threading.Event,
    ) -> None:
        self._log, self._executor, self._on_failure = log, executor, on_failure
        self._cancelled = cancelled
        self._trimmed: dict[Partition, int] = {}
        self._failing: set[Partition] = set()
        self._job: Future[None] | None = None
        self._due = 0.0

    def tick(self, unneeded: Mapping[Partition, int], now: float) -> None:
        """Never blocks. A trim cannot be undone, so what `unneeded` relies on must be committed."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            job.result()
        if self._job is None and now >= self._due:
            offsets = {p: at for p, at in unneeded.items() if at > self._trimmed.get(p, 0)}
            if offsets:
                self._due = now + _TRIM_SECONDS
                self._job = self._executor.submit(self._trim, offsets)

    def _trim(self, offsets: Mapping[Partition, int]) -> None:
        for partition, offset in offsets.items():
            try:
                self._log.trim(partition, offset)
            except StreamSVMError as error:  # Even a refusal costs only disk and restore time.
                if self._cancelled.is_set():  # The process is closing its connections.
                    return
                self._on_failure()
                if partition not in self._failing:
                    logger.warning("%s grows until it can be trimmed: %s", partition.topic, error)
                self._failing.add(partition)
            else:
                self._trimmed[partition] = offset
                self._failing.discard(partition)
