"""Takes a shard over. A start, a failover and a recovery from an error all use this path."""

import logging
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from stream_svm.errors import Fatal, Unavailable
from stream_svm.limits import LONGEST_WAIT_MS
from stream_svm.log.interface import Log, Outgoing, Partition, Topic, Writer
from stream_svm.pipeline.pipeline import assumed_label
from stream_svm.service.config import Config
from stream_svm.service.record_limits import RecordLimits, output_limits
from stream_svm.service.recovery.positions import update_positions
from stream_svm.service.recovery.promotion import Promoted, due_challenger, promote
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.recovery.survey import survey
from stream_svm.service.shard.shard import Shard
from stream_svm.service.shard.writer import StateWriter
from stream_svm.service.topics import describe_inputs, join_problem
from stream_svm.state.frames import Kind, encode_frame
from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state, polls, refuse_newer_format, state_topic
from stream_svm.state.shard_state import Head, ShardState

logger = logging.getLogger(__name__)


class NotFounded(Unavailable):
    """Shard 0 has yet to create the model."""


def take_over(
    log: Log,
    config: Config,
    state_reader: StateReader,
    cancelled: threading.Event,
    guess: RecordLimits,
) -> tuple[Shard, bytes]:
    """Makes this process the one writer of the state reader's shard, at its last committed state.

    Also returns the nonce of the writer that made that commit.
    """
    started, names, shard = time.monotonic(), config.names, state_reader.partition.number
    with ExitStack() as on_failure:
        on_failure.callback(state_reader.close)
        limits = output_limits(log, config, guess)
        if not state_reader.caught_up:  # A standby has been reading the format all along.
            refuse_newer_format(log, state_reader.partition)
        # 1. Fence the last writer. Its open transaction is aborted; it can commit no other.
        writer = log.writer(names.transactional_id(shard), names.group, limits.batch_bytes)
        on_failure.callback(writer.close)
        # Asked after the barrier, this could tell of a trim by a successor that has fenced us.
        never_trimmed = log.span(state_reader.partition).start == 0
        # 2 and 3. Commit a barrier, and read the state up to it.
        nonce = read_to_barrier(writer, state_reader, cancelled)
        topics = describe_inputs(log, config)
        if problem := join_problem(topics, config):
            raise Unavailable(problem)
        # Only a partition that never held a state is new. A lost state is an error.
        if state_reader.follower.blank and never_trimmed:
            _found(log, config, writer, shard, topics)
            nonce = read_to_barrier(writer, state_reader, cancelled)
        state = state_reader.follower.restored(names.state)
        on_failure.callback(lambda: state.waiting.store.close())
        last_writer, state.head.writer = state.head.writer, nonce

        def resume(config: Config) -> Shard:
            # 4. Check the state against the options and the input topics.
            _adopt(log, config, state, {name: topics[name] for name in config.inputs})
            # 5. Read the waiting rows that the cache lacks.
            _restore_waiting(log, config, state_reader, state, cancelled)
            state_reader.close()
            # 6. Read the inputs from the offsets in the state.
            state_writer = StateWriter(log, writer, names, shard, state_reader.follower.ledger)
            return Shard(log, config, state_topic(log, names).id, state, state_writer, limits)

        if challenger := due_challenger(config, state.head):
            promote(log, config, challenger, state, writer, resume, cancelled)
            raise Promoted
        running = resume(config)
        on_failure.pop_all()
    seconds = time.monotonic() - started
    logger.info("Shard %d is active at step %d (%.1f s).", shard, state.model.step, seconds)
    return running, last_writer


def _adopt(log: Log, config: Config, state: ShardState, topics: Mapping[str, Topic]) -> None:
    config.check_layout(state)
    state.model.configure(config.options, config.accept_changes)
    state.model.set_shards(config.shards)
    state.head.reads, state.head.output = config.inputs, config.output
    if state.head.fork:  # Were it deleted, no commit could succeed.
        log.create_topic(config.names.label_log, 1, {})
    entered = update_positions(log, config, state.head, topics)
    survey(log, config, state.model, topics, [state.head], entered)


def _restore_waiting(
    log: Log,
    config: Config,
    state_reader: StateReader,
    state: ShardState,
    cancelled: threading.Event,
) -> None:
    waiting, wait = state.waiting, config.label_wait
    config.remove_unused_caches(first_shard=config.shards)  # A reshard has removed those shards.
    if wait:
        state_reader.attach_rows(waiting, cancelled)
        waiting.next_offset = log.span(state_reader.waiting).end
    elif waiting.format2 or waiting.marks.rows:
        has_pages = waiting.marks.end > 0  # Otherwise the waiting topic may not exist.
        waiting.restart(log.span(state_reader.waiting).end if has_pages else 0)
        config.remove_unused_caches()
    if waiting.format2 and len(waiting):
        state.head.snapshots_owed = 2  # So that a trim removes the rows from the state topic.
    if wait:
        waiting.migrate(min(wait.wait_ms, LONGEST_WAIT_MS), assumed_label(state.model, wait))
    waiting.format2 = None


def read_to_barrier(writer: Writer, state_reader: StateReader, cancelled: threading.Event) -> bytes:
    """Reading to a record of our own proves that we have read every commit before it.

    No watermark does: the last offsets may be commit markers or an aborted transaction.
    """
    nonce, (topic, shard) = secrets.token_bytes(16), state_reader.partition
    writer.commit([Outgoing(topic, encode_frame(Kind.BARRIER, 0, [nonce]), partition=shard)], {})
    for records in polls(state_reader.reader(), topic):
        state_reader.follower.feed(records)
        # The poll may have run on into a frame of the founder, or of a writer that has fenced us.
        more_of_frame = (
            state_reader.follower.mid_frame
            and state_reader.reader().lag()[state_reader.partition] != 0
        )
        if nonce in state_reader.follower.barriers and not more_of_frame:
            break
        if cancelled.is_set():
            raise Unavailable("The restore was called off.")
    return nonce


def _found(
    log: Log, config: Config, writer: Writer, shard: int, topics: Mapping[str, Topic]
) -> None:
    """Shard 0 creates all the shards in one transaction, so no two can disagree on the start."""
    if config.promote:
        raise Fatal(f"There is no model named {config.names.model!r} for --promote to replace.")
    if shard != 0:
        if founder := peek_state(log, config.names):
            config.check_layout(founder)
        raise NotFounded(f"Shard {shard} is waiting for shard 0 to create the model.")
    model = config.new_model()
    # Without topic ids, only this keeps out a rollback that an earlier model of the name left.
    epoch = log.span(config.names.controls).end
    heads = [Head(number, config.shards, epoch=epoch) for number in range(config.shards)]
    entered = [each for head in heads for each in update_positions(log, config, head, topics)]
    survey(log, config, model, topics, heads, entered)
    write_shards(log, config.names, writer, [ShardState(head, model) for head in heads])


def write_shards(log: Log, names: Names, writer: Writer, states: Iterable[ShardState]) -> None:
    """Replaces every shard's state at once. None of them has changes left to merge."""
    states = list(states)
    count = states[0].head.shards
    ends = {n: log.span(Partition(names.exchange, n)).end for n in range(count if count > 1 else 0)}
    for state in states:
        state.head.exchange = {peer: end for peer, end in ends.items() if peer != state.head.shard}
        state.head.merged = {}
    snapshots = (Outgoing(names.state, s.snapshot(), partition=s.head.shard) for s in states)
    writer.commit(snapshots, {})
