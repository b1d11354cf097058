"""Copies waiting rows into new generations of pages, holding only a few at a time."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.rows import Rows, concatenated
from stream_svm.join.store import Store
from stream_svm.join.waiting import Waiting
from stream_svm.log.interface import Log, Partition, Writer
from stream_svm.service.shard.writer import pages_to
from stream_svm.state.names import Names
from stream_svm.state.shard_state import ShardState

_BYTES_PER_TRANSACTION = 32 << 20


def deal(
    log: Log, names: Names, writer: Writer, old: Sequence[ShardState], shards: int
) -> list[Waiting]:
    """Gives every row to the new shard that reads its input partition, in order of time.

    No state names these pages yet, so nothing changes until the caller stores the new marks.
    """
    new = [Waiting() for _ in range(shards)]
    latest = max(old, key=lambda state: state.waiting.clock.reading)
    partitions = [Partition(names.waiting, number) for number in range(shards)]
    for waiting in new:
        waiting.clock = copy(latest.waiting.clock)
        waiting.marks.purges = 1 + max(state.waiting.marks.purges for state in old)
    if not any(state.waiting.marks.rows for state in old):
        return new
    held = _BYTES_PER_TRANSACTION
    for rows, payloads in _merged([s.waiting.in_order(s.model.options) for s in old]):
        if held >= _BYTES_PER_TRANSACTION:
            _write(log, writer, new, partitions)
            held = 0
        owners, held = rows["partition"] % shards, held + rows.nbytes + len(payloads.data)
        for number in np.unique(owners).tolist():
            own = (owners == number).nonzero()[0]
            new[number].add(Rows(rows.take(own), payloads[own]))
    _write(log, writer, new, partitions)
    return new


def copy_rows(log: Log, names: Names, writer: Writer, state: ShardState) -> Waiting:
    """Writes one shard's rows to the same shard of the model with these names."""
    return deal(log, names, writer, [state], state.head.shards)[state.head.shard]


def _write(log: Log, writer: Writer, new: list[Waiting], partitions: list[Partition]) -> None:
    pages = [waiting.take_pages() for waiting in new]
    if any(pages):
        writer.commit(list(map(pages_to, partitions, pages)), {})
    for waiting, partition in zip(new, partitions, strict=True):
        store, offset = Store(), log.span(partition).end
        store.clear(waiting.marks.place, waiting.marks.end)
        waiting.attach(store, offset)


def _merged(sources: list[Iterator[Rows]]) -> Iterator[Rows]:
    """Merges sources that are roughly in order of time. Each source's rows keep their order."""
    heads: dict[int, Rows] = {}
    while True:
        for number, source in enumerate(sources):
            if number not in heads and (rows := next((r for r in source if len(r.rows)), None)):
                heads[number] = rows
        if not heads:
            return
        times = {number: np.maximum.accumulate(h.rows["time"]) for number, h in heads.items()}
        horizon, taken = min(each[-1] for each in times.values()), []
        for number, own in times.items():
            (rows_, payloads), count = heads.pop(number), int(own.searchsorted(horizon, "right"))
            taken.append((rows_[:count], payloads[:count], own[:count]))
            if count < len(own):
                heads[number] = Rows(rows_[count:], payloads[count:])
        parts, strings, keys = zip(*taken, strict=True)
        order = np.argsort(np.concatenate(keys), kind="stable")
        yield Rows(concatenated(parts).take(order), ByteStrings.gathered(strings)[order])
