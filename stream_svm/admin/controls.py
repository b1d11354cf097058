"""Sends a control record to a model's shards, and waits for them to apply it."""

import time
from contextlib import closing, suppress

from stream_svm.errors import StreamSVMError
from stream_svm.log.interface import Log
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.state.control import Control
from stream_svm.state.names import Names


def request(log: Log, names: Names, control: Control) -> int:
    """Returns an offset that a shard passes once it has applied the request."""
    # Every kind of request uses the id "rollback", because existing ACLs name it.
    with closing(log.writer(names.transactional_id("rollback"))) as writer:
        start = log.span(names.controls).end
        writer.commit([control.addressed_to(names.controls)], {})
    return start


def wait_until_applied(log: Log, names: Names, offset: int, seconds: float) -> bool:
    """Whether every shard committed the request in time. Then it is trimmed, with all before it."""
    deadline, reached, shards = time.monotonic() + seconds, list[int](), 1
    while len(reached) < shards:
        with closing(StateReader(log, names, len(reached))) as reader:
            while not ((state := reader.follower.state) and state.head.next_control > offset):
                if time.monotonic() > deadline:
                    return False
                if not reader.follow():
                    time.sleep(0.02)
        reached.append(state.head.next_control)
        shards = state.head.shards
    with suppress(StreamSVMError):  # Some services refuse trims, and the request is done.
        log.trim(names.controls, min(reached))
    return True
