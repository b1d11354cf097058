"""Shard 0 keeps past models in the history topic, to roll back to."""

from typing import NamedTuple

from stream_svm.log.interface import Log, Outgoing
from stream_svm.service.config import Config
from stream_svm.service.shard.instalments import Instalments
from stream_svm.state.archive import Archive
from stream_svm.state.shard_state import ShardState

_FIRST_GAP_SECONDS = 2.0
"""A young model changes fastest, so the gap starts here and doubles up to the interval."""


class _Unfinished(NamedTuple):
    records: Instalments
    start: int
    step: int
    time: float
    epoch: int


class History:
    """An archive counts as kept from the commit that holds its last instalment."""

    def __init__(self, log: Log, config: Config, lineage: str, state: ShardState) -> None:
        self._log, self._config, self._lineage, self._state = log, config, lineage, state
        self._unfinished: _Unfinished | None = None

    def take_records(self, now: float) -> list[Outgoing]:
        """What the next commit is to add to the history topic."""
        archive, (topic, partition) = self._unfinished, self._config.names.archives
        if not archive or archive.epoch != self._state.head.epoch:  # A rollback, or a forgetting.
            archive = self._unfinished = self._begin_if_due(now)
        if not archive:
            return []
        records = list(archive.records.take())
        if archive.records.done:
            self._keep(archive)
        return [Outgoing(topic, records, partition=partition)]

    def _begin_if_due(self, now: float) -> _Unfinished | None:
        head, model = self._state.head, self._state.model
        early = now < head.archived_at + min(head.archive_gap, self._config.history_interval)
        if head.shard != 0 or early or model.step == head.archived_step:
            return None
        start = self._log.span(self._config.names.archives).end
        records = Instalments(Archive.of(model, self._lineage, now).records())
        return _Unfinished(records, start, model.step, now, head.epoch)

    def _keep(self, archive: _Unfinished) -> None:
        head, config, self._unfinished = self._state.head, self._config, None
        head.archives = [*head.archives, archive.start][-config.history_keep :]
        head.forgotten = [each for each in head.forgotten if each.last_archive >= head.archives[0]]
        head.archived_step, head.archived_at = archive.step, archive.time
        gap = max(2 * head.archive_gap, _FIRST_GAP_SECONDS)
        head.archive_gap = min(gap, config.history_interval)
