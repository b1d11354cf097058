"""Lists a model's past, and asks its shards to go back to a point in it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from stream_svm.errors import Fatal, StreamSVMError
from stream_svm.log.interface import Log, Partition, same_topic
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.state.archive import Archive, read_archives
from stream_svm.state.frames import Assembler
from stream_svm.state.names import Names
from stream_svm.state.reading import read_to_end, state_topic


def history(log: Log, names: Names) -> Iterator[Archive]:
    """The archived models, oldest first."""
    lineage = state_topic(log, names).id
    for archive, _ in read_archives(read_to_end(log, names.archives), Assembler()):
        if same_topic(archive.lineage, lineage):
            yield archive


def choose(archives: Iterable[Archive], step: int) -> Archive:
    """The newest archive at that very step, or else the newest before it."""
    exact = before = None
    for archive in archives:
        if archive.step == step:
            exact = archive
        elif archive.step < step:
            before = archive
    chosen = exact or before
    if chosen is None:
        raise Fatal(f"No model at or before step {step} is kept. See `stream-svm model history`.")
    return chosen


def request_rollback(log: Log, names: Names, archive: Archive) -> int:
    """Returns an offset that a shard's epoch passes once it has obeyed."""
    with closing(log.writer(names.transactional_id("rollback"))) as writer:
        start = log.span(names.rollbacks).end
        writer.commit([archive.addressed_to(names.rollbacks)], {})
    with suppress(StreamSVMError):  # The request stands, and the last one is all that counts.
        log.trim(names.rollbacks, start)
    return start


def await_rollback(log: Log, names: Names, offset: int, seconds: float) -> bool:
    """Whether every shard committed the rollback in time."""
    deadline, shard, shards = time.monotonic() + seconds, 0, 1
    while shard < shards:
        with closing(StateReader(log, Partition(names.state, shard))) as state_reader:
            while not ((state := state_reader.follower.state) and state.head.epoch > offset):
                if time.monotonic() > deadline:
                    return False
                if not state_reader.follow():
                    time.sleep(0.02)
        shard, shards = shard + 1, state.head.shards
    return True
