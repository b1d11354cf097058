"""Reads a model's topics without fencing the daemon."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing

from stream_svm.errors import Fatal, OffsetGone, Unavailable
from stream_svm.log.interface import EARLIEST, Log, Partition, Reader, Record, Topic, records_of
from stream_svm.state.follower import Follower
from stream_svm.state.frames import decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.shard_state import ShardState

RECORDS_PER_POLL = 64
SILENCE_SECONDS = 60
_TAIL_OFFSETS, _OPEN_SECONDS = 4, 1.0


def polls(reader: Reader, topic: str, limit: int = RECORDS_PER_POLL) -> Iterator[list[Record]]:
    """One poll after another, for as long as the caller expects more."""
    heard = time.monotonic()
    while True:
        try:
            records = records_of(reader.poll(limit, 0.02))
        except OffsetGone as error:
            raise Unavailable(f"{topic} was trimmed while it was being read") from error
        yield records
        if records:
            heard = time.monotonic()
        elif time.monotonic() - heard > SILENCE_SECONDS:
            raise Unavailable(f"{topic} sent nothing for {SILENCE_SECONDS} s")


def read_to_end(
    log: Log, partition: Partition, start: int = EARLIEST, per_poll: int = RECORDS_PER_POLL
) -> Generator[Record, None, None]:
    """At least what was committed at the time of the call."""
    end = log.span(partition).end
    with closing(log.reader({partition: start})) as reader:
        for records in polls(reader, partition.topic, per_poll):
            yield from records
            if reader.lag()[partition] == 0 or (records and records[-1].offset >= end):
                return


def refuse_newer_format(log: Log, partition: Partition) -> None:
    """Raises Fatal if a later version made the last commit. It reads little, and fences nobody.

    It does not wait for a transaction that stays open, because that one's writer is dead.
    """
    span, back = log.span(partition), _TAIL_OFFSETS
    start = span.end
    while start > span.start:  # The last offsets may be markers, or an aborted transaction.
        start, back = max(span.end - back, span.start), 8 * back
        with closing(log.reader({partition: start})) as reader:
            unheard_at = time.monotonic()
            for records in polls(reader, partition.topic):
                if records:
                    decode_chunk(records[-1])
                    return
                if reader.caught_up():
                    break
                if reader.lag()[partition] is None:
                    unheard_at = time.monotonic()
                elif time.monotonic() > unheard_at + _OPEN_SECONDS:
                    return


def state_topic(log: Log, names: Names) -> Topic:
    topic = log.topic(names.state)
    if topic is None:
        raise Fatal(f"There is no model named {names.model!r}: {names.state} does not exist.")
    return topic


def peek_state(log: Log, names: Names, shard: int = 0) -> ShardState | None:
    """A shard's last committed state, if it has one."""
    follower = Follower()
    with closing(read_to_end(log, Partition(names.state, shard))) as records:
        follower.feed(records)
    return follower.state


def read_state(log: Log, names: Names) -> ShardState:
    """Shard 0's last committed state, whose model stands for all the shards'."""
    state_topic(log, names)
    state = peek_state(log, names)
    if state is None:
        raise Fatal(f"{names.state} holds no model yet.")
    return state
