"""A shard's part in the history: shard 0 archives the model, and every shard obeys rollbacks."""

import logging

from stream_svm.log.interface import Log, Outgoing
from stream_svm.model import Model
from stream_svm.service.plan import Plan
from stream_svm.state.archive import Archive, read_archives
from stream_svm.state.frames import Assembler
from stream_svm.state.reading import RECORDS_PER_POLL
from stream_svm.state.shard_state import ShardState

logger = logging.getLogger(__name__)

_FIRST_GAP_SECONDS = 2.0
"""A young model changes fastest, so the gap starts here and doubles up to the interval."""


class History:
    def __init__(self, log: Log, plan: Plan, lineage: str, state: ShardState) -> None:
        self._log, self._plan, self._lineage, self._state = log, plan, lineage, state
        rollbacks = plan.names.rollbacks
        # A new rollback trims the earlier ones, which it makes moot.
        self._reader = log.reader({rollbacks: max(state.head.epoch, log.span(rollbacks).start)})
        self._assembler = Assembler()

    def obey_rollbacks(self) -> int:
        """Rewinds the model if asked to, and returns how many times."""
        head, count = self._state.head, 0
        for archive, offset in read_archives(self._reader.poll(RECORDS_PER_POLL), self._assembler):
            if archive.lineage == self._lineage:
                self._state.model.rewind(Model.from_snapshot(archive.model))
                head.epoch, head.archived_step, head.archived_at = offset, -1, 0.0
                logger.info("Shard %d rolled back to step %d.", head.shard, archive.step)
                count += 1
        return count

    def archive_if_due(self, now: float) -> list[Outgoing]:
        head, model, plan = self._state.head, self._state.model, self._plan
        early = now < head.archived_at + min(head.archive_gap, plan.history_interval)
        if head.shard != 0 or early or model.step == head.archived_step:
            return []
        start = self._log.span(plan.names.archives).end
        head.archives = [*head.archives, start][-plan.history_keep :]
        head.archived_step, head.archived_at = model.step, now
        head.archive_gap = min(max(2 * head.archive_gap, _FIRST_GAP_SECONDS), plan.history_interval)
        return [Archive.of(model, self._lineage, now).addressed_to(plan.names.archives)]

    def close(self) -> None:
        self._reader.close()
