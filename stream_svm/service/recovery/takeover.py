"""Start, failover and recovery are this one path."""

import logging
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from stream_svm.errors import Unavailable
from stream_svm.log.interface import Log, Outgoing, Partition, Topic, Writer
from stream_svm.service.config import Plan
from stream_svm.service.recovery.positions import update_positions
from stream_svm.service.recovery.state_reader import Tail
from stream_svm.service.shard.committer import Committer
from stream_svm.service.shard.shard import Shard
from stream_svm.service.topics import batch_limit, describe_inputs, join_problem
from stream_svm.state.frames import Kind, encode_frame
from stream_svm.state.names import Names
from stream_svm.state.reading import peek_state, polls, state_topic
from stream_svm.state.shard_state import Head, ShardState

logger = logging.getLogger(__name__)


class NotFounded(Unavailable):
    """Shard 0 has yet to create the model."""


def take_over(log: Log, plan: Plan, tail: Tail, cancelled: threading.Event) -> tuple[Shard, bytes]:
    """Makes this process the one writer of the tail's shard, at its last committed state.

    Also returns the nonce of the writer that made that commit.
    """
    started, names, shard = time.monotonic(), plan.names, tail.partition.number
    with ExitStack() as on_failure:
        on_failure.callback(tail.close)
        # 1. Fence the last writer. Its open transaction is aborted; it can commit no other.
        writer = log.writer(names.transactional_id(shard), names.group, batch_limit(log, plan))
        on_failure.callback(writer.close)
        # Asked after the barrier, this could tell of a trim by a successor that has fenced us.
        never_trimmed = log.span(tail.partition).start == 0
        # 2 and 3. Commit a barrier, and read the state up to it.
        nonce = read_to_barrier(writer, tail, cancelled)
        topics = describe_inputs(log, plan)
        if problem := join_problem(topics, plan):
            raise Unavailable(problem)
        # Only a partition that never held a state is new. A lost state is an error.
        if tail.follower.blank and never_trimmed:
            _found(log, plan, writer, shard, topics)
            nonce = read_to_barrier(writer, tail, cancelled)
        state = tail.follower.restored(names.state)
        tail.close()

        # 4. Check the state against the options and the input topics.
        plan.check_layout(state)
        state.model.configure(plan.options)
        state.model.set_shards(plan.shards)
        update_positions(log, plan, state.head, topics)
        # 5. Read the inputs from the offsets in the state.
        last_writer, state.head.writer = state.head.writer, nonce
        committer = Committer(log, writer, tail.partition, tail.follower.ledger)
        running = Shard(log, plan, state_topic(log, names).id, state, committer)
        on_failure.pop_all()
    seconds = time.monotonic() - started
    logger.info("Shard %d is active at step %d (%.1f s).", shard, state.model.step, seconds)
    return running, last_writer


def read_to_barrier(writer: Writer, tail: Tail, cancelled: threading.Event) -> bytes:
    """Reading to a record of our own proves that we have read every commit before it.

    No watermark does: the last offsets may be commit markers or an aborted transaction.
    """
    nonce, (topic, shard) = secrets.token_bytes(16), tail.partition
    writer.commit([Outgoing(topic, encode_frame(Kind.BARRIER, 0, [nonce]), partition=shard)], {})
    for records in polls(tail.reader(), topic):
        tail.follower.feed(records)
        # The poll may have run on into a frame of the founder, or of a writer that has fenced us.
        more_of_frame = tail.follower.mid_frame and tail.reader().lag()[tail.partition] != 0
        if nonce in tail.follower.barriers and not more_of_frame:
            break
        if cancelled.is_set():
            raise Unavailable("The restore was called off.")
    return nonce


def _found(log: Log, plan: Plan, writer: Writer, shard: int, topics: Mapping[str, Topic]) -> None:
    """Shard 0 creates all the shards in one transaction, so no two can disagree on the start."""
    if shard != 0:
        if founder := peek_state(log, plan.names):
            plan.check_layout(founder)
        raise NotFounded(f"Shard {shard} is waiting for shard 0 to create the model.")
    model = plan.new_model()
    heads = [Head(number, plan.shards) for number in range(plan.shards)]
    for head in heads:
        update_positions(log, plan, head, topics)
    write_shards(log, plan.names, writer, [ShardState(head, model) for head in heads])


def write_shards(log: Log, names: Names, writer: Writer, states: Iterable[ShardState]) -> None:
    """Replaces every shard's state at once. None of them has changes left to merge."""
    states = list(states)
    count = states[0].head.shards
    ends = {n: log.span(Partition(names.exchange, n)).end for n in range(count if count > 1 else 0)}
    for state in states:
        state.head.exchange = {peer: end for peer, end in ends.items() if peer != state.head.shard}
    snapshots = (Outgoing(names.state, s.snapshot(), partition=s.head.shard) for s in states)
    writer.commit(snapshots, {})
