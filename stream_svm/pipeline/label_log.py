"""What a forked model notes for `model compare`: each example's place in the input, and its label.

An example has an entry when it is scored, and one more whenever its label changes or becomes final.
"""

import hashlib
from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np

from stream_svm.compiled.arrays import Ints
from stream_svm.join.join import Steps
from stream_svm.model.batches import Examples
from stream_svm.pipeline.events import Events

ENTRY = np.dtype([("key", "<u8"), ("place", "<u8"), ("label", "i1"), ("action", "u1")])
"""`key` is the same in all of an example's entries. Only the one that scores it has a `place`."""
_ENTRIES_PER_PAGE = 16_384


class LabelPage(msgspec.Struct, forbid_unknown_fields=True):
    classes: list[int | str | None]
    """What a prediction calls each class number."""
    entries: bytes


@cache
def first_place(topic: str, partition: int) -> int:
    """A record's place is this plus its offset."""
    digest = hashlib.blake2b(f"{topic}/{partition}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


class LabelLog:
    def __init__(self, topics: Sequence[str]) -> None:
        self._topics, self._places = topics, np.zeros(1, np.uint64)
        self._pages: list[bytes] = []

    def begin(self, events: Events, rows: Ints) -> None:
        """The steps that follow are for these events."""
        partitions = events.topics[rows] << 32 | events.partitions[rows]
        sources, own = np.unique(partitions, return_inverse=True)
        firsts = [first_place(self._topics[n >> 32], n & 0xFFFFFFFF) for n in sources.tolist()]
        places = np.array(firsts, np.uint64)[own] + events.offsets[rows].astype(np.uint64)
        self._places = np.append(places, np.uint64(0))  # The last is for a step with no event.

    def add(
        self, examples: Examples, classes: Sequence[int | str | None], steps: Steps | None = None
    ) -> None:
        """Without the join's steps, there is one example for each event."""
        entries = np.empty(len(examples.starts), ENTRY)
        entries["place"] = places = self._places[steps.events] if steps else self._places[:-1]
        entries["key"] = np.where(steps.keys, steps.keys, places) if steps else places
        entries["label"], entries["action"] = examples.labels, examples.actions
        for start in range(0, len(entries), _ENTRIES_PER_PAGE):
            page = LabelPage(list(classes), entries[start : start + _ENTRIES_PER_PAGE].tobytes())
            self._pages.append(msgspec.msgpack.encode(page))

    def take_pages(self) -> list[bytes]:
        pages, self._pages = self._pages, []
        return pages
