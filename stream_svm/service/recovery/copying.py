"""Reads a model's whole committed state while it runs. A fork and a promotion both start here."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from stream_svm.errors import Unavailable
from stream_svm.join.folder import Folder
from stream_svm.log.interface import Log, Partition, Record
from stream_svm.service.recovery.state_reader import StateReader
from stream_svm.service.shard.exchange import Exchange
from stream_svm.state.frames import decode_chunk
from stream_svm.state.names import Names
from stream_svm.state.reading import SILENCE_SECONDS, read_to_end, state_topic
from stream_svm.state.shard_state import Head, ShardState

_NAP_SECONDS = 0.005


@contextmanager
def read_copy(
    log: Log,
    names: Names,
    shards: Iterable[int],
    state_dir: Path | None,
    cancelled: threading.Event,
) -> Iterator[list[ShardState]]:
    """These shards as of one moment, each with its waiting rows and with nothing left to merge.

    It follows them as a standby does, because the model trims its topics meanwhile. Any shard that
    is left out must be stopped.
    """
    with ExitStack() as stack:
        readers = [
            stack.enter_context(closing(StateReader(log, names, n, scratch_folder(state_dir))))
            for n in shards
        ]
        states, changes = _follow_to_one_moment(log, names, readers, cancelled)
        for reader, state in zip(readers, states, strict=True):
            attach_rows(reader, state, stack, cancelled)
        merge_changes(log, names, states, changes)
        yield states


def scratch_folder(state_dir: Path | None) -> Folder | None:
    return Folder(state_dir / "copies", temporary=True) if state_dir else None


def attach_rows(
    reader: StateReader, state: ShardState, stack: ExitStack, cancelled: threading.Event
) -> None:
    """Reads the state's waiting rows into a cache that is deleted when the stack closes."""
    reader.attach_rows(state.waiting, cancelled)
    stack.callback(state.waiting.store.close)
    if len(state.waiting):
        state.waiting.migrate()


def _follow_to_one_moment(
    log: Log, names: Names, readers: Sequence[StateReader], cancelled: threading.Event
) -> tuple[list[ShardState], list[Record]]:
    deadline, problem = time.monotonic() + SILENCE_SECONDS, "its shards do not agree on a moment"
    while time.monotonic() < deadline and not cancelled.is_set():
        try:
            busy = [reader.follow(with_rows=True) for reader in readers]
            if all(reader.caught_up for reader in readers):
                states = [reader.follower.restored(names.state) for reader in readers]
                heads = {state.head.shard: state.head for state in states}
                if _are_of_one_moment(heads):
                    return states, unmerged_changes(log, names, heads)
            elif any(busy):
                deadline = time.monotonic() + SILENCE_SECONDS
        except Unavailable as error:  # Most often a trim, which a later moment is past.
            busy, problem = [], str(error)
        if not any(busy):
            time.sleep(_NAP_SECONDS)
    if cancelled.is_set():
        raise Unavailable("The copy was called off.")
    raise Unavailable(f"{names.model!r} cannot be copied now: {problem}.")


def _are_of_one_moment(heads: Mapping[int, Head]) -> bool:
    """No shard has merged what another has yet to learn, or the copy would learn that twice."""
    return len({(len(head.promoted), head.next_control) for head in heads.values()}) == 1 and all(
        head.merged.get(peer, 0) <= other.sequence
        for head in heads.values()
        for peer, other in heads.items()
    )


def unmerged_changes(log: Log, names: Names, heads: Mapping[int, Head]) -> list[Record]:
    """What the shards had published as of these heads, and some of them have yet to merge."""
    changes: list[Record] = []
    for peer in {peer for head in heads.values() for peer in head.exchange}:
        start = min(head.exchange[peer] for head in heads.values() if peer in head.exchange)
        changes += (
            record
            for record in read_to_end(log, Partition(names.exchange, peer), start)
            if peer not in heads or decode_chunk(record).sequence <= heads[peer].sequence
        )
    return changes


def merge_changes(
    log: Log, names: Names, states: Sequence[ShardState], changes: Sequence[Record]
) -> None:
    lineage = state_topic(log, names).id
    for state in states:
        state.model.set_shards(state.head.shards)
        exchange, read = Exchange(names, lineage, state), state.head.exchange
        exchange.receive(r for r in changes if r.offset >= read.get(r.partition, r.offset + 1))
        exchange.merge()
