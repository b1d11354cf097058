"""Where a shard goes on reading its inputs."""

import logging
from collections.abc import Mapping

from stream_svm.errors import Fatal
from stream_svm.log.interface import Log, Partition, Span, Topic
from stream_svm.service.config import Config
from stream_svm.state.shard_state import Head, Position

logger = logging.getLogger(__name__)


def update_positions(log: Log, config: Config, head: Head, topics: Mapping[str, Topic]) -> None:
    """Gives the head an offset for each of the shard's partitions, refusing to skip records."""
    for name, topic in topics.items():
        stored = head.inputs.get(name)
        from_end = stored is None and config.start_latest
        if stored and stored.topic_id != topic.id:
            _accept_gap(config, f"The input topic {name!r} was deleted and created again")
            stored = None

        offsets = {}
        for number in range(head.shard, topic.partitions, head.shards):
            partition = Partition(name, number)
            span = log.span(partition)
            if stored and number in stored.offsets:
                offsets[number] = _resume(config, partition, span, stored.offsets[number])
            else:
                offsets[number] = span.end if from_end else span.start
        head.inputs[name] = Position(topic.id, offsets)


def _resume(config: Config, partition: Partition, span: Span, offset: int) -> int:
    place = f"{partition.topic!r} partition {partition.number}"
    if offset < span.start:
        _accept_gap(config, f"Offsets {offset} to {span.start - 1} of {place} were deleted unread")
    elif offset > span.end:
        _accept_gap(
            config, f"The model has read {place} to offset {offset}, but it ends at {span.end}"
        )
    return min(max(offset, span.start), span.end)


def _accept_gap(config: Config, gap: str) -> None:
    if not config.accept_gap:
        raise Fatal(f"{gap}. To go on with the records that are there, start with --accept-gap.")
    logger.warning("%s. Going on, as --accept-gap allows.", gap)
