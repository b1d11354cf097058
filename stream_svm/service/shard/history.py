"""Shard 0 keeps past models in the history topic, to roll back to."""

from stream_svm.log.interface import Log, Outgoing
from stream_svm.service.config import Config
from stream_svm.state.archive import Archive
from stream_svm.state.shard_state import ShardState

_FIRST_GAP_SECONDS = 2.0
"""A young model changes fastest, so the gap starts here and doubles up to the interval."""


def archive_if_due(
    log: Log, config: Config, lineage: str, state: ShardState, now: float
) -> list[Outgoing]:
    head, model = state.head, state.model
    early = now < head.archived_at + min(head.archive_gap, config.history_interval)
    if head.shard != 0 or early or model.step == head.archived_step:
        return []
    start = log.span(config.names.archives).end
    head.archives = [*head.archives, start][-config.history_keep :]
    head.forgotten = [each for each in head.forgotten if each.last_archive >= head.archives[0]]
    head.archived_step, head.archived_at = model.step, now
    head.archive_gap = min(max(2 * head.archive_gap, _FIRST_GAP_SECONDS), config.history_interval)
    return [Archive.of(model, lineage, now).addressed_to(config.names.archives)]
