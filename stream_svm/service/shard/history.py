"""A shard's part in the history: shard 0 archives the model, and every shard obeys rollbacks."""

import logging
from collections.abc import Iterable

from stream_svm.log.interface import Log, Outgoing, Record, records_of, same_topic
from stream_svm.model import Model
from stream_svm.service.config import Config
from stream_svm.state.archive import Archive, read_archives
from stream_svm.state.frames import Assembler
from stream_svm.state.reading import RECORDS_PER_POLL, read_to_end
from stream_svm.state.shard_state import ShardState

logger = logging.getLogger(__name__)

_FIRST_GAP_SECONDS = 2.0
"""A young model changes fastest, so the gap starts here and doubles up to the interval."""


class History:
    def __init__(self, log: Log, config: Config, lineage: str, state: ShardState) -> None:
        self._log, self._config, self._lineage, self._state = log, config, lineage, state
        self._assembler = Assembler()
        self._requested: tuple[Archive, int] | None = None
        rollbacks = config.names.rollbacks
        span = log.span(rollbacks)
        start = max(state.head.epoch, span.start)  # A new request trims those it makes moot.
        if start + 1 < span.end:  # There is more than a commit marker.
            for record in read_to_end(log, rollbacks, start):
                self._receive([record])
                start = record.offset + 1
        self._reader = log.reader({rollbacks: start})

    def listen(self) -> None:
        self._receive(records_of(self._reader.poll(RECORDS_PER_POLL)))

    def _receive(self, records: Iterable[Record]) -> None:
        for archive, offset in read_archives(records, self._assembler):
            if same_topic(archive.lineage, self._lineage):
                self._requested = archive, offset

    def obey_rollback(self) -> bool:
        """Rewinds the model if that has been asked for."""
        if self._requested is None:
            return False
        head, (archive, offset), self._requested = self._state.head, self._requested, None
        self._state.model.rewind(Model.from_snapshot(archive.model))
        head.epoch, head.archived_step, head.archived_at = offset, -1, 0.0
        logger.info("Shard %d rolled back to step %d.", head.shard, archive.step)
        return True

    def archive_if_due(self, now: float) -> list[Outgoing]:
        head, model, config = self._state.head, self._state.model, self._config
        early = now < head.archived_at + min(head.archive_gap, config.history_interval)
        if head.shard != 0 or early or model.step == head.archived_step:
            return []
        start = self._log.span(config.names.archives).end
        head.archives = [*head.archives, start][-config.history_keep :]
        head.archived_step, head.archived_at = model.step, now
        head.archive_gap = min(
            max(2 * head.archive_gap, _FIRST_GAP_SECONDS), config.history_interval
        )
        return [Archive.of(model, self._lineage, now).addressed_to(config.names.archives)]

    def close(self) -> None:
        self._reader.close()
