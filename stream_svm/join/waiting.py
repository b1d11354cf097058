"""The rows that wait for a late label, or for their example. They are part of a shard's state."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from stream_svm.features.search import have_value
from stream_svm.join.clock import Clock
from stream_svm.join.pages import decode_page, encode_pages
from stream_svm.join.table import NO_KEYS, Table
from stream_svm.model.batches import SAVED_PREDICTION
from stream_svm.options import ModelOptions

SCORE = np.dtype("<f8")
"""A waiting example's payload is its saved prediction, these scores, and its packed features."""
_SEARCHED_AT_ONCE = 10_000


class Waiting:
    """Examples without a label, labels without an example, and ids already answered."""

    def __init__(self) -> None:
        self.examples, self.labels, self.answered = self.tables = Table(), Table(), Table()
        self.clock = Clock()

    def __len__(self) -> int:
        return len(self.examples) + len(self.labels)

    @property
    def pending(self) -> int:
        """How many examples wait for a label."""
        return len(self.examples)

    @property
    def changed(self) -> bool:
        return any(table.changed for table in self.tables)

    def keep_classes(self, count: int) -> None:
        """Drops the labels whose class number is `count` or more."""
        for table in self.labels, self.answered:
            places = table.living()
            table.remove(places[table.store.rows["detail"][places] >= count])

    def forget(self, field: str, value: str, options: ModelOptions) -> None:
        """Drops the waiting examples whose field has that value."""
        table, living = self.examples, self.examples.living()
        for places in np.array_split(living, len(living) // _SEARCHED_AT_ONCE + 1):
            payloads = table.payloads[places].tolist()
            sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
            starts = sizes.cumsum() - sizes + table.store.rows["detail"][places] * SCORE.itemsize
            starts += SAVED_PREDICTION.itemsize
            found = have_value(b"".join(payloads), starts, field, value, options)
            table.remove(places[found])

    def take_changes(self) -> Iterator[bytes]:
        """Pages of what changed since the last call. Another thread may draw them later."""
        return encode_pages([table.take_changes() for table in self.tables])

    def forget_changes(self) -> None:
        for table in self.tables:
            table.forget_changes()

    def snapshot(self) -> Iterator[bytes]:
        """Pages of every row as of now. Another thread may draw them later."""
        return encode_pages([table.whole() for table in self.tables])

    def apply(self, page: bytes) -> None:
        number, removed, rows, payloads = decode_page(page)
        self.tables[number].apply(removed, rows, payloads)


def deal(old: Sequence[Waiting], new: Sequence[Waiting]) -> None:
    """Gives every old row to the new shard that reads its input partition, in order of time."""
    latest = max((waiting.clock for waiting in old), key=lambda clock: clock.reading)
    for waiting in new:
        waiting.clock = copy(latest)
    for number in range(len(old[0].tables)):
        excerpts = [waiting.tables[number].whole() for waiting in old]
        rows = np.concatenate([each.rows.take(each.places) for each in excerpts])
        payloads = np.concatenate([each.payloads for each in excerpts])
        order = np.argsort(rows["time"], kind="stable")
        shards = rows["partition"][order] % len(new)
        for shard in np.unique(shards).tolist():
            share = order[shards == shard]
            new[shard].tables[number].apply(NO_KEYS, rows.take(share), payloads[share])
