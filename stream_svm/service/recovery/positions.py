"""Where a shard goes on reading its inputs."""

import logging
from collections.abc import Mapping

from stream_svm.errors import Fatal
from stream_svm.log.interface import NO_TOPIC_ID, Log, Partition, Span, Topic, same_topic
from stream_svm.service.config import Config
from stream_svm.service.truncation import Read, find_rewritten
from stream_svm.state.shard_state import Head, Position

logger = logging.getLogger(__name__)


def update_positions(
    log: Log, config: Config, head: Head, topics: Mapping[str, Topic]
) -> set[Partition]:
    """Gives the head an offset for each of the shard's partitions, refusing to skip records.

    Returns those that the model enters at their start: for the first time, or past a gap.
    """
    spans: dict[Partition, Span] = {}
    entered = set()
    for name, topic in topics.items():
        from_end = name not in head.inputs and config.start_latest
        position = head.inputs.setdefault(name, Position(topic.id))
        if not same_topic(position.topic_id, topic.id):
            _accept_gap(config, f"The input topic {name!r} was deleted and created again")
            position = head.inputs[name] = Position(topic.id)
        if topic.id != NO_TOPIC_ID:
            position.topic_id = topic.id
        for number in range(head.shard, topic.partitions, head.shards):
            span = spans[Partition(name, number)] = log.span(Partition(name, number))
            if not from_end and position.offsets.get(number, -1) < span.start:
                entered.add(Partition(name, number))
            position.offsets.setdefault(number, span.end if from_end else span.start)

    reads = {}
    for partition, span in spans.items():
        position, number = head.inputs[partition.topic], partition.number
        if number in position.leader_epochs:
            end = min(position.offsets[number], span.end)
            reads[partition] = Read(span.start, end, position.leader_epochs[number])
    rewritten = find_rewritten(log, reads)
    for partition, span in spans.items():
        offsets, number = head.inputs[partition.topic].offsets, partition.number
        offsets[number] = _resume(
            config, partition, span, offsets[number], rewritten.get(partition)
        )
    return entered


def _resume(
    config: Config, partition: Partition, span: Span, offset: int, rewritten_from: int | None
) -> int:
    place = f"{partition.topic!r} partition {partition.number}"
    if rewritten_from is not None:
        _accept_gap(
            config,
            f"The model has read {place} to offset {offset}, but it was truncated, as by an "
            f"unclean leader election, and holds other records from offset {rewritten_from}",
        )
        return rewritten_from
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
