"""Moves a stopped model to another number of shards, in one transaction."""

import logging
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.interface import Log, Partition, Writer
from stream_svm.model import Model
from stream_svm.service.recovery import copying
from stream_svm.service.recovery.dealing import deal
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.recovery.takeover import read_to_barrier, write_shards
from stream_svm.service.topics import prepare_state_topics
from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state, read_state
from stream_svm.state.shard_state import Position, ShardState

logger = logging.getLogger(__name__)


def reshard(log: Log, names: Names, shards: int, state_dir: Path | None = None) -> ShardState:
    """Returns the new shard 0. If it is cut short, the old shards stand, and it can be rerun."""
    _require_stopped(log, names)
    count = read_state(log, names).head.shards
    waits = log.topic(names.waiting) is not None or _has_format2_rows(log, names, count)
    prepare_state_topics(log, names, shards, waits)  # First, so that writers see new partitions.
    with ExitStack() as stack:
        writers = [
            stack.enter_context(closing(log.writer(names.transactional_id(n))))
            for n in range(count)
        ]
        old = [
            _restore(log, names, writer, n, state_dir, stack) for n, writer in enumerate(writers)
        ]
        _require_same_controls(old)
        heads = {state.head.shard: state.head for state in old}
        copying.merge_changes(log, names, old, copying.unmerged_changes(log, names, heads))
        _require_same_classes(old)
        new = _divide(old, shards)
        for state, waiting in zip(new, deal(log, names, writers[0], old, shards), strict=False):
            state.waiting = waiting
        _require_stopped(log, names)
        unneeded = _unneeded_ends(log, names, shards, count)
        write_shards(log, names, writers[0], new)
    for partition, end in unneeded.items():
        try:
            log.trim(partition, end)
        except StreamSVMError as error:  # The reshard has committed, so this must not fail it.
            logger.warning("%s partition %d could not be trimmed: %s", *partition, error)
    return new[0]


def _unneeded_ends(log: Log, names: Names, shards: int, old_shards: int) -> dict[Partition, int]:
    """The ends of the removed shards' partitions, and of the changes, which have all been merged.

    No daemon may trim these again, and then `forget` would never reach them.
    """
    unneeded = [Partition(names.state, n) for n in range(shards, old_shards)]
    for name, first in (names.waiting, shards), (names.exchange, 0):
        if topic := log.topic(name):
            unneeded += [Partition(name, n) for n in range(first, topic.partitions)]
    return {partition: log.span(partition).end for partition in unneeded}


def _require_stopped(log: Log, names: Names) -> None:
    if members := log.members(names.group):
        raise Fatal(
            f"{members} process(es) still run {names.model!r}. Stop them all first; one that was "
            "killed counts until its session times out."
        )


def _require_same_controls(states: list[ShardState]) -> None:
    if len({state.head.next_control for state in states}) > 1:
        raise Fatal("Only some shards have applied the last `model` command. Run the daemon once.")
    if len({len(state.head.promoted) for state in states}) > 1:
        raise Fatal("Only some shards have been promoted. Run the daemon once, with --promote.")


def _has_format2_rows(log: Log, names: Names, shards: int) -> bool:
    states = (peek_state(log, names, shard) for shard in range(shards))
    return any(state and state.waiting.format2 and len(state.waiting) for state in states)


def _restore(
    log: Log, names: Names, writer: Writer, shard: int, state_dir: Path | None, stack: ExitStack
) -> ShardState:
    with closing(StateReader(log, names, shard, copying.scratch_folder(state_dir))) as state_reader:
        read_to_barrier(writer, state_reader, threading.Event())
        state = state_reader.follower.restored(names.state)
        copying.attach_rows(state_reader, state, stack, threading.Event())
    return state


def _divide(old: list[ShardState], shards: int) -> list[ShardState]:
    """Positions and waiting rows follow their input partition.

    A shard that is no more gets a state too, so that a process with the old --shards is refused.
    """
    first = old[0]
    sequence = 1 + max(state.head.sequence for state in old)
    new = []
    for number in range(max(shards, len(old))):
        inputs = {name: Position(at.topic_id) for name, at in first.head.inputs.items()}
        head = msgspec.structs.replace(
            first.head, shard=number, shards=shards, sequence=sequence, inputs=inputs
        )
        head.labels_lost_before = max(state.head.labels_lost_before for state in old)
        if number:
            head.archives = []
        new.append(ShardState(head, _model_for(number, shards, old)))

    for state in old:
        for name, position in state.head.inputs.items():
            for partition, offset in position.offsets.items():
                inputs = new[partition % shards].head.inputs
                inputs.setdefault(name, Position(position.topic_id)).offsets[partition] = offset
            for partition, offset in position.published.items():
                new[partition % shards].head.inputs[name].published[partition] = offset
            for partition, epoch in position.leader_epochs.items():
                new[partition % shards].head.inputs[name].leader_epochs[partition] = epoch
            for partition, timeline in position.timelines.items():
                new[partition % shards].head.inputs[name].timelines[partition] = timeline
    _share_entities(old, new[:shards])
    return new


def _model_for(shard: int, shards: int, old: list[ShardState]) -> Model:
    if shard >= shards:
        return Model(old[0].model.options)
    if shard < len(old):
        return old[shard].model
    model = Model.from_snapshot(old[0].model.snapshot(with_history=False))
    model.clear_totals()
    return model


def _share_entities(old: list[ShardState], new: list[ShardState]) -> None:
    """Gives each shard every entity, since nothing tells an entity's partition.

    Those that belong to other shards then stay idle, and so are the first to be evicted.
    """
    sources = [state.model for state in old]
    for state in new:
        state.model.pool_entities(sources, state.model.options)
        sources = [state.model]


def _require_same_classes(old: list[ShardState]) -> None:
    outputs = old[0].model.classes.outputs
    if any(s.waiting.marks.rows and s.model.classes.outputs != outputs for s in old):
        raise Fatal(
            "The shards met the classes in different orders, so their waiting examples cannot be "
            "moved. Reshard when no examples are waiting. To give up on them, run once with "
            "--accept-changes and no --label-wait."
        )
